"""`export`: writes a model of any kind in another library's format."""

import os
from typing import Any

from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path, atomic_folder
from dvcos_jax.loading import load
from dvcos_jax.settings.fields import EXPORT_FORMAT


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

    EXPORT_FORMAT.check("to", to)
    with atomic_folder(as_path(out)) as staged:
        model = load(model) if isinstance(model, str | os.PathLike) else model
        is_multitask = isinstance(model, MultitaskModel)
        if is_multitask and head:
            return export_task(model, task, staged)
        if task is not None:
            raise DvcosError(
                "Only the encoder is written, and it belongs to no task. Leave out `task`."
            )
        return export_encoder(encoder_of(model) if is_multitask else _encoder_in(model), staged)


def _encoder_in(estimator: Any) -> Any:
    from dvcos_jax.estimators.supervised import SupervisedEstimator, model_of

    if isinstance(estimator, SupervisedEstimator) and (encoder := model_of(estimator).encoder):
        return encoder
    raise DvcosError(
        "This model has no encoder, and transformers cannot hold n-grams. Train one with an "
        "`encoder`, or with `dvcos multitask`."
    )
