"""Times MiniLM's four usual jobs in `auto` and in float32, beside a checkout of another version.

Every job runs in a new process, and the sides take turns. Each has an empty cache of compiled
programs for its first run, which is reported apart. Each round has its own seed.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any

import jax
from absl import flags

from dvcos_jax.bert.precision import fastest_dtype
from dvcos_jax.multitask import benchmark_tasks, benchmarks
from dvcos_jax.settings.multitask import SMALL_ENCODER
from experiments.shared import bert_probes, options
from experiments.shared.corpora import named_split
from experiments.shared.results import record
from experiments.shared.timing import write_labelled

JOBS = ["encoding", "step", "few_shot", "first_vector"]
_HERE = Path(__file__).parents[1]
# What `dvcos multitask` asks of glibc, in any version.
_AS_THE_COMMAND = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
}


def data_of(job: str, folder: Path) -> Any:
    stride = 50 if options.is_quick() else 1
    if job == "encoding":
        pairs = benchmarks.sts()[0].texts[:: 2 * stride]
        return list(dict.fromkeys(text for pair in pairs for text in pair))
    if job == "few_shot":
        files = {split: folder / f"{split}.csv" for split in ("train_10", "test")}
        for split, path in files.items():
            write_labelled(path, named_split("hwu64", split))
        return list(map(str, files.values()))
    if job == "first_vector":
        return ["How soon does a new process give its first vector?"]
    tasks = [
        [task.name, task.kind, *([list(part[:size]) for part in task.train] for size in (2000, 64))]
        for task in benchmark_tasks()
    ]
    return {"tasks": tasks, "steps": 11 if options.is_quick() else 70}


def run(job: str, data: Path, checkout: Path, cache: Path, **settings: Any) -> dict[str, float]:
    """Runs a job of `bert_probes` on the library in `checkout`."""
    code = "import runpy, sys; runpy.run_path(sys.argv[1])['main'](*sys.argv[2:])"
    command = [sys.executable, "-P", "-c", code, bert_probes.__file__]
    command += [job, str(data), json.dumps(settings)]
    environment = os.environ | {"PYTHONPATH": str(checkout), "DVCOS_CACHE": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    environment |= {"STARTED": str(time.time())} | (_AS_THE_COMMAND if job == "step" else {})
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def compare(job: str, encoder: str, baseline: str | None, rounds: int) -> dict[str, Any]:
    sides: dict[str, Any] = {"auto": (_HERE, {}), "float32": (_HERE, {"dtype": "float32"})}
    if baseline:
        sides["baseline"] = Path(baseline).absolute(), {}
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    with TemporaryDirectory() as scratch:
        data = Path(scratch, "data.json")
        data.write_text(json.dumps(data_of(job, Path(scratch))))
        for seed in range(1 + rounds):
            for side, (checkout, own) in sides.items():
                settings = own | {"encoder": encoder, "seed": seed}
                runs[side].append(run(job, data, checkout, Path(scratch, side), **settings))
                print(job, side, runs[side][-1], file=sys.stderr)
    result: dict[str, Any] = {"auto_is": fastest_dtype(jax.devices()[0]), "rounds": rounds}
    for side, (first, *later) in runs.items():
        seconds = median(each["seconds"] for each in later)
        result[side] = {"first_seconds": first["seconds"], "seconds": seconds}
        if "accuracy" in first:
            result[side]["accuracy"] = mean(each["accuracy"] for each in runs[side])
    return result


def main(_: list[str]) -> None:
    given = flags.FLAGS
    for job in given.part:
        record(Path(given.results), job, compare(job, given.encoder, given.baseline, given.rounds))


if __name__ == "__main__":
    flags.DEFINE_multi_enum("part", JOBS, JOBS, "A job; repeat the flag.")
    flags.DEFINE_string("encoder", SMALL_ENCODER, "The checkpoint.")
    flags.DEFINE_string("baseline", None, "A checkout of the version to compare with.")
    flags.DEFINE_integer("rounds", 3, "Timed runs of each side, after its first.", lower_bound=1)
    options.define_files(file="bert_speed.json")
    options.run(main, rounds=1)
