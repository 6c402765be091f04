"""Each method beside TorchJD's, on random problems. `make parity` runs these."""

import jax
import numpy as np
import pytest
import torch
from torchjd import aggregation, linalg

from dvcos_jax import surgery
from dvcos_jax.surgery.methods.pcgrad import pcgrad_weights

TASKS = pytest.mark.parametrize("tasks", range(2, 9))
# TorchJD's default regularises UPGrad, so here it is set to be exact.
PAIRS = {
    "sum": (surgery.plain_sum(), aggregation.Sum(), 1e-4),
    "cagrad": (surgery.cagrad(0.5), aggregation.CAGrad(c=0.5), 1e-4),
    "upgrad": (
        surgery.upgrad(),
        aggregation.UPGrad(projector=linalg.QuadprogProjector(reg_eps=1e-12)),
        1e-4,
    ),
}


def problems(tasks):
    rng = np.random.default_rng(tasks)
    for _ in range(10):
        rows = rng.normal(size=(tasks, 30)) + np.outer(rng.normal(size=tasks), rng.normal(size=30))
        yield np.float32(rows / 30**0.5)


@TASKS
@pytest.mark.parametrize("name", PAIRS)
def test_a_method_without_chance(name, tasks):
    ours, theirs, tolerance = PAIRS[name]
    update = jax.jit(ours.update)
    for rows in problems(tasks):
        truth = theirs(torch.tensor(rows).double()).numpy()
        np.testing.assert_allclose(update(rows, ours.init(rows[0]))[0], truth, atol=tolerance)


@TASKS
def test_mgda_within_the_tolerance_of_their_solver(tasks):
    """Frank-Wolfe stops short, at a `d` with `|d - exact|^2 <= |d|^2 - min_i g_i . d`."""
    ours, theirs = surgery.mgda(), aggregation.MGDA(epsilon=1e-12, max_iters=1000)
    update = jax.jit(ours.update)
    for rows in problems(tasks):
        found = np.float64(update(rows, ours.init(rows[0]))[0])
        near = theirs(torch.tensor(rows).double()).numpy()
        gap = max(near @ near - (rows @ near).min(), 0)
        assert np.linalg.norm(found - near) <= gap**0.5 + 1e-4
        assert found @ found - (rows @ found).min() < 1e-5  # ours has all but no gap


@TASKS
def test_pcgrad_under_the_same_order(tasks):
    for seed, rows in enumerate(problems(tasks)):
        torch.manual_seed(seed)
        orders = np.array([torch.randperm(tasks).tolist() for _ in rows])
        torch.manual_seed(seed)
        truth = aggregation.PCGrad()(torch.tensor(rows).double()).numpy()
        np.testing.assert_allclose(pcgrad_weights(rows @ rows.T, orders) @ rows, truth, atol=1e-4)
