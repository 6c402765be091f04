"""Numbers as people write them, and those that are no examples."""

import datetime
import io

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.data.numeric import parse_numbers, usual_range


def parsed(cells, separator=",", **layout):
    cells = cells.split("|") if isinstance(cells, str) else cells
    rules = LabelRules.of(Layout(**layout))
    return parse_numbers(cells, lambda row: f"line {row + 2}", rules, separator)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("$12.50|$1,212.50|-$3|$-4|($5.00)|7", [12.5, 1212.5, -3, -4, -5, 7]),
        ("12,50 €|1.212,50 €|1\u202f000,00 €", [12.5, 1212.5, 1000]),
        ("CHF 1'250.50|CHF 3", [1250.5, 3]),
        ("₹1,25,000.50|₹20", [125000.5, 20]),
        ("10%|12.5 %|0", [10, 12.5, 0]),
        ("1 star|4 stars", [1, 4]),
        ("4:05|1:02:03|1 days 00:00:01", [245, 3723, 86401]),
        ("1e3|\u22122.5E-1|.5|+2|3.", [1000, -0.25, 0.5, 2, 3]),
        ("3.142|2.718|1", [3.142, 2.718, 1]),
        ("3,5|1,250", [3.5, 1.25]),
        ("1|NA|?|-||2", [1, None, None, None, None, 2]),
        ([datetime.timedelta(hours=36), np.timedelta64(2, "m"), None], [129600, 120, None]),
    ],
)
def test_a_column_with_one_unit_is_read(cells, values):
    assert parsed(cells).values == values


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "${}", "{} €", "{}%", "{} kg"]),
)
def test_any_formatted_amounts_come_back(cents, marks, form):
    local = str.maketrans(",.", marks)
    cells = [form.format(f"{x / 100:,.2f}".translate(local)) for x in cents]
    assert parsed(cells, exact_labels=True).values == [x / 100 for x in cents]


@given(st.text("0123456789.,:-+e$% ()'k\u0663", max_size=8))
def test_any_cell_is_a_finite_number_or_no_label_or_is_refused(cell):
    try:
        (value,) = parsed([cell]).values
    except DvcosError:
        return
    assert value is None or np.isfinite(value)


@pytest.mark.parametrize(
    ("cells", "told"),
    [
        ("$5|€6", r"line 3: the number is '€6', and '\$5' has another unit"),
        ("10%|0.35", "line 3: .* another unit"),
        ("700|5k", "line 2: .* another unit"),
        ("1.5|3,5", "line 3: '3,5' is not a number with the decimal mark '.'"),
        *((cell, "not a finite number") for cell in ("1_0", "1e999", "2024-01-05", "1.2.3", "<5")),
    ],
)
def test_anything_else_is_refused_with_its_line(cells, told):
    with pytest.raises(DvcosError, match=told):
        parsed(cells)


@pytest.mark.parametrize(
    ("cells", "separator", "by_dot", "by_comma"),
    [
        ("990|1.020", ";", 1.02, 1020),
        ("990|1.020", "\t", 1.02, 1020),
        ("990|1,020", ",", 1020, 1.02),
    ],
)
def test_a_mark_that_may_part_thousands_needs_the_flag_once(cells, separator, by_dot, by_comma):
    with pytest.raises(DvcosError, match=f"line 3: .* may be {by_dot} or {by_comma}.*`decimal="):
        parsed(cells, separator)
    for mark, number in {".": by_dot, ",": by_comma}.items():
        values, remembered = parsed(cells, separator, decimal=mark)
        assert values == [990, number] == parsed(cells, separator, remembered=remembered).values


def test_what_is_remembered_misreads_no_other_file():
    remembered = parsed("1,5 %|4,5 %", ";").remembered
    assert parsed([3.125], remembered=remembered).values == [3.125]
    assert parsed("3.12", remembered=remembered).values == [3.12]
    with pytest.raises(DvcosError, match=r"may be 3\.125 or 3125"):
        parsed("3.125", remembered=remembered)
    with pytest.raises(DvcosError, match="training's numbers are in '%'"):
        parsed("$3", remembered=remembered)


def test_a_workbooks_durations_are_seconds(read):
    book, file = openpyxl.Workbook(), io.BytesIO()
    rows = [("a", datetime.timedelta(hours=36)), ("b", datetime.time(0, 1, 30))]
    for row in [("text", "score"), *rows]:
        book.active.append(row)
    book.save(file)
    assert read(file.getvalue(), "a.xlsx", numeric=True).train.labels == [129600, 90]


@pytest.mark.parametrize("cells", ["4|5|3|12", "-4|-5|-3|-12", "400.4|500.4|300.4|1201"])
def test_a_closing_total_is_left_out(cells):
    numbers = list(map(float, cells.split("|")))
    with pytest.warns(DvcosWarning, match="line 5: .* left out as a total"):
        assert parsed(cells).values == [*numbers[:-1], None]
    assert parsed(cells, exact_labels=True).values == numbers


@pytest.mark.parametrize("code", ["-999", "-1", "99", "9999", "-77.7"])
def test_a_code_stops_the_run_and_either_setting_settles_it(code):
    cells = f"1|{code}|5|{code}|3"
    with pytest.raises(DvcosError, match=f"line 3: .*missing_label='{code}'.*exact_labels"):
        parsed(cells)
    assert parsed(cells, missing_label=[code]).values == [1, None, 5, None, 3]
    assert parsed(cells, exact_labels=True).values[1] == float(code)
    assert parsed(cells, remembered={"range": [-1000, 10000]}).values[1] == float(code)


@pytest.mark.parametrize(
    "cells",
    [
        *("3", "0|0|0", "1|2|3", "1|-1|1|1", "4|5|3|40", "12|4|5|3"),
        *("-1|0|1|-1", "-2|-1|0|5", "-100|0|100", "49|99|299|999", "3|10|80|5000"),
    ],
)
def test_ordinary_numbers_stay_and_nothing_is_said(cells):
    assert parsed(cells).values == list(map(float, cells.split("|")))


@pytest.mark.parametrize(
    "numbers",
    [
        [1] + [4] * 20 + [5] * 80,
        [0] * 99 + [1],
        [0] * 90 + [1] * 5 + [2, 3, 5, 8, 13],
        [*range(50), *range(5000, 5050)],
        [1, 2, 3, 5000],
        1.05 ** np.arange(300),
    ],
    ids=["stars", "rare", "counts", "two kinds", "few", "long tail"],
)
def test_a_skewed_target_keeps_its_range(numbers):
    assert usual_range(numbers) == (min(numbers), max(numbers))


def test_far_numbers_are_cut_at_both_ends_unless_a_word_explains_them():
    numbers = [*range(100), 4000, 5000, 6000, 1e6, -800]
    texts = [f"item {row % 7} of {row}" for row in range(105)]
    assert usual_range(numbers, texts) == (0, 99)
    texts[100:103] = ["a diamond"] * 3  # Copies are one piece of evidence.
    assert usual_range(numbers, texts) == (0, 99)
    texts[100:103] = [f"diamond {thing}" for thing in ("ring", "watch", "pin")]
    assert usual_range(numbers, texts) == (0, 6000)
