"""DLPack in both directions, also for the float types that NumPy refuses.

Those pass through NumPy relabelled as integers of the same width.
"""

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
_CODES = {np.dtype(dtype): code for code, dtype in _NARROW_FLOATS.items()}
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
# A versioned tensor comes after its version, a context, a deleter and flags.
_VERSIONED_OFFSET = 16 + 2 * ctypes.sizeof(ctypes.c_void_p)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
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
    for name, offset in ((_PLAIN, 0), (_VERSIONED, _VERSIONED_OFFSET)):
        if _is_capsule(capsule, name):
            return _TensorStart.from_address(_capsule_pointer(capsule, name) + offset)
    raise TypeError("it has no __dlpack__, and is no DLPack capsule that is still unused")


class Exported:
    """Hands a capsule that is already made to `np.from_dlpack`."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


class _Writable:
    """NumPy takes a capsule without a version for read-only, but its maker hands the memory over."""

    def __init__(self, array: np.ndarray) -> None:
        self._owner = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def from_dlpack(source: Any) -> np.ndarray:
    """An array over the memory of an object with `__dlpack__`, or of a capsule, which is used up."""
    capsule = _capsule_of(source) if hasattr(source, "__dlpack__") else source
    header, is_handed_over = header_of(capsule), capsule is source and _is_capsule(capsule, _PLAIN)
    code = header.type_code
    header.type_code = _UNSIGNED if code in _NARROW_FLOATS else code
    try:
        array = np.from_dlpack(Exported(capsule))
    except BaseException:
        header.type_code = code  # The capsule is still the caller's.
        raise
    if is_handed_over:
        array = np.asarray(_Writable(array))
    return array.view(_NARROW_FLOATS[code]) if code in _NARROW_FLOATS else array


def _capsule_of(tensor: Any) -> Any:
    if isinstance(tensor, np.ndarray):
        return to_dlpack(tensor, max_version=(1, 0))
    try:
        return tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # The protocol's way to tell an exporter from before versions.
        return tensor.__dlpack__()


def to_dlpack(array: np.ndarray, **options: Any) -> Any:
    """A capsule. The options are those of `__dlpack__`."""
    if array.dtype not in _CODES:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    header_of(capsule).type_code = _CODES[array.dtype]
    return capsule
