"""Trains and scores an estimator on a corpus: on a test set, by validation, or over its folds.

Every score names its protocol, by what the model has `Seen` of the scored texts.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import clone

from dvcos_jax.classifier.classification import ClassLabels
from dvcos_jax.classifier.regression import find_bands
from dvcos_jax.classifier.saved import open_sources
from dvcos_jax.classifier.thresholds import CERTAINTY, Answers, Coverage
from dvcos_jax.common.errors import DvcosError, DvcosWarning, RestartWarning
from dvcos_jax.common.progress import say
from dvcos_jax.data import holdout, tables
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.data.seen import Scored, Seen, SeenError
from dvcos_jax.data.tables import Corpus, Labelled, as_text
from dvcos_jax.docvec.callback import Callback
from dvcos_jax.estimators import supervised
from dvcos_jax.estimators.base import NO_CHECKPOINTS, draw_seed
from dvcos_jax.estimators.supervised import SupervisedEstimator, model_of
from dvcos_jax.evaluation.any_model import AnyModel
from dvcos_jax.metrics import scores as metrics
from dvcos_jax.predictor.decoders import ClassDecoder, Decoder
from dvcos_jax.runtime.checkpoints import Checkpointing

_VALIDATION_FOLDS, _FEWEST_AT_RANDOM = 5, 10
# Below this, one fold says little and five are cheap.
_FEW_TEXTS, _FEW_CHARACTERS = 500, 300_000
_CURVE_POINTS = _MOST_PAIRS = 10
_LEAST_STRICT_FIRST = "training set", "unknown", "transductive", "inductive"
Estimator = TypeVar("Estimator", bound=SupervisedEstimator)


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

    def exact(self) -> np.ndarray:
        """Says of each text whether its label, or its whole set of tags, is right."""
        return np.array([set(a) == set(b) for a, b in zip(self.chosen, self.truth, strict=True)])


def fit_corpus(
    model: Estimator,
    corpus: Corpus,
    transductive: bool,
    checkpointing: Checkpointing = NO_CHECKPOINTS,
    callback: Callback | None = None,
) -> Estimator:
    """Fits the model to the corpus.

    Test labels never reach the fit, and test texts do only if the protocol is `transductive`.
    """
    extra = corpus.test if transductive and corpus.test else Labelled([], [])
    unlabeled = tables.concat_texts(corpus.unlabeled, extra.texts)
    ids = corpus.unlabeled_ids + (extra.ids or [""] * len(extra.texts))
    training = replace(corpus, test=None, unlabeled=unlabeled, unlabeled_ids=ids, folds=None)
    supervised.fit_corpus(model, training, checkpointing, callback)
    return model


def score(model: SupervisedEstimator, test: Labelled) -> dict[str, Any]:
    """Scores the model, and names the protocol by which of the texts its training saw."""
    return report(predict(model, test), model_of(model).labels)


def cross_validate(
    model: SupervisedEstimator, corpus: Corpus, transductive: bool
) -> dict[str, Any]:
    """Pools the predictions over the corpus's own folds."""
    folds = np.array(corpus.folds)
    return _score_folds(model, corpus, folds, np.unique(folds[folds >= 0]).tolist(), transductive)


def validation_folds(model: SupervisedEstimator, corpus: Corpus) -> np.ndarray:
    """Makes folds of the labelled texts that the model's encoder and vectors have not seen."""
    seed = 0 if model.random_state is None else draw_seed(model)
    return make_folds(
        corpus.train, seed, model.verbose, open_sources(model).seen, bool(corpus.classes)
    )


