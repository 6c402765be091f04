"""Opens what a fit is built on: the `encoder`, and `vectors` that it does not move."""

import warnings
from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError, DvcosWarning, function_name
from dvcos_jax.common.seen import UNKNOWN, Seen
from dvcos_jax.saved import open_saved
from dvcos_jax.settings.classifier import SupervisedSettings
from dvcos_jax.settings.declaring import declared
from dvcos_jax.settings.vectors import VectorSettings
from dvcos_jax.supervised.pretrained import open_encoder
from dvcos_jax.supervised.reused import Reused

if TYPE_CHECKING:
    from dvcos_jax.bert.text_encoder import TextEncoder

# Every other setting of the vectors was settled when they were trained.
_STILL_FREE = ("tokenizer", "max_vocabulary", "keep_texts", "backend", "random_state", "verbose")


class Sources(NamedTuple):
    """The parts that were trained before a fit."""

    encoder: "TextEncoder | None"
    reused: Reused | None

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
    """Opens both. Reused vectors bring their model's encoder, unless another is named.

    A setting at its default differs from the vectors' only if it was `stated`.
    """
    reused, name = _open_vectors(settings, stated), settings.encoder
    if name is None and reused is not None and reused.has_encoder:
        name = settings.vectors
    return Sources(None if name is None else open_encoder(name, settings.fine_tune), reused)


def _open_vectors(settings: SupervisedSettings, stated: Collection[str]) -> Reused | None:
    if (folder := settings.vectors) is None:
        return None
    contents = storage.load(folder)
    if contents.fields.get("kind") == storage.MULTITASK:
        raise DvcosError(f"{folder} is a multitask model. Give it as `encoder`, not as `vectors`.")
    _require_same_tokenizer(folder, contents.fields.get("tokenizer"), settings)
    objective = settings.objective if callable(settings.objective) else None
    trained, model, predictor = open_saved(contents, settings.tokenizer, objective)
    if model.embedding is None:
        raise DvcosError(f"{folder} has no vectors. Give `vectors` a model that has some.")
    defaults = {n: x.default for n, x in declared(VectorSettings).items() if n not in _STILL_FREE}
    settled = {name: trained.get(name, default) for name, default in defaults.items()}
    if objective is not None:  # `open_saved` has checked it, and a function is never saved.
        del settled["objective"]
    for name, theirs in settled.items():
        own = getattr(settings, name)
        if own != theirs and (own != defaults[name] or name in stated):
            raise DvcosError(
                f"`{name}` is {own!r}, and the vectors in {folder} were trained with {theirs!r}. "
                f"They do not train again, so leave it out."
            )
    if predictor is None:
        seen = UNKNOWN if model.prints is None else Seen.of_fingerprints(model.prints)
        return Reused(model, settled, seen.without_labels(), False)
    # Labels reach the vectors through their weights, and through the choice of what a shrink keeps.
    has_learnt = predictor.is_shrunk or (model.embedding.weights != 1).any()
    seen = predictor.seen if has_learnt else predictor.seen.without_labels()
    return Reused(model, settled, seen, predictor.pretrained is not None)


def _require_same_tokenizer(
    folder: storage.Folder, trained: str | None, settings: SupervisedSettings
) -> None:
    given = settings.tokenizer and function_name(settings.tokenizer)
    if trained != given:
        theirs, ours = (name or "the built-in one" for name in (trained, given))
        raise DvcosError(
            f"The vectors in {folder} were trained with another tokenizer: {theirs}, and not "
            f"{ours}. In Python, give the same `tokenizer`; or train new vectors."
        )
