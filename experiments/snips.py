"""Trains one MiniLM on the intents and the slots of SNIPS together, and scores its test set."""

import json
import lzma
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from dvcos_jax.metrics.scores import calibration_error
from dvcos_jax.multitask import Task, train
from dvcos_jax.runtime.run_record import digest
from dvcos_jax.settings.multitask import Settings, settings_from
from experiments.shared import options
from experiments.shared.results import once

SETTINGS = {"schedule": "interleaved", "steps": 400, "epochs": 1}
SETTINGS |= {"learning_rate": 3e-4, "head_learning_rate": 5e-3}
Split = dict[str, list[Any]]  # the columns "text", "intent" and "slots"


def load(split: str) -> Split:
    with lzma.open(
        Path(os.environ["DVCOS_DATA"], "snips.jsonl.xz"), "rt", encoding="utf-8"
    ) as file:
        rows = [row for row in map(json.loads, file) if row["split"] == split]
    texts = [" ".join(row["tokens"]) for row in rows]
    return {"text": texts} | {key: [row[key] for row in rows] for key in ("intent", "slots")}


def measure(splits: list[Split], seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    *learnt, test = splits
    tasks = [
        Task(name, kind, *((split["text"], split[name]) for split in learnt))
        for name, kind in (("intent", "classification"), ("slots", "token_classification"))
    ]
    started = time.perf_counter()
    model = train(tasks, seed=seed, verbose=True, **settings)
    seconds = time.perf_counter() - started

    intents = model.predict(test["text"], "intent") == np.array(test["intent"])
    slots = model.predict(test["text"], "slots")
    right = [np.array(found) == truth for found, truth in zip(slots, test["slots"], strict=True)]
    chances = np.concatenate(model.predict_proba(test["text"], "slots")).astype(float)
    raw = chances ** model.spec("slots").temperature
    raw /= raw.sum(axis=1, keepdims=True)
    return {
        "intent_accuracy": intents.mean(),
        "entity_f1": model.evaluate(test["text"], test["slots"], "slots")["entity_f1"],
        "all_right": np.mean(intents & np.array([words.all() for words in right])),
        "calibration_error": calibration_error(chances.max(axis=1), np.concatenate(right)),
        "raw_calibration_error": calibration_error(raw.max(axis=1), np.concatenate(right)),
        "seconds": seconds,
        "settings": model.settings,
    }


def main(_: list[str]) -> None:
    splits = list(map(load, ("train", "valid", "test")))
    settings = SETTINGS | options.settings()
    identity = [digest(splits), settings_from("cpu", settings).stored()]
    for seed in range(flags.FLAGS.seeds):
        work = partial(measure, splits, seed, settings)
        once(options.results("snips"), "test", seed, identity, work)


if __name__ == "__main__":
    flags.DEFINE_integer("seeds", 1, "How many seeds.", lower_bound=1)
    options.define_files()
    options.define_settings(Settings)
    options.run(main, steps=3)
