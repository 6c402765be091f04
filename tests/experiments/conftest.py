"""Toy corpora under the names that the scripts read, and a process that runs the scripts."""

import io
import json
import lzma
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest

from dvcos_jax.data.benchmarks import NEWSGROUP_PAIRS
from dvcos_jax.settings.multitask import SMALL_ENCODER

ROOT = Path(__file__).parents[2]


def write_lines(path, lines):
    path.write_bytes(lzma.compress("".join(f"{line}\n" for line in lines).encode(), preset=0))


def write_records(path, records):
    write_lines(path, map(json.dumps, records))


def write_imdb(path, rows):
    with tarfile.open(path, "w:gz") as archive:
        for part, size in (("train", 240), ("test", 240), ("unsup", 40)):
            for number, (text, label) in enumerate(rows(size, ("neg", "pos"))):
                name = f"{part}/{label}/{number // 2}_{9 if label == 'pos' else 2}"
                name = f"train/unsup/{number}_0" if part == "unsup" else name
                member = tarfile.TarInfo(f"aclImdb/{name}.txt")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))


def write_course(folder, toy_examples):
    """`tune_multitask` holds 2,000 of the training examples out."""
    folder.mkdir()
    for split, size, seed in (("train", 2100, 0), ("dev", 64, 1)):
        examples = toy_examples(size, seed)
        texts, pets = examples["classification"]
        pairs, same = examples["pair_classification"]
        moods = [4 * (pet == "cat") for pet in pets]
        for name, header, inputs, labels in (
            ("ids-sst", "sentence sentiment", zip(texts), moods),
            ("quora", "sentence1 sentence2 is_duplicate", pairs, map(float, same)),
            ("sts", "sentence1 sentence2 similarity", pairs, (1.0 + 3 * x for x in same)),
        ):
            table = [header.split(), *([*x, str(y)] for x, y in zip(inputs, labels, strict=True))]
            write_lines(folder / f"{name}-{split}.csv.xz", map("\t".join, table))


def requests(toy_examples):
    """Yields short texts, each with its split, its intent and a slot for each word."""
    for seed, (split, size) in enumerate(
        {"train": 400, "train_10": 20, "valid": 100, "test": 100}.items()
    ):
        for text, pet in zip(*toy_examples(size, seed)["classification"], strict=True):
            words = text.split()
            slots = ["B-pet", "I-pet", *["O"] * (len(words) - 2)]
            yield {"split": split, "text": text, "intent": pet, "tokens": words, "slots": slots}


@pytest.fixture(scope="module")
def toy_corpora(tmp_path_factory, topics, toy_examples):
    """A folder for `DVCOS_DATA`. Any classifier should label its texts nearly all rightly."""
    folder, seeds = tmp_path_factory.mktemp("corpora"), iter(range(100))

    def rows(size, classes):
        made = topics(size, next(seeds), classes)
        return zip(made.texts, made.labels, strict=True)

    write_imdb(folder / "aclImdb_v1.tar.gz", rows)
    write_course(folder / "cs224n", toy_examples)
    posts = (
        {"split": split, "id": f"{group}/{number}", "text": text}
        for split in ("train", "test")
        for number, (text, group) in enumerate(rows(120, NEWSGROUP_PAIRS["athr"]))
    )
    write_records(folder / "newsgroups-six.jsonl.xz", posts)
    stars = rows(200, ("1", "3", "5"))
    write_records(folder / "yelp.jsonl.xz", ({"text": t, "stars": int(n)} for t, n in stars))
    for name in ("hwu64", "snips"):
        write_records(folder / f"{name}.jsonl.xz", requests(toy_examples))
    return folder


@pytest.fixture(scope="module")
def environment(toy_corpora):
    return os.environ | {"DVCOS_DATA": str(toy_corpora), "PYTHONPATH": str(ROOT)}


@pytest.fixture(scope="module")
def warm_process(environment):
    """Gives the process of `run_scripts.py`, or a new one if a script has crashed it."""
    command = [sys.executable, Path(__file__).with_name("run_scripts.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started = []

    def running():
        if not started or started[-1].poll() is not None:
            started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[-1]

    yield running
    for process in started:
        process.communicate()


class Outcome(NamedTuple):
    printed: str
    told: str  # on standard error


@pytest.fixture
def run_script(warm_process, environment, flat_bert, tmp_path):
    """Runs a script in `tmp_path`. A folder wins over a Hub name, so the encoders are tiny."""
    for name in (SMALL_ENCODER, "google-bert/bert-base-uncased"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).symlink_to(flat_bert)

    def run(script, *flags, status=0, new_process=False):
        if new_process:
            command = [sys.executable, "-m", f"experiments.{script}", *flags]
            done = subprocess.run(
                command, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            found, outcome = done.returncode, Outcome(done.stdout, done.stderr)
        else:
            job = script, flags, str(tmp_path), str(tmp_path / "log")
            process = warm_process()
            print(json.dumps(job), file=process.stdin, flush=True)
            found = int(process.stdout.readline() or process.wait())
            outcome = Outcome(*((tmp_path / f"log.{end}").read_text() for end in ("out", "err")))
        assert found == status, outcome.told
        return outcome

    return run
