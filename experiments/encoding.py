"""Times `SentenceEncoder` beside sentence-transformers, on every sentence of STS.

It needs the `parity` extra. The libraries take turns, so that both meet the machine's drift.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np
from absl import app, flags, logging

from dvcos_jax.bert import Bert, SentenceEncoder
from dvcos_jax.common.threads import cores
from dvcos_jax.data import course
from dvcos_jax.surgery import pcgrad
from experiments.shared.recording import RESULTS, record


def timed(encode: Callable[[list[str]], Any], texts: list[str]) -> float:
    started = time.perf_counter()
    encode(texts)
    return time.perf_counter() - started


def compare(name: str, rounds: int) -> dict[str, Any]:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(cores())
    train, dev, _ = course.sts()
    texts = [text for split in (train, dev) if split for pair in split.texts for text in pair]
    ours, peer = SentenceEncoder.from_pretrained(name), SentenceTransformer(name, device="cpu")
    sizes = {size: partial(peer.encode, batch_size=size) for size in (32, 64, 128)}
    best = min(sizes, key=lambda size: timed(sizes[size], texts[::8]))
    first = timed(ours.encode, texts)
    turns = [(timed(ours.encode, texts), timed(sizes[best], texts)) for _ in range(rounds)]
    seconds, peer_seconds = map(median, zip(*turns, strict=True))
    difference = np.abs(ours.encode(texts[::8]) - peer.encode(texts[::8])).max()
    return {
        "sentences": len(texts),
        "seconds": seconds,
        "first_seconds": first,
        "peer_seconds": peer_seconds,
        "peer_batch_size": best,
        "largest_difference": float(difference),
    }


def surgery_memory(name: str, tasks: int = 3) -> dict[str, Any]:
    """What XLA allocates for PCGrad, beyond its arguments and results."""
    bert, surgery = Bert.from_pretrained(name), pcgrad(jax.random.key(0))
    grads = jax.tree.map(lambda p: jax.ShapeDtypeStruct((tasks, *p.shape), p.dtype), bert)
    memory: Any = jax.jit(surgery.update).lower(grads, surgery.init(bert)).compile()
    sizes = memory.memory_analysis()
    return {
        "gradients_mib": sizes.argument_size_in_bytes / 2**20,
        "scratch_mib": sizes.temp_size_in_bytes / 2**20,
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # or the peer draws bars
    options = flags.FLAGS
    record(Path(options.results), "pcgrad", surgery_memory(options.encoder))
    record(Path(options.results), options.encoder, compare(options.encoder, options.rounds))


if __name__ == "__main__":
    flags.DEFINE_string("encoder", "sentence-transformers/all-MiniLM-L6-v2", "The checkpoint.")
    flags.DEFINE_integer("rounds", 3, "Timed passes of each library.")
    flags.DEFINE_string("results", str(RESULTS / "encoding.json"), "The file for the results.")
    app.run(main)
