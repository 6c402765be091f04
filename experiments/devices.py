"""Four CPU devices, two processes and the CPU kernel, each against one device with the same seed.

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
from absl import app, flags
from scipy import sparse

from dvcos_jax import DocClassifier
from dvcos_jax.cli.distributing import joining
from dvcos_jax.common import processes
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.docvec.backends import Backend, choose_backend
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers import alternating
from dvcos_jax.docvec.solvers.protocol import SolverSettings
from dvcos_jax.evaluation.protocols import fit_corpus, score
from dvcos_jax.text.vocabulary import build_vocabulary
from experiments.shared.random_bert import SHAPES, stacked_gradients
from experiments.shared.recording import RESULTS, record

# The back end, the processes, and the devices of each.
LAYOUTS = {
    "one device": ("xla", 1, 1),
    "four devices": ("xla", 1, 4),
    "two processes": ("xla", 2, 2),
    "the kernel": ("cpu", 1, 1),
}


def launch(commands: Sequence[Sequence[str]], devices: int, **options: Any) -> list[Any]:
    """Starts one process for each list of Python's arguments; several are told of each other."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    together = ["--coordinator", address, "--processes", str(len(commands)), "--process-id"]
    return [
        subprocess.Popen(
            [sys.executable, *command, *[*together, str(number)] * (len(commands) > 1)],
            env=environment,
            **options,
        )
        for number, command in enumerate(commands)
    ]


def half_epochs(counts: sparse.csr_array, backend: Backend) -> dict[str, Any]:
    """Each table's move along its rows' gradients, both from the same random start."""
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
    before = np.vstack([side.rows() for side in sides])
    for side, other in zip(sides, fixed, strict=True):
        side.improve(other, 0.5)
    found: dict[str, Any] = {"moves": np.vstack([side.rows() for side in sides]) - before}
    if state := getattr(sides[1], "_state", None):
        held = max(np.asarray(s.data).any(axis=-1).sum() for s in state.rows.addressable_shards)
        found["share"] = held / counts.shape[1]
    return found


def work(source: str, backend: str, out: str) -> None:
    corpus = BENCHMARKS[source]()
    assert corpus.test is not None
    found = half_epochs(build_vocabulary(corpus.train.texts, 2, 2)[1], choose_backend(backend))
    model = fit_corpus(DocClassifier(backend=backend), corpus, transductive=False)
    found["vectors"] = model._vector_model.documents.vectors
    found["accuracy"] = score(model, corpus.test)["accuracy"]
    if backend == "xla":
        found["bert"] = stacked_gradients(SHAPES["tiny"])
    if processes.is_first():
        np.savez(out, **found)


def run_layout(layout: str, source: str) -> dict[str, np.ndarray]:
    backend, count, devices = LAYOUTS[layout]
    with tempfile.TemporaryDirectory() as folder:
        job = json.dumps([source, backend, out := str(Path(folder, "found.npz"))])
        started = launch([["-m", "experiments.devices", "--job", job]] * count, devices)
        if any([process.wait() for process in started]):  # noqa: C419, as all must end
            raise RuntimeError(f"The run on {layout} failed.")
        with np.load(out) as found:
            return dict(found)


def compared(found: Mapping[str, np.ndarray], truth: Mapping[str, np.ndarray]) -> dict[str, float]:
    def error(name: str) -> float:
        return float(np.linalg.norm(found[name] - truth[name]) / np.linalg.norm(truth[name]))

    cosines = np.sum(found["vectors"] * truth["vectors"], axis=1)[truth["vectors"].any(axis=1)]
    result = {"half_epoch_error": error("moves"), "mean_cosine": float(cosines.mean())}
    if "bert" in found:
        result |= {"bert_error": error("bert"), "largest_share_of_rows": float(found["share"])}
    return result | {"accuracy": float(found["accuracy"])}


def main(_: list[str]) -> None:
    options = flags.FLAGS
    if options.job:
        address, number = options.coordinator, options["process-id"].value
        with joining(
            Namespace(coordinator=address, processes=options.processes, process_id=number)
        ):
            return work(*json.loads(options.job))
    truth = run_layout("one device", options.source)
    for layout in LAYOUTS:
        found = truth if layout == "one device" else run_layout(layout, options.source)
        record(Path(options.results), f"{options.source}, {layout}", compared(found, truth))
    return None


if __name__ == "__main__":
    flags.DEFINE_enum("source", "newsgroups", ["imdb", "newsgroups", "demo"], "The corpus.")
    flags.DEFINE_string("results", str(RESULTS / "devices.json"), "The file for the results.")
    flags.DEFINE_string("job", None, "Set by this script, for the processes that it starts.")
    flags.DEFINE_string("coordinator", None, "Likewise.")
    flags.DEFINE_integer("processes", None, "Likewise.")
    flags.DEFINE_integer("process-id", None, "Likewise.")
    app.run(main)
