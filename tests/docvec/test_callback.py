import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity

from dvcos_jax import DocVectorizer, DvcosError
from dvcos_jax.docvec.callback import Epoch

RNG = np.random.default_rng(0)
LABELS = RNG.choice(["a", "b", "c"], 300)
VECTORS = RNG.normal(size=(310, 8)) + 1
VECTORS[:300, 0] += 2 * (LABELS == "a")
EPOCH = Epoch(1, 1.0, VECTORS)


def test_each_epoch_has_its_own_vectors_in_the_order_given(topics):
    texts, epochs = topics(60).texts, []
    model = DocVectorizer(dimensions=16, epochs=12)
    model.fit([*texts, texts[3], "zebra"], callback=epochs.append)
    assert [(e.number, e.loss) for e in epochs] == list(enumerate(model.loss_curve_, 1))
    first, last = epochs[0].vectors, epochs[-1].vectors
    assert not np.allclose(first, last)
    assert cosine_similarity(last[:60], model.transform(texts)).argmax(1).tolist() == [*range(60)]
    np.testing.assert_array_equal(last[60:], [last[3], np.zeros(16)])


@pytest.mark.parametrize("test", [slice(200, None), range(200, 300), np.arange(300) >= 200])
def test_the_accuracy_is_that_of_a_plain_regression(test):
    labels = [None] * 20 + LABELS[20:].tolist()
    plain = LogisticRegression().fit(VECTORS[20:200], LABELS[20:200])
    assert EPOCH.accuracy(labels, test) == plain.score(VECTORS[200:300], LABELS[200:])


def test_a_tuned_accuracy_ignores_the_scale():
    small, test = Epoch(1, 1.0, VECTORS / 1000), slice(200, None)
    assert small.accuracy(LABELS, test, C="auto") == EPOCH.accuracy(LABELS, test, C="auto")
    assert small.accuracy(LABELS, test, C="auto") > small.accuracy(LABELS, test) + 0.1


def test_the_statistics_are_the_means_over_all_pairs():
    cosines, same = cosine_similarity(VECTORS[:300]), LABELS[:, None] == LABELS
    assert EPOCH.statistics(LABELS) == pytest.approx(
        {
            "same": cosines[same & ~np.eye(300, dtype=bool)].mean(),
            "different": cosines[~same].mean(),
            "norm": np.linalg.norm(VECTORS[:300], axis=1).mean(),
        }
    )


@pytest.mark.parametrize(
    ("labels", "test", "message"),
    [
        ([*LABELS, *LABELS], [0], "600 labels and only 310 texts"),
        (LABELS, [300], "pick from the 300 labels"),
        (LABELS, slice(300, None), "pick some rows"),
        ([None, *LABELS], [0], "only rows that have a label"),
        (["a", "a", "b"], [2], "fewer than two classes"),
        ([["a"], ["b"]], [0], "not tags"),
    ],
)
def test_rows_that_cannot_be_scored_are_refused(labels, test, message):
    with pytest.raises(DvcosError, match=message):
        EPOCH.accuracy(labels, test)
