import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, load
from dvcos_jax.docvec.objective_spec import Similarity
from dvcos_jax.docvec.objectives import Objective

pytestmark = pytest.mark.slow

SMALL = {"dimensions": 16, "epochs": 12, "negatives": 2}


def product(document, ngram):
    return document @ ngram


def turned(document, ngram):
    """Not symmetric, and with no gradient at zero."""
    return 4 * jnp.roll(document, 1) @ ngram / jnp.linalg.norm(document) / jnp.linalg.norm(ngram)


@pytest.mark.parametrize("solver", ["alternating", "sgd"])
def test_the_dot_product_by_hand_trains_as_the_built_in_one(topics, solver):
    texts = topics(60).texts
    settings = {"solver": solver, "learning_rate": 0.1 if solver == "sgd" else 1, **SMALL}
    if solver == "sgd":
        settings["batch_size"] = 32  # Only the built-in one could take the pairs one at a time.
    ours, own = (DocVectorizer(objective=o, **settings) for o in ("dot", product))
    vectors, twins = ours.fit_transform(texts), own.fit_transform(texts)
    np.testing.assert_allclose(own.loss_curve_, ours.loss_curve_, rtol=0.03)
    if solver == "sgd":  # the other draws its samples block by block, and its blocks differ
        np.testing.assert_allclose(twins, vectors, atol=0.02)


@pytest.mark.parametrize("solver", ["alternating", "sgd"])
def test_a_lopsided_function_trains_embeds_and_reloads(topics, tmp_path, solver):
    train, test = topics(60), topics(60, seed=1)
    model = DocClassifier(solver=solver, objective=turned, features="vectors", **SMALL)
    model.fit(train.texts, train.labels, unlabeled=[""]).save(tmp_path)
    assert model.loss_curve_[-1] < 1.7  # with its arguments mixed up, it stays near 2
    assert model.score(test.texts, test.labels) > 0.9
    again = load(tmp_path, objective=lambda a, b: turned(a, b))
    np.testing.assert_allclose(again.transform(test.texts), model.transform(test.texts), atol=1e-5)

    with pytest.raises(DvcosError, match=r"objective turned.*load\(folder, objective=\.\.\.\)"):
        load(tmp_path)
    with pytest.raises(DvcosError, match="other scores than turned gave"):
        load(tmp_path, objective=lambda a, b: turned(b, a))


def test_a_built_in_model_refuses_a_function(classifier, tmp_path):
    classifier.save(tmp_path)
    with pytest.raises(DvcosError, match="Load it without yours"):
        load(tmp_path, objective=product)


def test_a_function_whose_global_has_changed_is_compiled_anew():
    scale, score, ones = [1.0], jax.jit(Objective.score), jnp.ones(4)

    def scaled(a, b):
        return scale[0] * a @ b

    for scale[0] in (1.0, 3.0):
        assert (
            score(Objective(False, similarity=Similarity.of(scaled, 4)), ones, ones) == 4 * scale[0]
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": lambda a, b: np.dot(a, b)}, "TracerArrayConversionError.*jax.numpy"),
        ({"objective": lambda a, b: a * b}, "return one float"),
        ({"objective": lambda a: a.sum()}, "TypeError.*two vectors"),
        ({"objective": lambda a, b: jnp.sqrt(a @ b)}, "not finite"),
        ({"objective": lambda a, b: a @ a}, "no gradient in one"),
        ({"objective": product, "noise": "moments"}, "no closed form"),
        ({"objective": product, "backend": "cpu"}, "Set `backend` to 'auto'"),
        ({"objective": "euclid"}, "or a function of two vectors"),
        ({"solver": "sgd", "negatives": 2.5}, "whole number for sgd"),
    ],
)
def test_what_cannot_train_is_refused_by_name(settings, message):
    with pytest.raises(DvcosError, match=message):
        DocVectorizer(**SMALL | settings).fit(["a b", "a b c"])
