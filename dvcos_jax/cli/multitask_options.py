"""Declares the flags of `dvcos multitask`.

A flag that is not given keeps the task file's or the preset's value.
"""

import argparse

from dvcos_jax.cli.settings import MULTITASK, RESUMING, add_setting_flags
from dvcos_jax.settings.multitask import PRESETS

EXAMPLE = """tasks.toml --out model

where tasks.toml holds, for each task:
  [tasks.mood]
  kind = "classification"  # or multilabel, regression, token_classification,
                           # pair_classification or scored_pairs
  train = "mood.csv"
  dev = "mood-dev.csv\""""


def add_multitask_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="TASKS", help="a TOML file; or cs224n, sst, quora, sts, cfimdb or yelp")
    add("--out", required=True, metavar="DIR", help="the folder for the model")
    add(
        "--preset",
        choices=list(PRESETS),
        help="MiniLM for a laptop (the default), E5-small for more accuracy there, BERT-base for "
        "an accelerator, or the report's",
    )
    add("--yelp", action="store_true", help="give SST-5 a first stage on Yelp")
    add("--weight", action="append", type=_weight, metavar="TASK=X", help="a factor on its loss")
    add_setting_flags(command.add_argument_group("resuming and logging"), RESUMING.values())
    changes = command.add_argument_group("changes to the preset (none lifts a limit)")
    add_setting_flags(changes, MULTITASK.values(), show_defaults=False)


def _weight(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not as in sst=2") from None
