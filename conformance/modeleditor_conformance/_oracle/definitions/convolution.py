"""Convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .activations import swish
from .elements import along, integers, trailing
from .registry import Array, define
from .windows import Axis, lay_out, overlaid, windows_of

_ELEMENTS_AT_ONCE = 1 << 21


def filtered(columns: Array, w: Array, group: int) -> Array:
    """[batch, channel, *tap, *window] to [batch, filter, *window]."""
    batch, windows, terms = len(columns), columns.shape[w.ndim :], math.prod(w.shape[1:])
    product = w.reshape(group, len(w) // group, terms) @ columns.reshape(
        batch, group, terms, math.prod(windows)
    )
    return product.reshape(batch, len(w), *windows)


def biased(y: Any, bias: Any) -> Array:
    return y if bias is None else y + along(bias.reshape(y.shape[1]), 1, y.ndim)


@define("Conv")
def convolution(
    x: Array, w: Array, bias: Any = None, *, group: int = 1, kernel_shape: Any = None, **window: Any
) -> Array:
    rank = x.ndim - 2
    windows = windows_of(x, lay_out(x.shape[2:], w.shape[2:], **window), 0)
    parts = np.array_split(windows, max(min(windows.size // _ELEMENTS_AT_ONCE, windows.shape[2]), 1), 2)
    rows = [filtered(np.moveaxis(part, range(2, 2 + rank), range(-rank, 0)), w, group) for part in parts]
    return biased(np.concatenate(rows, 2), bias)


@define("ConvTranspose")
def transposed_convolution(
    x: Array,
    w: Array,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Array:
    axes, rank = [], x.ndim - 2
    for i, (count, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        stride, dilation = strides[i] if strides else 1, dilations[i] if dilations else 1
        full = stride * (count - 1) + (output_padding[i] if output_padding else 0) + (taps - 1) * dilation + 1
        before, after = (pads[i], pads[rank + i]) if pads and auto_pad != "VALID" else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            total = full - (output_shape[i - rank] if output_shape else count * stride)
            # An output longer than the full one gets its extra elements at the end.
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        axes.append(Axis(full - before - after, taps, stride, dilation, before, after, count))
    batch, filters, inputs = len(x), group * w.shape[1], len(w) // group
    grouped = x.reshape(batch, group, inputs, math.prod(x.shape[2:]))

    def part(tap: tuple[int, ...]) -> Array:
        weights = np.ascontiguousarray(trailing(w, tap)).reshape(group, inputs, w.shape[1])
        return (weights.swapaxes(1, 2) @ grouped).reshape(batch, filters, *x.shape[2:])

    return biased(overlaid(axes, (batch, filters), x.dtype, part), bias)


@define("Col2Im")
def column_to_image(x: Array, image_shape: Array, block_shape: Array, **window: Any) -> Array:
    block = integers(block_shape)
    axes, leading = lay_out(integers(image_shape), block, **window), (len(x), x.shape[1] // math.prod(block))
    columns = x.reshape(*leading, *block, *(axis.count for axis in axes))
    return overlaid(axes, leading, x.dtype, lambda tap: columns[:, :, *tap])


@define("CausalConvWithState")
def causal_convolution(
    x: Array, w: Array, bias: Any = None, state: Any = None, *, dilation: int = 1, activation: str = "none"
) -> tuple[Array, Array]:
    length, taps = x.shape[2], w.shape[2]
    history = np.zeros((*x.shape[:2], (taps - 1) * dilation)) if state is None else state
    whole = np.concatenate([history, x], 2)
    z = biased(sum(w[:, :, j] * whole[..., j * dilation :][..., :length] for j in range(taps)), bias)
    return z if activation == "none" else swish(z), whole[..., length:]
