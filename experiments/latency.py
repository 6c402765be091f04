"""Times small jobs, whose costs are mostly fixed: one prediction, and one small fit.

It needs the `peers` extra, and an idle machine. To see what a change does to the fit, give a
checkout without it as `--baseline`.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from absl import flags

from dvcos_jax import DocClassifier, DvcosWarning, load
from dvcos_jax.data.tables import Corpus
from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import corpora, options, peers
from experiments.shared.results import record
from experiments.shared.timing import repeats, seconds, write_labelled

_TEXTS = 1000


def median_milliseconds(predict: Callable[[str], Any], texts: Sequence[str]) -> float:
    """Times one call for each text. No text comes twice, so none is found in a cache."""
    return 1000 * median(seconds(partial(predict, text)) for text in texts[:_TEXTS])


def one_prediction(corpus: Corpus) -> dict[str, Any]:
    """Times `predict` on one raw text at a time, from a saved model of ours and of fastText's."""
    from fasttext import load_model

    assert corpus.test is not None
    with tempfile.TemporaryDirectory() as scratch:
        DocClassifier(**options.settings()).fit(corpus.train.texts, corpus.train.labels).save(
            Path(scratch, "ours")
        )
        peers.fasttext(corpus, Path(scratch), 0, wordNgrams=2, dim=50)
        ours, theirs = load(Path(scratch, "ours")), load_model(str(Path(scratch, "fasttext.bin")))
        texts = corpus.test.texts
        return {
            "words": median(len(text.split()) for text in texts[:_TEXTS]),
            "ours_ms": median_milliseconds(lambda text: ours.predict([text]), texts),
            "peer_ms": median_milliseconds(lambda t: theirs.predict([peers.spaced(t)]), texts),
        }


def small_fit(checkouts: dict[str, Path]) -> dict[str, float]:
    """Times `dvcos train` on HWU64's ten texts a class, with its validation, in each checkout.

    The checkouts take turns, and the first round only fills their caches.
    """
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "train.jsonl")
        write_labelled(source, corpora.named_split("hwu64", "train_10"))

        def train(name: str) -> None:
            arguments = ["-m", "dvcos_jax", "train", str(source), "--out", f"{scratch}/{name}"]
            arguments += options.settings_as_arguments().split()
            folder = checkouts[name]  # Python finds the package there before an installed one.
            subprocess.run(
                [sys.executable, *arguments], cwd=folder, capture_output=True, check=True
            )

        rounds = [
            {name: seconds(partial(train, name)) for name in checkouts}
            for _ in range(1 + repeats())
        ]
    return {f"{name}_seconds": median(times[name] for times in rounds[1:]) for name in checkouts}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    path = Path(given.results)
    warnings.simplefilter("ignore", DvcosWarning)
    checkouts = {"ours": Path(__file__).parents[1]}
    if given.baseline:
        checkouts["baseline"] = Path(given.baseline)
    record(path, "small fit", small_fit(checkouts))
    requests = Corpus(corpora.named_split("hwu64", "train"), corpora.named_split("hwu64", "test"))
    record(path, "hwu64", one_prediction(options.sized(requests)))
    imdb = corpora.imdb()
    record(path, "imdb", one_prediction(options.sized(Corpus(imdb.train, imdb.test))))


if __name__ == "__main__":
    flags.DEFINE_string("baseline", None, "Another checkout, to time the fit beside.")
    options.define_files(file="latency.json")
    options.define_settings(ClassifierSettings)
    options.run(main)
