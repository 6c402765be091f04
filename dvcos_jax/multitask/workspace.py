"""The folder of an unfinished run: its log, its checkpoints and its best model so far."""

import json
import shutil
from pathlib import Path
from time import monotonic
from typing import Any

import jax

from dvcos_jax.common import checkpoints
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.replacing import replacing
from dvcos_jax.multitask.identity import differences

LOG = "metrics.jsonl"
_CALIBRATES = "calibrates"  # It stands in run.json beside the identity.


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
        self.calibrates = True  # A run of release 0.1 finishes as it would have there, without.
        with checkpoints.writing(self.folder):
            if not restart and checkpoints.steps(self.folder):
                self._check_identity(identity)
                self.calibrates = _CALIBRATES in json.loads((self.folder / "run.json").read_text())
                return
            self.remove()
            with replacing(self.folder / "run.json") as staged:
                staged.write_text(json.dumps(identity | {_CALIBRATES: True}, indent=1))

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
        if changed := _differences(self.folder, identity):
            raise DvcosError(
                f"{self.folder.parent} holds an unfinished run that differs in its "
                f"{', '.join(changed)}. Repeat that run to resume it, set `restart` to discard "
                f"it, or choose another folder."
            )


def can_resume(folder: Path, identity: dict[str, Any]) -> bool:
    """Tells whether the folder holds a checkpoint of a run with this identity."""
    return bool(checkpoints.steps(folder)) and not _differences(folder, identity)


def _differences(folder: Path, identity: dict[str, Any]) -> list[str]:
    try:
        earlier = json.loads((folder / "run.json").read_text())
    except (OSError, ValueError):
        earlier = dict.fromkeys(identity)
    return [name for name in differences(earlier, identity) if name != _CALIBRATES]
