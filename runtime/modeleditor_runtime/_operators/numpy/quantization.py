"""Linear quantisation, and products of quantised tensors."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from ..kernels import HALF_TYPES, attributes_of, narrow, operator, widen
from ..operands import Array, Sizes, element_type, is_integer, on_axis, require_rank
from ..requirements import quantization_axis
from ..windows import conv_windows
from .casting import convert
from .convolution import add_bias, conv
from .matmul import matmul


def _spread(values: Array, name: str, shape: Sizes, axis: int, block_size: int) -> Array:
    """A scale or zero point, shaped to broadcast over the tensor."""
    varying = quantization_axis(values, name, shape, axis, block_size)
    if varying is None:
        return values.reshape(())
    if not block_size:
        return on_axis(values, varying, len(shape))
    return values.take(np.arange(shape[varying]) // block_size, varying)


def _saturate(x: Array, dtype: np.dtype[Any]) -> Array:
    limits = ml_dtypes.iinfo(dtype)
    y = np.asarray(np.clip(x, int(limits.min), int(limits.max)))
    np.copyto(y, int(limits.min), where=np.isnan(y))
    return y.astype(dtype)


@operator("QuantizeLinear")
def quantize(
    x: Array, scale: Array, zero_point: Array | None = None, *,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0, precision: int = 0, saturate: int = 1,
) -> Array:  # fmt: skip
    dtype = element_type(output_dtype or 2) if zero_point is None else zero_point.dtype
    working = element_type(precision) if precision else scale.dtype
    if working not in HALF_TYPES and working.kind != "f":
        working = np.dtype(np.float64 if working.kind == "i" else np.float32)
    scale = convert(_spread(scale, "y_scale", x.shape, axis, block_size), working)
    y = widen(np.asarray(convert(x, working) / scale))
    if is_integer(dtype):
        y = np.rint(y)
    if zero_point is not None:
        y = y + _spread(zero_point, "y_zero_point", x.shape, axis, block_size).astype(np.float32)
    return _saturate(y, dtype) if is_integer(dtype) else convert(np.asarray(y), dtype, saturate)


@operator("DequantizeLinear")
def dequantize(
    x: Array, scale: Array, zero_point: Array | None = None, *,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0,
) -> Array:  # fmt: skip
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    working = np.float64 if x.itemsize >= 4 or scale.dtype == np.float64 else np.float32
    y: Array = x.astype(working)
    if zero_point is not None:
        y -= _spread(zero_point, "x_zero_point", x.shape, axis, block_size).astype(working)
    y *= _spread(scale, "x_scale", x.shape, axis, block_size).astype(working)
    return narrow(y, dtype)


def dynamic_parameters(low: Array, high: Array) -> tuple[Array, Array]:
    """The scale and zero point that map a range around zero onto uint8."""
    scale = np.asarray((high - low) / 255 if high != low else 1, low.dtype)
    return scale, _saturate(np.rint(-low / scale), np.dtype(np.uint8))


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> tuple[Array, Array, Array]:
    scale, zero_point = dynamic_parameters(x.min(initial=0), x.max(initial=0))
    return quantize(x, scale, zero_point), scale, zero_point


def _exact_type(depth: int) -> type[np.floating[Any]]:
    """A float type in which BLAS sums this many products of 8-bit differences without rounding."""
    return np.float32 if depth * 255 * 255 <= 1 << 24 else np.float64


def _centred(x: Array, zero_point: Array | None, dtype: type[np.floating[Any]]) -> Array:
    return x.astype(dtype) if zero_point is None else x.astype(dtype) - zero_point.astype(dtype)


def _per_row(values: Array) -> Array:
    return values.reshape(()) if values.size == 1 else values[:, None] if values.ndim == 1 else values


def _per_column(values: Array) -> Array:
    return values.reshape(()) if values.size == 1 else values


def _to_int32(sums: Array) -> Array:
    return np.asarray(sums).astype(np.int64).astype(np.int32)


def _centred_product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    require_rank(a, "A", 1)
    dtype = _exact_type(a.shape[-1]) if is_integer(a.dtype) and is_integer(b.dtype) else np.float64
    return matmul(
        _centred(a, None if a_zero is None else _per_row(a_zero), dtype),
        _centred(b, None if b_zero is None else _per_column(b_zero), dtype),
    )


@operator("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    return _to_int32(_centred_product(a, b, a_zero, b_zero))


def _requantize(sums: Array, first: Array, second: Array, scale: Array, zero_point: Array) -> Array:
    y = sums * (first.astype(np.float64) * second.astype(np.float64) / scale.astype(np.float64))
    offset = _per_row(zero_point).astype(np.float64)
    if is_integer(zero_point.dtype):
        return _saturate(np.rint(y) + offset, zero_point.dtype)
    return convert(np.asarray(y + offset), zero_point.dtype)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array,
    y_scale: Array, y_zero: Array,
) -> Array:  # fmt: skip
    sums = _centred_product(a, b, a_zero, b_zero)
    return _requantize(sums, _per_row(a_scale), _per_column(b_scale), _per_row(y_scale), y_zero)


@operator("ConvInteger")
@attributes_of(conv_windows)
def conv_integer(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **attributes: Any
) -> Array:
    dtype = _exact_type(math.prod(w.shape[1:]))
    x = _centred(x, None if x_zero is None else x_zero.reshape(()), dtype)
    w = _centred(w, None if w_zero is None else _spread(w_zero, "w_zero_point", w.shape, 0, 0), dtype)
    return _to_int32(conv(x, w, **attributes))


@operator("QLinearConv")
@attributes_of(conv_windows)
def quantized_conv(
    x: Array, x_scale: Array, x_zero: Array, w: Array, w_scale: Array, w_zero: Array,
    y_scale: Array, y_zero: Array, bias: Array | None = None, **attributes: Any,
) -> Array:  # fmt: skip
    sums = add_bias(conv_integer(x, w, x_zero, w_zero, **attributes), bias)
    w_scale = _spread(w_scale, "w_scale", sums.shape, 1, 0)
    return _requantize(sums, x_scale.reshape(()), w_scale, y_scale.reshape(()), y_zero.reshape(()))
