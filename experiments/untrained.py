"""Scores encoders that have had no training on SST-5, Quora or STS, as a floor for the tables.

STS and Quora get the plain cosine, Quora's with the threshold that is best on some training pairs.
SST-5 gets a logistic regression on the frozen vectors.
"""

from functools import partial
from typing import Any

import numpy as np
from absl import flags

from dvcos_jax.bert import SentenceEncoder
from dvcos_jax.data.examples import Examples
from dvcos_jax.multitask import Task, benchmark_tasks
from dvcos_jax.settings.multitask import PRESETS
from experiments.shared import baselines, options
from experiments.shared.multitask_runs import sampled
from experiments.shared.results import once

_SAMPLE = 2000  # of Quora's pairs: those that choose the threshold, and those of the shorter runs


def measure(encoder: SentenceEncoder, tasks: list[Task]) -> dict[str, Any]:
    sst, quora, sts = tasks

    def cosines(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        u, v = (encoder.encode(side) for side in zip(*examples[0], strict=True))
        return (u * v).sum(axis=1), np.array(examples[1], float)

    few = sampled(quora, {"quora train": _SAMPLE, "quora dev": _SAMPLE})
    known, same = cosines(few.train)
    threshold = max(known, key=lambda least: np.mean((known >= least) == same))
    result = {"threshold": float(threshold), "sts": np.corrcoef(*cosines(sts.dev))[0, 1]}
    for name, dev in (("quora", quora.dev), ("quora_sample", few.dev)):
        found, same = cosines(dev)
        result[name] = np.mean((found >= threshold) == same)
    regression = baselines.tuned_regression(encoder.encode(sst.train[0]), sst.train[1])
    return result | {"sst": regression.score(encoder.encode(sst.dev[0]), sst.dev[1])}


def main(_: list[str]) -> None:
    tasks = [sampled(task, {}) for task in benchmark_tasks()]
    for name in flags.FLAGS.encoder:
        encoder = SentenceEncoder(name, pooling="mean", normalize=True, verbose=True)
        identity = [encoder.text_encoder().digest(), [task.dev for task in tasks]]
        work = partial(measure, encoder, tasks)
        once(options.results("untrained"), name.rpartition("/")[2], 0, identity, work)


if __name__ == "__main__":
    usual = [PRESETS[preset].encoder for preset in ("cpu", "cpu-best", "best")]
    flags.DEFINE_multi_string("encoder", usual, "An encoder; repeat the flag.")
    options.define_files()
    options.run(main, encoder=usual[:1])
