import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning, load


def bag(**settings):
    return DocClassifier(features="bag", **settings)


@pytest.fixture(scope="module")
def tagged(topics):
    """Texts about one pet and one dish."""
    pets, food = topics(180), topics(180, 1, ("rice", "rice", "soup"))
    texts = [f"{a} {b}" for a, b in zip(pets.texts, food.texts, strict=True)]
    return texts, list(map(list, zip(pets.labels, food.labels, strict=True)))


@pytest.mark.parametrize(
    "classes", [("NA", "01"), (7, -2), (True, False), (0.5, 2.0), (1, "1"), (2**70, 1)], ids=repr
)
def test_labels_keep_their_type_and_their_columns(topics, tmp_path, classes):
    texts, labels = topics(60).texts, list(classes) * 30
    bag(exact_labels=classes == (1, "1")).fit(np.array(texts), labels).save(tmp_path)
    model = load(tmp_path)
    assert repr(model.predict(texts).tolist()) == repr(labels)
    assert model.predict_proba(texts)[0, model.classes_.tolist().index(classes[0])] > 0.5


def test_other_labels_work_and_are_not_saved_as_something_else(topics, tmp_path):
    labels = [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)] * 30
    model = bag().fit(topics(60).texts, labels)
    assert model.predict(topics(60).texts).tolist() == labels
    with pytest.raises(DvcosError, match="is a date, and a saved model"):
        model.save(tmp_path)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_label_is_an_unlabelled_text(topics, missing):
    rows, model = topics(80), DocClassifier(dimensions=16, epochs=12)
    expected = model.fit(rows.texts[:60], rows.labels[:60], rows.texts[60:]).predict_proba(["w1"])
    with pytest.warns(DvcosWarning, match="20 of 80 texts have no label"):
        model.fit(rows.texts, rows.labels[:60] + [missing] * 20)
    np.testing.assert_array_equal(model.predict_proba(["w1"]), expected)


def test_two_true_tags_do_not_split_one_probability(tagged, tmp_path):
    texts, tags = tagged
    bag().fit(texts[:150], tags[:150]).save(tmp_path)
    model = load(tmp_path)
    assert model.predict(texts[150:152]).tolist() == [["cats", "rice"], ["dogs", "rice"]]
    assert model.predict_proba(texts[150:]).sum(axis=1).mean() == pytest.approx(2, abs=0.1)
    assert model.score(texts[150:], tags[150:]) > 0.9
    with pytest.warns(DvcosWarning, match="the class prior"):
        np.testing.assert_allclose(model.predict_proba([""]), [[1 / 2, 1 / 2, 2 / 3, 1 / 3]])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame])
def test_a_matrix_of_tags_gives_a_matrix(tagged, form):
    texts, tags = tagged
    matrix = np.array([[name in row for name in ("cats", "dogs", "soup")] for row in tags], int)
    np.testing.assert_array_equal(bag().fit(texts, form(matrix)).predict(texts), matrix)


@pytest.mark.parametrize(("weight", "factor"), [({1: 5}, 5), ("balanced", 3)])
def test_class_weight_multiplies_the_odds(topics, tmp_path, weight, factor):
    rows, new = topics(80, classes=(0, 0, 0, 1)), ["w1 w2", "w3"]
    bag(class_weight=weight).fit(rows.texts, rows.labels).save(tmp_path)
    weighted, plain = load(tmp_path), bag().fit(rows.texts, rows.labels)
    shift = special.logit(weighted.predict_proba(new)) - special.logit(plain.predict_proba(new))
    np.testing.assert_allclose(shift[:, 1], np.log(factor), atol=1e-5)
    assert weighted.class_weight == weight


def test_a_class_with_one_example_is_named_and_learnt(topics):
    rows, odd = topics(60), "zebra stripes on the savanna"
    with pytest.warns(DvcosWarning, match="only one distinct text or group.*'zebras'"):
        model = bag().fit([*rows.texts, odd], [*rows.labels, "zebras"])
    assert model.predict([odd, rows.texts[0]]).tolist() == ["zebras", "cats"]


@pytest.mark.filterwarnings("ignore:These labels have only one")
def test_labels_that_look_like_ids_are_questioned(topics):
    with pytest.warns(DvcosWarning, match="30 texts have 30 labels"):
        bag().fit(topics(30).texts, range(30))
