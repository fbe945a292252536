"""Linear quantisation, and products of quantised tensors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ... import providers as p
from .. import algebra as a
from ..graph import FLOAT16, FLOAT32, INT32, UINT8, Declined, DType, Operand
from . import operator
from .products import matmul
from .windows import convolve

_EXACT_DEPTH = (1 << 24) // 255**2
"""How many products of 8-bit differences float32 sums without rounding."""
_PRECISIONS = {1: FLOAT32, 10: FLOAT16}


def _spread(values: Operand, name: str, x: Operand, axis: int, block_size: int = 0) -> Operand:
    """A scale or zero point in float32, shaped to broadcast over `x`."""
    varying = p.quantization_axis(values, name, x.shape, axis, block_size)
    values = a.convert(values, FLOAT32)
    if varying is None:
        return a.reshape(values, ())
    if not block_size:
        return a.on_axis(values, varying, x.rank)
    return a.take(values, np.arange(x.shape[varying]) // block_size, varying)


def _saturated(x: Operand, dtype: DType) -> Operand:
    limits = np.iinfo(dtype)
    return a.convert(a.where(a.greater(x, limits.min), a.smaller(x, limits.max), limits.min), dtype)


def _result_type(node: p.Node) -> DType:
    known: Any = node.output_types[0]
    return known.dtype


@operator("QuantizeLinear")
def quantize(
    x: Operand, scale: Operand, zero_point: Operand | None = None, *, node: p.Node,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0, precision: int = 0, saturate: int = 1,
) -> Operand:  # fmt: skip
    working = _PRECISIONS.get(precision) if precision else scale.dtype
    if working not in _PRECISIONS.values():
        raise Declined("WebNN divides in float32 or float16 only")
    divisor = a.convert(_spread(scale, "y_scale", x, axis, block_size), working)
    y = a.unary("roundEven", a.widened(a.div(a.convert(x, working), divisor)))
    if zero_point is not None:
        y = a.add(y, _spread(zero_point, "y_zero_point", x, axis, block_size))
    return _saturated(y, _result_type(node))


@operator("DequantizeLinear")
def dequantize(
    x: Operand, scale: Operand, zero_point: Operand | None = None, *,
    node: p.Node, axis: int = 1, block_size: int = 0, output_dtype: int = 0,
) -> Operand:  # fmt: skip
    y = a.convert(x, FLOAT32)
    if zero_point is not None:
        y = a.sub(y, _spread(zero_point, "x_zero_point", x, axis, block_size))
    return a.convert(a.mul(y, _spread(scale, "x_scale", x, axis, block_size)), _result_type(node))


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Operand) -> list[Operand]:
    low, high = (a.reshape(a.reduce(method, x, range(x.rank)), ()) for method in ("reduceMin", "reduceMax"))
    low, high = a.smaller(low, 0), a.larger(high, 0)
    scale = a.where(a.equal(low, high), 1, a.div(a.sub(high, low), 255))
    zero_point = _saturated(a.unary("roundEven", a.div(a.neg(low), scale)), UINT8)
    y = a.add(a.unary("roundEven", a.div(x, scale)), a.convert(zero_point, FLOAT32))
    return [_saturated(y, UINT8), scale, zero_point]


def _centred(x: Operand, zero_point: Operand | None) -> Operand:
    y = a.convert(x, FLOAT32)
    return y if zero_point is None else a.sub(y, a.convert(zero_point, FLOAT32))


def _per_row(values: Operand | None) -> Any:
    return values and a.reshape(
        values, () if values.size == 1 else (values.size, 1) if values.rank == 1 else values.shape
    )


def _per_column(values: Operand | None) -> Any:
    return values and a.reshape(values, () if values.size == 1 else values.shape)


def _bands(depth: int, width: int) -> list[slice]:
    return [slice(start, start + width) for start in range(0, max(depth, 1), width)]


@operator("MatMulInteger")
def matmul_integer(
    x: Operand, y: Operand, x_zero: Operand | None = None, y_zero: Operand | None = None
) -> Operand:
    p.product_shape(x.shape, y.shape)
    x, y = _centred(x, _per_row(x_zero)), _centred(y, _per_column(y_zero))
    bands = _bands(x.shape[-1], _EXACT_DEPTH)
    sums = (matmul(a.cut(x, x.rank - 1, band), a.cut(y, max(y.rank - 2, 0), band)) for band in bands)
    return functools.reduce(a.add, (a.convert(part, INT32) for part in sums))


@operator("ConvInteger")
@p.attributes_of(p.conv_windows)
def conv_integer(
    x: Operand, w: Operand, x_zero: Operand | None = None, w_zero: Operand | None = None, *,
    group: int = 1, **attributes: Any,
) -> Operand:  # fmt: skip
    windows = p.conv_windows(x.shape, w.shape, group=group, **attributes)
    x, w = (
        _centred(x, x_zero and a.reshape(x_zero, ())),
        _centred(w, w_zero and _spread(w_zero, "w_zero_point", w, 0)),
    )
    if (taps := math.prod(windows.kernel)) > _EXACT_DEPTH:
        raise Declined(f"WebNN sums in float32, which is exact only for windows of up to {_EXACT_DEPTH}")
    grouped, sums = a.reshape(x, (x.shape[0], group, w.shape[1], math.prod(x.shape[2:]))), []
    for band in _bands(w.shape[1], _EXACT_DEPTH // taps):
        filters = a.cut(w, 1, band)
        channels = a.reshape(a.cut(grouped, 2, band), a.resized(x.shape, 1, group * filters.shape[1]))
        sums.append(a.convert(convolve(channels, filters, None, group, windows), INT32))
    return functools.reduce(a.add, sums)


def _requantized(
    sums: Operand, first: Operand, second: Operand, scale: Operand, zero_point: Operand
) -> Operand:
    factor = a.div(a.mul(a.widened(first), a.widened(second)), a.widened(scale))
    y = a.unary("roundEven", a.mul(a.convert(sums, FLOAT32), factor))
    return _saturated(a.add(y, a.convert(zero_point, FLOAT32)), zero_point.dtype)


@operator("QLinearMatMul")
def quantized_matmul(
    x: Operand, x_scale: Operand, x_zero: Operand, y: Operand, y_scale: Operand, y_zero: Operand,
    scale: Operand, zero_point: Operand,
) -> Operand:  # fmt: skip
    sums = matmul_integer(x, y, x_zero, y_zero)
    return _requantized(sums, _per_row(x_scale), _per_column(y_scale), _per_row(scale), _per_row(zero_point))


@operator("QLinearConv")
@p.attributes_of(p.conv_windows)
def quantized_conv(
    x: Operand, x_scale: Operand, x_zero: Operand, w: Operand, w_scale: Operand, w_zero: Operand,
    scale: Operand, zero_point: Operand, bias: Operand | None = None, **attributes: Any,
) -> Operand:  # fmt: skip
    sums = conv_integer(x, w, x_zero, w_zero, **attributes)
    if bias is not None:
        p.require_shape(bias, "B", w.shape[:1])
        sums = a.add(sums, a.on_axis(bias, 1, sums.rank))
    x_scale, scale, zero_point = (a.reshape(number, ()) for number in (x_scale, scale, zero_point))
    return _requantized(sums, x_scale, _spread(w_scale, "w_scale", sums, 1), scale, zero_point)
