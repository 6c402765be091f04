import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score

from dvcos_jax import DocClassifier, DocRegressor, DvcosError, DvcosWarning, load
from dvcos_jax.classifier import regression as numbers


def graded(size, seed):
    """Texts of 20 words, whose number is 100 and 5 for each good word."""
    rng = np.random.default_rng(seed)
    goods = rng.integers(0, 21, size)
    words = [[f"{'good' if i < n else 'bad'}{rng.integers(30)}" for i in range(20)] for n in goods]
    return [" ".join(rng.permutation(row)) for row in words], 100.0 + 5 * goods


@pytest.fixture(scope="module")
def model():
    return DocRegressor(dimensions=8, max_ngram=1).fit(*graded(600, 0))


def test_it_recovers_a_known_rule_within_the_range_of_training(model):
    texts, truth = graded(200, 1)
    found = model.predict([*texts, "good1 good2 good3 " * 50])
    assert np.sqrt(np.mean((found[:-1] - truth) ** 2)) < 5  # one word
    assert 100 <= found.min() <= found.max() <= 200
    assert model.score(texts, truth) == pytest.approx(r2_score(truth, found[:-1]))
    with pytest.warns(DvcosWarning, match="get the mean"):
        assert model.predict([""])[0] == model.explain("").bias == graded(600, 0)[1].mean()


def test_an_explanation_adds_up_to_the_prediction(model):
    text = "good1 good2 good3 good4 bad7"
    found = model.explain(text)
    assert found.score == pytest.approx(model.predict([text])[0])
    assert found.bias + found.vectors + sum(found.ngrams.values()) == pytest.approx(found.score)
    assert found.ngrams["good1"] > 0 > found.ngrams["bad7"]


def test_it_is_saved_whole_and_drawn(model, tmp_path):
    texts, truth = graded(600, 0)
    model.save(tmp_path)
    again = load(tmp_path)
    np.testing.assert_array_equal(again.predict(texts), model.predict(texts))
    nearest = again.similar(texts[3])[0]
    assert nearest.label == truth[nearest.id]
    assert "RMSE" in again.plot().axes[2].get_title()


def test_a_few_large_numbers_count_towards_the_mean():
    numbers = np.append(np.zeros(297), [200, 300, 500])
    model = DocRegressor(features="bag").fit(graded(300, 0)[0], numbers)
    assert model.predict(graded(300, 1)[0]).mean() == pytest.approx(numbers.mean(), rel=0.6)


def test_units_and_order_change_nothing():
    texts, truth = graded(80, 0)
    one = DocRegressor(dimensions=8).fit(texts, truth).predict(texts)
    frame = pd.DataFrame({"y": truth[::-1] / 1024 - 3})
    other = DocRegressor(dimensions=8).fit(texts[::-1], frame).predict(texts)
    np.testing.assert_allclose(1024 * (other + 3), one, atol=0.05)


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=90).filter(np.ptp))
def test_the_tags_and_the_bands_keep_the_numbers(values):
    values = np.array(values, float) ** 3
    knots = numbers.knots_of(values)
    tags = numbers.tags_of(values, knots).toarray()
    steps = knots[0] + tags[:, : len(knots) - 1] @ np.diff(knots)
    np.testing.assert_allclose(steps, values, atol=0.1)
    labels = numbers.find_bands(values)
    members = labels.label_matrix
    assert len(labels.classes) >= 2
    assert members.sum(axis=0).all()
    assert (np.diff(members.indices[np.argsort(values)]) >= 0).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2, "many"], r"y\[2\] is 'many', which is not a finite number"),
        ([1, np.inf, 2], r"y\[1\] is inf"),
        ([[1, 2], [1, 2], [3, 4]], r"y\[0\] is \[1, 2\]"),
        ([3, 3, None], "Every text has the number 3"),
        ([1e-200, 2e-200, 0], "Give them in another unit"),
        ([1, 2, 10**400], "not a finite number"),
        ([None] * 3, "No text has a number"),
        ([1, 2], "3 texts and 2 numbers"),
    ],
)
def test_bad_numbers_are_refused(y, message):
    with pytest.raises(DvcosError, match=message):
        DocRegressor().fit(["a b", "b c", "c a"], y)


def test_a_classifier_of_many_numbers_suggests_it():
    with pytest.warns(DvcosWarning, match="21 numbers are each read as a class.*DocRegressor"):
        DocClassifier(features="bag").fit(*graded(200, 0))


WORTH = {"broken": 3.0, "used": 10.0, "new": 30.0, "deluxe": 80.0}


def priced(count, seed, worth=WORTH):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(list(worth), count)
    texts = [f"{kind} item{rng.integers(30)} shade{rng.integers(30)}" for kind in kinds]
    return texts, np.array([worth[kind] for kind in kinds]) * rng.uniform(0.95, 1.05, count)


@pytest.mark.parametrize("far", [[5000], [-5000], [5000, 700, 1e6]])
def test_a_few_far_numbers_hardly_move_the_other_predictions(far):
    (texts, prices), (new, truth) = priced(200, 0), priced(100, 1)
    clean = DocRegressor(features="bag").fit(texts, prices).predict(new)
    prices[: len(far)] = far
    found = DocRegressor(features="bag").fit(texts, prices).predict(new)
    assert np.abs(found - clean).mean() < 1.5
    assert np.abs(found - truth).mean() < 3


def test_far_numbers_that_the_texts_explain_are_learnt():
    (texts, prices), rare = priced(200, 0), priced(5, 1, {"diamond": 5000.0})
    model = DocRegressor(features="bag").fit(texts + rare[0], [*prices, *rare[1]])
    diamond, deluxe = model.predict(["diamond item1 shade2", "deluxe item1 shade2"])
    assert diamond > 3000
    assert deluxe < 200


def test_a_code_stops_a_fit_and_a_score_until_a_setting_says_what_it_is(tmp_path):
    texts, prices = priced(60, 0)
    coded = [-999] * 3 + prices[3:].tolist()
    with pytest.raises(DvcosError, match=r"y\[0\]: '-999'.*missing_label='-999'.*exact_labels"):
        DocRegressor(features="bag").fit(texts, coded)
    with pytest.raises(DvcosError, match="'-999' may mean"):
        DocRegressor(features="bag").fit(texts, prices).score(texts, coded)
    with pytest.warns(DvcosWarning, match="3 of 60 texts have no"):
        DocRegressor(features="bag", missing_label=-999).fit(texts, coded).save(tmp_path)
    with pytest.warns(DvcosWarning, match="3 of 60 texts have no number"):
        assert load(tmp_path).score(texts, coded) > 0.9
