"""Data frames and Python's labels get the command's rules."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.utils import get_tags

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, DvcosWarning, load


def bag(**settings):
    return DocClassifier(features="bag", **settings)


@pytest.fixture(scope="module")
def frame(topics):
    rows = topics(60)
    return pd.DataFrame({"title": topics(60, 1).texts, "body": rows.texts, "pet": rows.labels})


@pytest.fixture(scope="module")
def model(frame):
    return DocClassifier(dimensions=16, epochs=12).fit(frame[["title", "body"]], frame.pet)


def test_a_wider_frame_gives_only_the_remembered_columns(model, frame, tmp_path):
    expected = model.predict_proba(frame[["title", "body"]])
    model.save(tmp_path)
    wider = frame.assign(id=range(60), more="catsx1 catsx2").iloc[:, ::-1].rename(columns=str.upper)
    np.testing.assert_array_equal(load(tmp_path).predict_proba(wider), expected)
    with pytest.warns(DvcosWarning, match="X has the columns 'a', 'b', and training had 'title'"):
        model.predict(frame[["title", "body"]].set_axis(["a", "b"], axis=1))
    for other in (frame[["title"]], frame.rename(columns={"body": "b"})):
        with pytest.raises(DvcosError, match="Select the columns"):
            model.predict(other)


def test_columns_are_not_joined_in_silence_for_a_model_of_plain_texts(classifier, frame):
    with pytest.raises(DvcosError, match="has 3 columns, and training had 1"):
        classifier.predict(frame)


def test_a_list_is_one_query_only_for_a_model_of_that_many_columns(model, classifier, frame):
    assert model.similar([frame.title[7], frame.body[7]])[0].id == 7
    for call in (classifier.similar, classifier.explain):
        with pytest.raises(DvcosError, match="list of 2, and must be one string"):
            call(["w1", "w2"])
    with pytest.raises(DvcosError, match=r"list of 3, .* or a row of 2 columns"):
        model.similar(["w1", "w2", "w3"])


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA])
def test_an_empty_cell_is_an_empty_text_and_a_number_is_its_digits(frame, missing):
    texts = pd.Series([missing, 1984.0, *frame.body[2:]], dtype=object)
    with pytest.warns(DvcosWarning, match=r"1 of 60 rows have no text, first at X\[0\]"):
        found = bag().fit(texts, frame.pet)
    expected = bag().fit(["", "1984", *frame.body[2:]], frame.pet)
    np.testing.assert_array_equal(*(m.predict_proba(["1984 w1"]) for m in (found, expected)))


def test_a_column_of_numbers_is_no_text(frame):
    with pytest.raises(DvcosError, match=r"X\[0\] is int 0"):
        bag().fit(frame[["body"]].assign(label=[0, 1] * 30), frame.pet)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (("pos", "neg", "Pos", "neg", "pos", "n/a"), ["neg", "pos"]),
        ((1, 2, "1", 2, 1, -100), [1, 2]),
    ],
)
@pytest.mark.filterwarnings("ignore:10 of 60 texts have no label")
def test_python_reads_labels_as_the_command_does(frame, labels, classes):
    y = list(labels) * 10
    with pytest.warns(DvcosWarning, match="as no label; .* as .*exact_labels=True"):
        model = bag().fit(frame.body, y)
    assert model.classes_.tolist() == classes
    assert model.score(frame.body, y) == 1
    assert len(bag(exact_labels=True).fit(frame.body, y).classes_) == 4


def test_feature_names_follow_the_last_fit(model, frame):
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (["title", "body"], 2)
    refitted = bag().fit(frame[["body"]], frame.pet).fit(frame.body.tolist(), frame.pet)
    assert not hasattr(refitted, "feature_names_in_")
    assert not hasattr(bag(), "feature_names_in_")


def test_the_tags_claim_no_dtype():
    for estimator in (DocClassifier(), DocVectorizer()):
        assert get_tags(estimator).transformer_tags.preserves_dtype == []


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_generator_is_a_seed(frame, tmp_path, make):
    first, again = (clone(bag(random_state=make(0))).fit(frame.body, frame.pet) for _ in "ab")
    first.save(tmp_path)
    np.testing.assert_array_equal(*(m.predict_proba(frame.title) for m in (load(tmp_path), again)))


@pytest.mark.filterwarnings("ignore:.* texts have no label")
def test_unlabelled_rows_pass_through_cross_validation(frame):
    labels = frame.pet.where(frame.index % 7 > 0)
    assert (cross_val_predict(bag(), frame.body, labels, cv=KFold(2)) == frame.pet).mean() > 0.9
    assert cross_val_score(bag(), frame.body, labels, cv=KFold(2), error_score="raise").min() > 0.9
    more = {"unlabeled": frame.title.tolist()[:9]}
    assert (cross_val_predict(bag(), frame.body, frame.pet, params=more) == frame.pet).mean() > 0.9


def test_a_weight_of_zero_removes_a_row_and_equal_weights_change_nothing(frame):
    texts, labels = frame.body.tolist(), frame.pet.tolist()
    weighted = bag().fit(texts * 2, labels + labels[::-1], sample_weight=[3] * 60 + [0] * 60)
    plain = bag().fit(texts, labels)
    np.testing.assert_array_equal(*(m.predict_proba(frame.title) for m in (weighted, plain)))


@pytest.mark.parametrize(
    "settings",
    [
        {"features": "bag"},
        pytest.param({"label_weights": True, "sequence_epochs": 3}, marks=pytest.mark.slow),
    ],
)
def test_the_heavier_of_two_opposite_labels_wins(frame, settings, usual_promotion):
    texts, labels = frame.body.tolist() * 2, frame.pet.tolist() + frame.pet.tolist()[::-1]
    model = DocClassifier(dimensions=16, **settings)
    for weights, accuracy in (([9, 1], 1), ([1, 9], 0)):
        model.fit(texts, labels, sample_weight=np.repeat(weights, 60))
        assert model.score(frame.title, frame.pet) == pytest.approx(accuracy, abs=0.1)


@pytest.mark.parametrize("weights", [[1] * 59, [-1] * 60, [0] * 60, ["a"] * 60, [np.nan] * 60])
def test_bad_weights_are_refused(frame, weights):
    with pytest.raises(DvcosError, match="sample_weight"):
        bag().fit(frame.body, frame.pet, sample_weight=weights)


def test_a_column_as_a_list_may_hold_nan(frame):
    with pytest.warns(DvcosWarning, match="1 of 60 rows have no text"):
        bag().fit([np.nan, *frame.body[1:]], frame.pet)


def test_unlabelled_texts_may_have_fewer_columns(frame):
    with pytest.warns(DvcosWarning, match="unlabeled has the columns 'body'"):
        bag().fit(frame[["title", "body"]], frame.pet, unlabeled=frame[["body"]])
