"""The command trains and scores by the rules for labels, and its advice works as it is typed."""

import json
import re
from pathlib import Path

import pytest

from dvcos_jax import DocClassifier, load

TRAIN = "train a.csv --features bag --out model --json"


def write(labels, texts, separator=","):
    rows = [("text", "label"), *zip(texts, labels, strict=True)]
    Path("a.csv").write_text("".join(f"{text}{separator}{label}\n" for text, label in rows))


def test_spellings_and_placeholders_are_told_once_and_a_flag_keeps_them(dvcos, topics):
    write(["pos", "neg", "Pos", "neg", "pos", "neg", "pos.", "?"] * 10, topics(80).texts)
    told = dvcos(TRAIN)
    assert told.err.count("read '?' as no label; 'Pos', 'pos.' as 'pos'") == 1
    trained, scored = json.loads(told.out), json.loads(dvcos("evaluate model a.csv --json").out)
    assert trained["classes"] == ["neg", "pos"]
    assert trained["accuracy"] > 0.9
    assert (scored["accuracy"], scored["documents"]) == (1, 70)

    (flag,) = re.findall(r"pass (--\S+)\.", told.err)
    assert len(json.loads(dvcos(f"{TRAIN} --no-validation {flag}").out)["classes"]) == 5
    assert json.loads(dvcos("evaluate model a.csv --json").out)["documents"] == 80


@pytest.mark.parametrize(
    ("labels", "mode"), [(["EU", "NA", "APAC"], ""), ([1, -999, 5], "--numeric")]
)
def test_a_doubt_names_a_flag_for_each_reading(dvcos, topics, labels, mode):
    write(labels * 20, topics(60, classes=("a", "b", "c")).texts)
    flags = re.findall(r"pass (--\S+)\.", dvcos(f"{TRAIN} {mode}", 1).err)
    for flag, documents in zip(flags, (40, 60), strict=True):
        assert json.loads(dvcos(f"{TRAIN} {mode} {flag}").out)["documents"] == documents
        assert json.loads(dvcos("evaluate model a.csv --json").out)["documents"] == documents


def test_a_regressor_remembers_its_decimal_mark_and_learns_no_total(dvcos, topics):
    texts = topics(40).texts
    write(["990", "1.020"] * 20 + ["40.200"], [*texts, "Total"], ";")
    assert "--decimal=," in dvcos(f"{TRAIN} --numeric", 1).err
    dvcos(f"{TRAIN} --numeric --no-validation --decimal=,")
    assert load("model").predict(texts) == pytest.approx([990, 1020] * 20, abs=5)
    write(["1.020"] * 20, texts[1::2], ";")
    assert json.loads(dvcos("evaluate model a.csv --json").out)["rmse"] < 5


@pytest.mark.filterwarnings("ignore:.* have no label")
def test_the_command_scores_by_the_settings_of_a_model_from_python(dvcos, topics):
    texts, labels = topics(60).texts, ["a", "b"] * 25 + ["skip"] * 10
    DocClassifier(features="bag", missing_label="skip").fit(texts, labels).save("model")
    write(labels, texts)
    assert json.loads(dvcos("evaluate model a.csv --json").out)["documents"] == 50
