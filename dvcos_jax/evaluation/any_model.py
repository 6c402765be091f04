"""`AnyModel`: what a classifier, a regressor and a multitask model's task have in common."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.regression import NumericLabels
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.labels import LabelRules, label_matcher
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.tables import as_text
from dvcos_jax.estimators.base import DocEstimator, vector_model_of
from dvcos_jax.estimators.supervised import SupervisedEstimator, model_of
from dvcos_jax.predictor.decoders import ClassDecoder, label_array

_NO_TEXTS = np.empty(0)


class AnyModel(NamedTuple):
    """A model that gives a text a label, tags or a number.

    Attributes:
      decoder: its classes and their form, or `None` if it gives numbers.
      names: those classes as strings. After `renamed`, several may be one.
      outputs: takes texts to probabilities `[texts, classes]`, or to numbers.
      choose: marks the predicted classes among probabilities.
      columns: what it remembers of its training file, with its rules for labels.
      seen, inherited: as in `Model`.
      held_out: whether it was right on each text that calibrated it, if a text has one class.
      is_calibrated: whether true labels that it had not learnt set its probabilities.
    """

    decoder: ClassDecoder | None
    names: list[str]
    outputs: Callable[[Sequence[str]], np.ndarray]
    choose: Callable[[np.ndarray], np.ndarray]
    columns: dict[str, Any]
    seen: Seen
    inherited: Seen | None
    held_out: np.ndarray
    is_calibrated: bool

    @classmethod
    def of(cls, model: Any, task: str | None = None) -> "AnyModel":
        if not isinstance(model, DocEstimator):
            return _of_task(model, task)
        if not isinstance(model, SupervisedEstimator):
            raise DvcosError(
                "It holds vectors and no classifier. Train one on them with `vectors`."
            )
        own, rules = model_of(model), LabelRules.of(model, vector_model_of(model).columns)
        labels, columns = own.labels, {**rules.remembered, **rules.to_remember()}
        held_out = _NO_TEXTS if labels.outcomes is None else labels.outcomes[1]
        rest = own.seen, own.inherited
        if isinstance(labels, NumericLabels):
            columns = {"range": labels.range, **columns}
            return cls(None, [], model.predict, np.asarray, columns, *rest, _NO_TEXTS, True)
        assert isinstance(labels, ClassDecoder)
        is_calibrated = labels.outcomes is None or len(held_out) > 0
        parts = _names(labels), model.predict_proba, labels.choose, columns
        return cls(
            labels, *parts, *rest, held_out if labels.exclusive else _NO_TEXTS, is_calibrated
        )

    @property
    def gives(self) -> str:
        if self.decoder is None:
            return "numbers"
        return "one label a text" if self.decoder.exclusive else "tags"

    def renamed(self, rules: LabelRules, like: Sequence[str] = ()) -> "AnyModel":
        """Renames the classes by the rules, and spells them `like` another model's."""
        match = label_matcher(like, rules.exact_labels)
        return self._replace(names=[match(rules.renamed(name)) for name in self.names])


def _of_task(model: Any, task: str | None) -> AnyModel:
    from dvcos_jax.multitask.evaluate import to_predictions  # This imports JAX.
    from dvcos_jax.multitask.tasks import EITHER

    spec = model.spec(task)
    if spec.by_word or spec.is_masked or spec.pairs not in (None, EITHER):
        raise DvcosError(
            f"This needs a label, tags or a number for each single text, and {spec.name!r} is of "
            f"the kind {spec.kind!r}. Choose another `task`."
        )

    def outputs(texts: Sequence[str]) -> np.ndarray:
        found, cut = model.forward(list(texts), spec.name)
        model.tokenizer.warn_of_cuts(cut, len(texts))
        return to_predictions(spec, found)

    rest = dict(spec.columns), model.seen, model.inherited
    if not spec.classes:
        return AnyModel(None, [], outputs, np.asarray, *rest, _NO_TEXTS, True)
    form = "tags" if spec.has_tags else "single"
    classes = label_array(list(spec.classes))
    decoder = ClassDecoder(classes=classes, form=form, always_tagged=not spec.has_tags)
    choose = partial(np.less_equal, spec.threshold) if spec.has_tags else decoder.choose
    return AnyModel(
        decoder, _names(decoder), outputs, choose, *rest, _NO_TEXTS, spec.temperature != 1
    )


def _names(decoder: ClassDecoder) -> list[str]:
    return list(map(as_text, decoder.classes.tolist()))
