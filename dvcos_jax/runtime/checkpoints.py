"""Keeps a training run in checkpoints, and resumes it. Every trainer does so in the same way:

    with open_run(checkpointing, name, identity) as checkpointer:
        done, state, history = checkpointer.restore(fresh_state)
        for step in range(done + 1, steps + 1):
            state = train_step(state)
            checkpointer.save_if_due(step, state, history)

A run has a folder under the model's `unfinished-run`, with an Orbax checkpoint in each `step-N`.
Those hold NumPy arrays, so any devices resume. Orbax and JAX are slow to import, and so are
imported only to read or write one.
"""

import json
import logging
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic, time_ns
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.files import as_path, atomic_write
from dvcos_jax.common.model_folder import UNFINISHED, Folder, checksum, claim_folder
from dvcos_jax.runtime import process

PART_BYTES = 1 << 27
_CHECKSUM, _HISTORY = "checksum", "history.json"
_ABSENT = object()

Identity = Mapping[str, Any]  # all that a run's weights depend on, as JSON


class Checkpointing(NamedTuple):
    """Where and how often a fit keeps checkpoints.

    Attributes:
      folder: the model's. Without one, nothing is kept.
      minutes: the time between checkpoints.
      stage: tells apart the models that one command fits in one folder.
      keep: how many of a run's checkpoints stay.
    """

    folder: Folder | None = None
    minutes: float = 5
    stage: str | None = None
    keep: int = 2


class Snapshot(NamedTuple):
    """What a checkpoint holds. The arrays have no names, and are known by their order."""

    step: int
    arrays: Iterable[np.ndarray]
    history: list[Any]  # JSON


@contextmanager
def open_run(
    checkpointing: Checkpointing,
    name: str,
    identity: Identity,
    restart: bool = False,
    ignore: Collection[str] = (),
) -> Iterator["Checkpointer"]:
    """Opens a run's folder to resume the run, or empties the folder for a new one.

    Under `jax.distributed`, every process must make this call and those of the `Checkpointer`.

    Args:
      checkpointing: where and how often.
      name: of the run's folder. Named runs stand side by side, so the name must follow from all
        that the weights depend on. A run named "" has `unfinished-run` to itself: its caller must
        hold the model's folder by `claim_folder`, and it is refused if another run is there.
      identity: is recorded with the first checkpoint, and must be the same in every process.
      restart: whether to discard what is in the folder.
      ignore: the entries of the identity that are recorded, but never compared.
    """
    process.require_same({key: value for key, value in identity.items() if key not in ignore})
    if checkpointing.folder is None:
        yield Checkpointer(None, identity, checkpointing)
        return
    with ExitStack() as stack:
        if name and process.is_first():
            stack.enter_context(claim_folder(checkpointing.folder, name))
        folder = as_path(checkpointing.folder).absolute() / UNFINISHED / name
        folder = stack.enter_context(process.mirror_folder(folder))
        checkpointer = Checkpointer(folder, identity, checkpointing)
        if restart or not steps(folder):
            checkpointer.remove()
        elif not name and (changed := differences(read_identity(folder), identity, ignore)):
            raise DvcosError(
                f"{folder.parent} holds an unfinished run that differs in its "
                f"{', '.join(changed)}. Repeat that run to resume it, set `restart` to discard "
                f"it, or choose another folder."
            )
        yield checkpointer


class Checkpointer:
    """Reads and writes the checkpoints of one run. `open_run` makes it.

    `restore` and `save` take a pytree. `read` and `write` stream arrays that are too large to copy.

    Attributes:
      folder: the run's, or `None` if nothing is kept. Past process 0, it is a temporary copy.
    """

    def __init__(
        self, folder: Path | None, identity: Identity, checkpointing: Checkpointing
    ) -> None:
        self.folder = folder
        self._identity = identity
        self._checkpointing = checkpointing
        self._saved_at = monotonic()

    def restore(self, fresh: Any) -> tuple[int, Any, list[Any]]:
        """Returns the last checkpoint's step, state and history; or else 0, `fresh` and none."""
        import jax

        if (found := self.read()) is None:
            return 0, fresh, []
        state = jax.tree.unflatten(jax.tree.structure(fresh), found.arrays)
        return found.step, state, found.history

    def save_if_due(self, step: int, state: Any, history: list[Any]) -> None:
        if self.is_due():
            self.save(step, state, history)

    def save(self, step: int, state: Any, history: list[Any]) -> None:
        import jax

        from dvcos_jax.runtime.flat import unflatten

        self.write(Snapshot(step, map(jax.device_get, jax.tree.leaves(unflatten(state))), history))

    def is_due(self) -> bool:
        """Whether it is time for a checkpoint, by the clock of process 0."""
        elapsed = monotonic() - self._saved_at
        due = bool(elapsed >= 60 * self._checkpointing.minutes)
        return self.folder is not None and process.broadcast(due)

    def read(self) -> Snapshot | None:
        """Returns the last whole checkpoint, whose arrays are read as they are asked for."""
        return latest(self.folder) if self.folder else None

    def write(self, snapshot: Snapshot) -> None:
        """Writes a checkpoint, unless its step has one. Only process 0 reads the arrays."""
        if self.folder and process.is_first() and snapshot.step not in steps(self.folder):
            if not read_identity(self.folder):
                with atomic_write(_identity_file(self.folder)) as staged:
                    staged.write_text(json.dumps(self._identity, indent=1) + "\n")
            save(self.folder, snapshot, self._checkpointing.keep)
        self._saved_at = monotonic()

    def remove(self) -> None:
        """Removes the run's folder, with all that is in it."""
        if self.folder and self.folder.exists():
            with writing(self.folder):
                shutil.rmtree(self.folder)


