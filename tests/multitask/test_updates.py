from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dvcos_jax.multitask.optimizer import ADAM, Params, TrainingState, update
from dvcos_jax.settings.multitask import settings_from


@pytest.mark.parametrize("schedule", ["annealed", "sequential"])
def test_a_waiting_head_stands_still_and_keeps_its_moments(schedule):
    settings = settings_from("cpu", {"schedule": schedule, "frozen": True, "clip": None})
    params = Params(None, (jnp.ones((2, 2)), jnp.ones((2, 2))))
    step = jax.jit(partial(update, settings, None, None))

    def trained(state, task, steps):
        gradient = jnp.array([[[3.0, 0.0], [0.0, 0.0]]])
        stack = Params(None, tuple(gradient * float(task == head) for head in (0, 1)))
        for _ in range(steps):
            state, *_ = step(state, stack, 1.0)
        return state

    state = trained(trained(TrainingState(params, ADAM.init(params), None), 0, 1), 1, 50)
    # One step of AdamW moves a weight by the rate, and decays them all by the rate times 0.01.
    once = [[1 - 1e-3 - 1e-5, 1 - 1e-5], [1 - 1e-5, 1 - 1e-5]]
    np.testing.assert_allclose(state.params.heads[0], once, atol=1e-6)
    np.testing.assert_allclose(state.optimizer.mu.heads[0][0, 0], 0.1 * 3, rtol=1e-4)
    np.testing.assert_allclose(state.optimizer.nu.heads[0][0, 0], 0.001 * 9, rtol=1e-4)
    assert state.params.heads[1][0, 0] < 0.97
