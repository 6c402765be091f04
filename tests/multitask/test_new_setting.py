"""A new setting leaves released checkpoints and saved models as they are."""

import json
import shutil
from dataclasses import dataclass, fields
from pathlib import Path

import pytest

from dvcos_jax import DvcosError, load
from dvcos_jax.migrations.multitask import EDITION_KEYS
from dvcos_jax.multitask import Task
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.run import run_identity
from dvcos_jax.runtime.checkpoints import Checkpointing, open_run
from dvcos_jax.settings.fields import setting, whole
from dvcos_jax.settings.multitask import FORMAT_1_SETTINGS, Settings

SAVED = Path(__file__).parents[1] / "saved"
TEXTS = ["A good film", "a good story", "a bad film", "a bad story"]


@dataclass(frozen=True)
class LaterSettings(Settings):
    patience: int | None = setting(3, whole(1).or_else(None), "A setting of a later release.")


def identity_with(**changes):
    """The identity of the run in `cut-multitask`, under the later settings."""
    examples = {"mood": (TEXTS, [1, 1, 0, 0]), "kind": (TEXTS, [0, 1, 0, 1])}
    tasks = [Task(name, "classification", rows, rows) for name, rows in examples.items()]
    released = {"surgery": "pcgrad", "schedule": "interleaved", "steps": 20, "epochs": 1}
    released["pairs"] = "towers"
    settings = LaterSettings(encoder="encoder", **released, **changes)
    return run_identity(check_tasks(tasks, settings.pairs), settings)


def resume(run, identity):
    with open_run(Checkpointing(run.parent), "", identity, ignore=EDITION_KEYS):
        assert list(run.glob("step-*"))


@pytest.fixture(params=["format-1", "format-2"])
def released(request):
    return SAVED / request.param


@pytest.fixture
def run(released, tmp_path):
    run = released / "cut-multitask" / "unfinished-run"
    return shutil.copytree(run, tmp_path / run.name)


@pytest.fixture
def later_release(monkeypatch):
    monkeypatch.setattr("dvcos_jax.multitask.model.Settings", LaterSettings)
    monkeypatch.setattr("dvcos_jax.settings.multitask.Settings", LaterSettings)


def test_a_released_checkpoint_resumes_at_the_default(run):
    resume(run, identity_with())


@pytest.mark.parametrize("other", [5, None])
def test_another_value_is_refused_in_either_direction(run, other):
    with pytest.raises(DvcosError, match=r"differs in its patience\."):
        resume(run, identity_with(patience=other))

    (run / "run.json").write_text(json.dumps(identity_with(patience=other)))
    resume(run, identity_with(patience=other))
    with pytest.raises(DvcosError, match=r"differs in its patience\."):
        resume(run, identity_with())


def test_a_released_model_opens_and_is_saved_again_as_it_was(released, later_release, tmp_path):
    model = load(released / "multitask")
    assert model.settings["patience"] == 3
    model.save(tmp_path / "again")
    before = json.loads((released / "multitask" / "manifest.json").read_text())
    after = json.loads((tmp_path / "again" / "manifest.json").read_text())
    for key in ("settings", "tasks", "bert", "tokenizer"):
        assert after[key] == before[key]

    model.settings["patience"] = 5
    model.save(tmp_path / "other")
    assert load(tmp_path / "other").settings["patience"] == 5


def test_the_listed_settings_are_those_of_format_1():
    stored = json.loads((SAVED / "format-1" / "multitask" / "manifest.json").read_text())
    assert tuple(stored["settings"]) == FORMAT_1_SETTINGS
    assert set(FORMAT_1_SETTINGS) <= {field.name for field in fields(Settings)}
