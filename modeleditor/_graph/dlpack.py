"""Importing DLPack tensors, also of the float types that NumPy's own importer refuses."""

from __future__ import annotations

import ctypes
from typing import Any

import ml_dtypes
import numpy as np

# DLDataTypeCode in dlpack.h.
_UNSIGNED = 1
_NARROW_FLOATS = {
    4: ml_dtypes.bfloat16,
    10: ml_dtypes.float8_e4m3fn,
    11: ml_dtypes.float8_e4m3fnuz,
    12: ml_dtypes.float8_e5m2,
    13: ml_dtypes.float8_e5m2fnuz,
    14: ml_dtypes.float8_e8m0fnu,
}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorStart(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def header_of(capsule: Any) -> _TensorStart:
    return _TensorStart.from_address(_capsule_pointer(capsule, b"dltensor"))


class Exported:
    """Hands a capsule that is already made to `np.from_dlpack`."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def from_dlpack(tensor: Any) -> np.ndarray:
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        # An exported header is the consumer's, so its type can be relabelled as integers of the same width.
        capsule = tensor.__dlpack__()
        header = header_of(capsule)
        dtype = _NARROW_FLOATS.get(header.type_code)
        if dtype is None:
            raise
        header.type_code = _UNSIGNED
        return np.from_dlpack(Exported(capsule)).view(dtype)
