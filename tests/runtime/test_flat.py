import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.runtime.flat import Flat, on_trees, unflatten

LEAVES = st.builds(
    lambda shape, dtype, start: (start + np.arange(np.prod(shape))).astype(dtype).reshape(shape),
    st.lists(st.integers(0, 3), max_size=3).map(tuple),
    st.sampled_from([np.float32, np.int32]),
    st.integers(0, 99),
)
TREES = st.recursive(LEAVES | st.none(), lambda inner: st.lists(inner, max_size=4))


@given(TREES, st.integers(-1, 2))
def test_a_tree_comes_back_as_it_was(tree, join):
    found = unflatten({"key": Flat.of(tree, join)})["key"]
    assert jax.tree.structure(found) == jax.tree.structure(tree)
    for leaf, truth in zip(*map(jax.tree.leaves, (found, tree)), strict=True):
        np.testing.assert_array_equal(leaf, truth, strict=True)


def test_a_jitted_function_takes_its_own_result_with_no_new_trace():
    traces = []
    tree = {"w": np.eye(2, dtype="f4"), "b": np.ones(2, "f4"), "c": np.float32(3)}

    def double(tree):
        traces.append(1)
        return Flat.of(jax.tree.map(lambda x: 2 * x, tree), join=1)

    step = jax.jit(on_trees(double))
    flat = step(step(Flat.of(tree, join=1)))
    assert (len(traces), len(flat.arrays)) == (1, 2)
    np.testing.assert_equal(jax.device_get(flat.tree()), jax.tree.map(lambda x: 4 * x, tree))
