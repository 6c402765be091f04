"""Computes a head's outputs for many examples, calibrates them, and scores them.

A row is one example, or one word for a task that labels words. Under a model that reads no
windows, a word that was cut off has NaN.
"""

from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any

import jax
import numpy as np
from scipy import special

from dvcos_jax.data.examples import Examples
from dvcos_jax.data.tables import as_text
from dvcos_jax.metrics.scores import classification_scores, regression_scores, tagging_scores
from dvcos_jax.multitask.heads import by_text, entity_scores, outputs_of
from dvcos_jax.multitask.tasks import TaskSpec, all_labels, matched

_ROWS = 512  # in each call of a head, so that it compiles once


def head_outputs(spec: TaskSpec, head: Any, vectors: np.ndarray) -> np.ndarray:
    """Takes vectors `[rows, parts, width]` to logits or scores."""
    padded = np.pad(vectors, ((0, _ROWS - len(vectors) % _ROWS), (0, 0), (0, 0)))
    pieces = [_outputs(spec, head, piece) for piece in np.split(padded, len(padded) // _ROWS)]
    return np.concatenate(pieces)[: len(vectors)]


def predictions(spec: TaskSpec, outputs: np.ndarray) -> np.ndarray:
    """Turns logits into calibrated probabilities, and leaves scores as they are."""
    if not spec.classes:
        return outputs
    logits = outputs / np.float32(spec.temperature)
    return special.expit(logits) if spec.has_tags else special.softmax(logits, axis=1)


def decoded(spec: TaskSpec, probabilities: np.ndarray) -> list[Any]:
    """Returns each row's likeliest label, or its tags that reach the task's threshold."""
    if spec.has_tags:
        return [list(compress(spec.classes, row)) for row in probabilities >= spec.threshold]
    return [None if np.isnan(row[0]) else spec.classes[row.argmax()] for row in probabilities]


def targets_of(spec: TaskSpec, examples: Examples) -> np.ndarray:
    """Returns what the loss compares with: each row's class number, 0 or 1 by tag, or score.

    A far-out score is moved to the end of the task's range.
    """
    if not spec.classes:
        return np.clip(examples.labels, *spec.range or ()).astype(np.float32)
    truth, _ = _truth(spec, examples)
    return truth.astype(np.float32) if spec.has_tags else truth.argmax(axis=1).astype(np.int32)


def scores_of(spec: TaskSpec, outputs: np.ndarray, examples: Examples) -> dict[str, Any]:
    """Scores what `head_outputs` gave against the examples' labels."""
    if not spec.classes:
        scores = regression_scores(np.array(examples.labels, float), outputs)
        return scores | {"mean_squared_error": scores["rmse"] ** 2}
    if spec.by_word:
        found = by_text(decoded(spec, outputs), examples.texts)
        return entity_scores(matched(spec, examples), found, spec.classes)
    truth, labels = _truth(spec, examples)
    names = list(map(as_text, labels))
    likeliest = outputs.argmax(axis=1)[:, None] == np.arange(len(names))
    if not spec.has_tags:
        return classification_scores(truth, likeliest, names)
    chosen = predictions(spec, outputs) >= spec.threshold
    chosen = np.pad(chosen, ((0, 0), (0, len(names) - spec.outputs)))
    tagging = tagging_scores(truth, chosen, (truth & likeliest).any(axis=1))
    return classification_scores(truth, chosen, names) | tagging | {"threshold": spec.threshold}


def calibrated(spec: TaskSpec, logits: np.ndarray, examples: Examples, edition: int) -> TaskSpec:
    """Returns the task with the temperature, and any tags' threshold, that suit the examples."""
    if spec.classes and edition >= 2:
        spec = replace(spec, temperature=best_temperature(spec, logits, examples))
    if spec.has_tags and edition >= 3:
        truth, _ = _truth(spec, examples)
        spec = replace(spec, threshold=best_threshold(predictions(spec, logits), truth))
    return spec


def best_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Returns the least probability of a chosen tag under which the micro F1 is highest.

    It lies midway between two of the probabilities, and is 0.5 where that is as good. `truth` may
    have further columns, of tags that cannot be predicted.
    """
    order = np.argsort(-probabilities, axis=None)
    ranked = probabilities.ravel()[order].astype(np.float64)
    hits = np.cumsum(truth[:, : probabilities.shape[1]].ravel()[order])
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + truth.sum())
    below = np.append(ranked[1:], 0)
    middles = ((ranked + below) / 2).astype(np.float32)  # as `predict` compares them
    f1[middles <= below] = 0  # No threshold parts equal probabilities.
    best, usual = f1.argmax(), (ranked >= 0.5).sum()
    return 0.5 if f1[best] <= (f1[usual - 1] if usual else 0) else float(middles[best])


def best_temperature(spec: TaskSpec, logits: np.ndarray, examples: Examples) -> float:
    """Returns the divisor of the logits under which the examples' labels are likeliest.

    That is temperature scaling (Guo et al. 2017). Its logarithm has a standard normal prior, or a
    few examples that are all right would make the model certain of everything.
    """
    from scipy.optimize import minimize_scalar

    truth = _truth(spec, examples)[0][:, : spec.outputs]
    usable = np.isfinite(logits[:, 0]) & (truth.any(axis=1) | spec.has_tags)
    truth, logits = truth[usable], logits[usable].astype(np.float64)

    def loss(log_temperature: float) -> float:
        scaled = logits * np.exp(-log_temperature)
        totals = np.logaddexp(0, scaled) if spec.has_tags else special.logsumexp(scaled, axis=1)
        return totals.sum() - scaled[truth].sum() + log_temperature**2 / 2

    return round(float(np.exp(minimize_scalar(loss, bounds=(-3, 3)).x)), 3)


def _truth(spec: TaskSpec, examples: Examples) -> tuple[np.ndarray, list[Any]]:
    """Returns a boolean `[rows, labels]`, and the labels: the classes, then any unseen ones."""
    rows = matched(spec, examples)
    labels = list(dict.fromkeys(chain(spec.classes, all_labels(spec.kind, rows))))
    if not spec.has_tags:
        rows = [(label,) for label in all_labels(spec.kind, rows)]
    numbers = {label: number for number, label in enumerate(labels)}
    truth = np.zeros((len(rows), len(labels)), bool)
    places = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    truth[places, [numbers[label] for row in rows for label in row]] = True
    return truth, labels


@partial(jax.jit, static_argnums=0)
def _outputs(spec: TaskSpec, head: Any, vectors: jax.Array) -> jax.Array:
    return jax.vmap(lambda example: outputs_of(spec, head, example, None))(vectors)
