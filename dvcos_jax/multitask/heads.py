"""The heads, each of which takes one example's vectors and a dropout key to its logits.

The vectors are `[1, width]` for a text or a pair that was read as one sequence, and `[2, width]`
for a pair `u`, `v` that was read as two. "The report" is Stephensen, Seiba and Bhakta's, for
CS224N, which the preset of that name follows. A head's weights are saved under the names of its
attributes, so those must not change.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from dvcos_jax.bert.config import ACTIVATIONS, BertConfig
from dvcos_jax.bert.layers import Initializer, draw_seeds, dropout, layer_norm, unit_length
from dvcos_jax.bert.precision import product
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.multitask.inputs import class_counts
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.transformation import dotted_name

_SMALL = Initializer("normal", (0.02,))  # as in BERT
_USUAL = Initializer("lecun_normal")  # Flax's default
_ZERO = nnx.initializers.zeros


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


class CosineScore(nnx.Module):
    """Gives a pair its cosine, and has no weights."""

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        return unit_length(vectors).prod(axis=0).sum(keepdims=True)


class DenseHead(nnx.Module):
    """Applies a dense layer, an activation and perhaps LayerNorm before the linear layer."""

    def __init__(
        self, config: BertConfig, outputs: int, activation: str, rate: float, rngs: nnx.Rngs
    ) -> None:
        width = config.hidden_size
        self.dense = nnx.Linear(width, width, kernel_init=_SMALL, rngs=rngs)
        self.norm = layer_norm(config, rngs) if config.architecture.is_modern else None
        self.linear = nnx.Linear(width, outputs, kernel_init=_SMALL, rngs=rngs)
        self.activation = activation
        self.rate = rate

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        hidden = ACTIVATIONS[self.activation](self.dense(vectors[0]))
        hidden = hidden if self.norm is None else self.norm(hidden)
        return self.linear(_dropout(hidden, self.rate, key))


class MaskedHead(nnx.Module):
    """Takes a token's state to a vector whose products with the table of words are its logits."""

    def __init__(self, config: BertConfig, activation: str, rngs: nnx.Rngs) -> None:
        width = config.hidden_size
        self.dense = nnx.Linear(width, width, kernel_init=_SMALL, rngs=rngs)
        self.norm = layer_norm(config, rngs)
        self.linear = nnx.Dict(bias=nnx.Param(jnp.zeros(config.vocab_size)))
        self.activation = activation

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        return self.norm(ACTIVATIONS[self.activation](self.dense(vectors[0])))

    def logits(self, vectors: jax.Array, words: jax.Array, dtype: Any) -> jax.Array:
        return product("ti,oi->to", vectors, words, dtype, True) + self.linear["bias"][...][None]


def make_heads(
    makers: Sequence[tuple[TaskSpec, Any]],
    config: BertConfig,
    settings: Settings,
    seeds: np.ndarray,
) -> list[nnx.Module]:
    """Calls `make_head` for each task and any maker of the user's. Ours compile as one program."""

    @jax.jit
    def make_ours(seeds: jax.Array) -> list[nnx.Module | None]:
        return [
            None if custom else make_head(spec, config, settings, None, jax.random.key(seed))
            for (spec, custom), seed in zip(makers, seeds, strict=True)
        ]

    ours = make_ours(seeds.astype(np.uint32))
    return [
        make_head(spec, config, settings, custom, seed) if custom else head
        for (spec, custom), head, seed in zip(makers, ours, seeds.tolist(), strict=True)
    ]


def make_head(
    spec: TaskSpec,
    config: BertConfig,
    settings: Settings,
    custom: Callable[..., Any] | None,
    seed: Any,
) -> nnx.Module:
    """Returns a new head for a task: the user's own, or ours for the way its pairs are read."""
    rngs = nnx.Rngs(seed)
    rate, width = settings.dropout, config.hidden_size
    if custom:
        return _check_custom_head(custom(width, spec.outputs, rngs), spec, width)
    if spec.by_cosine:
        return CosineScore()
    if spec.activation and spec.is_masked:
        return MaskedHead(config, spec.activation, rngs)
    if spec.activation:
        return DenseHead(config, spec.outputs, spec.activation, rate, rngs)
    if spec.pairs in ("towers", "ordered"):
        return TowerHead(width, spec.outputs, rate, settings.cosine, spec.pairs == "ordered", rngs)
    if spec.pairs == "report" and spec.range:
        return DifferenceHead(width, rate, settings.cosine, rngs)
    binary = spec.pairs == "report" and spec.outputs == 2
    return LinearHead(spec.parts * width, spec.outputs, rate, binary, rngs)


def init_bias_to_prior(head: Any, spec: TaskSpec, targets: np.ndarray, weights: Any = 1) -> None:
    """Sets the bias of a head of ours to give each class's share of the `targets`, or their mean.

    Adam moves a bias by about its rate in a step, so a short run could never get there. `weights`
    are the classes'.
    """
    if spec.range:
        if isinstance(head, TowerHead):  # It starts from the cosine.
            return
        low, high = spec.range
        prior = special.logit(np.clip((targets.mean() - low) / (high - low), 1e-3, 1 - 1e-3))
    elif spec.has_tags:
        prior = special.logit((targets.sum(axis=0) + 0.5) / (len(targets) + 1)) + np.log(weights)
    else:
        prior = np.log((class_counts(spec, targets) + 0.5) * weights)
        prior -= prior.mean()
    head.linear.bias = nnx.Param(jax.device_put(np.full(spec.outputs, prior, np.float32)))


def apply_head(spec: TaskSpec, head: Any, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
    """Returns one example's logits, or its score: `low + (high - low) sigmoid(logit)`."""
    logits = head(vectors, key)
    if spec.range is None:
        return logits if spec.classes or spec.is_masked else logits[0]
    low, high = spec.range
    return low + (high - low) * jax.nn.sigmoid(logits[0])


def head_weights(head: Any) -> dict[str, Any]:
    """Returns a head's arrays by their names, in the order of its leaves."""
    return {dotted_name(path): array for path, array in jax.tree.leaves_with_path(head)}


def with_weights(head: Any, weights: Mapping[str, np.ndarray]) -> Any:
    """Returns a head of the same form with these weights. A scalar may have one axis."""
    leaves = [
        weights[name].reshape(p.shape).astype(p.dtype) for name, p in head_weights(head).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(head), jax.device_put(leaves))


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
