"""A value together with how far a right implementation may stray from it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]

FLOAT64 = np.dtype(np.float64)
COMPUTING_FLOATS = frozenset(map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)))
"""Evaluated in float64. The 8-bit and 4-bit floats are storage formats, and keep their type."""

OPEN = np.inf
"""The error of an element that the specifications leave open: anything passes, NaN included."""


@dataclass(slots=True)
class Estimate:
    value: Any
    """A tensor (floats as float64), a list of tensors, a map, or None for an empty optional."""
    dtype: np.dtype[Any] | None
    """The element type that the model declares."""
    error: Any = 0.0
    """The float 0.0 if every element is exact, else an array, or a list of arrays, shaped like `value`."""
    shape_open: bool = False
    """Even the shape may differ."""
    computed: bool = False
    """It comes from a node, so the sign of a zero in it is not promised."""
    may_be_flat: bool = False
    """The same elements as a 1-D tensor are as right."""

    @classmethod
    def exactly(cls, value: Any) -> Estimate:
        return cls(map_tensors(widen, value), element_type(value))

    @property
    def is_exact(self) -> bool:
        return type(self.error) is float

    @property
    def is_float(self) -> bool:
        return self.dtype in COMPUTING_FLOATS

    @property
    def real(self) -> Array:
        return as_real(self.value)

    def dense_error(self) -> Any:
        return map_tensors(lambda tensor: np.zeros(tensor.shape), self.value) if self.is_exact else self.error

    def typed(self) -> Any:
        """The value, rounded to its declared type."""
        if not self.is_float:
            return self.value
        with np.errstate(all="ignore"):
            return map_tensors(lambda tensor: tensor.astype(self.dtype, copy=False), self.value)

    def opened(self, *, shape_too: bool) -> Estimate:
        error = map_tensors(lambda tensor: np.full(tensor.shape, OPEN), self.value)
        if not isinstance(error, np.ndarray | list):
            return Estimate(self.value, self.dtype, shape_open=True)
        return Estimate(self.value, self.dtype, error, shape_too or self.shape_open)


def map_tensors(function: Callable[[Array], Any], value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return function(value)
    if isinstance(value, np.generic):
        return function(np.asarray(value))
    if isinstance(value, list):
        return [map_tensors(function, item) for item in value]
    return value


def element_type(value: Any) -> np.dtype[Any] | None:
    if isinstance(value, list):
        return element_type(value[0]) if value else None
    return getattr(value, "dtype", None)


def widen(tensor: Array) -> Array:
    return as_real(tensor) if tensor.dtype in COMPUTING_FLOATS else tensor


def as_real(tensor: Array) -> Array:
    if tensor.dtype == FLOAT64:
        return tensor
    if tensor.dtype.kind == "c":  # Complex tensors are only moved, and compared with zero.
        return np.abs(tensor).astype(FLOAT64)
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return tensor.astype(FLOAT64)


@functools.cache
def integer_range(dtype: np.dtype[Any] | None) -> tuple[int, int] | None:
    """The least and greatest value, or None if the type is not an integer."""
    if dtype is None or not dtype.name.startswith(("int", "uint")):
        return None
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def distance(a: Array, b: Array) -> Array:
    """|a - b| per element: 0 for equal infinities or two NaNs, infinite where only one is not finite."""
    if a.dtype.kind in "OUS":
        return np.where(a == b, 0.0, np.inf)
    if a.dtype.kind in "iu" and a.dtype == b.dtype and a.dtype.itemsize == 8:
        # float64 cannot tell neighbours apart above 2**53.
        high, low = np.maximum(a, b).astype(np.uint64), np.minimum(a, b).astype(np.uint64)
        return np.asarray(np.subtract(high, low), FLOAT64)
    if a.dtype.kind != "c":
        a, b = as_real(a), as_real(b)
    gap = np.asarray(np.abs(a - b), FLOAT64)
    undefined = np.isnan(gap)
    if undefined.any():
        alike = (a == b) | (np.isnan(a) & np.isnan(b))
        gap = np.where(undefined, np.where(alike, 0.0, np.inf), gap)
    return gap


def magnitude(values: Array) -> Array:
    """|values|, with 0 in place of NaN and infinity, which carry no rounding error."""
    size = np.abs(as_real(values))
    finite = np.isfinite(size)
    return size if finite.all() else np.where(finite, size, 0.0)


def open_where(condition: Any, error: Any = 0.0) -> Any:
    return np.where(condition, OPEN, error) if np.any(condition) else error
