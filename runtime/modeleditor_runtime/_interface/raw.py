"""ONNX's byte layout of a tensor: row-major, with 2-bit and 4-bit elements packed from the lowest bit."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

_PACKED_BITS = {
    **dict.fromkeys(map(np.dtype, (ml_dtypes.int2, ml_dtypes.uint2)), 2),
    **dict.fromkeys(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn)), 4),
}


def to_bytes(array: np.ndarray) -> np.ndarray:
    """A view where that is possible."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    bits = _PACKED_BITS.get(array.dtype)
    if bits is None:
        return data
    per_byte = 8 // bits
    packed = np.zeros(-(-array.size // per_byte), np.uint8)
    for position in range(per_byte):
        part = data[position::per_byte]
        packed[: part.size] |= (part & (2**bits - 1)) << (position * bits)
    return packed


def from_bytes(data: np.ndarray, dtype: np.dtype[Any], shape: tuple[int, ...]) -> np.ndarray:
    if bits := _PACKED_BITS.get(dtype):
        fields = (data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        data = fields.reshape(-1)[: math.prod(shape)]
    return data.view(dtype).reshape(shape)
