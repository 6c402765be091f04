"""The folder of an unfinished run: its log, its checkpoints and its best model so far."""

import json
import shutil
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Any

import jax

from dvcos_jax.common.errors import DvcosError, function_name
from dvcos_jax.common.files import replacing
from dvcos_jax.multitask.checks import CheckedTask
from dvcos_jax.multitask.tasks import Task
from dvcos_jax.runtime import checkpoints
from dvcos_jax.settings.fields import identifying
from dvcos_jax.settings.multitask import Settings

# FROM multitask.identity: A run's identity: all that its weights depend on, which a resumed run
# must share with it.

# Released checkpoints and models hold exactly these settings. Never add a name here.
FORMAT_1_SETTINGS = (
    "encoder",
    "frozen",
    "pooling",
    "pairs",
    "cosine",
    "max_length",
    "dropout",
    "encoder_dropout",
    "schedule",
    "surgery",
    "epochs",
    "steps",
    "max_examples",
    "first_epochs",
    "batch_size",
    "micro_batch_tokens",
    "learning_rate",
    "head_learning_rate",
    "warmup",
    "decay",
    "weight_decay",
    "clip",
    "dtype",
    "remat",
    "seed",
)
_ABSENT = object()


def identity(tasks: list[CheckedTask], settings: Settings) -> dict[str, Any]:
    """Returns a run's identity, as JSON.

    A setting from after format 1 is part of it only where it differs from its default, so that
    adding a setting leaves earlier runs as they were.
    """
    examples = sha256()
    for task in tasks:
        examples.update(ascii((task.train, task.dev, task.first)).encode())
    return {
        **identifying(settings.stored(), type(settings), FORMAT_1_SETTINGS),
        "tasks": [_options_of(task.given) for task in tasks],
        "examples": examples.hexdigest(),
    }


def describe_optimizer(optimizer: Any, params: Any) -> str:
    """Describes a user's optimiser by its state, since a checkpoint can only fill the same one."""
    state = jax.eval_shape(optimizer.init, params)
    shapes = [(jax.tree_util.keystr(at), a.shape) for at, a in jax.tree.leaves_with_path(state)]
    return sha256(ascii(shapes).encode()).hexdigest()[:16]


def differences(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Returns the names in which two identities differ, with those that only one of them has."""
    names = {**now, **earlier}
    return [name for name in names if earlier.get(name, _ABSENT) != now.get(name, _ABSENT)]


def _options_of(task: Task) -> str:
    """Describes a task in one line. Functions can only be compared by name."""
    head = function_name(task.head) if task.head else None
    loss = function_name(task.loss) if task.loss else None
    return f"{task.name} {task.kind} {float(task.weight)} {task.range} {task.pairs} {head} {loss}"


# FROM multitask.workspace:

LOG = "metrics.jsonl"
# These stand in run.json beside the identity. The second marks edition 2, which stated no number.
_EDITION, _CALIBRATES = "edition", "calibrates"


class Workspace:
    """Opens the folder of an unfinished run to resume it, or empties the folder for a new run.

    Args:
      folder: where the run is kept.
      identity: all that the run's weights depend on, as JSON. A run with another is refused.
      minutes: the time between checkpoints.
      keep: how many checkpoints to keep.
      restart: whether to discard a run that is in the folder.
    """

    def __init__(
        self, folder: Path, identity: dict[str, Any], minutes: float, keep: int, restart: bool
    ) -> None:
        self.folder = folder.absolute()
        self.best = self.folder / "best"
        self.history: list[dict[str, Any]] = []
        self._seconds = minutes * 60
        self._keep = keep
        self._saved_at = monotonic()
        with checkpoints.writing(self.folder):
            if not restart and checkpoints.steps(self.folder):
                self._check_identity(identity)
                return
            self.remove()
            with replacing(self.folder / "run.json") as staged:
                staged.write_text(json.dumps(identity | {_EDITION: Settings.edition}, indent=1))

    def log(self, record: dict[str, Any]) -> None:
        self.history.append(record)
        with checkpoints.writing(self.folder), (self.folder / LOG).open("a") as file:
            file.write(json.dumps(record) + "\n")

    def write_log(self, folder: Path) -> None:
        with replacing(folder / LOG) as staged:
            staged.write_text("".join(json.dumps(record) + "\n" for record in self.history))

    def save_if_due(self, step: int, state: Any) -> None:
        if monotonic() - self._saved_at >= self._seconds:
            self.save(step, state)

    def save(self, step: int, state: Any) -> None:
        """Writes a checkpoint of this step, unless there is one."""
        if step not in checkpoints.steps(self.folder):
            arrays = jax.device_get(jax.tree.leaves(state))
            snapshot = checkpoints.Snapshot(step, arrays, self.history)
            checkpoints.save(self.folder, snapshot, self._keep)
        self._saved_at = monotonic()

    def restore(self, fresh: Any) -> tuple[int, Any]:
        """Returns the last whole checkpoint's step and state, on the host; or else 0 and `fresh`.

        The log goes back to that step too.
        """
        found = 0, fresh
        if snapshot := checkpoints.latest(self.folder):
            found = snapshot.step, jax.tree.unflatten(jax.tree.structure(fresh), snapshot.arrays)
            self.history = snapshot.history
        self.write_log(self.folder)
        return found

    def remove(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _check_identity(self, identity: dict[str, Any]) -> None:
        earlier = _recorded(self.folder) or dict.fromkeys(identity)
        changed = [n for n in differences(earlier, identity) if n not in (_EDITION, _CALIBRATES)]
        if changed:
            raise DvcosError(
                f"{self.folder.parent} holds an unfinished run that differs in its "
                f"{', '.join(changed)}. Repeat that run to resume it, set `restart` to discard "
                f"it, or choose another folder."
            )


def edition_of(folder: Path) -> int:
    """Returns the edition of the run that has a checkpoint in the folder, or else today's."""
    recorded = _recorded(folder) if checkpoints.steps(folder) else {}
    if not recorded:
        return Settings.edition
    if _EDITION in recorded:
        return recorded[_EDITION]
    if _CALIBRATES in recorded:
        return 2
    return 1 if recorded.get("steps") else 0  # Lengthening a run gave it `steps`.


def _recorded(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "run.json").read_text())
    except (OSError, ValueError):
        return {}
