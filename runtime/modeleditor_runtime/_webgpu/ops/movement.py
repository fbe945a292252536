"""Operators that rearrange elements. Those that return a view cost no dispatch of their own."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ..._interface.node import Node
from ..kernels import map as maps
from ..kernels.checks import (
    Ints,
    choose,
    distinct_axes,
    listed,
    require_one_of,
    require_rank,
    require_shape,
    single,
)
from ..kernels.padding import concatenate, pad_constant, pad_from_itself
from ..kernels.typed import typed
from ..tracing.builder import Builder, ceil_div
from ..tracing.registry import operator
from ..tracing.tensors import Host, Tensor, View, broadcast_shape, normalize_axis


@operator("Transpose")
def transpose(b: Builder, x: View, *, perm: Ints | None = None) -> View:
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


@operator("Concat", since=4)
def concat(b: Builder, *parts: View, axis: int) -> Tensor:
    return concatenate(b, parts, normalize_axis(axis, parts[0].ndim))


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
    axis, count = normalize_axis(axis, x.ndim), len(node.outputs)
    length = x.shape[axis]
    if num_outputs is None:
        sizes = listed(split if split_input is None else split_input) or [length // count] * count
    elif split_input is not None or num_outputs < 1:
        raise ValueError("num_outputs must be positive, and excludes the split input")
    else:
        count, part = num_outputs, ceil_div(length, num_outputs)
        sizes = [min(part, max(length - index * part, 0)) for index in range(count)]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise ValueError(f"sizes {sizes} do not cut an axis of size {length} into {count} parts")
    starts = itertools.accumulate(sizes, initial=0)
    return [x.slice(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@operator("Slice")
def slice_by_attributes(b: Builder, x: View, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> View:
    return slice_by_inputs(b, x, np.array(starts), np.array(ends), None if axes is None else np.array(axes))


@operator("Slice", since=10)
def slice_by_inputs(
    b: Builder, x: View, starts: Host, ends: Host, axes: Host | None = None, steps: Host | None = None
) -> View:
    chosen = distinct_axes(range(starts.size) if axes is None else axes, x.ndim)
    strides = [1] * starts.size if steps is None else listed(steps)
    if not starts.size == ends.size == len(chosen) == len(strides):
        raise ValueError("starts, ends, axes and steps must have one length")
    for axis, start, end, step in zip(chosen, listed(starts), listed(ends), strides, strict=True):
        # Stepping backwards, ONNX clamps the start to the first element, where Python selects nothing.
        picked = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        x = x.slice(axis, picked.start if picked else 0, len(picked), step if len(picked) > 1 else 1)
    return x


@operator("Expand")
def expand(b: Builder, x: View, shape: Host) -> View:
    return x.broadcast_to(broadcast_shape(x.shape, tuple(listed(shape))))


@operator("Tile", since=6)
def tile(b: Builder, x: View, repeats: Host) -> View:
    require_shape(repeats, "repeats", [x.ndim])
    pairs = list(zip(listed(repeats), x.shape, strict=True))
    if (repeats < 0).any():
        raise ValueError(f"repeats must not be negative: {listed(repeats)}")
    strides = tuple(step for stride in x.strides for step in (0, stride))
    repeated = View(x.base, tuple(itertools.chain(*pairs)), strides, x.offset)
    return maps.reshape(b, repeated, [count * size for count, size in pairs])


def _pad(b: Builder, x: View, pads: Ints, axes: Ints, mode: str, value: View) -> View:
    require_one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    if len(pads) != 2 * len(axes):
        raise ValueError(f"pads has {len(pads)} entries, but {len(axes)} axes need {2 * len(axes)}")
    before, shape = [0] * x.ndim, list(x.shape)
    for axis, start, end in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] += start + end
        if shape[axis] < 0:
            raise ValueError(f"pads {start} and {end} remove more than the {x.shape[axis]} of axis {axis}")
        # Negative pads crop first.
        kept = range(x.shape[axis])[max(-start, 0) : max(x.shape[axis] + min(end, 0), 0)]
        x, before[axis] = x.slice(axis, kept.start, len(kept)), min(max(start, 0), shape[axis])
    if mode == "constant":
        return pad_constant(b, x, before, shape, value)
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            x = pad_from_itself(b, x, axis, before[axis], size - before[axis] - x.shape[axis], mode)
    return x


@operator("Pad", since=2)
def pad_by_attributes(b: Builder, x: View, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> View:
    with np.errstate(over="ignore"):
        return _pad(b, x, pads, range(x.ndim), mode, maps.filled(b, np.array(value).astype(x.dtype), ()))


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
    return _pad(
        b, x, listed(pads), distinct_axes(range(x.ndim) if axes is None else axes, x.ndim), mode, fill
    )


@operator("CenterCropPad")
def center_crop_pad(b: Builder, x: View, shape: Host, *, axes: Ints | None = None) -> View:
    chosen = distinct_axes(range(x.ndim) if axes is None else axes, x.ndim)
    require_shape(shape, "shape", [len(chosen)])
    growth = [size - x.shape[axis] for axis, size in zip(chosen, listed(shape), strict=True)]
    before = [math.trunc(amount / 2) for amount in growth]
    after = [amount - start for amount, start in zip(growth, before, strict=True)]
    return _pad(b, x, before + after, chosen, "constant", maps.zeros(b, x.dtype, ()))


@operator("DepthToSpace")
def depth_to_space(b: Builder, x: View, *, blocksize: int, mode: str = "DCR") -> View:
    require_rank(x, "input", 4, 4)
    batch, channels, height, width = x.shape
    if blocksize < 1 or channels % blocksize**2:
        raise ValueError(f"{channels} channels do not divide into blocks of {blocksize} by {blocksize}")
    depth = channels // blocksize**2
    layouts = {
        "DCR": ((blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = choose("mode", mode, layouts)
    blocks = maps.reshape(b, x, [batch, *parts, height, width]).transpose(order)
    return maps.reshape(b, blocks, [batch, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth")
def space_to_depth(b: Builder, x: View, *, blocksize: int, mode: str = "DCR") -> View:
    require_rank(x, "input", 4, 4)
    batch, channels, height, width = x.shape
    if blocksize < 1 or height % blocksize or width % blocksize:
        raise ValueError(f"{height} by {width} does not divide into blocks of {blocksize} by {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = maps.reshape(b, x, [batch, channels, rows, blocksize, columns, blocksize]).transpose(order)
    return maps.reshape(b, blocks, [batch, channels * blocksize**2, rows, columns])


@operator("Trilu")
def triangle(b: Builder, x: View, k: View | None = None, *, upper: int = 1) -> Tensor:
    require_rank(x, "input", 2)
    diagonal = maps.zeros(b, np.dtype(np.int64), ()) if k is None else single(k, "k")
    formula = f"select(x_type(), x, i32(distance) {'>=' if upper else '<='} index_i64(k))"
    return maps.elementwise(
        b, formula, x.dtype, {"x": x, "k": diagonal}, ramps={"distance": maps.Ramp([-1, 1])}
    )


@operator("ReverseSequence")
def reverse_sequence(
    b: Builder, x: View, lengths: View, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require_rank(x, "input", 2)
    require_one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    require_shape(lengths, "sequence_lens", [x.shape[batch_axis]])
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
