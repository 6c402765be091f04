import csv
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data import streams

FORMULAS = ["=1+1", "+a", "-a", "@a", " =a", "\t1"]


def through_csv(rows):
    file = io.StringIO(newline="")
    streams.write_text(file, ".csv", [(["a", "b"], rows)])
    return list(csv.reader(io.StringIO(file.getvalue(), newline="")))[1:]


@given(st.lists(st.lists(st.text("é ,\"'\r\n=").map("x{}".format), min_size=2, max_size=2)))
def test_text_comes_back_from_a_csv(rows):
    assert through_csv(rows) == rows


def test_a_csv_holds_no_formula_and_keeps_its_numbers():
    assert through_csv([[text, "-1.5"] for text in FORMULAS]) == [
        [f"'{t}", "-1.5"] for t in FORMULAS
    ]


def test_signs_alone_stay_labels():
    assert through_csv([["+", "--"]]) == [["+", "--"]]


def test_a_workbook_holds_text_as_text(tmp_path):
    cells = [*FORMULAS, "01", "http://example.com", 2**60]
    with pytest.warns(DvcosWarning, match="1 cells are written as text, first A10"):
        streams.write_file(tmp_path / "a.xlsx", [(["=a", "n"], [[cell, 0.5] for cell in cells])])
    texts, numbers = openpyxl.load_workbook(tmp_path / "a.xlsx").active.columns
    assert [(c.value, c.data_type) for c in texts] == [(str(c), "s") for c in ["=a", *cells]]
    assert numbers[1].value == 0.5


@pytest.mark.parametrize(
    ("name", "batches", "message"),
    [
        ("a.xlsx", [(["a"], [["x" * 40_000]])], "Row 2 does not fit in Excel"),
        ("a.csv", [(["a"], [[1]]), (["a", "b"], [[1, 2]])], "'b' first comes after the header"),
        ("a.doc", [], "Cannot tell a format"),
    ],
)
def test_a_failed_write_leaves_the_old_file(tmp_path, name, batches, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(DvcosError, match=message):
        streams.write_file(tmp_path / name, batches)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
