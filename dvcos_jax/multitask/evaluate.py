"""Computes a head's outputs for many examples, calibrates them, and scores them.

A row is one example, or one word for a task that labels words. Under a model that reads no
windows, a word that was cut off has NaN.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, special

from dvcos_jax.bert import Bert, Sequences
from dvcos_jax.bert.model import words_of
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.arguments import as_objects
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.examples import Examples
from dvcos_jax.data.tables import as_text
from dvcos_jax.data.word_tags import scheme_of
from dvcos_jax.metrics.scores import (
    class_scores,
    classification_scores,
    effective_size,
    regression_scores,
    share_interval,
    tagging_scores,
)
from dvcos_jax.multitask.heads import apply_head
from dvcos_jax.multitask.inputs import (
    embed_examples,
    encode_targets,
    label_probabilities,
    one_hot_labels,
    split_by_text,
)
from dvcos_jax.multitask.losses import cross_entropy
from dvcos_jax.multitask.masking import MaskedSequences
from dvcos_jax.multitask.tasks import POSITIVES, TaskSpec
from dvcos_jax.runtime.flat import Flat

_VECTORS = 512  # in each call of the heads, so that they compile once


def head_outputs(tasks: Mapping[TaskSpec, Any], spec: TaskSpec, vectors: np.ndarray) -> np.ndarray:
    """Takes vectors `[rows, parts, width]` to one task's logits or scores. `tasks` has the heads.

    One program runs all the heads. That costs little beside the encoder, and compiles only once.
    """
    weights = jax.device_put(Flat.of(tuple(tasks.values())), jax.local_devices()[0])
    flat = vectors.reshape(-1, vectors.shape[-1])
    padded = np.pad(flat, ((0, _VECTORS - len(flat) % _VECTORS), (0, 0)))
    pieces = np.split(padded, len(padded) // _VECTORS)
    outputs = [
        _apply_heads(tuple(tasks), weights, piece)[list(tasks).index(spec)] for piece in pieces
    ]
    return np.concatenate(outputs)[: len(vectors)]


@partial(jax.jit, static_argnums=0)
def _apply_heads(specs: tuple[TaskSpec, ...], heads: Flat, vectors: jax.Array) -> list[jax.Array]:
    return [
        jax.vmap(partial(apply_head, spec, head, key=None))(
            vectors.reshape(-1, spec.parts, vectors.shape[1])
        )
        for spec, head in zip(specs, heads.tree(), strict=True)
    ]


def outputs_to_score(
    bert: Bert,
    pooling: str,
    tasks: Mapping[TaskSpec, Any],
    spec: TaskSpec,
    inputs: Sequences | np.ndarray,
    examples: Examples,
    verbose: bool = False,
) -> np.ndarray:
    """Returns what `compute_metrics` takes: a head's outputs, pairs' ranks, or tokens' losses.

    `tasks` has each task's head. `inputs` are from `tokenize_to_score`, or are their vectors.
    """
    vectors: Any = inputs
    if isinstance(inputs, Sequences):
        vectors = embed_examples(bert, pooling, inputs, spec.parts, verbose)
    if isinstance(inputs, MaskedSequences):
        return _masked_outputs(bert, tasks[spec], vectors, inputs.truth)
    if spec.kind == POSITIVES:
        return ranks_of_pairs(spec, vectors, examples)
    return head_outputs(tasks, spec, vectors)


def _masked_outputs(bert: Bert, head: Any, vectors: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns each masked token's loss, and whether it was guessed, as `[tokens, 2]`."""
    if not len(truth):
        raise DvcosError("The texts to score have no tokens to hide. Give other texts.")
    rows = np.resize(np.arange(len(truth)), (math.ceil(len(truth) / _VECTORS), _VECTORS))
    head, words = jax.device_put((head, words_of(bert)), jax.local_devices()[0])
    found = [_score_masked(head, words, vectors[some], truth[some]) for some in rows]
    return np.concatenate(found)[: len(truth)]


@jax.jit
def _score_masked(head: Any, words: jax.Array, vectors: jax.Array, truth: jax.Array) -> jax.Array:
    logits = head.logits(jax.vmap(partial(head, key=None))(vectors), words, jnp.float32)
    is_right = (logits.argmax(axis=1) == truth).astype(jnp.float32)
    return jnp.stack([jax.vmap(cross_entropy)(logits, truth), is_right], axis=1)


