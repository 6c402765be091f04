import numpy as np
import pytest

from dvcos_jax import DocClassifier, DvcosError
from dvcos_jax.classifier.selection import central_rows

CLASSES = ("cats", "dogs", "owls")


@pytest.fixture(scope="module")
def model(topics):
    rows = topics(30, 0, CLASSES)
    return DocClassifier(features="bag").fit(rows.texts, rows.labels)


def test_nine_in_ten_have_a_small_margin_and_the_rest_are_drawn(model, topics):
    pool = topics(400, 1, CLASSES).texts
    picked = model.select(pool, 20)
    assert len(set(picked)) == 20
    assert picked.at_random == ([True] + [False] * 9) * 2
    margins = np.ptp(np.sort(model.decision_function(pool))[:, -2:], axis=1)
    assert margins[np.array(picked)[~np.array(picked.at_random)]].max() < np.quantile(margins, 0.21)
    assert picked == model.select(pool, 20)


def test_no_labelled_text_copy_or_blank_is_picked(model, topics):
    old, new = topics(30, 0, CLASSES).texts, topics(5, 1, CLASSES).texts
    pool = [*new, *old, *map(str.upper, old + new), *(f"{text} w1" for text in old + new), " "]
    picked = model.select(pool, 50)
    assert sorted(pool[row].lower()[:60] for row in picked) == sorted(text[:60] for text in new)
    with pytest.raises(DvcosError, match="Every text is labelled already"):
        model.select(old)


def test_tags_are_picked_by_the_tag_nearest_to_even_odds(topics):
    rows, pool = topics(30, 0, CLASSES), topics(200, 1, CLASSES).texts
    tags = [[label, "pet"] if label != "owls" else [label] for label in rows.labels]
    model = DocClassifier(features="bag").fit(rows.texts, tags)
    doubts = np.abs(model.decision_function(pool)).min(axis=1)
    assert doubts[model.select(pool, 9)].max() <= np.quantile(doubts, 0.2)


def test_each_cluster_gives_its_centre_and_the_largest_comes_first():
    offsets = [0, -0.1, 0.1, 0, -0.1, 0.1, -0.2, 0.2, 0]
    angles = np.repeat([0, 2, 4], [3, 5, 1]) + offsets
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    assert central_rows(vectors, 3, np.random.default_rng(0)).tolist() == [3, 0, 8]


def test_equal_vectors_still_give_as_many_rows_as_were_asked_for():
    assert len(set(central_rows(np.ones((9, 2)), 4, np.random.default_rng(0)))) == 4
