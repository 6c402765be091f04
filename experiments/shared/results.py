"""Writes and finds the runs in the scripts' results files, and sums them up over their seeds.

A run's key is `NAME/SEED/IDENTITY`, where the identity is a digest of all else that it depends on.
A timing at a script's usual flags has no identity, and some have no seed.
"""

import json
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from scipy import stats

from dvcos_jax.classifier.pretrained import shared_encoder
from dvcos_jax.data.tables import Corpus
from dvcos_jax.evaluation.comparison import Comparison
from dvcos_jax.runtime import run_record
from dvcos_jax.runtime.run_record import digest, read_results
from experiments.shared import options

Result = dict[str, Any]
_FOUND_BEFORE: list[str] = []  # the runs that this process has skipped


def by_size(folder: Path, name: str) -> dict[str, Path]:
    """Finds the files that `options.results(name)` made, from the smallest sample to the largest.

    A key gives the size in words, such as "2,000 reviews".
    """
    samples = {
        int(path.stem.rpartition("-")[2]): path for path in folder.glob(f"{name}-[0-9]*.json")
    }
    files = {f"{size:,} reviews": samples[size] for size in sorted(samples)}
    files["all of IMDB"] = folder / f"{name}.json"
    return {size: path for size, path in files.items() if read_results(path)}


def latest_alike(runs: dict[str, Result], name: str) -> dict[str, Result]:
    """Returns the runs of `name` by their seeds: the latest, and those that share its identity."""
    parts = ((*options.split_key(key), run) for key, run in runs.items())
    named = [(seed, identity, run) for own, seed, identity, run in parts if own == name]
    return {seed: run for seed, identity, run in named if identity == named[-1][1]}


def finished_runs(path: Path) -> Comparison:
    """Reads each variant's `latest_alike` runs from a file that `compare` wrote."""
    runs = read_results(path)
    variants = dict.fromkeys(run["variant"] for run in runs.values())
    return Comparison([run for name in variants for run in latest_alike(runs, name).values()])


def record(path: Path, name: str, result: Result) -> None:
    """Adds one result to a results file, and prints it. Unusual flags give it its own identity."""
    if changed := options.changed():
        has_seed = name.rpartition("/")[2].isdecimal()
        name += f"{'/' if has_seed else '//'}{digest([changed])}"
        result = result | {"flags": changed}
    _write(path, name, result)


def once(path: Path, name: str, seed: int, identity: Any, work: Callable[[], Result]) -> Result:
    """Makes and records a run that the file lacks. `identity` is JSON for all but its seed."""
    key = f"{name}/{seed}/{digest([identity, *options.constants()])}"
    if earlier := read_results(path).get(key):
        _FOUND_BEFORE.append(key)
        told = f"{name}, seed {seed}: already in {path} ({len(_FOUND_BEFORE)} skipped so far)"
        print(told, file=sys.stderr)
        return earlier
    print(f"{name}, seed {seed}: running, for {path}", file=sys.stderr)
    run_record.require_writable(path)
    result = work()
    _write(path, key, result)
    return result


def describe(corpus: Corpus, model: Any = None) -> list[Any]:
    """Returns the identity of a run of an estimator on a corpus."""
    settings = {} if model is None else model.get_params() | {"random_state": None}
    if settings.get("encoder"):
        settings["encoder_weights"] = shared_encoder(settings["encoder"]).digest()
    parts = (part for part in (corpus.train, corpus.test) if part)
    texts = [list(corpus.unlabeled), *((list(part.texts), part.labels) for part in parts)]
    return [settings, digest(texts)]


def _write(path: Path, key: str, result: Result) -> None:
    run_record.record(path, key, result)
    print(key, json.dumps(result)[:1000], flush=True)


def interval(values: Sequence[float], sampling_error: float = 0) -> tuple[float, float]:
    """Returns the ends of the 95% interval for the mean of two or more seeds' values.

    `sampling_error` is the standard error that comes from the scored texts, which seeds share.
    """
    of_seeds = stats.t.ppf(0.975, len(values) - 1) * stdev(values) / len(values) ** 0.5
    reach = math.hypot(of_seeds, stats.norm.ppf(0.975) * sampling_error)
    return mean(values) - reach, mean(values) + reach


def error_of_lead(first: float, second: float, texts: int, are_correlations: bool = False) -> float:
    """Returns the standard error of one score's lead, as if the two erred on unrelated texts.

    Two similar systems mostly err on the same texts, so this is about the most that it can be.
    """
    variances = ((1 - x**2) ** 2 if are_correlations else x * (1 - x) for x in (first, second))
    return math.sqrt(sum(variances) / texts)


def mean_and_interval(values: Sequence[float], spec: str, sampling_error: float = 0) -> list[str]:
    """Returns two cells: the mean, and its 95% interval. Each is empty without enough values."""
    if len(values) < 2:
        return [format(values[0], spec) if values else "", ""]
    low, high = interval(values, sampling_error)
    return [format(mean(values), spec), f"{low:{spec}} to {high:{spec}}"]
