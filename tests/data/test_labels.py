"""Which spellings are one class, and which labels stand for no label."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.labels import LabelRules

USUAL, EXACT = LabelRules.of(), LabelRules.of(Layout(exact_labels=True))


@pytest.mark.parametrize(
    ("commonest", "rarer"),
    [
        ("pos", "Pos"),
        ("Pos", "pos"),
        ("pos", "pos."),
        ("very good", "Very_Good"),
        ("very good", "very\u00a0 good\u200b"),
        ("café", "cafe\u0301"),
        ("2", "2.0"),
        (1, "1"),
        ("true", "TRUE"),
    ],
)
def test_a_class_takes_its_commonest_spelling(commonest, rarer):
    labels = [rarer, commonest, "other", commonest]
    with pytest.warns(DvcosWarning, match=re.escape(f"{rarer!r} as {commonest!r}")):
        assert USUAL.for_training(labels, "y") == [commonest, commonest, "other", commonest]
    assert EXACT.for_training(labels, "y") == labels
    assert USUAL.for_scoring([rarer], [commonest, "other"]) == [commonest]


@pytest.mark.parametrize(
    "labels",
    [
        ["C", "C++", "C#", "F#"],
        ["A+", "A", "A-"],
        ["+", "-"],
        ["++", "+", "0", "-", "--"],
        [".", ",", "?", "...", "-", "NN"],
        ["1.5", "15", "1.50", "01", "1"],
        ["v1", "v1.0", ".net", "net"],
        ["resign", "re-sign"],
        ["spam", "-"],
        [-1, 1],
        [-1, 0],
        [-1, 0, 1],
        [-2, -1, 0, 1],
        [-100, 0, 100],
        ["none", "mild", "severe", "unknown", "other"],
        ["0", "0,5", "1", "1,5"],
        ["0,5 %", "1,5 %", "2,5 %"],
        ["1", "1,5", "2", "2,5", "5"],
        ["good", "very good", "bad", "very bad"],
        ["Paris, France", "Lyon, France", "Rome, Italy"],
        list(range(150)),
        [8471, 8517, 8528, 9403, 6109, 6203, 3926, 4202, 7326, 8708, 9503] * 3,
    ],
    ids=lambda labels: repr(labels[:5]),
)
def test_real_classes_stay_and_nothing_is_said(labels):
    assert USUAL.for_training(labels, "y") == labels
    assert USUAL.for_scoring(labels, list(dict.fromkeys(labels))) == labels


@pytest.mark.parametrize(
    ("classes", "mark"),
    [
        *((["pos", "neg"], mark) for mark in ("NA", "n/a", "N/A", "?", "-", "", "nan", "NULL", -1)),
        (["A+", "A", "A-"], "-"),
        ([0, 1, 2], -1),
        (["0", "1", "2"], "-1.0"),
        ([0, 1], -100),
        ([1, 2, 3, 4, 5], -999),
    ],
)
def test_a_placeholder_is_no_label(classes, mark):
    labels = [*classes * 5, mark]
    with pytest.warns(DvcosWarning, match="as no label"):
        assert USUAL.for_training(labels, "y") == [*classes * 5, None]
    assert USUAL.for_scoring([mark, "new"], classes) == [None, "new"]
    assert EXACT.for_training(labels, "y") == labels
    assert EXACT.for_scoring([mark], classes) == [mark]


@pytest.mark.parametrize(
    "labels",
    [
        ["NA", "EU", "APAC"],
        ["Na", "K", "Cl"],
        [-1, 0, 1, 2],
        ["?", "+", "-"],
        ["NA", "NA", "NA", "born_in", "works_at"],
    ],
    ids=repr,
)
def test_what_may_be_a_class_stops_the_run_and_either_setting_settles_it(labels):
    mark = str(labels[0])
    with pytest.raises(DvcosError, match=re.escape(f"`missing_label={mark!r}`") + ".*exact_labels"):
        USUAL.for_training(labels, "y")
    assert EXACT.for_training(labels, "y") == labels
    found = LabelRules.of(Layout(missing_label=[mark])).for_training(labels, "y")
    assert found == [None if label == labels[0] else label for label in labels]


@pytest.mark.parametrize(
    ("labels", "told"),
    [
        (["[a]", "[b]", "[a, b]"], "`tag_separator=','`"),
        (["a", "b", "a#b"], "`tag_separator='#'`"),
        (["1", "2", "1,2,3"], "`tag_separator=','`"),
        (["1", "2", "3", "1,2", "2,3"], "`tag_separator=','`"),
        (["a", "b", "c", "a b", "b c"], "`tag_separator=' '`"),
        ([f"${n}.50" for n in range(12)], "`DocRegressor`"),
        ([n * n for n in range(12)], "`DocRegressor`"),
    ],
)
def test_joined_tags_and_amounts_are_not_taken_for_classes(labels, told):
    with pytest.raises(DvcosError, match=f"{told}.*exact_labels"):
        USUAL.for_training(labels, "y")
    assert EXACT.for_training(labels, "y") == labels


def test_tags_and_words_follow_the_same_rules():
    with pytest.warns(DvcosWarning):
        tags = USUAL.for_training([("a", "A"), ("a", "b", "n/a"), (), ("n/a",), ("a", "b")], "y")
    with pytest.warns(DvcosWarning):
        words = USUAL.for_training([("O", "o", -100, "B-LOC", "O"), (-100,)], "y", by_word=True)
    assert tags == [("a",), ("a", "b"), (), None, ("a", "b")]
    assert words == [("O", "O", None, "B-LOC", "O"), None]


LABELS = st.sampled_from(["a", "A", "a.", "b", "B", "c", "+", "-", "?", "NA", "", -1, 0, "0", 1, 2])


@pytest.mark.filterwarnings("ignore:y. read")
@given(st.lists(LABELS, max_size=30))
def test_neither_the_order_of_the_rows_nor_a_second_reading_changes_a_label(labels):
    try:
        found = USUAL.for_training(labels, "y")
    except DvcosError:
        return
    assert USUAL.for_training(labels[::-1], "y") == found[::-1]
    assert USUAL.for_training(found, "y") == found
    assert USUAL.for_scoring(labels, list(set(found) - {None})) == found
