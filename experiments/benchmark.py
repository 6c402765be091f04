"""Measures the accuracy, time and peak memory of `dvcos train` and its peers on the test sets.

Each run is a new process, timed from its start, through reading its files, training and saving,
to the last test score. Ours compile their kernels anew each time, and give the time of each stage.
Run it on an idle machine. To see what a change does, give a checkout without it as `--baseline`.
"""

from pathlib import Path
from typing import Any

from absl import flags

from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import options
from experiments.shared.results import record
from experiments.shared.timing import measure_command

_OURS = "dvcos_jax train --json"
_PEER = "experiments.run_peer --peer"
_LABELLED_IMDB = "imdb.csv --test imdb-test.csv"
_IMDB = f"{_LABELLED_IMDB} --unlabeled imdb-unlabeled.csv"
_COOKING = "cooking.jsonl --test cooking-test.jsonl"
_SHORT = "short.jsonl --test short-test.jsonl"
# Each run's command, after `python -m`. `measure_command` writes the files.
RUNS = {
    "imdb": f"{_OURS} {_IMDB}",
    "imdb-transductive": f"{_OURS} {_IMDB} --transductive",
    "imdb-fast": f"{_OURS} {_IMDB} --preset fast",
    "imdb-accurate": f"{_OURS} {_IMDB} --preset accurate",
    "imdb-accurate-transductive": f"{_OURS} {_IMDB} --preset accurate --transductive",
    "imdb-vectors": f"{_OURS} {_IMDB} --features vectors",
    "imdb-bag": f"{_OURS} {_IMDB} --features bag",
    "imdb-xla": f"{_OURS} {_IMDB} --backend xla",
    "imdb-nbsvm": f"{_PEER} nbsvm --train {_LABELLED_IMDB}",
    "imdb-fasttext": f"{_PEER} fasttext --train {_LABELLED_IMDB}",
    "imdb-doc2vec": f"{_PEER} doc2vec --train {_IMDB}",
    "polarity-transductive": f"{_OURS} polarity --transductive",
    "polarity-sgd": f"{_OURS} polarity --features vectors --solver sgd",
    "newsgroups": f"{_OURS} newsgroups",
    "demo": f"{_OURS} demo",
    "cooking": f"{_OURS} {_COOKING}",
    "cooking-fasttext": f"{_PEER} cooking-fasttext --train {_COOKING}",
    "short": f"{_OURS} {_SHORT}",
    "short-validated": f"{_OURS} short.jsonl",
    "short-fasttext": f"{_PEER} short-fasttext --train {_SHORT}",
    "films-20": f"{_OURS} films-20.jsonl --test films-20-test.jsonl",
    "films-2000": f"{_OURS} films-2000.jsonl --test films-2000-test.jsonl",
    "reviews": f"{_OURS} reviews.jsonl",
}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    for seed in given.seed:
        for name in given.run:
            command = RUNS[name] + options.settings_as_arguments() * RUNS[name].startswith(_OURS)
            measured = measure_command(command, seed)
            record(Path(given.results), f"{name}/{seed}", measured)
            print(f"{name}: {_describe(measured)}")
            if given.baseline and command.startswith(_OURS):
                before = measure_command(command, seed, checkout=given.baseline)
                print(f"{name}, in {given.baseline}: {_describe(before)}", flush=True)


def _describe(run: dict[str, Any]) -> str:
    score = run.get("precision_at_1", run.get("accuracy"))
    stages = ", ".join(f"{stage} {seconds}" for stage, seconds in run["stage_seconds"].items())
    return f"{score:.2%} in {run['seconds']} s ({stages}), {run['peak_gib']} GiB"


if __name__ == "__main__":
    flags.DEFINE_multi_enum("run", list(RUNS), list(RUNS), "What to run; repeat the flag.")
    flags.DEFINE_multi_integer("seed", [0], "A seed; repeat the flag.")
    flags.DEFINE_string("baseline", None, "Another checkout, to run in turn with this one.")
    options.define_files(file="benchmark.json")
    options.define_settings(ClassifierSettings)
    options.run(main, run=["demo"])
