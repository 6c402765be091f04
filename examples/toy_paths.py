"""Draws the path of each method on two tasks in a plane: python examples/toy_paths.py [FILE]

Each loss is a long, narrow bowl, and the second is five times as steep. Every point of the dashed
curve is a compromise that neither task can improve on without harming the other.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

from dvcos_jax import surgery

CENTRES = np.array([[-1, 0], [1, 0]], np.float32)
CURVATURES = np.array([[[1, 0.6], [0.6, 1]], [[5, -3], [-3, 5]]], np.float32)
STARTS = np.array([[-2, 1.2], [0, 1.5], [2, 0.6], [-1, -1.8]], np.float32)
METHODS = {
    "Plain sum": surgery.plain_sum(),
    "PCGrad": surgery.pcgrad(jax.random.key(0)),
    "MGDA": surgery.mgda(),
    "CAGrad": surgery.cagrad(0.5),
    "UPGrad": surgery.upgrad(),
}


def losses(point: jax.Array) -> jax.Array:
    """Returns the two tasks' losses at a point of the plane."""
    offsets = point[None, :] - CENTRES
    return jnp.einsum("ti,tij,tj->t", offsets, CURVATURES, offsets) / 2


def paths(method: optax.GradientTransformation) -> np.ndarray:
    """Returns the points that the method visits from each start, as `[starts, steps, 2]`."""
    tx = optax.chain(method, optax.sgd(0.01))

    def step(carry: tuple[jax.Array, optax.OptState], _: None) -> tuple[tuple, jax.Array]:
        point, state = carry
        # A Jacobian is already the tasks' gradients, stacked.
        update, state = tx.update(jax.jacobian(losses)(point), state)
        return (point + update, state), point

    def path_from(start: jax.Array) -> jax.Array:
        return jax.lax.scan(step, (start, tx.init(start)), length=2000)[1]

    return np.asarray(jax.vmap(path_from)(jnp.asarray(STARTS)))


def best_compromise(share: float) -> np.ndarray:
    """Returns the point that minimises `share * first_loss + (1 - share) * second_loss`."""
    weighted = np.array([share, 1 - share])[:, None, None] * CURVATURES
    return np.linalg.solve(weighted.sum(axis=0), np.einsum("tij,tj->i", weighted, CENTRES))


front = np.array([best_compromise(share) for share in np.linspace(0, 1, 1000)])
travelled = {name: paths(method) for name, method in METHODS.items()}
grid = np.stack(np.meshgrid(np.linspace(-2.3, 2.3, 80), np.linspace(-2, 1.8, 80)), axis=-1)
heights = np.asarray(jax.vmap(jax.vmap(losses))(jnp.asarray(grid)))

figure = Figure(figsize=(16, 3.4), layout="constrained")
for axes, name in zip(figure.subplots(1, 5, sharey=True, squeeze=False)[0], METHODS, strict=True):
    for task, colour in enumerate(("tab:blue", "tab:orange")):
        axes.contour(*grid.T, heights.T[task], [0.2, 0.8, 2, 4], colors=colour, alpha=0.35)
        axes.plot(*CENTRES[task], "*", color=colour, markersize=12, label=f"Task {task + 1}'s best")
    axes.plot(*front.T, "--", color="grey", label="Best compromises")
    axes.plot(*travelled[name].T, color="black", linewidth=1.2)
    axes.plot(*STARTS.T, "o", color="black", markerfacecolor="white", label="Start")
    axes.plot(*travelled[name][:, -1].T, "o", color="tab:red", label="End")
    axes.set(title=name, aspect="equal")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "toy_paths.png")
