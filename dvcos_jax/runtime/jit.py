"""Compiles kernels with numba, and gives them whole rows as SIMD values.

A row of D floats is one LLVM vector, which LLVM splits over whatever registers the processor has.
Left to itself, numba keeps a running sum of rows in memory and converts bfloat16 piecemeal.
Rows take `+`, `-`, `*`, `/`, `min` and `max`, with another row or with a number.

numba's cache watches only a kernel's own file: after editing this one, touch those that use it.
"""

import gc
import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

Lowering = tuple[Any, Callable[..., Any]]
CACHE_LINE = 64
LANES = 8  # classes whose regressions run side by side in one register
_FLOAT, _INT16, _INT32 = ir.FloatType(), ir.IntType(16), ir.IntType(32)
_FAST, _FUSED = ("fast",), ("contract",)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles on first call, keeps the machine code on disk, and runs free of Python's lock."""
    options = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(function, **options)


class _GarbageCollector(event.Listener):
    """Frees the cycles that compiling leaves, which hold its callers' frames and their arrays."""

    def on_start(self, _: Any) -> None:
        pass

    def on_end(self, ended: Any) -> None:
        options = getattr(ended.data["dispatcher"], "targetoptions", {})
        if options.get("nogil"):  # as a whole kernel is, and none of its parts
            gc.collect(1)


event.register("numba:compile", _GarbageCollector())


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocates zeros on a cache line, so that rows span fewer lines and JAX needs no copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class SimdRow(types.Type):
    """numba's type for `width` floats that are held in registers."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"SimdRow({width})")


@register_model(SimdRow)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: SimdRow) -> None:
        super().__init__(manager, row, ir.VectorType(_FLOAT, row.width))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    """Returns the address of row `arguments[1]` of the C-ordered array `arguments[0]`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(array.data, [builder.mul(index, index.type(width))])


def _splat(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, width), None)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, width), None))


def _permute(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), order)
    return builder.shuffle_vector(first, second, mask)


def _evens_first(width: int) -> list[int]:
    """Returns the order in which `load_bfloat16` gives a row's numbers."""
    return list(range(width)) if width % 2 else [*range(0, width, 2), *range(1, width, 2)]


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Lowering:
    """Loads a row of a float32 array."""
    n = width.literal_value

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, n)
        pointer = builder.bitcast(address, ir.VectorType(_FLOAT, n).as_pointer())
        return builder.load(pointer, align=4)

    return SimdRow(n)(array, index, width), lower


@intrinsic(prefer_literal=True)
def load_bfloat16(_: Any, table: Any, index: Any, width: Any) -> Lowering:
    """Loads a row of a uint16 array that holds bfloat16 bits, in the order of `shuffle`.

    Each pair of numbers is read as one word. A shift then gives the first and a mask the second,
    which is half the work of widening them in their own order.
    """
    n = width.literal_value

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, n)
        stored = ir.VectorType(_INT16, n) if n % 2 else ir.VectorType(_INT32, n // 2)
        words = builder.load(builder.bitcast(address, stored.as_pointer()), align=2)
        if n % 2:
            words = builder.zext(words, ir.VectorType(_INT32, n))
        bits = builder.shl(words, _splat(builder, _INT32(16), stored.count))
        if n % 2 == 0:
            odds = builder.and_(words, _splat(builder, _INT32(-(1 << 16)), stored.count))
            bits = _permute(builder, bits, odds, list(range(n)))
        return builder.bitcast(bits, ir.VectorType(_FLOAT, n))

    return SimdRow(n)(table, index, width), lower


@intrinsic
def shuffle(_: Any, row: Any) -> Lowering:
    """Puts a row into the order that `load_bfloat16` gives."""
    order = _evens_first(row.width)
    return row(row), lambda _, builder, __, args: _permute(builder, args[0], args[0], order)


@intrinsic
def unshuffle(_: Any, row: Any) -> Lowering:
    """Undoes `shuffle`."""
    order = sorted(range(row.width), key=_evens_first(row.width).__getitem__)
    return row(row), lambda _, builder, __, args: _permute(builder, args[0], args[0], order)


@intrinsic
def store(_: Any, array: Any, index: Any, row: Any) -> Lowering:
    """Writes a row of a float32 array."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, row.width)
        value = arguments[2]
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)

    return types.void(array, index, row), lower


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Lowering:
    n = width.literal_value
    return SimdRow(n)(width), lambda *_: ir.Constant(ir.VectorType(_FLOAT, n), None)


@intrinsic(prefer_literal=True)
def prefetch(_: Any, table: Any, index: Any, width: Any) -> Lowering:
    """Starts to bring a row into the cache. A row of width 1 is one element, with its line."""
    n = width.literal_value

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, n)
        start = builder.bitcast(address, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, table.dtype.bitwidth // 8 * n, CACHE_LINE):
            line = builder.gep(start, [_INT32(offset)])
            builder.call(function, [line, _INT32(0), _INT32(3), _INT32(1)])  # read, keep, data

    return types.void(table, index, width), lower


def _sum(builder: Any, row: Any) -> Any:
    kind = ir.FunctionType(_FLOAT, [_FLOAT, row.type])
    name = f"llvm.vector.reduce.fadd.v{row.type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, [_FLOAT(0), row], fastmath=_FAST)


@intrinsic
def total(_: Any, row: Any) -> Lowering:
    return types.float32(row), lambda _, builder, __, args: _sum(builder, args[0])


@intrinsic
def dot(_: Any, a: Any, b: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.fmul(*arguments, flags=_FUSED)
        # Given a free hand, LLVM would chain the sums, so that each waited for the last.
        while (half := row.type.count // 2) % LANES == 0 and half and row.type.count % 2 == 0:
            low, high = (_permute(builder, row, row, [*range(at, at + half)]) for at in (0, half))
            row = builder.fadd(low, high, flags=_FUSED)
        return _sum(builder, row)

    return types.float32(a, b), lower


@intrinsic
def largest(_: Any, row: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [arguments[0].type])
        name = f"llvm.vector.reduce.fmax.v{row.width}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, arguments, fastmath=_FAST)

    return types.float32(row), lower


def _define(function: Callable[..., Any], build: Callable[..., Any]) -> None:
    """Makes a function of two numbers work on rows, element by element."""

    def result_type(a: Any, b: Any) -> SimdRow | None:
        return next((kind for kind in (a, b) if isinstance(kind, SimdRow)), None)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def as_row(value: Any, kind: Any) -> Any:
            if isinstance(kind, SimdRow):
                return value
            number = context.cast(builder, value, kind, types.float32)
            return _splat(builder, number, signature.return_type.width)

        return build(builder, *map(as_row, arguments, signature.args))

    type_callable(function)(lambda _: result_type)
    for kinds in ((SimdRow, SimdRow), (SimdRow, types.Number), (types.Number, SimdRow)):
        lower_builtin(function, *kinds)(lower)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FAST))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FAST))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FAST))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
