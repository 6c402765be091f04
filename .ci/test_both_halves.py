"""A short run of each half, for an installed package. `.ci/installs` runs a copy of this file."""

import csv
import pickle
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from flax import nnx

import dvcos_jax
from dvcos_jax.bert import Bert, BertConfig
from dvcos_jax.multitask import Task, train
from dvcos_jax.runtime import checkpoints

MOODS, TOPICS = ("good", "bad"), ("film", "story")
ROWS = [(mood, topic) for mood in MOODS for topic in TOPICS]


def dvcos(*arguments):
    subprocess.run([Path(sysconfig.get_path("scripts"), "dvcos"), *arguments], check=True)


def test_the_installed_copy_is_the_one_under_test():
    assert Path(dvcos_jax.__file__).resolve().is_relative_to(Path(sys.prefix).resolve())


def test_the_command_trains_saves_loads_and_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"a {mood} {topic} number {n},{mood}" for n in range(10) for mood, topic in ROWS]
    Path("train.csv").write_text("\n".join(["text,label", *rows]))
    Path("new.csv").write_text("text\nsuch a good story\nsuch a bad film\n")
    dvcos("train", "train.csv", "--out", "model", "--dimensions", "8")
    dvcos("predict", "model", "new.csv", "--out", "labelled.csv")
    with Path("labelled.csv").open(encoding="utf-8-sig") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["good", "bad"]


def test_pcgrad_resumes_from_a_checkpoint_and_learns_both_tasks(tmp_path, capsys):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *MOODS, *TOPICS]
    config = BertConfig(len(words), 16, 1, 2, 32, 16, initializer_range=0.2)
    Bert(config, rngs=nnx.Rngs(0)).save_pretrained(tmp_path / "encoder")
    (tmp_path / "encoder" / "vocab.txt").write_text("\n".join(words))
    texts = [f"{mood} {topic}" for mood, topic in ROWS]
    labels = {"mood": [mood for mood, _ in ROWS], "topic": [topic for _, topic in ROWS]}
    tasks = [Task(name, "classification", (texts, y), (texts, y)) for name, y in labels.items()]

    def run(minutes):
        return train(
            tasks,
            encoder=str(tmp_path / "encoder"),
            surgery="pcgrad",
            schedule="interleaved",
            steps=40,
            epochs=1,
            learning_rate=0.01,
            head_learning_rate=0.03,
            out=tmp_path / "model",
            checkpoint_minutes=minutes,
            tensorboard=tmp_path / "board",
            verbose=True,
        )

    def save_and_stop(*arguments, save=checkpoints.save, **keywords):
        save(*arguments, **keywords)
        raise ConnectionError

    with mock.patch.object(checkpoints, "save", save_and_stop), pytest.raises(ConnectionError):
        run(minutes=1e-9)
    trained = run(minutes=5)
    assert "Resuming after" in capsys.readouterr().err
    assert any((tmp_path / "board").glob("events.out.tfevents.*"))
    loaded = pickle.loads(pickle.dumps(dvcos_jax.load(tmp_path / "model")))
    assert {name: list(loaded.predict(texts, name)) for name in labels} == labels
    np.testing.assert_allclose(loaded.embed(texts), trained.embed(texts), atol=1e-5)
