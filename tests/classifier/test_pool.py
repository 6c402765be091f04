"""Declared classes, and what a pool of unlabelled texts teaches."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.neighbors import kneighbors_graph

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning, load
from dvcos_jax.classifier import pool

NAMES = ("cats", "dogs", "owls")


def bag(**settings):
    return DocClassifier(features="bag", encoder="none", **settings)


def animals(size, seed, named=0.0):
    """Each class has twenty words of its own, which share no letters with its name."""
    rng, labels = np.random.default_rng(seed), [NAMES[row % 3] for row in range(size)]
    words = np.random.default_rng(9).choice(list("bfhijkmnpqruvxyz"), (3, 20, 6))
    texts = [
        " ".join(map("".join, rng.choice(words[row % 3], 4))) + f" {name}" * (rng.random() < named)
        for row, name in enumerate(labels)
    ]
    return texts, labels


def test_the_names_and_a_pool_reach_texts_that_hold_no_name(tmp_path):
    model = bag().fit(animals(300, 0, named=0.3)[0], classes=NAMES)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").score(*animals(90, 1)) > 0.9


@pytest.mark.filterwarnings("ignore:.*no known n-gram")
def test_a_pool_adds_to_a_few_labels():
    few, new = animals(6, 2), animals(300, 1)
    alone, taught = (bag().fit(*few, more).score(*new) for more in (None, animals(300, 0)[0]))
    assert taught > alone + 0.1


def test_a_pool_keeps_its_own_shares_of_the_classes():
    texts, labels = animals(900, 0)
    skewed = [text for row, text in enumerate(texts) if labels[row] == "cats" or row < 90]
    predicted = bag().fit(*animals(15, 2), skewed, classes=NAMES).predict(skewed)
    assert np.mean(predicted == "cats") == pytest.approx(300 / 360, abs=0.03)


def test_a_class_with_no_labelled_text_stays_and_is_known_by_its_description():
    classes = {"cats": None, "dogs": "", "c17": "a parcel is late"}
    model = bag().fit(["purr purr", "woof woof"], ["cats", "dogs"], classes=classes)
    assert model.classes_.tolist() == ["c17", "cats", "dogs"]
    assert model.predict(["late parcel", "purr"]).tolist() == ["c17", "cats"]


def test_codes_with_no_description_and_no_label_are_refused():
    with pytest.raises(DvcosError, match=r"'c1', 'c2'.*Give each a description"):
        bag().fit(animals(30, 0)[0], classes=["c1", "c2"])


def test_guesses_are_not_labels_that_the_model_has_seen():
    texts, _ = animals(60, 0, named=1)
    model = DocClassifier(encoder="none", dimensions=8).fit(texts, classes=NAMES)
    assert not model._model.seen.with_label(texts).any()
    assert not model._model.labels.outcomes.size
    with pytest.raises(DvcosError, match="no familiarity"):
        model.familiarity(texts)
    assert model.similar(texts[4], 1)[0].label is None


def test_copies_and_the_order_of_the_pool_change_nothing():
    few, more, new = animals(9, 2), animals(60, 0)[0], animals(9, 1)[0]
    plain, mixed = (bag().fit(*few, own) for own in (more, [*few[0], *more[::-1]]))
    np.testing.assert_allclose(plain.predict_proba(new), mixed.predict_proba(new), atol=1e-5)


def test_a_large_pool_is_sampled_and_says_so(monkeypatch, capsys):
    monkeypatch.setattr("dvcos_jax.classifier.plan.LARGEST_POOL", 40)
    bag(verbose=True).fit(animals(60, 0, named=1)[0], classes=NAMES)
    assert "a sample of 40 of the 60 unlabelled texts" in capsys.readouterr().err


def test_with_labels_a_fit_goes_on_if_the_default_encoder_cannot_be_had(monkeypatch):
    monkeypatch.setattr("dvcos_jax.classifier.saved.SMALL_ENCODER", "./no-such-folder")
    model, more = DocClassifier(features="bag"), animals(30, 0)[0]
    with pytest.warns(DvcosWarning, match="goes on without an encoder"):
        model.fit(*animals(9, 2), more, classes=NAMES)
    with pytest.raises(DvcosError, match="no-such-folder"):
        model.fit(more, classes=NAMES)


def test_the_graph_is_that_of_scikit_learns_nearest_neighbours():
    vectors = np.random.default_rng(0).normal(size=(80, 5)).astype(np.float32)
    links = kneighbors_graph(vectors - vectors.mean(axis=0), 10, mode="distance", metric="cosine")
    links.data = (1 - links.data) ** 3
    links = (links + links.T).toarray()
    roots = np.sqrt(links.sum(axis=1))
    expected = links / roots / roots[:, None]
    np.testing.assert_allclose(pool.neighbour_graph(vectors).toarray(), expected, atol=1e-5)


def test_blocks_link_only_texts_of_one_cluster(monkeypatch):
    monkeypatch.setattr(pool, "_BLOCK", 40)
    cluster = np.arange(160) % 4
    vectors = np.array([[9, 0], [3, 3], [-3, 3], [-9, 0]])[cluster]
    vectors = vectors + np.random.default_rng(0).normal(0, 0.1, vectors.shape)
    starts, ends = pool.neighbour_graph(vectors.astype(np.float32)).nonzero()
    assert (cluster[starts] == cluster[ends]).all()
    assert np.bincount(starts).min() >= 10


def test_spreading_tends_to_its_closed_form(monkeypatch):
    monkeypatch.setattr(pool, "_HOPS", 80)
    rng = np.random.default_rng(0)
    graph = pool.neighbour_graph(rng.normal(size=(30, 4)))
    chances = special.softmax(rng.normal(size=(30, 3)), axis=1)
    exact = np.linalg.solve((sparse.eye_array(30) - 0.8 * graph).toarray(), chances)
    expected = exact / exact.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(pool.propagate(chances, graph), expected, atol=1e-6)


def test_full_balancing_gives_equal_sizes():
    chances = special.softmax(np.random.default_rng(0).normal([2, 0, -2], size=(300, 3)), axis=1)
    np.testing.assert_allclose(pool.balance(chances, 1).sum(axis=0), 100, rtol=0.01)
