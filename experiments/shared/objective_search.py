"""The search by which `tune_objectives` chooses each objective's settings, and its winners."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

from experiments.shared.recording import RESULTS, finished_runs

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
