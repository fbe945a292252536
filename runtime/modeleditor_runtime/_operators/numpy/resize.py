"""Resize and Upsample. Interpolation is separable, so the axes are resampled one at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..kernels import attributes_of, narrow, operator, widen
from ..operands import Array, along, on_axis
from ..resampling import corner_passes, resamplings


def _interpolate(x: Array, axis: int, taps: Array, weights: Array) -> Array:
    y = np.zeros((*x.shape[:axis], taps.shape[1], *x.shape[axis + 1 :]), x.dtype)
    for sources, shares in zip(taps, narrow(weights, x.dtype), strict=True):
        term = x.take(sources, axis)
        term *= on_axis(shares, axis, x.ndim)
        # A neighbour without weight has no say, even if it is infinite.
        term[along(axis, shares == 0)] = 0
        y += term
    return y


@operator("Resize", since=11)
@attributes_of(resamplings)
def resize(
    x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None, *,
    extrapolation_value: float = 0.0, mode: str = "nearest", **attributes: Any,
) -> Array:  # fmt: skip
    steps = resamplings(x.shape, roi, scales, sizes, mode=mode, **attributes)
    y = x if mode == "nearest" else x.astype(np.float64) if x.dtype.kind in "iub" else widen(x)
    outside = np.array(False)
    for axis, sources, weights, beyond in steps:
        y = y.take(sources[0], axis) if weights is None else _interpolate(y, axis, sources, weights)
        if beyond.any():
            outside = outside | on_axis(beyond, axis, x.ndim)
    if outside.any():
        y = np.where(outside, np.asarray(extrapolation_value).astype(y.dtype), y)
    if x.dtype.kind in "iu" and mode != "nearest":
        limits = np.iinfo(x.dtype)
        y = np.clip(np.rint(y), limits.min, np.nextafter(limits.max + 1.0, 0))
    return narrow(y, x.dtype)


@operator("Upsample", since=9)
@operator("Resize")
def resize_from_corner(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    for keywords in corner_passes(scales, mode):
        x = resize(x, **keywords)
    return x


@operator("Upsample", since=7)
def upsample(x: Array, *, scales: tuple[float, ...], mode: str = "nearest") -> Array:
    return resize_from_corner(x, np.array(scales), mode=mode)
