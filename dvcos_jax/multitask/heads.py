"""The heads, each of which takes one example's vectors and a dropout key to its logits.

The vectors are `[1, width]` for a text or a pair that was read as one sequence, and `[2, width]`
for a pair `u`, `v` that was read as two. "The report" is Stephensen, Seiba and Bhakta's, for
CS224N, which the preset of that name follows.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from dvcos_jax.bert.dropout import draw_seeds, dropout
from dvcos_jax.bert.initializers import Initializer
from dvcos_jax.bert.pooling import unit_length
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.settings.multitask import Settings

_SMALL = Initializer("normal", (0.02,))  # as in BERT
_USUAL = Initializer("lecun_normal")  # Flax's default
_ZERO = nnx.initializers.zeros
_SCORE_SPAN = 5.0  # of STS


class LinearHead(nnx.Module):
    """Applies one linear layer to the vectors, joined end to end.

    With `binary`, it learns one logit for two classes and holds the first's at 0, which makes their
    cross-entropy the report's binary one.
    """

    def __init__(
        self, inputs: int, outputs: int, rate: float, binary: bool, rngs: nnx.Rngs
    ) -> None:
        learned = outputs - 1 if binary else outputs
        self.linear = nnx.Linear(inputs, learned, kernel_init=_SMALL, rngs=rngs)
        self.rate = rate
        self.binary = binary

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        logits = self.linear(_dropped(vectors.reshape(-1), self.rate, key))
        return jnp.pad(logits, (int(self.binary), 0))


class DifferenceHead(nnx.Module):
    """Scores a pair as the report does.

    The features `(u - v)^2` and `(cos + 1) / 2` go through layers of 512 and 256 ReLU units.
    """

    def __init__(self, width: int, rate: float, cosine: bool, rngs: nnx.Rngs) -> None:
        inputs = width + 1 if cosine else width
        self.first = nnx.Linear(inputs, 512, kernel_init=_USUAL, rngs=rngs)
        self.second = nnx.Linear(512, 256, kernel_init=_USUAL, rngs=rngs)
        self.output = nnx.Linear(256, 1, kernel_init=_USUAL, rngs=rngs)
        self.rate = rate
        self.cosine = cosine

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        features = (vectors[0] - vectors[1]) ** 2
        if self.cosine:
            cosine = unit_length(vectors).prod(axis=0).sum()
            features = jnp.append(features, (cosine + 1) / 2)
        hidden = _dropped(jax.nn.relu(self.first(features)), self.rate, key)
        return self.output(jax.nn.relu(self.second(hidden)))


class TowerHead(nnx.Module):
    """Applies a linear layer to `|u - v|`, `u * v` and the cosine, for `u` and `v` of length 1.

    Adam moves every weight at about one speed, so the cosine is scaled up to keep pace with the
    hundreds of other features. A score starts as a rising function of it, so that the first steps
    do not undo an encoder that was trained for cosines.
    """

    def __init__(self, width: int, outputs: int, rate: float, cosine: bool, rngs: nnx.Rngs) -> None:
        self.linear = nnx.Linear(2 * width, outputs, kernel_init=_ZERO, rngs=rngs)
        slope = Initializer("constant", (0.25 if outputs == 1 else 0.0,))
        self.cosine = nnx.Linear(1, outputs, kernel_init=slope, rngs=rngs) if cosine else None
        self.rate = rate

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        u, v = unit_length(vectors)
        features = jnp.concatenate([jnp.abs(u - v), u * v * len(u) ** 0.5])
        logits = self.linear(_dropped(features, self.rate, key))
        if self.cosine is None:
            return logits
        return logits + 10 * self.cosine(2 * jnp.sum(u * v, keepdims=True) - 1.2)


def make_head(
    spec: TaskSpec, width: int, settings: Settings, custom: Callable[..., Any] | None, seed: int
) -> nnx.Module:
    """Returns a new head for a task: the user's own, or ours for the way its pairs are read."""
    rngs = nnx.Rngs(seed)
    rate = settings.dropout
    if custom:
        return _checked(custom(width, spec.outputs, rngs), spec, width)
    if spec.pairs == "towers":
        return TowerHead(width, spec.outputs, rate, settings.cosine, rngs)
    if spec.pairs == "report" and spec.range:
        return DifferenceHead(width, rate, settings.cosine, rngs)
    binary = spec.pairs == "report" and spec.outputs == 2
    head = LinearHead(spec.parts * width, spec.outputs, rate, binary, rngs)
    if spec.has_tags:  # It starts by expecting about one tag a text, and not half of them all.
        assert head.linear.bias is not None
        head.linear.bias[...] -= math.log(spec.outputs)
    return head


def outputs_of(spec: TaskSpec, head: Any, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
    """Returns one example's logits, or its score: `low + (high - low) sigmoid(logit)`."""
    logits = head(vectors, key)
    if spec.range is None:
        return logits
    low, high = spec.range
    return low + (high - low) * jax.nn.sigmoid(logits[0])


def usual_loss(spec: TaskSpec, outputs: jax.Array, target: jax.Array) -> jax.Array:
    """Returns one example's cross-entropy, summed over any tags, or the squared error of its score.

    The error is on the scale of 0 to 5 whatever the task's own, so that scores out of 100 do not
    drown the other tasks.
    """
    if spec.has_tags:
        return optax.sigmoid_binary_cross_entropy(outputs, target).sum()
    if spec.range is None:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, target)
    return ((outputs - target) * (_SCORE_SPAN / (spec.range[1] - spec.range[0]))) ** 2


def _dropped(x: jax.Array, rate: float, key: jax.Array | None) -> jax.Array:
    return dropout(x, rate, None if key is None else draw_seeds(key))


def _checked(head: Any, spec: TaskSpec, width: int) -> nnx.Module:
    """Returns a head of the user's own, after checking its variables and its output's shape."""
    if not isinstance(head, nnx.Module) or jax.tree.leaves(nnx.state(head, nnx.Not(nnx.Param))):
        raise DvcosError(
            f"The `head` of {spec.name!r} must make an nnx.Module whose only variables are "
            f"parameters. For dropout, use the key that it is called with."
        )
    shape = jax.eval_shape(lambda h: h(jnp.zeros((spec.parts, width)), None), head).shape  # type: ignore[operator]
    if shape != (spec.outputs,):
        raise DvcosError(
            f"The `head` of {spec.name!r} takes vectors {(spec.parts, width)} to the shape "
            f"{shape}, and must give one example's logits, {(spec.outputs,)}."
        )
    return head
