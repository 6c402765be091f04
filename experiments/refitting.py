"""Trains vectors on IMDB's training and unlabelled texts, and then classifiers on a few labels.

Each fit is the `dvcos train` command in a new process. Use an idle machine.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from absl import flags
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from dvcos_jax import load
from dvcos_jax.data.benchmarks import imdb
from experiments.shared import options
from experiments.shared.results import record
from experiments.shared.timing import write_labelled

LABELS = 100


def train(*arguments: Any) -> tuple[dict[str, Any], float]:
    """Runs the command, and returns what it printed and the seconds of its whole process."""
    command = [sys.executable, "-m", "dvcos_jax", "train", "--json", *map(str, arguments)]
    started = time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed), time.perf_counter() - started


def main(_: list[str]) -> None:
    corpus = options.sized(imdb())
    assert corpus.test is not None
    test = corpus.test
    with TemporaryDirectory() as scratch:
        vectors, model, file = (Path(scratch, name) for name in ("vectors", "model", "few.csv"))
        write_labelled(file, corpus.train)
        source = file if options.is_quick() else "imdb"
        first_seconds = train(source, "--no-labels", "--out", vectors)[1]
        for seed in range(flags.FLAGS.seeds):
            few = corpus.train.take(
                np.random.default_rng(seed).permutation(len(corpus.train.texts))[:LABELS]
            )
            write_labelled(file, few)
            refit = file, "--vectors", vectors, "--out", model
            peer = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=30))
            result = {
                "first_seconds": first_seconds,
                "validated_seconds": train(*refit)[1],
                "refit_seconds": train(*refit, "--no-validation")[1],
                "accuracy": load(model).score(test.texts, test.labels),
                "tfidf": peer.fit(few.texts, few.labels).score(test.texts, test.labels),
            }
            record(options.results("refitting"), f"imdb/{seed}", result)


if __name__ == "__main__":
    flags.DEFINE_integer("seeds", 5, "How many draws of the labelled texts.", lower_bound=1)
    options.define_files()
    options.run(main, seeds=1)
