"""Scores a grid of each peer's settings on a validation split, skipping recorded runs."""

import tempfile
from pathlib import Path

from absl import app, flags

from experiments.shared.peer_grids import GRIDS, TUNING, corpus_and_peer
from experiments.shared.peers import PEERS, share_right
from experiments.shared.recording import record, recorded
from experiments.shared.splits import SPLITS


def main(_: list[str]) -> None:
    for name in flags.FLAGS.peers:
        split, peer = corpus_and_peer(name)
        corpus = SPLITS[split]()
        assert corpus.test is not None
        for number, settings in enumerate(GRIDS[name]):
            if f"{name}/{number}" in recorded(TUNING):
                continue
            with tempfile.TemporaryDirectory() as folder:
                predicted = PEERS[peer](corpus, Path(folder), 0, **settings)
            accuracy = share_right(corpus.test, predicted)
            result = {"peer": name, "settings": settings, "seed": 0, "accuracy": accuracy}
            record(TUNING, f"{name}/{number}", result)


if __name__ == "__main__":
    flags.DEFINE_list("peers", list(GRIDS), "The peers to tune.")
    app.run(main)
