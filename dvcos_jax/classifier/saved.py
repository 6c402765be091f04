"""The stored form of an estimator: opens it to predict with, or to build a new fit on.

None of this needs scikit-learn, and only an encoder needs JAX.
"""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.features.ngrams import MIN_DOCUMENTS
from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.plan import FEW_LABELS
from dvcos_jax.classifier.pretrained import shared_encoder
from dvcos_jax.common import model_folder
from dvcos_jax.common.arrays import pack, unpack
from dvcos_jax.common.errors import DvcosError, DvcosWarning, function_name
from dvcos_jax.common.progress import say
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.seen import UNKNOWN, Seen
from dvcos_jax.docvec.model import Embedding, Stored, VectorModel
from dvcos_jax.migrations.classifier import upgrade_stored
from dvcos_jax.settings.estimators import (
    NO_ENCODER,
    SupervisedSettings,
    VectorSettings,
    named_encoder,
)
from dvcos_jax.settings.fields import declared
from dvcos_jax.settings.multitask import SMALL_ENCODER
from dvcos_jax.text.tokenizer import Tokenizer
from dvcos_jax.text.vocabulary import Vocabulary, build_vocabulary, merge_vocabularies

if TYPE_CHECKING:
    from dvcos_jax.bert.encoder import TextEncoder

_PREDICTS = {"classifier": True, "regressor": True, "vectorizer": False}
# Every other setting of the vectors was settled when they were trained.
_STILL_FREE = ("tokenizer", "max_vocabulary", "keep_texts", "backend", "random_state", "verbose")


class Saved(NamedTuple):
    """An estimator's settings and its trained parts. A vectorizer has no `model`."""

    settings: dict[str, Any]
    vector_model: VectorModel
    model: Model | None

    def to_stored(self) -> Stored:
        fields, arrays = (self.model or self.vector_model).to_stored()
        if self.model is not None and self.model.is_shrunk:
            fields["packed"], arrays = pack(arrays)
        return {"settings": self.settings | (self.vector_model.settled or {}), **fields}, arrays

    def to_pickled(self, kind: str) -> tuple[Any, ...]:
        """Returns the stored form, with what only a pickle holds: code, and labels of any type."""
        vectors, model = self.vector_model, self.model
        more: dict[str, Any] = {"settled": vectors.settled}
        if model is not None:
            more["classes"] = classes = model.labels.classes
            model = _with_classes(model, np.arange(len(classes)))
        fields, arrays = Saved({}, vectors, model).to_stored()
        similarity = vectors.embedding and vectors.embedding.similarity
        code = vectors.vocabulary.tokenizer, similarity and similarity.function
        return model_folder.header(kind) | fields | more, arrays, *code


def open_saved(
    contents: model_folder.Contents,
    tokenizer: Tokenizer | None = None,
    objective: Callable[..., Any] | None = None,
) -> Saved:
    """Rebuilds the parts. A model holds no code, so a user's own functions are given again."""
    folder, fields, arrays = contents
    if fields.get("kind") == model_folder.MULTITASK:
        raise DvcosError(f"{folder} is a multitask model. Give one made by `dvcos train`.")
    with model_folder.report_damage(folder):
        predicts = _PREDICTS[fields["kind"]]
        if "packed" in fields:
            arrays = unpack(fields["packed"], arrays)
        model_folder.require(predicts == ("linear_bias" in arrays), "kind")
        model_folder.require((fields["kind"] == "regressor") == ("scale_knots" in arrays), "kind")
        fields, arrays = upgrade_stored(fields, arrays)
        vector_model = VectorModel.from_stored(fields, arrays, tokenizer, objective)
        model = Model.from_stored(fields, arrays, vector_model) if predicts else None
        settings = {**fields["settings"], "tokenizer": tokenizer}
        settings.setdefault("objective", objective or "cosine")  # a function is not stored
        if isinstance(settings.get("class_weight"), list):
            weights = settings["class_weight"] = dict(settings["class_weight"])
            model_folder.require(weights.keys() <= {*fields["labels"]}, "class_weight")
        return Saved(settings, vector_model, model)


def open_pickled(fields: dict[str, Any], arrays: dict[str, Any], *code: Any) -> Saved:
    """Undoes `Saved.to_pickled`."""
    model_folder.check_version("This pickle", fields)
    saved = open_saved(model_folder.Contents(Path("this pickle"), fields, arrays), *code)
    saved.vector_model.settled = fields["settled"]
    return saved._replace(model=saved.model and _with_classes(saved.model, fields["classes"]))


def no_classifier(folder: model_folder.Folder) -> DvcosError:
    return DvcosError(
        f"{folder} holds vectors and no classifier. Train one on them with --vectors."
    )


def _with_classes(model: Model, classes: np.ndarray) -> Model:
    return replace(model, labels=replace(model.labels, classes=classes))


