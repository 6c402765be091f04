import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocRegressor, DocVectorizer, DvcosError, DvcosWarning, load


@pytest.fixture(scope="module")
def vectors(topics, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    DocVectorizer(dimensions=8, max_ngram=2).fit(topics(300, 5).texts).save(folder)
    return folder


def test_the_vectors_do_not_move_and_new_words_reach_the_bag(vectors, topics, tmp_path):
    rows, new = topics(12), topics(100, 1)
    texts = [f"{text} aa{label} zz" for text, label in zip(rows.texts, rows.labels, strict=True)]
    DocClassifier(vectors=vectors).fit(texts, rows.labels).save(tmp_path)
    model = load(tmp_path)
    assert (model.dimensions, model.max_ngram) == (8, 2)
    for some in (new.texts, texts):
        np.testing.assert_array_equal(model.transform(some), load(vectors).transform(some))
    assert model.explain("aacats zz", "cats").ngrams["aacats zz"] > 0
    assert model.score(new.texts, new.labels) > 0.95
    regressor = DocRegressor(vectors=vectors).fit(texts, [1, 0] * 6)
    assert regressor.score(new.texts, [1, 0] * 50) > 0.3


def test_unlabelled_texts_are_left_out_aloud(vectors, topics):
    rows = topics(12)
    with pytest.warns(DvcosWarning, match="3 unlabelled texts are not used"):
        model = DocClassifier(vectors=vectors).fit(rows.texts, [None, *rows.labels[1:]], ["a", "b"])
    assert model.similar(rows.texts[4])[0].id == 4


def test_labels_that_the_vectors_have_learnt_calibrate_nothing(topics, tmp_path):
    rows = topics(70)
    old = rows.take(range(40))
    DocClassifier(dimensions=8, label_weights=True).fit(old.texts, old.labels).save(tmp_path)
    model = DocClassifier(vectors=tmp_path)
    with pytest.warns(DvcosWarning, match="roughly calibrated.* labels of 40 of these 40"):
        assert model.fit(old.texts, old.labels)._model.labels.outcomes.size == 0
    with pytest.raises(DvcosError, match="had learnt the labels of all 40"):
        model.score(old.texts, old.labels)
    with pytest.raises(DvcosError, match="too few others are left"):
        model.audit(old.texts, old.labels)
    with pytest.warns(DvcosWarning, match="labels of 40 of these 70"):
        assert model.fit(rows.texts, rows.labels)._model.labels.outcomes.shape[1] == 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer": str.split}, "another tokenizer: the built-in one, and not"),
        ({"dimensions": 16}, "`dimensions` is 16, and the vectors .* were trained with 8"),
        ({"features": "bag"}, "The bag reads no vectors"),
        ({"label_weights": True}, "trained already"),
        ({"vectors": "nowhere"}, "nowhere is not a model"),
    ],
)
def test_settings_that_do_not_fit_the_vectors_are_refused(vectors, settings, message):
    with pytest.raises(DvcosError, match=message):
        DocClassifier(**{"vectors": vectors} | settings).fit(["a b", "b c", "a", "c"], [0, 1] * 2)


@pytest.mark.filterwarnings("ignore::dvcos_jax.DvcosWarning")
def test_random_labels_that_the_vectors_have_learnt_give_no_confidence(topics, tmp_path):
    rows, new = topics(200), topics(200, 1).texts
    confidences = []
    for labels in (np.random.default_rng(0).permutation(rows.labels), rows.labels):
        DocClassifier(dimensions=8, label_weights=True).fit(rows.texts, labels).save(tmp_path)
        model = DocClassifier(vectors=tmp_path).fit(rows.texts, labels)
        confidences.append(model.predict_proba(new).max(axis=1).mean())
    assert confidences[0] < 0.6 < 0.9 < confidences[1]
