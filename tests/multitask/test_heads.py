import jax
import numpy as np
import optax
import pytest
from scipy.special import expit

from dvcos_jax.bert import BertConfig
from dvcos_jax.multitask.heads import apply_head, make_head
from dvcos_jax.multitask.objective import usual_loss
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.settings.multitask import settings_from

U, V = VECTORS = np.float32(np.random.default_rng(0).normal(size=(2, 8)))
COSINE = U @ V / np.linalg.norm(U) / np.linalg.norm(V)


def build(pairs, scores=None, **changes):
    spec = TaskSpec("t", "", pairs, () if scores else (0, 1), scores, True, False, {})
    head = make_head(
        spec,
        BertConfig(hidden_size=8, num_attention_heads=1),
        settings_from("report", changes),
        None,
        0,
    )
    rng = np.random.default_rng(1)
    return spec, jax.tree.map(lambda p: p + np.float32(rng.normal(0, 0.02, p.shape)), head)


def dense(layer, x):
    return x @ np.asarray(layer.kernel[...]) + np.asarray(layer.bias[...])


def test_the_reports_paraphrase_loss_is_binary_cross_entropy_of_one_logit():
    spec, head = build("report")
    (logit,) = dense(head.linear, np.concatenate([U, V]))
    for label in (0, 1):
        found = usual_loss(spec)(apply_head(spec, head, VECTORS, None), np.int32(label))
        truth = optax.sigmoid_binary_cross_entropy(logit, np.float32(label))
        np.testing.assert_allclose(found, truth, rtol=1e-5)


@pytest.mark.parametrize("cosine", [True, False])
@pytest.mark.slow
def test_the_reports_similarity_head(cosine):
    spec, head = build("report", (0.0, 5.0), cosine=cosine)
    hidden = np.maximum(dense(head.first, np.append((U - V) ** 2, [(COSINE + 1) / 2] * cosine)), 0)
    assert (len(hidden), head.second.out_features) == (512, 256)
    (score,) = 5 * expit(dense(head.output, np.maximum(dense(head.second, hidden), 0)))
    found = apply_head(spec, head, VECTORS, None)
    np.testing.assert_allclose(found, score, rtol=1e-4)
    np.testing.assert_allclose(usual_loss(spec)(found, np.float32(1)), (score - 1) ** 2, rtol=1e-3)
    assert apply_head(spec, head, VECTORS, jax.random.key(0)) != found


def test_towers_ignore_order_and_length_and_start_from_the_cosine():
    spec, head = build("towers", (1.0, 7.0))
    score = apply_head(spec, head, VECTORS, None)
    np.testing.assert_allclose(apply_head(spec, head, np.stack([3 * V, U]), None), score, rtol=1e-5)
    assert 1 < score < apply_head(spec, head, np.stack([U, U]), None) < 7


@pytest.mark.parametrize("pairs", ["towers", "report"])
@pytest.mark.slow
def test_gradients_are_finite_at_zero_vectors(pairs):
    spec, head = build(pairs, (0.0, 5.0))
    assert np.isfinite(jax.grad(lambda v: apply_head(spec, head, v, None))(0 * VECTORS)).all()


def test_the_loss_of_a_score_does_not_depend_on_its_unit():
    small, large = (build("towers", (0.0, high))[0] for high in (5.0, 100.0))
    assert usual_loss(small)(1.0, 3.0) == pytest.approx(usual_loss(large)(20.0, 60.0))
