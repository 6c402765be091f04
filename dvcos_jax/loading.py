"""Opens a saved model of any kind, and imports only the half of the library that it needs."""

from collections.abc import Callable, Mapping
from typing import Any

from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.runtime.process import import_quickly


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
    """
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
    return import_quickly("dvcos_jax.estimators").open_estimator(contents, **for_vectors)
