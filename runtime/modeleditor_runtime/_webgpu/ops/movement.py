"""Operators that rearrange elements. Those that return a view cost no dispatch of their own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..builder import Builder
from ..kernels import map as maps
from ..registry import operator
from ..tensors import Host, Tensor, View, normalize_axis


@operator("Identity")
def identity(b: Builder, x: View) -> View:
    return x


@operator("Reshape", since=5)
def reshape(b: Builder, x: View, shape: Host, *, allowzero: int = 0) -> View:
    sizes = [x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(shape.tolist())]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return maps.reshape(b, x, sizes)


@operator("Transpose")
def transpose(b: Builder, x: View, *, perm: Sequence[int] | None = None) -> View:
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


@operator("Concat", since=4)
def concat(b: Builder, *parts: View, axis: int) -> Tensor:
    axis = normalize_axis(axis, parts[0].ndim)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    if any(part.shape != (*before, *part.shape[axis : axis + 1], *after) for part in parts):
        raise ValueError(f"the shapes differ off axis {axis}")
    result = b.empty(parts[0].dtype, [*before, sum(part.shape[axis] for part in parts), *after])
    start = 0
    for part in parts:
        maps.copy_into(b, result.view().slice(axis, start, part.shape[axis]), part)
        start += part.shape[axis]
    return result


@operator("Gather")
def gather(b: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    y = b.empty(x.dtype, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])
    inner = math.prod(x.shape[axis + 1 :])
    width = 4 if inner % 4 == 0 and x.element.words == 1 else 1
    b.dispatch(
        "gather",
        {"x": x, "indices": indices},
        {"y": y},
        {"length": x.shape[axis], "picks": indices.size, "inner": inner},
        threads=y.size // width,
        vec4=("x", "y") if width == 4 else (),
        fault=f"an index is out of range for an axis of size {x.shape[axis]}",
        width=width,
    )
    return y
