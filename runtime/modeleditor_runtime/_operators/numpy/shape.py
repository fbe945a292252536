"""Operators that read or change a shape and leave the elements in order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..kernels import operator
from ..operands import Array, Ints, axis_indices, int_list


@operator("Identity")
def identity(value: Any) -> Any:
    return value


@operator("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)


@operator("Reshape", since=5)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = shape.tolist()
    if shape.ndim != 1 or (sizes and min(sizes) < -1):
        raise ValueError(f"the new shape must be a list of sizes, with at most one -1, not {sizes}")
    if not allowzero and 0 in sizes:
        if 0 in sizes[x.ndim :]:
            raise ValueError(f"the new shape {sizes} copies an axis that the input does not have")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


def as_matrix(x: Array, axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of bounds for rank {x.ndim}")
    return as_matrix(x, axis)


@operator("Squeeze")
def squeeze_by_attribute(x: Array, *, axes: Ints = ()) -> Array:
    return x.squeeze(axis_indices(axes, x.ndim) or None)


@operator("Squeeze", since=13)
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None else axis_indices(axes, x.ndim))


@operator("Unsqueeze")
def unsqueeze_by_attribute(x: Array, *, axes: Ints) -> Array:
    sizes = list(x.shape)
    for axis in sorted(axis_indices(axes, x.ndim + len(axes))):
        sizes.insert(axis, 1)
    return x.reshape(sizes)


@operator("Unsqueeze", since=13)
def unsqueeze(x: Array, axes: Array) -> Array:
    return unsqueeze_by_attribute(x, axes=int_list(axes))
