"""What all the estimators share: presets, saving, and the checks on their settings and texts.

An estimator's public members are its whole interface for users. The command, `evaluation` and the
experiments reach further by the functions at the end of this module and of `supervised`.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import TransformerTags
from sklearn.utils.validation import check_is_fitted, check_random_state

from dvcos_jax.classifier.dataset import width_of
from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.saved import Saved, open_pickled
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.arguments import Texts, as_many_texts, remembered_columns
from dvcos_jax.docvec.model import Neighbour, VectorModel, cosines
from dvcos_jax.docvec.training import objective_of
from dvcos_jax.migrations.classifier import upgrade_estimator
from dvcos_jax.predictor.decoders import warn_of_unknown
from dvcos_jax.predictor.model import FEW_WHEN_WARM, are_few
from dvcos_jax.runtime import process
from dvcos_jax.runtime.checkpoints import Checkpointing
from dvcos_jax.runtime.resources import explain_out_of_memory, one_blas_thread
from dvcos_jax.settings.estimators import VectorSettings, is_generator, preset_settings
from dvcos_jax.settings.fields import FACTOR, POSITIVE, declared, frozen, whole

NO_CHECKPOINTS = Checkpointing()
_FITTED = ("_vector_model", "_model", "loss_curve_", "classes_")
Estimator = TypeVar("Estimator", bound="DocEstimator")


class DocEstimator(VectorSettings, BaseEstimator):
    """The base of every estimator. Once fitted, it holds a `VectorModel`, and perhaps a `Model`."""

    _KIND: ClassVar[str]

    @classmethod
    def from_preset(cls, preset: str, **settings: Any) -> Self:
        """Makes an estimator with a named set of settings, which `settings` change.

        `"fast"` has shorter vectors and fewer epochs. `"accurate"` adds a classifier's sequence
        network, and `"few-shot"` a fine-tuned encoder. `"paper"` is the column of the paper's
        Table 2 for `objective`.
        """
        chosen = preset_settings(preset, settings)
        own = {name: value for name, value in chosen.items() if name in declared(cls)}
        return cls(**own | settings)

    def transform(self, X: Texts) -> np.ndarray:
        """Returns vectors `[texts, dimensions]` in float32. Each depends on no other text."""
        texts = self._new_texts(X)
        vectors = self._vector_model.embed(texts, self.backend)
        warn_of_unknown(int((~vectors.any(axis=1)).sum()), len(vectors), "zeros")
        return vectors

    def similar(self, text: str, k: int = 5) -> list[Neighbour]:
        """Returns the `k` training documents that are nearest to the text, by cosine.

        A classifier compares its encoder's vectors too, or else the letters of short texts.
        """
        whole(1).check("k", k)
        text = self._one_text(text)
        vectors, model = self._vector_model, self._model_if_any()
        if model is not None:
            model.require_whole("training documents to search")
        if model is not None and model.index is not None:
            similarities = model.similarities(text, self.backend)
        else:
            similarities = cosines(
                vectors.documents.vectors, vectors.embed([text], self.backend)[0]
            )
        if np.isnan(similarities).all():
            raise DvcosError(
                "No n-gram of the text has a vector. Try a longer text, or train with a lower "
                "`min_documents`."
            )
        nearest = vectors.documents.nearest(similarities, k)
        return [
            x._replace(label=model and model.labels.label_of(row)) for row, x in nearest.items()
        ]

    def ngram_vectors(self) -> tuple[list[str], np.ndarray]:
        """Returns the n-grams that have a vector, the commonest first, and those vectors.

        Without `keep_texts`, it lacks those with a word that fewer than five distinct texts hold.
        """
        check_is_fitted(self)
        return self._vector_model.ngram_vectors()

    def save(self, folder: model_folder.Folder) -> None:
        """Writes the model to a new or empty folder, or over a saved model, all or nothing.

        Under `jax.distributed`, only process 0 writes.
        """
        check_is_fitted(self)
        self._check_settings()
        if process.is_first():
            model_folder.save(folder, *stored_form(self))
            model_folder.discard_checkpoints(folder)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the text columns, where training had names."""
        if not (names := self._vector_model.columns.get("text")):
            raise AttributeError("This model was not trained on named columns.")
        return np.array(names, object)

    @property
    def n_features_in_(self) -> int:
        """The number of text columns, where training had names for them."""
        return len(self.feature_names_in_)

    def __getstate__(self) -> dict[str, Any]:
        """Pickles the parameters and the stored form, which name none of our inner classes."""
        state = {name: x for name, x in vars(self).items() if name not in _FITTED}
        if "_vector_model" in vars(self):
            state["_stored"] = Saved({}, self._vector_model, self._model_if_any()).to_pickled(
                self._KIND
            )
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade_estimator(state)
        stored = state.pop("_stored", None)
        super().__setstate__(state)
        if stored is not None:
            _, vector_model, model = open_pickled(*stored)
            self._keep(vector_model, model)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=[])  # Texts go in, float32 out.
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _new_texts(self, X: Texts) -> Sequence[str]:
        """Returns the texts to predict for. Of a data frame, it takes the columns of training."""
        if "_vector_model" not in vars(self):  # scikit-learn's check would slow one prediction.
            check_is_fitted(self)
        self._check_settings()
        if are_few(X, FEW_WHEN_WARM):  # Plain strings pass every check below.
            return X
        texts = as_many_texts(remembered_columns(X, self._vector_model.columns, "X"), "X")
        trained, width = self._text_width(), width_of(texts)
        if width > 1 and trained not in (width, None) and _has_columns(X):
            raise DvcosError(
                f"Each row of X has {width} columns, and training had {trained}. "
                f"Give only the columns of the texts."
            )
        return texts

    def _one_text(self, text: Any) -> str:
        """Takes a string, or one row of as many columns as training had."""
        check_is_fitted(self)
        if getattr(text, "ndim", 0) == 1:  # a row of a data frame, or an array
            text = list(text)
        trained = self._text_width()
        width = len(text) if isinstance(text, list | tuple) else 1
        if width > 1 and trained is None:
            message = f"The {width} strings are joined, as the columns of one text."
            warnings.warn(message, DvcosWarning, stacklevel=3)
        elif width not in (1, trained):
            row = f", or a row of {trained} columns" if trained and trained > 1 else ""
            raise DvcosError(
                f"`text` is a list of {width}, and must be one string{row}. Make a call for each "
                f"text."
            )
        return self._new_texts([text])[0]

    def _text_width(self) -> int | None:
        return self._vector_model.width or len(self._vector_model.columns.get("text", ())) or None

    def _keep(self, vector_model: VectorModel, model: Model | None = None) -> Self:
        """Takes the result of a fit."""
        self._vector_model, self.loss_curve_ = vector_model, vector_model.losses
        if model is not None:
            self._model = model
        return self

    def _model_if_any(self) -> Model | None:
        return vars(self).get("_model")

    def _saved(self) -> Saved:
        return Saved(plain_settings(self), self._vector_model, self._model_if_any())


