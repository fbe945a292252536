"""Transcendental functions by way of others, without overflow or cancellation."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from modeleditor._editing.forms.library import Site, Term, cover, form

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 45426 / 65536
_LN2_LOW = math.log(2) - _LN2_HIGH


def _single(site: Site) -> Term:
    cover(site.x.dtype == np.float32, "its series are for float32")
    return site.x


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The constant comes first."""
    *lower, highest = coefficients
    return functools.reduce(lambda total, c: total * x + c, lower[-2::-1], x * highest + lower[-1])


def _log1p(x: Term) -> Term:
    """Of a finite x >= 0. The quotient makes up for the rounding of the sum."""
    total = x + 1
    return x.op.Where(x.op.Equal(total, 1), x, x.op.Log(total) * (x / (total - 1)))


def _odd(x: Term, of_magnitude: Term) -> Term:
    return x.op.Where(x < 0, -of_magnitude, of_magnitude)


def _sinh_series(x: Term) -> Term:
    """Up to 1."""
    return x * _polynomial(x * x, [1 / math.factorial(n) for n in range(1, 12, 2)])


@form("Exp", widens=True, cost=4)
def exp_by_series(site: Site) -> Term:
    """A series, scaled by a power of 2."""
    op, x = site.op, _single(site)
    bounded = op.Where(x < -104, -104, op.Where(x > 89, 89, x))
    steps = op.Floor(bounded * (1 / math.log(2)) + 0.5)
    rest = bounded - steps * _LN2_HIGH - steps * _LN2_LOW
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(9)])
    half, two = op.Floor(steps * 0.5), op.constant(2, x.dtype)
    return series * op.Pow(two, half) * op.Pow(two, steps - half)


@form("Sigmoid", widens=True)
def sigmoid_by_exp(site: Site) -> Term:
    """By Exp of a number that is never positive."""
    small = site.op.Exp(-site.op.Abs(site.x))
    return site.op.Where(site.x < 0, small, 1) / (small + 1)


@form("Softplus", widens=True)
def softplus_by_exp(site: Site) -> Term:
    """By Exp of a number that is never positive."""
    return site.op.Relu(site.x) + _log1p(site.op.Exp(-site.op.Abs(site.x)))


@form("Tanh", widens=True)
def tanh_by_exp(site: Site) -> Term:
    """By Exp of a number that is never positive, and a series near 0."""
    op, x = site.op, _single(site)
    size = op.Abs(x)
    small, near = op.Exp(size * -2), _sinh_series(op.Where(size < 1, x, 0))
    return op.Where(size < 1, near / op.Sqrt(near * near + 1), _odd(x, (1 - small) / (1 + small)))


@form("Cosh Sinh", widens=True)
def hyperbolic_by_exp(site: Site) -> Term:
    """By Exp of half its argument."""
    op, x = site.op, _single(site)
    size = op.Abs(x)
    root = op.Exp(size * 0.5)
    rising, falling = root * 0.5 * root, op.Exp(-size) * 0.5
    if site.op_type == "Cosh":
        return rising + falling
    return op.Where(size < 1, _sinh_series(op.Where(size < 1, x, 0)), _odd(x, rising - falling))


@form("Acosh Asinh", widens=True)
def inverse_hyperbolic_by_log(site: Site) -> Term:
    """By Log, with no square of a large number."""
    op, x = site.op, _single(site)
    size = op.Abs(x) if site.op_type == "Asinh" else x
    is_large = size > 2**14
    t, far = op.Where(is_large, 1, size), op.Log(size) + math.log(2)
    if site.op_type == "Acosh":
        near = _log1p(t - 1 + op.Sqrt(t - 1) * op.Sqrt(t + 1))
        return op.Where(is_large, far, near)
    return _odd(x, op.Where(is_large, far, _log1p(t + t * t / (op.Sqrt(t * t + 1) + 1))))


@form("Erf", widens=True, cost=4)
def erf_by_series(site: Site) -> Term:
    """A series near 0, and a continued fraction beyond."""
    op, x = site.op, _single(site)
    size = op.Abs(x)
    is_near = size < 1.5
    near, far = op.Where(is_near, x, 0), op.Where(is_near, 2, op.Where(size > 5, 5, size))
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(16)]
    fraction = functools.reduce(lambda tail, n: far + n / 2 / tail, range(20, 0, -1), far)
    beyond = 1 - op.Exp(-(far * far)) / (fraction * math.sqrt(math.pi))
    return op.Where(is_near, near * _polynomial(near * near, terms), _odd(x, beyond))


@form("Sqrt")
def root_as_power(site: Site) -> Term:
    """A power of one half."""
    return site.op.Where(site.x < 0, np.nan, site.op.Pow(site.x, site.op.constant(0.5, site.x.dtype)))


@form("Tan", widens=True)
def tan_as_quotient(site: Site) -> Term:
    """Sin over Cos."""
    return site.op.Sin(site.x) / site.op.Cos(site.x)


@form("Shrink")
def shrink_by_choice(site: Site) -> Term:
    """By comparison and choice."""
    x, op, limit, bias = site.x.widened(), site.op, site.get("lambd"), site.get("bias")
    cover(x.dtype.kind == "f", "its bias is no integer")
    return op.Where(x < -limit, x + bias, op.Where(x > limit, x - bias, 0))
