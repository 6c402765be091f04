"""A task's objective: from a batch's tokens, through the encoder and the head, to its loss."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.adversarial import as_two_classes, smoothness, symmetric_kl
from dvcos_jax.bert import Bert
from dvcos_jax.bert.inputs import Packed
from dvcos_jax.bert.model import words_of
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.multitask import losses
from dvcos_jax.multitask.batches import TaskBatch
from dvcos_jax.multitask.heads import apply_head
from dvcos_jax.multitask.inputs import class_counts
from dvcos_jax.multitask.losses import Batch
from dvcos_jax.multitask.tasks import Task, TaskSpec
from dvcos_jax.settings.multitask import Settings

_TRIALS = 256  # predictions on which a user's loss is tried


class TaskLoss(NamedTuple):
    """How a task enters the total loss. With neither loss, it has the usual one of its kind."""

    spec: TaskSpec
    weight: float = 1.0
    loss: Callable[..., Any] | None = None  # of one example
    batch_loss: Callable[[Batch], Any] | None = None
    probes: bool = False  # whether that ignores the head, which then learns from fixed vectors


def task_loss(
    objective: TaskLoss, settings: Settings, encoder: Any, head: Any, batch: TaskBatch, key: Any
) -> jax.Array:
    """Returns a micro-batch's part of its batch's loss.

    With no `encoder`, the batch's inputs are a frozen encoder's vectors.
    """
    spec, rows = objective.spec, len(batch.targets)
    encoder_key, head_key = jax.random.split(key)

    def outputs_of(head: Any, vectors: jax.Array) -> jax.Array:
        return jax.vmap(partial(apply_head, spec, head))(vectors, jax.random.split(head_key, rows))

    def forward(weights: tuple[Any, Any], words: jax.Array) -> Batch:
        encoder, head = weights
        vectors: Any = batch.inputs
        if encoder is not None:
            vectors = _encode(spec, settings.pooling, encoder, batch, encoder_key, words)
        vectors = vectors.reshape(rows, spec.parts, -1)
        outputs = outputs_of(head, vectors)
        if spec.is_masked:
            outputs = head.logits(outputs, words_of(encoder), encoder.dtype)
        return Batch(vectors, outputs, jnp.asarray(batch.targets), jnp.asarray(batch.shares))

    words = encoder.word_vectors(batch.inputs.ids) if isinstance(batch.inputs, Packed) else None
    seen = forward((encoder, head), words)  # type: ignore[arg-type]
    usual = losses.mean_of(objective.loss or usual_loss(spec))
    loss = (objective.batch_loss or usual)(seen)
    if objective.probes:
        probe = usual(seen._replace(outputs=outputs_of(head, jax.lax.stop_gradient(seen.vectors))))
        loss += probe - jax.lax.stop_gradient(probe)  # It adds a gradient, and nothing to the log.
    if settings.adversarial and words is not None:
        options: Any = {"divergence": partial(_divergence, spec), "outputs": seen}
        terms = smoothness(forward, (encoder, head), words, jax.random.fold_in(key, 2), **options)
        loss += settings.adversarial * terms.sum()
    return loss


def _encode(
    spec: TaskSpec, pooling: str, encoder: Bert, batch: TaskBatch, key: jax.Array, words: jax.Array
) -> jax.Array:
    """Returns the vector of each text, or of each token that has a target."""
    packed = batch.inputs
    assert isinstance(packed, Packed)
    if (passes := batch.passes.count) == 1:
        states = encoder.packed_states(packed, key, words)
    else:
        # Only the last states are kept, and the gradient runs each pass again (Gao, Zhang et al.
        # 2021). Every device has rows in every pass.
        @jax.checkpoint
        def one_pass(given: tuple[Any, ...]) -> jax.Array:
            key, words, *arrays = given
            return encoder.packed_states(Packed._make([*arrays, None]), key, words)

        by_pass = (x.reshape(-1, passes, *x.shape[1:]).swapaxes(0, 1) for x in (words, *packed[:4]))
        states = jax.lax.map(one_pass, (jax.random.split(key, passes), *by_pass))
        states = states.swapaxes(0, 1).reshape(words.shape)
    if spec.is_masked:
        return states.reshape(packed.ids.size, -1)[batch.masked]
    if spec.by_word:
        return states
    vectors = encoder.pool_states(states, packed, pooling)
    if batch.windows is None:
        return vectors
    return jnp.matmul(batch.windows, vectors, precision="highest")


def usual_loss(spec: TaskSpec, class_weights: np.ndarray | None = None) -> Callable[..., jax.Array]:
    """Returns the loss of one example's outputs and its target. A cosine spans about 0 to 1."""
    if spec.has_tags:
        return partial(losses.binary_cross_entropy, weights=class_weights)
    if spec.classes or spec.is_masked:
        return partial(losses.cross_entropy, weights=class_weights)
    low, high = spec.range or (0, 1)
    return partial(losses.squared_error, span=high - low)


