"""`SparseTensor`: coordinates or compressed rows over the caller's arrays. Runs read it as a dense tensor."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._errors import InvalidArgument
from ..._graph.lowering import is_text, onnx_type_of
from ..._refusals import refused
from .devices import OrtDevice
from .host_memory import shape_of
from .locations import CPU


class OrtSparseFormat(enum.IntEnum):
    ORT_SPARSE_UNDEFINED = 0
    ORT_SPARSE_COO = 1
    ORT_SPARSE_CSRC = 2
    ORT_SPARSE_BLOCK_SPARSE = 4


@dataclass(frozen=True, eq=False)
class SparseCooView:
    _indices: np.ndarray

    def indices(self) -> np.ndarray:
        return self._indices

    def _positions(self, count: int, shape: tuple[int, ...]) -> np.ndarray:
        indices = self._indices
        if indices.shape not in ((count,), (count, len(shape))):
            raise ValueError(f"{count} values cannot have indices of shape {list(indices.shape)}")
        if indices.ndim == 1:
            return np.ravel_multi_index((indices,), (math.prod(shape),))
        return np.ravel_multi_index(tuple(indices.T), shape)


@dataclass(frozen=True, eq=False)
class SparseCsrView:
    _inner: np.ndarray
    _outer: np.ndarray

    def inner(self) -> np.ndarray:
        return self._inner

    def outer(self) -> np.ndarray:
        return self._outer

    def _positions(self, count: int, shape: tuple[int, ...]) -> np.ndarray:
        inner, outer = self._inner, self._outer
        if len(shape) != 2 or inner.shape != (count,):
            raise ValueError("compressed rows need a matrix, and an inner index for each value")
        if not (count or outer.size):
            return inner
        if outer.shape != (shape[0] + 1,) or outer[0] or outer[-1] != count or (np.diff(outer) < 0).any():
            raise ValueError(f"the outer indices must be {shape[0] + 1} offsets that rise from 0 to {count}")
        return np.ravel_multi_index((np.repeat(np.arange(shape[0]), np.diff(outer)), inner), shape)


class SparseTensor:
    to_cuda = refused("to_cuda")

    def __init__(
        self, shape: Sequence[int], values: np.ndarray, view: SparseCooView | SparseCsrView, device: OrtDevice
    ) -> None:
        if device._place.device_type != CPU:
            raise InvalidArgument(f"a sparse tensor lives on the CPU, not on a {device._place.device_type}")
        self.shape, self._values, self._view = shape_of(shape), np.asarray(values), view
        if is_text(self._values.dtype):
            self._values = self._values.astype(object)
        self.dtype = self._values.dtype
        onnx_type_of(self.dtype)
        self._positions()

    @classmethod
    def sparse_coo_from_numpy(
        cls, dense_shape: Any, values: np.ndarray, coo_indices: np.ndarray, ort_device: OrtDevice
    ) -> Self:
        """Each value has a position in the flattened tensor, or a row of coordinates."""
        return cls(dense_shape, values, SparseCooView(_indices(coo_indices)), ort_device)

    @classmethod
    def sparse_csr_from_numpy(
        cls,
        dense_shape: Any,
        values: np.ndarray,
        inner_indices: np.ndarray,
        outer_indices: np.ndarray,
        ort_device: OrtDevice,
    ) -> Self:
        view = SparseCsrView(_indices(inner_indices), _indices(outer_indices))
        return cls(dense_shape, values, view, ort_device)

    def _positions(self) -> np.ndarray:
        try:
            return self._view._positions(self._values.size, self.shape)
        except ValueError as error:
            raise InvalidArgument(f"the indices do not fit a sparse {list(self.shape)}: {error}") from None

    def _dense(self) -> np.ndarray:
        """Values with the same index add up."""
        dense = np.full(self.shape, "", object) if is_text(self.dtype) else np.zeros(self.shape, self.dtype)
        np.add.at(dense.reshape(-1), self._positions(), self._values.reshape(-1))
        return dense

    def values(self) -> np.ndarray:
        return self._values

    def format(self) -> OrtSparseFormat:
        is_coo = isinstance(self._view, SparseCooView)
        return OrtSparseFormat.ORT_SPARSE_COO if is_coo else OrtSparseFormat.ORT_SPARSE_CSRC

    def as_coo_view(self) -> SparseCooView:
        return self._view_as(OrtSparseFormat.ORT_SPARSE_COO)

    def as_csrc_view(self) -> SparseCsrView:
        return self._view_as(OrtSparseFormat.ORT_SPARSE_CSRC)

    def as_blocksparse_view(self) -> Any:
        return self._view_as(OrtSparseFormat.ORT_SPARSE_BLOCK_SPARSE)

    def _view_as(self, wanted: OrtSparseFormat) -> Any:
        if self.format() != wanted:
            raise InvalidArgument(f"the sparse tensor's format is {self.format().name}, not {wanted.name}")
        return self._view

    def dense_shape(self) -> list[int]:
        return list(self.shape)

    def data_type(self) -> str:
        return f"sparse_tensor({onnx_type_of(self.dtype).name.lower()})"

    def device_name(self) -> str:
        return CPU


def _indices(given: Any) -> np.ndarray:
    indices = np.asarray(given)
    if indices.size and indices.dtype.kind not in "iu":
        raise InvalidArgument(f"a sparse tensor's indices are integers, not {indices.dtype}")
    return indices.astype(np.int64, copy=False)
