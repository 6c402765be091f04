"""The jobs that `experiments.bert_speed` times, each in a new process.

They use only documented names, so that they also run on an earlier release. `main` takes a job's
name, a JSON file of its data and its settings as JSON, and prints the job's figures as JSON.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


def first_vector(data: Any, encoder: str, seed: int, **settings: Any) -> dict[str, float]:
    """Counts from when the process was asked for, so its imports are included."""
    from dvcos_jax.bert import SentenceEncoder

    SentenceEncoder.from_pretrained(encoder, **settings).encode(data)
    return {"seconds": time.time() - float(os.environ["STARTED"])}


def encoding(data: Any, encoder: str, seed: int, **settings: Any) -> dict[str, float]:
    from dvcos_jax.bert import SentenceEncoder

    model = SentenceEncoder.from_pretrained(encoder, **settings)
    model.encode(data)  # This pass compiles.
    started = time.perf_counter()
    model.encode(data)
    return {"seconds": time.perf_counter() - started}


def step(data: Any, **settings: Any) -> dict[str, float]:
    """Reads the log of a run on three tasks, from the tenth step on."""
    from dvcos_jax.multitask import Task, train

    tasks = [Task(name, kind, tuple(rows), tuple(dev)) for name, kind, rows, dev in data["tasks"]]
    first, *_, last = train(tasks, steps=data["steps"], epochs=1, **settings).history
    return {"seconds": (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])}


def few_shot(data: Any, encoder: str, seed: int, dtype: str | None = None) -> dict[str, float]:
    """Times the whole command. `data` has the paths of the training and the test file."""
    with TemporaryDirectory() as out:
        command = [sys.executable, "-P", "-m", "dvcos_jax", "train", data[0], "--test", data[1]]
        command += ["--preset", "few-shot", "--encoder", encoder, "--seed", str(seed), "--json"]
        command += ["--out", out, *(["--dtype", dtype] if dtype else [])]
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, check=True)
        seconds = time.perf_counter() - started
    return {"seconds": seconds, "accuracy": json.loads(done.stdout)["accuracy"]}


def main(job: str, file: str, chosen: str) -> None:
    print(json.dumps(globals()[job](json.loads(Path(file).read_bytes()), **json.loads(chosen))))
