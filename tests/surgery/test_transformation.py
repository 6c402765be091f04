import pickle
import subprocess
import sys

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from dvcos_jax import surgery
from dvcos_jax.surgery import from_rule, pcgrad, task_statistics

KEY = jax.random.key(0)
PARAMS = {
    "trunk": {"a": np.zeros((), np.float32), "b": np.zeros((1, 1), np.float32)},
    "head": np.zeros(2, np.float32),
}
GRADS = {
    "trunk": {"a": np.float32([1, -1]), "b": np.float32([[[0]], [[1]]])},
    "head": np.float32([[7, 1], [-7, 2]]),
}
MASK = {"trunk": True, "head": False}
EVERY_METHOD = pytest.mark.parametrize(
    "method",
    [lambda **k: pcgrad(KEY, **k), surgery.plain_sum, surgery.mgda, surgery.cagrad, surgery.upgrad],
    ids=["pcgrad", "sum", "mgda", "cagrad", "upgrad"],
)


def flat(tree):
    return np.concatenate([np.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize(
    "mask",
    [
        MASK,
        {"trunk": {"a": True, "b": np.True_}, "head": False},
        lambda params: jax.tree.map(lambda p: p.ndim != 1, params),
    ],
)
def test_only_shared_parameters_are_projected_and_they_are_projected_together(mask):
    tx = optax.chain(pcgrad(KEY, shared=mask), optax.sgd(1.0))
    updates, state = jax.jit(tx.update)(GRADS, tx.init(PARAMS))
    np.testing.assert_allclose(-flat(updates), [0, 3, 0.5, 1.5])
    norms, cosines, weights = task_statistics(state)
    np.testing.assert_allclose(norms, [1, 2**0.5])
    np.testing.assert_allclose(cosines, [[1, -(0.5**0.5)], [-(0.5**0.5), 1]], rtol=1e-6)
    np.testing.assert_allclose(weights, [2, 1.5])


@EVERY_METHOD
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.slow
def test_sixteen_bit_gradients_keep_their_type_and_add_up_in_float32(method, dtype):
    rows = np.tile(np.array([[256, 0], [-256, 256]], dtype), 2000)
    tx = method()
    update, state = jax.jit(tx.update)(rows, tx.init(rows[0]))
    exact, _ = jax.jit(tx.update)(rows.astype(np.float32), tx.init(rows[0]))
    assert update.dtype == dtype
    np.testing.assert_allclose(flat(update), exact, rtol=2**-8)
    np.testing.assert_allclose(task_statistics(state).norms, 256 * np.sqrt([2000, 4000]), rtol=1e-6)


def test_more_tasks_than_the_state_has_room_for():
    rows, tx = np.eye(40, dtype=np.float32), pcgrad(KEY)
    update, state = jax.jit(tx.update)(rows, tx.init(rows[0]))
    np.testing.assert_array_equal(update, np.ones(40))
    np.testing.assert_array_equal(task_statistics(state).cosines, rows)
    assert pcgrad(KEY, num_tasks=40).init(rows[0]).cosines.shape == (40, 40)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("leaves", [1, 8])
@pytest.mark.slow
def test_pcgrad_makes_no_copy_of_the_stacked_gradients(dtype, leaves):
    params = [jax.ShapeDtypeStruct((4096 // leaves, 1024), dtype)] * leaves
    grads = [jax.ShapeDtypeStruct((3, *p.shape), dtype) for p in params]
    tx = pcgrad(KEY)
    compiled = jax.jit(tx.update).lower(grads, jax.eval_shape(tx.init, params)).compile()
    memory = compiled.memory_analysis()
    assert memory.temp_size_in_bytes < 0.05 * memory.argument_size_in_bytes


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("columns", [1 << 15, 100_003])
def test_the_gram_matrix_of_a_large_leaf(dtype, columns):
    rows = np.random.default_rng(0).normal(0.3, size=(3, columns)).astype(dtype)
    tx = from_rule(lambda gram, key, state: (gram[0], gram), state=np.zeros((3, 3), np.float32))
    _, state = jax.jit(tx.update)(rows, tx.init(rows[0]))
    exact = rows.astype(float)
    np.testing.assert_allclose(state.rule_state, exact @ exact.T, rtol=2e-5)


def test_a_rule_gets_a_new_key_each_step_and_carries_its_state():
    def rule(gram, key, total):
        weights = jax.random.uniform(key, (len(gram),))
        return weights, total + weights

    tx, rows = from_rule(rule, KEY, state=np.zeros(2, np.float32)), np.eye(2, dtype=np.float32)
    step = jax.jit(tx.update, donate_argnums=1)
    first, state = step(rows, tx.init(rows[0]))
    resumed = pickle.loads(pickle.dumps(jax.tree.map(np.array, state)))
    second, state = step(rows, state)
    assert not np.allclose(first, second)
    np.testing.assert_allclose(state.rule_state, first + second)
    np.testing.assert_array_equal(step(rows, resumed)[0], second)
    np.testing.assert_array_equal(step(rows, tx.init(rows[0]))[0], first)


def test_a_rule_gets_only_what_it_asks_for():
    rows, zeros = np.eye(2, dtype=np.float32), np.zeros(2, np.float32)

    def update(rule, **extra):
        tx = optax.chain(from_rule(rule), optax.identity())
        return tx.update(4 * rows, tx.init(zeros), **extra)[0].tolist()

    assert update(lambda g, k, s, losses: (losses, s), losses=[1, 2], other=0) == [4, 8]
    assert update(lambda g, k, s, scale: (g[0] * scale**2, s)) == [64, 0]
    # A released rule may have bound one of these names, or have given it to its state.
    assert update(lambda g, k, s, losses=(3, 3): (jnp.array(losses), s), losses=[1, 2]) == [12, 12]
    assert update(lambda g, k, scale: (g[0], scale), losses=[1, 2]) == [64, 0]
    with pytest.raises(ValueError, match=r"`losses` has the shape \(\).*\(2,\)"):
        update(lambda g, k, s, losses: (losses, s), losses=1.0)
    with pytest.raises(ValueError, match=r"asks for 'loss'.*may ask for losses"):
        update(lambda g, k, s, loss: (loss, s))


def test_a_users_stateful_rule_recovers_from_a_batch_that_is_not_finite():
    def balanced(gram, key, norms):
        norms = 0.9 * norms + 0.1 * jnp.sqrt(jnp.diag(gram))
        return 1 / norms, norms

    tx = optax.chain(from_rule(balanced, state=jnp.ones(2)), optax.apply_if_finite(optax.sgd(1), 3))
    rows, step = np.float32([[1, 0], [0, 11]]), jax.jit(tx.update)
    skipped, state = step(rows * np.nan, tx.init(rows[0]))
    np.testing.assert_array_equal(skipped, 0)
    np.testing.assert_allclose(step(rows, state)[0], [-1, -5.5], rtol=1e-6)


def test_one_can_differentiate_through_pcgrad():
    tx = pcgrad(KEY)

    def second(a):  # For (1, 0) and (-1, a), it is a + a / (1 + a^2).
        return tx.update(jnp.array([[1, 0], [-1, a]]), tx.init(jnp.zeros(2)))[0][1]

    np.testing.assert_allclose(jax.jit(jax.grad(second))(2.0), 1 - 3 / 25, rtol=1e-5)


def test_a_state_pickled_by_the_first_release_opens():
    shapes = pickle.loads(
        b"\x80\x02cdvcos_jax.surgery.transformation\n_Shapes\n)\x81}Vleaves\nK\x02\x85\x85sb."
    )
    tx = pcgrad(KEY)
    state = tx.init(np.zeros(2))._replace(shapes=shapes)
    np.testing.assert_array_equal(tx.update(jnp.eye(2), state)[0], 1)
    with pytest.raises(ValueError, match="not stacked"):
        tx.update(jnp.eye(3), state)


def test_old_and_new_keys_are_the_same_key():
    old, new = (pcgrad(make(7)).init(PARAMS) for make in (jax.random.PRNGKey, jax.random.key))
    np.testing.assert_array_equal(old.key_data, new.key_data)


class Net(nnx.Module):
    def __init__(self):
        self.trunk = nnx.Param(jnp.zeros(2))
        self.heads = nnx.List([nnx.Param(jnp.zeros(())), nnx.Param(jnp.zeros(()))])


@pytest.mark.parametrize(
    "mask",
    [
        {"trunk": True, "heads": False},
        jax.tree.map(lambda p: p.ndim == 1, nnx.state(Net(), nnx.Param)),
        lambda params: jax.tree.map_with_path(lambda path, _: "trunk" in str(path), params),
    ],
    ids=["dict", "state", "function"],
)
def test_inside_an_nnx_optimizer(mask):
    model = Net()
    optimizer = nnx.Optimizer(
        model, optax.chain(pcgrad(KEY, shared=mask), optax.sgd(1.0)), wrt=nnx.Param
    )
    losses = [lambda m, g, i=i: m.trunk[...] @ g + 3 * m.heads[i][...] for i in range(2)]
    traces = []

    @nnx.jit
    def step(model, optimizer):
        traces.append(1)
        _, grads = surgery.stacked_value_and_grad(losses)(
            model, list(np.float32([[1, 0], [-1, 1]]))
        )
        optimizer.update(model, grads)

    step(model, optimizer)
    step(model, optimizer)
    np.testing.assert_allclose(flat(model), [-6, -6, -1, -3])
    np.testing.assert_allclose(task_statistics(optimizer).norms, [1, 2**0.5])
    assert len(traces) == 1


@EVERY_METHOD
def test_unstacked_gradients_are_refused_even_when_their_first_axes_agree(method):
    params, tx = {"w": np.ones((3, 3), np.float32), "b": np.ones(3, np.float32)}, method()
    with pytest.raises(ValueError, match=r"not stacked.*'b'.*\(3,\).*\(tasks, 3\).*first in"):
        jax.jit(tx.update)(params, tx.init(params))


@pytest.mark.parametrize(
    ("tx", "grads", "message"),
    [
        (pcgrad(KEY), [PARAMS, PARAMS], "6 leaves"),
        (
            pcgrad(KEY),
            GRADS | {"head": np.ones((3, 2), np.float32)},
            r"'trunk.a'.*\(3\), not \(2,\)",
        ),
        (pcgrad(KEY), GRADS | {"head": np.ones((2, 2), np.int32)}, "'head' are int32"),
        (pcgrad(KEY, num_tasks=3), GRADS, r"\(3, 2\), not \(2, 2\)"),
        (pcgrad(KEY, shared={"trunk": True}), GRADS, "nothing of 'head'"),
        (pcgrad(KEY, shared=MASK | {"tail": True}), GRADS, "names 'tail'"),
        (pcgrad(KEY, shared=MASK | {"head": "no"}), GRADS, "'no' at 'head'"),
        (surgery.famo(), GRADS, r"needs one loss for each task.*losses=\.\.\."),
        (surgery.grad_vac(KEY, num_tasks=1), GRADS, r"\(1, 2\), not \(2, 2\)"),
        (surgery.from_elementwise_rule(lambda stack, key: stack), GRADS, "parameter's shape"),
        (from_rule(lambda gram, key, state: gram[0]), GRADS, r"\(weights, state\)"),
        (from_rule(lambda gram, key, state: (gram, state)), GRADS, r"\(2, 2\).*\(2,\)"),
    ],
)
def test_misuse_is_named(tx, grads, message):
    with pytest.raises(ValueError, match=message):
        tx.update(grads, tx.init(PARAMS))


@pytest.mark.parametrize(
    "call",
    [
        lambda: pcgrad(0),
        lambda: pcgrad(None),
        lambda: pcgrad(KEY, num_tasks=0),
        lambda: surgery.cagrad(-1),
        lambda: surgery.grad_drop(None),
        lambda: surgery.fair_grad(0),
        lambda: surgery.dwa(period=0),
        lambda: task_statistics(optax.adam(1).init(PARAMS)),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(ValueError, match=r"key\(0\)|at least|positive|holds 0"):
        call()


def test_it_needs_only_jax_and_optax():
    heavy = "{'flax', 'sklearn', 'numba', 'tokenizers'}"
    code = f"import sys; from dvcos_jax.surgery import *; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
