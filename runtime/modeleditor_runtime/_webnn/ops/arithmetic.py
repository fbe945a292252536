"""Elementwise arithmetic, comparison, logic and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...providers import Node
from .. import algebra as a
from ..graph import BOOL, FLOAT32, INT32, Declined, Operand
from . import in_float32, only_floats, operator

_UNARY = {
    "Ceil": "ceil", "Cos": "cos", "Erf": "erf", "Floor": "floor", "Neg": "neg", "Reciprocal": "reciprocal",
    "Round": "roundEven", "Sin": "sin", "Tan": "tan",
}  # fmt: skip
_TESTS = {
    "And": "logicalAnd", "Or": "logicalOr", "Xor": "logicalXor", "Equal": "equal", "Greater": "greater",
    "GreaterOrEqual": "greaterOrEqual", "Less": "lesser", "LessOrEqual": "lesserOrEqual",
}  # fmt: skip
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _unary(method: str) -> Callable[..., Operand]:
    return lambda x: a.unary(method, x)


def _test(method: str) -> Callable[..., Operand]:
    return lambda x, y: a.elementwise(method, {"a": x, "b": y}, BOOL)


for _name, _method in _UNARY.items():
    operator(_name)(_unary(_method))
for _name, _method in _TESTS.items():
    operator(_name, since=7)(_test(_method))
for _name, _combine in {"Add": a.add, "Sub": a.sub, "Mul": a.mul}.items():
    operator(_name, since=7)(_combine)
operator("Abs")(a.magnitude)
operator("Exp")(a.exp)
operator("Log")(a.log)
operator("Where")(a.where)
operator("IsNaN")(a.is_nan)
operator("Not")(lambda x: a.unary("logicalNot", x, BOOL))


@operator("Sqrt")
@in_float32
def square_root(x: Operand) -> Operand:
    """LiteRT's root of 1 is below 1, which a Floor would make 0. A step of Newton's mends that."""
    rough = a.at_scale(x, "sqrt", lambda y: a.mul(y, 2.0**32))
    better = a.mul(a.add(rough, a.div(x, rough)), 0.5)
    return a.where(a.less(better, np.inf), better, rough)


def _with_nan(result: Operand, *operands: Operand) -> Operand:
    """WebNN leaves open what a maximum makes of NaN, and ONNX does not."""
    for x in operands:
        if x.is_float and (x.array is None or np.isnan(x.array).any()):
            result = a.where(a.is_nan(x), x, result)
    return result


@operator("Max")
def maximum(*operands: Operand) -> Operand:
    return _with_nan(functools.reduce(a.larger, operands), *operands)


@operator("Min")
def minimum(*operands: Operand) -> Operand:
    return _with_nan(functools.reduce(a.smaller, operands), *operands)


@operator("Sum")
@in_float32
def add_all(*operands: Operand) -> Operand:
    return functools.reduce(a.add, operands)


@operator("Mean")
@in_float32
def mean(*operands: Operand) -> Operand:
    return add_all(*(a.div(x, len(operands)) for x in operands))


@operator("Sign")
def sign(x: Operand) -> Operand:
    return _with_nan(a.sub(*(a.convert(test(x, 0), x.dtype) for test in (a.greater, a.less))), x)


@operator("Div", since=7)
def divide(x: Operand, y: Operand) -> Operand:
    return a.div(x, y) if x.is_float else _quotient(x, y)


def _quotient(x: Operand, y: Operand) -> Operand:
    """A zero divisor is an error in ONNX. It, and the lowest number over -1, must not reach the processor."""
    if x.size:
        a.require_none(a.equal(y, 0), "integer division by zero")
    if x.dtype.kind == "u":
        return a.div(x, a.larger(y, 1))
    is_flip = a.equal(y, -1)
    return a.where(is_flip, a.neg(x), a.div(x, a.where(a.either(is_flip, a.equal(y, 0)), 1, y)))


@operator("Mod")
def modulo(x: Operand, y: Operand, *, fmod: int = 0) -> Operand:
    if x.is_float:
        raise Declined("WebNN has no exact remainder of floats")
    rest = a.sub(x, a.mul(_quotient(x, y), y))
    if fmod:
        return rest
    differ = a.both(a.unequal(rest, 0), a.unequal(a.less(rest, 0), a.less(y, 0)))
    return a.where(differ, a.add(rest, y), rest)


@operator("Pow", since=7, declines=only_floats)
@in_float32
def power(x: Operand, exponent: Operand) -> Operand:
    if exponent.array is not None and exponent.size == 1 and exponent.array.item() == 2:
        return a.with_rank(a.mul(x, x), max(x.rank, exponent.rank))
    if exponent.is_float:
        return a.power(x, a.convert(exponent, x.dtype))
    # A float32 past 2^24 is even, whatever it was rounded from.
    is_odd = a.unequal(a.mul(a.convert(exponent, INT32), np.iinfo(np.int32).min), 0)
    size = a.power(a.magnitude(x), a.convert(exponent, FLOAT32))
    is_negative = a.either(a.less(x, 0), a.less(a.div(1, x), 0))
    return a.where(a.both(is_odd, is_negative), a.neg(size), size)


@operator("Clip", since=11)
def clip(x: Operand, low: Operand | None = None, high: Operand | None = None) -> Operand:
    if x.is_float and low and high and low.array is not None and high.array is not None:
        least, most = low.array.item(), high.array.item()
        if -np.inf < least <= most < np.inf:  # One call, which a backend can fuse with the one before.
            return a.unary("clamp", x, minValue=least, maxValue=most)
    x = x if low is None else maximum(x, a.reshape(low, ()))
    return x if high is None else minimum(x, a.reshape(high, ()))


@operator("Clip", since=6)
@in_float32
def clip_by_attributes(x: Operand, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX) -> Operand:
    return clip(x, x.graph.constant(min, x.dtype), x.graph.constant(max, x.dtype))


@operator("IsInf")
def is_inf(x: Operand, *, detect_negative: int = 1, detect_positive: int = 1) -> Operand:
    ends = (-np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan)
    return a.either(*(a.equal(x, end) for end in ends))


@operator("Cast", since=6)
@operator("CastLike")
def cast(
    x: Operand,
    like: Operand | None = None,
    *,
    node: Node,
    to: int = 0,
    saturate: int = 1,
    round_mode: str = "up",
) -> Operand:
    """The last two attributes concern 8-bit floats, which no context has."""
    target: Any = node.output_types[0]
    return a.convert(x, target.dtype)
