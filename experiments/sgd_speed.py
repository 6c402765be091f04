"""Counts the pairs that `sgd` trains on in a second, at the paper's settings.

gensim's PV-DBOW, which is the dot product's objective, gets the same pairs. Use an idle machine.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from absl import flags

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.runtime.resources import cores
from dvcos_jax.settings.estimators import VectorSettings
from dvcos_jax.text.vocabulary import build_vocabulary
from experiments.shared import options
from experiments.shared.corpora import all_texts, sample
from experiments.shared.results import record
from experiments.shared.timing import sgd_speed


def gensim_speed(model: DocVectorizer, texts: list[str]) -> dict[str, Any]:
    """Times an epoch of PV-DBOW on `model`'s pairs, with its negatives and its dimensions.

    gensim reads the pairs from a file, which is its quickest way, and skips none of them.
    """
    from gensim.models import Doc2Vec

    _, counts = build_vocabulary(sorted(set(texts)), model.max_ngram, int(model.min_documents))
    pairs = int(counts.data.sum(dtype=np.float64))
    with TemporaryDirectory() as folder:
        path = Path(folder, "pairs.txt")
        rows = (np.repeat(row.indices, row.data.astype(int)) for row in counts)
        path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
        peer = Doc2Vec(
            dm=0,
            vector_size=model.dimensions,
            negative=model.negatives,
            sample=0,
            min_count=1,
            workers=cores(),
        )
        peer.build_vocab(corpus_file=str(path))
        sizes = {"total_examples": counts.shape[0], "total_words": pairs, "epochs": 1}
        peer.train(corpus_file=str(path), **sizes)  # As for us, the first epoch is not timed.
        started = time.perf_counter()
        peer.train(corpus_file=str(path), **sizes)
        seconds = time.perf_counter() - started
    return {"ngrams": counts.shape[1], "pairs": pairs, "pairs_a_second": round(pairs / seconds)}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    texts = all_texts(sample(imdb(), given.documents))
    path = options.results("sgd_speed")
    for seed in range(given.seeds):
        for objective in given.objective:
            settings = {"objective": objective, "epochs": given.epochs, "random_state": seed}
            model = DocVectorizer.from_preset("paper", **settings | options.settings())
            record(path, f"{objective}/{seed}", sgd_speed(model, texts))
        if given.peers:
            record(path, f"gensim/{seed}", gensim_speed(model, texts))


if __name__ == "__main__":
    options.define(seeds=1, documents=10_000)
    flags.DEFINE_integer("epochs", 2, "Epochs, of which the first is not timed.", lower_bound=2)
    flags.DEFINE_bool("peers", False, "Whether to time gensim too, which `make peers` installs.")
    options.define_settings(VectorSettings)
    options.run(main, documents=200, objective=["cosine"])
