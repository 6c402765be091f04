"""The trained part of `DocClassifier`: from texts to labels.

Like `VectorModel`, it needs neither scikit-learn nor JAX, so that one prediction is quick.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common import storage
from dvcos_jax.docvec.vectors.model import Stored, VectorModel, vectors_of, warn_of_unknown
from dvcos_jax.supervised.labels import Labels
from dvcos_jax.supervised.linear.scorer import Scorer
from dvcos_jax.supervised.sequence.batches import NgramSequences
from dvcos_jax.supervised.sequence.reader import Reader
from dvcos_jax.supervised.views.viewer import Views

_MATRICES, _SPARSE_PARTS = ("members", "confusion"), ("data", "indices", "indptr")


class Prediction(NamedTuple):
    """Labels, the likeliest first, and the share of the text's n-grams that the model knows."""

    labels: list[Any]
    probabilities: list[float]
    known: float


class Explanation(NamedTuple):
    """`score = bias + vectors + sequence + sum(ngrams.values())`.

    `ngrams` runs from most for to most against, and `sequence` is zero with no such network.
    Of two classes, the score is the label's log odds; of more, its logit beside the others'. A
    tag is likelier than not where its score is above zero.
    """

    label: Any
    probability: float
    score: float
    bias: float
    vectors: float
    sequence: float
    ngrams: dict[str, float]


@dataclass(frozen=True, eq=False)
class Predictor:
    encoder: VectorModel
    labels: Labels
    scorer: Scorer
    reader: Reader | None
    members: sparse.csr_array  # the labels of the first training documents
    confusion: sparse.csr_array  # of the held-out ones
    seen_labelled: np.ndarray  # the training texts' fingerprints
    seen_unlabelled: np.ndarray

    def scores(self, texts: Sequence[str], backend: str) -> np.ndarray:
        views, known = self._view(texts, backend)
        warn_of_unknown(int((known == 0).sum()), len(texts), "the class prior")
        return self.scorer.scores(views, self._read(texts, backend))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self.scorer.probabilities(scores, self.labels.exclusive)

    def top(
        self, texts: Sequence[str], k: int | None, least: float, backend: str
    ) -> list[Prediction]:
        views, known = self._view(texts, backend)
        found = self.probabilities(self.scorer.scores(views, self._read(texts, backend)))
        if k is not None:
            counts = np.full(len(found), k)
        elif least > 0 and not self.labels.exclusive:  # The user's threshold replaces one half.
            counts = np.full(len(found), found.shape[1])
        else:
            counts = self.labels.choose(found).sum(axis=1)
        predictions, classes = [], self.labels.classes
        for row, count, share in zip(found, counts, known.tolist(), strict=True):
            best = np.argsort(-row, kind="stable")[:count]
            best = best[row[best] >= least]
            predictions.append(Prediction(classes[best].tolist(), row[best].tolist(), share))
        return predictions

    def explain(self, text: str, label: Any, backend: str) -> Explanation:
        scorer, (views, _) = self.scorer, self._view([text], backend)
        warn_of_unknown(int(views.blank().sum()), 1, "the class prior")
        in_order = self._read([text], backend) * ~views.blank()[:, None]
        scores = scorer.scores(views, in_order)
        (found,) = self.probabilities(scores)
        place = int(found.argmax()) if label is None else self.labels.place(label, "`label`")
        column, sign = (0, 2 * place - 1) if scores.shape[1] == 1 else (place, 1)

        ngrams: dict[str, float] = {}
        columns = scorer.viewer.bag_columns, scorer.viewer.word_columns
        for row, weights, in_vocabulary in zip(views[:2], scorer.weights, columns, strict=False):
            parts = sign * row.data * weights[row.indices, column]
            for ngram, part in zip(in_vocabulary[row.indices], parts.tolist(), strict=True):
                name = " ".join(self.encoder.vocabulary.ngram(ngram))
                ngrams[name] = ngrams.get(name, 0) + part
        return Explanation(
            label=self.labels.classes.tolist()[place],
            probability=float(found[place]),
            score=float(sign * scores[0, column]),
            bias=float(sign * np.where(views.blank(), scorer.prior, scorer.bias)[column]),
            vectors=float(sign * views.vectors[0] @ scorer.weights[2][:, column]),
            sequence=float(sign * in_order[0, column]) + 0.0,  # never -0.0
            ngrams=dict(sorted(ngrams.items(), key=lambda item: -item[1])),
        )

    def label_of(self, document: int) -> Any:
        places = self.members[[document]].indices if document < self.members.shape[0] else []
        tags = self.labels.classes[places].tolist()
        return (tags[0] if self.labels.exclusive else tags) if tags else None

    def to_stored(self) -> Stored:
        """What it adds to its encoder's."""
        arrays = {"seen_labelled": self.seen_labelled, "seen_unlabelled": self.seen_unlabelled}
        for name in _MATRICES:
            arrays |= {f"{name}_{p}": getattr(getattr(self, name), p) for p in _SPARSE_PARTS}
        arrays |= self.reader.to_stored() if self.reader else {}
        return self.labels.to_stored(), arrays | self.scorer.to_stored()

    @classmethod
    def from_stored(
        cls, fields: Mapping[str, Any], arrays: Mapping[str, Any], encoder: VectorModel
    ) -> "Predictor":
        labels = Labels.from_stored(fields)

        def matrix(name: str) -> sparse.csr_array:
            parts = tuple(arrays[f"{name}_{part}"] for part in _SPARSE_PARTS)
            return sparse.csr_array(parts, shape=(len(parts[-1]) - 1, len(labels.classes)))

        members, confusion = map(matrix, _MATRICES)
        seen = arrays["seen_labelled"], arrays["seen_unlabelled"]
        scorer, reader = Scorer.from_stored(arrays), Reader.from_stored(arrays)
        classes = len(labels.classes)
        scored = 1 if labels.exclusive and classes == 2 else classes
        storage.require(len(scorer.bias) == scored and confusion.shape[0] == classes, "labels")
        storage.require(not labels.exclusive or np.diff(members.indptr).max() == 1, "label_form")
        return cls(encoder, labels, scorer, reader, members, confusion, *seen)

    def _read(self, texts: Sequence[str], backend: str) -> np.ndarray:
        """The sequence network's part of the scores."""
        if self.reader is None or self.encoder.embedding is None:
            return np.zeros((len(texts), len(self.scorer.bias)), np.float32)
        sequences = NgramSequences(self.encoder.vocabulary.positions(texts), self.encoder.embedding)
        return self.reader.scores(sequences, np.arange(len(texts)), backend)

    def _view(self, texts: Sequence[str], backend: str) -> tuple[Views, np.ndarray]:
        """The views, and the share of each text's n-grams that the model knows."""
        counts, known = self.encoder.vocabulary.count_with_coverage(texts)
        views = self.scorer.viewer.view(counts, vectors_of(counts, self.encoder.embedding, backend))
        return views, known * ~views.blank()
