import numpy as np
import pytest

from dvcos_jax import DocClassifier, DvcosError, load


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.fixture(scope="module")
def whole(docstrings):
    rows = docstrings.train.take(range(0, len(docstrings.train.texts), 3))
    return DocClassifier(dimensions=16).fit(rows.texts, rows.labels)


@pytest.mark.parametrize(("megabytes", "agreement"), [(0.04, 0.75), (0.5, 0.97)])
def test_a_small_model_fits_and_predicts_much_as_before(
    whole, docstrings, tmp_path, megabytes, agreement
):
    texts = docstrings.test.texts
    before = whole.predict_proba(texts)
    small = whole.shrink(megabytes)
    small.save(tmp_path)
    assert size_of(tmp_path) <= megabytes * 1e6
    after = load(tmp_path).predict_proba(texts)
    np.testing.assert_array_equal(after, small.predict_proba(texts))
    np.testing.assert_allclose(load(tmp_path).predict_proba(texts[:1]), after[:1], atol=1e-4)
    assert np.mean(after.argmax(axis=1) == before.argmax(axis=1)) > agreement
    np.testing.assert_array_equal(whole.predict_proba(texts), before)
    for lacking in (lambda: small.similar("a file"), lambda: small.familiarity(texts[:2])):
        with pytest.raises(DvcosError, match="was shrunk"):
            lacking()


def test_a_model_that_fits_is_unchanged(classifier, topics):
    texts = topics(120).texts
    assert classifier.shrink(100).similar(texts[0]) == classifier.similar(texts[0])


def test_the_least_size_is_named_and_can_be_met(classifier):
    with pytest.raises(DvcosError, match=r"takes at least ([\d.]+) MB") as refusal:
        classifier.shrink(0.001)
    classifier.shrink(float(str(refusal.value).split()[6]))


@pytest.mark.parametrize("settings", [{"features": "bag"}, {"features": "vectors"}])
def test_a_tagger_with_one_kind_of_features_shrinks(settings, topics):
    rows = topics(90, classes=("cats", "dogs", "fish"))
    tags = [[label, "pet"] if label != "fish" else [label] for label in rows.labels]
    model = DocClassifier(dimensions=16, **settings).fit(rows.texts, tags)
    assert model.shrink(0.014).score(rows.texts, tags) > 0.9
