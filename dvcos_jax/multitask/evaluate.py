"""Computes a head's outputs for many examples, calibrates them, and scores them.

A row is one example, or one word for a task that labels words. Under a model that reads no
windows, a word that was cut off has NaN.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any

import jax
import numpy as np
from scipy import special

from dvcos_jax.data.examples import Examples
from dvcos_jax.data.tables import as_text
from dvcos_jax.data.word_tags import scheme_of
from dvcos_jax.metrics.scores import (
    class_scores,
    classification_scores,
    regression_scores,
    tagging_scores,
)
from dvcos_jax.multitask.heads import apply_head
from dvcos_jax.multitask.inputs import one_hot_labels, split_by_text
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime.flat import Flat

_VECTORS = 512  # in each call of the heads, so that they compile once


def head_outputs(
    specs: Collection[TaskSpec], heads: Iterable[Any], task: int, vectors: np.ndarray
) -> np.ndarray:
    """Takes vectors `[rows, parts, width]` to the logits or scores of the task with that number.

    One program runs all the heads. That costs little beside the encoder, and compiles only once.
    """
    weights = jax.device_put(Flat.of(tuple(heads)), jax.local_devices()[0])
    flat = vectors.reshape(-1, vectors.shape[-1])
    padded = np.pad(flat, ((0, _VECTORS - len(flat) % _VECTORS), (0, 0)))
    pieces = np.split(padded, len(padded) // _VECTORS)
    outputs = [_apply_heads(tuple(specs), weights, piece)[task] for piece in pieces]
    return np.concatenate(outputs)[: len(vectors)]


@partial(jax.jit, static_argnums=0)
def _apply_heads(specs: tuple[TaskSpec, ...], heads: Flat, vectors: jax.Array) -> list[jax.Array]:
    return [
        jax.vmap(partial(apply_head, spec, head, key=None))(
            vectors.reshape(-1, spec.parts, vectors.shape[1])
        )
        for spec, head in zip(specs, heads.tree(), strict=True)
    ]


def to_predictions(spec: TaskSpec, outputs: np.ndarray) -> np.ndarray:
    """Turns logits into calibrated probabilities, and leaves scores as they are."""
    if not spec.classes:
        return outputs
    logits = outputs / np.float32(spec.temperature)
    return special.expit(logits) if spec.has_tags else special.softmax(logits, axis=1)


def decode_labels(spec: TaskSpec, probabilities: np.ndarray) -> list[Any]:
    """Returns each row's likeliest label, or its tags that reach the task's threshold."""
    if spec.has_tags:
        return [list(compress(spec.classes, row)) for row in probabilities >= spec.threshold]
    return [None if np.isnan(row[0]) else spec.classes[row.argmax()] for row in probabilities]


def compute_metrics(spec: TaskSpec, outputs: np.ndarray, examples: Examples) -> dict[str, Any]:
    """Scores what `head_outputs` gave against the examples' labels."""
    if not spec.classes:
        scores = regression_scores(np.array(examples.labels, float), outputs)
        return scores | {"mean_squared_error": scores["rmse"] ** 2}
    if spec.by_word:
        found = split_by_text(decode_labels(spec, outputs), examples.texts)
        return entity_scores(spec.match_labels(examples.labels), found, spec.classes)
    truth, labels = one_hot_labels(spec, examples)
    names = list(map(as_text, labels))
    likeliest = outputs.argmax(axis=1)[:, None] == np.arange(len(names))
    if not spec.has_tags:
        return classification_scores(truth, likeliest, names)
    chosen = to_predictions(spec, outputs) >= spec.threshold
    chosen = np.pad(chosen, ((0, 0), (0, len(names) - spec.outputs)))
    tagging = tagging_scores(truth, chosen, (truth & likeliest).any(axis=1))
    return classification_scores(truth, chosen, names) | tagging | {"threshold": spec.threshold}


def entity_scores(
    truth: Sequence[Sequence[Any]], found: Sequence[Sequence[Any]], classes: Sequence[Any] = ()
) -> dict[str, Any]:
    """Scores each text's labels. An entity is right if its type, start and end all are.

    If the `classes`, by default the true labels, follow no scheme, only the words are scored.
    """
    scheme = scheme_of(classes or chain(*truth))

    def units(labels: Sequence[Any]) -> Iterable[tuple[str, int, int]]:
        if scheme:
            return scheme.entities(labels)
        return ((as_text(x), at, at + 1) for at, x in enumerate(labels) if x is not None)

    true, predicted = (
        {(text, *unit) for text, labels in enumerate(side) for unit in units(labels)}
        for side in (truth, found)
    )
    counts = [
        Counter(kind for _, kind, _, _ in side) for side in (true & predicted, true, predicted)
    ]
    overall = class_scores(*(count.total() for count in counts))
    words = list(zip(chain(*truth), chain(*found), strict=True))
    return {
        **{f"entity_{key}": overall[key] for key in ("f1", "precision", "recall") if scheme},
        "word_accuracy": sum(a == b for a, b in words) / max(len(words), 1),
        "documents": len(truth),
        "per_class": {
            kind: class_scores(*(count[kind] for count in counts))
            for kind in sorted(counts[1] | counts[2])
        },
    }


def calibrate(spec: TaskSpec, logits: np.ndarray, examples: Examples) -> TaskSpec:
    """Returns the task with the temperature, and any tags' threshold, that suit the examples."""
    if spec.classes:
        spec = replace(spec, temperature=fit_temperature(spec, logits, examples))
    if spec.has_tags:
        truth, _ = one_hot_labels(spec, examples)
        spec = replace(spec, threshold=fit_threshold(to_predictions(spec, logits), truth))
    return spec


def fit_temperature(spec: TaskSpec, logits: np.ndarray, examples: Examples) -> float:
    """Returns the divisor of the logits under which the examples' labels are likeliest.

    That is temperature scaling (Guo et al. 2017). Its logarithm has a standard normal prior, or a
    few examples that are all right would make the model certain of everything.
    """
    from scipy.optimize import minimize_scalar

    truth = one_hot_labels(spec, examples)[0][:, : spec.outputs]
    usable = np.isfinite(logits[:, 0]) & (truth.any(axis=1) | spec.has_tags)
    truth, logits = truth[usable], logits[usable].astype(np.float64)

    def loss(log_temperature: float) -> float:
        scaled = logits * np.exp(-log_temperature)
        totals = np.logaddexp(0, scaled) if spec.has_tags else special.logsumexp(scaled, axis=1)
        return totals.sum() - scaled[truth].sum() + log_temperature**2 / 2

    return round(float(np.exp(minimize_scalar(loss, bounds=(-3, 3)).x)), 3)


def fit_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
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
