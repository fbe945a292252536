"""Operators that put elements in places that follow from shapes and attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import providers as p
from .. import algebra as a
from ..graph import FLOAT32, INT32, Declined, Operand, Shape
from . import operator, value


def _on_shape(node: p.Node, x: Operand, *deciding: Operand | None) -> list[np.ndarray]:
    """The results for an input that takes no memory. They are views, of which only the shapes count."""
    return p.evaluate(node, [np.broadcast_to(np.False_, x.shape), *map(value, deciding)])


@operator("Reshape", since=5)
@operator("Flatten")
@operator("Squeeze")
@operator("Unsqueeze")
@operator("Identity")
def reshape(
    x: Operand, *deciding: Operand | None, node: p.Node, allowzero: int = 0, axis: int = 1, axes: Shape = ()
) -> Operand:
    return a.reshape(x, _on_shape(node, x, *deciding)[0].shape)


@operator("Dropout", since=10)
def dropout_by_attribute(x: Operand, *, ratio: float = 0.5) -> list[Operand]:
    return dropout(x)


@operator("Dropout", since=12)
def dropout(
    x: Operand, ratio: Operand | None = None, training: Operand | None = None, *, seed: int = 0
) -> list[Operand]:
    if training is not None and (training.array is None or training.array.any()):
        raise Declined("WebNN draws no random numbers")
    return [x, a.expand(x.graph.constant(True), x.shape)]


@operator("Transpose")
def transpose(x: Operand, *, perm: Shape | None = None) -> Operand:
    return a.transpose(x, p.permutation(x.rank, perm))


@operator("Concat", since=4)
def concat(*parts: Operand, axis: int) -> Operand:
    return a.concat(parts, p.axis_index(axis, parts[0].rank))


@operator("Split", since=2)
def split(
    x: Operand, sizes: Operand | None = None, *,
    node: p.Node, axis: int = 0, split: Shape = (), num_outputs: int | None = None,
) -> list[Operand]:  # fmt: skip
    axis, lengths = p.axis_index(axis, x.rank), split if sizes is None else value(sizes).ravel().tolist()
    return [
        a.cut(x, axis, part) for part in p.split_parts(x.shape[axis], len(node.outputs), lengths, num_outputs)
    ]


def _cut(x: Operand, parts: Sequence[slice]) -> Operand:
    for axis, part in enumerate(parts):
        x = a.cut(x, axis, part)
    return x


@operator("Slice")
def slice_by_attributes(x: Operand, *, starts: Shape, ends: Shape, axes: Shape | None = None) -> Operand:
    return _cut(x, p.slices(x.shape, starts, ends, axes))


@operator("Slice", since=10)
def slice_by_inputs(x: Operand, *bounds: Operand | None) -> Operand:
    return _cut(x, p.slices(x.shape, *map(value, bounds)))


@operator("Expand")
def expand(x: Operand, shape: Operand) -> Operand:
    return a.expand(x, value(shape).ravel().tolist())


@operator("Tile", since=6)
def tile(x: Operand, repeats: Operand) -> Operand:
    p.require_shape(repeats, "repeats", [x.rank])
    for axis, count in enumerate(value(repeats).tolist()):
        before, length, after = a.around(x, axis).shape
        copies = a.expand(a.reshape(x, (before, 1, length * after)), (1, count, 1))
        x = a.reshape(copies, a.resized(x.shape, axis, length * count))
    return x


def _pad(x: Operand, pads: Any, axes: Any, mode: str, fill: Any) -> Operand:
    kept, before, shape = p.padding(x.shape, pads, axes, mode)
    x = _cut(x, kept)
    if mode == "constant":
        after = [size - start - length for size, start, length in zip(shape, before, x.shape, strict=True)]
        return a.pad(x, before, after, fill)
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            x = a.take(x, p.padding_sources(np.arange(size) - before[axis], x.shape[axis], mode), axis)
    return x


@operator("Pad", since=2)
def pad_by_attributes(x: Operand, *, pads: Shape, mode: str = "constant", value: float = 0.0) -> Operand:
    return _pad(x, pads, None, mode, value)


@operator("Pad", since=11)
def pad(
    x: Operand,
    pads: Operand,
    fill: Operand | None = None,
    axes: Operand | None = None,
    *,
    mode: str = "constant",
) -> Operand:
    return _pad(x, value(pads), value(axes), mode, value(fill).reshape(()) if fill and fill.size else 0)


@operator("DepthToSpace")
@operator("SpaceToDepth")
def move_blocks(x: Operand, *, node: p.Node, blocksize: int, mode: str = "DCR") -> Operand:
    geometry = p.depth_to_space if node.op_type == "DepthToSpace" else p.space_to_depth
    blocks, order, shape = geometry(x.shape, blocksize=blocksize, mode=mode)
    return a.reshape(a.transpose(a.reshape(x, blocks), order), shape)


def positions(like: Operand, length: int, axis: int, rank: int) -> Operand:
    """0, 1, 2 and so on along one axis."""
    return a.on_axis(like.graph.constant(np.arange(length), INT32), axis, rank)


def _diagonals(x: Operand, chosen: int) -> tuple[Operand, int]:
    """Each element's diagonal, and the chosen one as int32 holds it."""
    rows, columns = x.shape[-2:]
    return a.sub(positions(x, columns, 1, 2), positions(x, rows, 0, 2)), min(max(chosen, -rows), columns)


@operator("Trilu", sample=0)
def triangle(x: Operand, k: Operand | None = None, *, upper: int = 1) -> Operand:
    p.require_rank(x, "input", 2)
    return a.where((a.less if upper else a.greater)(*_diagonals(x, value(k).item() if k else 0)), 0, x)


@operator("EyeLike")
def eye_like(x: Operand, *, node: p.Node, dtype: int = 0, k: int = 0) -> Operand:
    p.require_rank(x, "input", 2, 2)
    result: Any = node.output_types[0]
    return a.convert(a.equal(*_diagonals(x, k)), result.dtype)


@operator("ConstantOfShape", sample=2)
def constant_of_shape(shape: Operand, *, value: np.ndarray | None = None) -> Operand:
    fill = shape.graph.constant(np.zeros((), FLOAT32) if value is None else value.reshape(()))
    return a.expand(fill, [] if shape.array is None else shape.array.ravel().tolist())


@operator("Range")
def number_range(
    start: Operand, limit: Operand, delta: Operand, *, node: p.Node, stash_type: int = 1
) -> Operand:
    """Its inputs are read by the host, as they decide its length, and nothing else is left to compute."""
    return start.graph.constant(p.evaluate(node, list(map(value, (start, limit, delta))))[0])
