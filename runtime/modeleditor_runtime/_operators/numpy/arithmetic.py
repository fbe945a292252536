"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels import in_float32, narrow, operator, widen
from ..operands import Array, choose, require_one_of

_UNARY = {
    "Abs": np.abs, "Acos": np.arccos, "Acosh": np.arccosh, "Asin": np.arcsin, "Asinh": np.arcsinh,
    "Atan": np.arctan, "Atanh": np.arctanh, "BitwiseNot": np.invert, "Ceil": np.ceil, "Cos": np.cos,
    "Cosh": np.cosh, "Exp": np.exp, "Expm1": np.expm1, "Floor": np.floor, "Log": np.log, "Log1p": np.log1p,
    "Neg": np.negative, "Not": np.logical_not, "Reciprocal": np.reciprocal, "Round": np.rint, "Sign": np.sign,
    "Sin": np.sin, "Sinh": np.sinh, "Sqrt": np.sqrt, "Tan": np.tan, "Tanh": np.tanh,
}  # fmt: skip
_BINARY = {
    "Add": np.add, "And": np.logical_and, "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor, "Equal": np.equal, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal, "Less": np.less, "LessOrEqual": np.less_equal, "Mul": np.multiply,
    "Or": np.logical_or, "Sub": np.subtract, "Xor": np.logical_xor,
}  # fmt: skip


def _unary(function: np.ufunc) -> Callable[..., Any]:
    return in_float32(lambda x: function(x))


def _binary(function: np.ufunc) -> Callable[..., Any]:
    return lambda a, b: function(a, b)


def _variadic(function: np.ufunc) -> Callable[..., Any]:
    return in_float32(lambda *operands: functools.reduce(function, operands))


for _name, _function in _UNARY.items():
    operator(_name)(_unary(_function))
for _name, _combine in _BINARY.items():
    operator(_name)(_binary(_combine))
for _name, _combine in {"Max": np.maximum, "Min": np.minimum, "Sum": np.add}.items():
    operator(_name)(_variadic(_combine))


def _require_nonzero(dividend: Array, divisor: Array) -> None:
    if dividend.size and not divisor.all():
        raise ValueError("integer division by zero")


@operator("Div")
def divide(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return np.divide(a, b)
    _require_nonzero(a, b)
    # ONNX truncates where NumPy floors.
    return np.subtract(a, np.fmod(a, b)) // b


@operator("Mod")
@in_float32
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Array:
    if a.dtype.kind in "iu":
        _require_nonzero(a, b)
    return choose("fmod", fmod, {0: np.mod, 1: np.fmod})(a, b)


@operator("Pow")
def power(x: Array, exponent: Array) -> Array:
    if x.dtype.kind in "iu" and exponent.dtype.kind in "iu":
        return _integer_power(x, exponent)
    base = widen(x)
    if x.dtype.kind not in "iu" and exponent.size == 1 and exponent.ndim <= x.ndim and exponent.item() == 2:
        return narrow(base * base, x.dtype)
    if exponent.dtype.kind in "iu":
        # float64 cannot tell whether an exponent past 2^53 is odd.
        magnitude = np.power(np.abs(base), exponent, dtype=np.float64)
        return narrow(np.where(np.signbit(base) & (exponent % 2 == 1), -magnitude, magnitude), x.dtype)
    return narrow(np.power(base, widen(exponent)), x.dtype)


def _integer_power(x: Array, exponent: Array) -> Array:
    negative = exponent < 0
    # Modulo 2^64, which narrowing turns into the wrap-around of any smaller type.
    result = np.power(x.astype(np.uint64), np.where(negative, exponent & 1, exponent).astype(np.uint64))
    # A negative power truncates to 0, except those of 1 and -1.
    return np.where(negative & (np.abs(x) != 1), x.dtype.type(0), narrow(result, x.dtype))


@operator("BitShift")
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    require_one_of("direction", direction, "LEFT", "RIGHT")
    bits = 8 * x.itemsize
    in_range = (amount >= 0) & (amount < bits)
    amount = np.where(in_range, amount, bits - 1)
    if direction == "LEFT":
        return np.where(in_range, np.left_shift(x, amount), 0)
    shifted = np.right_shift(x, amount)
    return shifted if x.dtype.kind == "i" else np.where(in_range, shifted, 0)


@operator("Mean")
def mean(*operands: Array) -> Array:
    total = functools.reduce(np.add, (x.astype(np.float64) for x in operands))
    return narrow(total / len(operands), operands[0].dtype)


@operator("Clip", since=11)
@in_float32
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    if low is not None:
        x = np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


_FLOAT32_MAX = float(np.finfo(np.float32).max)


@operator("Clip")
@in_float32
def clip_by_attributes(x: Array, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX) -> Array:
    return np.minimum(np.maximum(x, min), max)


@operator("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@operator("IsNaN")
def is_nan(x: Array) -> Array:
    return np.isnan(x)


@operator("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))
