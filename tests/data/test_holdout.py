import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.data.holdout import (
    FEWEST_UNSEEN,
    NEVER_HELD_OUT,
    assign_folds,
    hold_out,
    units_of,
    unsplit_classes,
)
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.data.tables import Labelled
from dvcos_jax.evaluation.protocols import make_folds

rows = st.tuples(st.integers(0, 30), st.integers(0, 2), st.none() | st.integers(0, 20))


def parts_of(table):
    texts, labels, groups = zip(*table, strict=True)
    units = units_of([f"text {number}" for number in texts], groups)
    return units, label_matrix([[label] for label in labels], range(3))


def folds_of(table, seen=None):
    return assign_folds(*parts_of(table), 5, 0, seen)


@given(st.lists(rows, min_size=1, max_size=30))
def test_copies_and_groups_share_a_fold_in_any_order(table):
    folds = folds_of(table)
    for column in (0, 2):
        pairs = {(row[column], fold) for row, fold in zip(table, folds, strict=True)}
        keys = [key for key, _ in pairs if key is not None]
        assert len(keys) == len(set(keys))
    np.testing.assert_array_equal(folds_of(table[::-1])[::-1], folds)


@given(st.lists(st.sets(st.integers(0, 11), max_size=3), min_size=1, max_size=25))
def test_every_tag_keeps_a_training_row_in_every_fold(tags):
    units = units_of([f"text {row}" for row in range(len(tags))])
    folds = assign_folds(units, label_matrix(list(map(sorted, tags)), range(12)), 5, 0)
    for fold in range(5):
        trained = [own for own, place in zip(tags, folds, strict=True) if place != fold]
        assert set().union(*trained) == set().union(*tags)


def test_classes_are_spread_evenly_and_a_lone_text_stays_in_training():
    table = [(i, label, None) for i, label in enumerate([0] * 50 + [1] * 10 + [2])]
    folds = folds_of(table)
    assert np.bincount(folds[:50]).tolist() == [10] * 5
    assert np.bincount(folds[50:60]).tolist() == [2] * 5
    assert (folds[60], unsplit_classes(*parts_of(table)).tolist()) == (NEVER_HELD_OUT, [2])


def test_a_seen_row_and_its_group_are_never_held_out():
    table = [(i, i % 2, i // 2) for i in range(100)]
    folds = folds_of(table, np.arange(100) < 41)
    assert ((folds == NEVER_HELD_OUT) == (np.arange(100) < 42)).all()
    too_few = np.arange(100) <= 100 - 2 * FEWEST_UNSEEN
    assert (folds_of(table, too_few) == NEVER_HELD_OUT).all()


def test_about_the_wanted_number_of_rows_is_held_out():
    units = units_of([f"text {row // 4}" for row in range(1000)])
    assert hold_out(units, None, 100, 0).sum() == 100
    assert not hold_out(units[:4], None, 2, 0).any()


def test_rows_with_rare_tags_are_scored_too_where_they_are_many():
    texts = [f"text {row}" for row in range(50)]
    for rare, held_out in ((5, 45), (25, 50)):
        tags = [("common", f"rare{row}") if row < rare else ("common",) for row in range(50)]
        assert (make_folds(Labelled(texts, tags), 0, False) >= 0).sum() == held_out


@given(st.lists(st.tuples(st.integers(0, 15), st.sets(st.integers(0, 3))), min_size=1, max_size=40))
def test_each_unit_goes_to_the_fold_with_least_of_its_rarest_class(table):
    """A checkpoint is found by the rows that were held out, so this rule may not change."""
    units, tags = zip(*table, strict=True)
    unit = np.unique(units, return_inverse=True)[1]
    labels = label_matrix(list(map(sorted, tags)), range(4))
    folds = assign_folds(unit, labels, 3, 0, keeps_classes=False)
    sizes, in_class = np.bincount(unit), np.zeros((4, 3), int)
    rarity = 1 / np.maximum(labels.sum(axis=0), 1)
    for own in np.lexsort((np.random.default_rng(0).permutation(len(sizes)), -sizes)):
        rarest = (labels.toarray()[unit == own].sum(axis=0) * rarity).argmax()
        fold = min(range(3), key=lambda f: (in_class[rarest, f], in_class[:, f].sum(), -f))
        assert (folds[unit == own] == fold).all()
        in_class[rarest, fold] += sizes[own]
