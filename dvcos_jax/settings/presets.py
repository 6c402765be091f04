"""Named sets of the estimators' settings."""

from collections.abc import Mapping
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.multitask import SMALL_ENCODER
from dvcos_jax.settings.rules import one_of

_OURS: dict[str, dict[str, Any]] = {
    "default": {},
    "fast": {"dimensions": 32, "epochs": 6},
    "accurate": {"sequence_epochs": "auto"},
    "few-shot": {"encoder": SMALL_ENCODER, "fine_tune": True},
}
_PAPER = {
    "solver": "sgd",
    "dimensions": 500,
    "negatives": 5,
    "min_documents": 2,
    "max_vocabulary": None,
    "label_weights": False,
}
# Thongtan and Phienthrakul 2019.
_TABLE_2: dict[str, dict[str, Any]] = {
    "dot": {"epochs": 10, "learning_rate": 0.25, "annealing": True},
    "l2r": {"epochs": 20, "learning_rate": 0.025, "annealing": False, "l2": 0.01},
    "cosine": {"epochs": 120, "learning_rate": 0.001, "annealing": False, "alpha": 6.0},
}


PRESET_NAMES = (*_OURS, "paper")


def preset_settings(preset: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a preset sets. The paper's depends on the objective among the `changes`."""
    one_of(*PRESET_NAMES).check("preset", preset)
    if preset in _OURS:
        return _OURS[preset]
    objective = changes.get("objective", "cosine")
    if changes.get("solver", "sgd") != "sgd":
        raise DvcosError("The paper's settings are for sgd. Leave out `solver` or `preset`.")
    if not (isinstance(objective, str) and objective in _TABLE_2):
        raise DvcosError(
            "The paper has settings only where `objective` is 'cosine', 'dot' or 'l2r'. Take one "
            "of those, and then change it with set_params(objective=...)."
        )
    return _PAPER | _TABLE_2[objective]
