"""A run's Orbax checkpoints, as folders `step-N`. They hold NumPy arrays, so any devices resume."""

import json
import logging
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import time_ns
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.storage import checksum

_CHECKSUM = "checksum"


class Snapshot(NamedTuple):
    step: int
    arrays: Sequence[np.ndarray]
    history: list[Any]  # JSON


def save(folder: Path, snapshot: Snapshot, keep: int) -> None:
    """Writes beside the target and renames. Older ones go only after that."""
    arrays = {str(number): array for number, array in enumerate(snapshot.arrays)}
    arrays["history"] = np.frombuffer(json.dumps(snapshot.history).encode(), np.uint8)
    staged = folder.absolute() / "staged"
    with writing(folder), _checkpointer() as checkpointer:
        checkpointer.save(staged, ocp.args.StandardSave(arrays), force=True)
        (staged / _CHECKSUM).write_bytes(_checksum(staged))
        staged.rename(folder / f"step-{snapshot.step}")
        for old in steps(folder)[keep:]:
            shutil.rmtree(folder / f"step-{old}")


def latest(folder: Path) -> Snapshot | None:
    """The last whole checkpoint. A damaged one is set aside, with a warning."""
    for step in steps(folder):
        path = folder.absolute() / f"step-{step}"
        if (path / _CHECKSUM).is_file() and (path / _CHECKSUM).read_bytes() == _checksum(path):
            with _checkpointer() as checkpointer:
                restored = checkpointer.restore(path, ocp.args.StandardRestore())
            arrays = [np.asarray(restored[str(number)]) for number in range(len(restored) - 1)]
            return Snapshot(step, arrays, json.loads(restored["history"].tobytes()))
        warnings.warn(f"{path} is not whole, and is passed over.", DvcosWarning, stacklevel=2)
        path.rename(path.with_name(f"damaged-{step}-{time_ns()}"))
    return None


def steps(folder: Path) -> list[int]:
    """The newest first."""
    names = (path.name.removeprefix("step-") for path in folder.glob("step-*"))
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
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
    """One that waits for no other process. Orbax logs dozens of lines wherever absl is set up."""
    logger, own = logging.getLogger("absl"), jax.process_index()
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
    """Orbax would fail on a damaged file too, but leave its other reads running."""
    total = 0
    for path in sorted(folder.rglob("[!.]*")):
        if path.is_file() and path.name != _CHECKSUM:
            total = checksum(path, total)
    return b"%08x" % total
