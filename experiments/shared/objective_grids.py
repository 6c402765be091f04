"""Lists the settings that `tune_objectives` tries, and looks up the winners."""

from itertools import product
from typing import Any

from experiments.shared.recording import RESULTS, finished_runs

DOCUMENTS = 10_000  # the size of the sample that the committed search used
_SGD_RATES = {"learning_rate": (0.025, 0.05, 0.1)}
_ALPHAS = {"alpha": (3, 4, 6)}
GRIDS: dict[str, dict[str, dict[str, Any]]] = {
    "alternating": {
        "dot": {"learning_rate": (2, 4, 8), "negatives": (1, 2)},
        "l2r": {"learning_rate": (1, 2, 4), "l2": (0.01, 0.03)},
        "cosine": _ALPHAS | {"negatives": (2, 5)},
    },
    "sgd": {
        "dot": _SGD_RATES | {"negatives": (2, 5)},
        "l2r": _SGD_RATES | {"l2": (0.003, 0.01)},
        "cosine": _ALPHAS | {"negatives": (5, 10)},
    },
}


def candidates(solver: str, objective: str) -> dict[str, dict[str, Any]]:
    """Lists the settings of each point of an objective's grid, by name."""
    grid = GRIDS[solver][objective]
    found = {}
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        name = " ".join([objective, *(f"{key}={value}" for key, value in settings.items())])
        found[name] = {"solver": solver, "objective": objective, **settings}
    return found


def best_settings(solver: str, objective: str) -> dict[str, Any]:
    """Returns the candidate with the highest validation accuracy in the committed results."""
    tried = candidates(solver, objective)
    rows = finished_runs(RESULTS / f"tuning-{solver}-{DOCUMENTS}.json").rows
    best = max((row for row in rows if row["variant"] in tried), key=lambda row: row["mean"] or 0)
    return tried[best["variant"]]
