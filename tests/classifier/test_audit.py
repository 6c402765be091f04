import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocRegressor, DvcosError, DvcosWarning

CLASSES = ("cats", "dogs", "fish")
FLIPPED = [0, 31, 62, 93, 124, 125]


@pytest.fixture(scope="module")
def rows(topics):
    rows = topics(150, classes=CLASSES)
    return rows.texts, rows.labels


def test_flipped_labels_come_first_with_their_true_ones(rows):
    texts, truth = rows
    labels = [CLASSES[(row + (row in FLIPPED)) % 3] for row in range(150)]
    model = DocClassifier(dimensions=8)
    suspects = model.audit(texts, labels)
    assert sorted(suspect.row for suspect in suspects) == [*range(150)]
    assert {s.row: s.likelier for s in suspects[:6]} == {row: truth[row] for row in FLIPPED}
    assert suspects[-1].likelier is None
    assert (np.diff([suspect.doubt for suspect in suspects]) <= 0).all()
    assert not hasattr(model, "classes_")


def test_random_labels_are_judged_by_models_that_never_saw_them(rows):
    labels = np.random.default_rng(0).integers(2, size=150)
    suspects = DocClassifier(features="bag").audit(rows[0] * 2, np.tile(labels, 2))
    assert 0.35 < np.mean([suspect.likelier is not None for suspect in suspects]) < 0.65


def test_copies_that_disagree_and_a_lone_label_are_marked(rows):
    texts, labels = [*rows[0], "no label", rows[0][0].upper(), "catsx1 catsx2"], list(rows[1])
    with pytest.warns(DvcosWarning):
        suspects = DocClassifier(features="bag").audit(texts, [*labels, None, "dogs", "catz"])
    assert {(s.row, s.likelier) for s in suspects[:2]} == {(152, "cats"), (151, "cats")}
    assert {s.row: s.conflicting for s in suspects if s.conflicting} == {0: ["dogs"], 151: ["cats"]}
    assert 150 not in [suspect.row for suspect in suspects]


def test_a_lone_label_hides_no_wrong_one_in_its_group(rows):
    texts, labels = rows[0], list(rows[1])
    labels[0], labels[10], labels[20] = "typo", "cats", "cats"
    suspects = DocClassifier(features="bag").audit(texts, labels, groups=np.arange(150) % 10)
    assert {suspect.row for suspect in suspects[:3]} == {0, 10, 20}


def test_tags_and_numbers_are_audited_too(rows):
    texts, labels = rows
    tags = [[label, "pet"] if label != "fish" else [label] for label in labels]
    tags[2] = ["fish", "pet"]
    first = DocClassifier(features="bag").audit(texts, tags)[0]
    assert (first.row, first.likelier) == (2, ["fish"])
    numbers = [10.0 * CLASSES.index(label) for label in labels]
    numbers[3] = 20.0
    first = DocRegressor(features="bag").audit(texts, numbers)[0]
    assert (first.row, first.doubt) == (3, pytest.approx(20 - first.likelier))


def test_labels_that_cannot_be_held_out_are_refused():
    with pytest.raises(DvcosError, match="none can be held out"):
        DocClassifier(features="bag").audit(["a b", "b c"], [0, 1], groups=[7, 7])
