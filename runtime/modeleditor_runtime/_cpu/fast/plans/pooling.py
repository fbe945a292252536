"""Pooling, and means over some axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._interface.fused import ChainStep, encode_steps
from ...._operators.kernels import attributes_of
from ...._operators.operands import Array, Ints, axis_indices, int_list, require_rank
from ...._operators.windows import sliding_windows
from ..layout import Layout
from ..lines import launch_columns
from ..memory import FLOAT32
from ..pixels import Pixels
from ..planes import per_plane
from ..site import Plan, Site, planner, replayable

_DIVISION = encode_steps([ChainStep("Div", (0, 1), {})])


@planner("MaxPool", mixed_types=True, widens=False)
@attributes_of(sliding_windows)
def plan_max_pool(site: Site, x: Layout, *, storage_order: int = 0, **attributes: Any) -> Plan | None:
    windows = sliding_windows(x.shape[2:], **attributes).trimmed()
    shape = x.shape[:2] + windows.output
    if len(site.node.outputs) > 1 or 0 in shape or x.dtype == np.int32 or not site.is_worthwhile(x.size):
        return None
    if x.dtype == FLOAT32 and not x.is_channels_last:
        return site.filling(Layout.row_major(shape), per_plane(site, "max", x, windows))
    y = Layout.channels_last(shape, x.dtype)
    return site.filling(y, Pixels(site, y.by_pixel, x.in_pixels(), windows).per_channel(is_maximum=True))


@planner("AveragePool")
@attributes_of(sliding_windows)
def plan_average_pool(site: Site, x: Layout, *, count_include_pad: int = 0, **attributes: Any) -> Plan | None:
    windows = sliding_windows(x.shape[2:], **attributes)
    y, taps = Layout.channels_last(x.shape[:2] + windows.output), math.prod(windows.trimmed().kernel)
    if not y.size or not site.is_worthwhile(x.size):
        return None
    # A power of two keeps the sums from overflowing, and rounds nothing.
    share = 0.5 ** (taps - 1).bit_length()
    weights = np.full(x.shape[1], share, FLOAT32)
    counts = np.ascontiguousarray(windows.counts(bool(count_include_pad))[..., None] * share, FLOAT32)
    pixels = Pixels(
        site, y.by_pixel, x.in_pixels(), windows.trimmed(), steps=_DIVISION, operands=[Layout.of(counts)]
    )
    launch = pixels.per_channel(shares_weights=True)
    return site.filling(y, lambda y, x: launch(y, x, weights, None, None, None, counts))


def _plan_mean(site: Site, x: Layout, axes: Ints, keepdims: int) -> Plan | None:
    axes = sorted(axis_indices(axes, x.ndim))
    if not axes or axes != list(range(axes[0], axes[-1] + 1)) or not site.is_worthwhile(x.size):
        return None
    y = Layout.row_major(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    # The columns are the axes that stay and lie within the others in memory.
    inner = [axis for axis in kept if abs(x.strides[axis]) < max(abs(x.strides[at]) for at in axes)]
    order = [*(axis for axis in kept if axis not in inner), *axes, *inner]
    launch = launch_columns(site, "mean", y.transpose(order), x.transpose(order), len(axes), len(inner))
    fill = site.filling(y, launch)
    return replayable(lambda x, *_: fill(x) if keepdims else fill(x).squeeze(tuple(axes)))


@planner("GlobalAveragePool")
def plan_global_average_pool(site: Site, x: Layout) -> Plan | None:
    require_rank(x, "X", 2)
    return _plan_mean(site, x, range(2, x.ndim), 1)


@planner("ReduceMean")
def plan_mean_by_attribute(site: Site, x: Layout, *, axes: Ints = (), keepdims: int = 1) -> Plan | None:
    return _plan_mean(site, x, axes or range(x.ndim), keepdims)


@planner("ReduceMean", since=18, deciding=(1,))
def plan_mean(
    site: Site, x: Layout, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Plan | None:
    listed = [] if axes is None else int_list(axes)
    return _plan_mean(site, x, listed if listed or noop_with_empty_axes else range(x.ndim), keepdims)
