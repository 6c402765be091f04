"""Opens the model that the setting `vectors` names, for a fit that does not move them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError, function_name
from dvcos_jax.saved import open_saved
from dvcos_jax.settings.classifier import SupervisedSettings
from dvcos_jax.settings.declaring import declared
from dvcos_jax.settings.vectors import VectorSettings
from dvcos_jax.supervised.reused import Reused

# Every other setting of the vectors was settled when they were trained.
_STILL_FREE = ("tokenizer", "max_vocabulary", "keep_texts", "backend", "random_state", "verbose")


def open_vectors(settings: SupervisedSettings, stated: Collection[str] = ()) -> Reused | None:
    """Opens them, if there are any. A setting at its default differs only if it was `stated`."""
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
    no_prints = np.empty(0, np.uint64)
    if predictor is None:
        return Reused(model, settled, no_prints)
    if predictor.knows_its_texts:
        model = replace(model, prints=np.append(predictor.seen_labelled, predictor.seen_unlabelled))
    has_learnt_labels = bool((model.embedding.weights != 1).any())  # type: ignore[union-attr]
    return Reused(model, settled, predictor.seen_labelled if has_learnt_labels else no_prints)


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
