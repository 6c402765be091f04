import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from dvcos_jax.surgery import stacked_value_and_grad

RNG = np.random.default_rng(0)
W = RNG.normal(size=3).astype(np.float32)
BATCHES = [
    {
        "x": RNG.normal(size=(rows, 3)).astype(np.float32),
        "y": RNG.normal(size=rows).astype(np.float32),
    }
    for rows in (8, 12)
]


def squared_error(w, batch):
    return jnp.mean((batch["x"] @ w - batch["y"]) ** 2)


@pytest.mark.parametrize("micro_batches", [1, 4, (2, 3), [1, 12]])
def test_accumulated_or_not_they_are_the_closed_form_gradients(micro_batches):
    function = stacked_value_and_grad([squared_error] * 2, micro_batches=micro_batches)
    values, grads = jax.jit(function)(W, BATCHES)
    for batch, value, grad in zip(BATCHES, values, grads, strict=True):
        errors = batch["x"] @ W - batch["y"]
        np.testing.assert_allclose(value, np.mean(errors**2), rtol=1e-5)
        np.testing.assert_allclose(grad, 2 * errors @ batch["x"] / len(errors), rtol=1e-5)


def test_each_task_and_micro_batch_has_its_own_key_and_aux():
    def loss(w, batch, key):
        noise = jax.random.normal(key, (3,))
        return w @ noise, {"noise": noise, "y": batch["y"]}

    function = stacked_value_and_grad([loss, loss], has_aux=True, micro_batches=[1, 3])
    (_, (one, three)), grads = function(W, BATCHES, jax.random.key(0))
    assert len(np.unique(np.vstack([one["noise"], three["noise"]]))) == 12
    np.testing.assert_allclose(grads, [one["noise"], three["noise"].mean(axis=0)], rtol=1e-5)
    np.testing.assert_array_equal(three["y"], BATCHES[1]["y"].reshape(3, 4))


def test_bfloat16_gradients_accumulate_in_float32():
    function = stacked_value_and_grad([lambda w, x: jnp.sum(w * x)], micro_batches=1000)
    _, grads = function(jnp.ones(1, jnp.bfloat16), [jnp.ones(1000, jnp.bfloat16)])
    assert (grads.dtype, float(grads[0, 0])) == (jnp.bfloat16, 1)


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        (squared_error, {}, "list of functions"),
        ([squared_error], {}, "list of 1"),
        ([squared_error] * 2, {"micro_batches": 0}, "at least 1"),
        ([squared_error] * 2, {"micro_batches": [2]}, "each of the 2"),
        ([squared_error] * 2, {"micro_batches": 8}, r"task 1.*\(12, 3\) at 'x'.*multiple of 8"),
    ],
)
def test_misuse_is_named(losses, options, message):
    with pytest.raises(ValueError, match=message):
        stacked_value_and_grad(losses, **options)(W, BATCHES)


class Stateful(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear = nnx.Linear(3, 3, rngs=rngs)
        self.norm = nnx.BatchNorm(3, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)


@pytest.mark.parametrize("parts", [1, 2])
def test_an_nnx_models_state_is_carried_as_by_nnx_itself(parts, usual_promotion):
    def loss(model, x):
        return (model.dropout(model.norm(model.linear(x))) ** 3).mean()

    ours, theirs, batches = Stateful(), Stateful(), [batch["x"] for batch in BATCHES]
    _, grads = nnx.jit(stacked_value_and_grad([loss] * 2, micro_batches=parts))(ours, batches)
    gradient = nnx.jit(nnx.grad(loss))
    for task, batch in enumerate(batches):
        truths = [gradient(theirs, x).linear.kernel[...] for x in np.split(batch, parts)]
        np.testing.assert_allclose(grads.linear.kernel[task], np.mean(truths, 0), atol=1e-4)
    assert np.abs(theirs.norm.mean[...]).max() > 0.01
    np.testing.assert_allclose(ours.norm.mean[...], theirs.norm.mean[...], atol=1e-6)
    assert ours.dropout.rngs.count[...] == theirs.dropout.rngs.count[...] == 2 * parts
