"""Convolutions. With enough channels their results have those last, and so have all that follow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._interface.fused import DOMAIN
from ...._operators.kernels import attributes_of
from ...._operators.operands import Array, Sizes, require_shape
from ...._operators.windows import Windows, conv_transpose_windows, conv_windows, sliding_windows
from ..chains import plan_copy
from ..layout import Layout
from ..memory import FLOAT32
from ..pixels import Pixels, by_tap, depthwise_weights
from ..planes import convolve_planes
from ..site import MULTIPLY_ADDS_PER_UNIT, Plan, Site, planner, replayable
from ..tiling import Tiling
from .elementwise import FLOATS
from .matmul import with_epilogue


def is_worthwhile(site: Site, x: Layout, w: Layout, group: int, windows: Windows) -> bool:
    each = max(w.size // MULTIPLY_ADDS_PER_UNIT, w.size // w.shape[0] * group)
    return 0 not in windows.output and site.is_worthwhile(x.shape[0] * math.prod(windows.output) * each)


def _has_one_float_type(x: Layout, w: Layout, *others: Layout | None) -> bool:
    """But x may have been widened."""
    return (
        w.dtype in FLOATS and x.dtype in (w.dtype, FLOAT32) and all(z.dtype == w.dtype for z in others if z)
    )


def _suits_pixels(site: Site, x: Layout, w: Layout, group: int) -> bool:
    """Vectors run along the channels if they would be half full, or if that saves a conversion."""
    columns = w.shape[0] if group == w.shape[0] == x.shape[1] else w.shape[0] // group
    return columns >= site.lanes // 2 or (group == 1 and x.is_channels_last) or w.dtype != FLOAT32


def _convolve_pixels(
    site: Site, y: Layout, x: Layout, w: Layout, bias: Layout | None, group: int, windows: Windows,
    steps: str = "[]", operands: Sequence[Layout] = (),
    filters: Callable[[Array], Array] = np.asarray, biases: Callable[[Array], Array] = np.asarray,
) -> Plan:  # fmt: skip
    """The plan takes x, w, the bias if there is one, and the operands. It convolves with `filters(w)`."""
    is_depthwise = 1 < group == y.shape[1] == x.shape[1]
    image = x.in_pixels(None if is_depthwise else FLOAT32)
    stretched = [operand.broadcast_to(y.shape).by_pixel for operand in operands]
    pixels = Pixels(site, y.by_pixel, image, windows, bool(bias), steps=steps, operands=stretched)
    tiling = Tiling.of(site, y.shape[1] // group)
    launch = pixels.per_channel() if is_depthwise else pixels.filtered(tiling, group)
    keep, keep_bias, allocate = site.keeper("panels", w), site.keeper("bias", bias), site.allocator(y)

    def pack(w: Array) -> Array:
        return depthwise_weights(w) if is_depthwise else tiling.pack(by_tap(w, group))

    @replayable
    def run(x: Array, w: Array, bias: Array | None = None, *operands: Array) -> Array:
        shifts = None if bias is None else keep_bias(lambda: biases(bias).astype(FLOAT32))
        launch(y := allocate(), x, keep(lambda: pack(filters(w))), shifts, None, None, *operands)
        return y

    return run


@planner("Conv", mixed_types=True, widens=False)
@planner("FusedConv", domain=DOMAIN, mixed_types=True, widens=False)
@attributes_of(conv_windows)
def plan_conv(
    site: Site, x: Layout, w: Layout, bias: Layout | None = None, *operands: Layout, steps: str = "[]",
    group: int = 1, **attributes: Any,
) -> Plan | None:  # fmt: skip
    windows = conv_windows(x.shape, w.shape, group=group, **attributes)
    require_shape(bias, "B", w.shape[:1])
    if not _has_one_float_type(x, w, bias, *operands) or not is_worthwhile(site, x, w, group, windows):
        return None
    y = Layout.channels_last((x.shape[0], w.shape[0], *windows.output), w.dtype)

    def plan_for(steps: str, operands: Sequence[Layout]) -> Plan:
        if _suits_pixels(site, x, w, group):
            return _convolve_pixels(site, y, x, w, bias, group, windows, steps, operands)
        return convolve_planes(site, x, w, bias, group, windows, steps, operands)

    # A second step would round a half type twice.
    return with_epilogue(plan_for, steps, operands) if w.dtype == FLOAT32 else plan_for(steps, operands)


def _phase_filters(w: Array, group: int, strides: Sizes) -> Array:
    """The filters of a convolution whose output channels are [group, *phase of the stride, channel]."""
    rank = len(strides)
    taps = [size // stride for size, stride in zip(w.shape[2:], strides, strict=True)]
    split = w.reshape(
        group, -1, w.shape[1], *(size for pair in zip(taps, strides, strict=True) for size in pair)
    )
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    ordered = np.flip(split, tuple(tap_axes)).transpose(0, *phase_axes, 2, 1, *tap_axes)
    return ordered.reshape(-1, len(w) // group, *taps)


@planner("ConvTranspose", mixed_types=True, widens=False)
@attributes_of(conv_transpose_windows)
def plan_conv_transpose(
    site: Site, x: Layout, w: Layout, bias: Layout | None = None, *, group: int = 1, **attributes: Any
) -> Plan | None:
    whole = conv_transpose_windows(x.shape, w.shape, group=group, **attributes)
    strides, rank, channels = whole.strides, x.ndim - 2, w.shape[1] * group
    require_shape(bias, "B", [channels])
    if not _has_one_float_type(x, w, bias) or not site.is_worthwhile(x.size * w.size // w.shape[0] // 8):
        return None
    # Filling filters up with zeros would spread an infinite input further than its window.
    if set(whole.dilations) != {1} or any(
        size % step for size, step in zip(whole.kernel, strides, strict=True)
    ):
        return None
    if any(
        before + size > (length - 1) * step + span
        for size, span, step, _, before, _, length in zip(*whole, strict=True)
    ):
        return None
    taps = tuple(size // step for size, step in zip(whole.kernel, strides, strict=True))
    windows = sliding_windows(x.shape[2:], kernel_shape=taps, pads=tuple(count - 1 for count in taps) * 2)
    phases = math.prod(strides)
    convolve = _convolve_pixels(
        site, Layout.channels_last((x.shape[0], channels * phases, *windows.output), w.dtype), x, w, bias,
        group, windows, filters=lambda w: _phase_filters(w, group, strides),
        biases=lambda bias: np.tile(bias.reshape(group, -1), phases).ravel(),
    )  # fmt: skip
    split = Layout.row_major((x.shape[0], *windows.output, group, *strides, w.shape[1]), w.dtype)
    pairs = (axis for at in range(1, rank + 1) for axis in (at, at + rank + 1))
    order = [0, *pairs, rank + 1, 2 * rank + 2]
    mixed = split.transpose(order)
    dense = Layout.row_major(mixed.shape, w.dtype)
    interleave = np.asarray if mixed == dense else plan_copy(site, mixed, dense)
    shape = (
        x.shape[0],
        *(count * step for count, step in zip(windows.output, strides, strict=True)),
        channels,
    )

    @replayable
    def run(*inputs: Array) -> Array:
        y = np.moveaxis(convolve(*inputs), 1, -1).reshape(split.shape, copy=False)
        return np.moveaxis(interleave(y.transpose(order)).reshape(shape, copy=False), -1, 1)[whole.interior]

    return run
