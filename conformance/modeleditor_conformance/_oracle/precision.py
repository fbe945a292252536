"""What each float type and each kind of arithmetic can resolve."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal

import ml_dtypes
import numpy as np

from .estimate import COMPUTING_FLOATS, FLOAT64, OPEN, Array, Estimate, magnitude

Arithmetic = Literal["ieee", "wgsl"]


@dataclass(frozen=True, slots=True)
class Precision:
    """Half types are stored in 16 bits, but accumulate in float32: the working type."""

    dtype: np.dtype[Any]
    wgsl: bool
    unit: float
    """The relative error of one rounding to the stored type."""
    working_unit: float
    underflow: float
    """The absolute error of one result near zero."""
    working_underflow: float
    smallest_normal: float
    largest: float
    working_largest: float

    @property
    def is_half(self) -> bool:
        return self.unit > self.working_unit

    @property
    def half_unit(self) -> float:
        """What a rounding to the stored type adds to arithmetic in the working type."""
        return self.unit if self.is_half else 0.0

    def rounding(self, values: Any, ulps: float = 1.0) -> Array:
        return magnitude(values) * (2 * ulps * self.unit) + self.underflow

    def represents(self, values: Array) -> Array:
        """Where a float64 result is surely the true one, and needs no rounding."""
        # A float64 result that uses few of its bits was, in all likelihood, not rounded.
        narrow = np.float32 if self.dtype == FLOAT64 else self.dtype
        normal = (np.abs(values) >= self.smallest_normal) | (values == 0)
        return (values.astype(narrow).astype(FLOAT64) == values) & normal


@functools.cache
def precision_of(dtype: np.dtype[Any] | None, arithmetic: Arithmetic) -> Precision:
    """Operators on other types than the four computing floats are taken to work in float32."""
    stored = dtype if dtype is not None and dtype in COMPUTING_FLOATS else np.dtype(np.float32)
    limits = ml_dtypes.finfo(stored)
    working = np.finfo(np.float64 if stored == FLOAT64 else np.float32)
    # The oracle's own float64 arithmetic errs as much as a float64 target's.
    share = 1.0 if stored == FLOAT64 else 0.5
    wgsl = arithmetic == "wgsl"
    flushed = float(limits.smallest_normal if wgsl else working.smallest_normal)
    return Precision(
        dtype=stored,
        wgsl=wgsl,
        unit=float(limits.eps) * share,
        working_unit=float(working.eps) * share,
        underflow=max(flushed, float(limits.smallest_subnormal)),
        working_underflow=float(working.smallest_normal),
        smallest_normal=float(limits.smallest_normal),
        largest=float(limits.max),
        working_largest=float(working.max),
    )


def as_wgsl_reads(given: Estimate) -> Estimate:
    """A shader may flush a subnormal operand to zero, and assume that no operand is NaN or infinite."""
    if not given.is_float or not isinstance(given.value, np.ndarray):
        return given
    size = np.abs(given.value)
    subnormal = (size < precision_of(given.dtype, "wgsl").smallest_normal) & (size > 0)
    special = ~np.isfinite(size)
    if not subnormal.any() and not special.any():
        return given
    error = np.where(special, OPEN, given.error + np.where(subnormal, size, 0.0))
    return replace(given, error=error)
