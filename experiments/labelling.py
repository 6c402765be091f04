"""Measures the way from class names and unlabelled texts to a model, by rounds of labelling.

rounds   accuracy after each round of 100 labels, picked by `select` or at random
ten      ten texts a class beside the pool, on the frozen encoder and with the preset few-shot
pool     what a pool adds: a balanced one, a skewed one, one with texts of no class, and reviews
columns  a column that is not prose: one that tells nothing, and one that hints at the class
scale    the seconds and the memory of the commands, for pools of up to 100,000 texts

A pool is a corpus's training set without its labels, and its labels answer for the person.
"""

import csv
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from absl import flags
from sklearn.linear_model import LogisticRegression

from dvcos_jax import DocClassifier, DvcosWarning
from dvcos_jax.classifier.pretrained import encode, shared_encoder, sharing_encoders
from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.metrics.scores import calibration_error
from dvcos_jax.settings.estimators import ClassifierSettings
from dvcos_jax.settings.multitask import SMALL_ENCODER
from experiments.shared import options
from experiments.shared.corpora import INTENTS, SMALL, hold_out, named_split
from experiments.shared.results import describe, once

Result = dict[str, Any]
_ROUND = 100
_PLAIN_C = 30  # the best on `valid` of the plain regression of `few_shot`
_SKEW = 0.7  # A class keeps `2 / rank ** _SKEW` of its texts, or all of them.
_REVIEWS = ("sst2", "polarity")


class Task(NamedTuple):
    """A `pool` whose texts of no class have the label `None`, and a test set with its weights."""

    pool: Labelled
    test: Labelled
    weights: np.ndarray

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.test.labels))

    def score(self, model: Any, test: Any = None) -> Result:
        chances = model.predict_proba(self.test.texts if test is None else test)
        right = model.classes_[chances.argmax(axis=1)] == np.array(self.test.labels)
        return {
            "accuracy": float(np.average(right, weights=self.weights)),
            "calibration_error": calibration_error(chances.max(axis=1), right),
        }


