"""Measures the accuracy, time and peak memory of `dvcos train` and its peers on the test sets.

Each run is a new process, timed from its start, through reading its input, training and saving,
to the last test score. Ours compile their kernel anew each time. Run it on an idle machine.
"""

from pathlib import Path

from absl import flags

from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import options
from experiments.shared.results import record
from experiments.shared.timing import measure_command

_OURS = "dvcos_jax train --json"
_PEER = "experiments.run_peer --peer"
# Each run's command, after `python -m`. `measure_command` writes the .jsonl files.
RUNS = {
    "imdb": f"{_OURS} imdb",
    "imdb-transductive": f"{_OURS} imdb --transductive",
    "imdb-fast": f"{_OURS} imdb --preset fast",
    "imdb-accurate": f"{_OURS} imdb --preset accurate",
    "imdb-accurate-transductive": f"{_OURS} imdb --preset accurate --transductive",
    "imdb-vectors": f"{_OURS} imdb --features vectors",
    "imdb-bag": f"{_OURS} imdb --features bag",
    "imdb-xla": f"{_OURS} imdb --backend xla",
    "imdb-nbsvm": f"{_PEER} nbsvm",
    "imdb-fasttext": f"{_PEER} fasttext",
    "imdb-doc2vec": f"{_PEER} doc2vec",
    "polarity-transductive": f"{_OURS} polarity --transductive",
    "polarity-sgd": f"{_OURS} polarity --features vectors --solver sgd",
    "newsgroups": f"{_OURS} newsgroups",
    "demo": f"{_OURS} demo",
    "cooking": f"{_OURS} cooking.jsonl --test cooking-test.jsonl",
    "cooking-fasttext": f"{_PEER} cooking-fasttext",
    "short": f"{_OURS} short.jsonl --test short-test.jsonl",
    "short-validated": f"{_OURS} short.jsonl",
    "short-fasttext": f"{_PEER} short-fasttext",
    "films-20": f"{_OURS} films-20.jsonl --test films-20-test.jsonl",
    "films-2000": f"{_OURS} films-2000.jsonl --test films-2000-test.jsonl",
    "reviews": f"{_OURS} reviews.jsonl",
}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    for seed in given.seed:
        for name in given.run:
            command = RUNS[name] + options.settings_as_arguments() * RUNS[name].startswith(_OURS)
            record(Path(given.results), f"{name}/{seed}", measure_command(command, seed))


if __name__ == "__main__":
    flags.DEFINE_multi_enum("run", list(RUNS), list(RUNS), "What to run; repeat the flag.")
    flags.DEFINE_multi_integer("seed", [0], "A seed; repeat the flag.")
    options.define_files(file="benchmark.json")
    options.define_settings(ClassifierSettings)
    options.run(main, run=["demo"])
