"""Trains document vectors as the paper does, and searches for each objective's settings.

A run records its scores as it goes and keeps checkpoints, so the same command resumes it.
"""

import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from dvcos_jax import DocVectorizer
from dvcos_jax.common.errors import DivergedError
from dvcos_jax.data.tables import Corpus
from dvcos_jax.docvec.callback import Epoch
from dvcos_jax.runtime import run_record
from experiments.shared.corpora import all_texts
from experiments.shared.options import RESULTS
from experiments.shared.results import describe, finished_runs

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
    found = run_record.read_results(path).get(key, {"curve": {}, "seconds": 0})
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


DOCUMENTS = 10_000  # the size of the sample that the committed search used
Point = tuple[float, ...]  # a value from each of an objective's ladders

_NEGATIVES = {"negatives": (0.25, 0.5, 1, 2, 5, 10, 20, 40)}
_PENALTIES = {"l2": (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)}
_ALPHAS = {"alpha": (1, 2, 3, 4, 6, 8, 12, 16)}
_RATES = {"learning_rate": (0.25, 0.5, 1, 2, 4, 8, 16, 32)}
_SGD_RATES = {"learning_rate": (0.0125, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8)}
# Each objective has two settings to search, and a point to start from.
SEARCHES: dict[str, dict[str, tuple[Mapping[str, Sequence[float]], Point]]] = {
    "alternating": {
        "dot": (_RATES | _NEGATIVES, (2, 2)),
        "l2r": (_RATES | _PENALTIES, (2, 0.03)),
        "cosine": (_ALPHAS | _NEGATIVES, (4, 2)),
    },
    "sgd": {
        "dot": (_SGD_RATES | _NEGATIVES, (0.1, 2)),
        "l2r": (_SGD_RATES | _PENALTIES, (0.1, 0.01)),
        "cosine": (_ALPHAS | _NEGATIVES, (4, 5)),
    },
}


def climb(ladders: Sequence[Sequence[float]], start: Point, score: Callable[..., float]) -> Point:
    """Moves one rung at a time to a better point, until no neighbour is better.

    So the search widens by itself, and its winner has been tried against both sides of each value.
    """
    score = cache(score)
    best = start
    while True:
        to_beat = score(best)
        better = (point for point in neighbours(ladders, best) if score(point) > to_beat)
        if (found := next(better, None)) is None:
            return best
        best = found


def neighbours(ladders: Sequence[Sequence[float]], point: Point) -> Iterator[Point]:
    """Yields the points that are one rung up or down on one ladder."""
    for axis, ladder in enumerate(ladders):
        rung = ladder.index(point[axis])
        for other in (rung + 1, rung - 1):
            if 0 <= other < len(ladder):
                yield (*point[:axis], ladder[other], *point[axis + 1 :])


def candidate(solver: str, objective: str, point: Point) -> tuple[str, dict[str, Any]]:
    """Returns a point's name and its settings."""
    settings = dict(zip(SEARCHES[solver][objective][0], point, strict=True))
    name = " ".join([objective, *(f"{key}={value}" for key, value in settings.items())])
    return name, {"solver": solver, "objective": objective, **settings}


def best_settings(solver: str, objective: str) -> dict[str, Any]:
    """Returns the candidate with the highest validation accuracy in the committed results."""
    points = product(*SEARCHES[solver][objective][0].values())
    known = dict(candidate(solver, objective, point) for point in points)
    rows = finished_runs(RESULTS / f"tuning-{solver}-{DOCUMENTS}.json").rows
    best = max((row for row in rows if row["variant"] in known), key=lambda row: row["mean"] or 0)
    return known[best["variant"]]
