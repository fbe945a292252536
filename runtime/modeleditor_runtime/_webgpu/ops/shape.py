"""Operators that change a shape and leave the elements in order. They cost no dispatch."""

from __future__ import annotations

import math

from ..kernels import map as maps
from ..kernels.checks import Ints, distinct_axes, listed
from ..tracing.builder import Builder
from ..tracing.registry import operator
from ..tracing.tensors import Host, View


@operator("Identity")
def identity(b: Builder, x: View) -> View:
    return x


@operator("Reshape", since=5)
def reshape(b: Builder, x: View, shape: Host, *, allowzero: int = 0) -> View:
    sizes = listed(shape)
    if shape.ndim != 1 or (not allowzero and 0 in sizes[x.ndim :]):
        raise ValueError(f"{shape.tolist()} is not a new shape for this input")
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)]
    if sizes.count(-1) == 1 and 0 not in sizes and x.size % math.prod(sizes) == 0:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return maps.reshape(b, x, sizes)


@operator("Flatten")
def flatten(b: Builder, x: View, *, axis: int = 1) -> View:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range for rank {x.ndim}")
    return maps.reshape(b, x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Squeeze")
def squeeze(b: Builder, x: View, axes_input: Host | None = None, *, axes: Ints = ()) -> View:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = distinct_axes(axes or ones if axes_input is None else axes_input, x.ndim)
    if not set(dropped) <= set(ones):
        raise ValueError(f"the axes {dropped} are not all of size 1")
    return maps.reshape(b, x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(b: Builder, x: View, axes_input: Host | None = None, *, axes: Ints = ()) -> View:
    added, sizes = listed(axes if axes_input is None else axes_input), list(x.shape)
    for axis in sorted(distinct_axes(added, x.ndim + len(added))):
        sizes.insert(axis, 1)
    return maps.reshape(b, x, sizes)
