"""The precision of an encoder's matrix products: which one a device gets, and how they are run."""

import re
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint

from dvcos_jax.bert.config import BertConfig
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.runtime.startup import cpu_features, start_jax
from dvcos_jax.settings.fields import DTYPE

# For `jax.jit`. Only a CPU reads these.
COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # not half of each register
    "xla_cpu_copy_insertion_use_region_analysis": True,  # or an update copies all the gradients
}
_NARROWEST = 128  # A narrower encoder spends its time elsewhere than in its products.
_TOP_EXPONENT, _MOST_DOUBLINGS = 15, 100  # float16 ends just under 2 ** 16
_EXACT = ("highest", "float32")  # as values of `jax.default_matmul_precision`


def choose_dtype(dtype: Any, config: BertConfig) -> np.dtype:
    """Returns the type that a name or a type stands for. `auto` is the device's fastest."""
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    if name not in DTYPE.choices:
        raise DvcosError(f"`dtype` must be {DTYPE.wording}, not {dtype!r}.")
    if name != "auto":
        return jnp.dtype(name)
    flags: Any = jax.config
    if config.hidden_size < _NARROWEST or flags.jax_default_matmul_precision in _EXACT:
        return jnp.dtype("float32")
    start_jax()
    return jnp.dtype(fastest_dtype(jax.local_devices()[0]))


def fastest_dtype(device: Any) -> str:
    """Names the 16-bit type that the device has units for, or else float32."""
    if device.platform == "cpu":
        return "bfloat16" if cpu_features().get("avx512bf16") else "float32"
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    generation = int(major) if major.isdecimal() else 0  # of an NVIDIA GPU; 7 is Volta and Turing
    if device.platform == "tpu" or generation >= 8:
        return "bfloat16"
    return "float16" if generation == 7 else "float32"


def product(axes: str, a: jax.Array, b: jax.Array, dtype: Any, packed: bool = False) -> jax.Array:
    """Returns an `einsum` in float32, from factors that are rounded to `dtype`.

    XLA uses a CPU's 16-bit units only for a result that is wider than its factors. For a `packed`
    batch, the gradient's two products are run in that way too. Under `vmap` that would be slow,
    since it would make the weights' gradient for each sequence apart.
    """
    if dtype == jnp.float32:
        return _einsum(axes, a.astype(dtype), b.astype(dtype))
    if dtype == jnp.float16 or (packed and jax.default_backend() == "cpu"):
        return _with_own_gradient(axes, dtype, (a.dtype, b.dtype), a, b)
    return _with_usual_gradient(axes, dtype, a, b)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _with_usual_gradient(axes: str, dtype: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    return _einsum(axes, a.astype(dtype), b.astype(dtype))


@_with_usual_gradient.defjvp
def _tangent(axes: str, dtype: Any, factors: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Has results in 16 bits, or the gradient's products would have a factor in float32."""
    a, b, da, db = (array.astype(dtype) for array in (*factors, *tangents))
    tangent = jnp.einsum(axes, da, b) + jnp.einsum(axes, a, db)
    return _einsum(axes, a, b), tangent.astype(jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _with_own_gradient(axes: str, dtype: Any, _: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    return _einsum(axes, _round(a, dtype), _round(b, dtype))


def _forward(axes: str, dtype: Any, _: Any, a: jax.Array, b: jax.Array) -> tuple[Any, Any]:
    a, b = a.astype(dtype), b.astype(dtype)
    return _einsum(axes, a, b), (a, b)


def _backward(axes: str, dtype: Any, given: Any, factors: Any, gradient: jax.Array) -> Any:
    (a, b), (of_a, of_b, of_result) = factors, re.split(",|->", axes)
    scale = _loss_scale(gradient) if dtype == jnp.float16 else 1.0
    gradient = (gradient * scale).astype(dtype)
    for_a = _einsum(f"{of_result},{of_b}->{of_a}", gradient, b) / scale
    if a.ndim == 2 and jax.default_backend() == "cpu":
        # Those units need the left factor transposed in memory. XLA would only note a transpose.
        a, of_a = with_layout_constraint(a.T, Layout((0, 1))), of_a[::-1]
    for_b = _einsum(f"{of_a},{of_result}->{of_b}", a, gradient) / scale
    return for_a.astype(given[0]), for_b.astype(given[1])


def _round(x: jax.Array, dtype: Any) -> jax.Array:
    """Does `astype`, which on a CPU slows a forward pass's GELU."""
    if (x.dtype, dtype) != (jnp.float32, jnp.bfloat16) or jax.default_backend() != "cpu":
        return x.astype(dtype)
    bits = x.view(jnp.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(jnp.uint16).view(dtype)


def _loss_scale(gradient: jax.Array) -> jax.Array:
    """Returns the power of two that lifts a gradient's largest entry near the top of float16.

    Small entries would otherwise round to zero. Each product has its own scale, so none overflows,
    no step is skipped, and a checkpoint needs no record of it.
    """
    _, exponent = jnp.frexp(jnp.abs(gradient).max())
    return jnp.ldexp(jnp.float32(1), jnp.minimum(_TOP_EXPONENT - exponent, _MOST_DOUBLINGS))


_with_own_gradient.defvjp(_forward, _backward)
_einsum = partial(jnp.einsum, preferred_element_type=jnp.float32)
