"""Trains and scores a classifier or a regressor on a corpus, under the protocols of `Seen`."""

import os
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import clone

from dvcos_jax.classifier.model import Predictor
from dvcos_jax.classifier.regression import read_bands
from dvcos_jax.classifier.targets import as_tag_lists, as_training_tags, membership
from dvcos_jax.classifier.thresholds import CERTAINTY, Answers
from dvcos_jax.common.errors import DvcosError, DvcosWarning, RestartWarning
from dvcos_jax.common.progress import say
from dvcos_jax.data import holdout, tables
from dvcos_jax.data.arguments import Texts, as_texts
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.corpus import read_corpus, read_test, with_unlabeled
from dvcos_jax.data.labels import LabelRules, distinct_labels, label_matcher, warn_of_unseen
from dvcos_jax.data.seen import Scored, Seen, SeenError
from dvcos_jax.data.tables import Corpus, Labelled, as_text
from dvcos_jax.docvec import training
from dvcos_jax.docvec.training import Epoch
from dvcos_jax.estimators.supervised import SupervisedEstimator, open_sources
from dvcos_jax.estimators.vectorizer import DocVectorizer
from dvcos_jax.metrics import scores as metrics

# FROM evaluation.corpora: A corpus from the arguments of a Python call: lists, or the names that
# the command takes.

Data = tuple[Texts, Any] | str | os.PathLike[str] | Corpus


def as_corpus(
    data: Data, test: Data | None, unlabeled: Texts | str | None, models: Iterable[Any] = ()
) -> Corpus:
    """Reads the arguments. Labels become strings, and texts with none join the unlabelled ones.

    The labels are read by the settings of the first of the `models` that has any for them.
    """
    stated = next(filter(None, (LabelRules.of(model).to_remember() for model in models)), {})
    layout = Layout(remembered=stated)
    if isinstance(data, str | os.PathLike):
        corpus = read_corpus(os.fspath(data), None, None, layout)
    else:
        corpus = _from_lists(data, "data", layout)
    layout = Layout(remembered=corpus.columns | stated, tagged=corpus.train.tagged)
    classes = distinct_labels(corpus.train.labels)
    if isinstance(test, str | os.PathLike):
        corpus = replace(corpus, test=read_test(os.fspath(test), layout, classes), folds=None)
    elif test is not None:
        scored = _from_lists(test, "test", layout, classes)
        if scored.unlabeled:
            missing = len(scored.unlabeled)
            raise DvcosError(f"{missing:,} texts of `test` have no label. Leave them out.")
        corpus = replace(corpus, test=scored.train, folds=None)
    if isinstance(unlabeled, str | os.PathLike):
        return with_unlabeled(corpus, os.fspath(unlabeled), layout)
    more = [] if unlabeled is None else as_texts(unlabeled, "unlabeled")
    ids = corpus.unlabeled_ids + [""] * len(more)
    return replace(corpus, unlabeled=tables.joined(corpus.unlabeled, more), unlabeled_ids=ids)


def _from_lists(data: Any, name: str, layout: Layout, classes: list[Any] | None = None) -> Corpus:
    """Reads `(texts, labels)` to train on, or else to score a model of those `classes`."""
    if isinstance(data, Corpus):
        return data
    if not (isinstance(data, tuple) and len(data) == 2):
        raise DvcosError(f"`{name}` must be a pair (texts, labels), a file or a benchmark's name.")
    texts = as_texts(data[0], f"{name}[0]")
    rules = LabelRules.of(layout)
    if classes is None:
        form, tags, _ = as_training_tags(data[1], len(texts), rules, name)
    else:
        form, tags, _ = as_tag_lists(data[1], len(texts))
        tags = rules.for_scoring(tags, classes)
    known = [tuple(map(as_text, row)) for row in tags if row is not None]
    if not known:
        raise DvcosError(f"`{name}` has no labelled text. Give some.")
    labels = [label for (label,) in known] if form == "single" else known
    rest = list(compress(texts, (row is None for row in tags)))
    labelled = Labelled(list(compress(texts, (row is not None for row in tags))), labels)
    return Corpus(labelled, unlabeled=rest, unlabeled_ids=[""] * len(rest))