def load(name: str, shape: str, seed: int) -> Task:
    """Test texts count as their classes do in a `skewed` pool. A fifth of `strays` have none."""
    if name in _REVIEWS:
        pool, test = _reviews(name)
    else:
        pool, test = named_split(name, "train"), named_split(name, flags.FLAGS.split)
    rng = np.random.default_rng(seed)
    if options.is_quick():
        pool, test = (
            pool.take(range(0, len(pool.texts), 20)),
            test.take(range(0, len(test.texts), 2)),
        )
    classes = rng.permutation(sorted(set(test.labels))).tolist()
    share = dict.fromkeys(classes, 1.0)
    if shape == "skewed":
        share = {own: min(2 / rank**_SKEW, 1) for rank, own in enumerate(classes, 1)}
        pool = pool.take(row for row, own in enumerate(pool.labels) if rng.random() < share[own])
    if shape == "strays":
        gone = classes[: len(classes) // 5]
        pool = Labelled(pool.texts, [None if own in gone else own for own in pool.labels])
        test = test.take(row for row, own in enumerate(test.labels) if own not in gone)
    return Task(pool, test, np.array([share[own] for own in test.labels]))


def _reviews(name: str) -> tuple[Labelled, Labelled]:
    """SST without its neutral sentences, or Polarity. `valid` is a third of the training texts."""
    corpus = SMALL["sst5" if name == "sst2" else name]()
    corpus = corpus if corpus.test else hold_out(corpus.train, every=3)
    corpus = corpus if flags.FLAGS.split == "test" else hold_out(corpus.train, every=3)
    assert corpus.test is not None

    def two_classes(rows: Labelled) -> Labelled:
        rows = rows.take(row for row, own in enumerate(rows.labels) if own != "2")
        moods = ["negative" if own in ("0", "1", "neg") else "positive" for own in rows.labels]
        return Labelled(rows.texts, moods)

    return two_classes(corpus.train), two_classes(corpus.test)


def classifier(seed: int, **settings: Any) -> DocClassifier:
    return DocClassifier(
        random_state=seed, **{"encoder": flags.FLAGS.encoder} | settings | options.settings()
    )


def rounds(name: str, shape: str, picks: str, seed: int) -> Result:
    """With random picks, a regression on the encoder's vectors is fitted to the same labels too."""
    task = load(name, shape, seed)
    drawn = np.random.default_rng(seed).permutation(len(task.pool.texts)).tolist()
    rows: list[int] = []
    at_random: list[bool] = []
    curve = []
    for number in range(flags.FLAGS.rounds + 1):
        own, model = task.pool.take(rows), classifier(seed)
        model.fit(own.texts, own.labels, task.pool.texts, classes=task.classes, at_random=at_random)
        curve.append({"labels": len(rows), **task.score(model)})
        if picks == "random" and rows:
            curve[-1]["plain"] = _plain(task, own)
        if number < flags.FLAGS.rounds:
            new = model.select(task.pool.texts, _ROUND) if picks == "select" else None
            rows += new or drawn[len(rows) : len(rows) + _ROUND]
            at_random += new.at_random if new else [True] * (len(rows) - len(at_random))
    return {"curve": curve}


def _plain(task: Task, rows: Labelled) -> float:
    embed = partial(encode, shared_encoder(flags.FLAGS.encoder), verbose=False)
    model = LogisticRegression(C=_PLAIN_C, max_iter=1000).fit(embed(rows.texts), rows.labels)
    return float(task.score(model, embed(task.test.texts))["accuracy"])


def ten(name: str, fine_tune: bool, seed: int) -> Result:
    task, rows = load(name, "balanced", seed), named_split(name, "train_10")
    started = time.perf_counter()
    model = classifier(seed, fine_tune=fine_tune).fit(rows.texts, rows.labels, task.pool.texts)
    return {"seconds": time.perf_counter() - started, **task.score(model)}


def pool(name: str, shape: str, has_encoder: bool, seed: int) -> Result:
    """Draws 300 labels, and fits with the other texts and without them."""
    task = load(name, shape, seed)
    drawn = np.random.default_rng(seed).permutation(len(task.pool.texts))
    rows = task.pool.take([row for row in drawn if task.pool.labels[row]][: 3 * _ROUND])
    model = classifier(seed) if has_encoder else classifier(seed, encoder="none")
    fit = partial(model.fit, rows.texts, rows.labels, classes=task.classes)
    return {"alone": task.score(fit())["accuracy"], **task.score(fit(task.pool.texts))}


def columns(name: str, has_encoder: bool, seed: int) -> Result:
    """The columns are made up. The hint is the first word of the class, for half of the texts."""
    rng = np.random.default_rng(seed)
    train, test = named_split(name, "train_10"), named_split(name, flags.FLAGS.split)
    channels = ["email", "phone call", "web chat", "mobile app", "letter", "social media"]
    groups = sorted({label.split("_")[0] for label in train.labels})

    def hint(label: str) -> str:
        group = (
            groups.index(label.split("_")[0]) if rng.random() < 0.5 else rng.integers(len(groups))
        )
        return f"Product {group}"

    result = {}
    for kind, cell in {"none": None, "noise": lambda _: rng.choice(channels), "hint": hint}.items():
        known, new = (
            [(text, str(cell(own))) if cell else text for text, own in zip(*x, strict=True)]
            for x in ((train.texts, train.labels), (test.texts, test.labels))
        )
        model = classifier(seed) if has_encoder else classifier(seed, encoder="none")
        right = model.fit(known, train.labels).predict(new) == np.array(test.labels)
        result[kind] = float(right.mean())
    return result


def scale(size: int, seed: int) -> Result:
    """Runs two rounds by the command, from an empty cache of vectors, on CLINC150.

    A pool larger than the corpus has its texts again, each with a few words of another.
    """
    rng, source = np.random.default_rng(seed), named_split("clinc150", "train")
    rows = source.take(rng.permutation(max(size, len(source.texts)))[:size] % len(source.texts))
    texts = list(rows.texts)
    if size > len(source.texts):
        tails = rng.choice(source.texts, size)
        texts = [" ".join([a, *b.split()[-2:]]) for a, b in zip(texts, tails, strict=True)]
    label_of = dict(zip(texts, rows.labels, strict=True))
    with TemporaryDirectory() as folder:

        def write(name: str, rows: list[Any]) -> None:
            with Path(folder, name).open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)

        def run(*arguments: str) -> Result:
            started, command = time.perf_counter(), [sys.executable, "-m", "dvcos_jax", *arguments]
            environment = os.environ | {"DVCOS_CACHE": str(Path(folder, "cache"))}
            child = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = status
            assert not status, command
            return {"seconds": time.perf_counter() - started, "gigabytes": usage.ru_maxrss / 1e6}

        write("pool.csv", [["text"], *([text] for text in texts)])
        write("classes.csv", [[name] for name in sorted(set(source.labels))])
        usual = ["--classes", "classes.csv", "--encoder", flags.FLAGS.encoder, "--out", "model"]
        result = {"names": run("train", "pool.csv", *usual)}
        result["select"] = run("select", "model", "pool.csv", "--count", "100", "--out", "new.csv")
        with Path(folder, "new.csv").open(newline="", encoding="utf-8") as file:
            new = [row | {"label": label_of[row["text"]]} for row in csv.DictReader(file)]
        write("new.csv", [list(new[0]), *(row.values() for row in new)])
        return result | {"train": run("train", "pool.csv", "new.csv", *usual)}


