"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .registry import Array, define


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Array:
    if exponent.dtype.kind == "f":
        return np.power(base.astype(np.float64), exponent).astype(base.dtype)
    if base.dtype.kind == "f":  # As a float, a large exponent would forget that it is odd.
        size = np.power(np.abs(base), exponent.astype(np.float64))
        return np.where(np.signbit(base) & (exponent % 2 == 1), -size, size)
    whole = np.power(base.astype(np.uint64), exponent.astype(np.uint64)).astype(base.dtype)
    return np.where((exponent < 0) & (np.abs(base) != 1), np.zeros_like(whole), whole)


_BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Pow": _power,
    "Equal": np.equal, "Greater": np.greater, "GreaterOrEqual": np.greater_equal,
    "Less": np.less, "LessOrEqual": np.less_equal,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor,
}  # fmt: skip
_UNARY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs, "Neg": np.negative, "Sign": np.sign, "Not": np.logical_not, "BitwiseNot": np.invert,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Reciprocal": np.reciprocal, "Sqrt": np.sqrt,
    "Exp": np.exp, "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh,
    "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
}  # fmt: skip
_VARIADIC: dict[str, np.ufunc] = {"Sum": np.add, "Mean": np.add, "Max": np.maximum, "Min": np.minimum}


@define(*_BINARY)
def binary(a: Array, b: Array, *, operator: str, broadcast: int = 0, axis: int | None = None) -> Array:
    if broadcast and axis is not None:
        b = b.reshape(b.shape + (1,) * (a.ndim - axis % a.ndim - b.ndim))
    return _BINARY[operator](a, b)


@define(*_UNARY)
def unary(x: Array, *, operator: str) -> Array:
    return _UNARY[operator](x)


@define(*_VARIADIC)
def variadic(*operands: Array, operator: str) -> Array:
    result = functools.reduce(_VARIADIC[operator], operands)
    return result / len(operands) if operator == "Mean" else result


@define("Mod")
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Array:
    return np.fmod(a, b) if fmod else np.mod(a, b)


@define("BitShift")
def bit_shift(x: Array, count: Array, *, direction: str) -> Array:
    within = (count >= 0) & (count < 8 * x.itemsize)
    steps = np.where(within, count, 0)
    if direction == "LEFT":
        return np.where(within, x << steps, 0)
    return np.where(within, x >> steps, np.where(x < 0, -1, 0).astype(x.dtype))


@define("IsNaN")
def is_nan(x: Array) -> Array:
    return np.isnan(x.astype(np.float64))


@define("IsInf")
def is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    x = x.astype(np.float64)
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


@define("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@define("Clip")
def clip(x: Array, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None) -> Array:
    for limits, keep in (((low, min), np.maximum), ((high, max), np.minimum)):
        for limit in limits:
            x = x if limit is None else keep(x, np.reshape(limit, ()))
    return x
