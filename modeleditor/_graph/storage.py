"""Tensors that share memory with an array, a mapped file or a mounted buffer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from modeleditor._errors import ModelError, ModelFileError
from modeleditor._graph.dlpack import from_dlpack
from modeleditor._graph.guards import Guard, guard_for
from modeleditor._graph.mapping import FileWatch
from modeleditor._graph.specs import as_data_type, spec_of_tensor

MAX_RANK = 64  # NumPy's own limit
MAX_DENSE_BYTES = 2**34  # of a sparse tensor, whose size no data backs
_CHUNK_BYTES = 2**24


class TextTensor(ir.Tensor):
    """Strings, as an object array of str."""

    def encoded(self) -> list[bytes]:
        return [text.encode("utf-8", "surrogateescape") for text in self.numpy().ravel()]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.encoded()))


class SharedTensor(ir.Tensor):
    """Over memory that someone else could change. It refuses to be read once that has happened."""

    def __init__(self, array: np.ndarray, dtype: ir.DataType, guard: Guard, name: str | None = None) -> None:
        super().__init__(array, dtype, name=name)
        self.guard = guard

    def numpy(self) -> np.ndarray:
        require_unchanged(self)
        return super().numpy()


class PackedTensor(ir.LazyTensor):
    """Stored bytes that NumPy cannot use in place: elements under a byte, or at a misaligned address."""

    def __init__(
        self, packed: np.ndarray, dtype: ir.DataType, dims: Sequence[int], guard: Guard | None
    ) -> None:
        def unpack() -> ir.TensorProtocol:
            if dtype.bitwidth >= 8:
                return ir.Tensor(packed.copy().view(dtype.numpy()).reshape(dims))
            proto = onnx.TensorProto(data_type=dtype, dims=dims, raw_data=packed.tobytes())
            return ir.Tensor(onnx.numpy_helper.to_array(proto))

        super().__init__(unpack, dtype=dtype, shape=ir.Shape(dims), cache=True)
        self.packed = packed
        self.guard = guard

    def numpy(self) -> np.ndarray:
        require_unchanged(self)
        return super().numpy()


def guard_of(tensor: ir.TensorProtocol) -> Guard | None:
    return tensor.guard if isinstance(tensor, SharedTensor | PackedTensor) else None


def weight_label(tensor: ir.TensorProtocol, name: str | None = None) -> str:
    name = name or tensor.name
    return f"the weight {name!r}" if name else f"a weight of type {spec_of_tensor(tensor)}"


def require_unchanged(tensor: ir.TensorProtocol, name: str | None = None) -> None:
    guard = guard_of(tensor)
    if guard is not None and guard.is_broken():
        kind = ModelFileError if isinstance(guard, FileWatch) else ModelError
        raise kind(guard.complaint(weight_label(tensor, name)))


class SparseTensor(ir.LazyTensor):
    """Saved as values and indices; read as a dense tensor."""

    def __init__(self, values: ir.TensorProtocol, indices: ir.TensorProtocol, dims: Sequence[int]) -> None:
        positions = _flat_positions(values, indices, dims)

        def densify() -> ir.TensorProtocol:
            stored = values.numpy()
            if math.prod(dims) * stored.itemsize > MAX_DENSE_BYTES:
                raise ModelError(
                    f"The sparse tensor {values.name!r} of shape {list(dims)} is over the limit of "
                    f"{MAX_DENSE_BYTES // 2**30} GiB when made dense"
                )
            dense = np.full(dims, "", object) if stored.dtype == object else np.zeros(dims, stored.dtype)
            dense.reshape(-1)[positions] = stored
            return as_tensor(dense)

        super().__init__(densify, dtype=values.dtype, shape=ir.Shape(dims), cache=True, name=values.name)
        self.values = values
        self.indices = indices

    def dense(self) -> ir.TensorProtocol:
        """The same elements as a tensor that is saved densely, and still made only when read."""
        return ir.LazyTensor(lambda: as_tensor(self.numpy()), dtype=self.dtype, shape=self.shape)


def _flat_positions(values: ir.TensorProtocol, indices: ir.TensorProtocol, dims: Sequence[int]) -> np.ndarray:
    label = f"The sparse tensor {values.name!r}"
    index = indices.numpy()
    if len(dims) > MAX_RANK or any(size < 0 for size in dims) or math.prod(dims) >= 2**63:
        raise ModelError(f"{label} has the impossible shape {list(dims)}")
    if (
        len(values.shape) != 1
        or index.dtype.kind != "i"
        or index.shape not in ((values.size,), (values.size, len(dims)))
    ):
        raise ModelError(f"{label} needs n values, and integer indices of shape [n] or [n, {len(dims)}]")
    if ((index < 0) | (index >= (math.prod(dims) if index.ndim == 1 else np.array(dims)))).any():
        raise ModelError(f"{label} has an index outside its shape {list(dims)}")
    return index if index.ndim == 1 else np.ravel_multi_index(tuple(index.T), dims)


def as_array(data: Any) -> np.ndarray:
    """View an array, a DLPack tensor or a buffer without copying it."""
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    try:
        if hasattr(data, "__dlpack__"):
            return from_dlpack(data)
        return np.asarray(memoryview(data) if isinstance(data, bytes) else data)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"Cannot read a {type(data).__name__} as a tensor in host memory: {error}") from None


def as_tensor(array: Any, name: str | None = None) -> ir.TensorProtocol:
    """Wrap an array as an IR tensor. Only strings and foreign byte orders are copied."""
    array = as_array(array)
    if array.dtype.kind in "OUST":
        return TextTensor(_as_text(array), ir.DataType.STRING, name=name)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return ir.Tensor(array, as_data_type(array.dtype), name=name)


def shared_tensor(data: Any, name: str | None = None) -> ir.TensorProtocol:
    """`as_tensor` for the user's own memory, which must stay as it is for as long as the tensor lives."""
    array = as_array(data)
    is_copied = array.dtype.kind in "OUST" or not array.dtype.isnative
    dtype = None if is_copied else as_data_type(array.dtype)
    if dtype is None or (guard := guard_for(array)) is None:
        return as_tensor(array, name)
    # A view of its own, since even a read-only array's shape can be assigned.
    return SharedTensor(array.view(), dtype, guard, name)