def _divergence(spec: TaskSpec, clean: Batch, moved: Batch) -> jax.Array:
    """Gives each example its share of SMART's term: a symmetric KL, or for scores a square."""
    a, b = clean.outputs, moved.outputs
    if spec.has_tags:
        return clean.shares * symmetric_kl(as_two_classes(a), as_two_classes(b)).sum(axis=1)
    return clean.shares * (symmetric_kl if a.ndim > 1 else usual_loss(spec))(a, b)


def make_objective(
    task: Task, spec: TaskSpec, targets: np.ndarray, width: int, settings: Settings
) -> TaskLoss:
    """Chooses a task's loss, and refuses one of the user's from which nothing would be learnt."""
    objective = TaskLoss(spec, float(task.weight), task.loss)
    if task.loss:
        _check_loss(spec, task.loss, targets)
    if task.class_weight is not None:
        return objective._replace(loss=usual_loss(spec, class_weights(task, spec, targets)))
    if task.batch_loss is None:
        return objective._replace(batch_loss=losses.in_batch_negatives if spec.by_cosine else None)
    loss = losses.BATCH_LOSSES.get(task.batch_loss, task.batch_loss)  # type: ignore[arg-type]
    assert callable(loss)
    reads_vectors, reads_outputs = _gradients_reach(spec, loss, targets, width)
    if not (reads_outputs or (reads_vectors and not settings.frozen)):
        cause = "reads only the `frozen` encoder's vectors" if reads_vectors else "has no gradient"
        raise DvcosError(
            f"its `batch_loss` {cause}, so nothing would be learnt. It must vary smoothly with the "
            f"batch's outputs, or with the vectors of an encoder that trains."
        )
    return objective._replace(batch_loss=loss, probes=not (reads_outputs or spec.by_cosine))


def class_weights(task: Task, spec: TaskSpec, targets: np.ndarray) -> np.ndarray:
    """Returns each class's weight. Those of exclusive classes average 1 over the examples."""
    counts = class_counts(spec, targets)
    weights = np.ones(spec.outputs)
    if isinstance(task.class_weight, Mapping):
        for label, weight in task.class_weight.items():
            if (match := spec.label_matcher()(label)) not in spec.classes:
                raise DvcosError(
                    f"`class_weight` names {label!r:.40}, and the classes are "
                    f"{listed(spec.classes)}. Use those."
                )
            weights[spec.classes.index(match)] = weight
    else:
        weights = np.maximum(len(targets) - counts, 1) if spec.has_tags else weights
        weights = weights / np.maximum(counts, 1)
    return np.float32(weights if spec.has_tags else weights * counts.sum() / (weights @ counts))  # type: ignore[return-value]


def _trial(spec: TaskSpec, targets: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns random outputs, from timid to sure, and some of the targets."""
    rng = np.random.default_rng(0)
    targets = targets[rng.integers(len(targets), size=size)]
    if spec.classes:
        outputs = rng.normal(0, np.geomspace(0.1, 10, size)[:, None], (size, spec.outputs))
    else:
        low, high = spec.range or (-1, 1)
        outputs = rng.uniform(low, high, size)
    return outputs.astype(np.float32), targets


def _one_number(found: Any, name: str, takes: str) -> jax.Array:
    if jnp.shape(found) != ():
        raise DvcosError(
            f"its `{name}` gives the shape {jnp.shape(found)}. It takes {takes}, and must give one "
            f"number."
        )
    return jnp.asarray(found, jnp.float32)


def _check_loss(spec: TaskSpec, loss: Callable[..., Any], targets: np.ndarray) -> None:
    gradient = jax.grad(lambda *example: _one_number(loss(*example), "loss", "one example"))
    if not jax.jit(jax.vmap(gradient))(*_trial(spec, targets, _TRIALS)).any():
        raise DvcosError(
            "its `loss` has no gradient for any prediction, so nothing would be learnt. It takes "
            "one example's outputs and its label, and must vary smoothly with those outputs."
        )


def _gradients_reach(
    spec: TaskSpec, loss: Callable[..., Any], targets: np.ndarray, width: int
) -> tuple[bool, bool]:
    """Tells whether a batch's loss has a gradient for the vectors, and one for the outputs."""
    vectors = np.random.default_rng(0).normal(size=(_TRIALS, spec.parts, width)).astype(np.float32)
    shares = np.full(_TRIALS, 1 / _TRIALS, np.float32)
    gradient = jax.grad(lambda *a: _one_number(loss(Batch(*a)), "batch_loss", "a batch"), (0, 1))
    of_vectors, of_outputs = jax.jit(gradient)(vectors, *_trial(spec, targets, _TRIALS), shares)
    return bool(np.any(of_vectors)), bool(np.any(of_outputs))
