"""Predicts numbers: Yelp's stars, and two continuous targets, beside a ridge regression."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from absl import flags
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline

from dvcos_jax import DocClassifier, DocRegressor
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.data.tables import COLUMN_BREAK, Corpus, Labelled
from dvcos_jax.metrics.scores import regression_scores
from dvcos_jax.multitask import benchmarks
from dvcos_jax.settings.estimators import SupervisedSettings
from experiments.shared import options
from experiments.shared.corpora import yelp
from experiments.shared.results import describe, once

_JOINED, _WORDS = 5, 60  # reviews in a text, and the words that each gives


def mean_ratings() -> Corpus:
    """Joins the ends of five random IMDB reviews into a text, whose number is their mean rating."""
    rng = np.random.default_rng(0)

    def joined(rows: Labelled) -> Labelled:
        ratings = np.array([float(name.rpartition("_")[2]) for name in rows.ids or ()])
        groups = rng.permutation(len(ratings)).reshape(-1, _JOINED)
        ends = [" ".join(text.split()[-_WORDS:]) for text in rows.texts]
        texts = [" ".join(ends[row] for row in group) for group in groups]
        return Labelled(texts, ratings[groups].mean(axis=1).tolist())

    whole = imdb()
    assert whole.test is not None
    return Corpus(joined(whole.train), joined(whole.test))


def similarities() -> Corpus:
    """Loads STS, with each pair as the two columns of one text, and its dev set to test on."""
    train, dev, _ = benchmarks.sts()
    assert dev is not None
    parts = [
        Labelled(list(map(COLUMN_BREAK.join, part.texts)), part.labels) for part in (train, dev)
    ]
    return Corpus(parts[0], parts[1])


CORPORA = {"yelp": yelp, "ratings": mean_ratings, "sts": similarities}


def measure(model: DocRegressor, corpus: Corpus) -> dict[str, Any]:
    assert corpus.test is not None
    train, texts = corpus.train, corpus.test.texts
    numbers, truth = np.array(train.labels, float), np.array(corpus.test.labels, float)
    counter = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    ridge = make_pipeline(counter, RidgeCV([0.1, 0.3, 1, 3, 10])).fit(train.texts, numbers)
    others = {"mean": np.full(len(truth), numbers.mean()), "ridge": ridge.predict(texts)}
    if len(set(numbers)) <= 10:
        classifier = DocClassifier(**model.get_params()).fit(train.texts, numbers)
        others["classes"] = classifier.predict_proba(texts) @ classifier.classes_
    found = model.fit(train.texts, numbers).predict(texts)
    errors = {name: regression_scores(truth, theirs)["rmse"] for name, theirs in others.items()}
    return {**regression_scores(truth, found), **errors}


def main(_: list[str]) -> None:
    for name, seed in product(flags.FLAGS.corpus, range(flags.FLAGS.seeds)):
        corpus = options.sized(CORPORA[name]())
        model = DocRegressor(random_state=seed, **options.settings())
        work = partial(measure, model, corpus)
        variant = name if model.encoder is None else f"{name}-encoder"
        once(options.results("regression"), variant, seed, describe(corpus, model), work)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("corpus", list(CORPORA), list(CORPORA), "A corpus; repeat the flag.")
    flags.DEFINE_integer("seeds", 1, "How many seeds.", lower_bound=1)
    options.define_files()
    options.define_settings(SupervisedSettings)
    options.run(main, corpus=["yelp"])
