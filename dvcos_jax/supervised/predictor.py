"""The trained part of `DocClassifier`: from texts to labels.

Like `VectorModel`, it needs neither scikit-learn nor JAX, so that one prediction is quick.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common import storage
from dvcos_jax.docvec.vectors.model import Stored, VectorModel, warn_of_unknown
from dvcos_jax.supervised.inputs import inputs_of
from dvcos_jax.supervised.labels import Labels
from dvcos_jax.supervised.linear.scorer import Scorer, blank
from dvcos_jax.supervised.sequence.batches import NgramSequences
from dvcos_jax.supervised.sequence.reader import Reader
from dvcos_jax.supervised.views.protocol import Rows
from dvcos_jax.supervised.views.table import FORMAT_1_VIEWS


class Prediction(NamedTuple):
    """What `predict_top` gives for one text.

    Attributes:
      labels: the likeliest first.
      probabilities: one for each of those labels.
      known: the share of the text's n-grams that the model knows.
    """

    labels: list[Any]
    probabilities: list[float]
    known: float


class Explanation(NamedTuple):
    """The parts of one score: `score = bias + vectors + sequence + sum(ngrams.values())`.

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
    vector_model: VectorModel
    labels: Labels
    scorer: Scorer
    reader: Reader | None  # the sequence network
    members: sparse.csr_array  # the labels of the first training documents
    confusion: sparse.csr_array  # of the held-out ones
    seen_labelled: np.ndarray  # the training texts' fingerprints
    seen_unlabelled: np.ndarray

    def scores(self, texts: Sequence[str], backend: str) -> np.ndarray:
        """Returns `[texts, scored classes]`, and warns of texts that have no known n-gram."""
        rows, known_shares = self._rows(texts, backend)
        warn_of_unknown(int((known_shares == 0).sum()), len(texts), "the class prior")
        return self.scorer.scores(rows, self._sequence_scores(texts, backend))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self.scorer.probabilities(scores, self.labels.exclusive)

    def top(
        self, texts: Sequence[str], k: int | None, least: float, backend: str
    ) -> list[Prediction]:
        """Returns each text's `k` likeliest labels, less those with a probability under `least`."""
        rows, known_shares = self._rows(texts, backend)
        found = self.probabilities(self.scorer.scores(rows, self._sequence_scores(texts, backend)))
        if k is not None:
            counts = np.full(len(found), k)
        elif least > 0 and not self.labels.exclusive:  # The user's threshold replaces one half.
            counts = np.full(len(found), found.shape[1])
        else:
            counts = self.labels.choose(found).sum(axis=1)
        predictions = []
        for chances, count, share in zip(found, counts, known_shares.tolist(), strict=True):
            best = np.argsort(-chances, kind="stable")[:count]
            best = best[chances[best] >= least]
            labels = self.labels.classes[best].tolist()
            predictions.append(Prediction(labels, chances[best].tolist(), share))
        return predictions

    def explain(self, text: str, label: Any, backend: str) -> Explanation:
        """Splits the text's score for `label`, or else for the likeliest label, into its parts."""
        scorer = self.scorer
        rows, _ = self._rows([text], backend)
        is_blank = blank(rows)
        warn_of_unknown(int(is_blank.sum()), 1, "the class prior")
        from_sequence = self._sequence_scores([text], backend) * ~is_blank[:, None]
        scores = scorer.scores(rows, from_sequence)
        (chances,) = self.probabilities(scores)
        place = int(chances.argmax()) if label is None else self.labels.place(label, "`label`")
        column, sign = place, 1
        if scores.shape[1] < len(
            chances
        ):  # The one score is the second class's, and tells against the first.
            column, sign = 0, 1 if place else -1

        ngrams: dict[str, float] = {}
        from_vectors = 0.0
        for view, row, weights in zip(scorer.views, rows, scorer.weights, strict=True):
            parts = view.explain(row, weights[:, column], self.vector_model.vocabulary)
            if isinstance(parts, dict):
                for name, part in parts.items():
                    ngrams[name] = ngrams.get(name, 0) + sign * part
            else:
                from_vectors += sign * parts
        bias = scorer.prior if is_blank[0] else scorer.bias
        return Explanation(
            label=self.labels.classes.tolist()[place],
            probability=float(chances[place]),
            score=float(sign * scores[0, column]),
            bias=float(sign * bias[column]),
            vectors=from_vectors,
            sequence=float(sign * from_sequence[0, column]) + 0.0,  # never -0.0
            ngrams=dict(sorted(ngrams.items(), key=lambda item: -item[1])),
        )

    def label_of(self, document: int) -> Any:
        """Returns a training document's label or tags, or `None` if it had none."""
        if document >= self.members.shape[0]:
            return None
        tags = self.labels.classes[self.members[[document]].indices].tolist()
        if not tags:
            return None
        return tags[0] if self.labels.exclusive else tags

    def to_stored(self) -> Stored:
        """Returns what is saved beside the vector model's parts. These names must not change."""
        fields = self.labels.to_stored() | {"views": [view.name for view in self.scorer.views]}
        arrays = {
            "seen_labelled": self.seen_labelled,
            "seen_unlabelled": self.seen_unlabelled,
            "members_data": self.members.data,
            "members_indices": self.members.indices,
            "members_indptr": self.members.indptr,
            "confusion_data": self.confusion.data,
            "confusion_indices": self.confusion.indices,
            "confusion_indptr": self.confusion.indptr,
            **self.scorer.to_stored(),
        }
        if self.reader:
            arrays |= self.reader.to_stored()
        return fields, arrays

    @classmethod
    def from_stored(
        cls, fields: Mapping[str, Any], arrays: Mapping[str, Any], vector_model: VectorModel
    ) -> "Predictor":
        labels = Labels.from_stored(fields)
        classes = len(labels.classes)

        def matrix(data: str, indices: str, indptr: str) -> sparse.csr_array:
            parts = arrays[data], arrays[indices], arrays[indptr]
            return sparse.csr_array(parts, shape=(len(arrays[indptr]) - 1, classes))

        members = matrix("members_data", "members_indices", "members_indptr")
        confusion = matrix("confusion_data", "confusion_indices", "confusion_indptr")
        view_names = FORMAT_1_VIEWS if fields["format_version"] == 1 else fields["views"]
        scorer = Scorer.from_stored(view_names, arrays)
        scored = 1 if labels.exclusive and classes == 2 else classes
        storage.require(len(scorer.bias) == scored and confusion.shape[0] == classes, "labels")
        storage.require(not labels.exclusive or np.diff(members.indptr).max() == 1, "label_form")
        return cls(
            vector_model=vector_model,
            labels=labels,
            scorer=scorer,
            reader=Reader.from_stored(arrays),
            members=members,
            confusion=confusion,
            seen_labelled=arrays["seen_labelled"],
            seen_unlabelled=arrays["seen_unlabelled"],
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Opens a pickle. Format 1 called the vector model `encoder`."""
        if "vector_model" not in state:
            state["vector_model"] = state.pop("encoder")
        vars(self).update(state)

    def _sequence_scores(self, texts: Sequence[str], backend: str) -> np.ndarray:
        """Returns the sequence network's part of the scores, which is zero without one."""
        model = self.vector_model
        if self.reader is None or model.embedding is None:
            return np.zeros((len(texts), len(self.scorer.bias)), np.float32)
        sequences = NgramSequences(model.vocabulary.positions(texts), model.embedding)
        return self.reader.scores(sequences, np.arange(len(texts)), backend)

    def _rows(self, texts: Sequence[str], backend: str) -> tuple[list[Rows], np.ndarray]:
        """Returns each view's rows, and the share of each text's n-grams that the model knows."""
        inputs, known_shares = inputs_of(texts, self.vector_model, backend)
        rows = self.scorer.rows(inputs)
        return rows, known_shares * ~blank(rows)
