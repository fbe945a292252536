"""Where the windows of a convolution or a pool lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .elements import trailing
from .registry import Array


@dataclass(frozen=True)
class Axis:
    """One spatial axis. `before` and `after` are its pads, and `count` the number of windows."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def positions(self) -> Array:
        """[window, tap], in the unpadded input."""
        return (
            np.arange(self.count)[:, None] * self.stride + np.arange(self.taps) * self.dilation - self.before
        )

    @property
    def unpadded(self) -> slice:
        return slice(self.before, self.before + self.size)

    def tap(self, index: int) -> slice:
        """Where one tap of every window lies in the padded input."""
        return slice(index * self.dilation, index * self.dilation + self.count * self.stride, self.stride)


def lay_out(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Axis]:
    axes, rank, is_explicit = [], len(sizes), auto_pad in ("NOTSET", "")
    for i, (size, taps) in enumerate(zip(sizes, kernel_shape, strict=True)):
        stride, dilation = strides[i] if strides else 1, dilations[i] if dilations else 1
        span = (taps - 1) * dilation + 1
        before, after = (pads[i], pads[rank + i]) if pads and is_explicit else (0, 0)
        if auto_pad.startswith("SAME"):
            count = math.ceil(size / stride)
            total = max((count - 1) * stride + span - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        elif ceil_mode and is_explicit:
            count = math.ceil((size + before + after - span) / stride) + 1
            count -= (count - 1) * stride >= before + size  # It would start in the padding at the end.
        else:
            count = (size + before + after - span) // stride + 1
        if count < 0:
            raise ValueError(f"a window of {span} does not fit an axis of {size}")
        axes.append(Axis(size, taps, stride, dilation, before, after, count))
    return axes


def windows_of(x: Array, axes: Sequence[Axis], filler: Any) -> Array:
    """[batch, channel, *window, *tap], as a view of the padded input."""
    lengths = [max(a.before + a.size, (a.count - 1) * a.stride + a.span, a.span) for a in axes]
    padded = np.full((*x.shape[:2], *lengths), filler, x.dtype)
    trailing(padded, (a.unpadded for a in axes))[...] = x
    every = np.lib.stride_tricks.sliding_window_view(padded, [a.span for a in axes], tuple(range(2, x.ndim)))
    starts = [slice(0, a.count * a.stride, a.stride) for a in axes]
    return trailing(every, starts + [slice(None, None, a.dilation) for a in axes])


def overlaid(axes: Sequence[Axis], leading: Sequence[int], dtype: Any, part: Callable[[Any], Array]) -> Array:
    """The reverse of `windows_of`: the sum of each tap's `part`, laid where that tap lies."""
    lengths = [max(a.before + a.size, a.count * a.stride + a.span) for a in axes]
    total = np.zeros((*leading, *lengths), dtype)
    for tap in np.ndindex(*(a.taps for a in axes)):
        trailing(total, map(Axis.tap, axes, tap))[...] += part(tap)
    return trailing(total, (a.unpadded for a in axes))
