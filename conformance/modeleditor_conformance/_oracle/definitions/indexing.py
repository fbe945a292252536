"""Gathers and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from .registry import Array, define

_COMBINATIONS: dict[str, np.ufunc] = {
    "add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum,
}  # fmt: skip


@define("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return np.asarray(x[(slice(None),) * range(x.ndim)[axis] + (indices, ...)], x.dtype)


def _elements(indices: Array, axis: int) -> tuple[Array, ...]:
    """Each entry's own coordinates, with the one along `axis` replaced by its value."""
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return tuple(coordinates)


@define("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_elements(indices, axis)]


def _slices(x: Array, indices: Array, batch_dims: int = 0) -> tuple[Any, ...]:
    """Indexes `x[None]`, so that tuples of no indices still give one slice each."""
    shape = indices.shape[:-1]
    batch = np.indices(shape, sparse=True)[:batch_dims]
    return np.zeros(shape, int), *batch, *np.moveaxis(indices, -1, 0), ...


@define("GatherND")
def gather_slices(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return x[None][_slices(x, indices, batch_dims)]


def _scattered(x: Array, index: Any, updates: Array, reduction: str) -> Array:
    result = x.copy()
    if reduction == "none":
        result[index] = updates
        return result
    if reduction != "mean":
        _COMBINATIONS[reduction].at(result, index, updates)
        return result
    is_float = x.dtype.kind == "f"
    total, count = x.astype(np.float64 if is_float else object), np.ones(x.shape, int)
    np.add.at(total, index, updates.astype(total.dtype))
    np.add.at(count, index, 1)
    return total / count if is_float else (total // count.astype(object)).astype(x.dtype)


@define("Scatter", "ScatterElements")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scattered(x, _elements(indices, axis), updates.reshape(indices.shape), reduction)


@define("ScatterND")
def scatter_slices(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return _scattered(x[None], _slices(x, indices), updates, reduction)[0]


@define("TensorScatter")
def update_cache(
    cache: Array, update: Array, starts: Any = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    result = cache.copy()
    target, source = np.moveaxis(result, axis, 1), np.moveaxis(update, axis, 1)
    positions = np.arange(source.shape[1]) + (0 if starts is None else starts[:, None])
    if mode == "circular":
        positions = positions % max(target.shape[1], 1)
    target[np.arange(len(cache))[:, None], positions] = source
    return result


@define("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return x.take(np.flatnonzero(condition), axis)


@define("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x != ("" if x.dtype.kind == "O" else 0)).T.astype(np.int64)
