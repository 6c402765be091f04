import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.supervised.folds import NEVER_HELD_OUT, assign_folds
from dvcos_jax.supervised.labels import membership

rows = st.tuples(st.integers(0, 30), st.integers(0, 2), st.none() | st.integers(0, 20))


def folds_of(table):
    prints, labels, groups = zip(*table, strict=True)
    members = membership([[label] for label in labels], range(3))
    return assign_folds(np.array(prints, np.uint64), members, groups, 5, seed=0)


@given(st.lists(rows, min_size=1, max_size=30))
def test_copies_and_groups_share_a_fold_in_any_order(table):
    folds, _ = folds_of(table)
    for column in (0, 2):
        pairs = {(row[column], fold) for row, fold in zip(table, folds, strict=True)}
        keys = [key for key, _ in pairs if key is not None]
        assert len(keys) == len(set(keys))
    np.testing.assert_array_equal(folds_of(table[::-1])[0][::-1], folds)


def test_classes_are_spread_evenly_and_a_lone_text_stays_in_training():
    labels = [0] * 50 + [1] * 10 + [2]
    folds, unsplit = folds_of([(i, label, None) for i, label in enumerate(labels)])
    assert (np.bincount(folds[:50]).tolist(), np.bincount(folds[50:60]).tolist()) == (
        [10] * 5,
        [2] * 5,
    )
    assert (folds[60], unsplit.tolist()) == (NEVER_HELD_OUT, [2])
