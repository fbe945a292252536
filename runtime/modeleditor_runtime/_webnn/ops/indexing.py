"""Operators that read or write at positions given by a tensor. WebNN clamps an index, where ONNX fails."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import providers as p
from .. import algebra as a
from ..graph import INT32, INT64, Operand
from . import operator, value
from .movement import positions


def _checked(indices: Operand, size: int) -> Operand:
    """As int32, counted from the start."""
    if indices.array is not None:
        return indices.graph.constant(p.checked_indices(value(indices), size), INT32)
    if indices.size and not size:
        raise IndexError("an index is outside an axis of size 0")
    outside = a.either(a.less(indices, -size), a.greater(indices, size - 1))
    a.require_none(outside, f"an index is outside an axis of size {size}")
    narrow = a.convert(indices, INT32)
    return a.where(outside, 0, a.where(a.less(narrow, 0), a.add(narrow, size), narrow))


@operator("Gather")
def gather(x: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    axis = p.axis_index(axis, x.rank)
    return a.take(x, _checked(indices, x.shape[axis]), axis)


def _row_numbers(coordinates: Sequence[Operand], sizes: Sequence[int], like: Operand) -> Operand:
    rows = like.graph.constant(0, INT32)
    for coordinate, size in zip(coordinates, sizes, strict=True):
        rows = a.add(a.mul(rows, size), coordinate)
    return rows


def _element_numbers(x: Operand, indices: Operand, axis: int) -> Operand:
    axis = p.element_axis(x, indices, axis)
    coordinates = [positions(x, size, at, x.rank) for at, size in enumerate(indices.shape)]
    coordinates[axis] = _checked(indices, x.shape[axis])
    return _row_numbers(coordinates, x.shape, x)


def _indexed_rows(x: Operand, indices: Operand, depth: int, batch_dims: int = 0) -> tuple[Operand, Operand]:
    """`x` as a matrix, and the row that each tuple of indices names."""
    last, points = indices.rank - 1, indices.shape[:-1]
    coordinates = [positions(x, size, at, last) for at, size in enumerate(x.shape[:batch_dims])]
    for at, size in enumerate(x.shape[batch_dims:depth]):
        coordinates.append(_checked(a.reshape(a.cut(indices, last, slice(at, at + 1)), points), size))
    matrix = a.reshape(x, (math.prod(x.shape[:depth]), math.prod(x.shape[depth:])))
    return matrix, a.expand(_row_numbers(coordinates, x.shape[:depth], x), points)


@operator("GatherElements")
def gather_elements(x: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    return a.take(a.reshape(x, (x.size,)), _element_numbers(x, indices, axis), 0)


@operator("GatherND")
def gather_nd(x: Operand, indices: Operand, *, batch_dims: int = 0) -> Operand:
    depth = p.indexed_depth(x, indices, batch_dims)
    return a.reshape(
        a.take(*_indexed_rows(x, indices, depth, batch_dims), 0), indices.shape[:-1] + x.shape[depth:]
    )


def _scatter_rows(matrix: Operand, rows: Operand, updates: Operand) -> Operand:
    """Only row numbers are scattered, so this works for every type that can be gathered."""
    if not updates.size:
        return matrix
    count, width = matrix.shape
    places = {"input": positions(rows, count, 0, 1), "indices": a.reshape(rows, (rows.size, 1))}
    new = a.add(positions(rows, rows.size, 0, 1), count)
    sources = matrix.graph.call("scatterND", {**places, "updates": new}, (count,))
    return a.take(a.concat([matrix, a.reshape(updates, (rows.size, width))], 0), sources, 0)


def _unless_reducing(node: p.Node) -> str | None:
    reduction = node.attributes.get("reduction", "none")
    return None if reduction == "none" else f"WebNN scatters with no reduction, not with {reduction!r}"


@operator("Scatter")
@operator("ScatterElements", declines=_unless_reducing)
def scatter_elements(
    x: Operand, indices: Operand, updates: Operand, *, axis: int = 0, reduction: str = "none"
) -> Operand:
    p.require_shape(updates, "updates", indices.shape)
    return a.reshape(
        _scatter_rows(a.reshape(x, (x.size, 1)), _element_numbers(x, indices, axis), updates), x.shape
    )


@operator("ScatterND", declines=_unless_reducing)
def scatter_nd(x: Operand, indices: Operand, updates: Operand, *, reduction: str = "none") -> Operand:
    depth = p.indexed_depth(x, indices, updates=updates)
    return a.reshape(_scatter_rows(*_indexed_rows(x, indices, depth), updates), x.shape)


@operator("OneHot", sample=2)
def one_hot(indices: Operand, depth: Operand, values: Operand, *, node: p.Node, axis: int = -1) -> Operand:
    classes, axis = int(value(depth).item()), p.axis_index(axis, indices.rank + 1)
    p.require_shape(values, "values", [2])
    if classes < 0:
        raise ValueError(f"depth is negative: {classes}")
    whole = a.reshape(a.convert(indices, INT64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    if node.version >= 11:
        whole = a.where(a.less(whole, 0), a.add(whole, classes), whole)
    labels = a.on_axis(indices.graph.constant(np.arange(classes), INT64), axis, whole.rank)
    off, on = map(indices.graph.constant, value(values))
    return a.where(a.equal(whole, labels), on, off)


@operator("ReverseSequence")
def reverse_sequence(x: Operand, lengths: Operand, *, batch_axis: int = 1, time_axis: int = 0) -> Operand:
    p.require_rank(x, "input", 2)
    p.require_one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    p.require_shape(lengths, "sequence_lens", [x.shape[batch_axis]])
    ends = a.on_axis(checked_lengths(lengths, x.shape[time_axis]), batch_axis, 2)
    coordinates = [positions(x, size, at, 2) for at, size in enumerate(x.shape[:2])]
    times = coordinates[time_axis]
    coordinates[time_axis] = a.where(a.less(times, ends), a.sub(a.sub(ends, 1), times), times)
    matrix = a.reshape(x, (math.prod(x.shape[:2]), math.prod(x.shape[2:])))
    return a.reshape(a.take(matrix, _row_numbers(coordinates, x.shape[:2], x), 0), x.shape)


def checked_lengths(lengths: Operand, steps: int) -> Operand:
    outside = a.either(a.less(lengths, 0), a.greater(lengths, steps))
    a.require_none(outside, f"sequence_lens must lie between 0 and {steps}")
    return a.convert(lengths, INT32)
