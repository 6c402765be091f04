"""Trains and scores a classifier on a corpus, under a named protocol.

inductive       the scored texts were kept out of training, the vocabulary included
transductive    they joined the training without their labels
training set    they were trained on with their labels
"""

import warnings
from collections.abc import Iterable
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from dvcos_jax.common import metrics
from dvcos_jax.common.errors import DvcosError, DvcosWarning, RestartWarning
from dvcos_jax.common.fingerprints import fingerprints
from dvcos_jax.common.progress import say
from dvcos_jax.data import spool
from dvcos_jax.data.doubts import already_reported
from dvcos_jax.data.records import Corpus, Labelled, as_text
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.supervised.folds import assign_folds
from dvcos_jax.supervised.labels import membership

_VALIDATION_FOLDS = 5
# Below this, one fold says little and five take seconds.
_FEW_TEXTS, _FEW_CHARACTERS = 500, 300_000


class Outcomes(NamedTuple):
    """What a model made of each scored text, with the labels as strings."""

    truth: list[tuple[str, ...]]
    chosen: list[tuple[str, ...]]
    top: list[str]
    confidence: list[float]
    seen_with_label: list[bool]
    seen_without_label: list[bool]


def fit_corpus(
    model: DocClassifier, corpus: Corpus, transductive: bool, **options: Any
) -> DocClassifier:
    """Fits the model to the corpus, and passes the `options` on to `fit`.

    Test labels never reach `fit`, and test texts do only if the protocol is `transductive`.
    """
    train = corpus.train
    ids = None
    extra = corpus.test if transductive and corpus.test else Labelled([], [])
    unlabeled = spool.joined(corpus.unlabeled, extra.texts)
    if train.ids is not None:
        ids = train.ids + corpus.unlabeled_ids + (extra.ids or [""] * len(extra.texts))
    with already_reported():
        model.fit(train.texts, train.labels, unlabeled, groups=train.groups, ids=ids, **options)
    model._vector_model.columns = corpus.columns
    return model


def score(model: DocClassifier, test: Labelled) -> dict[str, Any]:
    """Scores the model, and names the protocol by which of the texts its training saw."""
    return report(predict(model, test), model._predictor.labels.exclusive)


def cross_validate(model: DocClassifier, corpus: Corpus, transductive: bool) -> dict[str, Any]:
    """Pools the predictions over the corpus's own folds."""
    folds = np.array(corpus.folds)
    return _pooled(model, corpus, folds, np.unique(folds[folds >= 0]).tolist(), transductive)


def validate(model: DocClassifier, corpus: Corpus, **options: Any) -> dict[str, Any]:
    """Scores a fifth of the labelled texts, or each fifth of a small corpus in turn."""
    train = corpus.train
    folds = deal(train, 0 if model.random_state is None else model._seed(), model.verbose)
    numbers = np.unique(folds[folds >= 0]).tolist()
    characters = sum(map(len, chain(train.texts, corpus.unlabeled)))
    if len(train.texts) > _FEW_TEXTS or characters > _FEW_CHARACTERS or model.fine_tune:
        numbers = numbers[:1]
    with warnings.catch_warnings(action="ignore", category=DvcosWarning):  # the full fit has them
        warnings.simplefilter("always", RestartWarning)
        return {**_pooled(model, corpus, folds, numbers, False, **options), "validation": True}


def deal(rows: Labelled, seed: int, verbose: bool) -> np.ndarray:
    """Gives each row one of five folds, or a negative number if it cannot be held out."""
    tags = _as_tags(rows.labels)
    members = membership(tags, sorted(set(chain.from_iterable(tags))))
    folds, _ = assign_folds(fingerprints(rows.texts), members, rows.groups, _VALIDATION_FOLDS, seed)
    if (folds < 0).all():
        raise DvcosError("Each class has only one distinct text or group, so none can be held out.")
    if lone := int((folds < 0).sum()):
        say(f"Validation leaves out {lone:,} texts: their labels have no other", verbose)
    return folds


def split(corpus: Corpus, held: np.ndarray) -> Corpus:
    """Makes some training rows the test set, and lets no unlabelled copy of them in."""
    train, test = (corpus.train.take(np.flatnonzero(rows)) for rows in (~held, held))
    apart = ~np.isin(fingerprints(corpus.unlabeled), fingerprints(test.texts))
    ids = corpus.unlabeled_ids or [""] * len(apart)
    unlabeled = spool.taken(corpus.unlabeled, np.flatnonzero(apart))
    return Corpus(train, test, unlabeled, list(compress(ids, apart)))


def _pooled(
    model: DocClassifier,
    corpus: Corpus,
    folds: np.ndarray,
    numbers: list[int],
    transductive: bool,
    **options: Any,
) -> dict[str, Any]:
    """Trains a new model for each of the numbered folds, and scores all their outcomes together."""
    parts = []
    for place, fold in enumerate(numbers, 1):
        part = split(corpus, folds == fold)
        assert part.test is not None
        step = f"Fold {place} of {len(numbers)}" if len(numbers) > 1 else "Validation"
        say(f"{step}: holding out {len(part.test.texts):,} texts", model.verbose)
        fresh = clone(model).set_params(verbose=model.verbose and len(numbers) == 1)
        fresh._stage = step
        parts.append(predict(fit_corpus(fresh, part, transductive, **options), part.test))
    pooled = Outcomes(*(list(chain(*columns)) for columns in zip(*parts, strict=True)))
    return {**report(pooled, fresh._predictor.labels.exclusive), "folds": len(numbers)}


def predict(model: DocClassifier, test: Labelled) -> Outcomes:
    """Predicts the test texts, and notes which of them training saw."""
    names = np.array(list(map(as_text, model.classes_.tolist())), object)
    true_labels = model._predictor.labels.truth(test.labels, len(test.texts), {})
    truth = [tuple(map(as_text, tags or ())) for tags in true_labels]
    probabilities = model.predict_proba(test.texts)
    prints = fingerprints(test.texts)
    labelled = np.isin(prints, model._predictor.seen_labelled)
    unlabelled = np.isin(prints, model._predictor.seen_unlabelled)
    return Outcomes(
        truth,
        [tuple(names[row]) for row in model._predictor.labels.choose(probabilities)],
        names[probabilities.argmax(axis=1)].tolist(),
        probabilities.max(axis=1).tolist(),
        labelled.tolist(),
        (unlabelled & ~labelled).tolist(),
    )


def report(outcomes: Outcomes, exclusive: bool) -> dict[str, Any]:
    """Returns the scores that `--json` prints."""
    names = sorted(set(chain(*outcomes.truth, *outcomes.chosen)))
    truth, chosen = (membership(rows, names).astype(bool).toarray() for rows in outcomes[:2])
    right = np.array([top in tags for top, tags in zip(outcomes.top, outcomes.truth, strict=True)])
    labelled = sum(outcomes.seen_with_label)
    unlabelled = sum(outcomes.seen_without_label)
    if labelled == len(right):
        protocol = "training set"
    elif labelled + unlabelled == len(right):
        protocol = "transductive"
    else:
        protocol = "inductive"
    return {
        **metrics.classification_scores(truth, chosen, names),
        **({} if exclusive else metrics.tagging_scores(truth, chosen, right)),
        "calibration_error": metrics.calibration_error(np.array(outcomes.confidence), right),
        "protocol": protocol,
        "seen_with_label": labelled,
        "seen_without_label": unlabelled,
    }


def _as_tags(labels: Iterable[Any]) -> list[tuple[str, ...]]:
    return [label if isinstance(label, tuple) else (label,) for label in labels]