def read_identity(folder: Path) -> dict[str, Any]:
    """Returns a run's recorded identity. It is empty if it is lost, or there is no checkpoint."""
    try:
        return dict(json.loads(_identity_file(folder).read_bytes())) if steps(folder) else {}
    except (OSError, ValueError, TypeError):
        return {}


def differences(earlier: Identity, now: Identity, ignore: Collection[str] = ()) -> list[str]:
    """Returns the names in which two identities differ, with those that only one of them has."""
    names = (name for name in {**now, **earlier} if name not in ignore)
    return [name for name in names if earlier.get(name, _ABSENT) != now.get(name, _ABSENT)]


def _identity_file(folder: Path) -> Path:
    return folder / "run.json" if folder.name == UNFINISHED else folder.with_suffix(".json")


def steps(folder: Path) -> list[int]:
    """Returns the steps that have a checkpoint in a run's folder, the newest first."""
    names = (path.name.removeprefix("step-") for path in folder.glob("step-*"))
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def save(folder: Path, snapshot: Snapshot, keep: int) -> None:
    """Writes a checkpoint whole or not at all, and only then removes all but the last `keep`."""
    from orbax.checkpoint.args import StandardSave

    staged = folder.absolute() / "staged"
    with writing(folder), _orbax() as orbax:
        shutil.rmtree(staged, ignore_errors=True)
        for number, part in enumerate(_group_into_parts(snapshot.arrays)):
            orbax.save(staged / f"part-{number:06}", StandardSave(part))
        (staged / _HISTORY).write_text(json.dumps(snapshot.history))
        (staged / _CHECKSUM).write_bytes(_checksum(staged))
        staged.rename(folder / f"step-{snapshot.step}")
        for old in steps(folder)[keep:]:
            shutil.rmtree(folder / f"step-{old}")


def latest(folder: Path) -> Snapshot | None:
    """Returns the last whole checkpoint. A damaged one is set aside, with a warning."""
    for step in steps(folder):
        path = folder.absolute() / f"step-{step}"
        if (path / _CHECKSUM).is_file() and (path / _CHECKSUM).read_bytes() == _checksum(path):
            return Snapshot(step, _read_arrays(path), json.loads((path / _HISTORY).read_bytes()))
        warnings.warn(f"{path} is not whole, and is passed over.", DvcosWarning, stacklevel=2)
        path.rename(path.with_name(f"damaged-{step}-{time_ns()}"))
    return None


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
def _orbax() -> Iterator[Any]:
    """Gives an Orbax checkpointer that waits for no other process, and logs only errors.

    Orbax would log dozens of lines wherever absl is set up.
    """
    import jax
    import orbax.checkpoint as ocp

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


def _group_into_parts(arrays: Iterable[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """Groups the arrays into parts of bounded size, since Orbax copies all that it is given."""
    part: dict[str, np.ndarray] = {}
    for array in arrays:
        part[str(len(part))] = array
        if sum(held.nbytes for held in part.values()) >= PART_BYTES:
            yield part
            part = {}
    if part:
        yield part


def _read_arrays(step: Path) -> Iterator[np.ndarray]:
    from orbax.checkpoint.args import StandardRestore

    for path in sorted(step.glob("part-*")):
        with _orbax() as orbax:
            part = orbax.restore(path, StandardRestore())
        yield from (np.asarray(part[str(number)]) for number in range(len(part)))
