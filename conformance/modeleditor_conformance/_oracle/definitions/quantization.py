"""Quantisation, and products of quantised operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from .casting import convert
from .convolution import convolution
from .elements import TYPES, along, extremes, is_integer
from .registry import Array, define


def _spread(parameter: Any, x: Array, axis: int, block_size: int) -> Any:
    """A scale or zero point for the tensor, an axis or blocks, lined up with `x`."""
    if parameter is None:
        return 0.0
    parameter = parameter.astype(np.float64)
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return along(parameter, axis, x.ndim)


def _saturated(x: Any, zero: Any, dtype: np.dtype[Any]) -> Array:
    return np.asarray(np.clip(np.rint(x) + zero, *extremes(dtype))).astype(np.int64).astype(dtype)


@define("QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Array:
    dtype = TYPES[output_dtype or 2] if zero is None else zero.dtype
    quotient, offset = x / _spread(scale, x, axis, block_size), _spread(zero, x, axis, block_size)
    if is_integer(dtype):
        return _saturated(quotient, offset, dtype)
    return convert(np.asarray(quotient + offset), dtype, saturate)


@define("DequantizeLinear")
def dequantize(
    x: Array, scale: Array, zero: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Array:
    return (x.astype(np.float64) - _spread(zero, x, axis, block_size)) * _spread(scale, x, axis, block_size)


@define("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale: Any = (high - low) / 255 or np.float64(1)  # The bound leaves a scale of zero open.
    zero = _saturated(-low / scale, 0, TYPES[2])
    return _saturated(x / scale, zero, TYPES[2]), scale, zero


def _per_row(parameter: Any) -> Any:
    is_vector = parameter is not None and parameter.ndim == 1 and parameter.size > 1
    return parameter[:, None] if is_vector else parameter


def _centered(x: Array, zero: Any) -> Array:
    """As float64, which holds these sums of products exactly."""
    return x.astype(np.float64) - (0 if zero is None else zero.astype(np.float64))


def _wrapped(total: Array) -> Array:
    return np.asarray(total).astype(np.int64).astype(np.int32)


@define("MatMulInteger")
def integer_product(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Array:
    return _wrapped(_centered(a, _per_row(a_zero)) @ _centered(b, b_zero))


@define("QLinearMatMul")
def quantized_product(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero: Array,
) -> Array:
    total = _centered(a, _per_row(a_zero)) @ _centered(b, b_zero)
    real = total * (_per_row(a_scale) * b_scale / _per_row(scale))
    if is_integer(zero.dtype):
        return _saturated(real, _per_row(zero), zero.dtype).reshape(total.shape)
    return convert(np.asarray(real + _per_row(zero).astype(np.float64)), zero.dtype).reshape(total.shape)


@define("ConvInteger")
def integer_convolution(x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, **window: Any) -> Array:
    w_zero = None if w_zero is None else along(w_zero, 0, w.ndim)
    return _wrapped(convolution(_centered(x, x_zero), _centered(w, w_zero), **window))


@define("QLinearConv")
def quantized_convolution(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero: Array,
    bias: Any = None,
    **window: Any,
) -> Array:
    total = convolution(_centered(x, x_zero), _centered(w, along(w_zero, 0, w.ndim)), bias, **window)
    return _saturated(total * (x_scale * along(w_scale, 1, x.ndim) / scale), zero, zero.dtype)