# FROM evaluation.protocols:

_VALIDATION_FOLDS = 5
# Below this, one fold says little and five take seconds.
_FEW_TEXTS, _FEW_CHARACTERS = 500, 300_000
_LEAST_STRICT_FIRST = "training set", "unknown", "transductive", "inductive"
Model = TypeVar("Model", bound=SupervisedEstimator)


class Outcomes(NamedTuple):
    """What a model made of each scored text, with the labels as strings.

    For a regressor, `truth` and `chosen` have numbers, and the next two fields are empty. `scored`
    has an entry for each test set that is pooled here.
    """

    texts: Sequence[str]
    truth: list[Any]
    chosen: list[Any]
    top: list[str]
    probabilities: list[np.ndarray]
    scored: list[Scored]

    def right(self) -> np.ndarray:
        """Says of each text whether its likeliest label is true."""
        return np.array([top in tags for top, tags in zip(self.top, self.truth, strict=True)])


def fit_corpus(model: Model, corpus: Corpus, transductive: bool, **options: Any) -> Model:
    """Fits the model to the corpus, and passes the `options` on to `fit`.

    Test labels never reach `fit`, and test texts do only if the protocol is `transductive`.
    """
    train = corpus.train
    ids = None
    extra = corpus.test if transductive and corpus.test else Labelled([], [])
    unlabeled = tables.joined(corpus.unlabeled, extra.texts)
    if train.ids is not None:
        ids = train.ids + corpus.unlabeled_ids + (extra.ids or [""] * len(extra.texts))
    model.fit(train.texts, train.labels, unlabeled, groups=train.groups, ids=ids, **options)
    model._vector_model.columns = corpus.columns
    return model


def score(model: SupervisedEstimator, test: Labelled) -> dict[str, Any]:
    """Scores the model, and names the protocol by which of the texts its training saw."""
    return report(predict(model, test), model._predictor)


def cross_validate(
    model: SupervisedEstimator, corpus: Corpus, transductive: bool
) -> dict[str, Any]:
    """Pools the predictions over the corpus's own folds."""
    folds = np.array(corpus.folds)
    return _pooled(model, corpus, folds, np.unique(folds[folds >= 0]).tolist(), transductive)


def validation_folds(model: SupervisedEstimator, corpus: Corpus) -> np.ndarray:
    """Deals the labelled texts that the model's encoder and vectors have not seen."""
    seed = 0 if model.random_state is None else model._seed()
    return deal(corpus.train, seed, model.verbose, open_sources(model).seen)


def validate(
    model: SupervisedEstimator, corpus: Corpus, folds: np.ndarray | None = None, **options: Any
) -> dict[str, Any]:
    """Scores the first of the `folds`, or each in turn in a small corpus."""
    train = corpus.train
    folds = validation_folds(model, corpus) if folds is None else folds
    numbers = np.unique(folds[folds >= 0]).tolist()
    characters = sum(map(len, chain(train.texts, corpus.unlabeled)))
    if len(train.texts) > _FEW_TEXTS or characters > _FEW_CHARACTERS or model.fine_tune:
        numbers = numbers[:1]
    with warnings.catch_warnings(action="ignore", category=DvcosWarning):  # the full fit has them
        warnings.simplefilter("always", RestartWarning)
        return {**_pooled(model, corpus, folds, numbers, False, **options), "validation": True}


def deal(rows: Labelled, seed: int, verbose: bool, inherited: Seen | None = None) -> np.ndarray:
    """Gives each row one of five folds, or a negative number if it cannot be held out."""
    if numeric := isinstance(rows.labels[0], float):
        _, members = read_bands(np.array(rows.labels))
    else:
        tags = _as_tags(rows.labels)
        members = membership(tags, sorted(set(chain.from_iterable(tags))))
    hashes = Hashes.of(rows.texts, members.indices.tolist() if numeric else rows.labels)
    units, seen = holdout.units_of(hashes, rows.groups), (inherited or Seen()).may_know(hashes)
    keeps_classes = not (numeric or (rows.tagged and holdout.has_long_tail(members)))
    folds = holdout.assign_folds(units, members, _VALIDATION_FOLDS, seed, seen, keeps_classes)
    if (folds < 0).all() or not np.ptp(folds):
        raise DvcosError(holdout.why_none(seen))
    if known := int(seen.sum()):
        say(f"Validation leaves out {known:,} texts: their labels were learnt before", verbose)
    if lone := int((folds < 0).sum()) - known:
        say(f"Validation leaves out {lone:,} texts: their labels have no other", verbose)
    return folds


