"""Each method against its definition, worked out in float64 on the gradients themselves."""

import itertools
from functools import cache

import jax
import numpy as np
import pytest
from scipy import optimize, special

from dvcos_jax import surgery
from dvcos_jax.surgery.methods.pcgrad import pcgrad_weights

METHODS = {
    "pcgrad": surgery.pcgrad(jax.random.key(0)),
    "sum": surgery.plain_sum(),
    "mgda": surgery.mgda(),
    "cagrad": surgery.cagrad(0.5),
    "upgrad": surgery.upgrad(),
}
LATER = {
    name: getattr(surgery, name)()
    for name in ("aligned_mtl", "config", "dual_proj", "fair_grad", "imtl_g")
} | {"nash_mtl": surgery.nash_mtl(None), "grad_vac": surgery.grad_vac(jax.random.key(0), 0.5)}


@cache
def compiled(name):
    return jax.jit((METHODS | LATER)[name].update)


def combine(name, rows):
    rows = np.asarray(rows, np.float32)
    return np.asarray(compiled(name)(rows, (METHODS | LATER)[name].init(rows[0]))[0])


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
@pytest.mark.parametrize("scale", [1e-30, 1e-20, 1e-15, 1, 1e15, 1e20, 1e30])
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


def test_a_tiny_gradient_still_turns_a_large_one():
    np.testing.assert_allclose(combine("pcgrad", [[1e-25, 0], [-1, 1]]), [0, 1], atol=1e-6)


def aligned(rows):
    left, singular, right = np.linalg.svd(rows, full_matrices=False)
    return singular.min() * (left @ right).mean(axis=0)


def conflict_free(rows):
    direction = np.linalg.pinv(rows / np.linalg.norm(rows, axis=1, keepdims=True)).sum(axis=1)
    return (rows @ direction).sum() * direction / (direction @ direction)


def impartial(rows):
    """This is equation 2 of the paper."""
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    gaps, unit_gaps = rows[0] - rows[1:], units[0] - units[1:]
    others = rows[0] @ unit_gaps.T @ np.linalg.inv(gaps @ unit_gaps.T)
    return np.append(1 - others.sum(), others) @ rows


def projected_mean(rows):
    return rows.mean(axis=0) + optimize.nnls(rows.T, -rows.mean(axis=0))[0] @ rows


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("aligned_mtl", aligned),
        ("config", conflict_free),
        ("imtl_g", impartial),
        ("dual_proj", projected_mean),
    ],
)
def test_a_method_with_a_closed_form(name, definition):
    for rows in problems(sizes=(4,), width=20):
        assert_near(combine(name, rows), definition(rows), rows)


@pytest.mark.parametrize(("name", "alpha"), [("nash_mtl", 1), ("fair_grad", 2)])
def test_the_fair_methods_solve_their_equation(name, alpha):
    for rows in problems(sizes=(5,), width=8, spread=3):
        rows = np.float32(rows)
        _, state = compiled(name)(rows, LATER[name].init(rows[0]))
        weights, rows = np.float64(surgery.task_statistics(state).weights), np.float64(rows)
        units = np.linalg.norm(rows, axis=1) * np.linalg.norm(weights @ rows)
        error = (rows @ (weights @ rows) - weights ** (-1 / alpha)) / units
        assert np.abs(error).max() < 1e-3


def test_grad_vac_turns_two_gradients_to_their_usual_cosine():
    tx = LATER["grad_vac"]
    _, state = compiled("grad_vac")(np.float32([[1, 0], [2, 0]]), tx.init(np.zeros(2)))
    update, _ = compiled("grad_vac")(np.float32([[1, 0], [0, 2]]), state)
    # The target is now one half, so each gains the tangent of 30 degrees of its own length.
    np.testing.assert_allclose(update, [1 + 2 / 3**0.5, 2 + 1 / 3**0.5], rtol=1e-5)


def test_grad_drop_keeps_each_sign_in_proportion_to_its_size():
    rows, tx = np.tile(np.float32([[1], [2], [-1]]), 40_000), surgery.grad_drop(jax.random.key(0))
    first, state = jax.jit(tx.update)(rows, tx.init(rows[0]))
    second, _ = jax.jit(tx.update)(rows, state)
    assert set(first.tolist()) == {3, -1}
    first, second = np.array([first, second]) > 0
    shares = [first.mean(), (first & second).mean(), (first[1:] & first[:-1]).mean()]
    np.testing.assert_allclose(shares, [3 / 4, 9 / 16, 9 / 16], atol=0.01)


def test_an_elementwise_rule_reports_the_weights_of_its_update():
    tx = surgery.from_elementwise_rule(lambda stack, key: 2 * stack[0] - stack[2])
    rows = np.float32(next(problems()))
    _, state = jax.jit(tx.update)(rows, tx.init(rows[0]))
    np.testing.assert_allclose(surgery.task_statistics(state).weights, [2, 0, -1], atol=1e-4)


def weights_over(tx, **inputs):
    """Each step's weights. They apply to unshared parameters too, so the update shows them."""

    def step(state, extra):
        rows = {"own": np.eye(2, dtype=np.float32), "trunk": np.float32([[1, 0], [0, 4]])}
        update, state = tx.update(rows, state, **extra)
        return state, update["own"]

    state = tx.init({"own": np.zeros(2), "trunk": np.zeros(2)})
    return np.asarray(jax.lax.scan(step, state, jax.tree.map(np.float32, inputs))[1])


TRUNK = {"shared": {"own": False, "trunk": True}}


def test_random_weights_are_a_softmax_of_normal_numbers():
    weights = weights_over(surgery.random_weights(jax.random.key(0)), losses=np.ones((4000, 2)))
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_allclose(np.log(weights[:, 0] / weights[:, 1]).var(), 2, rtol=0.1)


def test_uncertainty_settles_where_its_own_loss_is_least():
    weights = weights_over(surgery.uncertainty(**TRUNK), losses=np.tile([0.25, 5], (600, 1)))
    np.testing.assert_allclose(weights[-1], [2, 0.1], rtol=1e-2)


def test_dwa_compares_the_last_two_periods():
    losses = np.array([[3, 1], [1, 1], [1, 1], [1, 1], [9, 9], [9, 9]])
    weights = weights_over(surgery.dwa(period=2, **TRUNK), losses=losses)
    np.testing.assert_allclose(weights[:4], 1)
    np.testing.assert_allclose(weights[4:], [2 * special.softmax([0.25, 0.5])] * 2, rtol=1e-6)


def test_grad_norm_settles_where_the_weighted_norms_follow_the_losses():
    losses = np.array([[2, 2], *[[2, 0.5]] * 800])
    weights = weights_over(surgery.grad_norm(1.0, 0.005, **TRUNK), losses=losses)
    # The first task has four times as much left to learn, and a quarter of the gradient.
    np.testing.assert_allclose(weights[-100:].mean(axis=0), [32 / 17, 2 / 17], atol=0.02)


def test_famo_turns_to_the_task_whose_own_batch_improved_least():
    inputs = {"losses": np.tile([1, 2], (2, 1)), "revisited_losses": np.tile([0.9, 1], (2, 1))}
    weights = weights_over(surgery.famo(0.1, **TRUNK), **inputs)
    odds = 2 * np.exp([0, 0.2])  # Adam's first step moves each logit by its rate.
    np.testing.assert_allclose(weights[:, 0], odds / (1 + odds), rtol=1e-5)
