"""As test_saved_models.py, for runs that were cut off. Each must resume to its recorded end."""

# ruff: noqa: RUF001

import json
import shutil
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pytest
from flax import nnx

from dvcos_jax import DocClassifier, DocVectorizer
from dvcos_jax.bert import Bert, BertConfig
from dvcos_jax.common.model_folder import FORMAT_VERSION
from dvcos_jax.multitask import Task, train
from dvcos_jax.runtime import checkpoints

HERE = Path(__file__).parent
TEXTS = ["A good film", "a good story", "a bad film", "a bad story"]


def vectors(solver, folder, minutes):
    model = DocVectorizer(solver=solver, dimensions=4, epochs=6, verbose=True)
    return model.fit(TEXTS, checkpoints=folder, checkpoint_minutes=minutes).transform(TEXTS)


def weighted(folder, minutes):
    """With label weights, and with words that formats 1 and 2 spell differently."""
    texts = [f"{text} {word}" for text in TEXTS for word in ("İyi", "iyi", "KIRIK kırık")]
    model = DocClassifier(dimensions=4, epochs=6, label_weights=True, verbose=True)
    model.fit(texts, [1] * 6 + [0] * 6, checkpoints=folder, checkpoint_minutes=minutes)
    return np.hstack([model.transform(texts), model.predict_proba(texts)])


def multitask(settings, folder, minutes):
    if not Path("encoder").exists():
        Bert(BertConfig(10, 4, 1, 2, 8, 16), rngs=nnx.Rngs(0)).save_pretrained("encoder")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film story"
    Path("encoder/vocab.txt").write_text(words.replace(" ", "\n"))
    examples = {"mood": (TEXTS, [1, 1, 0, 0]), "kind": (TEXTS, [0, 1, 0, 1])}
    tasks = [Task(name, "classification", rows, rows) for name, rows in examples.items()]
    settings = {"encoder": "encoder", **settings}
    model = train(tasks, out=folder, checkpoint_minutes=minutes, verbose=True, **settings)
    return np.hstack([model.embed(TEXTS), model.predict_proba(TEXTS, "mood")])


RUNS = {
    "alternating": partial(vectors, "alternating"),
    "sgd": partial(vectors, "sgd"),
    "weighted": weighted,
    "multitask": partial(multitask, {"surgery": "pcgrad", "steps": 20, "epochs": 1}),
    "frozen": partial(multitask, {"frozen": True}),
}


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", RUNS)
def test_a_checkpoint_resumes_to_its_recorded_outputs(version, kind, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = HERE / f"format-{version}" / f"cut-{kind}"
    shutil.copytree(folder / "unfinished-run", "run/unfinished-run")
    if (folder / "encoder").exists():  # From format 3, a run needs the very same random weights.
        shutil.copytree(folder / "encoder", "encoder")
    found = RUNS[kind]("run", 5)
    assert "Resuming after" in capsys.readouterr().err
    np.testing.assert_allclose(found, json.loads((folder / "outputs.json").read_text()), atol=0.01)


@pytest.mark.slow
def test_format_1_sgd_is_found_where_another_batch_size_would_be_chosen(
    tmp_path, monkeypatch, capsys
):
    shutil.copytree(HERE / "format-1/cut-sgd/unfinished-run", tmp_path / "unfinished-run")
    monkeypatch.setattr("dvcos_jax.docvec.solvers.sgd._FEWEST_STEPS", 1)
    vectors("sgd", tmp_path, 5)
    assert "Resuming after" in capsys.readouterr().err


def save_and_stop(*arguments, save=checkpoints.save):
    save(*arguments)
    raise KeyboardInterrupt


if __name__ == "__main__":
    for kind, run in RUNS.items():
        if (folder := HERE.absolute() / f"format-{FORMAT_VERSION}" / f"cut-{kind}").exists():
            continue
        with TemporaryDirectory() as scratch, chdir(scratch):
            with mock.patch.object(checkpoints, "save", save_and_stop), suppress(KeyboardInterrupt):
                run(folder, 1e-9)
            if Path("encoder").exists():
                shutil.copytree("encoder", folder / "encoder")
            (step,) = folder.rglob("step-*")
            for note in step.rglob("commit_success.txt"):  # Orbax writes the path there
                note.write_text("")
            (step / "checksum").write_bytes(checkpoints._checksum(step))
            (folder / "outputs.json").write_text(json.dumps(run("unbroken", 5).tolist()) + "\n")
