"""Trains document vectors for as long as the paper does, and measures them along the way.

A run records its scores as it goes and keeps checkpoints, so the same command resumes it.
"""

import shutil
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from dvcos_jax import DocVectorizer
from dvcos_jax.common.errors import DivergedError
from dvcos_jax.data.tables import Corpus
from dvcos_jax.docvec.training import Epoch
from dvcos_jax.runtime import run_record
from experiments.shared.corpora import all_texts
from experiments.shared.recording import describe

_POINTS = 1000  # the reviews that Figure 2 shows
_SCORES = 20  # in a run
_CHECKPOINT_MINUTES = 10


class _Finished(Exception):
    """Ends a fit after its last epoch. The paper scores the vectors as they are then."""


def has_ended(run: dict[str, Any]) -> bool:
    return "trained_accuracy" in run or "error" in run


def measure(epoch: Epoch, corpus: Corpus) -> dict[str, float]:
    """Scores an epoch's vectors as the paper's Tables 1 and 3 do."""
    assert corpus.test is not None
    labels = corpus.train.labels + corpus.test.labels
    accuracy = epoch.accuracy(labels, slice(len(corpus.train.labels), None))
    return {"trained_accuracy": accuracy, "loss": epoch.loss, **epoch.statistics(labels)}


def plane(epoch: Epoch, corpus: Corpus) -> dict[str, list[Any]]:
    """Returns the first two principal components of some random reviews, with their labels."""
    assert corpus.test is not None
    labels = corpus.train.labels + corpus.test.labels
    shown = np.random.default_rng(0).permutation(len(labels))[:_POINTS]
    points = PCA(2, random_state=0).fit_transform(epoch.vectors[: len(labels)].astype(float))
    return {"points": points[shown].round(3).tolist(), "labels": [labels[row] for row in shown]}


def run(
    path: Path, model: DocVectorizer, corpus: Corpus, checkpoints: Path, variant: str = ""
) -> dict[str, Any]:
    """Makes or resumes a run that `path` lacks. Its `curve` has the scores after some epochs."""
    name = f"{variant or model.objective} {model.max_ngram}"
    key = f"{name}/{model.random_state}/{run_record.digest([describe(corpus, model)])}"
    found = run_record.recorded(path).get(key, {"curve": {}, "seconds": 0})
    if has_ended(found):
        print(f"{key}: already in {path}", file=sys.stderr)
        return found
    run_record.require_writable(path)
    last, started = int(model.epochs), time.perf_counter() - found["seconds"]

    def score(epoch: Epoch) -> None:
        if epoch.number % max(last // _SCORES, 1) and epoch.number < last:
            return
        scores = measure(epoch, corpus)
        found["curve"][str(epoch.number)] = scores
        found.update(settings=model.get_params(), seconds=round(time.perf_counter() - started))
        if epoch.number == last:
            found.update(scores)
            if (model.max_ngram, model.random_state) == (3, 0) and not variant:
                found.update(plane(epoch, corpus))
        run_record.record(path, key, found)
        print(f"{name}, epoch {epoch.number} of {last}: {scores}", flush=True)
        if epoch.number == last:
            raise _Finished

    folder = checkpoints / run_record.digest([key])
    try:
        model.fit(
            all_texts(corpus),
            callback=score,
            checkpoints=folder,
            checkpoint_minutes=_CHECKPOINT_MINUTES,
        )
    except _Finished:
        pass
    except DivergedError as error:
        found.update(error=str(error), seconds=round(time.perf_counter() - started))
        run_record.record(path, key, found)
    shutil.rmtree(folder, ignore_errors=True)
    return found