def own_copy(data: Any) -> np.ndarray:
    """A copy that nobody can write to, and that so needs no guard."""
    array = np.array(data)
    array.flags.writeable = False
    return array


def _as_text(array: np.ndarray) -> np.ndarray:
    text = np.empty(array.size, object)
    for position, item in enumerate(array.ravel().tolist()):
        if not isinstance(item, str | bytes):
            raise ModelError(f"A tensor holds numbers or strings, not {type(item).__name__}")
        text[position] = item.decode("utf-8", "surrogateescape") if isinstance(item, bytes) else item
    return text.reshape(array.shape)


def stored_size(dtype: ir.DataType, dims: Sequence[int]) -> int:
    return (math.prod(dims) * dtype.bitwidth + 7) // 8


def tensor_over(
    data: np.ndarray, dtype: ir.DataType, dims: Sequence[int], guard: Guard | None = None
) -> ir.TensorProtocol:
    """A tensor over bytes in ONNX's layout. Nothing is read until its elements are needed."""
    if dtype.bitwidth >= 8:
        array = data.view(dtype.numpy()).reshape(dims)
        if array.flags.aligned:
            return ir.Tensor(array, dtype) if guard is None else SharedTensor(array, dtype, guard)
    return PackedTensor(data, dtype, dims, guard)


def stored_bytes(tensor: ir.TensorProtocol) -> np.ndarray:
    """A numeric tensor's bytes in ONNX's layout, shared with it where the layouts agree."""
    if isinstance(tensor, PackedTensor):
        require_unchanged(tensor)
        return tensor.packed
    if tensor.dtype.bitwidth < 8:
        return np.frombuffer(tensor.tobytes(), np.uint8)
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)


def stored_chunks(tensor: ir.TensorProtocol) -> Iterator[np.ndarray]:
    """`stored_bytes` in pieces, so that a strided array is never copied whole."""
    if isinstance(tensor, PackedTensor) or tensor.dtype.bitwidth < 8 or tensor.numpy().flags.c_contiguous:
        data = stored_bytes(tensor)
        for start in range(0, data.size, _CHUNK_BYTES):
            yield data[start : start + _CHUNK_BYTES]
    else:
        yield from _strided_chunks(tensor.numpy())


def _strided_chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.nbytes <= _CHUNK_BYTES:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    elif len(array) == 1:
        yield from _strided_chunks(array[0])
    else:
        yield from _strided_chunks(array[: len(array) // 2])
        yield from _strided_chunks(array[len(array) // 2 :])
