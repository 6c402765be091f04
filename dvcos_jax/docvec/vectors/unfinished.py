"""The unfinished runs of document vectors in a model's folder.

Each run has a folder `vectors-HASH` of checkpoints, and a file `vectors-HASH.json` that describes
it. A run of format 1 has no description.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dvcos_jax.common import processes, storage
from dvcos_jax.common.paths import as_path
from dvcos_jax.text.folding import Folding

Description = dict[str, Any]


class Checkpointing(NamedTuple):
    """Where a fit keeps its checkpoints, if anywhere, and the minutes between them.

    One command may fit several models in one folder, and `stage` tells them apart.
    """

    folder: storage.Folder | None
    minutes: float
    stage: str | None = None

    def runs(self) -> dict[Path, Description | None]:
        """Returns each run that has a checkpoint here, with its description if it has one."""
        if self.folder is None:
            return {}
        steps = (as_path(self.folder) / storage.UNFINISHED).glob(f"{storage.VECTORS}*/step-*")
        return {run: _read_description(run) for run in sorted({step.parent for step in steps})}

    def folding(self) -> Folding:
        """Returns the rules for tokens. A run that began with earlier ones finishes with them."""
        runs = self.runs().values() if processes.is_first() else ()
        begun = [Folding.LOWER_CASE if run is None else run["tokens"] for run in runs]
        return Folding(processes.from_first(int(min(begun, default=max(Folding)))))


def _read_description(run: Path) -> Description | None:
    with suppress(OSError, ValueError, TypeError):
        description = dict(json.loads(run.with_suffix(".json").read_bytes()))
        if description.keys() >= {"tokens", "stage", "automatic"}:
            return description
    return None
