"""Functions that WebNN lacks. Near 0 each is a series, since `exp` and `log` would lose its digits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import algebra as a
from ..graph import Operand
from . import in_float32, operator

_LARGE = 1e4
"""From here, the root of x^2 + 1 is x in float32, and further on the square would overflow."""


def _polynomial(x: Operand, coefficients: Sequence[float]) -> Operand:
    """From the constant term up."""
    y = a.mul(x, coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        y = a.mul(a.add(y, coefficient), x)
    return a.add(y, coefficients[0])


@operator("Log1p")
@in_float32
def log1p(x: Operand) -> Operand:
    ratio = a.div(x, a.add(x, 2))
    square = a.mul(ratio, ratio)
    # Twice the ratio is x - x * ratio, which keeps the first term exact.
    tail = a.mul(square, _polynomial(square, [2 / (2 * n + 3) for n in range(8)]))
    near = a.sub(x, a.mul(ratio, a.sub(x, tail)))
    return a.where(a.less(square, 0.12), near, a.log(a.add(x, 1)))


@operator("Expm1")
@in_float32
def expm1(x: Operand) -> Operand:
    near = a.mul(x, _polynomial(x, [1 / math.factorial(n + 1) for n in range(10)]))
    return a.where(a.less(a.magnitude(x), 0.7), near, a.sub(a.exp(x), 1))


def _with_sign_of(x: Operand, size: Operand) -> Operand:
    return a.where(a.less(x, 0), a.neg(size), size)


def _half_exp(x: Operand) -> Operand:
    """In two factors, so that it overflows no sooner than the result."""
    root = a.exp(a.mul(x, 0.5))
    return a.mul(a.mul(root, 0.5), root)


@operator("Cosh")
@in_float32
def cosh(x: Operand) -> Operand:
    return a.add(_half_exp(x), _half_exp(a.neg(x)))


@operator("Sinh")
@in_float32
def sinh(x: Operand) -> Operand:
    near = a.mul(x, _polynomial(a.mul(x, x), [1 / math.factorial(2 * n + 1) for n in range(6)]))
    return a.where(a.less(a.magnitude(x), 1), near, a.sub(_half_exp(x), _half_exp(a.neg(x))))


@operator("Asinh")
@in_float32
def asinh(x: Operand) -> Operand:
    size, square = a.magnitude(x), a.mul(x, x)
    near = log1p(a.add(size, a.div(square, a.add(a.sqrt(a.add(square, 1)), 1))))
    return _with_sign_of(x, a.where(a.less(size, _LARGE), near, a.add(a.log(size), math.log(2))))


@operator("Acosh")
@in_float32
def acosh(x: Operand) -> Operand:
    excess = a.sub(x, 1)
    near = log1p(a.add(excess, a.mul(a.sqrt(excess), a.sqrt(a.add(x, 1)))))
    return a.where(a.less(x, _LARGE), near, a.add(a.log(x), math.log(2)))


@operator("Atanh")
@in_float32
def atanh(x: Operand) -> Operand:
    size = a.magnitude(x)
    return _with_sign_of(x, a.mul(log1p(a.div(a.mul(size, 2), a.sub(1, size))), 0.5))