def ranks_of_pairs(spec: TaskSpec, vectors: np.ndarray, examples: Examples) -> np.ndarray:
    """Ranks each pair's second text, from 1, among all the distinct ones, by cosine to its first.

    A tie counts against it. The first text itself, and its other seconds, are left out.
    """
    firsts, seconds = encode_targets(spec, examples).T
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-12)
    texts, rows, own = np.unique(seconds, return_index=True, return_inverse=True)
    shape = max(firsts.max(), seconds.max()) + 1, len(texts)
    places = np.append(firsts, texts), np.append(own, np.arange(len(texts)))
    belongs = sparse.csr_array((np.ones(len(places[0]), bool), places), shape)
    ranks = []
    for some in np.split(np.arange(len(own)), range(_VECTORS, len(own), _VECTORS)):
        cosines = units[some, 0] @ units[rows, 1].T
        is_ahead = cosines >= cosines[np.arange(len(some)), own[some], None]
        ranks.append(1 + (is_ahead & ~belongs[firsts[some]].toarray()).sum(axis=1))
    return np.concatenate(ranks)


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


def predicted(spec: TaskSpec, outputs: np.ndarray, texts: list[Any]) -> np.ndarray:
    """Returns each example's label or score, or a list of its tags or its words' labels."""
    if not spec.classes:
        return outputs
    if not (spec.has_tags or spec.by_word):
        return np.array(spec.classes)[outputs.argmax(axis=1)]
    labels = decode_labels(spec, to_predictions(spec, outputs))
    return as_objects(split_by_text(labels, texts) if spec.by_word else labels)


def compute_metrics(spec: TaskSpec, outputs: np.ndarray, examples: Examples) -> dict[str, Any]:
    """Scores what `outputs_to_score` gave against the examples' labels."""
    count = {"documents": len(examples.texts)}
    if spec.is_masked:
        loss, accuracy = outputs.mean(axis=0, dtype=float).tolist()
        scores = {"masked_accuracy": accuracy, "perplexity": math.exp(min(loss, 700))}
        return scores | {"masked_accuracy_interval": share_interval(accuracy, len(outputs))} | count
    if spec.kind == POSITIVES:
        return {
            "mrr": float(np.mean(1 / outputs)),
            "recall_at_1": float(np.mean(outputs == 1)),
        } | count
    if not spec.classes:
        scores = regression_scores(np.array(examples.labels, float), outputs)
        if spec.by_cosine:
            return {name: scores[name] for name in spec.metrics} | count
        return scores | {"mean_squared_error": scores["rmse"] ** 2}
    if spec.by_word:
        found = split_by_text(decode_labels(spec, outputs), examples.texts)
        return entity_scores(spec.match_labels(examples.labels), found, spec.classes)
    truth, labels = one_hot_labels(spec, examples)
    names = list(map(as_text, labels))
    likeliest = outputs.argmax(axis=1)[:, None] == np.arange(len(names))
    size = effective_size(Hashes.of(examples.texts).families())
    if not spec.has_tags:
        return classification_scores(truth, likeliest, names, size)
    chosen = to_predictions(spec, outputs) >= spec.threshold
    chosen = np.pad(chosen, ((0, 0), (0, len(names) - spec.outputs)))
    tagging = tagging_scores(truth, chosen, (truth & likeliest).any(axis=1))
    return (
        classification_scores(truth, chosen, names, size) | tagging | {"threshold": spec.threshold}
    )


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
    accuracy = sum(a == b for a, b in words) / max(len(words), 1)
    texts = np.arange(len(truth)).repeat(list(map(len, truth)))  # Their words may err together.
    return {
        **{f"entity_{key}": overall[key] for key in ("f1", "precision", "recall") if scheme},
        "word_accuracy": accuracy,
        "word_accuracy_interval": share_interval(accuracy, effective_size(texts)),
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

    truth = label_probabilities(spec, examples)
    usable = np.isfinite(logits[:, 0]) & (truth.any(axis=1) | spec.has_tags)
    truth, logits = truth[usable], logits[usable].astype(np.float64)

    def loss(log_temperature: float) -> float:
        scaled = logits * np.exp(-log_temperature)
        totals = np.logaddexp(0, scaled) if spec.has_tags else special.logsumexp(scaled, axis=1)
        return totals.sum() - np.sum(scaled * truth) + log_temperature**2 / 2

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
