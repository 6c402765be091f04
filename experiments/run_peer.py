"""Runs one tuned peer from its files to a saved model and a test score, printed as JSON.

With no `--train`, it loads the corpus that it was tuned on.
"""

import csv
import json
from pathlib import Path

from absl import flags

from dvcos_jax.data.tables import Corpus, Labelled
from experiments.shared import options
from experiments.shared.corpora import LARGE
from experiments.shared.peers import GRIDS, PEERS, best_settings, corpus_and_peer, share_right


def read_rows(path: str) -> Labelled:
    """Reads CSV or JSON Lines as a peer's user would, with none of our checks."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file) if path.endswith(".csv") else map(json.loads, file))
    labels = (row.get("label") for row in rows)
    tagged = [tuple(label) if isinstance(label, list) else label for label in labels]
    return Labelled([row["text"] for row in rows], tagged)


def main(_: list[str]) -> None:
    given = flags.FLAGS
    source, peer = corpus_and_peer(given.peer)
    if given.train:
        unlabeled = read_rows(given.unlabeled).texts if given.unlabeled else []
        corpus = Corpus(read_rows(given.train), read_rows(given.test), unlabeled)
    else:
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
    for part in ("train", "test", "unlabeled"):
        flags.DEFINE_string(part, None, f"A .csv or .jsonl file of the {part} texts.")
    flags.DEFINE_string("out", None, "A folder for its model.", required=True)
    flags.DEFINE_integer("seed", 0, "The random seed.")
    options.run(main)
