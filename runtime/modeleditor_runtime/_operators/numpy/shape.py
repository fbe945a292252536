"""Operators that read or change a shape and leave the elements in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..kernels import operator
from ..movement import flattened, reshaped, squeezed, unsqueezed
from ..operands import Array, Ints, int_list, int_vector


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
    return x.reshape(reshaped(x.shape, int_vector(shape, "shape"), allowzero))


@operator("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(flattened(x.shape, axis))


@operator("Squeeze")
def squeeze_by_attribute(x: Array, *, axes: Ints = ()) -> Array:
    return x.reshape(squeezed(x.shape, tuple(axes) or None))


@operator("Squeeze", since=13)
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze() if axes is None else x.reshape(squeezed(x.shape, tuple(int_list(axes))))


@operator("Unsqueeze")
def unsqueeze_by_attribute(x: Array, *, axes: Ints) -> Array:
    return x.reshape(unsqueezed(x.shape, tuple(axes)))


@operator("Unsqueeze", since=13)
def unsqueeze(x: Array, axes: Array) -> Array:
    return unsqueeze_by_attribute(x, axes=int_list(axes))
