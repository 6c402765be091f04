"""Runs one tuned peer from its corpus to a saved model and a test score, printed as JSON."""

import json
from pathlib import Path

from absl import flags

from experiments.shared import options
from experiments.shared.corpora import LARGE
from experiments.shared.peers import GRIDS, PEERS, best_settings, corpus_and_peer, share_right


def main(_: list[str]) -> None:
    given = flags.FLAGS
    source, peer = corpus_and_peer(given.peer)
    corpus = options.sized(LARGE[source]())
    settings = best_settings(given.peer)
    assert corpus.test is not None
    predicted = PEERS[peer](corpus, Path(given.out), given.seed, **settings)
    tagged = isinstance(corpus.test.labels[0], tuple)
    key = "precision_at_1" if tagged else "accuracy"
    scores = {key: share_right(corpus.test, predicted), "documents": len(predicted)}
    print(json.dumps({**scores, "protocol": "inductive", "settings": settings}))


if __name__ == "__main__":
    flags.DEFINE_enum("peer", None, list(GRIDS), "The peer.", required=True)
    flags.DEFINE_string("out", None, "A folder for its model.", required=True)
    flags.DEFINE_integer("seed", 0, "The random seed.")
    options.run(main)
