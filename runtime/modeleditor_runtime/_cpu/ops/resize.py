"""Resize and Upsample. Interpolation is separable, so the axes are resampled one at a time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..kernels import operator
from ..operands import (
    Array,
    Ints,
    along,
    axis_indices,
    choose,
    int_list,
    narrow,
    on_axis,
    require_one_of,
    require_shape,
    widen,
)  # fmt: skip


class _Axis(NamedTuple):
    """The scale is `stretched / base`. Kept as a fraction, it makes ties between two pixels exact."""

    axis: int
    length: int
    resized: int
    stretched: float
    base: float


def _plan_axes(x: Array, axes: Ints, scales: Array | None, sizes: Array | None, policy: str) -> list[_Axis]:
    lengths = [x.shape[axis] for axis in axes]
    if scales is not None and scales.size and (sizes is None or not sizes.size):
        require_shape(scales, "scales", [len(axes)])
        if not (np.isfinite(scales) & (scales > 0)).all():
            raise ValueError(f"scales must be positive, not {scales.tolist()}")
        return [
            _Axis(axis, length, math.floor(np.float32(length * scale)) if scale != 1 else length, scale, 1)
            for axis, length, scale in zip(axes, lengths, scales.tolist(), strict=True)
        ]
    if sizes is None or (scales is not None and scales.size):
        raise ValueError("exactly one of scales and sizes must be given")
    require_shape(sizes, "sizes", [len(axes)])
    plans = [
        _Axis(axis, n, size, size, n) for axis, n, size in zip(axes, lengths, int_list(sizes), strict=True)
    ]
    if any(plan.resized < 0 or (plan.resized and not plan.length) for plan in plans):
        raise ValueError(f"axes of sizes {lengths} cannot be resized to {int_list(sizes)}")
    pick = choose(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    )
    if pick is None or 0 in lengths:
        return plans
    *_, stretched, base = pick(plans, key=lambda plan: plan.resized / plan.length)
    return [_Axis(p.axis, p.length, int(p.length * stretched / base + 0.5), stretched, base) for p in plans]


def _source_coordinates(plan: _Axis, mode: str, start: float, end: float) -> Array:
    _, length, resized, stretched, base = plan
    index, last = np.arange(resized), length - 1
    centred = (index + 0.5) * base / stretched
    coordinates = {
        "half_pixel": centred - 0.5,
        "half_pixel_symmetric": (index + 0.5 - resized / 2) * base / stretched + last / 2,
        "pytorch_half_pixel": centred - 0.5 if resized > 1 else np.zeros(1),
        "align_corners": index * last / max(resized - 1, 1),
        "asymmetric": index * base / stretched,
        "tf_half_pixel_for_nn": centred,
        "tf_crop_and_resize": last
        * (np.linspace(start, end, resized) if resized > 1 else np.full(1, (start + end) / 2)),
    }
    return choose("coordinate_transformation_mode", mode, coordinates)


def _nearest(coordinates: Array, mode: str) -> Array:
    roundings = {
        "round_prefer_floor": np.ceil(coordinates - 0.5),
        "round_prefer_ceil": np.floor(coordinates + 0.5),
        "floor": np.floor(coordinates),
        "ceil": np.ceil(coordinates),
    }
    return choose("nearest_mode", mode, roundings).astype(np.int64)


def cubic_weights(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel, factored so that it is exactly zero at distances 1 and 2."""
    near = (distance - 1) * ((a + 2) * distance * distance - distance - 1)
    return np.where(distance <= 1, near, np.where(distance < 2, a * (distance - 1) * (distance - 2) ** 2, 0))


def _interpolate(
    x: Array, plan: _Axis, coordinates: Array, cubic: float | None, antialias: int, exclude_outside: int
) -> Array:
    stretch = max(plan.base / plan.stretched, 1) if antialias else 1
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    taps = np.floor(coordinates).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - coordinates) / stretch
    weights = np.maximum(1 - distance, 0) if cubic is None else cubic_weights(distance, cubic)
    if exclude_outside:
        weights *= (taps >= 0) & (taps < plan.length)
    weights = narrow(weights / weights.sum(0), x.dtype)
    y = np.zeros((*x.shape[: plan.axis], plan.resized, *x.shape[plan.axis + 1 :]), x.dtype)
    for sources, shares in zip(taps, weights, strict=True):
        term = x.take(sources, plan.axis, mode="clip")
        term *= on_axis(shares, plan.axis, x.ndim)
        # A neighbour without weight has no say, even if it is infinite.
        term[along(plan.axis, shares == 0)] = 0
        y += term
    return y


@operator("Resize", since=11)
def resize(
    x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None, *,
    antialias: int = 0, axes: Ints = (), coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75, exclude_outside: int = 0, extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch", mode: str = "nearest", nearest_mode: str = "round_prefer_floor",
) -> Array:  # fmt: skip
    require_one_of("mode", mode, "nearest", "linear", "cubic")
    listed = axis_indices(axes or range(x.ndim), x.ndim)
    plans = _plan_axes(x, listed, scales, sizes, keep_aspect_ratio_policy)
    crops, bounds = (
        coordinate_transformation_mode == "tf_crop_and_resize",
        [0.0] * len(plans) + [1.0] * len(plans),
    )
    if crops and roi is not None and roi.size:
        require_shape(roi, "roi", [len(bounds)])
        bounds = roi.astype(np.float64).tolist()
    is_whole = x.dtype.kind in "iub"
    y = x if mode == "nearest" else x.astype(np.float64) if is_whole else widen(x)
    outside = np.array(False)
    for plan, start, end in zip(plans, bounds, bounds[len(plans) :], strict=False):
        if plan.resized == 0:
            y = y[along(plan.axis, slice(0))]
        if plan.resized == 0 or (
            plan.resized == plan.length and plan.stretched == plan.base and (start, end) == (0, 1)
        ):
            continue
        coordinates = _source_coordinates(plan, coordinate_transformation_mode, start, end)
        if crops:
            outside = outside | on_axis(
                (coordinates < 0) | (coordinates > plan.length - 1), plan.axis, x.ndim
            )
        if mode == "nearest":
            y = y.take(_nearest(coordinates, nearest_mode), plan.axis, mode="clip")
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _interpolate(y, plan, coordinates, cubic, antialias, exclude_outside)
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
