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

from dvcos_jax.bert import Bert, BertTokenizer, SentenceEncoder
from dvcos_jax.bert.inference import multiplications
from dvcos_jax.multitask import benchmarks
from dvcos_jax.runtime.resources import cores
from dvcos_jax.surgery import pcgrad
from experiments.shared import options
from experiments.shared.results import record
from experiments.shared.timing import matrix_rate, seconds

_ONNX_COPIES = {"sentence-transformers/all-MiniLM-L6-v2": "Xenova/all-MiniLM-L6-v2"}
Encode = Callable[[list[str], int], np.ndarray]  # takes texts and a batch size


def compare(name: str, rounds: int, stride: int) -> dict[str, Any]:
    """Times each library on the checkpoint `name`, the peers at their best batch sizes."""
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(cores())
    train, dev, _ = benchmarks.sts()
    texts = [text for split in (train, dev) if split for pair in split.texts for text in pair]
    texts = texts[::stride]
    ours = SentenceEncoder.from_pretrained(name)
    bert, tokenizer = ours.text_encoder().bert, ours.text_encoder().tokenizer
    model = SentenceTransformer(name, device="cpu")
    peers: dict[str, Encode] = {"peer": lambda texts, size: model.encode(texts, batch_size=size)}
    if name in _ONNX_COPIES:
        peers["onnx"] = _onnx_runtime(_ONNX_COPIES[name], tokenizer)

    sample = texts[:: max(len(texts) // 600, 1)]
    result: dict[str, Any] = {"sentences": len(texts)}
    sides: dict[str, Callable[[], Any]] = {"seconds": partial(ours.encode, texts)}
    for peer, encode in peers.items():
        best = min((16, 32, 64), key=lambda size: seconds(partial(encode, sample, size)))
        sides[f"{peer}_seconds"] = partial(encode, texts, best)
        result[f"{peer}_batch_size"] = best
    result["first_seconds"] = seconds(sides["seconds"])
    turns = [
        {side: seconds(work) for side, work in sides.items()} | {"matrix_rate": matrix_rate()}
        for _ in range(rounds)
    ]
    found = ours.encode(sample)
    differences = [np.abs(found - encode(sample, 32)).max() for encode in peers.values()]
    return result | {
        **{figure: median(turn[figure] for turn in turns) for figure in turns[0]},
        "multiplications": multiplications(bert.config, tokenizer.encode(texts).lengths),
        "largest_difference": float(max(differences)),
    }


def _onnx_runtime(name: str, tokenizer: BertTokenizer) -> Encode:
    """Runs a float32 export on batches that are sorted by length, with MiniLM's pooling."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"), options)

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
