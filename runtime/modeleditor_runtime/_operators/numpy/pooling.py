"""Pooling. Maxima and sums are separable, so they are taken one axis at a time."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._interface.node import Node
from ..kernels import attributes_of, in_float32, narrow, operator
from ..operands import Array, Sizes, along, checked_indices, int_list, lowest, require_rank, require_shape
from ..windows import Windows, sliding_windows, transposed_windows
from .reduction import average, largest, total

_FEW_TAPS = 16


def _pool(x: Array, windows: Windows, combine: np.ufunc, padding: object) -> Array:
    windows = windows.trimmed()
    x = windows.pad(x, padding)
    for axis, taps in enumerate(windows.kernel):
        if taps <= _FEW_TAPS:
            x = functools.reduce(
                combine, (x[along(axis + 2, windows.tap_slice(axis, t))] for t in range(taps))
            )
        else:
            view = sliding_window_view(x, windows.spans[axis], axis + 2)[..., :: windows.dilations[axis]]
            x = combine.reduce(view[along(axis + 2, windows.tap_slice(axis, 0))], -1)
    return x


@operator("MaxPool")
@in_float32
@attributes_of(sliding_windows)
def max_pool(
    x: Array, *, node: Node, storage_order: int = 0, **attributes: Any
) -> Array | tuple[Array, Array]:
    windows = sliding_windows(x.shape[2:], **attributes)
    y = _pool(x, windows, np.maximum, lowest(x.dtype))
    if len(node.outputs) == 1:
        return y
    area = math.prod(windows.input)
    numbers = np.arange(area).reshape(windows.input, order="F" if storage_order else "C")
    numbers = numbers + np.arange(len(x) * x.shape[1]).reshape(x.shape[:2] + (1,) * numbers.ndim) * area
    values, numbers = windows.pad(x), windows.pad(numbers, -1)
    indices = np.full(y.shape, -1, np.int64)
    # Backwards, so that the first of equal maxima stays.
    for positions in reversed(list(windows.taps())):
        value, number = values[(..., *positions)], numbers[(..., *positions)]
        np.copyto(indices, number, where=(number >= 0) & ((value == y) | (value != value)))
    return y, indices


@operator("AveragePool")
@attributes_of(sliding_windows)
def average_pool(x: Array, *, count_include_pad: int = 0, **attributes: Any) -> Array:
    windows = sliding_windows(x.shape[2:], **attributes)
    counts = windows.counts(bool(count_include_pad))
    return narrow(_pool(x.astype(np.float64, copy=False), windows, np.add, 0) / counts, x.dtype)


def _powers(x: Array, p: float) -> Array:
    if p <= 0:
        raise ValueError(f"p must be positive, not {p}")
    return np.abs(x.astype(np.float64)) ** p


@operator("LpPool")
@attributes_of(sliding_windows)
def lp_pool(x: Array, *, p: float = 2, **attributes: Any) -> Array:
    windows = sliding_windows(x.shape[2:], **attributes)
    return narrow(_pool(_powers(x, p), windows, np.add, 0) ** (1 / p), x.dtype)


def _spatial_axes(x: Array) -> tuple[int, ...]:
    require_rank(x, "X", 2)
    return tuple(range(2, x.ndim))


@operator("GlobalAveragePool")
@in_float32
def global_average_pool(x: Array) -> Array:
    return narrow(average(x, _spatial_axes(x)), x.dtype)


@operator("GlobalMaxPool")
@in_float32
def global_max_pool(x: Array) -> Array:
    return largest(x, _spatial_axes(x))


@operator("GlobalLpPool")
def global_lp_pool(x: Array, *, p: float = 2) -> Array:
    return narrow(total(_powers(x, p), _spatial_axes(x)) ** (1 / p), x.dtype)


@operator("MaxUnpool")
def max_unpool(
    x: Array, indices: Array, output_shape: Array | None = None, *,
    kernel_shape: Sizes, pads: Sizes = (), strides: Sizes = (),
) -> Array:  # fmt: skip
    require_shape(indices, "I", x.shape)
    windows = transposed_windows(x.shape[2:], kernel_shape=kernel_shape, pads=pads, strides=strides)
    shape = x.shape[:2] + windows.input if output_shape is None else tuple(int_list(output_shape))
    y = np.zeros(shape, x.dtype)
    y.reshape(-1)[checked_indices(indices, y.size).ravel()] = x.ravel()
    return y
