"""Conversions between element types."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ..kernels import operator
from ..operands import Array, choose, element_type, is_integer

_E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
_NUMPY_FLOATS = frozenset(map(np.dtype, (np.float16, np.float32, np.float64)))


@operator("Cast", since=6)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, element_type(to), saturate, round_mode)


@operator("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, like.dtype, saturate, round_mode)


@operator("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = element_type(to)
    if _bits(dtype) != _bits(x.dtype) or "O" in (dtype.kind, x.dtype.kind):
        raise ValueError(f"the bits of {x.dtype} cannot be read as {dtype}")
    return x.view(np.uint8) != 0 if dtype.kind == "b" else x.view(dtype)


def _bits(dtype: np.dtype[Any]) -> int:
    if dtype.kind != "V":
        return 8 * dtype.itemsize
    return ml_dtypes.iinfo(dtype).bits if is_integer(dtype) else ml_dtypes.finfo(dtype).bits


def convert(x: Array, dtype: np.dtype[Any], saturate: int = 1, round_mode: str = "up") -> Array:
    if x.dtype == dtype:
        return x
    if dtype.kind == "O":
        return _to_text(x)
    if x.dtype.kind == "O":
        x = _from_text(x, dtype)
    elif x.dtype.type.__module__ == "ml_dtypes":
        x = x.astype(np.int8 if is_integer(x.dtype) else np.float32)
    if is_integer(dtype):
        # Through int64, so that floats wrap alike at every array length and on every machine.
        whole = x.astype(np.int64) if x.dtype.kind == "f" and _bits(dtype) in (8, 16, 32) else x
        return whole.astype(dtype)
    if dtype.kind in "bc" or dtype in _NUMPY_FLOATS:
        return x.astype(dtype)
    if dtype == _E8M0:
        return _to_power_of_two(x.astype(np.float64), saturate, round_mode)
    x = _to_odd_float32(x)
    bits = ml_dtypes.finfo(dtype).bits
    if bits < 8 or (saturate and bits == 8):
        limit = float(ml_dtypes.finfo(dtype).max)
        x = np.asarray(np.clip(x, -limit, limit))
    return x.astype(dtype)


def _to_odd_float32(x: Array) -> Array:
    """Round to odd, after which rounding to a narrower type gives what one rounding would."""
    single = x.astype(np.float32)
    if x.dtype.itemsize < 4 or x.dtype == np.float32:
        return single
    exact: Array = x.astype(np.longdouble if x.dtype.kind in "iu" else np.float64)
    misrounded = (single != exact) & np.isfinite(single) & (single.view(np.uint32) & 1 == 0)
    towards = np.where(exact > single, np.float32(np.inf), np.float32(-np.inf))
    return np.where(misrounded, np.nextafter(single, towards), single)


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    fraction, exponent = np.frexp(np.abs(x))
    bumps = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}
    code = exponent + 126 + choose("round_mode", round_mode, bumps)
    code = np.where(np.abs(x) < 2.0**-127, 0 if saturate else 255, code)
    code = np.where(np.abs(x) > 2.0**127, 254 if saturate else 255, code)
    return np.where(np.isnan(x), 255, code).astype(np.uint8).view(_E8M0)


def _to_text(x: Array) -> Array:
    if x.dtype.kind == "b" or is_integer(x.dtype):
        return (x if x.dtype.kind == "u" else x.astype(np.int64)).astype(str).astype(object)
    text = (x if x.dtype in _NUMPY_FLOATS else x.astype(np.float32)).astype(str).astype(object)
    for spelling, reserved in (("nan", "NaN"), ("inf", "INF"), ("-inf", "-INF")):
        text[text == spelling] = reserved
    return text


def _from_text(x: Array, dtype: np.dtype[Any]) -> Array:
    if not is_integer(dtype):
        return x.astype(np.float64)
    whole = [_whole_number(text) % 2**64 for text in x.flat]
    return np.array(whole, np.uint64).reshape(x.shape)


def _whole_number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return int(float(text))
