"""Fits a small model of n-grams to a teacher's answers, and calibrates it as it will ship."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from dvcos_jax.classifier.classification import ClassLabels
from dvcos_jax.classifier.familiarity import Familiarity
from dvcos_jax.classifier.features.base import FeatureOptions, Inputs
from dvcos_jax.classifier.features.ngrams import MIN_DOCUMENTS
from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.shrink import shrink_model
from dvcos_jax.classifier.stack import Fold, fit_linear_model
from dvcos_jax.classifier.targets import Labels, OutOfFold, Targets
from dvcos_jax.classifier.typos import fit_spelling
from dvcos_jax.data.seen import Seen
from dvcos_jax.docvec.model import Documents, VectorModel
from dvcos_jax.settings.estimators import SupervisedSettings
from dvcos_jax.text.categories import CategoryColumns
from dvcos_jax.text.counts import document_frequencies, take_columns
from dvcos_jax.text.tokenizer import Folding
from dvcos_jax.text.vocabulary import FEWEST_TO_SHOW, build_vocabulary, prune_vocabulary

STUDENT_SETTINGS: dict[str, Any] = {"features": "bag", "max_ngram": 2, "C": 3.0}
# Of many classes, a feature tells of a few. Coarse rounding makes its other weights zero.
_STEP_BY_CLASSES = (10, 100), (0.5, 1.5)
_FOLDS, _TEXTS_FOR_MEANS = 5, 10_000
_SHARE_FOR_MEANS, _BYTES_FOR_A_MEAN = 0.06, 2.5  # of the size, and for each entry


class Lesson(NamedTuple):
    """Texts and the teacher's answers. The pool's come first, and its last few are `held` out.

    Attributes:
      texts: the pool's, and then the variants of those that are not held out.
      labels: the answers, with probabilities in their `label_matrix`.
      sources: for each text, a number that its variants share.
      truth: for some texts that the student does not learn, the chance that each class is true.
    """

    texts: Sequence[str]
    labels: Labels
    sources: np.ndarray
    held: range
    columns: CategoryColumns
    truth: tuple[Sequence[str], np.ndarray] | None


def fit_student(
    lesson: Lesson,
    remembered: dict[str, Any],
    seen: Seen,
    limit: float,
    size_of: Callable[[Model], int],
    verbose: bool,
) -> Model:
    """Returns a model that has `familiarity`, and takes at most `limit` bytes."""
    model, frequencies = _fit(lesson, remembered, seen, verbose)
    step = float(np.interp(len(model.linear.bias), *_STEP_BY_CLASSES))

    def finished(small: Model) -> Model:
        return _with_familiarity(_calibrated(small, lesson), lesson, limit)

    small = shrink_model(model, limit, lambda small: size_of(finished(small)), frequencies, step)
    return finished(small)


def _fit(
    lesson: Lesson, remembered: dict[str, Any], seen: Seen, verbose: bool
) -> tuple[Model, np.ndarray]:
    """Returns the whole student, and the number of texts that hold each of its n-grams."""
    settings, columns = SupervisedSettings(**STUDENT_SETTINGS), lesson.columns
    rows = np.delete(np.arange(len(lesson.texts)), lesson.held)
    texts, sources = [lesson.texts[row] for row in rows.tolist()], lesson.sources[rows]
    prose, order = columns.prose(texts), settings.max_ngram
    vocabulary, counts = build_vocabulary(prose, order, MIN_DOCUMENTS, 1, folding=max(Folding))

    # A text and its variants count once, or the model would spell out what only one text said.
    by_source = sparse.csr_array((np.ones(len(rows), np.float32), (sources, np.arange(len(rows)))))
    is_kept = document_frequencies(by_source @ counts) >= MIN_DOCUMENTS
    is_kept[: len(vocabulary.words)] = True
    vocabulary, new = prune_vocabulary(vocabulary.with_salt(), np.flatnonzero(is_kept))
    counts = take_columns(counts, np.flatnonzero(new >= 0))
    spelling = fit_spelling(counts, vocabulary, np.arange(len(rows)), rows[:0], sources, settings)
    values = _common_values(columns.values(texts), sources)

    inputs = replace(
        Inputs.without_vectors(counts), characters=spelling.characters, categories=values
    )
    options = FeatureOptions(len(vocabulary.words), True, False, settings.C, settings=settings)
    targets = lesson.labels.training_targets(None).take(rows)
    # The prior weights suit n-grams. How much a category tells is found on a fold.
    folds = [Fold(np.flatnonzero(sources % _FOLDS == 0), inputs)] if values else []
    linear = fit_linear_model(inputs, targets, folds, options, verbose=verbose).model
    vocabulary = vocabulary.hide_words(spelling.frequencies < FEWEST_TO_SHOW)
    documents = Documents.of([], np.empty((0, 0), np.float32), None)
    model = Model(
        vector_model=VectorModel(
            vocabulary, None, documents, remembered, columns.width, category_places=columns.places
        ),
        linear=linear,
        labels=replace(lesson.labels, prior=linear.prior, damping=linear.damping),
        sequence=None,
        encoder=None,
        speller=spelling.speller,
        index=None,
        familiarity=None,
        seen=seen,
        inherited=None,
    )
    held = np.array(lesson.held)
    scores = model.infer([lesson.texts[row] for row in lesson.held], "cpu").scores
    labels = model.labels.calibrated(OutOfFold(held, scores), rows, None)
    return replace(model, labels=labels), inputs.frequencies


def _common_values(values: list[list[str]] | None, sources: np.ndarray) -> list[list[str]] | None:
    """Drops the categories' values that few texts have, whatever their variants."""
    holders: dict[str, set[int]] = {}
    for names, source in zip(values or (), sources.tolist(), strict=False):
        for name in names:
            holders.setdefault(name, set()).add(source)
    return values and [[x for x in names if len(holders[x]) >= FEWEST_TO_SHOW] for names in values]


