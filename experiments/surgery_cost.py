"""Times what each method adds to a step of MiniLM on three tasks. Use an idle machine.

Every method needs the same three gradients, so those are timed once. A method's own time is the
rest of the step: the surgery, the clipping, AdamW, and for FAMO a second forward pass.
"""

from dvcos_jax.runtime.process import keep_freed_memory

if __name__ == "__main__":
    # The command does this too. It must come before any import that starts a thread.
    keep_freed_memory()

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import jax
import jax.numpy as jnp
from absl import flags

from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.multitask import benchmark_tasks
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.objective import TaskLoss
from dvcos_jax.multitask.run import init_model, load_data
from dvcos_jax.multitask.step import TrainStep
from dvcos_jax.settings.multitask import SURGERIES, Settings, settings_from
from experiments.shared import options
from experiments.shared.multitask_runs import sampled
from experiments.shared.results import record
from experiments.shared.timing import seconds

_SIZES = {f"{task} {part}": 256 for task in ("sst", "quora", "sts") for part in ("train", "dev")}
_ROUNDS = 5


def main(_: list[str]) -> None:
    settings = settings_from("cpu", {"surgery": "pcgrad"} | options.settings())
    tasks = check_tasks([sampled(task, _SIZES) for task in benchmark_tasks()], settings.pairs)
    params, backbone = init_model(tasks, settings, open_encoder(settings.encoder, for_heads=True))
    streams = load_data(tasks, settings, params, backbone)[0]
    objectives = [TaskLoss(task.spec) for task in tasks]
    batches = {source.task: list(stream.micro_batches(0)) for source, stream in streams.items()}
    shared = TrainStep(objectives, settings, base=backbone.base)

    placed = shared.place(shared.init(params)).params

    def gradients() -> None:
        shared.accumulate(placed, batches, 0, len(tasks))
        jax.block_until_ready(shared.sums)

    def rest_of_step(method: str) -> float:
        step = TrainStep(objectives, replace(settings, surgery=method), base=backbone.base)
        state = step.place(step.init(jax.tree.map(jnp.copy, params)))

        def finish(sums: object) -> None:
            nonlocal state
            state, *_ = jax.block_until_ready(step.update(state, sums, 0.1))
            if state.revisited_losses is not None:
                step.revisit(state.params, batches, 0).block_until_ready()

        # The first two calls may compile.
        copies = (jax.tree.map(jnp.copy, shared.sums) for _ in range(2 + _ROUNDS))
        times = [seconds(partial(finish, jax.block_until_ready(sums))) for sums in copies]
        print(f"{method}: {1000 * median(times[2:]):.0f} ms", file=sys.stderr)
        return median(times[2:])

    gradients()
    result = {
        "gradient_seconds": median(seconds(gradients) for _ in range(_ROUNDS)),
        "seconds": {
            name: rest_of_step(name) for name in dict.fromkeys(["pcgrad", *flags.FLAGS.method])
        },
    }
    record(Path(flags.FLAGS.results), "three tasks", result)


if __name__ == "__main__":
    methods = list(SURGERIES[1:])
    flags.DEFINE_multi_enum("method", methods, methods, "A method; repeat the flag.")
    options.define_files(file="surgery_cost.json")
    options.define_settings(Settings, but=["surgery", "schedule", "frozen"])
    options.run(main, method=["pcgrad"], batch_size=4)
