"""`export`: writes a model of any kind in another library's format."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path
from dvcos_jax.loading import load
from dvcos_jax.settings.fields import one_of

FORMATS = ("transformers",)


def export(
    model: Any,
    out: model_folder.Folder,
    to: str = "transformers",
    *,
    task: str | None = None,
    head: bool = True,
) -> str:
    """Writes a model into a new folder, whole or not at all. Returns the class that loads it.

    A multitask model goes with one task's head and labels. Of a classifier or a regressor, only
    the encoder can go, as it was tuned.

    Args:
      model: a `MultitaskModel`, an estimator with an `encoder`, or the folder of either.
      out: a new or empty folder.
      to: `"transformers"`. A head that it cannot hold is written for sentence-transformers.
      task: of a multitask model that has several.
      head: whether a multitask model's head goes too.
    """
    from dvcos_jax.multitask import MultitaskModel
    from dvcos_jax.multitask.export import encoder_of, export_encoder, export_task

    one_of(*FORMATS).check("to", to)
    folder = Path(os.path.realpath(as_path(out)))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DvcosError(
            f"{out} exists and is not an empty folder. Choose a new one, or remove it."
        )
    model = load(model) if isinstance(model, str | os.PathLike) else model
    is_multitask = isinstance(model, MultitaskModel)
    if task is not None and not (is_multitask and head):
        raise DvcosError(
            "Only the encoder is written, and it belongs to no task. Leave out `task`."
        )
    encoder = encoder_of(model) if is_multitask else _encoder_in(model)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".dvcos-writing-", dir=folder.parent) as staging:
            staged = Path(staging, "export")
            if is_multitask and head:
                loader = export_task(model, task, staged)
            else:
                loader = export_encoder(encoder, staged)
            if folder.exists():
                folder.rmdir()
            staged.replace(folder)
    except OSError as error:
        raise DvcosError(
            f"Cannot write {out}: {error.strerror}. Choose a place with room and permission."
        ) from error
    return loader


def _encoder_in(estimator: Any) -> Any:
    from dvcos_jax.estimators.supervised import SupervisedEstimator, model_of

    if isinstance(estimator, SupervisedEstimator) and (encoder := model_of(estimator).encoder):
        return encoder
    raise DvcosError(
        "This model has no encoder, and transformers cannot hold n-grams. Train one with an "
        "`encoder`, or with `dvcos multitask`."
    )
