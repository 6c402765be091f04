"""Scores a vectorizer on a corpus, by a logistic regression on its vectors."""

from collections import deque
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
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

    def right(vectors: np.ndarray, held: np.ndarray) -> int:
        """Counts the held-out texts that a regression on the other texts labels rightly."""
        known, new = vectors[: len(held)][~held], vectors[: len(held)][held]
        return int(np.sum(statistics.classify(known, classes[~held], new, "auto") == classes[held]))

    def unseen(held: np.ndarray) -> np.ndarray:
        """Returns every text's vector, from a model that never saw the held-out ones."""
        part = corpus if corpus.test else protocols.split(corpus, held)
        return model.fit(spool.joined(part.train.texts, part.unlabeled)).transform(texts)

    scored = int(np.sum(tests))
    if not transductive:
        accuracy = sum(right(unseen(held), held) for held in tests) / scored
        return {"accuracy": accuracy, "documents": scored, "protocol": "inductive"}
    last: deque[Epoch] = deque(maxlen=1)
    vectors = model.fit_transform(spool.joined(texts, corpus.unlabeled), callback=last.append)
    return {
        "accuracy": sum(right(vectors, held) for held in tests) / scored,
        "trained_accuracy": sum(right(last[0].vectors, held) for held in tests) / scored,
        "documents": scored,
        "protocol": "transductive",
    }
