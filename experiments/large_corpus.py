"""Times `dvcos train` on a million reviews. Use an idle machine with 3 GB of disk.

The labelled and the test reviews are IMDB's. The unlabelled ones are passes over its 75,000
training reviews. Each pass after the first gives a tenth of the words an ending of its own, so it
brings new words and new n-grams.
"""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, count, islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from absl import flags

from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.data.streams import write_file
from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import options
from experiments.shared.corpora import sample
from experiments.shared.results import record
from experiments.shared.timing import measure_command, write_labelled

_CHANGED = 0.1  # the share of the words that get a new ending


def perturbed(texts: Sequence[str]) -> Iterator[str]:
    """Yields the texts again and again, giving some words a new ending in each pass."""
    rng = np.random.default_rng(0)
    for number in count(1):
        for words in map(str.split, texts):
            for place in np.flatnonzero(rng.random(len(words)) < _CHANGED).tolist():
                words[place] += f"x{number}"
            yield " ".join(words)


def write_corpus(folder: Path, size: int, quick: bool) -> None:
    """Writes IMDB's two labelled files, and unlabelled texts to make `size` training texts."""
    corpus = imdb()
    if quick:
        corpus, size = sample(corpus, 400), 1000
    assert corpus.test is not None
    write_labelled(folder / "train.jsonl", corpus.train)
    write_labelled(folder / "test.jsonl", corpus.test)
    others = chain(corpus.unlabeled, perturbed([*corpus.train.texts, *corpus.unlabeled]))
    texts = islice(others, size - len(corpus.train.texts))
    batches = iter(lambda: [[text] for text in islice(texts, 10_000)], [])
    write_file(folder / "unlabeled.jsonl", ((["text"], batch) for batch in batches))


def main(_: list[str]) -> None:
    given = flags.FLAGS
    with tempfile.TemporaryDirectory() as folder:
        # A measured command's peak memory starts from this process's, so another one writes.
        with ProcessPoolExecutor(1, get_context("spawn")) as writer:
            writer.submit(write_corpus, Path(folder), given.documents, given.quick).result()
        command = f"dvcos_jax train --json{options.settings_as_arguments()}"
        files = "DIR/train.jsonl --test DIR/test.jsonl --unlabeled DIR/unlabeled.jsonl"
        result = measure_command(f"{command} {files.replace('DIR', folder)}", 0)
        result["command"] = result["command"].replace(f"{folder}/", "")
        record(Path(given.results), f"{given.documents} reviews", result)


if __name__ == "__main__":
    flags.DEFINE_integer("documents", 1_000_000, "Reviews to train on.", lower_bound=25_001)
    options.define_files(file="large_corpus.json")
    options.define_settings(ClassifierSettings)
    options.run(main, documents=25_001)
