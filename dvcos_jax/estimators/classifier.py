"""`DocClassifier`: texts to labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from dvcos_jax.classifier.classification import ClassLabels
from dvcos_jax.classifier.model import Explanation, Model
from dvcos_jax.classifier.saved import Saved
from dvcos_jax.classifier.selection import Selection, select
from dvcos_jax.classifier.thresholds import Answers, Coverage, check_abstaining
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.arguments import Texts
from dvcos_jax.docvec.model import VectorModel
from dvcos_jax.estimators.base import draw_seed
from dvcos_jax.estimators.supervised import SupervisedEstimator, model_of
from dvcos_jax.predictor.decoders import UNFAMILIAR, Policy, Prediction, check_top
from dvcos_jax.settings.estimators import ClassifierSettings
from dvcos_jax.settings.fields import documented, whole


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
    fourth. A logistic regression reads each, and a stack that is fitted to held-out texts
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
        scores = self._model.scores(texts, self.backend, self.verbose)
        return scores[:, 0] if self._labels.is_binary else scores

    def predict_proba(self, X: Texts) -> np.ndarray:
        """Returns probabilities `[texts, classes]`. A text with nothing known gets the prior."""
        return self._outputs(self._new_texts(X))

    def predict(self, X: Texts) -> np.ndarray:
        """Returns each text's likeliest label, or its tags in the form that `fit` was given."""
        if type(self).predict_proba is not DocClassifier.predict_proba:  # A subclass's must decide.
            found = self.predict_proba(X)
            return self._labels.decode(self._labels.choose(found))
        texts = self._new_texts(X)
        return self._model.labels.predict(self._model.scores(texts, self.backend, self.verbose))

    def predict_top(
        self,
        X: Texts,
        k: int | None = None,
        *,
        min_confidence: float | None = None,
        min_familiarity: float | None = None,
    ) -> list[Prediction]:
        """Returns each text's `k` likeliest labels, or by default those of `predict`.

        A label below `min_confidence` is left out, so a text may get none. For tags without `k`,
        every tag that reaches it is given. A text below `min_familiarity` gets none. If neither is
        given, those that the model keeps apply; see `coverage`.
        """
        stated, texts = check_top(k, min_confidence, min_familiarity), self._new_texts(X)
        scored = self._model.score(texts, self.backend, self.verbose, in_detail=True)
        return self._labels.top(scored, k, stated or self._labels.policy)

    def coverage(
        self,
        X: Texts,
        y: Any,
        *,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
        min_familiarity: float | None = None,
        save: bool = False,
    ) -> Coverage:
        """Measures what is answered, and how well, if only confident labels are given.

        Give one of the first two keywords. Texts whose labels the model has learnt are left out.
        For tags, a text is right if `predict_top` gives exactly its tags.

        Args:
          min_confidence: the threshold to measure, as for `predict_top`.
          target_accuracy: finds the lowest threshold that, with 95% confidence, gives this
            accuracy on new texts of the same kind.
          min_familiarity: a less familiar text gets no label. By default 0, or 0.05 with `save`.
          save: whether the model keeps both thresholds, until it is fitted again or shrunk.
        """
        if (min_confidence is None) == (target_accuracy is None):
            raise DvcosError("Give either `min_confidence` or `target_accuracy`.")
        check_abstaining(min_confidence, target_accuracy)
        scored = self._score_texts(X, y)
        floor = least_familiarity(self, min_familiarity, save)
        admitted = self.familiarity(scored.texts) >= floor if floor else None
        answers = Answers(self._labels, scored.outputs, scored.truth, admitted)
        if target_accuracy is None:
            found = answers.at(min_confidence or 0)
        else:
            is_new = self._model.like_new(scored.texts) & scored.is_new
            found = answers.for_accuracy(target_accuracy, scored.texts, is_new)
        if save:
            keep_policy(self, found.min_confidence, floor)
        return found

    def score(self, X: Texts, y: Any, sample_weight: Any = None) -> float:
        """Returns the share of labelled texts whose label, or whole set of tags, is right.

        Labels are matched as the command matches them, so 2 is right where the model has "2".
        Texts whose labels the model has learnt are left out, unless all are such.
        """
        scored = self._score_texts(X, y, sample_weight)
        _, right = Answers(self._labels, scored.outputs, scored.truth).outcomes(threshold=0)
        return float(np.average(right, weights=scored.weights))

    def explain(self, text: str, label: Any = None) -> Explanation:
        """Splits the text's score for `label`, by default the likeliest, into its parts."""
        text = self._one_text(text)
        return self._model.explain(text, label, self.backend)

    def select(self, pool: Texts, count: int = 100) -> Selection:
        """Returns the row numbers of `count` texts to label next, or of all if fewer are left.

        Nine in ten are uncertain and unlike each other, and the list's `at_random` marks the rest.
        None is a text whose label the model has learnt, nor a copy of one or of another pick.
        """
        return select_rows(self, self._new_texts(pool), count)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _labels(self) -> ClassLabels:
        assert isinstance(self._model.labels, ClassLabels)
        return self._model.labels

    def _keep(self, vector_model: VectorModel, model: Model | None = None) -> Self:
        super()._keep(vector_model, model)
        classes = self.classes_ = self._labels.classes
        if self._labels.form == "matrix" and classes.dtype.kind == "U" and len(classes) == 2:
            self.classes_ = np.array([classes[0].item(), _SecondColumn(classes[1])], object)
        return self

    def _saved(self) -> Saved:
        saved = super()._saved()
        if isinstance(self.class_weight, Mapping):  # as pairs, since JSON's keys are all strings
            weights = {self._labels.meant_by(x): float(w) for x, w in self.class_weight.items()}
            classes = self._labels.classes.tolist()
            saved.settings["class_weight"] = [[x, weights[x]] for x in classes if x in weights]
        return saved


def least_familiarity(classifier: DocClassifier, stated: float | None, saves: bool) -> float:
    if policy := Policy.stated(None, stated):
        return policy.min_familiarity
    return UNFAMILIAR if saves and model_of(classifier).familiarity is not None else 0


def keep_policy(classifier: DocClassifier, threshold: float | None, floor: float) -> None:
    if threshold is None:
        raise DvcosError("There is no threshold to save, so the model is unchanged.")
    model = model_of(classifier)
    labels = replace(model.labels, policy=Policy(threshold, floor))
    classifier._keep(model.vector_model, replace(model, labels=labels))


def select_rows(
    classifier: DocClassifier, texts: Sequence[str], count: int, has_label: np.ndarray | None = None
) -> Selection:
    """Does `select`, and passes over the rows that `has_label` marks too."""
    whole(1).check("count", count)
    seed, backend, verbose = draw_seed(classifier), classifier.backend, classifier.verbose
    return select(model_of(classifier), texts, count, seed, backend, verbose, has_label)
