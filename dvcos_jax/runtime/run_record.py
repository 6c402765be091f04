"""Writes results as JSON, with the versions and the hardware that produced them."""

import json
import platform
from collections.abc import Iterable
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import atomic_write
from dvcos_jax.runtime.resources import cores

_PACKAGES = {
    *("dvcos-jax", "flax", "jax", "numba", "numpy", "scikit-learn"),
    *("cleanlab", "fasttext-wheel", "gensim"),
    *("sentence-transformers", "torch", "torchjd", "transformers"),
    *("onnxruntime", "setfit"),
}


def record(path: Path, name: str, result: dict[str, Any]) -> None:
    """Sets one named result in the file and keeps the others, so a long run saves as it goes.

    The results stand in the order in which they were made.
    """
    results = {key: value for key, value in read_results(path).items() if key != name}
    result = {key: value for key, value in result.items() if key != "per_class"}
    _write(path, results | {name: {**result, "machine": _describe_machine()}})


def read_results(path: Path) -> dict[str, Any]:
    """Returns the results in a file by their names, or none if there is no file yet."""
    remedy = "Name a new file for the results, or move this one away."
    try:
        results = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise DvcosError(f"Cannot read results from {path}: {error}. {remedy}") from error
    rows = results.values() if isinstance(results, dict) else [None]
    if not all(isinstance(row, dict) and "machine" in row for row in rows):
        raise DvcosError(f"{path} holds something other than results. {remedy}")
    return results


def require_writable(path: Path) -> None:
    """Fails before a long run, where `record` would fail after it."""
    _write(path, read_results(path))


def digest(values: Iterable[Any]) -> str:
    """Returns a short hash of values that JSON can hold, by which a run is found again."""
    total = sha256()
    for value in values:
        total.update(json.dumps(value, sort_keys=True, default=np.generic.item).encode())
    return total.hexdigest()[:10]


def _write(path: Path, results: dict[str, Any]) -> None:
    # One result a line keeps the file short and its diffs readable.
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items()]
    with atomic_write(path) as staged:
        staged.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _describe_machine() -> dict[str, Any]:
    """Describes the hardware, and the versions of the libraries that a result depends on."""
    import jax

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    generation = [line.partition(":")[2].strip() for line in lines if line.startswith("cpu family")]
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    return {
        "cpu": models[0] if models else platform.processor(),
        "cpu_family": generation[0] if generation else None,
        "cores": cores(),
        "device": jax.devices()[0].device_kind,
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        **{name: installed[name] for name in sorted(_PACKAGES) if name in installed},
    }
