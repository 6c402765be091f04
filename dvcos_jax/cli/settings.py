"""The estimators' settings as flags."""

import argparse
import re
from typing import Any

from dvcos_jax.cli.multitask_options import RUN, flag_of
from dvcos_jax.cli.multitask_options import SETTINGS as MULTITASK_SETTINGS

# `DocClassifier`'s settings by flag. One that is not given keeps the library's default.
SETTINGS: dict[str, dict[str, Any]] = {
    "--preset": {
        "choices": ["default", "fast", "accurate", "paper"],
        "help": "settings that other flags change; accurate is slow, and paper slower (default)",
    },
    "--features": {
        "choices": ["both", "vectors", "bag"],
        "help": "what the classifier reads (both)",
    },
    "--objective": {
        "choices": ["cosine", "dot", "l2r"],
        "help": "the vectors' similarity (cosine)",
    },
    "--solver": {
        "choices": ["alternating", "sgd"],
        "help": "sgd is the paper's, and slow (alternating)",
    },
    "--seed": {"type": int, "dest": "random_state", "help": "the random seed (0)"},
    "--dimensions": {"type": int, "help": "the length of a vector (128)"},
    "--max-ngram": {"type": int, "help": "the most words in an n-gram (3)"},
    "--min-documents": {
        "type": int,
        "help": "texts an n-gram needs for a vector (2 to 5, by size)",
    },
    "--max-vocabulary": {"type": int, "help": "the most n-grams; the rarest stay out (5000000)"},
    "--epochs": {
        "type": int,
        "help": "passes over the corpus (10; for dot and l2r, 32; for sgd, by its size)",
    },
    "--learning-rate": {
        "type": float,
        "help": "a factor on the step lengths, or sgd's rate (by the objective)",
    },
    "--annealing": {
        "action": argparse.BooleanOptionalAction,
        "help": "lower the rate during the run (on, but for a cosine in sgd)",
    },
    "--batch-size": {"type": int, "help": "pairs in a step of sgd (up to 128)"},
    "--alpha": {"type": float, "help": "the scale of the cosine (4)"},
    "--l2": {"type": float, "help": "the penalty of l2r (0.01)"},
    "--negatives": {"type": float, "help": "noise n-grams for each true one (2; for sgd, 5)"},
    "--noise": {"choices": ["auto", "moments", "sampled"], "help": "the noise term's form (auto)"},
    "--label-weights": {
        "action": argparse.BooleanOptionalAction,
        "help": "let labels weight the n-grams while the vectors train (on from 10,000 labels)",
    },
    "--sequence-epochs": {
        "type": int,
        "help": "passes of a slow network that reads the n-gram vectors in order (0)",
    },
    "--C": {"type": float, "help": "a factor on the regressions' inverse penalties (1)"},
    "--class-weight": {
        "choices": ["balanced"],
        "help": "count rare classes as much as common ones",
    },
    "--keep-texts": {"action": "store_true", "help": "save the training texts, for similar"},
}
_FLAG_OF = {spec.get("dest", flag[2:].replace("-", "_")): flag for flag, spec in SETTINGS.items()}


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name in _FLAG_OF}


def with_flags(message: str, command: str) -> str:
    """Puts flags in place of the library's names for settings, which stand in backticks."""
    others = [*RUN, *MULTITASK_SETTINGS, "yelp"] if command == "multitask" else []
    flags = _FLAG_OF | {
        name: flag_of(name)
        for name in (*others, "pooling", "max_length", "task", "checkpoint_minutes")
    }
    return re.sub(r"`(\w+)`", lambda name: flags.get(name[1], name[0]), message)
