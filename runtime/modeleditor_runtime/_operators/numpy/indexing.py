"""Operators that read or write at positions given by a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._interface.node import Node
from .. import operands
from ..kernels import narrow, operator, widen
from ..operands import Array
from ..requirements import cache_axis, element_axis, indexed_depth


@operator("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = operands.axis_index(axis, x.ndim)
    if x.size == 0:
        operands.checked_indices(indices, x.shape[axis])
    return np.asarray(x.take(indices, axis), x.dtype)


def _element_coordinates(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    axis = element_axis(x, indices, axis)
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = operands.checked_indices(indices, x.shape[axis])
    return tuple(coordinates)


@operator("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_element_coordinates(x, indices, axis)]


def _row_numbers(indices: Array, sizes: tuple[int, ...]) -> Array:
    """Row-major numbers for the coordinates in the last axis."""
    rows = np.zeros(indices.shape[:-1], np.int64)
    for component, size in enumerate(sizes):
        rows = rows * size + operands.checked_indices(indices[..., component], size)
    return rows


@operator("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    depth = indexed_depth(x, indices, batch_dims)
    batch, indexed = x.shape[:batch_dims], x.shape[batch_dims:depth]
    starts = np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - 1 - batch_dims))
    rows = starts * math.prod(indexed) + _row_numbers(indices, indexed)
    return np.asarray(x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]).take(rows, 0), x.dtype)


_COMBINERS: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _scatter_rows(x: Array, rows: Array, updates: Array, reduction: str) -> Array:
    """A copy of the matrix `x` in which `updates[i]` is combined into row `rows[i]`."""
    combine = operands.choose("reduction", reduction, {"none": None, "mean": np.add, **_COMBINERS})
    if combine is None:
        result = x.copy()
        result[rows] = updates
        return result
    if reduction != "mean":
        result = widen(x).copy()
        combine.at(result, rows, widen(updates))
        return narrow(result, x.dtype)
    if x.dtype.kind in "bOc":
        raise ValueError("reduction 'mean' needs real numbers")
    counts = np.bincount(rows, minlength=len(x))[:, None] + 1
    if not operands.is_integer(x.dtype):
        shares = _scatter_rows(x.astype(np.float64) / counts, rows, updates / counts[rows], "add")
        return narrow(shares, x.dtype)
    # Quotients and remainders apart, so that no sum overflows.
    counts = counts.astype(x.dtype.kind + "8")
    quotients, remainders = (
        _scatter_rows(own, rows, given, "add")
        for own, given in zip(np.divmod(x, counts), np.divmod(updates, counts[rows]), strict=True)
    )
    return narrow(quotients + remainders // counts, x.dtype)


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    operands.require_shape(updates, "updates", indices.shape)
    coordinates = _element_coordinates(x, indices, axis)
    if indices.size == 0:
        return x
    rows = np.ravel(np.ravel_multi_index(coordinates, x.shape))
    return _scatter_rows(x.reshape(-1, 1), rows, updates.reshape(-1, 1), reduction).reshape(x.shape)


@operator("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    depth = indexed_depth(x, indices, updates=updates)
    rows, width = np.ravel(_row_numbers(indices, x.shape[:depth])), math.prod(x.shape[depth:])
    matrix = x.reshape(math.prod(x.shape[:depth]), width)
    return _scatter_rows(matrix, rows, updates.reshape(len(rows), width), reduction).reshape(x.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    axis = cache_axis(cache, update, starts, axis, mode)
    capacity, length = cache.shape[axis], update.shape[axis]
    starts = np.zeros(len(cache), np.int64) if starts is None else starts
    positions = operands.on_axis(starts, 0, cache.ndim) + operands.on_axis(
        np.arange(length), axis, cache.ndim
    )
    if mode == "circular":
        positions %= capacity
    elif ((positions < 0) | (positions >= capacity)).any():
        raise IndexError(f"write_indices put the update outside a cache of length {capacity}")
    result = cache.copy()
    np.put_along_axis(result, positions, update, axis)
    return result


@operator("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    operands.require_rank(condition, "condition", 1, 1)
    return np.compress(condition, x, axis)


@operator("NonZero")
def non_zero(x: Array) -> Array:
    present = x.astype(bool)
    return np.array(present.nonzero(), np.int64) if x.ndim else np.empty((0, int(present)), np.int64)


@operator("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, node: Node, axis: int = -1) -> Array:
    classes, axis = operands.scalar_count(depth, "depth"), operands.axis_index(axis, indices.ndim + 1)
    operands.require_shape(values, "values", [2])
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, classes)
    indices = np.expand_dims(indices.astype(np.int64), axis)
    if node.version >= 11:
        indices = np.where(indices < 0, indices + classes, indices)
    return np.where(
        indices == operands.on_axis(np.arange(classes), axis, indices.ndim), values[1:], values[:1]
    )
