"""Host memory that a user sees as bytes. It is row-major and in the machine's byte order, and elements of
less than a byte are packed, the first in the lowest bits."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import numpy_type

from ..._errors import InvalidArgument
from ..._graph.lowering import is_text, onnx_type_of
from ..._interface.raw import from_bytes, to_bytes


def element_type_of(given: Any) -> np.dtype[Any]:
    """A NumPy type, from one or from ONNX's number for it."""
    try:
        dtype = numpy_type(ir.DataType(int(given))) if isinstance(given, int | np.integer) else given
        if dtype is None:  # NumPy would take it for float64.
            raise TypeError
        dtype = np.dtype(dtype)
    except (TypeError, ValueError):
        raise InvalidArgument(f"{given!r} is no NumPy type, nor ONNX's number for a type") from None
    onnx_type_of(dtype)
    return dtype


def shape_of(given: Sequence[int]) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise InvalidArgument(f"a shape is a sequence of integers, not {given!r}") from None
    if min(shape, default=0) < 0:
        raise InvalidArgument(f"shape {list(shape)} has a negative size")
    return shape


def bits_of(dtype: np.dtype[Any]) -> int:
    """An element's width in raw memory. Types that have no raw form here are refused."""
    if is_text(dtype):
        raise InvalidArgument("a string tensor has no raw memory")
    bits = onnx_type_of(dtype).bitwidth
    if bits & (bits - 1):
        raise InvalidArgument(f"a {dtype} tensor cannot be given or taken as raw memory")
    return bits


def byte_size(dtype: np.dtype[Any], shape: Sequence[int]) -> int:
    return (math.prod(shape) * bits_of(dtype) + 7) // 8


@dataclass(frozen=True, eq=False)
class PackedArray:
    """Elements of less than a byte, which NumPy would give a byte each."""

    data: np.ndarray
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def unpacked(self) -> np.ndarray:
        array = from_bytes(self.data, self.dtype, self.shape)
        array.flags.writeable = False  # A write would not reach the bytes.
        return array

    def __setitem__(self, _: Any, array: np.ndarray) -> None:
        self.data[...] = to_bytes(array)


HostTensor = np.ndarray | PackedArray


def memory_of(tensor: HostTensor) -> np.ndarray:
    return tensor.data if isinstance(tensor, PackedArray) else tensor


def in_raw_form(tensor: HostTensor) -> HostTensor:
    """The tensor itself if its memory has the raw layout, else a copy."""
    if isinstance(tensor, PackedArray):
        return tensor
    if bits_of(tensor.dtype) < 8:
        return PackedArray(to_bytes(tensor), tensor.dtype, tensor.shape)
    return np.asarray(tensor, order="C")


def over_buffer(buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> HostTensor:
    size = byte_size(dtype, shape)
    try:
        data = np.frombuffer(buffer, np.uint8, size)
    except (BufferError, TypeError, ValueError) as error:
        raise InvalidArgument(f"the buffer cannot hold {dtype}{list(shape)}: {error}") from None
    return PackedArray(data, dtype, shape) if bits_of(dtype) < 8 else data.view(dtype).reshape(shape)


def at_address(address: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> HostTensor:
    size = byte_size(dtype, shape)
    if not isinstance(address, int | np.integer):
        raise InvalidArgument(f"host memory is bound by its address, not by a {type(address).__name__}")
    if not size:
        return np.empty(shape, dtype)
    if address <= 0:
        raise InvalidArgument("the buffer's address is null or negative")
    return over_buffer((ctypes.c_byte * size).from_address(int(address)), dtype, shape)


def require_writable(tensor: HostTensor, what: str) -> None:
    array = memory_of(tensor)
    if array.size and not array.flags.forc:
        extent = array.itemsize
        for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if size > 1 and stride < extent:
                raise InvalidArgument(f"{what} is read-only, as its elements share memory")
            extent += stride * (size - 1)
    if not array.flags.writeable:
        raise InvalidArgument(f"{what} is read-only")
