"""The sizes that involve rounding. Inference and the kernels both take them from here."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np


def window_count(
    size: int, span: int, stride: int, pads: tuple[int, int], auto_pad: str, ceil_mode: int
) -> int:
    """How many windows of a convolution or a pool lie along an axis. Negative where none fits."""
    if auto_pad.startswith("SAME"):
        return -(-size // stride)
    if auto_pad == "VALID":
        pads, ceil_mode = (0, 0), 0
    room = size + sum(pads) - span
    count = (-(-room // stride) if ceil_mode else room // stride) + 1
    # A last window that would start in the padding is dropped.
    count -= bool(ceil_mode) and (count - 1) * stride >= size + pads[0]
    return -1 if count == 0 < size else count


def scaled_length(length: int, scale: float) -> int:
    """The product is rounded to float32, the type of the scale, so that 10 by 0.7 gives 7."""
    return length if scale == 1 else math.floor(np.float32(length * scale))


def common_scale(lengths: Sequence[int], sizes: Sequence[int], policy: str) -> tuple[int, int] | None:
    """The one fraction by which a Resize that keeps the aspect ratio scales its axes."""
    if policy == "stretch" or not lengths or 0 in lengths:
        return None
    pick = min if policy == "not_larger" else max
    return pick(zip(sizes, lengths, strict=True), key=lambda pair: pair[0] / pair[1])


def proportional_length(length: int, scale: tuple[int, int]) -> int:
    """Halves round up."""
    return (2 * length * scale[0] + scale[1]) // (2 * scale[1])


def range_length(start: float, limit: float, delta: float) -> int:
    """Exact for integers, and in float64 for floats of any type."""
    if delta == 0:
        raise ValueError("delta is zero")
    if isinstance(delta, int):
        return max(-int((start - limit) // delta), 0)
    steps = (limit - start) / delta
    if not math.isfinite(steps):
        raise ValueError(f"the range from {start} to {limit} in steps of {delta} has no length")
    return max(math.ceil(steps), 0)


def onnx_slice(size: int, start: int, end: int, step: int) -> slice:
    """Stepping backwards, ONNX clamps the start to the first element, where Python selects nothing."""
    return slice(max(start, -size), end, step)
