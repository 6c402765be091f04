"""Makes and records multitask runs on samples of the data, and caches the encoder's vectors."""

import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

from dvcos_jax.bert import Bert, Sequences
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.common.files import atomic_write
from dvcos_jax.data.examples import Examples
from dvcos_jax.multitask import Task, inputs, train
from dvcos_jax.multitask.run import sample_examples, with_encoder_defaults
from dvcos_jax.runtime.run_record import digest
from dvcos_jax.settings.multitask import settings_from
from experiments.shared.options import is_quick
from experiments.shared.results import once

_QUICK_EXAMPLES = 64


def sampled(task: Task, sizes: Mapping[str, int]) -> Task:
    """Returns the task with its parts cut to the `sizes`, whose keys are like `"quora dev"`."""
    changes: dict[str, Any] = {}
    for part in ("train", "dev", "first"):
        given = getattr(task, part)
        size = _QUICK_EXAMPLES if is_quick() else sizes.get(f"{task.name} {part}")
        if given and size:
            changes[part] = sample_examples(Examples(*given), size)
    return replace(task, **changes)


def run_once(
    path: Path,
    name: str,
    tasks: Sequence[Task],
    preset: str,
    seed: int,
    checkpoints: Path | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains and records a run, unless `path` holds one of the same settings, examples and weights.

    With a folder for `checkpoints`, a run that was cut off resumes. Its `seconds` are then those of
    the last sitting, and its `training_seconds` those of all.
    """
    parts = {
        f"{task.name} {part}": given
        for task in tasks
        for part in ("train", "dev", "first")
        if (given := getattr(task, part))
    }
    options = [(task.kind, task.weight, task.range, task.pairs) for task in tasks]
    usual = settings_from(preset, settings)
    encoder = open_encoder(usual.encoder, for_heads=True)
    chosen = with_encoder_defaults(usual, settings, encoder)
    weights = encoder.digest()
    del encoder  # The run opens its own.
    asked = {
        "settings": chosen.stored() | {"seed": None},
        "weights": weights,
        "examples": {part: len(given[0]) for part, given in parts.items()},
        "data": digest([options, parts]),
    }

    def work() -> dict[str, Any]:
        started = time.perf_counter()
        out = checkpoints and checkpoints / digest([asked, seed])
        model = train(tasks, preset, out=out, seed=seed, verbose=True, **settings)
        if out:
            shutil.rmtree(out)
        # An undefined correlation is None.
        scores = {n: found[model.spec(n).metric] or 0.0 for n, found in model.scores.items()}
        return {
            **scores,
            "mean": mean(scores.values()),
            "cosines": cosines_of(model.history),
            "steps": model.history[-1]["step"],
            "tokens": model.history[-1]["tokens"],
            "training_seconds": model.history[-1]["seconds"],
            "seconds": round(time.perf_counter() - started, 1),
            **asked,
        }

    return once(path, name, seed, asked, work)


def cosines_of(history: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Averages, over a run's log, the cosine between the gradients of each pair of tasks."""
    found: dict[str, list[float]] = {}
    for line in history:
        for task, others in line.get("cosines", {}).items():
            for other, cosine in others.items():
                found.setdefault(f"{task} {other}", []).append(cosine)
    return {pair: mean(values) for pair, values in found.items()}


# A file is kept small, so that an interruption costs minutes.
_TEXTS_IN_A_FILE = 8192
_TOKENS_IN_A_FILE = 250_000


@contextmanager
def caching(folder: Path) -> Iterator[None]:
    """Makes multitask training read its vectors from `folder`, and add those that are missing.

    The library has no cache, since a user trains once. So this replaces its `embed_sequences`, for
    the whole process, until the block ends. Copies of a text in one call are embedded once.
    """
    embed = inputs.embed_sequences

    def cached(bert: Bert, pooling: str, sequences: Sequences, verbose: bool) -> np.ndarray:
        encoder = _digest(f"{bert.config} {bert.dtype.name} {pooling}", jax.tree.leaves(bert))
        firsts, places = _distinct(sequences)
        parts = []
        for rows in _in_files(firsts, sequences.lengths):
            part = sequences.take(rows)
            path = folder / f"{_digest(encoder, (part.offsets, part.ids, part.type_ids))}.npy"
            if not path.exists():
                vectors = embed(bert, pooling, part, verbose)
                with atomic_write(path) as staged:
                    np.save(staged, vectors)
            parts.append(np.load(path))
        return np.concatenate(parts)[places]

    with patch.object(inputs, "embed_sequences", cached):
        yield


@contextmanager
def scoring_once() -> Iterator[None]:
    """Spares a run of one epoch its second pass over the dev sets, which has the same weights."""
    with TemporaryDirectory() as folder, caching(Path(folder)):
        yield


def _distinct(sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first row of each distinct sequence, and each sequence's place among those."""
    seen: dict[bytes, int] = {}
    tokens = np.stack([sequences.ids, sequences.type_ids], axis=1)
    spans = pairwise(sequences.offsets)
    places = [seen.setdefault(tokens[start:end].tobytes(), len(seen)) for start, end in spans]
    return np.unique(places, return_index=True)[1].astype(int), np.array(places, int)


def _in_files(rows: np.ndarray, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Shares the rows among files. Long texts make more files, which are about equal in size."""
    for part in np.split(rows, range(_TEXTS_IN_A_FILE, len(rows), _TEXTS_IN_A_FILE)):
        yield from np.array_split(part, lengths[part].sum() // _TOKENS_IN_A_FILE + 1)


def _digest(description: str, arrays: Iterable[Any]) -> str:
    digest = sha256(description.encode())
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
