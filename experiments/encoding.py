"""Times `SentenceEncoder` beside sentence-transformers and ONNX Runtime, on the sentences of STS.

It needs the `parity` extra. The libraries take turns, so that all meet the machine's drift.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np
from absl import flags, logging
from sklearn.preprocessing import normalize

from dvcos_jax.bert import Bert, BertTokenizer, SentenceEncoder
from dvcos_jax.multitask import benchmarks
from dvcos_jax.runtime.resources import cores
from dvcos_jax.surgery import pcgrad
from experiments.shared import options
from experiments.shared.results import record
from experiments.shared.timing import compile_anew, seconds

_ONNX_COPIES = {"sentence-transformers/all-MiniLM-L6-v2": "Xenova/all-MiniLM-L6-v2"}
_ONNX_FILES = {"onnx": "onnx/model.onnx", "onnx_int8": "onnx/model_quantized.onnx"}
Encode = Callable[[list[str], int], np.ndarray]  # takes texts and a batch size


def compare(name: str, rounds: int, stride: int) -> dict[str, Any]:
    """Times each library on the checkpoint `name`, the peers at their best batch sizes."""
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(cores())
    train, dev, _ = benchmarks.sts()
    texts = [text for split in (train, dev) if split for pair in split.texts for text in pair]
    texts = list(dict.fromkeys(texts))[::stride]
    ours = SentenceEncoder.from_pretrained(name)
    bert, tokenizer = ours.text_encoder().bert, ours.text_encoder().tokenizer
    exact = SentenceEncoder.from_pretrained(name, dtype="float32")
    models = {"peer": SentenceTransformer(name, device="cpu")}
    if bert.dtype != np.float32:
        models["peer_bfloat16"] = SentenceTransformer(name, device="cpu").to(torch.bfloat16)
    peers: dict[str, Encode] = {
        peer: partial(lambda model, texts, size: model.encode(texts, batch_size=size), model)
        for peer, model in models.items()
    }
    for peer, file in _ONNX_FILES.items() if name in _ONNX_COPIES else ():
        peers[peer] = _onnx_runtime(_ONNX_COPIES[name], file, tokenizer)

    sample = texts[:: max(len(texts) // 600, 1)]
    result: dict[str, Any] = {"sentences": len(texts), "dtype": bert.dtype.name}
    sides = {"auto": partial(ours.encode, texts), "float32": partial(exact.encode, texts)}
    for peer, encode in peers.items():
        best = min((16, 32, 64), key=lambda size: seconds(partial(encode, sample, size)))
        sides[peer] = partial(encode, texts, best)  # type: ignore[arg-type]
        result[f"{peer}_batch_size"] = best
    result["first_seconds"] = seconds(sides["auto"])
    truth = exact.encode(texts)
    vectors = {side: np.asarray(work(), np.float32) for side, work in sides.items()}
    turns = [{side: seconds(work) for side, work in sides.items()} for _ in range(rounds)]
    cosines = {side: (normalize(x) * normalize(truth)).sum(axis=1) for side, x in vectors.items()}
    return result | {
        "seconds": {side: median(turn[side] for turn in turns) for side in sides},
        "least_cosine": {side: float(found.min()) for side, found in cosines.items()},
        "largest_difference": float(np.abs(vectors["peer"] - truth).max()),
    }


def _onnx_runtime(name: str, file: str, tokenizer: BertTokenizer) -> Encode:
    """Runs an export on batches that are sorted by length, with MiniLM's pooling."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(hf_hub_download(name, file), options)

    def encode(texts: list[str], size: int) -> np.ndarray:
        sequences = tokenizer.encode(texts)
        lengths = sequences.lengths
        order = np.argsort(lengths)
        sums = []
        for rows in np.split(order, range(size, len(order), size)):
            tokens = sequences.pad(rows, (len(rows), lengths[rows].max()))
            feed = {key: array.astype(np.int64) for key, array in tokens._asdict().items()}
            states = session.run(None, feed)[0]
            sums.append(np.einsum("blh,bl->bh", states, tokens.attention_mask.astype(np.float32)))
        vectors = np.concatenate(sums)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode


def surgery_memory(name: str, tasks: int = 3) -> dict[str, Any]:
    """Finds the memory that XLA allocates for PCGrad, beyond its arguments and results."""
    bert = Bert.from_pretrained(name)
    surgery = pcgrad(jax.random.key(0))
    grads = jax.tree.map(lambda p: jax.ShapeDtypeStruct((tasks, *p.shape), p.dtype), bert)
    compiled: Any = jax.jit(surgery.update).lower(grads, surgery.init(bert)).compile()
    sizes = compiled.memory_analysis()
    return {
        "gradients_mib": sizes.argument_size_in_bytes / 2**20,
        "scratch_mib": sizes.temp_size_in_bytes / 2**20,
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Otherwise the peer draws progress bars.
    compile_anew()
    given = flags.FLAGS
    record(Path(given.results), "pcgrad", surgery_memory(given.encoder))
    result = compare(given.encoder, given.rounds, given.stride)
    record(Path(given.results), given.encoder, result)


if __name__ == "__main__":
    flags.DEFINE_string("encoder", "sentence-transformers/all-MiniLM-L6-v2", "The checkpoint.")
    flags.DEFINE_integer("rounds", 3, "Timed passes of each library.")
    flags.DEFINE_integer("stride", 1, "Takes one sentence in so many.")
    options.define_files(file="encoding.json")
    options.run(main, stride=100, rounds=1)
