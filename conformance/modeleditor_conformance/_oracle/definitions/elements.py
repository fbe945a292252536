"""Element types, and the values that stand for nothing in them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .registry import Array

_NAMES = """
    float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64 complex128
    bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu
    uint2 int2 float6_e2m3fn float6_e3m2fn
"""
TYPES = {code: np.dtype(getattr(ml_dtypes, name, name)) for code, name in enumerate(_NAMES.split(), 1)}
"""By their codes in TensorProto.DataType."""


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("int", "uint"))


def zeros(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    return np.full(shape, "", object) if dtype.kind == "O" else np.zeros(shape, dtype)


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if is_integer(dtype):
        return ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def integers(given: Any) -> list[int]:
    """An input or an attribute that lists integers. An absent one lists none."""
    return [] if given is None else [int(item) for item in np.ravel(given)]


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis."""
    return vector.reshape((vector.size,) + (1,) * (rank - 1 - range(rank)[axis]))


def trailing(x: Array, index: Iterable[Any]) -> Array:
    """`x[..., *index]`, which stays an array at rank 0."""
    whole: Any = (..., *index)
    return x[whole]
