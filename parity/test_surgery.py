"""Each method beside TorchJD's, on random problems. `make parity` runs these."""

import jax
import numpy as np
import pytest
import torch
from torchjd import aggregation, linalg, scalarization

from dvcos_jax import surgery
from dvcos_jax.surgery.methods.pcgrad import pcgrad_weights
from dvcos_jax.surgery.methods.relatives import grad_vac_weights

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
    "dual_proj": (
        surgery.dual_proj(),
        aggregation.DualProj(projector=linalg.QuadprogProjector(reg_eps=1e-12)),
        1e-4,
    ),
    "aligned_mtl": (surgery.aligned_mtl(), aggregation.AlignedMTL(), 1e-4),
    "config": (surgery.config(), aggregation.ConFIG(), 1e-4),
    "imtl_g": (surgery.imtl_g(), aggregation.IMTLG(), 1e-4),
    "fair_grad": (surgery.fair_grad(2.0), aggregation.FairGrad(2.0), 1e-3),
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


@pytest.mark.filterwarnings("ignore")  # Their solver warns of its own accuracy.
def test_nash_mtl_within_the_tolerance_of_their_solver():
    ours = surgery.nash_mtl()
    for rows in problems(3):
        truth = aggregation.NashMTL(3, optim_niter=200)(torch.tensor(rows)).numpy()
        np.testing.assert_allclose(ours.update(rows, ours.init(rows[0]))[0], truth, atol=5e-3)


@TASKS
def test_grad_vac_under_the_same_order(tasks):
    theirs, targets = aggregation.GradVac(beta=0.3), np.zeros((tasks, tasks), np.float32)
    for seed, rows in enumerate(problems(tasks)):
        torch.manual_seed(seed)
        orders = [
            [i, *np.delete(np.arange(tasks), i)[torch.randperm(tasks - 1).tolist()]]
            for i in range(tasks)
        ]
        torch.manual_seed(seed)
        truth = theirs(torch.tensor(rows).double()).numpy()
        weights, met = grad_vac_weights(rows @ rows.T, targets, np.array(orders))
        targets = 0.7 * targets + 0.3 * met
        np.testing.assert_allclose(weights @ rows, truth, atol=1e-4)


def test_grad_drop_has_their_mean():
    rows = np.repeat(next(problems(3)), 20_000, axis=1)
    ours = surgery.grad_drop(jax.random.key(0))
    torch.manual_seed(0)
    updates = ours.update(rows, ours.init(rows[0]))[0], aggregation.GradDrop()(torch.tensor(rows))
    np.testing.assert_allclose(*(np.asarray(u).reshape(30, -1).mean(1) for u in updates), atol=0.02)


@pytest.mark.parametrize("name", ["uncertainty", "dwa", "famo"])
def test_the_weights_of_the_losses_over_a_run(name):
    ours, theirs = {
        "uncertainty": (surgery.uncertainty(), scalarization.UW(3)),
        "dwa": (surgery.dwa(period=4), scalarization.DWA()),
        "famo": (surgery.famo(), scalarization.FAMO(3)),
    }[name]
    adam = torch.optim.Adam(theirs.parameters(), 0.025) if name == "uncertainty" else None
    update, state, revisited = jax.jit(ours.update), ours.init(np.zeros(3)), np.ones(3)
    run = np.float32(np.random.default_rng(0).lognormal(size=(40, 2, 3)))
    for step, (before, after) in enumerate(run, 1):
        weights, state = update(np.eye(3), state, losses=before, revisited_losses=revisited)
        revisited = after
        losses = torch.tensor(before, requires_grad=True)
        theirs(losses).backward()
        np.testing.assert_allclose(weights, losses.grad, rtol=1e-3)
        if adam:
            adam.step()
            adam.zero_grad()
        elif name == "famo":
            theirs.update(torch.tensor(after))
        elif step % 4 == 0:
            theirs.step()
