"""`DocClassifier`: texts to labels."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from dvcos_jax.classifier.dataset import Given, as_weights
from dvcos_jax.classifier.model import Explanation, Prediction, Predictor
from dvcos_jax.classifier.thresholds import Answers, Coverage, check_abstaining
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data import tables
from dvcos_jax.data.arguments import Texts
from dvcos_jax.docvec.model import Stored
from dvcos_jax.estimators import plots
from dvcos_jax.estimators.supervised import SupervisedEstimator
from dvcos_jax.settings.estimators import ClassifierSettings
from dvcos_jax.settings.fields import Rule, documented, whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _SecondColumn(str):
    """The name of the second of two columns of tags, which also equals its number.

    scikit-learn's scorers take any two classes for a binary target, and look for the class 1.
    """

    def __eq__(self, other: object) -> bool:
        return other == 1 if isinstance(other, int) else str.__eq__(self, other)

    __hash__ = str.__hash__


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class DocClassifier(ClassifierMixin, ClassifierSettings, SupervisedEstimator):
    """Classifies or tags texts. It needs no pretrained weights, and can use them.

    It sees a text in three ways: as a bag of n-grams weighted by Naive Bayes, as the TF-IDF of its
    words and their letters, and as a document vector (see `DocVectorizer`). An `encoder` is a
    fourth. A logistic regression reads each view, and a stack that is fitted to held-out texts
    weighs and calibrates their scores.

    Example:
      >>> texts = ["a good film", "a good story", "a bad film", "a bad story"]
      >>> model = DocClassifier(dimensions=16).fit(texts, ["pos", "pos", "neg", "neg"])
      >>> model.predict(["good acting"]).tolist()
      ['pos']

    Args:
      {settings}

    Attributes:
      classes_: the labels in the order of `predict_proba`'s columns: sorted, or as in a matrix.
      loss_curve_: the vectors' loss at each epoch.
    """

    _KIND = "classifier"

    def decision_function(self, X: Texts) -> np.ndarray:
        """Returns scores `[texts, classes]`; for two exclusive classes, the second's log odds."""
        texts = self._new_texts(X)
        scores = self._predictor.scores(texts, self.backend, self.verbose)
        two_classes = self._predictor.labels.exclusive and scores.shape[1] == 1
        return scores[:, 0] if two_classes else scores

    def predict_proba(self, X: Texts) -> np.ndarray:
        """Returns probabilities `[texts, classes]`. A text with nothing known gets the prior."""
        return self._probabilities(self._new_texts(X))

    def predict(self, X: Texts) -> np.ndarray:
        """Returns each text's likeliest label, or its tags in the form that `fit` was given."""
        found, labels = self.predict_proba(X), self._predictor.labels
        return labels.decode(labels.choose(found))

    def predict_top(
        self, X: Texts, k: int | None = None, *, min_confidence: float = 0
    ) -> list[Prediction]:
        """Returns each text's `k` likeliest labels, or by default those of `predict`.

        A label below `min_confidence` is left out, so a text may get none. For tags without `k`,
        every tag that reaches it is given.
        """
        whole(1).or_else(None).check("k", k)
        Rule(lambda x: 0 <= x <= 1, "from 0 to 1").check("min_confidence", min_confidence)
        texts = self._new_texts(X)
        return self._predictor.predictions(texts, k, min_confidence, self.backend, self.verbose)

    def coverage(
        self,
        X: Texts,
        y: Any,
        *,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
    ) -> Coverage:
        """Measures what is answered, and how well, if only confident labels are given.

        Give one of the two keywords. Texts whose labels the model has learnt are left out. For
        tags, a text is right if `predict_top` gives exactly its tags.

        Args:
          min_confidence: the threshold to measure, as for `predict_top`.
          target_accuracy: finds the lowest threshold that, with 95% confidence, gives this
            accuracy on new texts of the same kind.
        """
        if (min_confidence is None) == (target_accuracy is None):
            raise DvcosError("Give either `min_confidence` or `target_accuracy`.")
        check_abstaining(min_confidence, target_accuracy)
        texts = self._new_texts(X)
        truth, labelled = self._truth(y, len(texts))
        scored = self._unseen(texts, labelled)
        texts = tables.taken(texts, scored.rows)
        tags = [truth[row] or () for row in scored.rows]
        answers = Answers(self._predictor.labels, self._probabilities(texts), tags)
        if target_accuracy is None:
            return answers.at(min_confidence or 0)
        return answers.promised(target_accuracy, texts, scored.is_new)

    def score(self, X: Texts, y: Any, sample_weight: Any = None) -> float:
        """Returns the share of labelled texts whose label, or whole set of tags, is right.

        Labels are matched as the command matches them, so 2 is right where the model has "2".
        Texts whose labels the model has learnt are left out, unless all are such.
        """
        texts, labels = self._new_texts(X), self._predictor.labels
        truth, labelled = self._truth(y, len(texts))
        scored = self._unseen(texts, labelled).rows
        chosen = labels.choose(self._probabilities(tables.taken(texts, scored)))
        classes, pairs = labels.classes.tolist(), zip(scored, chosen, strict=True)
        right = [set(truth[row] or ()) == set(compress(classes, own)) for row, own in pairs]
        weights = None if sample_weight is None else as_weights(sample_weight, len(truth))[scored]
        if weights is not None and not weights.any():
            raise DvcosError("Every labelled text has a sample_weight of zero. Raise some.")
        return float(np.average(right, weights=weights))

    def explain(self, text: str, label: Any = None) -> Explanation:
        """Splits the text's score for `label`, by default the likeliest, into its parts."""
        text = self._one_text(text)
        return self._predictor.explain(text, label, self.backend)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _probabilities(self, texts: Sequence[str]) -> np.ndarray:
        scores = self._predictor.scores(texts, self.backend, self.verbose)
        return self._predictor.probabilities(scores)

    def _truth(self, y: Any, texts: int) -> tuple[list[list[Any] | None], list[int]]:
        """Returns each text's labels, and the rows that can be scored."""
        truth = self._predictor.labels.truth(y, texts, self._vector_model.columns, self)
        scored = [row for row, tags in enumerate(truth) if tags is not None]
        if not scored:
            raise DvcosError("No text has a label. Score some labelled texts.")
        if skipped := len(truth) - len(scored):
            message = f"{skipped:,} of {len(truth):,} texts have no label, and are not scored."
            warnings.warn(message, DvcosWarning, stacklevel=3)
        return truth, scored

    def _class_shifts(self, given: Given) -> np.ndarray:
        return given.class_shifts(self.class_weight)

    def _drawn(self, X: Texts | None, y: Any) -> "Figure":
        if X is None:
            return plots.draw_classifier(self._predictor, None, [])
        texts = self._new_texts(X)
        truth, labelled = self._truth(y, len(texts))
        rows = self._unseen(texts, labelled).rows
        found = self._probabilities(tables.taken(texts, rows))
        return plots.draw_classifier(self._predictor, found, [truth[row] for row in rows])

    def _with_predictor(self, predictor: Predictor) -> Self:
        classes = self.classes_ = predictor.labels.classes
        if predictor.labels.form == "matrix" and classes.dtype.kind == "U" and len(classes) == 2:
            self.classes_ = np.array([classes[0].item(), _SecondColumn(classes[1])], object)
        return super()._with_predictor(predictor)

    def _to_stored(self) -> Stored:
        fields, arrays = super()._to_stored()
        if isinstance(self.class_weight, Mapping):  # as pairs, since JSON's keys are all strings
            meant_by = self._predictor.labels.meant_by
            given = {meant_by(label): float(w) for label, w in self.class_weight.items()}
            pairs = [[label, given[label]] for label in fields["labels"] if label in given]
            fields["settings"]["class_weight"] = pairs
        return fields, arrays
