"""`export`: writes a model of any kind for use without this library."""

import os
from pathlib import Path
from typing import Any

from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path, atomic_folder
from dvcos_jax.loading import load
from dvcos_jax.settings.fields import EXPORT_FORMAT
from dvcos_jax.wheel import TEACH_ONE, check_name, write_wheel

_PACKAGE = "dvcos_model"


def export(
    model: Any,
    out: model_folder.Folder,
    to: str = "transformers",
    *,
    task: str | None = None,
    head: bool = True,
    name: str | None = None,
) -> str:
    """Writes a model into a new folder, whole or not at all.

    For transformers, a multitask model goes with one task's head and labels. Of a classifier or a
    regressor, only the encoder can go, as it was tuned. A wheel takes one that has no encoder.

    Args:
      model: a `MultitaskModel`, an estimator, or the folder of either.
      out: a new or empty folder.
      to: `"transformers"` or `"wheel"`. A head that transformers cannot hold is written for
        sentence-transformers.
      task: of a multitask model that has several.
      head: whether a multitask model's head goes too.
      name: by which a wheel's package is imported, by default `dvcos_model`.

    Returns:
      The class that loads it, or the wheel's path.
    """
    EXPORT_FORMAT.check("to", to)
    if to == "wheel":
        check_name(name := _PACKAGE if name is None else name)
    elif name is not None:
        raise DvcosError("Only a wheel has a `name`. Leave it out.")
    with atomic_folder(as_path(out)) as staged:
        if name is None:
            return _to_transformers(_opened(model), staged, task, head)
        is_multitask = isinstance(model, str | os.PathLike) and model_folder.is_multitask(model)
        found = _to_wheel(None if is_multitask else _opened(model), staged, name)
        if task is not None or not head:
            raise DvcosError("A wheel holds the whole model. Leave out `task`, and keep the head.")
        return str(as_path(out) / found.name)


def _opened(model: Any) -> Any:
    return load(model) if isinstance(model, str | os.PathLike) else model


def _to_wheel(model: Any, folder: Path, name: str) -> Path:
    from dvcos_jax.estimators.base import DocEstimator, stored_form
    from dvcos_jax.estimators.supervised import SupervisedEstimator

    if not isinstance(model, DocEstimator):
        raise DvcosError(f"A multitask model needs JAX, and cannot go in a wheel. {TEACH_ONE}")
    if not isinstance(model, SupervisedEstimator):
        raise DvcosError("These are vectors, which predict nothing. Train on them with `vectors`.")
    return write_wheel(*stored_form(model), name, folder)


def _to_transformers(model: Any, folder: Path, task: str | None, head: bool) -> str:
    from dvcos_jax.multitask import MultitaskModel
    from dvcos_jax.multitask.export import encoder_of, export_encoder, export_task

    is_multitask = isinstance(model, MultitaskModel)
    if is_multitask and head:
        return export_task(model, task, folder)
    if task is not None:
        raise DvcosError(
            "Only the encoder is written, and it belongs to no task. Leave out `task`."
        )
    return export_encoder(encoder_of(model) if is_multitask else _encoder_in(model), folder)


def _encoder_in(estimator: Any) -> Any:
    from dvcos_jax.estimators.supervised import SupervisedEstimator, model_of

    if isinstance(estimator, SupervisedEstimator) and (encoder := model_of(estimator).encoder):
        return encoder
    raise DvcosError(
        "This model has no encoder, and transformers cannot hold n-grams. Train one with an "
        "`encoder`, or with `dvcos multitask`."
    )
