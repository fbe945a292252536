"""Array contents, made by NumPy from a style and a seed so that an array costs two draws."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from .types import BOOL, STRING, is_float, is_integer, limits

Rng = np.random.Generator
Style = Callable[[Rng, int, np.dtype], np.ndarray]

WORDS = ("a", "b", "", "The", "the", "cat", "two words", " padded ", "A", "naïve", "日本語", "x,y", "0")
_LIMIT_BITS = (7, 8, 15, 16, 24, 31, 32, 53, 63)


def _counting(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    return (np.arange(count) % 11 + 1).astype(np.float64)


def _small_integers(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    return np.floor(rng.random(count) * 9) - 4


def _quarters(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    return (np.floor(rng.random(count) * 33) - 16) / 4


def _normal(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    return rng.standard_normal(count)


def _wide(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    return 6 * rng.standard_normal(count)


def _hundreds(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    return np.copysign(rng.uniform(80, 1000, count), rng.random(count) - 0.5)


def _large_mean(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    mean = (100, -300, 1000, -10_000)[rng.integers(4)]
    return mean + rng.standard_normal(count)


def _huge(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    top = min(math.log10(limits(dtype)[1]), 38.5)
    exponents = rng.uniform(min(2, top), top, count if rng.random() < 0.5 else 1)
    return 10**exponents * rng.uniform(-1, 1, count)


def _tiny(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    depth = 4 if dtype == np.float16 else (4, 8, 30)[rng.integers(3)]
    return 10 ** -rng.uniform(2, depth) * rng.standard_normal(count)


def _sprinkle(rng: Rng, values: np.ndarray, specials: tuple[float, ...]) -> np.ndarray:
    """Put special values in a few places: too many would hide every other element's result."""
    count = 1 + int(rng.random() ** 2 * min(values.size // 2, 6))
    values[rng.integers(values.size, size=count)] = np.take(specials, rng.integers(len(specials), size=count))
    return values


def _float_edges(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    edges = (
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        -0.5,
        1.5,
        2.5,
        0.5 - 2**-25,
        2**23 + 1,
        2**24,
        -(2**31),
        2**31,
        2**32,
    )
    return np.take(edges, rng.integers(len(edges), size=count))


def _nan(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    return _sprinkle(rng, _quarters(rng, count, dtype), (math.nan,))


def _infinite(rng: Rng, count: int, dtype: np.dtype) -> np.ndarray:
    return _sprinkle(rng, _quarters(rng, count, dtype), (math.inf, -math.inf))


def _whole_range(rng: Rng, count: int, low: int, high: int) -> np.ndarray:
    return rng.integers(low, high, count, dtype=np.uint64 if high >= 2**63 else np.int64, endpoint=True)


@functools.lru_cache(maxsize=256)
def _integer_edges(low: int, high: int) -> np.ndarray:
    """A row of neighbours for each end of the range, and each limit of a narrower or a signed type in it."""
    powers = (sign * 2**bits for bits in _LIMIT_BITS for sign in (1, -1))
    centres = sorted({centre for centre in (low, high, 0, *powers) if low <= centre <= high})
    rows = [[min(max(centre + step, low), high) for step in (-1, 0, 1)] for centre in centres]
    return np.array(rows, np.uint64 if high >= 2**63 else np.int64)


def _near_edges(rng: Rng, shape: tuple[int, ...], low: int, high: int) -> np.ndarray:
    """The last index mostly decides the edge, so that two operands meet in values that barely differ."""
    edges = _integer_edges(low, high)
    own = np.arange(shape[-1]) if shape else rng.integers(len(edges))
    rows = np.where(rng.random(shape) < 0.75, own % len(edges), rng.integers(len(edges), size=shape))
    return np.asarray(edges[rows, rng.integers(3, size=shape)])


FLOAT_STYLES: dict[str, Style] = {
    "counting": _counting,
    "small": _small_integers,
    "ties": _quarters,
    "normal": _normal,
    "wide": _wide,
    "hundreds": _hundreds,
    "large-mean": _large_mean,
    "tiny": _tiny,
    "edges": _float_edges,
    "huge": _huge,
    "infinite": _infinite,
    "nan": _nan,
}

# Tables to draw from uniformly, simplest first.
TAME = ("counting", "small", "ties", "normal", "normal", "normal")
MODERATE = (*TAME, "normal", "wide", "wide", "hundreds", "large-mean", "tiny")
FINITE = (*MODERATE, "edges", "huge")
ORDERED = (*FINITE, "infinite")
ANY = (*ORDERED, "nan")
ON_EDGES = ("near-edges", "near-edges", "near-edges", "edges", "hundreds")  # for integers only
EXTREME = frozenset(ANY) - {*TAME, "wide"}

# What each style means for integers.
_INTEGER_STYLES = {
    "counting": "counting",
    "small": "small",
    "ties": "small",
    "tiny": "small",
    "normal": "spread",
    "near-edges": "near-edges",
}
_INTEGER_STYLES |= dict.fromkeys(("wide", "huge"), "whole-range")
_INTEGER_STYLES |= dict.fromkeys(("hundreds", "large-mean"), "one-edge")


def style_for(dtype: np.dtype, style: str) -> str:
    """The name under which a style is reported for this type."""
    if is_integer(dtype):
        return _INTEGER_STYLES.get(style, "integer-edges")
    return style if is_float(dtype) else "plain"


def make_array(
    rng: Rng, shape: tuple[int, ...], dtype: np.dtype, style: str, low: float | None, high: float | None
) -> np.ndarray:
    """An array whose finite values lie in [low, high], up to rounding to the type."""
    count = math.prod(shape)
    if count == 0:
        return np.zeros(shape, dtype)
    if is_float(dtype):
        flat = _floats(rng, count, dtype, style, low, high)
    elif is_integer(dtype):
        flat = _integers(rng, shape, dtype, style_for(dtype, style), low, high)
    elif dtype == BOOL:
        share = {"wide": 0.9, "hundreds": 0.1, "huge": 1.0, "tiny": 0.0}.get(style, 0.5)
        flat = np.arange(count) % 2 == 0 if style == "counting" else rng.random(count) < share
    elif dtype == STRING:
        picks = np.arange(count) % len(WORDS) if style == "counting" else rng.integers(len(WORDS), size=count)
        flat = np.array(WORDS, object)[picks]
    else:
        flat = _quarters(rng, count, dtype) + 1j * _quarters(rng, count, dtype)
    return flat.astype(dtype).reshape(shape)


def _floats(
    rng: Rng, count: int, dtype: np.dtype, style: str, low: float | None, high: float | None
) -> np.ndarray:
    values = FLOAT_STYLES[style](rng, count, dtype)
    lowest, highest = limits(dtype)
    if low is not None or high is not None or style in EXTREME or dtype.itemsize == 1:
        low = lowest if low is None else max(low, lowest)
        high = highest if high is None else min(high, highest)
        outside = np.isfinite(values) & ((values < low) | (values > high))
        # Folding keeps the values varied, where clipping would make them equal.
        folded = np.abs(values[outside]) % (high - low) if high > low else 0
        values[outside] = low + folded if abs(low) <= abs(high) else high - folded
    return values


def _integers(
    rng: Rng, shape: tuple[int, ...], dtype: np.dtype, style: str, low: float | None, high: float | None
) -> np.ndarray:
    count, (lowest, highest) = math.prod(shape), limits(dtype)
    first = int(lowest if low is None else max(math.ceil(low), lowest))
    last = int(highest if high is None else min(math.floor(high), highest))
    if style == "integer-edges":
        return rng.choice(_integer_edges(first, last).ravel(), count)
    if style == "near-edges":
        return _near_edges(rng, shape, first, last)
    if style == "one-edge":
        # Close values on both sides of one limit. Among all the edges, the type's extremes would hide them.
        limits_inside = [2**bits for bits in _LIMIT_BITS if first < 2**bits < last][-4:]
        centre = limits_inside[rng.integers(len(limits_inside))] if limits_inside else last
        centre = -centre if first < -centre <= last and rng.integers(3) == 0 else centre
        return _whole_range(rng, count, max(first, centre - 4), min(last, centre + 4))
    if style == "counting":
        start = min(max(1, first), last)
        return start + (np.arange(count) % min(11, last - start + 1)).astype(
            dtype if start > 0 and dtype.itemsize == 8 else np.int64
        )
    if style != "whole-range":
        reach = 4 if style == "small" else 100
        centre = min(max(0, first), last)
        first, last = max(first, centre - reach), min(last, centre + reach)
    return _whole_range(rng, count, first, last)
