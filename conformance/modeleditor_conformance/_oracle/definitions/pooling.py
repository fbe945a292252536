"""Pools."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .elements import along, extremes, integers
from .reductions import mean_of
from .registry import Array, define
from .windows import lay_out, windows_of


def _last(count: int) -> tuple[int, ...]:
    return tuple(range(-count, 0))


def _combined(combine: np.ufunc, windows: Array) -> Array:
    """Each window's taps. They go one at a time, since NumPy is slow at reducing short strided axes."""
    rank = windows.ndim // 2 - 1
    result = np.moveaxis(windows, _last(rank), range(rank))
    for _ in range(rank):
        result = functools.reduce(functools.partial(combine, order="C"), result)
    return result


@define("MaxPool")
def max_pool(x: Array, *, outputs: int, kernel_shape: Any, storage_order: int = 0, **window: Any) -> Any:
    axes = lay_out(x.shape[2:], kernel_shape, **window)
    windows, taps = windows_of(x, axes, extremes(x.dtype)[0]), _last(len(axes))
    y = _combined(np.maximum, windows)
    if outputs == 1:
        return y
    positions = np.arange(x.size, dtype=np.int64).reshape(x.shape)
    if storage_order:  # Column-major within each image.
        positions = positions.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(
            0, 1, *range(x.ndim - 1, 1, -1)
        )
    candidates = windows_of(positions, axes, -1)
    flat = (*y.shape, math.prod(kernel_shape))
    first = ((windows == np.expand_dims(y, taps)) & (candidates >= 0)).reshape(flat).argmax(-1, keepdims=True)
    return y, np.take_along_axis(candidates.reshape(flat), first, -1)[..., 0]


@define("AveragePool")
def average_pool(x: Array, *, kernel_shape: Any, count_include_pad: int = 0, **window: Any) -> Array:
    axes = lay_out(x.shape[2:], kernel_shape, **window)
    total, count = _combined(np.add, windows_of(x, axes, 0)), np.ones(())
    for i, axis in enumerate(axes):
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        count = count * along(((axis.positions >= low) & (axis.positions < high)).sum(1), 2 + i, x.ndim)
    return total / count


@define("LpPool")
def norm_pool(x: Array, *, kernel_shape: Any, p: float = 2, **window: Any) -> Array:
    axes = lay_out(x.shape[2:], kernel_shape, **window)
    return _combined(np.add, windows_of(np.abs(x) ** p, axes, 0)) ** (1 / p)


@define("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return x.max(_last(x.ndim - 2), keepdims=True, initial=-np.inf)


@define("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return mean_of(x, _last(x.ndim - 2))


@define("GlobalLpPool")
def global_norm_pool(x: Array, *, p: float = 2) -> Array:
    return (np.abs(x) ** p).sum(_last(x.ndim - 2), keepdims=True) ** (1 / p)


@define("MaxUnpool")
def max_unpool(
    x: Array, indices: Array, shape: Any = None, *, kernel_shape: Any, strides: Any = (), pads: Any = ()
) -> Array:
    rank = x.ndim - 2
    steps, margins = np.array(strides or [1] * rank), np.reshape(pads or [0] * 2 * rank, (2, rank)).sum(0)
    natural = (*x.shape[:2], *((np.array(x.shape[2:]) - 1) * steps + kernel_shape - margins))
    y = np.zeros(natural if shape is None else integers(shape), x.dtype)
    y.reshape(-1)[indices] = x
    return y
