"""Chooses the size of a run's micro-batches, and whether it recomputes layers, to fit in memory."""

import math
from typing import Any, NamedTuple

import jax

from dvcos_jax.bert.config import BertConfig, activation_width
from dvcos_jax.runtime import process
from dvcos_jax.runtime.devices import require_device_memory
from dvcos_jax.runtime.resources import available_memory, require_memory, total_memory
from dvcos_jax.runtime.startup import start_jax
from dvcos_jax.settings.multitask import Settings

_CPU_TOKENS, _ACCELERATOR_TOKENS = 2048, 8192
_SHARE_USED = 0.7  # of the memory; the rest is for XLA's scratch space, and for other programs


class MemoryPlan(NamedTuple):
    tokens: int  # in a micro-batch, on each device
    remat: bool


def plan_memory(
    config: BertConfig, trained: Any, tasks: int, longest: int, settings: Settings, remedy: str
) -> MemoryPlan:
    """Returns the quickest plan that fits, within what the `settings` state, or refuses the run.

    Halving the micro-batch costs less than `remat`, so it comes first. The choice rests on all the
    memory unless too little is free, so that a resumed run makes the same one.

    Args:
      config: the encoder's shape.
      trained: the weights that train. Each has Adam's two moments, a gradient for each of the
        `tasks`, and a working one.
      tasks: their number.
      longest: the tokens in the longest example.
      settings: the run's.
      remedy: ends the refusal.
    """
    on_cpu = start_jax() == "cpu"
    device = jax.local_devices()[0]
    weights = sum(array.nbytes for array in jax.tree.leaves(trained))
    for_a_token = 4 * (activation_width(config) + 3 * config.num_attention_heads * longest)
    for_a_token *= 2 if settings.adversarial else 1

    def size(plan: MemoryPlan) -> float:
        tokens = min(max(plan.tokens, longest), settings.batch_size * longest)
        layers = 2 if plan.remat else config.num_hidden_layers
        on_a_device = (4 + tasks) * weights + tokens * layers * for_a_token
        return on_a_device * (jax.local_device_count() if on_cpu else 1)

    sizes = [settings.micro_batch_tokens or (_CPU_TOKENS if on_cpu else _ACCELERATOR_TOKENS)]
    while not settings.micro_batch_tokens and sizes[-1] > longest:
        sizes.append(sizes[-1] // 2)
    plans = [MemoryPlan(tokens, remat) for remat in (settings.remat, True) for tokens in sizes]
    if on_cpu:  # The weights are there already.
        room = min(_SHARE_USED * total_memory(), available_memory() + weights)
    else:
        room = _SHARE_USED * (device.memory_stats() or {}).get("bytes_limit", math.inf)
    fitting = (plan for plan in plans if size(plan) <= room)
    plan = MemoryPlan(*process.broadcast(next(fitting, plans[-1])))
    if on_cpu:
        require_memory(size(plan) - weights, "Training", remedy)
    else:
        require_device_memory(device, size(plan), "Training", remedy)
    return plan
