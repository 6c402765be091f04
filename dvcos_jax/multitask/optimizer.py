"""Which weights train, and the optimiser that moves them: our AdamW, or the user's own.

A run may train only a part of the encoder: its upper layers, or LoRA adapters. It then keeps the
encoder as its fixed `base`, and that part as a dict by name, such as "layers.4.expand.kernel". The
optimiser and the checkpoints hold only the dict.
"""

from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dvcos_jax.bert import Bert
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.fields import Rule
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.transformation import dotted_name

_FROZEN_RATE = 1e-3  # the heads' peak rate on a frozen encoder, unless one is set
# As in Hu et al. 2022. ModernBERT has one matrix for its queries, keys and values.
_ADAPTED = ("attention.query.kernel", "attention.value.kernel", "attention.qkv.kernel")
_LORA_SCALE = 2.0  # the paper's alpha over the rank
_OPTAX = Rule(
    lambda x: isinstance(x, optax.GradientTransformation),
    "an optax optimiser, such as optax.adamw(1e-4), or a function from the steps to one",
)
_ADAMW_SETTINGS = (
    *("learning_rate", "head_learning_rate", "layer_decay"),
    *("warmup", "decay", "weight_decay"),
)


class Params(NamedTuple):
    """The weights that are trained."""

    encoder: Any  # a `Bert`, a dict of a part of one, or None if it is frozen
    heads: tuple[Any, ...]


class Optimizer(NamedTuple):
    """Like an optax optimiser, but it gives the new weights themselves, and is told the rate.

    `step(params, state, grads, rate, losses)` returns the new `params` and `state`. `rate` is a
    share of the peak rates, and `losses` has the tasks' weighted losses.
    """

    init: Callable[[Params], Any]
    step: Callable[..., tuple[Any, Any]]


def default_optimizer(settings: Settings) -> Optimizer:
    return hold_idle_heads(adamw(settings))


def adamw(settings: Settings) -> Optimizer:
    """Moves each weight to `p - peak * rate * (adam(g) + weight_decay * p)`.

    Only matrices decay. The heads have their own peak rate, and with `layer_decay` each layer does.
    """
    adam = optax.scale_by_adam(eps=1e-6)
    decay = optax.add_decayed_weights(
        settings.weight_decay, mask=partial(jax.tree.map, lambda p: p.ndim > 1)
    )
    usual_head_rate = _FROZEN_RATE if settings.frozen else settings.learning_rate

    def init(params: Params) -> Any:  # as `adam.init`, with nothing to compile
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(adam.init, params))

    def step(params: Params, state: Any, grads: Params, rate: float, _: Any) -> tuple[Any, Any]:
        directions, state = adam.update(grads, state)
        # The decay keeps no arrays, so its state is made here and stays out of the checkpoints.
        directions, _ = decay.update(directions, decay.init(params), params)
        factors = rate_factors(params.encoder, settings.layer_decay)
        peaks = Params(
            jax.tree.map(lambda factor: factor * settings.learning_rate, factors),
            jax.tree.map(lambda _: settings.head_learning_rate or usual_head_rate, params.heads),
        )
        moved = jax.tree.map(lambda p, peak, d: p - peak * rate * d, params, peaks, directions)
        return moved, state

    return Optimizer(init, step)


def hold_idle_heads(adam: Optimizer) -> Optimizer:
    """Leaves a head and its moments as they are in a step where its gradient is all zeros.

    While a head waits for its task's turn, its momentum would carry it off, and its second moment
    would fade, so that its next steps would be several times too long.
    """

    def step(params: Params, state: Any, grads: Params, *rest: Any) -> tuple[Any, Any]:
        def unless_idle(new: Params, old: Params) -> Params:
            heads = []
            for after, before, grad in zip(new.heads, old.heads, grads.heads, strict=True):
                took_part = jnp.array([g.any() for g in jax.tree.leaves(grad)]).any()
                heads.append(jax.tree.map(partial(jnp.where, took_part), after, before))
            return new._replace(heads=tuple(heads))

        moved, new = adam.step(params, state, grads, *rest)
        moved = unless_idle(moved, params)
        mu, nu = unless_idle(new.mu, state.mu), unless_idle(new.nu, state.nu)
        return moved, new._replace(mu=mu, nu=nu)

    return adam._replace(step=step)


