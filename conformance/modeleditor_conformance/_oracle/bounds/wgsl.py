"""The accuracy of WGSL's built-in functions, from "Accuracy of Concrete Floating Point Expressions".

Where the specification says that a function inherits its accuracy from a formula, the formula is evaluated
on intervals. Their ends are float64, so an intermediate value may cancel, but never overflows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..estimate import Array, distance, magnitude
from ..precision import Precision

DIVISION_ULPS = 2.5
SQUARE_ROOT_ULPS = 2 + DIVISION_ULPS  # as 1 / inverseSqrt(x)


@dataclass(frozen=True)
class Interval:
    """The values that a shader may have computed, for each element."""

    low: Array
    high: Array
    precision: Precision

    @classmethod
    def at(cls, values: Any, precision: Precision) -> Interval:
        return cls(np.asarray(values, np.float64), np.asarray(values, np.float64), precision)

    @property
    def size(self) -> Array:
        return np.maximum(magnitude(self.low), magnitude(self.high))

    def by_type(self, float32: float, float16: float) -> float:
        return float16 if self.precision.is_half else float32

    def reach(self, exact: Array) -> Array:
        return np.maximum(distance(exact, self.low), distance(exact, self.high))

    def through(self, function: Callable[[Array], Array]) -> Interval:
        """The exact image under a monotonic function."""
        return self._spanning(function(self.low), function(self.high))

    def wider(self, *, ulps: Any = 0.0, absolute: Any = 0.0) -> Interval:
        low, high = (self.precision.rounding(end, ulps) + absolute for end in (self.low, self.high))
        return Interval(self.low - low, self.high + high, self.precision)

    def __or__(self, other: Interval) -> Interval:
        """The worse of the two."""
        return self._spanning(self.low, self.high, other.low, other.high)

    def __neg__(self) -> Interval:
        return self.through(np.negative)

    # "Correctly rounded" allows either neighbour.
    def __add__(self, other: Interval | float) -> Interval:
        return self._combined(np.add, other).wider(ulps=1)

    def __mul__(self, other: Interval | float) -> Interval:
        return self._combined(np.multiply, other).wider(ulps=1)

    def __truediv__(self, other: Interval) -> Interval:
        quotient = self._combined(np.divide, other).wider(ulps=DIVISION_ULPS)
        unbounded = np.where((other.low <= 0) & (other.high >= 0), np.inf, 0.0)
        return quotient.wider(absolute=unbounded)

    def _combined(self, operation: np.ufunc, other: Interval | float) -> Interval:
        ends = (other.low, other.high) if isinstance(other, Interval) else (other,)
        return self._spanning(*(operation(a, b) for a in (self.low, self.high) for b in ends))

    def _spanning(self, *ends: Array) -> Interval:
        stacked = np.stack(np.broadcast_arrays(*ends))
        return Interval(stacked.min(0), stacked.max(0), self.precision)


def sqrt(x: Interval) -> Interval:
    # Rounding keeps the order of numbers, so it cannot take these formulas' operands below zero.
    return x.through(lambda end: np.sqrt(np.maximum(end, 0))).wider(ulps=SQUARE_ROOT_ULPS)


def exp(x: Interval, function: np.ufunc = np.exp) -> Interval:
    return x.through(function).wider(ulps=x.by_type(3, 1) + 2 * x.size)


def log(x: Interval, function: np.ufunc = np.log) -> Interval:
    exact = x.through(lambda end: function(np.maximum(end, 0)))
    near_one = (x.high >= 0.5) & (x.low <= 2)
    return exact.wider(ulps=3 * ~near_one, absolute=x.by_type(2.0**-21, 2.0**-7) * near_one)


def power(base: Interval, exponent: Interval) -> Interval:
    return exp(exponent * log(base, np.log2), np.exp2)


def sin(x: Interval, function: np.ufunc = np.sin) -> Interval:
    """WGSL promises nothing outside [-pi, pi]. ONNX does, so x must be reduced, at the cost of 2 ulps."""
    reduction = np.where(x.size > math.pi, x.precision.rounding(x.size, 2), 0.0)
    return x.through(function).wider(absolute=x.by_type(2.0**-11, 2.0**-7) + reduction)


def cos(x: Interval) -> Interval:
    return sin(x, np.cos)


def tan(x: Interval) -> Interval:
    return sin(x) / cos(x)


def atan(x: Interval) -> Interval:
    return x.through(np.arctan).wider(ulps=x.by_type(4096, 5))


def atan2(y: Interval, x: Interval) -> Interval:
    return y._combined(np.arctan2, x).wider(ulps=x.by_type(4096, 5))


def _cathetus(x: Interval) -> Interval:
    return sqrt(-(x * x) + 1).through(np.abs)


def asin(x: Interval) -> Interval:
    return x.through(np.arcsin).wider(absolute=x.by_type(6.81e-5, 3.91e-3)) | atan2(x, _cathetus(x))


def acos(x: Interval) -> Interval:
    return x.through(np.arccos).wider(absolute=x.by_type(6.77e-5, 3.91e-3)) | atan2(_cathetus(x), x)


def sinh(x: Interval) -> Interval:
    return (exp(x) + -exp(-x)) * 0.5


def cosh(x: Interval) -> Interval:
    return (exp(x) + exp(-x)) * 0.5


def tanh(x: Interval) -> Interval:
    # The formula's error grows with x, but only until the formula overflows and must be avoided.
    limit = math.log(x.precision.largest)
    inside = x.through(lambda end: np.clip(end, -limit, limit))
    return x.through(np.tanh).wider(absolute=1e-5) | sinh(inside) / cosh(inside)


def asinh(x: Interval) -> Interval:
    return log(x + sqrt(x * x + 1))


def acosh(x: Interval) -> Interval:
    return log(x + sqrt(x * x + -1))


def atanh(x: Interval) -> Interval:
    return log((x + 1) / (-x + 1)) * 0.5
