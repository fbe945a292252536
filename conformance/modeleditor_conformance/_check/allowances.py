"""How far each element of a whole model's value may be off. A mask of -1e9 lends no room to the rest."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._oracle.estimate import COMPUTING_FLOATS, Array, as_real, distance, magnitude
from .._oracle.precision import precision_of

DEFAULT_TOLERANCE = 0.01

_LEAST_EXPONENT, _LEVELS = -1074, 2100
_MASK_GAP_BINADES, _LEAST_MASK = 5, 16.0
_SAMPLED = 4096


def elements_of(value: Any) -> Array:
    """A tensor as it is, or all the elements of a sequence, a map or an optional."""
    if isinstance(value, dict):
        value = np.array([value[key] for key in sorted(value)])
        return value.astype(np.float32) if value.dtype.kind == "f" else value
    if isinstance(value, list):
        return np.concatenate([elements_of(item).ravel() for item in value] or [np.zeros(0)])
    return np.zeros(0) if value is None else np.asarray(value)


def _structure(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_structure, value))
    if value is None or isinstance(value, dict):
        return value and set(value)
    array = np.asarray(value)
    return array.shape, "float" if array.dtype in COMPUTING_FLOATS else array.dtype


def gaps(expected: Any, actual: Any) -> Array:
    """|actual - expected| for each of `elements_of(expected)`; infinite if the two are built differently."""
    ours = elements_of(expected)
    if _structure(expected) != _structure(actual):
        return np.full(ours.shape if ours.size else 1, np.inf)
    with np.errstate(all="ignore"):
        return distance(ours, elements_of(actual))


def excess(gap: Array, allowance: Any) -> float:
    """The largest gap as a multiple of its allowance."""
    if not gap.size or not np.size(allowance):
        return np.inf if gap.any() else 0.0
    with np.errstate(all="ignore"):
        return float(np.where((gap == 0) | np.isinf(allowance), 0, gap / allowance).max())


def relative_error(expected: Any, actual: Any) -> float:
    """The root mean square of the differences, each over the size of its kind of element."""
    gap, values = gaps(expected, actual), elements_of(expected)
    if not gap.any() or gap.shape != values.shape or values.dtype.kind in "OU":
        return np.inf if gap.any() else 0.0
    size = magnitude(values)
    with np.errstate(all="ignore"):
        errors = [np.linalg.norm(gap[kind]) / (np.linalg.norm(size[kind]) or 1) for kind in _mask_kinds(size)]
    return float(max(errors))


def sample_of(values: Array) -> Array:
    """Enough of a vector for a quantile. The step is odd, as the sizes of axes mostly are not."""
    return values[:: len(values) // _SAMPLED | 1]


def _exponents(size: Any) -> Array:
    return np.where(size > 0, np.frexp(size)[1] - _LEAST_EXPONENT, 0)


def kinds_of(size: Array, binades: int, above: float = 0.0) -> list[Array]:
    """Masks of the elements of like magnitude, parted by more than so many empty powers of two."""
    exponents, least = _exponents(size), _exponents(above)
    counts = np.bincount(exponents.ravel(), minlength=_LEVELS)
    present = np.flatnonzero(counts[1:]) + 1
    if above and counts[0] and len(present) and present[0] > least:
        present = np.insert(present, 0, least)  # Zeros may have nothing but a mask's values beside them.
    starts = present[1:][(np.diff(present) > binades) & (present[1:] > least)]
    numbers = np.searchsorted(starts, exponents, side="right")
    return [np.asarray(numbers == number) for number in range(len(starts) + 1)]


def _mask_kinds(size: Array) -> list[Array]:
    """Only large values stand apart: a small probability beside one of 1 is judged against the 1."""
    if size.max(initial=0) <= _LEAST_MASK:
        return [np.ones(size.shape, bool)]
    return kinds_of(size, _MASK_GAP_BINADES, _LEAST_MASK)


def spans(expected: Any, *, from_zero: bool = True) -> Array:
    """For each float, the range of the elements of its kind; infinite for NaN and infinity, and else 0."""
    values = elements_of(expected)
    if values.dtype not in COMPUTING_FLOATS:
        return np.zeros(values.shape)
    real = as_real(values)
    is_finite = np.isfinite(real)
    found = np.full(values.shape, np.inf)
    for kind in _mask_kinds(magnitude(real)):
        if (members := real[kind & is_finite]).size:
            low, high = members.min(), members.max()
            whole = max(high, 0) - min(low, 0)
            found[kind & is_finite] = (whole if from_zero or low == high else high - low) or 1.0
    return found


def _levels(values: Array) -> Array:
    """Each element's power of two. One near zero is what is left of larger terms, and so counts as those."""
    if values.dtype not in COMPUTING_FLOATS:
        return np.zeros(values.shape, np.intp)
    size = magnitude(values)
    levels = _exponents(size)
    for kind in _mask_kinds(size):
        members = sample_of(size[kind & (size > 0)])
        typical = np.median(members) if members.size else float(size.any())
        levels = np.where(kind, np.maximum(levels, _exponents(typical)), levels)
    return np.where(np.isfinite(as_real(values)), levels, _LEVELS - 1)


@dataclass(frozen=True)
class Noise:
    """How far rounding has carried a value's elements, by their size. By default it is one rounding."""

    largest_gaps: dict[int, float] = field(default_factory=dict)

    @classmethod
    def between(cls, expected: Any, actual: Any) -> Noise:
        gap, values = gaps(expected, actual), elements_of(expected)
        if not gap.any() or gap.shape != values.shape:
            return cls({0: np.inf} if gap.any() else {})
        largest = np.zeros(_LEVELS)
        np.maximum.at(largest, _levels(values).ravel(), gap.ravel())
        return cls({int(level): float(largest[level]) for level in np.flatnonzero(largest)})

    @property
    def largest(self) -> float:
        return max(self.largest_gaps.values(), default=0.0)

    def allowance(self, expected: Any) -> Array:
        """An element may move as far as any did that is no larger."""
        values = elements_of(expected)
        by_level = np.zeros(_LEVELS)
        if values.dtype in COMPUTING_FLOATS:
            tops = np.ldexp(0.5, np.arange(_LEVELS - 1) + _LEAST_EXPONENT)
            by_level[:-1] = precision_of(values.dtype, "ieee").rounding(tops)
        for level, gap in self.largest_gaps.items():
            by_level[level] = max(by_level[level], gap)
        by_level[-1] = self.largest_gaps.get(_LEVELS - 1, 0.0)
        return np.append(np.maximum.accumulate(by_level[:-1]), by_level[-1])[_levels(values)]