def _calibrated(model: Model, lesson: Lesson) -> Model:
    """Scales the scores, which keeps their rounding, until they are as sure as they are right."""
    from scipy.optimize import minimize_scalar

    if lesson.truth is None or not isinstance(labels := model.labels, ClassLabels):
        return model
    (texts, truth), prior = lesson.truth, model.linear.prior
    evidence = model.infer(texts, "cpu").scores.astype(float) - prior

    def loss(log_scale: float) -> float:
        found = labels.outputs(prior + np.exp(log_scale) * evidence)
        if not labels.exclusive:
            return _log_loss(found, truth)
        top = np.arange(len(found)), found.argmax(axis=1)
        return _log_loss(found[top], truth[top])

    scale = np.exp(minimize_scalar(loss, bounds=(-5, 1.5), method="bounded").x)
    return replace(model, linear=model.linear.tempered(float(scale)))


def _log_loss(found: np.ndarray, truth: np.ndarray) -> float:
    found = np.clip(found, 1e-6, 1 - 1e-6)
    return -float(np.sum(special.xlogy(truth, found) + special.xlogy(1 - truth, 1 - found)))


def _with_familiarity(model: Model, lesson: Lesson, limit: float) -> Model:
    """Measures it in the features that are left, with only the largest entries of each mean."""
    rows = np.arange(max(lesson.held.start - _TEXTS_FOR_MEANS, 0), lesson.held.stop)
    typed = model.infer([lesson.texts[row] for row in rows.tolist()], "cpu").typed
    labels = lesson.labels.label_matrix[rows].toarray()
    chosen = lesson.labels.choose(labels) if isinstance(lesson.labels, ClassLabels) else labels
    targets = Targets(sparse.csr_array(chosen, dtype=np.float32), lesson.labels.exclusive)
    fold = Fold(np.flatnonzero(rows >= lesson.held.start), typed.inputs)
    most = max(int(_SHARE_FOR_MEANS * limit / _BYTES_FOR_A_MEAN / labels.shape[1]), 1)
    parts = model.linear.features, typed.inputs, targets, [fold], typed.scores[fold.held]
    return replace(model, familiarity=Familiarity.fit(*parts, most))
