"""Measures a model from its teaching to its service, beside fastText and model2vec.

teach  the preset few-shot, with ten texts a class and the pool, teaches a student of 1 MB
peers  the peers learn the same teacher's labels of the same pool
costs  each in an environment of its own: accuracy, sizes, start, latency and memory
serve  the student's server, under load

The parts share the models in --folder, so run them in this order. The last two are timings.
"""

import asyncio
import json
import signal
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from absl import flags
from sklearn.metrics import roc_auc_score

from dvcos_jax import DocClassifier, DvcosWarning, export, load, teach
from dvcos_jax.data.tables import Corpus
from dvcos_jax.metrics.scores import calibration_error
from dvcos_jax.settings.multitask import SMALL_ENCODER
from experiments.shared import options, small_peers
from experiments.shared.corpora import INTENTS, named_split
from experiments.shared.results import describe, once, record

Result = dict[str, Any]
_ROOT = Path(__file__).parents[1]
_STARTS, _CONNECTIONS = 5, 32
_TO_TRAIN = {
    "fasttext": ["fasttext-wheel"],
    "model2vec": ["torch==2.13.0", "model2vec[distill,train]"],
}
# What each installs, and how it opens the model at `path` and labels one `text`.
_SYSTEMS = {
    "student": ([], "import dvcos_model as model", "model.predict([text])[0]['prediction']"),
    "teacher": (
        [str(_ROOT)],
        "import dvcos_jax; model = dvcos_jax.load(path)",
        "str(model.predict([text])[0])",
    ),
    "fasttext": (
        ["fasttext-wheel"],
        "import fasttext, re; model = fasttext.load_model(path)",
        r"""model.predict([" ".join(re.findall(r"[\w']+|\S", text.lower()))])[0][0][0][9:]""",
    ),
    "model2vec": (
        ["model2vec"],
        "from model2vec.inference import StaticModelPipeline as P; model = P.from_pretrained(path)",
        "str(model.predict([text])[0])",
    ),
}
_PROGRAM = """
import sys; path, text = sys.argv[1:3]
{opens}
print({labels}, flush=True)
import json, time
labels, seconds = [], []
for text in json.loads(sys.stdin.readline()):
    started = time.perf_counter()
    labels.append({labels})
    seconds.append(time.perf_counter() - started)
print(json.dumps([labels, seconds]), flush=True)
sys.stdin.read()
"""


def place(system: str, name: str, seed: int = 0) -> Path:
    return Path(flags.FLAGS.folder, f"{system}-{name}-{seed}").absolute()


def scores(model: DocClassifier, name: str) -> Result:
    test = named_split(name, flags.FLAGS.split)
    chances = model.predict_proba(test.texts)
    right = model.classes_[chances.argmax(axis=1)] == np.array(test.labels)
    found = {
        "accuracy": right.mean(),
        "calibration_error": calibration_error(chances.max(1), right),
    }
    if name == "clinc150":
        strays = named_split(name, f"oos_{flags.FLAGS.split}").texts
        is_usual = [True] * len(right) + [False] * len(strays)
        found["auroc"] = roc_auc_score(is_usual, model.familiarity([*test.texts, *strays]))
    return {key: float(value) for key, value in found.items()}


def taught(name: str, seed: int) -> Result:
    """The `untaught` model has the teacher's labels and pool, and no encoder."""
    rows, pool = named_split(name, "train_10"), named_split(name, "train").texts
    if not (folder := place("teacher", name, seed)).exists():
        settings = {"encoder": flags.FLAGS.encoder, "fine_tune": not options.is_quick()}
        DocClassifier(random_state=seed, **settings).fit(rows.texts, rows.labels, pool).save(folder)
    started = time.perf_counter()
    student = teach(folder, pool, 1, random_state=seed)
    seconds = time.perf_counter() - started
    student.save(place("student", name, seed))
    untaught = DocClassifier(random_state=seed).fit(rows.texts, rows.labels, pool)
    models = {"teacher": load(folder), "student": student, "untaught": untaught}
    return {key: scores(model, name) for key, model in models.items()} | {"seconds": seconds}


