"""Convolutions, as matrix products over unfolded windows."""

from __future__ import annotations

import math

import numpy as np

from ..kernels import operator
from ..operands import Array, in_float32, int_list, on_axis, require_rank, require_shape
from ..windows import Sizes, Windows, sliding_windows, transposed_windows

_UNFOLDED_ELEMENTS = 1 << 22  # how many are held at once


def require_filters(x: Array, w: Array, kernel_shape: Sizes) -> None:
    require_rank(x, "X", 3)
    require_rank(w, "W", x.ndim, x.ndim)
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"kernel_shape is {list(kernel_shape)}, but W's is {list(w.shape[2:])}")


def require_groups(x: Array, w: Array, group: int) -> None:
    if group < 1 or x.shape[1] != w.shape[1] * group or len(w) % group:
        raise ValueError(
            f"{len(w)} filters of depth {w.shape[1]} do not fit {x.shape[1]} channels in {group} groups"
        )


def add_bias(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        require_shape(bias, "B", [y.shape[1]])
        y += on_axis(bias, 1, y.ndim)
    return y


@operator("Conv")
@in_float32
def conv(
    x: Array, w: Array, bias: Array | None = None, *,
    auto_pad: str = "NOTSET", dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (),
    pads: Sizes = (), strides: Sizes = (),
) -> Array:  # fmt: skip
    require_filters(x, w, kernel_shape)
    require_groups(x, w, group)
    windows = sliding_windows(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    return add_bias(_convolve(x, w, group, windows), bias)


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
def conv_transpose(
    x: Array, w: Array, bias: Array | None = None, *,
    auto_pad: str = "NOTSET", dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (),
    output_padding: Sizes = (), output_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Array:  # fmt: skip
    require_filters(x, w, kernel_shape)
    if group < 1 or x.shape[1] != len(w) or len(w) % group:
        raise ValueError(f"filters for {len(w)} channels do not fit {x.shape[1]} channels in {group} groups")
    windows = transposed_windows(
        x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape
    )
    depth, taps = len(w) // group, math.prod(w.shape[2:])
    filters = w.reshape(group, depth, w.shape[1] * taps).mT
    columns = filters @ x.reshape(len(x), group, depth, math.prod(x.shape[2:]))
    return add_bias(windows.fold(columns.reshape(len(x), group * w.shape[1], taps, *x.shape[2:])), bias)


@operator("Col2Im")
@in_float32
def columns_to_image(
    columns: Array, image_shape: Array, block_shape: Array, *,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Array:  # fmt: skip
    require_rank(columns, "input", 3, 3)
    windows = sliding_windows(
        tuple(int_list(image_shape)), tuple(int_list(block_shape)), strides, dilations, pads
    )
    taps = math.prod(windows.kernel)
    channels = columns.shape[1] // taps
    require_shape(columns, "input", [len(columns), channels * taps, math.prod(windows.output)])
    return windows.fold(columns.reshape(len(columns), channels, taps, *windows.output))
