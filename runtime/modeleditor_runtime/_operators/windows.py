"""The geometry of sliding windows, for convolution and pooling.

The functions take an operator's attributes by their ONNX names, as tuples, and raise `ValueError` for those
that do not fit.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modeleditor.internal import window_count

from .kernels import attributes_of
from .operands import Array, Ints, Shaped, Sizes, require_one_of, require_shape

Subscript = tuple[Any, ...]


class Windows(NamedTuple):
    """One entry for each spatial axis. `after` is the declared padding, which a window may overhang."""

    input: Sizes
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes
    after: Sizes
    output: Sizes

    @property
    def spans(self) -> Sizes:
        return _spans(self.kernel, self.dilations)

    @property
    def padded(self) -> Sizes:
        """The sizes that hold the input and every window."""
        axes = zip(self.input, self.before, self.output, self.strides, self.spans, strict=True)
        return tuple(
            max(start + size, max(count - 1, 0) * step + span) for size, start, count, step, span in axes
        )

    @property
    def interior(self) -> Subscript:
        """Where the input lies in the padded array."""
        return (..., *(slice(at, at + size) for at, size in zip(self.before, self.input, strict=True)))

    def trimmed(self) -> Windows:
        """Without the last taps of an axis, where no window has them in the input."""
        axes = zip(self.kernel, self.input, self.before, self.dilations, strict=True)
        kernel = (max(min(taps, -(-(size + start) // step)), 1) for taps, size, start, step in axes)
        return self._replace(kernel=tuple(kernel))

    def pad(self, x: Array, value: object = 0) -> Array:
        if self.padded == self.input:
            return x
        result = np.full(x.shape[:2] + self.padded, value, x.dtype)
        result[self.interior] = x
        return result

    def view(self, x: Array, value: object = 0) -> Array:
        """Every window, as [batch, channel, *output, *kernel]."""
        windows = sliding_window_view(self.pad(x, value), self.spans, tuple(range(2, x.ndim)))
        starts = (slice(0, count * step, step) for count, step in zip(self.output, self.strides, strict=True))
        subscript: Subscript = (..., *starts, *(slice(None, None, step) for step in self.dilations))
        return windows[subscript]

    def tap_slice(self, axis: int, tap: int) -> slice:
        """The padded positions that one kernel position meets along a spatial axis."""
        start = tap * self.dilations[axis]
        return slice(start, start + self.output[axis] * self.strides[axis], self.strides[axis])

    def taps(self) -> Iterator[Subscript]:
        """`tap_slice` on all axes, for each kernel position in row-major order."""
        return itertools.product(
            *([self.tap_slice(axis, tap) for tap in range(size)] for axis, size in enumerate(self.kernel))
        )

    def counts(self, include_padding: bool) -> Array:
        """How many positions of each window lie in the input, or also in the declared padding."""
        lines = []
        for size, kernel, stride, dilation, before, after, output in zip(*self, strict=True):
            edges = np.array([[-before], [size + after]] if include_padding else [[0], [size]])
            reached = -((np.arange(output) * stride - before - edges) // dilation)
            first, end = np.minimum(np.maximum(reached, 0), kernel)
            lines.append(end - first)
        return functools.reduce(np.multiply.outer, lines)

    def fold(self, columns: Array) -> Array:
        """The transpose of `view`: sum [batch, channel, tap, *output] into [batch, channel, *input]."""
        result = np.zeros(columns.shape[:2] + self.padded, columns.dtype)
        for tap, positions in enumerate(self.taps()):
            result[(..., *positions)] += columns[:, :, tap]
        return result[self.interior]


def _spans(kernel: Sizes, dilations: Sizes) -> Sizes:
    return tuple((size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True))


def _per_axis(name: str, values: Ints, count: int, least: int) -> Sizes:
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise ValueError(f"{name} must be {count} numbers of at least {least}, not {list(values)}")
    return tuple(values)


def _checked(
    rank: int, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> tuple[Sizes, Sizes, Sizes, Sizes]:
    require_one_of("auto_pad", auto_pad, "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", "")
    if rank < 1 or len(kernel) != rank:
        raise ValueError(f"the kernel has {len(kernel)} spatial axes, but the input has {rank}")
    return (
        _per_axis("kernel_shape", kernel, rank, 1),
        _per_axis("strides", strides, rank, 1),
        _per_axis("dilations", dilations, rank, 1),
        _per_axis("pads", () if auto_pad == "VALID" else pads, 2 * rank, 0),
    )


@functools.lru_cache(maxsize=4096)
def sliding_windows(
    shape: Sizes, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Windows:  # fmt: skip
    """The windows of a pool over the spatial axes `shape`, with `auto_pad` worked out."""
    rank = len(shape)
    kernel, strides, dilations, pads = _checked(rank, kernel_shape, strides, dilations, pads, auto_pad)
    before, after, output = list(pads[:rank]), list(pads[rank:]), []
    for axis, (size, span, stride) in enumerate(zip(shape, _spans(kernel, dilations), strides, strict=True)):
        count = window_count(size, span, stride, (before[axis], after[axis]), auto_pad, ceil_mode)
        if count < 0:
            padded = before[axis] + size + after[axis]
            raise ValueError(f"a window of {span} does not fit spatial axis {axis}, of {padded} padded")
        if auto_pad.startswith("SAME"):
            total = max((count - 1) * stride + span - size, 0)
            before[axis] = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after[axis] = total - before[axis]
        output.append(count)
    return Windows(shape, kernel, strides, dilations, tuple(before), tuple(after), tuple(output))


@functools.lru_cache(maxsize=4096)
def transposed_windows(
    shape: Sizes, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", dilations: Sizes = (),
    output_padding: Sizes = (), output_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Windows:  # fmt: skip
    """The windows whose `output` is the spatial axes `shape`. Their `input` is the transposed result."""
    rank = len(shape)
    kernel, strides, dilations, pads = _checked(rank, kernel_shape, strides, dilations, pads, auto_pad)
    extra = _per_axis("output_padding", output_padding, rank, 0)
    # Exporters write output_shape both with and without the batch and channel axes.
    wanted = output_shape and _per_axis("output_shape", output_shape[-rank:], rank, 0)
    before, after, sizes = list(pads[:rank]), list(pads[rank:]), []
    for axis, span in enumerate(_spans(kernel, dilations)):
        full = strides[axis] * (shape[axis] - 1) + extra[axis] + span
        size = full - before[axis] - after[axis]
        if wanted or auto_pad.startswith("SAME"):
            size = wanted[axis] if wanted else shape[axis] * strides[axis]
            total = max(full - size, 0)
            before[axis] = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after[axis] = total - before[axis]
        if size < 0:
            raise ValueError(f"the pads remove more than the {full} positions of spatial axis {axis}")
        sizes.append(size)
    return Windows(tuple(sizes), kernel, strides, dilations, tuple(before), tuple(after), shape)


def _kernel_of(x: Sizes, w: Sizes, kernel_shape: Sizes) -> Sizes:
    if len(x) < 3 or len(w) != len(x):
        raise ValueError(f"X has rank {len(x)} and W rank {len(w)}, but they need one rank, of at least 3")
    if kernel_shape and kernel_shape != w[2:]:
        raise ValueError(f"kernel_shape is {list(kernel_shape)}, but W's is {list(w[2:])}")
    return w[2:]


@functools.lru_cache(maxsize=4096)
def conv_windows(
    x: Sizes, w: Sizes, *, auto_pad: str = "NOTSET", dilations: Sizes = (), group: int = 1,
    kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Windows:  # fmt: skip
    """Conv's windows, from the whole shapes of X and W. The result is [x[0], w[0], *windows.output]."""
    kernel = _kernel_of(x, w, kernel_shape)
    if group < 1 or x[1] != w[1] * group or w[0] % group:
        raise ValueError(f"{w[0]} filters of depth {w[1]} do not fit {x[1]} channels in {group} groups")
    return sliding_windows(
        x[2:], kernel_shape=kernel, auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )


