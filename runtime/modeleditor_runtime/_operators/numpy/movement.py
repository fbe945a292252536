"""Operators that copy elements to places that follow from shapes and attributes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..._interface.node import Node
from .. import movement, operands
from ..kernels import operator
from ..operands import Array, Ints, Sizes


@operator("Transpose")
def transpose(x: Array, *, perm: Sizes | None = None) -> Array:
    return x.transpose(movement.permutation(x.ndim, perm))


@operator("Concat", since=4)
def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@functools.lru_cache(maxsize=256)
def _part_subscripts(shape: Sizes, axis: int, *cut: Any) -> list[tuple[Any, ...]]:
    axis = operands.axis_index(axis, len(shape))
    return [operands.along(axis, part) for part in movement.split_parts(shape[axis], *cut)]


def split_into(
    x: Array, axis: int, count: int, sizes: Sizes, num_outputs: int | None = None
) -> tuple[Array, ...]:
    return tuple(map(x.__getitem__, _part_subscripts(x.shape, axis, count, sizes, num_outputs)))


@operator("Split", since=2)
def split_by_attribute(x: Array, *, node: Node, axis: int = 0, split: Sizes = ()) -> tuple[Array, ...]:
    return split_into(x, axis, len(node.outputs), split)


@operator("Split", since=13)
def split(
    x: Array, sizes: Array | None = None, *, node: Node, axis: int = 0, num_outputs: int | None = None
) -> tuple[Array, ...]:
    return split_into(
        x, axis, len(node.outputs), () if sizes is None else tuple(operands.int_list(sizes)), num_outputs
    )


def _cut(x: Array, parts: list[Any]) -> Array:
    return x[(*parts, ...)]


@operator("Slice")
def slice_by_attributes(x: Array, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Array:
    return _cut(x, movement.slices(x.shape, starts, ends, axes))


@operator("Slice", since=10)
def slice_by_inputs(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    return _cut(x, movement.slices(x.shape, starts, ends, axes, steps))


@operator("Expand")
def expand(x: Array, shape: Array) -> Array:
    full = np.broadcast_shapes(x.shape, tuple(operands.int_list(shape)))
    return x if full == x.shape else np.broadcast_to(x, full)


@operator("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    counts = operands.int_vector(repeats, "repeats")
    shape = movement.tiled(x.shape, counts)
    # NumPy would repeat the other axes before it came to the empty one.
    return np.empty(shape, x.dtype) if 0 in shape else np.tile(x, counts)


def pad_constant(x: Array, before: Ints, shape: Ints, value: object = None) -> Array:
    """Place `x` in an array of `shape` that holds `value` elsewhere."""
    if tuple(shape) == x.shape:
        return x
    result = operands.zeros(shape, x.dtype) if value is None else np.full(shape, value, x.dtype)
    result[tuple(slice(start, start + size) for start, size in zip(before, x.shape, strict=True))] = x
    return result


def _pad(x: Array, plan: movement.Padding, mode: str = "constant", value: object = None) -> Array:
    x = _cut(x, plan.kept)
    if mode == "constant":
        return pad_constant(x, plan.before, plan.shape, value)
    for axis, size in enumerate(plan.shape):
        if size != x.shape[axis]:
            x = x.take(
                movement.padding_sources(np.arange(size) - plan.before[axis], x.shape[axis], mode), axis
            )
    return x


@operator("Pad", since=2)
def pad_by_attributes(x: Array, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Array:
    return _pad(x, movement.padding(x.shape, pads, None, mode), mode, value)


@operator("Pad", since=11)
def pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: str = "constant"
) -> Array:
    fill = None if value is None or not value.size else value.reshape(())
    return _pad(x, movement.padding(x.shape, pads, axes, mode), mode, fill)


@operator("CenterCropPad")
def center_crop_pad(x: Array, shape: Array, *, axes: Ints | None = None) -> Array:
    return _pad(x, movement.centred_padding(x.shape, operands.int_vector(shape, "shape"), axes))


@operator("DepthToSpace")
@operator("SpaceToDepth")
def move_blocks(x: Array, *, node: Node, blocksize: int, mode: str = "DCR") -> Array:
    geometry = movement.depth_to_space if node.op_type == "DepthToSpace" else movement.space_to_depth
    split, order, shape = geometry(x.shape, blocksize=blocksize, mode=mode)
    return x.reshape(split).transpose(order).reshape(shape)


@operator("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    operands.require_rank(x, "input", 2)
    diagonal = 0 if k is None else operands.scalar(k, "k")
    offsets = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(offsets >= diagonal if upper else offsets <= diagonal, x, operands.zeros((), x.dtype))


@operator("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    operands.require_rank(x, "input", 2)
    operands.require_one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    operands.require_shape(lengths, "sequence_lens", [x.shape[batch_axis]])
    if ((lengths < 0) | (lengths > x.shape[time_axis])).any():
        raise ValueError(f"sequence_lens must lie between 0 and {x.shape[time_axis]}")
    times = operands.on_axis(np.arange(x.shape[time_axis]), time_axis, x.ndim)
    lengths = operands.on_axis(lengths, batch_axis, x.ndim)
    return np.take_along_axis(x, np.where(times < lengths, lengths - 1 - times, times), time_axis)
