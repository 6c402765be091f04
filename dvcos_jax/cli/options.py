"""Declares the commands and their flags. It imports nothing heavy, so `--help` answers at once."""

import argparse
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from dvcos_jax import __version__
from dvcos_jax.cli.flags import (
    CLASSIFIER,
    MULTITASK,
    RESUMING,
    add_distributed_flags,
    add_file_flags,
    add_setting_flags,
)
from dvcos_jax.settings.estimators import PRESET_NAMES
from dvcos_jax.settings.fields import DTYPE, EXPORT_FORMAT, POSITIVE
from dvcos_jax.settings.multitask import PRESETS


def parser() -> argparse.ArgumentParser:
    """Builds the parser of `dvcos`, with a subcommand for each of `COMMANDS`."""
    top = argparse.ArgumentParser(
        prog="dvcos",
        description="Train and use text classifiers: document vectors, or a multitask BERT.",
        epilog="Try: dvcos train demo --out model",
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"dvcos {__version__}")
    commands = top.add_subparsers(dest="command", required=True)
    for name, spec in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=spec.summary,
            description=spec.summary,
            epilog=f"Example:\n  dvcos {name} {spec.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        _add_arguments(command, name)
        if spec.everyday:
            command.add_argument(
                "--help-all",
                action=_HelpAll,
                nargs=0,
                default=argparse.SUPPRESS,
                help="list every flag: for reading files, the model, the solver and a cluster",
            )
            command.formatter_class = partial(_ShortHelp, flags=spec.everyday)
    return top


class _ShortHelp(argparse.RawDescriptionHelpFormatter):
    """Leaves all but some flags out of the help and the usage."""

    def __init__(self, prog: str, flags: str, **options: Any) -> None:
        super().__init__(prog, **options)
        self._flags = {"--help-all", *flags.split()}

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: str | None = None) -> None:
        required = [action for action in actions if action.required]
        super().add_usage(usage, required, groups, prefix)

    def add_argument(self, action: argparse.Action) -> None:
        if action.required or self._flags.intersection(action.option_strings):
            super().add_argument(action)


