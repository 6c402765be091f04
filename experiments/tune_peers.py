"""Scores a grid of each peer's settings on a validation split, skipping recorded runs."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from absl import flags

from dvcos_jax.data.tables import Corpus
from experiments.shared import options
from experiments.shared.corpora import SPLITS
from experiments.shared.peers import GRIDS, PEERS, corpus_and_peer, share_right
from experiments.shared.results import describe, once


def score(name: str, corpus: Corpus, settings: dict[str, Any]) -> dict[str, Any]:
    assert corpus.test is not None
    with tempfile.TemporaryDirectory() as folder:
        predicted = PEERS[corpus_and_peer(name)[1]](corpus, Path(folder), 0, **settings)
    accuracy = share_right(corpus.test, predicted)
    return {"peer": name, "settings": settings, "seed": 0, "accuracy": accuracy}


def main(_: list[str]) -> None:
    path = Path(flags.FLAGS.results)
    for name in flags.FLAGS.peers:
        corpus = options.sized(SPLITS[corpus_and_peer(name)[0]]())
        data = describe(corpus)
        for settings in GRIDS[name]:
            point = " ".join([name, *(f"{key}={value}" for key, value in settings.items())])
            once(path, point, 0, data, partial(score, name, corpus, settings))


if __name__ == "__main__":
    flags.DEFINE_list("peers", list(GRIDS), "The peers to tune.")
    options.define_files(file="tune_peers.json")
    options.run(main, peers=["nbsvm"])
