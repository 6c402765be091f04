"""What every named method must do. A new one is found by its name in the settings."""

import inspect
import os
import pkgutil
import subprocess
import sys
from functools import cache
from importlib import import_module

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization
from jax.sharding import AxisType, PartitionSpec

from dvcos_jax import surgery
from dvcos_jax.settings.multitask import SURGERIES
from dvcos_jax.surgery import methods

EVERY_METHOD = pytest.mark.parametrize("name", SURGERIES)
WEIGHT_LOSSES = ("uncertainty", "famo", "dwa", "grad_norm")
POWER_OF_THE_SCALE = {"nash_mtl": 0, "fair_grad": -1 / 3}  # in the update; for the others it is 1
RNG = np.random.default_rng(0)
PARAMS = {"head": np.zeros(2, np.float32), "trunk": np.zeros((4, 2), np.float32)}
GRADS = {key: np.float32(RNG.normal(size=(3, *p.shape))) for key, p in PARAMS.items()}
LOSSES = np.float32([1, 2, 0.5])


@cache
def method(name):
    factory = getattr(surgery, "plain_sum" if name == "sum" else name)
    keys = [jax.random.key(0)] * ("key" in inspect.signature(factory).parameters)
    return factory(*keys, shared={"head": False, "trunk": True})


@cache
def compiled(name):
    def step(grads, state, losses):
        update, state = method(name).update(grads, state, PARAMS, losses=losses)
        return update, state, surgery.task_statistics(state)

    return jax.jit(step)


def run(name, trunk=GRADS["trunk"], state=None, losses=LOSSES):
    state = method(name).init(PARAMS) if state is None else state
    return compiled(name)(GRADS | {"trunk": np.float32(trunk)}, state, losses)


def test_the_modules_the_exports_and_the_setting_name_the_same_methods():
    factories = {
        name
        for found in pkgutil.iter_modules(methods.__path__)
        for name, value in vars(import_module(f"{methods.__name__}.{found.name}")).items()
        if inspect.isfunction(value) and value.__module__.startswith(methods.__name__)
        if "shared" in inspect.signature(value).parameters
    }
    exported = {
        name
        for name in surgery.__all__
        if getattr(surgery, name).__module__.startswith(methods.__name__)
    }
    assert factories == exported == {"plain_sum" if name == "sum" else name for name in SURGERIES}


@EVERY_METHOD
def test_it_compiles_once_and_its_weights_are_those_of_its_update(name):
    update, state, (norms, _, weights) = run(name)
    run(name, state=state)
    assert compiled(name)._cache_size() == 1
    rows = GRADS["trunk"].reshape(3, -1)
    np.testing.assert_allclose(norms, np.linalg.norm(rows, axis=1), rtol=1e-5)
    nearest, *_ = np.linalg.lstsq(rows.T, np.ravel(update["trunk"]))
    np.testing.assert_allclose(weights, nearest, atol=1e-5)
    on_head = weights if name in WEIGHT_LOSSES else np.ones(3)
    np.testing.assert_allclose(update["head"], np.asarray(on_head) @ GRADS["head"], rtol=1e-5)


@EVERY_METHOD
def test_zero_parallel_and_opposite_gradients_leave_it_finite(name):
    a, b, _ = GRADS["trunk"]
    state = None
    for trunk in ([0 * a] * 3, [a, 0 * a, b], [a, 2 * a, b], [a, -a, b], [a, -3 * a, 0 * a]):
        update, state, _ = run(name, trunk, state)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((update, state)))
        assert np.abs(update["trunk"]).max() <= 30 * np.abs(trunk).max()


@EVERY_METHOD
def test_gradients_of_any_size_give_the_scaled_result(name):
    truth = run(name)[0]["trunk"]
    for scale in (1e-20, 1e20):
        update, _, (norms, _, _) = run(name, GRADS["trunk"] * scale)
        found = np.float64(update["trunk"]) / scale ** POWER_OF_THE_SCALE.get(name, 1)
        np.testing.assert_allclose(found, truth, atol=1e-4)
        np.testing.assert_allclose(norms[0] / scale, np.linalg.norm(GRADS["trunk"][0]), rtol=1e-5)


@EVERY_METHOD
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_batch_that_is_not_finite_shows_and_leaves_no_trace(name, fault):
    _, before, _ = run(name)
    spoilt = np.where(np.arange(24).reshape(3, 4, 2) == 0, fault, GRADS["trunk"])
    update, after, _ = run(name, spoilt, before, LOSSES * np.float32([fault, 1, 1]))
    assert not np.isfinite(update["trunk"]).all()
    truth = run(name, state=before._replace(step=after.step))[0]
    np.testing.assert_array_equal(run(name, state=after)[0]["trunk"], truth["trunk"])


@EVERY_METHOD
def test_its_state_goes_through_flax_and_optax(name):
    tx, (_, state, _) = method(name), run(name)
    restored = serialization.from_bytes(tx.init(PARAMS), serialization.to_bytes(state))
    mapped = optax.tree_utils.tree_map_params(tx, jnp.zeros_like, state)
    truth = run(name, state=state)[0]["trunk"]
    for other in (restored, mapped):
        assert jax.tree.structure(other) == jax.tree.structure(state)
        np.testing.assert_array_equal(run(name, state=jax.device_put(other))[0]["trunk"], truth)


@EVERY_METHOD
@pytest.mark.slow
def test_it_lowers_for_accelerators_in_a_chain_in_a_scan(name, usual_promotion):
    tx = optax.chain(method(name), optax.adamw(0.1))

    def step(state, _):
        return tx.update(GRADS, state, PARAMS, losses=LOSSES)[::-1]

    steps = jax.jit(lambda state: jax.lax.scan(step, state, length=3))
    assert jax.export.export(steps, platforms=["cuda", "tpu"])(tx.init(PARAMS)).mlir_module()


@pytest.mark.slow
def test_four_devices_give_the_result_of_one():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    subprocess.run([sys.executable, __file__], env=os.environ | flags, check=True)


def on_four_devices():
    def loss(params, x):
        return jnp.sin((x[:, :, None] * params["trunk"]).sum(axis=(1, 2))).mean()

    batches = list(np.float32(RNG.normal(size=(3, 8, 4))))
    gradients = jax.jit(surgery.stacked_value_and_grad([loss] * 3, micro_batches=2))
    truths = {name: run(name)[0]["trunk"] for name in SURGERIES}
    true_grads = gradients(PARAMS, batches)[1]["trunk"]
    for kind, names in ((AxisType.Explicit, SURGERIES), (AxisType.Auto, ["pcgrad", "grad_drop"])):
        with jax.set_mesh(jax.make_mesh((4,), ("d",), axis_types=(kind,))):
            grads = GRADS | {"trunk": jax.device_put(GRADS["trunk"], PartitionSpec(None, "d"))}
            for name in names:
                update, *_ = compiled(name)(grads, method(name).init(PARAMS), LOSSES)
                np.testing.assert_allclose(update["trunk"], truths[name], atol=1e-5, err_msg=name)
                assert update["trunk"].addressable_shards[0].data.shape == (1, 2)
            found = gradients(PARAMS, jax.device_put(batches, PartitionSpec("d")))[1]["trunk"]
            np.testing.assert_allclose(found, true_grads, atol=1e-5)


if __name__ == "__main__":
    on_four_devices()
