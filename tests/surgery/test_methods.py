"""Each method against its definition, worked out in float64 on the gradients themselves."""

import itertools
from functools import cache

import jax
import numpy as np
import pytest
from scipy import optimize

from dvcos_jax import surgery
from dvcos_jax.surgery.methods.pcgrad import pcgrad_weights

METHODS = {
    "pcgrad": surgery.pcgrad(jax.random.key(0)),
    "sum": surgery.plain_sum(),
    "mgda": surgery.mgda(),
    "cagrad": surgery.cagrad(0.5),
    "upgrad": surgery.upgrad(),
}


@cache
def compiled(name):
    return jax.jit(METHODS[name].update)


def combine(name, rows):
    rows = np.asarray(rows, np.float32)
    return np.asarray(compiled(name)(rows, METHODS[name].init(rows[0]))[0])


def problems(sizes=(3, 8), width=10, spread=1.0, count=25):
    """Gradients with a common part of either sign, so that some agree and some conflict."""
    rng = np.random.default_rng(0)
    for tasks in sizes * count:
        rows = rng.normal(size=(tasks, width)) + np.outer(
            rng.normal(size=tasks), rng.normal(size=width)
        )
        yield rows * np.exp(spread * rng.normal(size=(tasks, 1)))


def literal_pcgrad(rows, orders):
    total = 0
    for i, order in enumerate(orders):
        p = rows[i]
        for j in order:
            if j != i and p @ rows[j] < 0:
                p = p - (p @ rows[j]) / (rows[j] @ rows[j]) * rows[j]
        total = total + p
    return total


def on_the_simplex(value, size):
    sums_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1}
    options = {"ftol": 1e-15, "maxiter": 1000}
    start, bounds = np.full(size, 1 / size), [(0, 1)] * size
    return optimize.minimize(
        value, start, jac="3-point", bounds=bounds, constraints=sums_to_one, options=options
    ).x


def assert_near(found, truth, rows, tolerance=1e-4):
    assert np.linalg.norm(found - truth) <= tolerance * np.linalg.norm(rows, axis=1).mean()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pcgrad", (0.5, 1.5)),
        ("sum", (0, 1)),
        ("mgda", (0.2, 0.4)),
        ("cagrad", (0.25, 0.5)),
        ("upgrad", (0.25, 0.75)),
    ],
)
@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
def test_the_worked_example_at_any_scale(name, expected, scale):
    found = combine(name, scale * np.array([[1, 0], [-1, 1]]))
    np.testing.assert_allclose(found / scale, expected, atol=1e-5)


def test_pcgrad_is_the_papers_loop_under_any_order():
    rng = np.random.default_rng(1)
    for rows in problems():
        orders = np.array([rng.permutation(len(rows)) for _ in rows], np.int32)
        weights = np.asarray(pcgrad_weights(np.float32(rows @ rows.T), orders))
        assert_near(weights @ rows, literal_pcgrad(rows, orders), rows)


def test_pcgrad_draws_a_new_order_for_each_task_and_step():
    rows = np.array([[1, 0, 0.1], [-0.5, 0.8, 0.2], [-0.4, -0.9, 0.3]], np.float32)
    each = [itertools.permutations({0, 1, 2} - {i}) for i in range(3)]
    possible = np.array([literal_pcgrad(rows, orders) for orders in itertools.product(*each)])
    state, seen = METHODS["pcgrad"].init(rows[0]), set()
    for _ in range(80):
        update, state = compiled("pcgrad")(rows, state)
        distances = np.abs(possible - np.asarray(update)).max(axis=1)
        assert distances.min() < 1e-5
        seen.add(distances.argmin())
    assert len(seen) == 8


@pytest.mark.parametrize("width", [2, 10])
@pytest.mark.slow
def test_mgda_is_the_shortest_convex_combination(width):
    for rows in problems(width=width):
        weights = on_the_simplex(
            lambda w, rows=rows: np.sum((w @ rows) ** 2) / np.sum(rows**2), len(rows)
        )
        assert_near(combine("mgda", rows), weights @ rows, rows)


@pytest.mark.parametrize("spread", [1, 5])
def test_upgrad_is_the_mean_projection_onto_the_dual_cone(spread):
    for rows in problems(spread=spread):
        units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        truth = np.mean([g + optimize.nnls(units.T, -g)[0] @ units for g in rows], axis=0)
        assert_near(combine("upgrad", rows), truth, rows)


@pytest.mark.parametrize("width", [2, 10])
@pytest.mark.slow
def test_cagrad_is_the_papers_dual_solution(width):
    for rows in problems(width=width):
        rows = rows / np.linalg.norm(rows)
        mean = rows.mean(axis=0)
        radius = 0.5 * np.linalg.norm(mean)

        def dual(w, rows=rows, mean=mean, radius=radius):
            return w @ rows @ mean + radius * np.linalg.norm(w @ rows)

        worst = on_the_simplex(dual, len(rows)) @ rows
        if np.linalg.norm(worst) > 1e-6:  # or the paper's formula has no direction
            truth = mean + radius * worst / np.linalg.norm(worst)
            assert_near(combine("cagrad", rows), truth, rows, 1e-3 if width == 2 else 1e-4)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[0, 0], [0, 0]], {"pcgrad": 0, "sum": 0, "mgda": 0, "cagrad": 0, "upgrad": 0}),
        ([[2, 0], [0, 0]], {"pcgrad": 2, "sum": 2, "mgda": 0, "cagrad": 1.5, "upgrad": 1}),
        ([[1, 0], [3, 0]], {"pcgrad": 4, "sum": 4, "mgda": 1, "cagrad": 3, "upgrad": 2}),
        ([[1, 0], [1, 0]], {"pcgrad": 2, "sum": 2, "mgda": 1, "cagrad": 1.5, "upgrad": 1}),
        ([[1, 0], [-1, 0]], {"pcgrad": 0, "sum": 0, "mgda": 0, "cagrad": 0, "upgrad": 0}),
        ([[3, 0], [-1, 0]], {"pcgrad": 0, "sum": 2, "mgda": 0, "cagrad": 0.5, "upgrad": 0}),
        ([[2, 0]], {"pcgrad": 2, "sum": 2, "mgda": 2, "cagrad": 3, "upgrad": 2}),
    ],
    ids=["zero", "one zero", "parallel", "equal", "cancelling", "opposite", "one task"],
)
@pytest.mark.parametrize("name", METHODS)
def test_degenerate_gradients_give_their_closed_forms(name, rows, expected):
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])  # so that the products round
    found = combine(name, rows @ turn) @ turn.T
    np.testing.assert_allclose(found, [expected[name], 0], atol=2e-5)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
def test_dependent_gradients_of_wild_sizes_give_a_bounded_update(name):
    rng = np.random.default_rng(2)
    for rows in problems(width=2, spread=6):
        rows[rng.integers(len(rows))] = rng.choice([0, 1, -1, -3]) * rows[0]
        assert np.linalg.norm(combine(name, rows)) <= 1.5 * np.linalg.norm(rows, axis=1).sum()


@pytest.mark.parametrize("name", METHODS)
def test_a_gradient_that_is_not_finite_shows_in_the_update(name):
    assert np.isnan(combine(name, [[np.nan, 0], [-1, 1]])).any()
