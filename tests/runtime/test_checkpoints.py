import errno
import subprocess
import sys

import numpy as np
import pytest

from dvcos_jax import DvcosError
from dvcos_jax.runtime import checkpoints
from dvcos_jax.runtime.checkpoints import Checkpointing, open_run

STATE = {"w": np.arange(3.0)}


def restored_step(folder, name, identity, **options):
    with open_run(Checkpointing(folder), name, identity, **options) as checkpointer:
        return checkpointer.restore(STATE)[0]


def test_checkpoints_go_by_time_and_a_full_disk_keeps_the_last(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    now = [0]
    monkeypatch.setattr(checkpoints, "monotonic", lambda: now[0])
    with open_run(Checkpointing(tmp_path, minutes=1, keep=1), "", {"seed": 0}) as checkpointer:
        for step, now[0] in enumerate([59, 61, 100], 1):
            checkpointer.save_if_due(step, STATE, [])
        now[0] = 200
        monkeypatch.setattr("orbax.checkpoint.Checkpointer.save", full)
        with pytest.raises(DvcosError, match=r"No space left.*resume"):
            checkpointer.save_if_due(4, STATE, [])
    assert restored_step(tmp_path, "", {"seed": 0}) == 2
    assert restored_step(tmp_path, "", {"seed": 1}, restart=True) == 0


def test_a_run_with_the_folder_to_itself_refuses_another_identity(tmp_path):
    with open_run(Checkpointing(tmp_path), "", {"seed": 0, "note": "a"}) as checkpointer:
        checkpointer.save(3, STATE, ["log"])
        step, state, history = checkpointer.restore({"w": 0})
    assert (step, state["w"].tolist(), history) == (3, [0, 1, 2], ["log"])
    assert restored_step(tmp_path, "", {"seed": 0}, ignore=["note"]) == 3
    with pytest.raises(DvcosError, match=r"differs in its seed, note\. Repeat"):
        restored_step(tmp_path, "", {"seed": 1})


def test_named_runs_stand_side_by_side_and_each_is_claimed(tmp_path):
    with open_run(Checkpointing(tmp_path), "vectors-a", {"seed": 0}) as checkpointer:
        checkpointer.save(3, STATE, [])
        assert restored_step(tmp_path, "vectors-b", {"seed": 1}) == 0
        with pytest.raises(DvcosError, match="Another run is training"):
            restored_step(tmp_path, "vectors-a", {"seed": 0})
    assert restored_step(tmp_path, "vectors-a", {"seed": 0}) == 3
    assert checkpoints.read_identity(checkpointer.folder) == {"seed": 0}


def test_a_run_that_is_never_saved_leaves_nothing_and_imports_no_jax(tmp_path):
    code = (
        "import sys; from dvcos_jax.runtime.checkpoints import *\n"
        "with open_run(Checkpointing(sys.argv[1]), 'vectors-a', {}) as checkpointer:\n"
        "    sys.exit(checkpointer.read() or checkpointer.is_due() or 'jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "model"]).returncode == 0
    assert not (tmp_path / "model").exists()
