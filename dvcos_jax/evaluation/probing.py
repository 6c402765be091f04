"""Scores a vectorizer on a corpus, by a logistic regression on its vectors."""

from collections import deque
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.seen import Seen
from dvcos_jax.data import spool
from dvcos_jax.data.records import Corpus, Labelled
from dvcos_jax.data.spellings import label_matcher, warn_of_unseen
from dvcos_jax.docvec.vectors import statistics
from dvcos_jax.docvec.vectors.epochs import Epoch
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.evaluation import protocols


def probe(model: DocVectorizer, corpus: Corpus, transductive: bool) -> dict[str, Any]:
    """Scores the vectors on the test set, or else pooled over the corpus's folds."""
    train = corpus.train
    test = corpus.test or Labelled([], [])
    if any(isinstance(label, tuple) for label in train.labels + test.labels):
        raise DvcosError("Vectors are scored on one label a text. For tags, use a DocClassifier.")
    names = sorted(set(train.labels))
    truth = list(map(label_matcher(names), test.labels))
    warn_of_unseen(truth, names)
    texts = spool.joined(train.texts, test.texts)
    classes = np.unique(np.array(train.labels + truth, object), return_inverse=True)[1]
    if corpus.test:
        tests = [np.arange(len(texts)) >= len(corpus.train.texts)]
    else:
        folds = np.array(corpus.folds)
        tests = [folds == fold for fold in np.unique(folds[folds >= 0])]

    def scored_rows(held: np.ndarray) -> np.ndarray:
        """Returns the held-out rows that are no copies of the others."""
        rows, others = np.flatnonzero(held), np.flatnonzero(~held)
        seen = Seen.of(spool.taken(texts, others), labels=classes[others].tolist())
        return rows[~seen.with_label(spool.taken(texts, rows))]

    parts = [(held, rows) for held in tests if len(rows := scored_rows(held))]
    if not (scored := sum(len(rows) for _, rows in parts)):
        raise DvcosError("Every test text is a copy of a training text. Score other texts.")

    def right(vectors: np.ndarray, held: np.ndarray, rows: np.ndarray) -> int:
        """Counts the `rows` that a regression on the texts which are not `held` labels rightly."""
        known = vectors[: len(held)][~held]
        found = statistics.classify(known, classes[~held], vectors[rows], "auto")
        return int(np.sum(found == classes[rows]))

    def unseen(held: np.ndarray) -> np.ndarray:
        """Returns every text's vector, from a model that never saw the held-out ones."""
        part = corpus if corpus.test else protocols.split(corpus, held)
        return model.fit(spool.joined(part.train.texts, part.unlabeled)).transform(texts)

    if not transductive:
        accuracy = sum(right(unseen(held), held, rows) for held, rows in parts) / scored
        return {"accuracy": accuracy, "documents": scored, "protocol": "inductive"}
    last: deque[Epoch] = deque(maxlen=1)
    vectors = model.fit_transform(spool.joined(texts, corpus.unlabeled), callback=last.append)
    return {
        "accuracy": sum(right(vectors, *part) for part in parts) / scored,
        "trained_accuracy": sum(right(last[0].vectors, *part) for part in parts) / scored,
        "documents": scored,
        "protocol": "transductive",
    }
