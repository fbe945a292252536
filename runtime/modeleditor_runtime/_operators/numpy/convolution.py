"""Convolutions, as matrix products over unfolded windows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..kernels import attributes_of, in_float32, operator
from ..operands import Array, int_list, on_axis, require_shape
from ..windows import Windows, column_windows, conv_transpose_windows, conv_windows

_UNFOLDED_ELEMENTS = 1 << 22  # how many are held at once


def add_bias(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        require_shape(bias, "B", [y.shape[1]])
        y += on_axis(bias, 1, y.ndim)
    return y


@operator("Conv")
@in_float32
@attributes_of(conv_windows)
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **attributes: Any) -> Array:
    return add_bias(_convolve(x, w, group, conv_windows(x.shape, w.shape, group=group, **attributes)), bias)


def _convolve(x: Array, w: Array, group: int, windows: Windows) -> Array:
    y = np.empty((len(x), len(w), *windows.output), x.dtype)
    if y.size == 0:
        return y
    rank, depth = x.ndim - 2, math.prod(w.shape[1:])
    filters = w.reshape(group, len(w) // group, depth)
    patches = np.moveaxis(windows.view(x), range(-rank, 0), range(2, 2 + rank))
    row_size = max(group * depth * math.prod(windows.output[1:]), 1)
    rows = max(_UNFOLDED_ELEMENTS // row_size, 1)
    images = max(rows // windows.output[0], 1)
    for image in range(0, len(x), images):
        for row in range(0, windows.output[0], rows):
            batch, band = slice(image, image + images), slice(row, row + rows)
            target = y[batch, :, band]
            part = patches[(batch, *(slice(None),) * (rank + 1), band)]
            columns = part.reshape(len(target), group, depth, math.prod(target.shape[2:]))
            target[...] = (filters @ np.ascontiguousarray(columns)).reshape(target.shape)
    return y


@operator("ConvTranspose")
@in_float32
@attributes_of(conv_transpose_windows)
def conv_transpose(
    x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **attributes: Any
) -> Array:
    windows = conv_transpose_windows(x.shape, w.shape, group=group, **attributes)
    depth, taps = len(w) // group, math.prod(w.shape[2:])
    filters = w.reshape(group, depth, w.shape[1] * taps).mT
    columns = filters @ x.reshape(len(x), group, depth, math.prod(x.shape[2:]))
    return add_bias(windows.fold(columns.reshape(len(x), group * w.shape[1], taps, *x.shape[2:])), bias)


@operator("Col2Im")
@in_float32
@attributes_of(column_windows)
def columns_to_image(columns: Array, image: Array, block: Array, **attributes: Any) -> Array:
    windows = column_windows(columns.shape, tuple(int_list(image)), tuple(int_list(block)), **attributes)
    taps = math.prod(windows.kernel)
    return windows.fold(columns.reshape(len(columns), columns.shape[1] // taps, taps, *windows.output))