def validate(
    model: SupervisedEstimator,
    corpus: Corpus,
    folds: np.ndarray | None = None,
    checkpointing: Checkpointing = NO_CHECKPOINTS,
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
        return {
            **_score_folds(model, corpus, folds, numbers, False, checkpointing),
            "validation": True,
        }


def make_folds(
    rows: Labelled, seed: int, verbose: bool, inherited: Seen | None = None, declared: bool = False
) -> np.ndarray:
    """Gives each row one of five folds, or a negative number if it cannot be held out.

    A `declared` class needs no row to train on.
    """
    if numeric := isinstance(rows.labels[0], float):
        members = find_bands(np.array(rows.labels)).label_matrix
    else:
        tags = [label if isinstance(label, tuple) else (label,) for label in rows.labels]
        members = label_matrix(tags, sorted(set(chain.from_iterable(tags))))
    hashes = Hashes.of(rows.texts, members.indices.tolist() if numeric else rows.labels)
    units, seen = holdout.units_of(hashes, rows.groups), (inherited or Seen()).may_know(hashes)
    keeps_classes = not (numeric or declared) and holdout.can_keep_classes(members, rows.tagged)
    folds = holdout.assign_folds(units, members, _VALIDATION_FOLDS, seed, seen, keeps_classes)
    if (folds < 0).all() or not np.ptp(folds):
        raise DvcosError(holdout.explain_none(seen))
    if known := int(seen.sum()):
        say(f"Validation leaves out {known:,} texts: their labels were learnt before", verbose)
    if lone := int((folds < 0).sum()) - known:
        say(f"Validation leaves out {lone:,} texts: their labels have no other", verbose)
    return _without_uncertain(folds, rows, units, verbose) if any(rows.uncertain or ()) else folds


def _without_uncertain(
    folds: np.ndarray, rows: Labelled, units: np.ndarray, verbose: bool
) -> np.ndarray:
    """Holds out no row that `select` picked as hard, and the rest at once if they are few."""
    is_hard = np.isin(units, units[np.array(rows.uncertain)])
    folds = np.where(is_hard, holdout.NEVER_HELD_OUT, folds)
    if (usual := int((folds >= 0).sum())) < _FEWEST_AT_RANDOM:
        raise DvcosError(
            f"Texts that were picked as uncertain would give too low a score, and only {usual} "
            f"others can be held out. Label at least {_FEWEST_AT_RANDOM} that are picked at random."
        )
    say(f"Validation leaves out {is_hard.sum():,} texts: they were picked as uncertain", verbose)
    return np.minimum(folds, 0) if usual * _VALIDATION_FOLDS <= len(folds) else folds


def split(corpus: Corpus, held: np.ndarray) -> Corpus:
    """Makes some training rows the test set, and lets no unlabelled copy of them in."""
    train, test = (corpus.train.take(np.flatnonzero(rows)) for rows in (~held, held))
    apart = ~Seen.of(test.texts, labels=test.labels).with_label(corpus.unlabeled)
    kept = corpus.take_unlabeled(np.flatnonzero(apart).tolist())
    return replace(kept, train=train, test=test, folds=None, columns={})


def _score_folds(
    model: SupervisedEstimator,
    corpus: Corpus,
    folds: np.ndarray,
    numbers: list[int],
    transductive: bool,
    checkpointing: Checkpointing = NO_CHECKPOINTS,
) -> dict[str, Any]:
    """Trains a new model for each of the numbered folds, and scores all their outcomes together."""
    parts = []
    for place, fold in enumerate(numbers, 1):
        part = split(corpus, folds == fold)
        assert part.test is not None
        step = f"Fold {place} of {len(numbers)}" if len(numbers) > 1 else "Validation"
        say(f"{step}: holding out {len(part.test.texts):,} texts", model.verbose)
        fresh = clone(model).set_params(verbose=model.verbose and len(numbers) == 1)
        fit_corpus(fresh, part, transductive, checkpointing._replace(stage=step))
        parts.append(predict(fresh, part.test))
    if not (
        parts := [part for part in parts if part.scored[0].fields["protocol"] != "training set"]
    ):
        raise SeenError("Every held-out text is a copy of one that trains. Add other texts.")
    pooled = Outcomes(*(list(chain(*columns)) for columns in zip(*parts, strict=True)))
    return {**report(pooled, model_of(fresh).labels), "folds": len(parts)}


def predict(model: SupervisedEstimator, test: Labelled) -> Outcomes:
    """Predicts those of the test texts that may be scored."""
    labels, scored = model_of(model).labels, model_of(model).scored(test.texts)
    if isinstance(labels, ClassLabels):
        truth = labels.truth(test.labels, len(test.texts), {})
        test = replace(test, labels=[tuple(map(as_text, tags or ())) for tags in truth])
    return outcomes_of(AnyModel.of(model), test, scored)


def outcomes_of(model: AnyModel, test: Labelled, scored: Scored) -> Outcomes:
    """Predicts the `scored` rows. The test's labels must be spelled as the model's names are."""
    test = test.take(scored.rows)
    found = model.outputs(test.texts)
    if model.decoder is None:
        return Outcomes(test.texts, test.labels, found.tolist(), [], [], [scored])
    names = np.array(model.names, object)
    return Outcomes(
        test.texts,
        [label if isinstance(label, tuple) else (label,) for label in test.labels],
        [tuple(dict.fromkeys(names[row])) for row in model.choose(found)],
        names[found.argmax(axis=1)].tolist(),
        list(found),
        [scored],
    )


def report(outcomes: Outcomes, decoder: Decoder | None) -> dict[str, Any]:
    """Returns the scores that `--json` prints."""
    if isinstance(decoder, ClassDecoder):
        scores = _score_labels(outcomes, decoder.exclusive)
    else:
        scores = metrics.regression_scores(np.array(outcomes.truth), np.array(outcomes.chosen))
    scores["protocol"] = least_strict([part.fields["protocol"] for part in outcomes.scored])
    for count in ("seen_with_label", "seen_without_label"):
        scores[count] = sum(part.fields[count] for part in outcomes.scored)
    return scores


def least_strict(protocols: Sequence[str]) -> str:
    return min(protocols, key=_LEAST_STRICT_FIRST.index)


def _score_labels(outcomes: Outcomes, exclusive: bool) -> dict[str, Any]:
    names = sorted(set(chain(*outcomes.truth, *outcomes.chosen)))
    truth, chosen = (
        label_matrix(rows, names).astype(bool).toarray()
        for rows in (outcomes.truth, outcomes.chosen)
    )
    right, confidence = (
        outcomes.right(),
        np.array([row.max() for row in outcomes.probabilities], float),
    )
    size = metrics.effective_size(Hashes.of(outcomes.texts, outcomes.truth).families())
    return {
        **metrics.classification_scores(truth, chosen, names, size),
        **({} if exclusive else metrics.tagging_scores(truth, chosen, right)),
        "calibration_error": metrics.calibration_error(confidence, right),
    }


def abstaining(
    model: AnyModel,
    outcomes: Outcomes,
    threshold: float | None,
    target: float | None,
    admitted: np.ndarray | None,
    like_new: np.ndarray,
) -> dict[str, Any]:
    """Returns the curve of accuracy against coverage, and the point on it that is asked for."""
    assert isinstance(model.decoder, ClassLabels)
    labels = replace(model.decoder, classes=np.array(model.names, object))
    answers = Answers(labels, np.array(outcomes.probabilities), outcomes.truth, admitted)
    families = Hashes.of(outcomes.texts, outcomes.truth).families()

    def described(point: Coverage) -> dict[str, Any]:
        if point.min_confidence is None or point.covered_accuracy is None:
            return point._asdict()
        size = metrics.effective_size(families[answers.outcomes(point.min_confidence)[0]])
        interval = metrics.share_interval(point.covered_accuracy, size)
        return point._asdict() | {"covered_accuracy_interval": interval}

    scores: dict[str, Any] = {}
    if target is not None:
        is_new = like_new & outcomes.scored[0].is_new
        scores = described(answers.for_accuracy(target, outcomes.texts, is_new))
        scores |= {"target_accuracy": target, "confidence_level": CERTAINTY}
    elif threshold is not None:
        scores = described(answers.at(threshold))
    return scores | {"coverage_curve": list(map(described, answers.curve(_CURVE_POINTS)))}


def confused_pairs(outcomes: Outcomes) -> list[dict[str, Any]]:
    """Lists the commonest mistakes, as a true label and the one that was predicted."""
    rows = zip(outcomes.truth, outcomes.top, strict=True)
    mistakes = Counter((tag, top) for tags, top in rows if top not in tags for tag in tags)
    commonest = sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[:_MOST_PAIRS]
    return [{"true": true, "predicted": top, "documents": n} for (true, top), n in commonest]
