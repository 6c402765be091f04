"""A run's Orbax checkpoints, as folders `step-N`. They hold NumPy arrays, so any devices resume."""

import json
import logging
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import time_ns
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.model_folder import checksum

PART_BYTES = 1 << 27
_CHECKSUM, _HISTORY = "checksum", "history.json"


class Snapshot(NamedTuple):
    """What a checkpoint holds. The arrays have no names, and are known by their order."""

    step: int
    arrays: Iterable[np.ndarray]
    history: list[Any]  # JSON


def save(folder: Path, snapshot: Snapshot, keep: int) -> None:
    """Writes a checkpoint whole or not at all, and only then removes all but the last `keep`."""
    staged = folder.absolute() / "staged"
    with writing(folder), _checkpointer() as checkpointer:
        shutil.rmtree(staged, ignore_errors=True)
        for number, part in enumerate(_parts(snapshot.arrays)):
            checkpointer.save(staged / f"part-{number:06}", ocp.args.StandardSave(part))
        (staged / _HISTORY).write_text(json.dumps(snapshot.history))
        (staged / _CHECKSUM).write_bytes(_checksum(staged))
        staged.rename(folder / f"step-{snapshot.step}")
        for old in steps(folder)[keep:]:
            shutil.rmtree(folder / f"step-{old}")


def latest(folder: Path) -> Snapshot | None:
    """Returns the last whole checkpoint, whose arrays are read as they are asked for.

    A damaged one is set aside, with a warning.
    """
    for step in steps(folder):
        path = folder.absolute() / f"step-{step}"
        if (path / _CHECKSUM).is_file() and (path / _CHECKSUM).read_bytes() == _checksum(path):
            return Snapshot(step, _arrays(path), json.loads((path / _HISTORY).read_bytes()))
        warnings.warn(f"{path} is not whole, and is passed over.", DvcosWarning, stacklevel=2)
        path.rename(path.with_name(f"damaged-{step}-{time_ns()}"))
    return None


def steps(folder: Path) -> list[int]:
    """Returns the steps that have a checkpoint in the folder, the newest first."""
    names = (path.name.removeprefix("step-") for path in folder.glob("step-*"))
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Reports a failed write, such as to a full disk, as a `DvcosError`."""
    try:
        yield
    except DvcosError:
        raise
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        raise DvcosError(
            f"Cannot write to {folder}: {str(error).partition(' [')[0]}. Make room, and "
            f"repeat the run to resume it."
        ) from error


@contextmanager
def _checkpointer() -> Iterator[Any]:
    """Gives an Orbax checkpointer that waits for no other process, and logs only errors.

    Orbax would log dozens of lines wherever absl is set up.
    """
    own = jax.process_index()
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    try:
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        logger.setLevel(level)


def _checksum(folder: Path) -> bytes:
    """Sums a checkpoint's files. Orbax would notice damage too, but leave its reads running."""
    total = 0
    for path in sorted(folder.rglob("[!.]*")):
        if path.is_file() and path.name != _CHECKSUM:
            total = checksum(path, total)
    return b"%08x" % total


def _parts(arrays: Iterable[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """Groups the arrays into parts of bounded size, since Orbax copies all that it is given."""
    part: dict[str, np.ndarray] = {}
    for array in arrays:
        part[str(len(part))] = array
        if sum(held.nbytes for held in part.values()) >= PART_BYTES:
            yield part
            part = {}
    if part:
        yield part


def _arrays(step: Path) -> Iterator[np.ndarray]:
    for path in sorted(step.glob("part-*")):
        with _checkpointer() as checkpointer:
            part = checkpointer.restore(path, ocp.args.StandardRestore())
        yield from (np.asarray(part[str(number)]) for number in range(len(part)))
