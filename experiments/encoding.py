"""Times `SentenceEncoder` beside sentence-transformers, on every sentence of STS.

It needs the `parity` extra. The libraries take turns, so that both meet the machine's drift.
"""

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
from experiments.shared.measuring import seconds
from experiments.shared.recording import RESULTS, record


def compare(name: str, rounds: int) -> dict[str, Any]:
    """Times both libraries on the checkpoint `name`, the peer at its best batch size."""
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(cores())
    train, dev, _ = course.sts()
    texts = [text for split in (train, dev) if split for pair in split.texts for text in pair]
    ours = SentenceEncoder.from_pretrained(name)
    peer = SentenceTransformer(name, device="cpu")

    def peer_seconds(batch_size: int, texts: list[str]) -> float:
        return seconds(lambda: peer.encode(texts, batch_size=batch_size))

    best = min((32, 64, 128), key=lambda size: peer_seconds(size, texts[::8]))
    first = seconds(lambda: ours.encode(texts))
    our_times, peer_times = [], []
    for _ in range(rounds):
        our_times.append(seconds(lambda: ours.encode(texts)))
        peer_times.append(peer_seconds(best, texts))
    difference = np.abs(ours.encode(texts[::8]) - peer.encode(texts[::8])).max()
    return {
        "sentences": len(texts),
        "seconds": median(our_times),
        "first_seconds": first,
        "peer_seconds": median(peer_times),
        "peer_batch_size": best,
        "largest_difference": float(difference),
    }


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
    options = flags.FLAGS
    record(Path(options.results), "pcgrad", surgery_memory(options.encoder))
    record(Path(options.results), options.encoder, compare(options.encoder, options.rounds))


if __name__ == "__main__":
    flags.DEFINE_string("encoder", "sentence-transformers/all-MiniLM-L6-v2", "The checkpoint.")
    flags.DEFINE_integer("rounds", 3, "Timed passes of each library.")
    flags.DEFINE_string("results", str(RESULTS / "encoding.json"), "The file for the results.")
    app.run(main)
