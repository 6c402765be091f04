"""Chooses a threshold for 95% accuracy on a validation set, and tries it on the test set."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from absl import flags

from dvcos_jax import DocClassifier
from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import options
from experiments.shared.corpora import INTENTS, named_split, with_named_splits
from experiments.shared.results import describe, once

TARGET = 0.95


def measure(model: DocClassifier, corpus: Corpus, valid: Labelled) -> dict[str, Any]:
    assert corpus.test is not None
    test = corpus.test
    model.fit(corpus.train.texts, corpus.train.labels)
    chosen = model.coverage(valid.texts, valid.labels, target_accuracy=TARGET).min_confidence
    found = model.coverage(test.texts, test.labels, min_confidence=1 if chosen is None else chosen)
    # The best threshold is found with the test labels, which no user has.
    chances = model.predict_proba(test.texts)
    right = model.classes_[chances.argmax(axis=1)] == np.array(test.labels)
    covered = np.arange(1, len(right) + 1)
    accuracies = np.cumsum(right[np.argsort(-chances.max(axis=1))]) / covered
    best = covered[accuracies >= TARGET].max(initial=0) / len(right)
    return {**found._asdict(), "accuracy": right.mean(), "best_coverage": best}


def main(_: list[str]) -> None:
    for name, seed in product(flags.FLAGS.corpus, range(flags.FLAGS.seeds)):
        corpus = options.sized(with_named_splits(name))
        model = DocClassifier(random_state=seed, **options.settings())
        work = partial(measure, model, corpus, named_split(name, "valid"))
        once(options.results("abstaining"), name, seed, describe(corpus, model), work)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("corpus", INTENTS, INTENTS, "A corpus; repeat the flag.")
    flags.DEFINE_integer("seeds", 1, "How many seeds.", lower_bound=1)
    options.define_files()
    options.define_settings(ClassifierSettings)
    options.run(main, corpus=["hwu64"])
