"""The types that users write and read."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from modeleditor._errors import ModelError
from modeleditor._graph.specs import Dim, Dims, Spec, as_data_type

ShapeLike = Iterable[Dim] | None


def as_dim(dim: Any) -> Dim:
    if dim is None or (isinstance(dim, str) and dim):
        return dim
    if isinstance(dim, int | np.integer) and not isinstance(dim, bool) and -1 <= dim < 2**63:
        return None if dim == -1 else int(dim)
    raise ModelError(f"{dim!r} is not a dimension: use a size, a name, or None for an unknown size")


def as_dims(shape: ShapeLike) -> Dims | None:
    if shape is None:
        return None
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise ModelError(f"A shape is a list of dimensions, such as ['batch', 4]; got {shape!r}")
    return tuple(as_dim(dim) for dim in shape)


@dataclasses.dataclass(frozen=True, init=False)
class _ArrayType:
    dtype: np.dtype
    shape: Dims | None

    def __init__(self, dtype: Any, shape: ShapeLike = None) -> None:
        object.__setattr__(self, "dtype", as_data_type(dtype).numpy())
        object.__setattr__(self, "shape", as_dims(shape))


class TensorType(_ArrayType):
    """A dense tensor. A dimension is a size, a name or None; no shape means that the rank is unknown."""


class SparseTensorType(_ArrayType):
    """A sparse tensor, with the shape of its dense form."""


@dataclasses.dataclass(frozen=True)
class SequenceType:
    """A list of values of one type."""

    element: Type


@dataclasses.dataclass(frozen=True)
class OptionalType:
    """A value that may be absent."""

    element: Type


@dataclasses.dataclass(frozen=True, init=False)
class MapType:
    """A dictionary with integer or string keys."""

    key: np.dtype
    value: Type

    def __init__(self, key: Any, value: Type) -> None:
        dtype = as_data_type(key).numpy()
        if dtype.kind not in "iuO":
            raise ModelError(f"A map's keys are integers or strings, not {dtype}")
        object.__setattr__(self, "key", dtype)
        object.__setattr__(self, "value", value)


Type = TensorType | SparseTensorType | SequenceType | OptionalType | MapType


def to_spec(type_: Any, shape: ShapeLike = None) -> Spec:
    """Read either a whole type, or an element type and a shape."""
    if not isinstance(type_, Type):
        return Spec(as_data_type(type_), as_dims(shape))
    if shape is not None:
        raise ModelError(f"{type_} is a whole type, so it takes no separate shape")
    if isinstance(type_, MapType):
        return Spec(("map", as_data_type(type_.key), to_spec(type_.value)))
    if isinstance(type_, SequenceType | OptionalType):
        inner = to_spec(type_.element)
        return Spec(("seq" if isinstance(type_, SequenceType) else "optional", inner.kind), inner.dims)
    dtype = as_data_type(type_.dtype)
    return Spec(dtype if isinstance(type_, TensorType) else ("sparse_tensor", dtype), type_.shape)


def from_spec(spec: Spec) -> Any:
    match spec.kind:
        case None | ("opaque", *_):
            return None
        case ("seq", inner):
            return SequenceType(from_spec(Spec(inner, spec.dims)))
        case ("optional", inner):
            return OptionalType(from_spec(Spec(inner, spec.dims)))
        case ("sparse_tensor", dtype):
            return SparseTensorType(dtype, spec.dims)
        case ("map", key, value):
            return MapType(key, from_spec(value))
    return TensorType(spec.kind, spec.dims)
