"""Operators that copy elements to places that follow from shapes and attributes."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from modeleditor.internal import onnx_slice

from ..._interface.node import Node
from ..kernels import operator
from ..operands import (
    Array,
    Ints,
    along,
    axis_index,
    axis_indices,
    choose,
    int_list,
    on_axis,
    require_one_of,
    require_rank,
    require_shape,
    scalar,
    zeros,
)  # fmt: skip


@operator("Transpose")
def transpose(x: Array, *, perm: Ints | None = None) -> Array:
    return x.transpose(perm)


@operator("Concat", since=4)
def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@functools.lru_cache(maxsize=256)
def _part_subscripts(sizes: tuple[int, ...], axis: int, length: int) -> list[tuple[Any, ...]]:
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ValueError(f"parts of sizes {list(sizes)} do not make up an axis of size {length}")
    return [along(axis, slice(*ends)) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def split_into(x: Array, sizes: Ints, axis: int) -> tuple[Array, ...]:
    return tuple(map(x.__getitem__, _part_subscripts(tuple(sizes), axis, x.shape[axis])))


@operator("Split", since=2)
def split_by_attribute(x: Array, *, node: Node, axis: int = 0, split: Ints = ()) -> tuple[Array, ...]:
    axis, count = axis_index(axis, x.ndim), len(node.outputs)
    if split and len(split) != count:
        raise ValueError(f"split lists {len(split)} sizes for {count} outputs")
    return split_into(x, split or [x.shape[axis] // count] * count, axis)


@operator("Split", since=13)
def split(
    x: Array, sizes: Array | None = None, *, node: Node, axis: int = 0, num_outputs: int | None = None
) -> tuple[Array, ...]:
    if num_outputs is None:
        return split_by_attribute(x, node=node, axis=axis, split=() if sizes is None else int_list(sizes))
    if sizes is not None or num_outputs < 1:
        raise ValueError("num_outputs must be positive, and excludes the split input")
    length = x.shape[axis_index(axis, x.ndim)]
    part = -(-length // num_outputs)
    uneven = [min(part, max(length - index * part, 0)) for index in range(num_outputs)]
    return split_into(x, uneven, axis_index(axis, x.ndim))


def _slice(x: Array, starts: Ints, ends: Ints, axes: Ints | None, steps: Ints | None) -> Array:
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps must have one length")
    subscript: list[Any] = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axis_indices(axes, x.ndim), starts, ends, steps, strict=True):
        subscript[axis] = onnx_slice(x.shape[axis], start, end, step)
    return x[(*subscript, ...)]


@operator("Slice")
def slice_by_attributes(x: Array, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Array:
    return _slice(x, starts, ends, axes, None)


@operator("Slice", since=10)
def slice_by_inputs(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    return _slice(
        x,
        int_list(starts),
        int_list(ends),
        None if axes is None else int_list(axes),
        None if steps is None else int_list(steps),
    )


@operator("Expand")
def expand(x: Array, shape: Array) -> Array:
    full = np.broadcast_shapes(x.shape, tuple(int_list(shape)))
    return x if full == x.shape else np.broadcast_to(x, full)


@operator("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    require_shape(repeats, "repeats", [x.ndim])
    counts = int_list(repeats)
    # NumPy would repeat the other axes before it came to the empty one.
    if min(counts, default=1) == 0:
        return np.empty([size * count for size, count in zip(x.shape, counts, strict=True)], x.dtype)
    return np.tile(x, counts)


def pad_constant(x: Array, before: Ints, after: Ints, value: object = None) -> Array:
    """Pad every axis by amounts that are not negative."""
    if not any(before) and not any(after):
        return x
    shape = [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)]
    result = zeros(shape, x.dtype) if value is None else np.full(shape, value, x.dtype)
    result[tuple(slice(start, start + size) for start, size in zip(before, x.shape, strict=True))] = x
    return result


def _pad(x: Array, pads: Ints, axes: Ints, mode: str, value: object) -> Array:
    require_one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    if len(pads) != 2 * len(axes):
        raise ValueError(f"pads has {len(pads)} entries, but {len(axes)} axes need {2 * len(axes)}")
    before, after = [0] * x.ndim, [0] * x.ndim
    for axis, start, end in zip(axes, pads, pads[len(axes) :], strict=False):
        size = x.shape[axis] + start + end
        if size < 0:
            raise ValueError(f"pads {start} and {end} remove more than the {x.shape[axis]} of axis {axis}")
        # Negative pads crop first.
        x = x[along(axis, slice(max(-start, 0), max(x.shape[axis] + min(end, 0), 0)))]
        before[axis] = min(max(start, 0), size)
        after[axis] = size - before[axis] - x.shape[axis]
    if mode == "constant" or not any(before + after):
        return pad_constant(x, before, after, value)
    for axis in axes:
        if before[axis] or after[axis]:
            if x.shape[axis] == 0:
                raise ValueError(f"axis {axis} is empty, so mode {mode!r} has nothing to pad it with")
            x = x.take(np.pad(np.arange(x.shape[axis]), (before[axis], after[axis]), mode), axis)  # type: ignore[call-overload]
    return x


@operator("Pad", since=2)
def pad_by_attributes(x: Array, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Array:
    return _pad(x, pads, range(x.ndim), mode, value)


@operator("Pad", since=11)
def pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: str = "constant"
) -> Array:
    listed = range(x.ndim) if axes is None else axis_indices(axes, x.ndim)
    return _pad(
        x, int_list(pads), listed, mode, None if value is None or not value.size else value.reshape(())
    )


@operator("CenterCropPad")
def center_crop_pad(x: Array, shape: Array, *, axes: Ints | None = None) -> Array:
    listed = range(x.ndim) if axes is None else axis_indices(axes, x.ndim)
    require_shape(shape, "shape", [len(listed)])
    growth = [size - x.shape[axis] for axis, size in zip(listed, int_list(shape), strict=True)]
    before = [math.trunc(amount / 2) for amount in growth]
    after = [amount - start for amount, start in zip(growth, before, strict=True)]
    return _pad(x, before + after, listed, "constant", None)


@operator("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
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
    blocks = x.reshape(batch, *parts, height, width).transpose(order)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    require_rank(x, "input", 4, 4)
    batch, channels, height, width = x.shape
    if blocksize < 1 or height % blocksize or width % blocksize:
        raise ValueError(f"{height} by {width} does not divide into blocks of {blocksize} by {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize).transpose(order)
    return blocks.reshape(batch, channels * blocksize**2, rows, columns)


@operator("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    require_rank(x, "input", 2)
    diagonal = 0 if k is None else scalar(k, "k")
    offsets = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(offsets >= diagonal if upper else offsets <= diagonal, x, zeros((), x.dtype))


@operator("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    require_rank(x, "input", 2)
    require_one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    require_shape(lengths, "sequence_lens", [x.shape[batch_axis]])
    if ((lengths < 0) | (lengths > x.shape[time_axis])).any():
        raise ValueError(f"sequence_lens must lie between 0 and {x.shape[time_axis]}")
    times = on_axis(np.arange(x.shape[time_axis]), time_axis, x.ndim)
    lengths = on_axis(lengths, batch_axis, x.ndim)
    return np.take_along_axis(x, np.where(times < lengths, lengths - 1 - times, times), time_axis)
