"""The heads, each of which takes one example's vectors and a dropout key to its logits.

The vectors are `[1, width]` for a text or a pair that was read as one sequence, and `[2, width]`
for a pair `u`, `v` that was read as two. "The report" is Stephensen, Seiba and Bhakta's, for
CS224N, which the preset of that name follows. A head's weights are saved under the names of its
attributes, so those must not change.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from scipy import special

from dvcos_jax.bert.layers import Initializer, draw_seeds, dropout, unit_length
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.settings.multitask import Settings

_SMALL = Initializer("normal", (0.02,))  # as in BERT
_USUAL = Initializer("lecun_normal")  # Flax's default
_ZERO = nnx.initializers.zeros
_SCORE_SPAN = 5.0  # of STS
_TRIALS = 256  # predictions on which a user's loss is tried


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
        logits = self.linear(_dropout(vectors.reshape(-1), self.rate, key))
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
        hidden = _dropout(jax.nn.relu(self.first(features)), self.rate, key)
        return self.output(jax.nn.relu(self.second(hidden)))


class TowerHead(nnx.Module):
    """Applies a linear layer to `|u - v|`, `u * v` and the cosine, for `u` and `v` of length 1.

    Adam moves every weight at about one speed, so the cosine is scaled up to keep pace with the
    hundreds of other features. A score starts as a rising function of it, so that the first steps
    do not undo an encoder that was trained for cosines.

    Those features are the same for either order of the texts. An `ordered` head also has `u` and
    `v` themselves (Conneau et al. 2017), and the imaginary part of their product as complex vectors
    (Trouillon et al. 2016), which changes sign with the order and can hold any relation.
    """

    def __init__(
        self, width: int, outputs: int, rate: float, cosine: bool, ordered: bool, rngs: nnx.Rngs
    ) -> None:
        self.ordered = ordered
        inputs = (5 if ordered else 2) * width
        self.linear = nnx.Linear(inputs, outputs, kernel_init=_ZERO, rngs=rngs)
        slope = Initializer("constant", (0.25 if outputs == 1 else 0.0,))
        self.cosine = nnx.Linear(1, outputs, kernel_init=slope, rngs=rngs) if cosine else None
        self.rate = rate

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        u, v = unit_length(vectors)
        features = [jnp.abs(u - v), u * v * len(u) ** 0.5]
        if self.ordered:
            features += [u, v, (u * jnp.roll(v, 1) - jnp.roll(u, 1) * v) * len(u) ** 0.5]
        logits = self.linear(_dropout(jnp.concatenate(features), self.rate, key))
        if self.cosine is None:
            return logits
        return logits + 10 * self.cosine(2 * jnp.sum(u * v, keepdims=True) - 1.2)


def make_heads(
    makers: Sequence[tuple[TaskSpec, Any]], width: int, settings: Settings, seeds: np.ndarray
) -> list[nnx.Module]:
    """Calls `make_head` for each task and any maker of the user's. Ours compile as one program."""

    @jax.jit
    def make_ours(seeds: jax.Array) -> list[nnx.Module | None]:
        return [
            None if custom else make_head(spec, width, settings, None, jax.random.key(seed))
            for (spec, custom), seed in zip(makers, seeds, strict=True)
        ]

    ours = make_ours(seeds.astype(np.uint32))
    return [
        make_head(spec, width, settings, custom, seed) if custom else head
        for (spec, custom), head, seed in zip(makers, ours, seeds.tolist(), strict=True)
    ]


def make_head(
    spec: TaskSpec, width: int, settings: Settings, custom: Callable[..., Any] | None, seed: Any
) -> nnx.Module:
    """Returns a new head for a task: the user's own, or ours for the way its pairs are read."""
    rngs = nnx.Rngs(seed)
    rate = settings.dropout
    if custom:
        return _check_custom_head(custom(width, spec.outputs, rngs), spec, width)
    if spec.pairs in ("towers", "ordered"):
        return TowerHead(width, spec.outputs, rate, settings.cosine, spec.pairs == "ordered", rngs)
    if spec.pairs == "report" and spec.range:
        return DifferenceHead(width, rate, settings.cosine, rngs)
    binary = spec.pairs == "report" and spec.outputs == 2
    return LinearHead(spec.parts * width, spec.outputs, rate, binary, rngs)


def init_bias_to_prior(head: Any, spec: TaskSpec, targets: np.ndarray) -> None:
    """Sets the bias of a head of ours to give each class's share of the `targets`, or their mean.

    Adam moves a bias by about its rate in a step, so a short run could never get there.
    """
    if spec.range:
        if isinstance(head, TowerHead):  # It starts from the cosine.
            return
        low, high = spec.range
        prior = special.logit(np.clip((targets.mean() - low) / (high - low), 1e-3, 1 - 1e-3))
    elif spec.has_tags:
        prior = special.logit((targets.sum(axis=0) + 0.5) / (len(targets) + 1))
    else:
        prior = np.log(np.bincount(targets, minlength=spec.outputs) + 0.5)
        prior -= prior.mean()
    head.linear.bias = nnx.Param(jax.device_put(np.full(spec.outputs, prior, np.float32)))


def apply_head(spec: TaskSpec, head: Any, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
    """Returns one example's logits, or its score: `low + (high - low) sigmoid(logit)`."""
    logits = head(vectors, key)
    if spec.range is None:
        return logits
    low, high = spec.range
    return low + (high - low) * jax.nn.sigmoid(logits[0])


def default_loss(spec: TaskSpec, outputs: jax.Array, target: jax.Array) -> jax.Array:
    """Returns one example's cross-entropy, summed over any tags, or the squared error of its score.

    The error is on the scale of 0 to 5 whatever the task's own, so that scores out of 100 do not
    drown the other tasks.
    """
    if spec.has_tags:
        return optax.sigmoid_binary_cross_entropy(outputs, target).sum()
    if spec.range is None:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, target)
    return ((outputs - target) * (_SCORE_SPAN / (spec.range[1] - spec.range[0]))) ** 2


def check_loss(spec: TaskSpec, loss: Callable[..., Any], targets: np.ndarray) -> None:
    """Refuses a user's loss that has no gradient anywhere, from which nothing would be learnt."""
    rng = np.random.default_rng(0)
    targets = targets[rng.integers(len(targets), size=_TRIALS)]
    if spec.range:
        outputs = rng.uniform(*spec.range, _TRIALS)
    else:
        outputs = rng.normal(0, np.geomspace(0.1, 10, _TRIALS)[:, None], (_TRIALS, spec.outputs))

    def value(outputs: jax.Array, target: jax.Array) -> jax.Array:
        found = loss(outputs, target)
        if jnp.shape(found) != ():
            raise DvcosError(
                f"its `loss` gives the shape {jnp.shape(found)}. It takes one example, and must "
                f"give one number."
            )
        return jnp.asarray(found, jnp.float32)

    if not jax.jit(jax.vmap(jax.grad(value)))(outputs.astype(np.float32), targets).any():
        raise DvcosError(
            "its `loss` has no gradient for any prediction, so nothing would be learnt. It takes "
            "one example's outputs and its label, and must vary smoothly with those outputs."
        )


def _dropout(x: jax.Array, rate: float, key: jax.Array | None) -> jax.Array:
    return dropout(x, rate, None if key is None else draw_seeds(key))


def _check_custom_head(head: Any, spec: TaskSpec, width: int) -> nnx.Module:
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
