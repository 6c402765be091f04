import errno
import shutil

import jax
import numpy as np
import pytest

from dvcos_jax import DvcosError, DvcosWarning, load
from dvcos_jax.multitask import checkpoints as workspace
from dvcos_jax.multitask import train, trainer
from dvcos_jax.multitask.checkpoints import Workspace
from dvcos_jax.runtime import checkpoints

pytestmark = pytest.mark.slow


def weights(model):
    return jax.tree.leaves((model.bert, [task.head for task in model._tasks.values()]))


def test_a_cut_run_with_a_torn_checkpoint_resumes_to_the_same_weights(
    tasks, flat_bert, tmp_path, monkeypatch, capsys
):
    """With dropout, and PCGrad's random order over three tasks."""
    options = {"encoder": flat_bert, "surgery": "pcgrad", "steps": 20, "epochs": 4}
    options |= {"checkpoint_minutes": 1e-9, "learning_rate": 3e-3, "head_learning_rate": 0.02}
    # The last epoch must win, or the weights compared could be from before the cut.
    monkeypatch.setattr(trainer, "_merit", lambda _, scores: scores["pet"]["epoch"])
    cut, save = tmp_path / "cut", Workspace.save_if_due

    def copy_at_15(self, step, state):
        save(self, step, state)
        if step == 15:  # all that a kill would leave
            shutil.copytree(self.folder.parent, cut)

    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "save_if_due", copy_at_15)
        whole = train(tasks, out=tmp_path / "whole", **options)
    assert whole.scores["pet"]["epoch"] == 4
    assert sorted(path.name for path in cut.glob("*/step-*")) == ["step-10", "step-15"]
    assert load(cut / "unfinished-run/best").tasks == whole.tasks
    with pytest.raises(DvcosError, match=r"differs in its seed\. Repeat.*`restart`"):
        train(tasks, out=cut, **options, seed=1)

    largest = max(cut.glob("*/step-15/**/d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.warns(DvcosWarning, match="step-15 is not whole"):
        resumed = train(tasks, out=cut, **options, verbose=True)
    assert "Resuming after step 10 of 20" in capsys.readouterr().err
    jax.tree.map(np.testing.assert_array_equal, weights(resumed), weights(whole))
    timeless = [[r | {"seconds": 0} for r in model.history] for model in (resumed, whole)]
    assert timeless[0] == timeless[1]
    assert not (cut / "unfinished-run").exists()


def test_checkpoints_go_by_time_and_a_full_disk_keeps_the_last(tmp_path, monkeypatch):
    def opened(identity, restart=False):
        return Workspace(tmp_path / "run", identity, 1, 1, restart)

    now, state = [0], {"w": jax.numpy.arange(3.0)}
    monkeypatch.setattr(workspace, "monotonic", lambda: now[0])
    place = opened({"seed": 0})
    for step, now[0] in enumerate([59, 61, 100], 1):
        place.save_if_due(step, state)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    now[0] = 200
    monkeypatch.setattr(checkpoints.ocp.Checkpointer, "save", full)
    with pytest.raises(DvcosError, match=r"No space left.*resume"):
        place.save_if_due(4, state)
    assert opened({"seed": 0}).restore(state)[0] == 2
    assert opened({"seed": 1}, restart=True).restore(state)[0] == 0
