"""Changes of element type."""

from __future__ import annotations

import re
from typing import Any

import ml_dtypes
import numpy as np

from .elements import TYPES, is_integer
from .registry import Array, NotDefined, define


def _to_power_of_two(x: Array, saturate: bool, round_mode: str) -> Array:
    fraction, exponent = np.frexp(x)
    up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    rounded = np.ldexp(1.0, np.clip(exponent - 1 + up, -127, 127))
    below, above = x < 2.0**-127, x > 2.0**127
    limited = np.where(below, 2.0**-127, np.where(above, 2.0**127, rounded))
    return np.where(np.isnan(x) | ((below | above) & (not saturate)), np.nan, limited)


def _to_narrow_float(x: Array, dtype: np.dtype[Any], saturate: bool) -> Array:
    """Rounds once, to the nearest even. Converting an infinity gives NaN in the types that have none."""
    limits = ml_dtypes.finfo(dtype)
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, limits.minexp) - limits.nmant)
    rounded, largest = np.rint(x / step) * step, float(limits.max)
    saturates = limits.bits < 8 or (limits.bits == 8 and saturate)
    return np.where(np.abs(rounded) > largest, np.copysign(largest if saturates else np.inf, x), rounded)


def _parsed(text: str, dtype: np.dtype[Any]) -> Any:
    if not is_integer(dtype):
        return float(text)
    # What any other text gives is undefined, and the bound leaves it open.
    return int(text) % 2**64 if re.fullmatch(r"\s*[+-]?\d+\s*", text) else 0


def convert(x: Array, dtype: np.dtype[Any], saturate: int = 1, round_mode: str = "up") -> Array:
    if x.dtype == dtype:
        return x
    if dtype.kind == "O":
        numbers = x.ravel().tolist() if is_integer(x.dtype) else x.astype(np.float64).ravel().tolist()
        return np.array([str(number) for number in numbers], object).reshape(x.shape)
    if x.dtype.kind == "O":
        wide = np.uint64 if is_integer(dtype) else np.float64
        x = np.array([_parsed(text, dtype) for text in x.flat], wide).reshape(x.shape)
    if x.dtype.kind not in "biuf" or x.itemsize == 1:
        x = x.astype(np.int64 if is_integer(x.dtype) else np.float64)
    if dtype.kind == "b":
        return x != 0
    if dtype.kind in "iu" or dtype in (np.float16, np.float32, np.float64):
        return x.astype(dtype)
    if is_integer(dtype):
        limits = ml_dtypes.iinfo(dtype)
        return np.asarray((x.astype(np.int64) - limits.min) % 2**limits.bits + limits.min).astype(dtype)
    x = x.astype(np.float64)
    if "e8m0" in dtype.name:  # Its least value is subnormal in the float32 that a conversion passes through.
        power = _to_power_of_two(x, bool(saturate), round_mode)
        return np.where(np.isnan(power), 255, np.frexp(power)[1] + 126).astype(np.uint8).view(dtype)
    return _to_narrow_float(x, dtype, bool(saturate)).astype(dtype)


@define("Cast")
def cast(x: Array, *, to: Any, saturate: int = 1, round_mode: str = "up") -> Array:
    if isinstance(to, str):
        raise NotDefined("the first version names its type")
    return convert(x, TYPES[to], saturate, round_mode)


@define("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, like.dtype, saturate, round_mode)


@define("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    return x.copy().view(TYPES[to])