class _HelpAll(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        parser.print_help()
        parser.exit()


def _add_arguments(command: argparse.ArgumentParser, name: str) -> None:
    """Adds a command's own arguments, among those that it shares with other commands."""
    trains = name in ("train", "multitask")
    if not trains and name != "audit":
        command.add_argument(
            "model",
            metavar="DIR",
            help="a saved model" + _OR_HUB * (name in ("evaluate", "predict", "serve", "shrink")),
        )
    COMMANDS[name].add_arguments(command)
    if trains:
        command.add_argument(
            "--repeat",
            metavar="DIR",
            help="in place of the data and the flags: those that trained this model",
        )
        add_distributed_flags(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    if name in ("evaluate", "predict", "serve", "shrink", "embed", "export"):
        command.add_argument("--task", metavar="NAME", help="of a multitask model")
    if name not in ("multitask", "export"):
        add_setting_flags(command, [CLASSIFIER["backend"]])
        command.set_defaults(backend=CLASSIFIER["backend"].default)


def _train(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "source",
        metavar="SOURCE",
        nargs="+",
        help="one or more files or folders of class folders, or imdb, polarity, newsgroups or demo",
    )
    add("--out", required=True, metavar="DIR", help="the folder for the model")
    add("--test", metavar="FILE", help="labelled texts to score")
    add("--unlabeled", metavar="FILE", help="more texts to learn from, without labels")
    add(
        "--classes",
        metavar="FILE",
        help="a name a line, or a table of names and descriptions; texts then need no label",
    )
    add("--transductive", action="store_true", help="train on the test texts too, without labels")
    add(
        "--no-labels",
        dest="labels",
        action="store_false",
        help="train only the vectors, for embed, similar and a later --vectors",
    )
    add(
        "--tune",
        type=_seconds,
        metavar="SECONDS",
        help="first search this long for better settings, on held-out training texts",
    )
    add(
        "--no-validation",
        dest="validation",
        action="store_false",
        help="with no test set, skip the score and the extra training that it takes",
    )
    add(
        "--checkpoint-minutes",
        type=float,
        default=5,
        metavar="X",
        help="the time between checkpoints, from which the same command resumes (5)",
    )
    _add_rename(command)
    _add_model_flags(command)


def _add_rename(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--rename",
        action="append",
        type=_renaming,
        metavar="OLD=NEW",
        help="read one label as another; repeat it to merge several",
    )


def _multitask(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="TASKS", help="a TOML file; or cs224n, sst, quora, sts, cfimdb or yelp")
    add("--out", required=True, metavar="DIR", help="the folder for the model")
    add(
        "--preset",
        choices=list(PRESETS),
        help="MiniLM for a laptop (the default), MPNet for more accuracy there, BERT-base for "
        "an accelerator, or the report's",
    )
    add("--yelp", action="store_true", help="give SST-5 a first stage on Yelp")
    for_a_task = partial(add, action="append", dest="task_options")
    for_a_task("--weight", type=_weight, metavar="TASK=X", help="a factor on its loss")
    for_a_task(
        "--set",
        type=_task_option,
        metavar="TASK.KEY=VALUE",
        help="a task's batch_loss, class_weight, metric, pairs or range: sts.metric=spearman",
    )
    add_setting_flags(command.add_argument_group("resuming and logging"), RESUMING.values())
    changes = command.add_argument_group("changes to the preset (none lifts a limit)")
    add_setting_flags(changes, MULTITASK.values(), show_defaults=False)


def _audit(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="FILE", help="labelled texts")
    add("--out", required=True, metavar="FILE", help="a .csv, .tsv, .jsonl or .xlsx file")
    _add_model_flags(command)


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    """Adds the flags of a command that reads labelled texts and fits a model to them."""
    command.add_argument("--numeric", action="store_true", help="the labels are numbers to predict")
    add_file_flags(command, labels=True, training=True)
    settings = command.add_argument_group("settings (defaults in brackets)")
    settings.add_argument(
        "--preset",
        choices=PRESET_NAMES,
        default="default",
        help="Settings that other flags change. few-shot downloads an encoder and fine-tunes it, "
        "for up to a few thousand labels. accurate is slow, and paper is slower. (default)",
    )
    add_setting_flags(settings, (s for s in CLASSIFIER.values() if s.name != "backend"))


def _evaluate(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="FILE", help="labelled texts, or a benchmark's name")
    add = command.add_mutually_exclusive_group().add_argument
    add("--min-confidence", type=_share, metavar="P", help="score only the labels that reach P too")
    add(
        "--target-accuracy",
        type=_share,
        metavar="A",
        help="find the lowest P that gives this accuracy, as in 0.95, with 95%% confidence",
    )
    add = command.add_argument
    add(
        "--min-familiarity",
        type=_share,
        metavar="F",
        help="with either, score only the texts that are this familiar (0; with --save, 0.05)",
    )
    add("--save", action="store_true", help="keep both thresholds in the model, to predict with")
    add("--against", metavar="DIR", help="another model, to compare with row by row")
    _add_rename(command)
    add("--out", dest="wrong", metavar="FILE", help="the wrong rows: .csv, .tsv, .jsonl or .xlsx")
    add_file_flags(command, labels=True)


def _shrink(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--out", required=True, metavar="DIR", help="the folder for the small model")
    add("--megabytes", required=True, type=float, metavar="N", help="its most millions of bytes")
    add("--unlabeled", metavar="FILE", help="texts on which DIR teaches a model with no encoder")
    add("--calibrate", metavar="FILE", help="with those: new labelled texts, to calibrate it on")
    add("--test", metavar="FILE", help="labelled texts on which to score both models")
    add_file_flags(command, labels=True)


def _predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="FILE", nargs="?", default="-", help="texts; - or none: standard input")
    add("--out", metavar="FILE", help="a .csv, .tsv, .jsonl or .xlsx file (standard output)")
    _add_answer_flags(command)
    add_file_flags(command, labels=False)


def _serve(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--host", default="127.0.0.1", help="any but the loopback needs DVCOS_TOKEN set (127.0.0.1)"
    )
    add("--port", type=_port, default=8000, metavar="N", help="0 takes any that is free (8000)")
    _add_answer_flags(command)


def _add_answer_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--top", "-k", type=_count, metavar="K", help="give the K likeliest labels"
    )
    add = command.add_argument_group("abstaining (either sets the saved ones aside)").add_argument
    add(
        "--min-confidence",
        type=_share,
        metavar="P",
        help="give no label below P; of tags, give each from P",
    )
    add("--min-familiarity", type=_share, metavar="F", help="give none to a less familiar text")


def _select(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="FILE", help="the texts to choose from")
    add("--count", type=_count, default=100, metavar="N", help="how many rows (100)")
    add("--out", required=True, metavar="FILE", help="an .xlsx, .csv, .tsv or .jsonl file")
    add_file_flags(command, labels=True)


def _embed(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="FILE", help="texts; - is standard input")
    command.add_argument("--out", required=True, metavar="FILE", help="a .npy file, a row a text")
    add = command.add_argument_group("with a checkpoint (by default, its own)").add_argument
    add("--pooling", choices=["mean", "cls", "pooler", "max"], help="from tokens to one vector")
    add("--max-length", type=_count, metavar="N", help="cut texts to N tokens, in place of windows")
    add("--dtype", choices=DTYPE.choices, help="the precision of the matrix products (auto)")
    add_file_flags(command, labels=False)


def _export(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--to", required=True, choices=EXPORT_FORMAT.choices, help="the format")
    add("--out", required=True, metavar="DIR", help="a new or empty folder")
    add("--no-head", dest="head", action="store_false", help="write only the encoder")
    add("--name", help="by which a wheel is imported (dvcos_model)")


def _similar(command: argparse.ArgumentParser) -> None:
    command.add_argument("query", metavar="TEXT", help="a text, in quotes")
    command.add_argument("--top", "-k", type=_count, default=5, metavar="K", help="how many (5)")


def _explain(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("query", metavar="TEXT", help="a text, in quotes")
    add("--for", dest="explained", metavar="LABEL", help="the label to explain (the likeliest)")
    add("--top", "-k", type=_count, default=10, metavar="K", help="n-grams on each side (10)")


def _plot(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="FILE", nargs="?", help="labelled texts to score in it")
    add("--out", metavar="FILE", help="a .png, .svg or .pdf file (DIR/plot.png)")
    add_file_flags(command, labels=True)


class Command(NamedTuple):
    """Describes a subcommand: the module that runs it, its help, and how to add its flags."""

    module: str  # which has a function of the command's name
    summary: str
    example: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    everyday: str = ""  # the flags that --help lists, if all of them would not fit on a screen


_TASK_FILE = """tasks.toml --out model

where tasks.toml holds, for each task:
  [tasks.mood]
  kind = "classification"  # or multilabel, regression, token_classification,
                           # pair_classification, scored_pairs,
                           # positive_pairs, simcse or masked_lm
  train = "mood.csv"
  dev = "mood-dev.csv\""""
_OR_HUB = ", or one of transformers: its folder, or OWNER/NAME on Hugging Face"
_FITTING = "--out --text --label --group --numeric --preset --encoder --json"

COMMANDS = {
    "train": Command(
        "train",
        "Train a classifier, a regressor or vectors alone. Score the model, and save it.",
        "tickets.xlsx --text subject --text body --label queue --out model",
        _train,
        f"{_FITTING} --test --classes --unlabeled --no-labels --tune --class-weight --seed "
        "--repeat",
    ),
    "multitask": Command(
        "multitask",
        "Fine-tune one encoder on several tasks. Repeat the command to resume an unfinished run.",
        _TASK_FILE,
        _multitask,
        "--out --repeat "
        "--preset --weight --encoder --surgery --epochs --learning-rate --seed --json",
    ),
    "evaluate": Command(
        "evaluate",
        "Score a saved model, compare it with another, and choose where it should abstain.",
        "model held_out.csv --target-accuracy 0.95",
        _evaluate,
    ),
    "select": Command(
        "select",
        "Choose the rows that are most worth labelling, and write them with the model's guesses.",
        "model tickets.csv --count 100 --out to_label.xlsx",
        _select,
    ),
    "audit": Command(
        "train",
        "Rank a file's rows by doubt about their labels, each with a likelier label.",
        "tickets.csv --out suspects.csv",
        _audit,
        _FITTING,
    ),
    "shrink": Command(
        "evaluate",
        "Prune and round a saved model to a size, or have it teach a small one.",
        "model --megabytes 10 --out small --test held_out.csv",
        _shrink,
    ),
    "predict": Command(
        "predict",
        "Label each row of a file, keeping its order and columns.",
        "model new.csv --top 3 --out labelled.csv",
        _predict,
    ),
    "serve": Command(
        "predict",
        'Answer POST /predict {"texts": [...]} over HTTP, with the columns of predict.',
        "model --port 8000",
        _serve,
    ),
    "embed": Command(
        "embed",
        "Write each text's vector. DIR may also be an encoder's folder, or its Hugging Face name.",
        "sentence-transformers/all-MiniLM-L6-v2 new.csv --out vectors.npy",
        _embed,
    ),
    "export": Command(
        "export",
        "Write a model as a small Python package, or for transformers.",
        "model --to wheel --out dist",
        _export,
    ),
    "similar": Command(
        "inspect",
        "List the training documents nearest to a text.",
        'model "the printer jams"',
        _similar,
    ),
    "explain": Command(
        "inspect",
        "Split a text's score among its n-grams and its vector.",
        'model "slow, but worth it"',
        _explain,
    ),
    "plot": Command(
        "inspect",
        "Draw the vectors by class, the loss, the confusions and accuracy against coverage.",
        "model held_out.csv --out plot.png",
        _plot,
    ),
}


def _count(text: str) -> int:
    """Parses a whole number of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = (part.strip() for part in text.rpartition("="))
    if not (old and new):
        raise argparse.ArgumentTypeError(f"{text!r} is not as in refunds=billing")
    return old, new


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if POSITIVE.accepts(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _share(text: str) -> float:
    """Parses a number from 0 to 1."""
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


def _weight(text: str) -> tuple[str, str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, "weight", float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not as in sst=2") from None


def _task_option(text: str) -> tuple[str, str, Any]:
    """Parses a task's name, a key, and a value that is TOML or else a plain word."""
    place, _, value = text.partition("=")
    name, _, key = place.rpartition(".")
    if not (name and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not as in sts.metric=spearman")
    with suppress(tomllib.TOMLDecodeError):
        return name, key, tomllib.loads(f"value = {value}")["value"]
    return name, key, value
