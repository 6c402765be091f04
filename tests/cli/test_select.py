"""The loop of `train --classes` and `select`."""

import csv
import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from dvcos_jax import load
from dvcos_jax.bert.encoder import TextEncoder

TRAIN = "--classes classes.txt --encoder none --features bag --out model"


@pytest.fixture
def truth(dvcos, topics):
    """Writes a pool and its classes, and gives each text's label."""
    rows = topics(150)
    with Path("pool.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("ticket", "text"), *enumerate(rows.texts)])
    Path("classes.txt").write_text("cats\tcatsx1 catsx2\ndogs\tdogsx1 dogsx2\n")
    return dict(zip(rows.texts, rows.labels, strict=True))


def test_the_loop_with_a_workbook_that_is_partly_filled_in(dvcos, truth):
    printed = dvcos(f"train pool.csv {TRAIN}").out
    assert printed.startswith("No score: no text has a true label")
    assert "%" not in printed
    assert "not calibrated" in dvcos("predict model test.csv").err

    dvcos("select model pool.csv --count 120 --out round.xlsx")
    sheet = (book := openpyxl.load_workbook("round.xlsx")).active
    header, *rows = sheet.iter_rows()
    names = ["ticket", "text", "label", "suggestion", "suggestion_2", "picked"]
    assert [cell.value for cell in header] == names
    assert {row[2].value for row in rows} == {None}
    (choices,) = sheet.data_validations.dataValidation
    assert [cell in choices for cell in ("C1", "C2", "C121", "D2")] == [False, True, True, False]
    title, cells = choices.formula1.lstrip("=").replace("$", "").split("!")
    assert [cell.value for (cell,) in book[title.strip("'")][cells]] == ["cats", "dogs"]
    for row in rows[:110]:
        row[2].value = truth[row[1].value]
    book.save("round.xlsx")

    scores = json.loads(dvcos(f"train pool.csv round.xlsx {TRAIN} --json").out)
    assert scores["training_documents"] == 110
    assert scores["documents"] == sum(row[-1].value == "at random" for row in rows[:110]) == 11
    assert scores["accuracy_interval"][0] < 0.75  # So few texts promise little.
    assert json.loads(dvcos("evaluate model test.csv --json").out)["accuracy"] > 0.9

    assert "may hold labels" in dvcos("select model pool.csv --out round.xlsx", 1).err
    assert "Only 40 distinct" in dvcos("select model pool.csv --out next.csv").err
    with Path("next.csv").open(newline="", encoding="utf-8-sig") as file:
        left = {row["text"] for row in csv.DictReader(file)}
    assert left == truth.keys() - {row[1].value for row in rows[:110]}


def test_a_row_of_tags_that_is_left_empty_is_unlabelled(dvcos, truth):
    dvcos(f"train pool.csv {TRAIN} --tag-separator ;")
    dvcos("select model pool.csv --count 20 --out round.jsonl")
    rows = list(map(json.loads, Path("round.jsonl").read_text().splitlines()))
    for row in rows[:8]:
        row["label"] = "cats;dogs" if row is rows[0] else truth[row["text"]]
    Path("round.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = json.loads(dvcos(f"train pool.csv round.jsonl {TRAIN} --tag-separator ; --json").out)
    assert found["training_documents"] == 8
    assert "accuracy" not in found  # Nearly all were picked as hard.
    assert not load("model")._model.labels.exclusive


def test_a_pool_with_no_header_goes_round_too(dvcos, truth):
    Path("bare.csv").write_text("\n".join(truth))
    dvcos(f"train bare.csv --no-header {TRAIN}")
    dvcos("select model bare.csv --no-header --count 5 --out round.csv")
    Path("round.csv").write_bytes(Path("round.csv").read_bytes().replace(b",,", b",cats,"))
    found = json.loads(dvcos(f"train bare.csv round.csv --no-header {TRAIN} --json").out)
    assert (found["training_documents"], found["unlabeled_documents"]) == (5, 145)


@pytest.mark.parametrize(
    ("old", "new"), [(",,cats,dogs", ",,dogs,dogs"), ("picked", "picked,mine")]
)
def test_a_file_is_replaced_only_until_someone_types_in_it(dvcos, model, old, new):
    Path("pool.csv").write_text("text\ncatsx1 catsx2\n")
    for _ in range(2):
        dvcos("select model pool.csv --out round.csv")
    Path("round.csv").write_text(typed := Path("round.csv").read_text().replace(old, new))
    assert "may hold labels" in dvcos("select model pool.csv --out round.csv", 1).err
    assert Path("round.csv").read_text() == typed


def test_a_text_that_looks_like_a_formula_stays_text(dvcos, model):
    Path("pool.csv").write_text("text\n=catsx1+1\n")
    dvcos("select model pool.csv --out round.xlsx")
    cell = openpyxl.load_workbook("round.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=catsx1+1", "s")


def test_the_pool_is_encoded_once(dvcos, pets, flat_bert, monkeypatch, tmp_path):
    monkeypatch.setenv("DVCOS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("dvcos_jax.classifier.saved.SMALL_ENCODER", str(flat_bert))
    monkeypatch.setattr("dvcos_jax.classifier.pretrained._WORTH_CACHING", 30)
    texts, read, vectors = sorted(set(pets(60).texts)), [], TextEncoder.vectors

    def counted(self, sequences, *more, **named):
        read.append(len(sequences.lengths))
        return vectors(self, sequences, *more, **named)

    monkeypatch.setattr(TextEncoder, "vectors", counted)
    Path("pool.txt").write_text("\n".join(texts))
    Path("classes.txt").write_text("cats\ndogs\n")
    train = "train pool.txt --classes classes.txt --features bag --out model"
    assert "this model reads the encoder" in dvcos(train).err
    assert sum(read) == len(texts) + 2
    first = load("model").predict_proba(texts)

    read.clear()
    dvcos("select model pool.txt --count 4 --out round.csv")
    dvcos(train)
    assert sum(read) == 4  # for the suggestions
    (kept,) = (tmp_path / "cache" / "vectors").iterdir()
    assert b"cats" not in kept.read_bytes()
    assert not kept.parent.stat().st_mode & 0o077

    kept.write_bytes(kept.read_bytes()[:999])
    dvcos(train)
    np.testing.assert_array_equal(load("model").predict_proba(texts), first)
