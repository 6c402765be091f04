"""The command and Python give one answer for the same labels."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dvcos_jax import DocClassifier, load

NAMES = ["login", "billing"]


@pytest.fixture(scope="module")
def frame():
    """Every mix of two tags, so a quarter of the texts have none."""
    rng = np.random.default_rng(0)
    flags = np.array([[n % 2, n // 2 % 2] for n in range(120)])
    words = [
        [*np.array(NAMES)[row > 0], *(f"w{i}" for i in rng.integers(30, size=4))] for row in flags
    ]
    return pd.DataFrame({"text": map(" ".join, words), **dict(zip(NAMES, flags.T, strict=True))})


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.out)))


def test_no_tag_is_trained_on_scored_and_predicted(dvcos, frame):
    tags = [[name for name in NAMES if row[name]] for _, row in frame.iterrows()]
    frame[["text"]].assign(tags=tags).to_json("tags.jsonl", orient="records", lines=True)
    scores = json.loads(dvcos("train tags.jsonl --features bag --out model --json").out)
    assert (scores["documents"], scores["accuracy"], scores["precision_at_1"]) == (120, 1, 1)
    predicted = json.loads(dvcos("predict model tags.jsonl --json").out)["predictions"]
    assert [set(row["prediction"]) for row in predicted] == list(map(set, tags))
    # Half of these are wrong, and no row shows that the file holds tags.
    Path("few.csv").write_text("text,tags\nw1 w2,\nlogin w1,\nlogin w2,login\nw3 w4,login\n")
    scores = json.loads(dvcos("evaluate model few.csv --json").out)
    assert (scores["documents"], scores["accuracy"]) == (4, 0.5)


def test_columns_of_tags_give_the_model_of_a_data_frame(dvcos, frame):
    frame.to_csv("wide.csv", index=False)
    assert "pass --label login --label billing" in dvcos("train wide.csv --out model", 1).err
    dvcos("train wide.csv --label login --label billing --features bag --no-validation --out model")
    command = load("model")
    python = DocClassifier(features="bag").fit(frame[["text"]], frame[NAMES])
    assert (python.classes_.tolist(), command.classes_.tolist()) == (NAMES, sorted(NAMES))
    np.testing.assert_array_equal(python.predict(frame), frame[NAMES])
    np.testing.assert_allclose(
        python.predict_proba(frame), command.predict_proba(frame)[:, ::-1], atol=0.05
    )
    assert command.score(frame, frame[NAMES]) == python.score(frame, frame[NAMES[::-1]]) == 1
    assert python.score(frame, frame[NAMES].to_numpy()) == 1
    assert python.score(frame, frame[NAMES].set_axis(["a", "b"], axis=1)) == 1
    assert python.explain("login", 0).label == "login"
    python.save("python")
    assert json.loads(dvcos("evaluate python wide.csv --json").out)["accuracy"] == 1


def test_min_confidence_gives_every_tag_from_it(dvcos, frame):
    model = DocClassifier(features="bag").fit(frame.text, frame[NAMES])
    model.save("model")
    frame.to_csv("wide.csv", index=False)
    found = model.predict_proba(frame.text)
    least = round(float(np.median(found[found < 0.5])), 4)
    rows = rows_of(dvcos(f"predict model wide.csv --min-confidence {least}"))
    expected = [set(model.classes_[row >= least]) for row in found]
    assert [set(json.loads(row["prediction"])) for row in rows] == expected
    assert [set(p.labels) for p in model.predict_top(frame.text, min_confidence=least)] == expected


def test_a_doubtful_row_gets_suggestions_and_no_prediction(dvcos, model):
    Path("new.csv").write_text("text\ncatsx1 catsx2 catsx3 catsx4\nnothing known\n")
    sure, doubtful = rows_of(dvcos("predict model new.csv --top 2 --min-confidence 0.6"))
    assert list(sure)[5:7] == ["known_share", "suggestion"]
    assert (sure["prediction"], sure["suggestion"]) == ("cats", "")
    assert (doubtful["prediction"], doubtful["suggestion_probability"]) == ("", "0.5")
    assert {doubtful["suggestion"], doubtful["suggestion_2"]} == {"cats", "dogs"}


def test_python_scores_numbers_as_the_command_does(dvcos, topics, write_csv):
    train, test = (topics(60, seed, classes=(1, 2, 3)) for seed in (0, 1))
    write_csv("train.csv", train), write_csv("test.csv", test)
    scores = json.loads(dvcos("train train.csv --test test.csv --features bag --out m --json").out)
    model = load("m")
    for labels in (test.labels, np.array(test.labels, float)):
        assert model.score(test.texts, labels) == scores["accuracy"] > 0.8
    assert model.explain(test.texts[0], 2).label == "2"
    assert len(model.plot(test.texts, test.labels).axes[0].get_yticklabels()) == 3


@pytest.mark.parametrize(("classes", "cells"), [((1, 2.5), {1, 2.5}), (("1", "2"), {"1", "2"})])
def test_a_workbooks_predictions_have_the_type_of_its_labels(dvcos, topics, classes, cells):
    rows = topics(40, classes=classes)
    pd.DataFrame({"text": rows.texts, "label": rows.labels}).to_excel("a.xlsx", index=False)
    dvcos("train a.xlsx --features bag --no-validation --out model")
    dvcos("predict model a.xlsx --out b.xlsx")
    assert {row[2] for row in list(openpyxl.load_workbook("b.xlsx").active.values)[1:]} == cells


def test_our_own_output_scores_the_same(dvcos, topics, write_csv):
    write_csv("signs.csv", topics(40, classes=("+ve", "-ve")))
    dvcos("train signs.csv --features bag --no-validation --out model")
    dvcos("predict model signs.csv --out o.csv")
    assert ",'+ve," in Path("o.csv").read_text()
    assert json.loads(dvcos("evaluate model o.csv --json").out)["accuracy"] == 1


@pytest.mark.parametrize(
    ("classes", "flags"),
    [
        (("+1", "-1"), ""),
        (("0.50", "1.00", "02"), ""),
        (("0", "1", "-1"), "--missing-label=-1"),
        (("a", "b", "a;b"), "--tag-separator ';'"),
    ],
)
@pytest.mark.filterwarnings("ignore:.* are not scored")
def test_labels_as_pandas_reads_them_get_the_commands_score(
    dvcos, topics, write_csv, classes, flags
):
    write_csv("a.csv", topics(60, classes=classes))
    told = dvcos(f"train a.csv --test a.csv --features bag --out model --json {flags}").out
    table = pd.read_csv("a.csv")
    assert load("model").score(table, table.label) == json.loads(told)["accuracy"] > 0.9


def test_a_frame_with_no_header_is_counted_as_the_command_counts(dvcos, frame):
    frame.to_csv("a.csv", index=False, header=False)
    dvcos("train a.csv --no-header --text 1 --label 2 --features bag --no-validation --out model")
    table = pd.read_csv("a.csv", header=None)
    assert load("model").score(table, table[1]) == load("model").score(table[[0]], table[1]) == 1


def test_one_tag_is_enough_where_other_texts_have_none(frame, tmp_path):
    tags = [["login"] * flag for flag in frame.login]
    DocClassifier(features="bag", class_weight="balanced").fit(frame.text, tags).save(tmp_path)
    model = load(tmp_path)
    assert model.predict(frame.text).tolist() == tags
    assert (
        model.predict_proba(["login"]).shape == model.decision_function(["login"]).shape == (1, 1)
    )
    assert model.explain("login w1").ngrams["login"] > 0


@pytest.mark.parametrize(
    "command", ["evaluate model several.txt", "train train.csv --test several.txt --out other"]
)
def test_a_row_with_several_labels_is_not_scored_by_its_first(dvcos, tmp_path, command):
    (tmp_path / "several.txt").write_text("__label__cats a\n__label__cats __label__dogs b\n")
    dvcos("train train.csv --features bag --no-validation --out model")
    assert "several.txt, line 2: the row has 2 labels" in dvcos(command, status=1).err
