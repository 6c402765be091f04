"""Opens a saved model of any kind, and imports only the half of the library that it needs."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np

from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.predictor.decoders import ClassDecoder, Prediction, check_top
from dvcos_jax.predictor.model import (
    FEW_WHEN_COLD,
    FEW_WHEN_WARM,
    Predictor,
    are_few,
    open_predictor,
)
from dvcos_jax.runtime.process import import_quickly

_ESTIMATORS = "dvcos_jax.estimators"


def load(
    folder: model_folder.Folder,
    *,
    tokenizer: Callable[[str], Any] | None = None,
    objective: Callable[..., Any] | None = None,
    heads: Mapping[str, Callable[..., Any]] | None = None,
) -> Any:
    """Opens the estimator or the `MultitaskModel` that was saved in `folder`.

    A saved model holds no code. So document vectors trained with a `tokenizer` or an `objective` of
    your own need it again, and a multitask model needs your own `heads`, by task.

    It also opens a classifier, a tagger or a cross-encoder in transformers' format, from a folder
    or from Hugging Face as OWNER/NAME. That is a `MultitaskModel` with one task.
    """
    if model_folder.is_foreign(folder):
        if tokenizer or objective or heads:
            raise DvcosError(f"{folder} is in transformers' format. Give `load` only its name.")
        return import_quickly("dvcos_jax.multitask.importing").open_classifier(folder)
    contents = model_folder.load(folder)
    kind = contents.fields.get("kind")
    for_vectors = {"tokenizer": tokenizer, "objective": objective}
    for_other_kinds = for_vectors if kind == model_folder.MULTITASK else {"heads": heads}
    for name, given in for_other_kinds.items():
        if kind and given:
            raise DvcosError(
                f"{folder} holds a {kind} model, which takes no `{name}`. Leave it out."
            )
    if kind == model_folder.MULTITASK:
        return import_quickly("dvcos_jax.multitask").MultitaskModel.from_stored(contents, heads)
    if _ESTIMATORS in sys.modules or tokenizer or objective:
        return _open_estimator(contents, tokenizer, objective)
    predictor = open_predictor(contents)
    if predictor is None or contents.fields["settings"].get("backend") == "xla":
        return _open_estimator(contents)
    return _DeferredEstimator(predictor, contents)


def _open_estimator(contents: model_folder.Contents, *code: Any) -> Any:
    return import_quickly(_ESTIMATORS).open_estimator(contents, *code)


class _DeferredEstimator:
    """Stands in for a saved estimator, whose libraries are slow to import, and predicts for it.

    Any other use makes this very object the estimator first, so `pickle` and scikit-learn meet only
    that. For `isinstance`, it gives the estimator's class as its `__class__`.
    """

    def __init__(self, predictor: Predictor, contents: model_folder.Contents) -> None:
        names, decoder = {"predict"}, predictor.decoder
        if isinstance(decoder, ClassDecoder):
            names |= {"predict_proba", "predict_top"}
            if decoder.form != "matrix":  # The estimator may rename a matrix's columns.
                names.add("classes_")
                _attributes(self)["classes_"] = decoder.classes
        _attributes(self)["_deferred"] = _Deferred(names, predictor, contents, Lock())

    def predict(self, X: Any) -> np.ndarray:
        """See `DocClassifier.predict` and `DocRegressor.predict`."""
        if (predictor := _predictor_for(self, X)) is None:
            return _become_estimator(self).predict(X)
        return predictor.decoder.predict(predictor.decoder.checked_scores(predictor.score(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """See `DocClassifier.predict_proba`."""
        if (predictor := _predictor_for(self, X)) is None:
            return _become_estimator(self).predict_proba(X)
        return predictor.decoder.outputs(predictor.decoder.checked_scores(predictor.score(X)))

    def predict_top(
        self,
        X: Any,
        k: int | None = None,
        *,
        min_confidence: float | None = None,
        min_familiarity: float | None = None,
    ) -> list[Prediction]:
        """See `DocClassifier.predict_top`."""
        if (predictor := _predictor_for(self, X)) is None:
            return _become_estimator(self).predict_top(
                X, k, min_confidence=min_confidence, min_familiarity=min_familiarity
            )
        policy = check_top(k, min_confidence, min_familiarity) or predictor.decoder.policy
        assert isinstance(predictor.decoder, ClassDecoder)
        return predictor.decoder.top(predictor.score(X, in_detail=True), k, policy)

    def __getattribute__(self, name: str) -> Any:
        if deferred := _attributes(self).get("_deferred"):
            if name in deferred.names:
                return object.__getattribute__(self, name)
            if name == "__class__":  # `isinstance` would ignore it if the type changed meanwhile.
                return import_quickly(_ESTIMATORS).KINDS[deferred.contents.fields["kind"]]
        return getattr(_become_estimator(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_become_estimator(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_become_estimator(self), name)

    def __dir__(self) -> list[str]:
        return dir(_become_estimator(self))

    def __repr__(self) -> str:
        return repr(_become_estimator(self))


@dataclass
class _Deferred:
    """What a `_DeferredEstimator` holds until it turns into the estimator."""

    names: set[str]  # of the attributes that it has itself
    predictor: Predictor
    contents: model_folder.Contents
    lock: Lock
    batched: int = 0  # the texts so far that the estimator would have scored sooner


def _attributes(model: object) -> dict[str, Any]:
    return object.__getattribute__(model, "__dict__")


def _predictor_for(model: object, texts: Any) -> Predictor | None:
    """Returns `None` once batches repay the imports, and where a method outlives the stand-in."""
    deferred = _attributes(model).get("_deferred")
    if not (deferred and are_few(texts, FEW_WHEN_COLD)):
        return None
    if len(texts) > FEW_WHEN_WARM:
        deferred.batched += len(texts)
    return deferred.predictor if deferred.batched <= FEW_WHEN_COLD else None


def _become_estimator(model: object) -> Any:
    attributes = _attributes(model)
    if deferred := attributes.get("_deferred"):
        with deferred.lock:
            if "_deferred" in attributes:  # or another thread has done this meanwhile
                estimator = _open_estimator(deferred.contents)
                attributes.update(vars(estimator))
                object.__setattr__(model, "__class__", type(estimator))
                del attributes["_deferred"]
    return model
