"""Whole rows as SIMD values in numba code.

A row of D floats is one LLVM vector, which LLVM splits over whatever registers the processor has.
Left to itself, numba keeps a running sum of rows in memory and converts bfloat16 piecemeal.

numba's cache watches only a kernel's own file: after editing this one, touch those that use it.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

Lowering = tuple[Any, Callable[..., Any]]
CACHE_LINE = 64
LANES = 8  # classes whose regressions run side by side in one register
_FLOAT, _INT16, _INT32 = ir.FloatType(), ir.IntType(16), ir.IntType(32)
_FAST = ("fast",)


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


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Lowering:
    """Loads a row of a float32 array, or of a uint16 array that holds bfloat16 bits."""
    n = width.literal_value

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(_FLOAT if array.dtype == types.float32 else _INT16, n)
        address = _address(context, builder, signature, arguments, n)
        row = builder.load(builder.bitcast(address, stored.as_pointer()), align=2)
        if array.dtype == types.float32:
            return row
        bits = builder.zext(row, ir.VectorType(_INT32, n))
        bits = builder.shl(bits, _splat(builder, _INT32(16), n))
        return builder.bitcast(bits, ir.VectorType(_FLOAT, n))

    return SimdRow(n)(array, index, width), lower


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
    """Starts to bring a row of a uint16 table into the cache."""
    n = width.literal_value

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, n)
        start = builder.bitcast(address, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, 2 * n, CACHE_LINE):
            line = builder.gep(start, [_INT32(offset)])
            builder.call(function, [line, _INT32(0), _INT32(3), _INT32(1)])  # read, keep, data

    return types.void(table, index, width), lower


@intrinsic
def dot(_: Any, a: Any, b: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = builder.fmul(*arguments, flags=_FAST)
        kind = ir.FunctionType(_FLOAT, [_FLOAT, products.type])
        name = f"llvm.vector.reduce.fadd.v{a.width}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [_FLOAT(0), products], fastmath=_FAST)

    return types.float32(a, b), lower


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, row: Any) -> Lowering:
    """Returns `total + factor * row`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scaled = builder.fmul(_splat(builder, arguments[1], row.width), arguments[2], flags=_FAST)
        return builder.fadd(arguments[0], scaled, flags=_FAST)

    return total(total, types.float32, row), lower


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Lowering:
    """Multiplies two rows element by element."""
    return a(a, b), lambda _, builder, __, arguments: builder.fmul(*arguments, flags=_FAST)