class ReusedVectors(NamedTuple):
    """Vectors that a new model takes over and does not move, with what they have `seen`."""

    model: VectorModel
    settings: dict[str, Any]
    seen: Seen
    has_encoder: bool

    def extend(self, texts: Sequence[str], most: int | None) -> tuple[Vocabulary, Embedding]:
        """Adds the new texts' n-grams to the vocabulary, for the bag."""
        old, embedding = self.model.vocabulary, self.model.embedding
        assert embedding is not None
        new, _ = build_vocabulary(
            texts, old.order, MIN_DOCUMENTS, 1, old.tokenizer, most, old.folding
        )
        vocabulary, columns = merge_vocabularies(old, new)
        moved = columns[embedding.columns].astype(embedding.columns.dtype)
        return vocabulary, replace(embedding, columns=moved)


class Sources(NamedTuple):
    """The parts that were trained before a fit."""

    encoder: "TextEncoder | None"
    vectors: ReusedVectors | None

    @property
    def seen(self) -> Seen:
        """What they have seen, which the new model inherits."""
        parts = [part.seen for part in self if part is not None]
        return reduce(or_, parts, Seen())

    def for_texts(self, texts: Sequence[str]) -> "Sources":
        """Drops an encoder that cannot read the texts, and says so."""
        if self.encoder is None or not (why := self.encoder.why_unreadable(texts)):
            return self
        warnings.warn(f"{why} This model goes on without the encoder.", DvcosWarning, stacklevel=3)
        return self._replace(encoder=None)


def open_sources(settings: SupervisedSettings, stated: Collection[str] = ()) -> Sources:
    """Opens the `encoder` and the `vectors`. Without a name, the encoder is the vectors' model's.

    A setting at its default differs from the vectors' only if it was `stated`.
    """
    reused, name = _open_vectors(settings, stated), named_encoder(settings)
    if settings.encoder is None and reused is not None and reused.has_encoder:
        name = settings.vectors
    return Sources(None if name is None else shared_encoder(name, settings.dtype), reused)


def default_encoder(settings: SupervisedSettings, labelled: int, unlabelled: int) -> Any:
    """Returns the `encoder` for declared classes: the few-shot one, for a pool and few labels.

    The user did not ask for it, so where there are labels, a fit goes on if it cannot be had.
    """
    is_open = settings.encoder is None and settings.vectors is None
    if not (is_open and unlabelled and labelled < FEW_LABELS):
        return settings.encoder
    try:
        shared_encoder(SMALL_ENCODER, settings.dtype)
    except DvcosError as error:
        if not labelled:
            raise
        warnings.warn(f"This model goes on without an encoder. {error}", DvcosWarning, stacklevel=3)
        return NO_ENCODER
    message = (
        f"With declared classes and {'few' if labelled else 'no'} labels, this model reads the "
        f"encoder {SMALL_ENCODER}. Name another as the encoder, or none."
    )
    say(message, settings.verbose)
    if not settings.verbose:
        warnings.warn(message, DvcosWarning, stacklevel=3)
    return SMALL_ENCODER


def _open_vectors(settings: SupervisedSettings, stated: Collection[str]) -> ReusedVectors | None:
    if (folder := settings.vectors) is None:
        return None
    contents = model_folder.load(folder)
    if contents.fields.get("kind") == model_folder.MULTITASK:
        raise DvcosError(f"{folder} is a multitask model. Give it as `encoder`, not as `vectors`.")
    _require_same_tokenizer(folder, contents.fields.get("tokenizer"), settings)
    objective = settings.objective if callable(settings.objective) else None
    trained, vectors, model = open_saved(contents, settings.tokenizer, objective)
    if vectors.embedding is None:
        raise DvcosError(f"{folder} has no vectors. Give `vectors` a model that has some.")
    defaults = {n: x.default for n, x in declared(VectorSettings).items() if n not in _STILL_FREE}
    settled = {name: trained.get(name, default) for name, default in defaults.items()}
    defaults["dimensions"], settled["dimensions"] = "auto", len(vectors.embedding.start)
    if objective is not None:  # `open_saved` has checked it, and a function is never saved.
        del settled["objective"]
    for name, theirs in settled.items():
        own = getattr(settings, name)
        if own != theirs and (own != defaults[name] or name in stated):
            raise DvcosError(
                f"`{name}` is {own!r}, and the vectors in {folder} were trained with {theirs!r}. "
                f"They do not train again, so leave it out."
            )
    if model is None:
        seen = UNKNOWN if vectors.prints is None else Seen.of_hashes(Hashes.of([]), vectors.prints)
        return ReusedVectors(vectors, settled, seen.without_labels(), False)
    # Labels reach the vectors through their weights, and through the choice of what a shrink keeps.
    has_learnt = model.is_shrunk or (vectors.embedding.weights != 1).any()
    seen = model.seen if has_learnt else model.seen.without_labels()
    return ReusedVectors(vectors, settled, seen, model.encoder is not None)


def _require_same_tokenizer(
    folder: model_folder.Folder, trained: str | None, settings: SupervisedSettings
) -> None:
    own = settings.tokenizer and function_name(settings.tokenizer)
    if trained != own:
        theirs, ours = (name or "the built-in one" for name in (trained, own))
        raise DvcosError(
            f"The vectors in {folder} were trained with another tokenizer: {theirs}, and not "
            f"{ours}. In Python, give the same `tokenizer`; or train new vectors."
        )