def runs(part: str, name: str) -> Iterator[tuple[str, Callable[[int], Result]]]:
    """Yields each run's name, and its function of a seed."""
    given, encoders = flags.FLAGS, {"frozen": True, "none": False}
    if part == "rounds" and name in INTENTS:
        for shape in (shape for shape in given.shape if shape != "strays"):
            for picks in given.picks:
                yield f"{shape} {picks}", partial(rounds, name, shape, picks)
    if part == "ten" and name in INTENTS:
        for fine_tune in (False, True)[: 1 + given.fine_tune]:
            yield "tuned" if fine_tune else "frozen", partial(ten, name, fine_tune)
    for kind, has_encoder in encoders.items():
        for shape in (given.shape if name in INTENTS else ["balanced"]) if part == "pool" else ():
            yield f"{shape} {kind}", partial(pool, name, shape, has_encoder)
        if part == "columns" and name in INTENTS:
            yield kind, partial(columns, name, has_encoder)
    if part == "scale" and name == "clinc150":
        for size in given.size:
            yield str(size), partial(scale, size)


def main(_: list[str]) -> None:
    given = flags.FLAGS
    path = Path(given.results, f"labelling-{given.split}.json")
    warnings.simplefilter("ignore", DvcosWarning)
    with sharing_encoders():
        for part in given.part:
            for name in given.corpus:
                task = load(name, "balanced", 0)
                identity = [*describe(Corpus(task.pool, task.test), classifier(0)), given.rounds]
                for key, run in runs(part, name):
                    for seed in range(1 if part == "scale" else given.seeds):
                        once(path, f"{part} {name} {key}", seed, identity, partial(run, seed))


if __name__ == "__main__":
    parts, corpora = ["rounds", "ten", "pool", "columns", "scale"], [*INTENTS, *_REVIEWS]
    shapes, ways = ["balanced", "skewed", "strays"], ["select", "random"]
    flags.DEFINE_multi_enum("part", parts, parts, "What to run; repeat the flag.")
    flags.DEFINE_multi_enum("corpus", corpora, corpora, "A corpus; repeat the flag.")
    flags.DEFINE_multi_enum("shape", shapes, shapes, "A kind of pool; repeat the flag.")
    flags.DEFINE_multi_enum("picks", ways, ways, "How a round picks; repeat the flag.")
    flags.DEFINE_multi_integer("size", [10_000, 30_000, 100_000], "A pool's, for the part scale.")
    flags.DEFINE_integer("rounds", 5, "How many rounds of labelling.", lower_bound=0)
    flags.DEFINE_string("encoder", SMALL_ENCODER, "The encoder.")
    flags.DEFINE_bool("fine_tune", True, "Whether the part ten fine-tunes too.")
    flags.DEFINE_enum("split", "test", ["test", "valid"], "What to score. Choose only on valid.")
    flags.DEFINE_integer("seeds", 3, "How many seeds.", lower_bound=1)
    options.define_files()
    options.define_constants()
    options.define_settings(ClassifierSettings)
    options.run(main, part=["rounds"], corpus=["hwu64"], shape=["skewed"], rounds=1, seeds=1)
