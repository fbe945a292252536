"""Element types, and how often each is drawn."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import ml_dtypes
import numpy as np
import onnx

from .._cases.variants import is_float

FLOAT16: np.dtype = np.dtype(np.float16)
BFLOAT16: np.dtype = np.dtype(ml_dtypes.bfloat16)
FLOAT32: np.dtype = np.dtype(np.float32)
FLOAT64: np.dtype = np.dtype(np.float64)
INT8: np.dtype = np.dtype(np.int8)
UINT8: np.dtype = np.dtype(np.uint8)
INT32: np.dtype = np.dtype(np.int32)
INT64: np.dtype = np.dtype(np.int64)
BOOL: np.dtype = np.dtype(np.bool_)
STRING: np.dtype = np.dtype(object)

_BY_SCHEMA_NAME = {
    f"tensor({name.lower()})": np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    for name, code in onnx.TensorProto.DataType.items()
    if code != onnx.TensorProto.UNDEFINED
}
_COMMON = (INT32, INT64, FLOAT16, BOOL, UINT8, INT8, FLOAT64)


def code(dtype: np.dtype) -> int:
    """The type's number in `TensorProto.DataType`."""
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


@functools.cache
def type_name(dtype: np.dtype) -> str:
    return "string" if dtype == STRING else dtype.name


@functools.cache
def is_integer(dtype: np.dtype) -> bool:
    return "int" in dtype.name


@functools.cache
def limits(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and highest finite values; exact Python integers for an integer type."""
    if is_integer(dtype):
        integers = ml_dtypes.iinfo(dtype)
        return int(integers.min), int(integers.max)
    floats = ml_dtypes.finfo(dtype)
    return float(floats.min), float(floats.max)


@functools.cache
def bit_width(dtype: np.dtype) -> int:
    if is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype).bits)
    return int(ml_dtypes.finfo(dtype).bits) if is_float(dtype) else 8 * dtype.itemsize


def from_schema(type_names: Sequence[str]) -> tuple[np.dtype, ...]:
    """The tensor types among a schema's type strings."""
    return tuple(dtype for name, dtype in _BY_SCHEMA_NAME.items() if name in type_names)


@functools.cache
def weighted(allowed: tuple[np.dtype, ...]) -> tuple[np.dtype, ...]:
    """A table to draw from uniformly: float32 is first and fills half, rare types are last."""
    common = [dtype for dtype in _COMMON if dtype in allowed for _ in range(4 if dtype != FLOAT64 else 2)]
    others = common + [dtype for dtype in allowed if dtype != FLOAT32 and dtype not in _COMMON]
    return (*[FLOAT32] * (max(len(others), 1) if FLOAT32 in allowed else 0), *others)


@functools.cache
def of_networks(allowed: tuple[np.dtype, ...]) -> tuple[np.dtype, ...]:
    """The same for the types that real models compute in."""
    for usual in ((*[FLOAT32] * 6, FLOAT16), (UINT8, INT8, INT32, INT64, BOOL)):
        if table := tuple(dtype for dtype in usual if dtype in allowed):
            return table
    return weighted(allowed)