@functools.lru_cache(maxsize=4096)
@attributes_of(transposed_windows)
def conv_transpose_windows(
    x: Sizes, w: Sizes, *, group: int = 1, kernel_shape: Sizes = (), **attributes: Any
) -> Windows:
    """ConvTranspose's windows, likewise. The result is [x[0], w[1] * group, *windows.input]."""
    kernel = _kernel_of(x, w, kernel_shape)
    if group < 1 or x[1] != w[0] or w[0] % group:
        raise ValueError(f"filters for {w[0]} channels do not fit {x[1]} channels in {group} groups")
    return transposed_windows(x[2:], kernel_shape=kernel, **attributes)


def column_windows(
    columns: Sizes,
    image: Sizes,
    block: Sizes,
    *,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Windows:
    """Col2Im's windows, from the shape of its input and the values of image_shape and block_shape."""
    windows = sliding_windows(image, kernel_shape=block, dilations=dilations, pads=pads, strides=strides)
    taps, blocks = math.prod(block), math.prod(windows.output)
    if len(columns) != 3 or columns[1] % taps or columns[2] != blocks:
        raise ValueError(f"input has shape {list(columns)}, but must be [batch, channels * {taps}, {blocks}]")
    return windows


def deformable_windows(
    x: Shaped, w: Shaped, offsets: Shaped, bias: Shaped | None, mask: Shaped | None, *,
    dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), offset_group: int = 1, pads: Sizes = (),
    strides: Sizes = (),
) -> Windows:  # fmt: skip
    """DeformConv's windows before the offsets move them, with every operand checked."""
    windows = conv_windows(
        x.shape, w.shape, dilations=dilations, group=group, kernel_shape=kernel_shape, pads=pads,
        strides=strides,
    )  # fmt: skip
    if offset_group < 1 or x.shape[1] % offset_group:
        raise ValueError(f"{x.shape[1]} channels do not divide into {offset_group} offset groups")
    taps = offset_group * math.prod(windows.kernel)
    require_shape(offsets, "offset", (x.shape[0], taps * len(windows.kernel), *windows.output))
    require_shape(mask, "mask", (x.shape[0], taps, *windows.output))
    require_shape(bias, "B", w.shape[:1])
    return windows
