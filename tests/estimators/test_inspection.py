"""`predict_top`, `explain`, `similar` and `plot`."""

import numpy as np
import pytest
from scipy import special
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix
from sklearn.metrics.pairwise import cosine_similarity

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, load

CLASSES = ("$a_", "_b", "c")  # which matplotlib would take for markup


@pytest.fixture(scope="module")
def three(topics):
    train = topics(120, 0, CLASSES)
    return DocClassifier(dimensions=16, epochs=12).fit(train.texts, train.labels)


def test_top_labels_are_the_sorted_probabilities(three):
    (found,), (top,) = three.predict_proba(["cx1 w1"]), three.predict_top(["cx1 w1"], 2)
    assert (top.labels[0], top.probabilities) == ("c", sorted(found, reverse=True)[:2])
    assert three.predict_top(["w1"], min_confidence=0.99)[0].labels == []
    assert three.predict_top(["w1"], min_confidence=np.array(0.99))[0].labels == []
    assert three.predict_top(["w1 zebra"])[0].known == pytest.approx(1 / 3)


@pytest.mark.parametrize("name", ["classifier", "three"])
def test_an_explanation_adds_up_to_the_score(request, topics, name):
    model = request.getfixturevalue(name)
    (text,) = topics(1, 1, model.classes_.tolist()).texts
    scores = []
    for label, probability in zip(model.classes_, model.predict_proba([text])[0], strict=True):
        found = model.explain(text, label)
        assert (found.label, found.probability) == (label, probability)
        parts = found.bias + found.vectors + sum(found.ngrams.values())
        assert parts == pytest.approx(found.score, abs=1e-4)
        assert all(f" {ngram} " in f" {text.replace('$', '$ ')} " for ngram in found.ngrams)
        scores.append(found.score)
    link = special.expit if len(scores) == 2 else special.softmax
    np.testing.assert_allclose(link(scores), model.predict_proba([text])[0], atol=1e-6)


def test_the_telling_words_stand_at_the_ends(classifier):
    first, *_, last = classifier.explain("w1 dogsx2 w2 catsx1 w3", "cats").ngrams
    assert (first, last) == ("catsx1", "dogsx2")


@pytest.mark.parametrize("objective", ["cosine", "dot"])
def test_similar_ranks_by_cosine_and_ids_are_only_names(topics, tmp_path, objective):
    texts, ids = topics(60).texts, [2**62 + i for i in range(60)]
    model = DocVectorizer(dimensions=16, epochs=12, objective=objective)
    vectors = model.fit_transform(texts, ids=ids)
    model.save(tmp_path)
    found, cosines = load(tmp_path).similar(texts[7], 4), cosine_similarity(vectors)[7]
    assert [n.id for n in found] == [ids[i] for i in np.argsort(-cosines)[:4]]
    np.testing.assert_allclose([n.similarity for n in found], -np.sort(-cosines)[:4], atol=1e-5)
    assert (found[0].id, found[0].text) == (ids[7], None)
    with pytest.raises(DvcosError, match="No n-gram of the text has a vector"):
        model.similar("zebra")


def test_the_panels_show_the_pca_the_losses_and_the_confusion(three, topics, tmp_path):
    texts, truth = topics(30, 1, CLASSES).texts, [*CLASSES[:2]] * 15
    figure = three.plot(texts, truth)
    figure.savefig(tmp_path / "a.png")
    vectors, losses, confusion, coverage = figure.axes
    assert coverage.lines[0].get_xdata()[0] == 1
    points = PCA(2).fit_transform(three.transform(topics(120, 0, CLASSES).texts))
    drawn = vectors.collections[0].get_offsets()
    np.testing.assert_allclose(*(np.sort(np.abs(p), axis=0) for p in (drawn, points)), atol=1e-4)
    assert tuple(text.get_text() for text in vectors.get_legend().get_texts()) == CLASSES
    assert losses.lines[0].get_ydata().tolist() == three.loss_curve_
    cells = [int(text.get_text()) for text in confusion.texts]
    assert cells == confusion_matrix(truth, three.predict(texts)).ravel().tolist()