def vector_model_of(estimator: DocEstimator) -> VectorModel:
    """Returns a fitted estimator's vocabulary, n-gram vectors and training documents."""
    return estimator._vector_model


def stored_form(estimator: DocEstimator) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Returns a fitted estimator's kind, and the fields and arrays that it is saved as."""
    check_is_fitted(estimator)
    return estimator._KIND, *estimator._saved().to_stored()


def restore(kind: Callable[..., Estimator], saved: Saved) -> Estimator:
    """Makes a fitted estimator of what `open_saved` gives."""
    estimator = kind(**saved.settings)._keep(saved.vector_model, saved.model)
    estimator._check_settings()
    return estimator


def check_for_training(estimator: DocEstimator) -> None:
    """Checks the settings, and bounds the factors. A saved model opens whatever those were."""
    for name in ("C", "alpha", "l2", "negatives"):
        if isinstance(value := getattr(estimator, name, None), Real):
            FACTOR.check(name, value)
    estimator._check_settings()


def training_settings(
    estimator: DocEstimator, checkpointing: Checkpointing = NO_CHECKPOINTS
) -> Any:
    """Checks all that can be checked before a fit, and returns a frozen copy of the settings."""
    check_for_training(estimator)
    POSITIVE.check("checkpoint_minutes", checkpointing.minutes)
    if checkpointing.folder is not None and process.is_first():
        model_folder.check_destination(checkpointing.folder)
    if callable(estimator.objective):
        objective_of(estimator)  # A faulty function is refused before the long work.
    return frozen(estimator)


def plain_settings(estimator: DocEstimator) -> dict[str, Any]:
    """Returns the settings that are data rather than functions, as JSON can hold them."""
    settings = {}
    for name, value in estimator.get_params(deep=False).items():
        if name != "tokenizer" and not callable(value):
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            settings[name] = value.item() if isinstance(value, np.generic) else value
    if is_generator(estimator.random_state):  # The vectors' settings keep the drawn seed.
        settings["random_state"] = None
    return settings


def draw_seed(settings: VectorSettings) -> int:
    """Returns the seed of one fit. A generator gives a new one at each call."""
    if isinstance(settings.random_state, np.random.Generator):
        return int(settings.random_state.integers(2**31))
    if isinstance(settings.random_state, np.random.RandomState | None):
        return int(check_random_state(settings.random_state).randint(2**31))
    return int(settings.random_state)


@contextmanager
def fitting() -> Iterator[None]:
    """Surrounds every fit, so that it repeats on any number of cores and explains a full memory."""
    remedy = "Lower `dimensions`, `max_ngram` or `max_vocabulary`, or use fewer texts."
    with one_blas_thread(), explain_out_of_memory(remedy):
        yield


def _has_columns(X: Any) -> bool:
    """Tells rows of several strings from plain texts that happen to hold the joining mark."""
    return not isinstance(X[0], str) if isinstance(X, Sequence) else getattr(X, "ndim", 2) > 1
