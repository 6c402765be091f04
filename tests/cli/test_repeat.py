import json
import shutil
from pathlib import Path

import pytest

from dvcos_jax import __version__, load
from dvcos_jax.common.model_folder import read_manifest

SMALL = "--dimensions 8 --epochs 2 --no-validation"
TOML = """
[tasks.pet]
kind = "classification"
train = "soft.csv"
dev = "hard.csv"
label = ["cat", "dog"]

[tasks.search]
kind = "positive_pairs"
train = "pairs.csv"

[tasks.domain]
kind = "masked_lm"
train = "plain.txt"
"""


def weights(folder):
    return read_manifest(folder)["arrays"]


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


def test_a_run_repeats_from_anywhere_and_a_new_flag_wins(dvcos, tmp_path, monkeypatch):
    dvcos(f"train train.csv --out runs/first --seed 3 {SMALL}")
    assert record("runs/first")["version"] == __version__
    assert str(tmp_path) not in Path("runs/first/run.json").read_text()
    monkeypatch.chdir("runs")
    dvcos("train --repeat first --out second")
    dvcos("train --repeat second --out third --seed 4")
    assert weights("first") == weights("second") != weights("third")
    assert (record("first") == record("second"), Path.cwd().name) == (True, "runs")


def test_a_path_that_is_typed_elsewhere_goes_into_the_new_record(dvcos, monkeypatch):
    dvcos(f"train train.csv --out runs/first {SMALL}")
    monkeypatch.chdir("runs")
    shutil.move("../test.csv", "new.csv")
    second = dvcos("train --repeat first --test new.csv --out second").out
    assert "accuracy" in second
    assert dvcos("train --repeat second --out third").out == second


def test_a_tuned_run_repeats_with_its_winners_and_its_unsearched_fold(dvcos, monkeypatch):
    monkeypatch.setattr(
        "dvcos_jax.cli.train.tune_corpus",
        lambda model, *_, **__: (model.set_params(C=9.0), {"C": 9.0})[1],
    )
    first = json.loads(dvcos("train train.csv --out first --dimensions 8 --tune 1 --json").out)
    monkeypatch.setattr("dvcos_jax.cli.train.tune_corpus", None)
    second = json.loads(dvcos("train --repeat first --out second --json").out)
    assert (first["documents"], first["accuracy"]) == (second["documents"], second["accuracy"])
    assert (weights("first"), load("second").C) == (weights("second"), 9)


@pytest.mark.slow
def test_the_encoder_may_be_another_classifiers(dvcos, flat_bert, monkeypatch):
    monkeypatch.setattr("dvcos_jax.cli.main.keep_freed_memory", lambda: None)
    dvcos(f"train test.csv --encoder {flat_bert} --fine-tune --out tuned {SMALL}")
    dvcos(f"train train.csv --encoder tuned --out first {SMALL}")
    dvcos("train --repeat first --out second")
    assert weights("first") == weights("second")


def test_a_repeat_is_refused_where_it_would_be_another_run(dvcos, topics, write_csv):
    dvcos(f"train train.csv --out first {SMALL}")
    assert "is the model that --repeat" in dvcos("train --repeat first --out first", 1).err
    assert "trained by `dvcos train`" in dvcos("multitask --repeat first --out second", 1).err
    write_csv("train.csv", topics(120, 5))
    assert "examples of 'train' are not" in dvcos("train --repeat first --out second", 1).err
    assert not Path("second").exists()
    load("first").save("first")
    assert "has no command" in dvcos("train --repeat first --out second", 1).err


@pytest.mark.slow
def test_tasks_repeat_from_the_recorded_file_and_encoder(dvcos, flat_bert, monkeypatch, tiny_bert):
    monkeypatch.setattr("dvcos_jax.cli.main.keep_freed_memory", lambda: None)
    shutil.copytree(flat_bert, "encoder")
    Path("tasks.toml").write_text(TOML)
    Path("soft.csv").write_text("text,cat,dog\ncats a,90%,10%\ndogs b,20%,80%\nc,,\n")
    Path("pairs.csv").write_text("query,passage\na,b\nc,d\ne,\n")
    Path("hard.csv").write_text("text,label\ncats z,cat\ndogs z,dog\n")
    Path("plain.txt").write_text("a b c\nd e f\n")
    flags = "--encoder encoder --steps 3 --schedule interleaved --weight pet=2"
    dvcos(f"multitask tasks.toml --out first {flags} --set pet.class_weight=balanced")
    pet = {"kind": "classification", "weight": 2, "class_weight": "balanced"}
    assert (record("first")["tasks"]["pet"], load("first").classes("pet")) == (pet, ["cat", "dog"])
    assert "MRR" in dvcos("evaluate first pairs.csv --task search").out
    assert "perplexity" in dvcos("evaluate first plain.txt --task domain").out

    Path("tasks.toml").write_text(TOML.replace("masked_lm", "simcse"))
    dvcos("multitask --repeat first --out second")
    assert (load("first").embed(["a b"]) == load("second").embed(["a b"])).all()
    shutil.copytree(tiny_bert, "encoder", dirs_exist_ok=True)
    for flag in ("", "--preset best"):
        refusal = dvcos(f"multitask --repeat first --out third {flag}", 1).err
        assert "weights of encoder are not" in refusal

    Path("pairs.csv").write_text("query,passage,label\na,b,1\nc,d,0\n")
    assert "'label' may say that some" in dvcos("multitask tasks.toml --out third", 1).err
