"""The commands that come after a first model: abstaining, audits, numbers, refits and sizes."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from dvcos_jax import DocVectorizer, load
from dvcos_jax.classifier import tune
from dvcos_jax.data.tables import Labelled

QUICK = "--features bag --no-validation"


def rows_of(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_evaluate_chooses_a_threshold_that_predict_keeps_to(dvcos, model, topics, write_csv):
    rows = topics(200, 1)
    write_csv("short.csv", Labelled([" ".join(t.split()[:5]) for t in rows.texts], rows.labels))
    scores = json.loads(dvcos("evaluate model short.csv --target-accuracy 0.9 --json").out)
    dvcos(f"predict model short.csv --min-confidence {scores['min_confidence']} --out p.csv")
    right = [row["prediction"] == row["label"] for row in rows_of("p.csv") if row["prediction"]]
    assert (scores["coverage"], scores["covered_accuracy"]) == (len(right) / 200, np.mean(right))
    assert sum(pair["documents"] for pair in scores["confused"]) == round(
        200 - 200 * scores["accuracy"]
    )
    assert "With 95% confidence" in dvcos("evaluate model short.csv --target-accuracy 0.9").out
    assert "No threshold is promised" in dvcos("evaluate model train.csv --target-accuracy 0.9").err


def test_an_audit_keeps_the_columns_and_keeps_text_as_text(dvcos, topics):
    rows = topics(60)
    labels = ["=dogs" if label == "dogs" else label for label in rows.labels]
    table = [[f"@{n}", *pair] for n, pair in enumerate(zip(rows.texts, labels, strict=True))]
    table += [["copy", rows.texts[1], "cats"], ["none", "w1 w2", ""]]
    with Path("noisy.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["doubt", "text", "label"], *table])
    printed = json.loads(dvcos("audit noisy.csv --out s.csv --features bag --json").out)
    first, *others = rows_of("s.csv")
    assert (printed["documents"], printed["conflicting"], len(others)) == (61, 2, 60)
    assert float(first.pop("doubt_")) > 0.5
    assert first == {
        **{"doubt": "copy", "text": rows.texts[1], "label": "cats", "likelier_label": "'=dogs"},
        **{"labels_of_copies": '["=dogs"]', "place": "line 62"},
    }
    assert all(row["doubt"].startswith("'@") for row in others)
    assert "is the file being read" in dvcos("audit noisy.csv --out noisy.csv", 1).err
    assert "Counting" not in dvcos("audit noisy.csv --out s.doc", 1).err


def test_numbers_are_trained_scored_predicted_and_explained(dvcos, topics, write_csv):
    rows = topics(60)
    numbers = np.array([1.7e9 + (y == "cats") + n / 100 for n, y in enumerate(rows.labels)])
    write_csv("n.csv", Labelled(rows.texts, [f"{x:.2f}".replace(".", ",") for x in numbers]))
    assert "--numeric" in dvcos(f"train n.csv --out c {QUICK}", 1).err
    held_out = json.loads(dvcos("train n.csv --numeric --out m --features bag --json").out)
    assert held_out["rmse"] < 0.6 * numbers.std()
    dvcos("predict m n.csv --out p.csv")
    found = [float(row["prediction"]) for row in rows_of("p.csv")]
    scores = json.loads(dvcos("evaluate m n.csv --json").out)
    expected = metrics.root_mean_squared_error, metrics.mean_absolute_error
    assert [scores["rmse"], scores["mae"]] == pytest.approx(
        [f(numbers, found) for f in expected], 1e-4
    )
    assert scores["pearson"] == pytest.approx(np.corrcoef(numbers, found)[0, 1])
    assert "for  catsx1" in dvcos("explain m catsx1").out
    assert "predicts numbers" in dvcos("evaluate m n.csv --target-accuracy 0.9", 1).err
    assert "predicts numbers" in dvcos("predict m n.csv --top 2", 1).err
    before = files_of("m")
    refusal = dvcos("train train.csv --numeric --out m", 1).err
    assert "train.csv, line 2: the score is 'cats', which is not a finite number" in refusal
    assert files_of("m") == before


def test_vectors_come_first_and_labels_later(dvcos):
    dvcos("train train.csv test.csv --no-labels --out v --dimensions 8")
    assert isinstance(load("v"), DocVectorizer)
    scores = json.loads(dvcos("train train.csv --vectors v --test test.csv --out m --json").out)
    assert (scores["protocol"], scores["accuracy"]) == ("transductive", 1)
    for name in "vm":
        dvcos(f"embed {name} test.csv --out {name}.npy")
    assert Path("v.npy").read_bytes() == Path("m.npy").read_bytes()
    before = files_of("m")
    assert "trained with 8" in dvcos("train train.csv --vectors m --dimensions 128 --out n", 1).err
    DocVectorizer(dimensions=4, tokenizer=str.split).fit(["a b", "a b c"]).save("other")
    assert "another tokenizer" in dvcos("train train.csv --vectors other --out m", 1).err
    assert (
        "--C has no use with --no-labels"
        in dvcos("train train.csv --no-labels --C 2 --out m", 1).err
    )
    assert files_of("m") == before


def test_several_files_give_the_model_of_one(dvcos, topics, write_csv):
    rows = topics(120)
    for name, first in (("cats.csv", 0), ("dogs.csv", 1)):
        write_csv(name, rows.take(range(first, 120, 2)))
    dvcos(f"train train.csv --out one {QUICK}")
    dvcos(f"train dogs.csv cats.csv --out two {QUICK}")
    np.testing.assert_array_equal(*(load(m).predict_proba(rows.texts) for m in ("one", "two")))
    assert "given twice" in dvcos("train cats.csv ./cats.csv --out m", 1).err


def test_tuning_keeps_the_typed_flags_and_scores_texts_that_it_never_saw(dvcos, monkeypatch):
    monkeypatch.setattr(tune, "_LADDERS", (("max_ngram", (1,)), ("C", (30.0,))))
    printed = dvcos("train train.csv --tune 600 --max-ngram 3 --features bag --out m")
    assert "The winning flags: --C 30.0\n" in printed.out
    assert "Tuning on 96 of 96" in printed.err
    assert "documents  24 held out" in printed.out
    assert {"C": 30, "max_ngram": 3, "features": "bag"}.items() <= load("m").get_params().items()


def test_an_output_that_is_the_source_model_is_refused(dvcos, model):
    before = files_of("model")
    for flag in ("--vectors", "--encoder"):
        assert f"that {flag} names" in dvcos(f"train train.csv {flag} model --out ./model", 1).err
    assert files_of("model") == before


@pytest.mark.parametrize(
    ("flags", "kept"), [("", False), ("--id id", True), ("--keep-texts", True)]
)
def test_ids_are_kept_only_when_asked_for(dvcos, topics, flags, kept):
    rows = topics(20)
    table = [
        [f"user{n}@example.org", *pair]
        for n, pair in enumerate(zip(rows.texts, rows.labels, strict=True))
    ]
    with Path("ids.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "text", "label"], *table])
    dvcos(f"train ids.csv --out m {QUICK} {flags}")
    assert (b"@example.org" in b"".join(files_of("m").values())) == kept


def test_shrink_says_what_it_cost_and_spares_the_old_models(dvcos, model):
    found = json.loads(dvcos("shrink model --out s --megabytes 0.012 --test test.csv --json").out)
    before = files_of("s")
    assert sum(map(len, before.values())) == round(1e6 * found["megabytes"]) <= 12_000
    assert found["ngrams"] < found["before"]["ngrams"]
    assert (found["protocol"], found["before"]["protocol"]) == ("inductive", "inductive")
    assert found["accuracy"] > 0.9
    assert "Raise --megabytes" in dvcos("shrink model --out s --megabytes 0.001", 1).err
    assert "being shrunk" in dvcos("shrink s --out s --megabytes 0.01", 1).err
    assert files_of("s") == before
    assert dvcos("predict s test.csv").out.startswith(
        "text,label,prediction,probability,known_share\n"
    )