def check_optimizer(optimizer: Any, changes: Mapping[str, Any]) -> None:
    """Checks the user's optimiser, if there is one, against their `changes` to the settings."""
    if optimizer is None:
        return
    if not callable(optimizer):
        _OPTAX.check("optimizer", optimizer)
    if unused := [f"`{name}`" for name in _ADAMW_SETTINGS if name in changes]:
        raise DvcosError(
            f"Your `optimizer` replaces our AdamW, so nothing would read {', '.join(unused)}. Give "
            f"the optimiser its own rate and decay."
        )


def from_optax(optimizer: Any, steps: int) -> Optimizer:
    """Wraps the user's optax optimiser, or their function from the number of `steps` to one."""
    optimizer = optimizer(steps) if callable(optimizer) else optimizer
    _OPTAX.check("optimizer", optimizer)
    optimizer = optax.with_extra_args_support(optimizer)

    @jax.jit
    def init(params: Params) -> Any:
        # Its state may hold the weights themselves, and no array can be donated twice.
        return jax.tree.map(jnp.array, optimizer.init(params))

    def step(params: Params, state: Any, grads: Params, _: float, losses: Any) -> tuple[Any, Any]:
        updates, state = optimizer.update(grads, state, params, value=losses.sum())
        return optax.apply_updates(params, updates), state

    return Optimizer(init, step)


def describe_state(optimizer: Optimizer, params: Params) -> str:
    """Hashes the shapes of an optimiser's state, since a checkpoint can only fill the same one."""
    state = jax.eval_shape(optimizer.init, params)
    shapes = [(jax.tree_util.keystr(at), a.shape) for at, a in jax.tree.leaves_with_path(state)]
    return sha256(ascii(shapes).encode()).hexdigest()[:16]


def split_trainable(bert: Bert, settings: Settings) -> tuple[Any, Bert | None]:
    """Returns a copy of the weights to train, and the base if they are not the whole encoder."""
    if settings.frozen:
        return None, bert
    if not (settings.frozen_layers or settings.lora_rank):
        return jax.device_put(bert, may_alias=False), None
    layers, rank = bert.config.num_hidden_layers, settings.lora_rank
    if settings.frozen_layers >= layers:
        raise DvcosError(
            f"`frozen_layers` is {settings.frozen_layers}, and the encoder has {layers} layers. "
            f"Lower it, or set `frozen` to train only the heads."
        )
    rng = np.random.default_rng([settings.seed, rank])
    trained: dict[str, Any] = {}
    for path, weights in jax.tree.leaves_with_path(bert):
        name = dotted_name(path)
        if _depth(name, layers) <= settings.frozen_layers:
            continue
        if not rank:
            trained[name] = jax.device_put(weights, may_alias=False)
        elif name.endswith(_ADAPTED):
            inputs, outputs = weights.shape
            down = rng.normal(0, inputs**-0.5, (inputs, rank))
            trained[f"{name}.down"] = down.astype(np.float32)
            trained[f"{name}.up"] = np.zeros((rank, outputs), np.float32)
    return trained, bert


def merge_trainable(trained: Any, base: Bert | None) -> Any:
    """Returns the whole encoder. An adapter is merged into its matrix, as `W + 2 down up`."""
    if base is None:
        return trained

    def current(path: jax.tree_util.KeyPath, weights: jax.Array) -> jax.Array:
        name = dotted_name(path)
        if f"{name}.up" in trained:
            return weights + _LORA_SCALE * trained[f"{name}.down"] @ trained[f"{name}.up"]
        return trained.get(name, weights)

    return jax.tree.map_with_path(current, base)


def rate_factors(trained: Any, decay: float) -> Any:
    """Gives each weight a factor on its rate: 1 in the top layer, and `decay` times less below."""
    names = [dotted_name(path).split(".") for path, _ in jax.tree.leaves_with_path(trained)]
    layers = 1 + max((int(name[1]) for name in names if name[0] == "layers"), default=0)
    return jax.tree.map_with_path(
        lambda path, _: decay ** (layers - _depth(dotted_name(path), layers)), trained
    )


def _depth(name: str, layers: int) -> int:
    """Counts the layers from 1. The embeddings are at 0, and what follows the top is with it."""
    part, _, rest = name.partition(".")
    if part == "layers":
        return 1 + int(rest.partition(".")[0])
    return layers if part in ("pooler", "final_norm") else 0
