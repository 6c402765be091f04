"""Computes a head's outputs for many examples, and scores them."""

from functools import partial
from typing import Any

import jax
import numpy as np

from dvcos_jax.common.metrics import classification_scores, correlation_scores
from dvcos_jax.data.examples import Examples
from dvcos_jax.data.records import as_text
from dvcos_jax.multitask.examples import matched
from dvcos_jax.multitask.heads import outputs_of
from dvcos_jax.multitask.tasks import TaskSpec

_ROWS = 512  # examples in each call of a head, so that it compiles once


def predictions(spec: TaskSpec, head: Any, vectors: np.ndarray) -> np.ndarray:
    """Takes vectors `[examples, parts, width]` to probabilities or scores, a row to an example."""
    padded = np.pad(vectors, ((0, _ROWS - len(vectors) % _ROWS), (0, 0), (0, 0)))
    pieces = [_predict(spec, head, piece) for piece in np.split(padded, len(padded) // _ROWS)]
    return np.concatenate(pieces)[: len(vectors)]


def targets_of(spec: TaskSpec, examples: Examples) -> np.ndarray:
    """Returns what the loss compares with: each example's class number, or its score."""
    if not spec.classes:
        return np.array(examples.labels, np.float32)
    numbers = {label: number for number, label in enumerate(spec.classes)}
    return np.array([numbers[label] for label in matched(spec, examples)], np.int32)


def scores_of(spec: TaskSpec, predicted: np.ndarray, examples: Examples) -> dict[str, Any]:
    """Scores what `predictions` gave against the examples' labels."""
    if not spec.classes:
        return correlation_scores(np.array(examples.labels, float), predicted)
    truth = matched(spec, examples)
    # A true label that training never saw gets a column after the classes.
    numbers = {label: i for i, label in enumerate(dict.fromkeys([*spec.classes, *truth]))}
    columns = np.arange(len(numbers))
    true = np.array([numbers[label] for label in truth])[:, None] == columns
    chosen = predicted.argmax(axis=1)[:, None] == columns
    return classification_scores(true, chosen, list(map(as_text, numbers)))


@partial(jax.jit, static_argnums=0)
def _predict(spec: TaskSpec, head: Any, vectors: jax.Array) -> jax.Array:
    outputs = jax.vmap(lambda example: outputs_of(spec, head, example, None))(vectors)
    return jax.nn.softmax(outputs) if spec.classes else outputs
