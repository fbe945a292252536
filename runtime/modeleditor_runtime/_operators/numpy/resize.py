"""Resize and Upsample. Interpolation is separable, so the axes are resampled one at a time."""

from __future__ import annotations

import numpy as np

from ..kernels import operator
from ..operands import (
    Array,
    Ints,
    along,
    narrow,
    on_axis,
    require_shape,
    widen,
)
from ..resampling import resamplings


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
def resize(
    x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None, *,
    antialias: int = 0, axes: Ints = (), coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75, exclude_outside: int = 0, extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch", mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:  # fmt: skip
    steps = resamplings(
        x.shape, roi, scales, sizes, antialias=antialias, axes=axes,
        coordinate_transformation_mode=coordinate_transformation_mode, cubic_coeff_a=cubic_coeff_a,
        exclude_outside=exclude_outside, keep_aspect_ratio_policy=keep_aspect_ratio_policy, mode=mode,
        nearest_mode=nearest_mode,
    )  # fmt: skip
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
    mode = "linear" if mode == "bilinear" else mode
    require_shape(scales, "scales", [x.ndim])
    # The nearest pixel is the one before when enlarging, and the one after when shrinking.
    for rounding, part in (("ceil", np.minimum(scales, 1)), ("floor", np.maximum(scales, 1))):
        x = resize(
            x, None, part, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=rounding
        )
    return x


@operator("Upsample", since=7)
def upsample(x: Array, *, scales: tuple[float, ...], mode: str = "nearest") -> Array:
    return resize_from_corner(x, np.array(scales), mode=mode)