def split(corpus: Corpus, held: np.ndarray) -> Corpus:
    """Makes some training rows the test set, and lets no unlabelled copy of them in."""
    train, test = (corpus.train.take(np.flatnonzero(rows)) for rows in (~held, held))
    apart = ~Seen.of(test.texts, labels=test.labels).with_label(corpus.unlabeled)
    ids = corpus.unlabeled_ids or [""] * len(apart)
    unlabeled = tables.taken(corpus.unlabeled, np.flatnonzero(apart))
    return Corpus(train, test, unlabeled, list(compress(ids, apart)))


def _pooled(
    model: SupervisedEstimator,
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
    if not (
        parts := [part for part in parts if part.scored[0].fields["protocol"] != "training set"]
    ):
        raise SeenError("Every held-out text is a copy of one that trains. Add other texts.")
    pooled = Outcomes(*(list(chain(*columns)) for columns in zip(*parts, strict=True)))
    return {**report(pooled, fresh._predictor), "folds": len(parts)}


def predict(model: SupervisedEstimator, test: Labelled) -> Outcomes:
    """Predicts those of the test texts that may be scored."""
    predictor = model._predictor
    scored = predictor.scored(test.texts)
    test = test.take(scored.rows)
    if predictor.scale is not None:
        return Outcomes(
            test.texts, test.labels, model.predict(test.texts).tolist(), [], [], [scored]
        )
    names = np.array(list(map(as_text, predictor.labels.classes.tolist())), object)
    true_labels = predictor.labels.truth(test.labels, len(test.texts), {})
    probabilities = model.predict_proba(test.texts)
    return Outcomes(
        test.texts,
        [tuple(map(as_text, tags or ())) for tags in true_labels],
        [tuple(names[row]) for row in predictor.labels.choose(probabilities)],
        names[probabilities.argmax(axis=1)].tolist(),
        list(probabilities),
        [scored],
    )


def report(outcomes: Outcomes, model: Predictor) -> dict[str, Any]:
    """Returns the scores that `--json` prints."""
    if model.scale is None:
        scores = _of_labels(outcomes, model.labels.exclusive)
    else:
        scores = metrics.regression_scores(np.array(outcomes.truth), np.array(outcomes.chosen))
    named = {part.fields["protocol"] for part in outcomes.scored}
    scores["protocol"] = next(name for name in _LEAST_STRICT_FIRST if name in named)
    for count in ("seen_with_label", "seen_without_label"):
        scores[count] = sum(part.fields[count] for part in outcomes.scored)
    return scores


def _of_labels(outcomes: Outcomes, exclusive: bool) -> dict[str, Any]:
    names = sorted(set(chain(*outcomes.truth, *outcomes.chosen)))
    truth, chosen = (
        membership(rows, names).astype(bool).toarray() for rows in (outcomes.truth, outcomes.chosen)
    )
    right, confidence = (
        outcomes.right(),
        np.array([row.max() for row in outcomes.probabilities], float),
    )
    return {
        **metrics.classification_scores(truth, chosen, names),
        **({} if exclusive else metrics.tagging_scores(truth, chosen, right)),
        "calibration_error": metrics.calibration_error(confidence, right),
    }


def _as_tags(labels: Iterable[Any]) -> list[tuple[str, ...]]:
    return [label if isinstance(label, tuple) else (label,) for label in labels]


# FROM evaluation.probing: Scores a vectorizer on a corpus, by a logistic regression on its
# vectors.


def probe(model: DocVectorizer, corpus: Corpus, transductive: bool) -> dict[str, Any]:
    """Scores the vectors on the test set, or else pooled over the corpus's folds."""
    train = corpus.train
    test = corpus.test or Labelled([], [])
    if any(isinstance(label, tuple) for label in train.labels + test.labels):
        raise DvcosError("Vectors are scored on one label a text. For tags, use a DocClassifier.")
    names = sorted(set(train.labels))
    truth = list(map(label_matcher(names), test.labels))
    warn_of_unseen(truth, names)
    texts = tables.joined(train.texts, test.texts)
    classes = np.unique(np.array(train.labels + truth, object), return_inverse=True)[1]
    if corpus.test:
        tests = [np.arange(len(texts)) >= len(corpus.train.texts)]
    else:
        folds = np.array(corpus.folds)
        tests = [folds == fold for fold in np.unique(folds[folds >= 0])]

    def scored_rows(held: np.ndarray) -> np.ndarray:
        """Returns the held-out rows that are no copies of the others."""
        rows, others = np.flatnonzero(held), np.flatnonzero(~held)
        seen = Seen.of(tables.taken(texts, others), labels=classes[others].tolist())
        return rows[~seen.with_label(tables.taken(texts, rows))]

    parts = [(held, rows) for held in tests if len(rows := scored_rows(held))]
    if not (scored := sum(len(rows) for _, rows in parts)):
        raise DvcosError("Every test text is a copy of a training text. Score other texts.")

    def right(vectors: np.ndarray, held: np.ndarray, rows: np.ndarray) -> int:
        """Counts the `rows` that a regression on the texts which are not `held` labels rightly."""
        known = vectors[: len(held)][~held]
        found = training.classify(known, classes[~held], vectors[rows], "auto")
        return int(np.sum(found == classes[rows]))

    def unseen(held: np.ndarray) -> np.ndarray:
        """Returns every text's vector, from a model that never saw the held-out ones."""
        part = corpus if corpus.test else split(corpus, held)
        return model.fit(tables.joined(part.train.texts, part.unlabeled)).transform(texts)

    if not transductive:
        accuracy = sum(right(unseen(held), held, rows) for held, rows in parts) / scored
        return {"accuracy": accuracy, "documents": scored, "protocol": "inductive"}
    last: deque[Epoch] = deque(maxlen=1)
    vectors = model.fit_transform(tables.joined(texts, corpus.unlabeled), callback=last.append)
    return {
        "accuracy": sum(right(vectors, *part) for part in parts) / scored,
        "trained_accuracy": sum(right(last[0].vectors, *part) for part in parts) / scored,
        "documents": scored,
        "protocol": "transductive",
    }


# FROM evaluation.abstaining: What `dvcos evaluate` adds to a classifier's scores: where to
# abstain, and what it confuses.

_POINTS = 10
_MOST_PAIRS = 10


def abstaining(
    model: Predictor, outcomes: Outcomes, threshold: float | None, target: float | None
) -> dict[str, Any]:
    """Returns the curve of accuracy against coverage, and the point on it that is asked for."""
    names = np.array(list(map(as_text, model.labels.classes.tolist())), object)
    labels = replace(model.labels, classes=names)
    answers = Answers(labels, np.array(outcomes.probabilities), outcomes.truth)
    scores: dict[str, Any] = {}
    if target is not None:
        scores = answers.promised(target, outcomes.texts, outcomes.scored[0].is_new)._asdict()
        scores |= {"target_accuracy": target, "confidence_level": CERTAINTY}
    elif threshold is not None:
        scores = answers.at(threshold)._asdict()
    return scores | {"coverage_curve": [point._asdict() for point in answers.curve(_POINTS)]}


def confused_pairs(outcomes: Outcomes) -> list[dict[str, Any]]:
    """Lists the commonest mistakes, as a true label and the one that was predicted."""
    rows = zip(outcomes.truth, outcomes.top, strict=True)
    mistakes = Counter((tag, top) for tags, top in rows if top not in tags for tag in tags)
    commonest = sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[:_MOST_PAIRS]
    return [{"true": true, "predicted": top, "documents": n} for (true, top), n in commonest]
