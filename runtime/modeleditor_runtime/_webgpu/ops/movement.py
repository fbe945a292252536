"""Operators that rearrange elements. Those that return a view cost no dispatch of their own."""

from __future__ import annotations

import itertools

import numpy as np

from ..._operators import movement, operands
from ..._operators.operands import Ints
from ..kernels import map as maps
from ..kernels.map import single
from ..kernels.padding import concatenate, pad_constant, pad_from_itself
from ..kernels.typed import typed
from ..tracing import Builder, Host, Node, Tensor, View, operator
from ..tracing.tensors import broadcast_shape


@operator("Transpose")
def transpose(b: Builder, x: View, *, perm: Ints | None = None) -> View:
    return x.transpose(perm)


@operator("Concat", since=4)
def concat(b: Builder, *parts: View, axis: int) -> Tensor:
    return concatenate(b, parts, operands.axis_index(axis, parts[0].ndim))


@operator("Split", since=2)
def split(
    b: Builder,
    x: View,
    split_input: Host | None = None,
    *,
    node: Node,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int | None = None,
) -> list[View]:
    axis, sizes = (
        operands.axis_index(axis, x.ndim),
        operands.int_list(split if split_input is None else split_input),
    )
    parts = movement.split_parts(x.shape[axis], len(node.outputs), sizes, num_outputs)
    return [x.slice(axis, part.start, part.stop - part.start) for part in parts]


@operator("Slice")
def slice_by_attributes(b: Builder, x: View, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> View:
    return x.cut(movement.slices(x.shape, starts, ends, axes))


@operator("Slice", since=10)
def slice_by_inputs(
    b: Builder, x: View, starts: Host, ends: Host, axes: Host | None = None, steps: Host | None = None
) -> View:
    return x.cut(movement.slices(x.shape, starts, ends, axes, steps))


@operator("Expand")
def expand(b: Builder, x: View, shape: Host) -> View:
    return x.broadcast_to(broadcast_shape(x.shape, tuple(operands.int_list(shape))))


@operator("Tile", since=6)
def tile(b: Builder, x: View, repeats: Host) -> View:
    counts = operands.int_vector(repeats, "repeats")
    shape, pairs = movement.tiled(x.shape, counts), zip(counts, x.shape, strict=True)
    strides = tuple(step for stride in x.strides for step in (0, stride))
    repeated = View(x.base, tuple(itertools.chain(*pairs)), strides, x.offset)
    return maps.reshape(b, repeated, shape)


def _pad(b: Builder, x: View, plan: movement.Padding, mode: str, value: View) -> View:
    x = x.cut(plan.kept)
    if mode == "constant":
        return pad_constant(b, x, plan.before, plan.shape, value)
    for axis, size in enumerate(plan.shape):
        if size != x.shape[axis]:
            x = pad_from_itself(b, x, axis, plan.before[axis], size, mode)
    return x


@operator("Pad", since=2)
def pad_by_attributes(b: Builder, x: View, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> View:
    with np.errstate(over="ignore"):
        fill = maps.filled(b, np.array(value).astype(x.dtype), ())
    return _pad(b, x, movement.padding(x.shape, pads, None, mode), mode, fill)


@operator("Pad", since=11)
def pad(
    b: Builder,
    x: View,
    pads: Host,
    value: View | None = None,
    axes: Host | None = None,
    *,
    mode: str = "constant",
) -> View:
    fill = maps.zeros(b, x.dtype, ()) if value is None or not value.size else single(value, "constant_value")
    return _pad(b, x, movement.padding(x.shape, pads, axes, mode), mode, fill)


@operator("CenterCropPad")
def center_crop_pad(b: Builder, x: View, shape: Host, *, axes: Ints | None = None) -> View:
    plan = movement.centred_padding(x.shape, operands.int_vector(shape, "shape"), axes)
    return _pad(b, x, plan, "constant", maps.zeros(b, x.dtype, ()))


@operator("DepthToSpace")
@operator("SpaceToDepth")
def move_blocks(b: Builder, x: View, *, node: Node, blocksize: int, mode: str = "DCR") -> View:
    geometry = movement.depth_to_space if node.op_type == "DepthToSpace" else movement.space_to_depth
    split, order, shape = geometry(x.shape, blocksize=blocksize, mode=mode)
    return maps.reshape(b, maps.reshape(b, x, split).transpose(order), shape)


@operator("Trilu")
def triangle(b: Builder, x: View, k: View | None = None, *, upper: int = 1) -> Tensor:
    operands.require_rank(x, "input", 2)
    diagonal = maps.zeros(b, np.dtype(np.int64), ()) if k is None else single(k, "k")
    formula = f"select(x_type(), x, i32(distance) {'>=' if upper else '<='} index_i64(k))"
    return maps.elementwise(
        b, formula, x.dtype, {"x": x, "k": diagonal}, ramps={"distance": maps.Ramp([-1, 1])}
    )


@operator("ReverseSequence")
def reverse_sequence(
    b: Builder, x: View, lengths: View, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    operands.require_rank(x, "input", 2)
    operands.require_one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    operands.require_shape(lengths, "sequence_lens", [x.shape[batch_axis]])
    return maps.elementwise(
        b,
        "load_x(line + select(time, count - 1u - time, time < count) * u.stride)",
        x.dtype,
        {"given": maps.on_axis(b, lengths, batch_axis, x.ndim)},
        {"stride": x.strides[time_axis], "steps": x.shape[time_axis]},
        shape=x.shape,
        statements=typed("let count = checked_position(index_T(given), u.steps + 1u);", lengths.dtype),
        tables={"x": x.base},
        ramps={"line": maps.line_start(x, time_axis), "time": maps.coordinate(time_axis, x.ndim)},
        fault=f"sequence_lens must lie between 0 and {x.shape[time_axis]}",
    )
