"""Measures what reading a long text in windows gains over cutting it, on Polarity's reviews.

Three of the corpus's ten folds are scored, as in `few_shot`.

frozen  a tuned logistic regression on the encoder's vectors
tuned   the multitask trainer, for one epoch, so that the scored texts choose nothing
"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from absl import flags

from dvcos_jax.bert import SentenceEncoder
from dvcos_jax.data.tables import Labelled
from dvcos_jax.evaluation import protocols
from dvcos_jax.multitask import Task
from dvcos_jax.settings.multitask import SMALL_ENCODER, Settings
from experiments.shared import baselines, options
from experiments.shared.corpora import SMALL
from experiments.shared.multitask_runs import run_once, sampled, scoring_once
from experiments.shared.results import describe, once


def frozen(encoder: SentenceEncoder, train: Labelled, test: Labelled) -> dict[str, Any]:
    regression = baselines.tuned_regression(encoder.encode(train.texts), train.labels)
    return {flags.FLAGS.corpus: regression.score(encoder.encode(test.texts), test.labels)}


def main(_: list[str]) -> None:
    given, path = flags.FLAGS, options.results("windows")
    whole = SMALL[given.corpus]()
    corpus = options.sized(
        whole if whole.test else protocols.split(whole, np.array(whole.folds) < 3)
    )
    train, test = corpus.train, corpus.test
    assert test is not None
    task = Task(given.corpus, "classification", *((list(x.texts), x.labels) for x in (train, test)))
    limit = SentenceEncoder(given.encoder, pooling="mean").text_encoder().tokenizer.max_length
    for part, reading in product(given.part, ("cut", "windows")):
        name, length = f"{part} {reading}", limit if reading == "cut" else None
        if part == "frozen":
            encoder = SentenceEncoder(
                given.encoder, pooling="mean", max_length=length, verbose=True
            )
            identity = [describe(corpus), encoder.text_encoder().digest()]
            once(path, name, 0, identity, partial(frozen, encoder, train, test))
            continue
        settings = {"encoder": given.encoder, "epochs": 1, "batch_size": 8}
        settings |= {"truncate": reading == "cut"} | options.settings()
        with scoring_once():
            run_once(path, name, [sampled(task, {})], "cpu", 0, **settings)


if __name__ == "__main__":
    parts = ["frozen", "tuned"]
    flags.DEFINE_multi_enum("part", parts, parts, "What to run; repeat the flag.")
    flags.DEFINE_enum("corpus", "polarity", list(SMALL), "The corpus.")
    flags.DEFINE_string("encoder", SMALL_ENCODER, "The encoder.")
    options.define_files()
    options.define_settings(Settings, but=["truncate", "max_length"])
    options.run(main, steps=2)
