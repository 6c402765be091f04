"""Sets `tune` beside our defaults.

The search sees only the training texts, and its winner is then trained on all of them. Use an idle
machine.
"""

import time
from functools import partial
from typing import Any

from absl import flags
from sklearn.base import clone

from dvcos_jax import DocClassifier
from dvcos_jax.data.tables import Corpus
from experiments.shared import options
from experiments.shared.corpora import VARIED
from experiments.shared.results import describe, once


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
    return result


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
    flags.DEFINE_integer("seconds", 120, "The time for the search.", lower_bound=1)
    options.define_files()
    options.run(main, corpus=["sst5"], seconds=10)
