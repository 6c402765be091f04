import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from dvcos_jax import DocVectorizer, DvcosWarning, load


def small(**settings):
    return DocVectorizer(dimensions=16, epochs=12, **settings)


def test_vectors_separate_topics_without_labels(topics):
    corpus = topics(120)
    pipeline = make_pipeline(small(), LogisticRegression())
    assert cross_val_score(pipeline, corpus.texts, corpus.labels, cv=2).min() > 0.9


@pytest.mark.parametrize("objective", ["cosine", "dot"])
def test_a_saved_vectorizer_gives_the_same_vectors(topics, tmp_path, objective):
    texts, model = topics(60).texts, small(objective=objective, random_state=np.int64(3))
    vectors = model.fit_transform(iter(texts))
    assert (vectors.shape, vectors.dtype) == ((60, 16), np.float32)
    model.save(tmp_path)
    np.testing.assert_array_equal(load(tmp_path).transform(texts), vectors)


def test_cosine_vectors_have_length_one_and_unknown_texts_zero(topics):
    model = small().fit(topics(60).texts)
    with pytest.warns(DvcosWarning, match="2 of 3 texts have no known n-gram"):
        vectors = model.transform(["", "w1 w2", "zebra"])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [0, 1, 0], atol=1e-6)


def test_copies_of_a_text_do_not_pull_the_vectors(topics):
    texts = topics(60).texts
    once, often = (small(min_documents=1).fit(texts + texts[:1] * n) for n in (0, 1000))
    # The copies reorder the n-grams, and so the random start; the loss shows the same problem.
    assert often.loss_curve_[-1] == pytest.approx(once.loss_curve_[-1], rel=0.01)


def test_changing_a_setting_after_training_does_not_change_the_vectors(topics):
    texts, model = topics(60).texts, small()
    vectors = model.fit_transform(texts)
    model.set_params(objective="dot", max_ngram=1, dimensions=4)
    np.testing.assert_array_equal(model.transform(texts), vectors)


@pytest.mark.parametrize("objective", ["cosine", "dot"])
def test_a_text_has_one_vector_alone_in_a_batch_and_in_any_order(docstrings, objective):
    texts = docstrings.train.texts[::4]
    model = small(objective=objective).fit(texts)
    together = model.transform(texts)
    np.testing.assert_allclose(model.transform(texts[::-1])[::-1], together, atol=1e-5)
    alone = np.vstack([model.transform([text]) for text in texts[::50]])
    np.testing.assert_allclose(alone, together[::50], atol=1e-5)
