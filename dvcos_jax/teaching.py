"""`teach`: any model labels some texts, and a small one with no encoder learns its answers."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special

from dvcos_jax.classifier.classification import ClassLabels
from dvcos_jax.classifier.dataset import width_of
from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.regression import find_bands
from dvcos_jax.classifier.saved import Saved
from dvcos_jax.classifier.student import STUDENT_SETTINGS, Lesson, fit_student
from dvcos_jax.classifier.targets import Labels
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.progress import fitting_bar, say
from dvcos_jax.data.arguments import Texts, as_texts, remembered_columns
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.data.seen import Seen
from dvcos_jax.estimators.base import DocEstimator, fitting, restore, stored_form, vector_model_of
from dvcos_jax.estimators.classifier import DocClassifier
from dvcos_jax.estimators.regressor import DocRegressor
from dvcos_jax.estimators.supervised import model_of
from dvcos_jax.evaluation.any_model import AnyModel
from dvcos_jax.loading import load
from dvcos_jax.settings.fields import POSITIVE, whole
from dvcos_jax.text.categories import CategoryColumns
from dvcos_jax.text.variants import WordTable, make_variants

_FEWEST_TEXTS, _MOST_TEXTS, _MOST_CHARACTERS = 50, 100_000, 20_000_000
_HELD_SHARE, _FEWEST_HELD, _MOST_HELD = 0.05, 20, 1000
_TEXTS_AT_ONCE = 4096
_LEAST_CHANCE = 1e-3  # of a class, to be learnt
_WORTH_OF_CONFIDENCE = 30  # true labels


def teach(
    teacher: Any,
    unlabeled: Texts,
    megabytes: float = 1,
    *,
    task: str | None = None,
    calibrate: tuple[Texts, Any] | None = None,
    random_state: int = 0,
    verbose: bool = False,
) -> DocClassifier | DocRegressor:
    """Returns a model of n-grams that has learnt the teacher's answers, and needs only NumPy.

    Args:
      teacher: a classifier, a regressor or a `MultitaskModel`, or what `load` takes.
      unlabeled: texts like those to come. Thousands are best, the teacher's own among them.
      megabytes: the most millions of bytes of the student's saved folder.
      task: of a multitask model that has several.
      calibrate: texts that the teacher has not learnt, and their true labels. Without them, the
        student's probabilities rest on the true labels that calibrated the teacher.
      random_state: the seed.
      verbose: whether to show progress on standard error.
    """
    POSITIVE.check("megabytes", megabytes)
    whole(0).check("random_state", random_state)
    teacher = load(teacher) if isinstance(teacher, str | os.PathLike) else teacher
    model, rng = AnyModel.of(teacher, task), np.random.default_rng(random_state)
    known = None if calibrate is None else _read_truth(model, *calibrate)
    seen = Seen() if known is None else Seen.of(known[0])
    texts = as_texts(remembered_columns(unlabeled, model.columns, "unlabeled"), "unlabeled")
    pool, held = _choose_pool(texts, model.seen, seen, rng, verbose)
    columns = _columns_of(teacher, pool)
    variants, sources = make_variants(pool[: held.start], columns, _word_table(teacher), rng)
    say(f"The teacher labels {len(pool):,} texts, and {len(variants):,} variants of them", verbose)
    with warnings.catch_warnings(action="ignore", category=DvcosWarning):  # of unknown words
        labels = _answers(model, pool + variants, verbose)
        if known is None and model.decoder is not None:
            chances = model.outputs(pool[held.start :])
            known = pool[held.start :], _as_sure_as_right(chances, model.held_out)
    sizes = labels.label_matrix[: len(pool)].sum(axis=0)
    if rare := [name for name, size in zip(model.names, sizes, strict=False) if size < 1]:
        message = (
            f"The teacher finds no text of {listed(rare)}, so the student will hardly know them."
        )
        warnings.warn(f"{message} Add some to `unlabeled`.", DvcosWarning, stacklevel=2)
    lesson = Lesson(
        pool + variants, labels, np.array([*range(len(pool)), *sources]), held, columns, known
    )

    kind = DocRegressor if model.decoder is None else DocClassifier
    is_calibrated = model.is_calibrated or calibrate is not None

    def as_estimator(student: Model) -> Any:
        if not is_calibrated:  # An empty record says so to `predict`.
            student = replace(student, labels=replace(student.labels, outcomes=np.empty((2, 0))))
        return restore(kind, Saved(STUDENT_SETTINGS, student.vector_model, student))

    def size_of(student: Model) -> int:
        return model_folder.size_if_saved(*stored_form(as_estimator(student)))

    say("Fitting the student", verbose)
    seen |= model.seen | Seen.of([], pool)
    limit = megabytes * 1e6 - 100  # which leaves room for a policy
    with fitting(), warnings.catch_warnings(action="ignore", category=DvcosWarning):
        student = as_estimator(fit_student(lesson, model.columns, seen, limit, size_of, verbose))
    if not is_calibrated:
        message = (
            "No true label is known to have calibrated the teacher, so the student's probabilities "
            "may be too high. Give some new labelled texts as `calibrate`."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return student


def _read_truth(model: AnyModel, X: Texts, y: Any) -> tuple[list[str], np.ndarray]:
    """Returns the texts whose true labels are new to the teacher, and those as zeros and ones."""
    if model.decoder is None:
        raise DvcosError("Numbers have no probabilities. Leave out `calibrate`.")
    texts = as_texts(remembered_columns(X, model.columns, "calibrate"), "calibrate")
    truth = _class_labels(model, sparse.csr_array((0, 0))).truth(y, len(texts), model.columns)
    classes = model.decoder.classes.tolist()
    is_new = ~model.seen.with_label(texts) & [tags is not None for tags in truth]
    rows = np.flatnonzero(is_new).tolist()
    if (usable := sum(set(truth[row]) <= set(classes) for row in rows)) < _FEWEST_HELD:
        raise DvcosError(
            f"`calibrate` has {usable} texts of the teacher's classes that it has not learnt. Give "
            f"it {_FEWEST_HELD} or more, and a few hundred if you can."
        )
    tags = [set(truth[row]).intersection(classes) for row in rows]
    return [texts[row] for row in rows], label_matrix(tags, classes).toarray()


def _choose_pool(
    texts: list[str], learnt: Seen, to_calibrate: Seen, rng: np.random.Generator, verbose: bool
) -> tuple[list[str], range]:
    """Returns distinct texts, and the last rows, which are held out and new to the teacher."""
    texts = sorted({text for text in texts if text.strip()})
    hashes = Hashes.of(texts)
    rows = np.unique(hashes.families(), return_index=True)[1]
    rows = rng.permutation(rows[~to_calibrate.with_label(hashes)[rows]])
    lengths = np.cumsum([len(texts[row]) for row in rows.tolist()])
    if (size := min(int(lengths.searchsorted(_MOST_CHARACTERS)) + 1, _MOST_TEXTS)) < len(rows):
        say(f"Teaching on a sample of {size:,} of the {len(rows):,} texts", verbose)
        rows = rows[:size]
    if len(rows) < _FEWEST_TEXTS:
        raise DvcosError(
            f"`unlabeled` has {len(rows)} distinct texts to teach on. Give it {_FEWEST_TEXTS} or "
            f"more, and thousands if you can."
        )
    rows = rows[np.argsort(~learnt.with_label(hashes)[rows], kind="stable")]
    held = int(np.clip(_HELD_SHARE * len(rows), _FEWEST_HELD, _MOST_HELD))
    return [texts[row] for row in rows.tolist()], range(len(rows) - held, len(rows))


def _columns_of(teacher: Any, pool: list[str]) -> CategoryColumns:
    own = vector_model_of(teacher).categories if isinstance(teacher, DocEstimator) else None
    if own is None or own.width is None:
        return CategoryColumns.find(pool[:5000], width_of(pool))
    if own.width != (width := width_of(pool)):
        raise DvcosError(
            f"The teacher reads {own.width} columns a text, and `unlabeled` has {width}. Give it "
            f"the same columns."
        )
    return own


def _word_table(teacher: Any) -> WordTable | None:
    encoder = model_of(teacher).encoder if isinstance(teacher, DocEstimator) else teacher  # type: ignore[arg-type]
    if encoder is None:
        return None
    from dvcos_jax.bert.model import words_of  # This imports JAX.

    ids = json.loads(encoder.tokenizer.definition)["model"]["vocab"]
    if isinstance(ids, list):  # A unigram model lists each token with its score.
        ids = {token: number for number, (token, _) in enumerate(ids)}
    return ids, np.asarray(words_of(encoder.bert))


def _answers(model: AnyModel, texts: Sequence[str], verbose: bool) -> Labels:
    parts = []
    with fitting_bar(len(texts), verbose, "Labelling") as bar:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            found = model.outputs(texts[start : start + _TEXTS_AT_ONCE])
            if model.decoder is not None:
                found = sparse.csr_array(found * (found >= _LEAST_CHANCE), dtype=np.float32)
            parts.append(found)
            bar.update(found.shape[0])
    if model.decoder is None:
        return find_bands(np.concatenate(parts).astype(float))
    return _class_labels(model, sparse.vstack(parts, format="csr"))


def _class_labels(model: AnyModel, matrix: sparse.csr_array) -> ClassLabels:
    own: dict[str, Any] = {
        name: getattr(model.decoder, name) for name in ("classes", "form", "always_tagged")
    }
    return ClassLabels(label_matrix=matrix, **own)


def _as_sure_as_right(chances: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Softens a teacher that is surer of these texts than it was right on its `held_out` ones.

    It is too sure of a pool that it has learnt from, and of texts whose labels it has learnt.
    """
    from scipy.optimize import brentq

    sure = chances.max(axis=1).mean()
    right = (held_out.sum() + _WORTH_OF_CONFIDENCE * sure) / (len(held_out) + _WORTH_OF_CONFIDENCE)
    if not len(held_out) or right >= sure:
        return chances

    def softened(power: float) -> np.ndarray:
        return special.softmax(power * np.log(chances + 1e-12), axis=1)

    if (right := max(right, 1.001 / chances.shape[1])) >= softened(1).max(axis=1).mean():
        return chances
    return softened(brentq(lambda power: softened(power).max(axis=1).mean() - right, 0, 1))
