"""Operators that read or write at positions given by a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._operators.operands import axis_index, require_rank, require_shape, scalar_count, with_axis
from ..._operators.requirements import cache_axis, element_axis, indexed_depth
from ..kernels import map as maps
from ..kernels.indexed import nonzero_positions, out_of_range, scatter_rows, take
from ..kernels.map import Ramp, coordinate, elementwise, line_start
from ..kernels.typed import typed
from ..shaders.elements import F32_PAIR, F64, I64, REALS, U32
from ..tracing import Builder, Host, Node, Tensor, View, operator
from ..tracing.tensors import row_major_strides


@operator("Gather")
def gather(b: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return take(b, x, indices, axis_index(axis, x.ndim))


def _along_axis(b: Builder, x: View, indices: View, axis: int, *, load: bool) -> Tensor:
    """For each index, the element of `x` that it names, or only that element's place in `x.base`."""
    axis = element_axis(x, indices, axis)
    place = typed("line + checked_index(index_T(given), u.length) * u.stride", indices.dtype)
    return elementwise(
        b,
        f"load_x({place})" if load else place,
        x.dtype if load else U32,
        {"given": indices},
        {"length": x.shape[axis], "stride": x.strides[axis]},
        tables={"x": x.base} if load else {},
        ramps={"line": line_start(x, axis)},
        fault=out_of_range(x.shape[axis]),
    )


@operator("GatherElements")
def gather_elements(b: Builder, x: View, indices: View, *, axis: int = 0) -> Tensor:
    return _along_axis(b, x, indices, axis, load=True)


def _row_numbers(b: Builder, indices: View, sizes: Sequence[int], batch_dims: int = 0) -> Tensor:
    """Row-major numbers for the coordinates in the last axis. Each batch has rows of its own."""
    shape = indices.shape[:-1]
    batch_strides = row_major_strides([*shape[:batch_dims], math.prod(sizes)])[:-1]
    number = "0u"
    for axis in range(len(sizes)):
        given = typed(f"index_T(load_indices(line + {axis}u * u.stride))", indices.dtype)
        number = f"({number}) * u.extents_{axis} + checked_index({given}, u.extents_{axis})"
    return elementwise(
        b,
        f"batch + {number}",
        U32,
        {},
        {"extents": sizes, "stride": indices.strides[-1]},
        shape=shape,
        tables={"indices": indices.base},
        ramps={
            "line": Ramp(indices.strides[:-1], indices.offset),
            "batch": Ramp([*batch_strides, *[0] * (len(shape) - batch_dims)]),
        },
        fault=f"an index is out of range for axes of sizes {list(sizes)}",
    )


@operator("GatherND")
def gather_nd(b: Builder, x: Tensor, indices: View, *, batch_dims: int = 0) -> Tensor:
    depth = indexed_depth(x, indices, batch_dims)
    rows = _row_numbers(b, indices, x.shape[batch_dims:depth], batch_dims)
    return take(b, x.reshape([math.prod(x.shape[:depth]), *x.shape[depth:]]), rows, 0)


def _arithmetic_without_a_type(node: Node) -> str | None:
    reduction, data = node.attributes.get("reduction", "none"), node.input_types[0]
    supported = {F64: ("none", "max", "min"), F32_PAIR: ("none",)}
    if data is not None and data.dtype in supported and reduction not in supported[data.dtype]:
        return f"reduction {reduction!r} is not supported for type {data.dtype}"
    return None


@operator("Scatter")
@operator("ScatterElements", declines=_arithmetic_without_a_type)
def scatter_elements(
    b: Builder, x: Tensor, indices: View, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    require_shape(updates, "updates", indices.shape)
    places = _along_axis(b, x.view(), indices, axis, load=False)
    return scatter_rows(b, x.reshape([x.size, 1]), places, updates, reduction).reshape(x.shape)


@operator("ScatterND", declines=_arithmetic_without_a_type)
def scatter_nd(b: Builder, x: Tensor, indices: View, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth = indexed_depth(x, indices, updates=updates)
    matrix = x.reshape([math.prod(x.shape[:depth]), math.prod(x.shape[depth:])])
    return scatter_rows(b, matrix, _row_numbers(b, indices, x.shape[:depth]), updates, reduction).reshape(
        x.shape
    )


@operator("TensorScatter")
def tensor_scatter(
    b: Builder, cache: View, update: View, starts: View | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = cache_axis(cache, update, starts, axis, mode)
    capacity, length = cache.shape[axis], update.shape[axis]
    starts = maps.zeros(b, I64, cache.shape[:1]) if starts is None else starts
    if not update.size:
        return maps.dense(b, cache)
    wrapped = "(rem_i64(x, vec2(u.capacity, 0u)).x + u.capacity) % u.capacity"
    first = elementwise(
        b,
        wrapped if mode == "circular" else "checked_position(index_i64(x), u.capacity - u.length + 1u)",
        U32,
        {"x": starts},
        {"capacity": capacity, "length": length},
        fault=f"write_indices put the update outside a cache of length {capacity}",
    )
    return elementwise(
        b,
        "select(old, load_update(line + min(time, u.length - 1u) * u.stride), time < u.length)",
        cache.dtype,
        {"old": cache, "start": maps.on_axis(b, first, 0, cache.ndim)},
        {"capacity": capacity, "length": length, "stride": update.strides[axis]},
        statements="let time = slot - start + select(0u, u.capacity, slot < start);",
        tables={"update": update.base},
        ramps={"line": line_start(update, axis), "slot": coordinate(axis, cache.ndim)},
    )


@operator("Compress", reads_back=True)
def compress(b: Builder, x: Tensor, condition: View, *, axis: int | None = None) -> Tensor:
    require_rank(condition, "condition", 1, 1)
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, axis_index(axis, x.ndim))
    return take(b, x, nonzero_positions(b, condition), axis)


@operator("NonZero", types=REALS, reads_back=True)
def non_zero(b: Builder, x: Tensor) -> Tensor:
    positions = nonzero_positions(b, x)
    y = b.empty(I64, [x.ndim, positions.size])
    for axis, (size, stride) in enumerate(zip(x.shape, row_major_strides(x.shape), strict=True)):
        uniforms = {"stride": stride, "size": size}
        maps.map_into(
            b, y.view().slice(0, axis, 1), "vec2(x / u.stride % u.size, 0u)", {"x": positions}, uniforms
        )
    return y


@operator("OneHot")
def one_hot(b: Builder, indices: View, depth: Host, values: Tensor, *, node: Node, axis: int = -1) -> Tensor:
    classes, axis = scalar_count(depth, "depth"), axis_index(axis, indices.ndim + 1)
    require_shape(values, "values", [2])
    given = typed("index_T(given)", indices.dtype)
    if node.version >= 11:
        given = f"from_end_if_negative({given}, u.classes)"
    column = maps.reshape(b, indices, [*indices.shape[:axis], 1, *indices.shape[axis:]])
    return elementwise(
        b,
        f"load_values(u32({given} == i32(label)))",
        values.dtype,
        {"given": column},
        {"classes": classes},
        shape=with_axis(column.shape, axis, classes),
        tables={"values": values},
        ramps={"label": coordinate(axis, column.ndim)},
    )
