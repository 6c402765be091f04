"""Runs `dvcos embed` with any saved model or checkpoint, importing only what that needs."""

import os
from argparse import Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import write_array_header_1_0

from dvcos_jax.cli.output import open_stream, report_written
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path, atomic_write
from dvcos_jax.predictor.decoders import warn_of_unknown
from dvcos_jax.runtime.process import import_quickly


class _Embedder(NamedTuple):
    """Gives every kind of model one interface for `embed`."""

    columns: Mapping[str, Any]  # see `Layout.remembered`
    embed: Callable[[list[str]], tuple[np.ndarray, int]]  # also counts the texts to warn of
    warn: Callable[[int, int], None]  # takes that count, and the number of texts


def embed(options: Namespace) -> None:
    """Writes each text's vector to a `.npy` file, a batch at a time."""
    if Path(options.out).suffix.lower() != ".npy":
        raise DvcosError(f"Vectors are written in NumPy's format. End {options.out} in .npy.")
    model = _open(options)
    stream = open_stream(options, model.columns)
    no_vectors, _ = model.embed([])
    width = no_vectors.shape[1]
    doubtful = 0
    with atomic_write(as_path(options.out)) as staged, staged.open("wb") as file:
        # NumPy pads the header so that the number of rows can be filled in afterwards.
        header = {"descr": "<f4", "fortran_order": False, "shape": (0, width)}
        write_array_header_1_0(file, header)
        for _, _, texts in stream:
            vectors, count = model.embed(texts)
            doubtful += count
            file.write(vectors.astype("<f4").tobytes())
        file.seek(0)
        write_array_header_1_0(file, {**header, "shape": (stream.documents, width)})
    model.warn(doubtful, stream.documents)
    report_written(options, stream.documents, "vectors", dimensions=width)


def _open(options: Namespace) -> _Embedder:
    """Opens the model: document vectors, a multitask model, or an encoder's checkpoint."""
    folder = as_path(options.model)
    kind = model_folder.kind_of(options.model)
    if options.task and kind != model_folder.MULTITASK:
        raise DvcosError(f"{options.model} is not a multitask model. Leave out --task.")
    if _is_checkpoint(folder):
        return _checkpoint(options)
    if options.pooling or options.max_length or options.dtype:
        raise DvcosError("--dtype, --pooling and --max-length are for a checkpoint. Omit them.")
    return _multitask(options) if kind == model_folder.MULTITASK else _document_vectors(options)


def _is_checkpoint(folder: Path) -> bool:
    """Whether this names a checkpoint, on disk or on Hugging Face, and no model of ours."""
    return not os.path.lexists(folder) or model_folder.is_foreign(folder)


def _multitask(options: Namespace) -> _Embedder:
    """Opens a multitask model. Its tasks share one encoder, so --task only picks the columns."""
    contents = model_folder.load(options.model)
    model = import_quickly("dvcos_jax.multitask").MultitaskModel.from_stored(contents)
    specs = [model.spec(name) for name in ([options.task] if options.task else model.tasks)]
    if options.task and specs[0].pairs and not options.text:
        raise DvcosError(f"{options.task!r} has two texts a row. Name one with --text.")
    columns: Any = next((spec.columns for spec in specs if not spec.pairs), {})
    return _Embedder(columns, model.pool, model.tokenizer.warn_of_cuts)


def _document_vectors(options: Namespace) -> _Embedder:
    saved = import_quickly("dvcos_jax.classifier.saved").open_saved(
        model_folder.load(options.model)
    )
    model = saved.vector_model

    def vectors_of(texts: list[str]) -> tuple[np.ndarray, int]:
        vectors = model.embed(texts, options.backend)
        return vectors, int((~vectors.any(axis=1)).sum())

    return _Embedder(model.columns, vectors_of, lambda n, of: warn_of_unknown(n, of, "zeros"))


def _checkpoint(options: Namespace) -> _Embedder:
    model = import_quickly("dvcos_jax.bert").SentenceEncoder.from_pretrained(
        options.model,
        pooling=options.pooling,
        max_length=options.max_length,
        dtype=options.dtype or "auto",
        verbose=True,
    )
    return _Embedder({}, model.encode_counting_cuts, model.text_encoder().tokenizer.warn_of_cuts)