def environment(name: str, packages: Sequence[str]) -> Path:
    """Returns the Python of a new environment that has only these packages."""
    folder = Path(flags.FLAGS.folder, f"env-{name}").absolute()
    if not (folder / "ready").exists():
        subprocess.run(
            [sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True
        )
        pip = [sys.executable, "-m", "pip", "--python", str(folder), "install", "--quiet"]
        subprocess.run([*pip, *packages], check=True)
        (folder / "ready").touch()
    return folder / "bin" / "python"


def train_peers(name: str) -> None:
    pool = list(np.random.default_rng(0).permutation(named_split(name, "train").texts))
    labels = load(place("teacher", name)).predict(pool).tolist()
    data = place("data", name)
    data.write_text(json.dumps({"texts": pool, "labels": labels, "encoder": flags.FLAGS.encoder}))
    for peer, packages in _TO_TRAIN.items():
        if not (out := place(peer, name)).exists():
            python = environment(f"training-{peer}", packages)
            program = "import runpy, sys; runpy.run_path(sys.argv[1])['train'](*sys.argv[2:])"
            arguments = map(str, (small_peers.__file__, peer, data, out))
            subprocess.run([str(python), "-I", "-c", program, *arguments], check=True)


def megabytes(path: Path) -> float:
    files = [path] if path.is_file() else path.rglob("*")
    return (
        sum(file.stat().st_size for file in files if file.is_file() and not file.is_symlink()) / 1e6
    )


def costs(system: str, name: str) -> Result:
    """The start runs from a new process to its first label. Each later text has its own call."""
    (packages, opens, labels), path = _SYSTEMS[system], place(system, name)
    if system == "student":
        dist = place(f"wheel-{time.time_ns()}", name)
        python = environment(dist.name, [export(path, dist, "wheel")])
    else:
        python = environment(system, packages)
    test, starts = named_split(name, flags.FLAGS.split), []
    program = _PROGRAM.format(opens=opens, labels=labels)
    command = [str(python), "-I", "-c", program, str(path), test.texts[0]]
    for texts in [test.texts[:0]] * _STARTS + [list(test.texts)]:
        started = time.perf_counter()
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as child:
            assert child.stdout
            child.stdout.readline()
            starts.append(time.perf_counter() - started)
            print(json.dumps(texts), file=child.stdin, flush=True)
            found, seconds = json.loads(child.stdout.readline())
            memory = psutil.Process(child.pid).memory_info().rss / 1e6
    return {
        "accuracy": float(np.mean(np.array(found) == np.array(test.labels))),
        "megabytes": megabytes(path),
        "installed_megabytes": megabytes(python.parents[1] / "lib"),
        "start_seconds": statistics.median(starts[1:]),
        "milliseconds": 1000 * statistics.median(seconds),
        "memory_megabytes": memory,
    }


@contextmanager
def server(model: Path) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "dvcos_jax", "serve", str(model), "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout
            url = json.loads(child.stdout.readline())["url"]
            yield int(url.rpartition(":")[2]), psutil.Process(child.pid)
        finally:
            child.send_signal(signal.SIGTERM)


async def send(port: int, requests: list[bytes]) -> tuple[list[Any], list[float]]:
    """Sends the requests over some connections, each of which waits for its last answer."""
    answers: list[Any] = [None] * len(requests)
    seconds, unsent = [], enumerate(requests)

    async def caller() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number, request in unsent:
            started = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
            seconds.append(time.perf_counter() - started)
            answers[number] = body if head.startswith(b"HTTP/1.1 200") else None
        writer.close()

    await asyncio.gather(*(caller() for _ in range(_CONNECTIONS)))
    return answers, seconds


def under_load(name: str) -> Result:
    """Each text ends in a new number, so that no cache holds them. A bare request gets a 404."""
    test, count = named_split(name, flags.FLAGS.split), flags.FLAGS.requests
    texts = [f"{test.texts[number % len(test.texts)]} {number}" for number in range(count)]
    bodies = (json.dumps({"texts": [text]}).encode() for text in texts)
    head = b"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s"
    requests = [head % (len(body), body) for body in bodies]
    answers: list[Any] = []
    waits: list[float] = []
    memory = []
    with server(place("student", name)) as (port, process):
        started = time.perf_counter()
        for start in range(0, count, step := max(count // 10, 1)):
            found, seconds = asyncio.run(send(port, requests[start : start + step]))
            answers, waits = answers + found, waits + seconds
            memory.append(round(process.memory_info().rss / 1e6, 1))
        rate = count / (time.perf_counter() - started)
        started = time.perf_counter()
        asyncio.run(send(port, [b"GET /nothing HTTP/1.1\r\nhost: localhost\r\n\r\n"] * step))
        bare_rate = step / (time.perf_counter() - started)
    labels = [answer and json.loads(answer)[0]["prediction"] for answer in answers]
    expected = load(place("student", name)).predict(texts)
    return {
        "requests": count,
        "per_second": rate,
        "bare_per_second": bare_rate,
        "lost": labels.count(None),
        "differing": int((np.array(labels) != expected).sum()),
        "milliseconds": (1000 * np.quantile(waits, [0.5, 0.99])).tolist(),
        "memory_megabytes": memory,
    }


def main(_: list[str]) -> None:
    given = flags.FLAGS
    path = Path(given.results, f"shipping-{given.split}.json")
    Path(given.folder).mkdir(exist_ok=True)
    warnings.simplefilter("ignore", DvcosWarning)
    for part, name in ((part, name) for part in given.part for name in given.corpus):
        if part == "teach":
            corpus = Corpus(named_split(name, "train"), named_split(name, given.split))
            identity = describe(corpus, DocClassifier(encoder=given.encoder))
            for seed in range(given.seeds):
                once(path, f"teach {name}", seed, identity, partial(taught, name, seed))
        if part == "peers":
            train_peers(name)
        for system in _SYSTEMS if part == "costs" else ():
            record(path, f"costs {name} {system}", costs(system, name))
        if part == "serve":
            record(path, f"serve {name}", under_load(name))


if __name__ == "__main__":
    parts = ["teach", "peers", "costs", "serve"]
    flags.DEFINE_multi_enum("part", parts, parts, "What to run; repeat the flag.")
    flags.DEFINE_multi_enum("corpus", [*INTENTS], [*INTENTS], "A corpus; repeat the flag.")
    flags.DEFINE_string("folder", "shipping", "Where the models and the environments are kept.")
    flags.DEFINE_string("encoder", SMALL_ENCODER, "The teacher's encoder.")
    flags.DEFINE_enum("split", "test", ["test", "valid"], "What to score. Choose only on valid.")
    flags.DEFINE_integer("requests", 100_000, "For the part serve.", lower_bound=1)
    flags.DEFINE_integer("seeds", 3, "How many seeds, for the part teach.", lower_bound=1)
    options.define_files()
    options.define_constants()
    options.run(main, part=["teach", "serve"], corpus=["hwu64"], requests=200, seeds=1)
