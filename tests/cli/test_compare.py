"""`evaluate --against`, `--rename`, `--out` and `--save`."""

import csv
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from dvcos_jax import DvcosError, load
from dvcos_jax.common import model_folder
from dvcos_jax.data.tables import Labelled

BAG = "--features bag --no-validation"
CLASSES = ("cats", "dogs", "owls")


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_against_counts_the_rows_that_are_new_to_both_and_sets_a_new_class_apart(
    dvcos, topics, write_csv
):
    parts = topics(4, 2), topics(90, 3, CLASSES), topics(150, 4, CLASSES)
    for name, rows in zip(("old", "new"), parts, strict=False):
        dvcos(f"train {write_csv(f'{name}.csv', rows)} {BAG} --out {name}")
    texts, labels = parts[2].texts, np.array(parts[2].labels)
    write_csv(
        "all.csv",
        Labelled(*([x for p in parts for x in getattr(p, key)] for key in ("texts", "labels"))),
    )
    found = json.loads(dvcos("evaluate new all.csv --against old --out wrong.csv --json").out)

    now, before = (load(name).predict(texts) == labels for name in ("new", "old"))
    shared = labels != "owls"
    assert (found["documents"], found["seen_with_label"], found["against"]["documents"]) == (
        150,
        94,
        100,
    )
    assert found["fixed"] == (now & ~before & shared).sum() > 0
    assert found["broken"] == (~now & before & shared).sum()
    assert found["difference"] == pytest.approx(now[shared].mean() - before[shared].mean())
    assert found["interval"][0] < found["difference"] < found["interval"][1]
    assert found["only_new"] == [{"class": "owls", "documents": 50, "right": now[~shared].sum()}]
    assert sum(row["fixed"] for row in found["moved"]) == found["fixed"]
    assert "class of the new model alone" in dvcos("evaluate new all.csv --against old").out
    assert "cannot be compared" in dvcos("evaluate new old.csv --against old", 1).err

    dvcos("evaluate old all.csv --against new --out wrong.csv")
    wrong = rows_of(Path("wrong.csv").read_text())
    assert {row["text"] for row in wrong} == set(np.array(texts)[~before])
    assert list(wrong[0]) == [
        "text",
        "label",
        "prediction",
        "probability",
        "old_prediction",
        "place",
    ]
    chances = [float(row["probability"]) for row in wrong]
    assert chances == sorted(chances, reverse=True)


def test_regressors_are_compared_by_their_absolute_errors(dvcos, topics, write_csv, model):
    for name, size, seed in (("old", 6, 2), ("new", 60, 3), ("held", 40, 4)):
        write_csv(f"{name}.csv", Labelled(topics(size, seed).texts, [1, 5] * (size // 2)))
    for name in ("old", "new"):
        dvcos(f"train {name}.csv --numeric {BAG} --out {name}")
    found = json.loads(dvcos("evaluate new held.csv --against old --json").out)
    assert found["difference"] == pytest.approx(found["mae"] - found["against"]["mae"])
    assert "The new model is better." in dvcos("evaluate new held.csv --against old").out
    assert "Compare two models of one kind" in dvcos("evaluate new held.csv --against model", 1).err


def test_rename_merges_labels_and_a_model_remembers_it(dvcos, topics, write_csv):
    write_csv("three.csv", topics(90, 3, CLASSES))
    write_csv("held.csv", topics(30, 4, CLASSES))
    merge = "--rename cats=pets --rename Dogs=pets"
    dvcos(f"train three.csv {BAG} --out old")
    dvcos(f"train three.csv {BAG} {merge} --out new")
    assert load("new").classes_.tolist() == ["owls", "pets"]
    for command in ("new held.csv", f"old held.csv {merge}", "new held.csv --against old"):
        printed = dvcos(f"evaluate {command} --json")
        found = json.loads(printed.out)
        assert (found["per_class"]["pets"]["documents"], printed.err) == (20, "")
        assert found["accuracy"] > 0.9
    assert found["only_new"] == found["only_old"] == []
    for command in ("evaluate old held.csv", f"train three.csv {BAG} --out slip"):
        assert "--rename has 'cast'" in dvcos(f"{command} --rename cast=pets", 1).err
    assert (
        "on both sides"
        in dvcos("evaluate old held.csv --rename cats=dogs --rename dogs=owls", 1).err
    )


def test_a_saved_policy_is_what_predict_applies_and_nothing_inherits_it(dvcos, topics, write_csv):
    rows = topics(300, 2)
    write_csv("held.csv", Labelled([text[:90] for text in rows.texts], rows.labels))
    write_csv("short.csv", Labelled([text[:90] for text in topics(200).texts], topics(200).labels))
    dvcos("train short.csv --dimensions 8 --no-validation --out model")
    found = json.loads(dvcos("evaluate model held.csv --target-accuracy 0.95 --save --json").out)
    assert (found["min_familiarity"], Path("model/run.json").exists()) == (0.05, True)

    printed = dvcos("predict model held.csv")
    assert "Applying the saved --min-confidence" in printed.err
    answered = [bool(row["prediction"]) for row in rows_of(printed.out)]
    assert np.mean(answered) == found["coverage"] < 1
    free = rows_of(dvcos("predict model held.csv --min-confidence 0").out)
    assert all(row["prediction"] for row in free)
    least = {"probability": found["min_confidence"], "familiarity": 0.05}
    assert answered == [all(float(row[key]) >= x for key, x in least.items()) for row in free]
    model, texts = pickle.loads(pickle.dumps(load("model"))), [row["text"] for row in free]
    assert [bool(top.labels) for top in model.predict_top(texts)] == answered

    dvcos("train short.csv --vectors model --no-validation --out refit")
    assert "do not carry over" in dvcos("shrink model --megabytes 0.03 --out small").out
    for other in (load("refit"), load("small"), model.fit(texts, rows.labels)):
        assert not any(other._model.labels.policy)


def test_nothing_is_saved_without_a_threshold_or_over_a_newer_model(dvcos, model):
    before = Path("model/manifest.json").read_bytes()
    assert (
        "no threshold to save"
        in dvcos("evaluate model test.csv --target-accuracy 0.99 --save", 1).err
    )
    assert "go with --target-accuracy" in dvcos("evaluate model test.csv --save", 1).err
    assert Path("model/manifest.json").read_bytes() == before

    contents = model_folder.load("model")
    dvcos(f"train train.csv {BAG} --out model")
    with pytest.raises(DvcosError, match="replaced meanwhile"):
        model_folder.save("model", "classifier", contents.fields, contents.arrays, contents)


def test_predict_says_when_far_too_many_texts_are_unfamiliar(dvcos, model, topics, write_csv):
    assert "unfamiliar" not in dvcos("predict model test.csv").err
    write_csv(
        "drift.csv", Labelled(topics(20, 1).texts + [f"soup w{n}" for n in range(20)], [""] * 40)
    )
    assert "are unfamiliar, where training leads" in dvcos("predict model drift.csv").err
