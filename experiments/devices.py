"""Compares four CPU devices, two processes and the CPU kernel with one device, at one seed.

Each layout runs in new processes, which talk only over the loopback interface.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from scipy import sparse

from dvcos_jax import DocClassifier
from dvcos_jax.cli.flags import join_processes
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.docvec.backends import choose_backend
from dvcos_jax.docvec.backends.base import Backend
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers import alternating
from dvcos_jax.docvec.solvers.base import SolverSettings
from dvcos_jax.estimators.base import vector_model_of
from dvcos_jax.evaluation.protocols import fit_corpus, score
from dvcos_jax.runtime import process
from dvcos_jax.settings.estimators import ClassifierSettings
from dvcos_jax.text.vocabulary import build_vocabulary
from experiments.shared import options
from experiments.shared.bert_steps import SHAPES, stacked_gradients
from experiments.shared.results import record

# Each layout's back end, its number of processes, and the number of devices in each process.
LAYOUTS = {
    "one device": ("xla", 1, 1),
    "four devices": ("xla", 1, 4),
    "two processes": ("xla", 2, 2),
    "the kernel": ("cpu", 1, 1),
}


def launch(commands: Sequence[Sequence[str]], devices: int, **options: Any) -> list[Any]:
    """Starts a Python process for each list of arguments, each with `devices` CPU devices.

    If there are several, they get the flags that join them into one JAX run. `options` go to
    `Popen`.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    started = []
    for number, command in enumerate(commands):
        arguments = [sys.executable, *command]
        if len(commands) > 1:
            arguments += ["--coordinator", address, "--processes", str(len(commands))]
            arguments += ["--process-id", str(number)]
        started.append(subprocess.Popen(arguments, env=environment, **options))
    return started


def half_epochs(counts: sparse.csr_array, backend: Backend) -> dict[str, Any]:
    """Takes one step for each table from the same random start, and returns the rows' `moves`.

    On XLA it also returns `share`, the largest share of the n-grams' rows that one device holds.
    """
    settings = SolverSettings("alternating", Objective(True, 4.0), 128, 2.0, False, 1, 1.0, 0)
    rng = np.random.default_rng(0)

    def start(span: slice) -> np.ndarray:
        rows = rng.random((span.stop - span.start, 128), np.float32) - 0.4
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    sides = (
        alternating.document_side(counts, settings, backend, start, 0.0),
        alternating.ngram_side(counts, settings, backend, start),
    )
    fixed = [alternating.freeze(*pair, settings, 0) for pair in (sides[::-1], sides)]
    # The CPU kernel rewrites a side's table in place as that side improves.
    fixed = [one._replace(table=one.table.copy()) for one in fixed]
    before = np.vstack([side.rows() for side in sides])
    for side, other in zip(sides, fixed, strict=True):
        side.improve(other, 0.5)
    found: dict[str, Any] = {"moves": np.vstack([side.rows() for side in sides]) - before}
    if state := getattr(sides[1], "sharded", None):
        held = max(np.asarray(s.data).any(axis=-1).sum() for s in state.rows.addressable_shards)
        found["share"] = held / counts.shape[1]
    return found


def work(source: str, backend: str, out: str, settings: dict[str, Any]) -> None:
    """Does the work of one process of a layout. Process 0 saves the findings in the file `out`."""
    corpus = BENCHMARKS[source]()
    assert corpus.test is not None
    _, counts = build_vocabulary(corpus.train.texts, order=2, min_documents=2)
    found = half_epochs(counts, choose_backend(backend))
    model = fit_corpus(DocClassifier(backend=backend, **settings), corpus, transductive=False)
    found["vectors"] = vector_model_of(model).documents.vectors
    found["accuracy"] = score(model, corpus.test)["accuracy"]
    if backend == "xla":
        found["bert"] = stacked_gradients(SHAPES["tiny"])
    if process.is_first():
        np.savez(out, **found)


def run_layout(layout: str, source: str) -> dict[str, np.ndarray]:
    """Runs one of `LAYOUTS` in new processes, and returns what they found."""
    backend, count, devices = LAYOUTS[layout]
    with tempfile.TemporaryDirectory() as folder:
        out = str(Path(folder, "found.npz"))
        job = json.dumps([source, backend, out, options.settings()])
        started = launch([["-m", "experiments.devices", "--job", job]] * count, devices)
        statuses = [child.wait() for child in started]
        if any(statuses):
            raise RuntimeError(f"The run on {layout} failed.")
        with np.load(out) as found:
            return dict(found)


def compared(found: Mapping[str, np.ndarray], truth: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Measures how far one layout's findings are from those of one device."""

    def error(name: str) -> float:
        return float(np.linalg.norm(found[name] - truth[name]) / np.linalg.norm(truth[name]))

    has_vector = truth["vectors"].any(axis=1)
    cosines = np.sum(found["vectors"] * truth["vectors"], axis=1)[has_vector]
    result = {"half_epoch_error": error("moves"), "mean_cosine": float(cosines.mean())}
    if "bert" in found:
        result |= {"bert_error": error("bert"), "largest_share_of_rows": float(found["share"])}
    return result | {"accuracy": float(found["accuracy"])}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    if given.job:
        number = given["process-id"].value
        peers = Namespace(
            coordinator=given.coordinator, processes=given.processes, process_id=number
        )
        with join_processes(peers):
            work(*json.loads(given.job))
        return
    truth = run_layout("one device", given.source)
    for layout in given.layout:
        found = truth if layout == "one device" else run_layout(layout, given.source)
        record(Path(given.results), f"{given.source}, {layout}", compared(found, truth))


if __name__ == "__main__":
    flags.DEFINE_enum("source", "newsgroups", ["imdb", "newsgroups", "demo"], "The corpus.")
    flags.DEFINE_multi_enum("layout", list(LAYOUTS), list(LAYOUTS), "A layout; repeat the flag.")
    options.define_files(file="devices.json")
    flags.DEFINE_string("job", None, "Set by this script, for the processes that it starts.")
    flags.DEFINE_string("coordinator", None, "Set by this script: the address of process 0.")
    flags.DEFINE_integer("processes", None, "Set by this script: the number of processes.")
    flags.DEFINE_integer("process-id", None, "Set by this script: the number of this process.")
    options.define_settings(ClassifierSettings, but=["backend"])
    options.run(main, source="demo", layout=["the kernel"])
