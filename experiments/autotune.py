"""Sets `tune` beside our defaults, and beside fastText's autotune with the same time.

Both searches see only the training texts, and the winners are then trained on all of them. Use an
idle machine.
"""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from absl import flags
from sklearn.base import clone

from dvcos_jax import DocClassifier
from dvcos_jax.data.tables import Corpus
from experiments.shared import options, peers
from experiments.shared.corpora import VARIED, hold_out
from experiments.shared.results import describe, once

_TUNED_BY_FASTTEXT = ("epoch", "lr", "dim", "wordNgrams", "minn", "maxn", "bucket")


def fasttext_accuracy(corpus: Corpus, seconds: int) -> float:
    """Tunes on four fifths of the training texts against the rest, and then trains on them all."""
    assert corpus.test is not None
    inner = hold_out(corpus.train, every=5)
    assert inner.test is not None
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        valid = peers.write_fasttext(inner.test, folder / "valid.txt", 0)
        search = {"autotuneValidationFile": valid, "autotuneDuration": seconds}
        chosen = peers.train_fasttext(inner.train, folder, 0, **search).f.getArgs()
        settings = {name: getattr(chosen, name) for name in _TUNED_BY_FASTTEXT}
        model = peers.train_fasttext(corpus.train, folder, 0, **settings)
    return peers.share_right(corpus.test, peers.fasttext_labels(model, corpus.test.texts))


def measure(start: DocClassifier, corpus: Corpus, seconds: int) -> dict[str, Any]:
    train, test = corpus.train, corpus.test
    assert test is not None

    def accuracy(model: DocClassifier) -> float:
        return model.fit(train.texts, train.labels).score(test.texts, test.labels)

    result: dict[str, Any] = {"start": accuracy(start), "documents": len(test.texts)}
    model, started = clone(start).set_params(verbose=True), time.perf_counter()
    result["tuned"] = model.tune(train.texts, train.labels, seconds=seconds)
    result |= {"budget": seconds, "search_seconds": time.perf_counter() - started}
    result["accuracy"] = accuracy(model.set_params(verbose=False))
    return result | {"fasttext": fasttext_accuracy(corpus, seconds)}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    for name in given.corpus:
        corpus = options.sized(VARIED[name]())
        model = DocClassifier()
        work = partial(measure, model, corpus, given.seconds)
        identity = [describe(corpus, model), given.seconds]
        once(options.results("autotune"), name, 0, identity, work)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("corpus", list(VARIED), list(VARIED), "A corpus; repeat the flag.")
    flags.DEFINE_integer("seconds", 120, "The time for each search.", lower_bound=1)
    options.define_files()
    options.run(main, corpus=["sst5"], seconds=10)
