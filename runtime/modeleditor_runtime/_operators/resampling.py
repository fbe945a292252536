"""The geometry of Resize and of sampling: which source pixels each new one draws on, axis by axis."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from modeleditor.internal import common_scale, proportional_length, scaled_length

from . import operands
from .operands import Array, Ints, Shaped


class Resampling(NamedTuple):
    """`sources` and `weights` are [tap, new position]. The nearest pixel is one tap, without weights."""

    axis: int
    sources: Array
    weights: Array | None
    outside: Array
    """The new positions that take the extrapolation value."""


class _Axis(NamedTuple):
    """The scale is `stretched / base`. Kept as a fraction, it makes ties between two pixels exact."""

    axis: int
    length: int
    resized: int
    stretched: float
    base: float


def _plan_axes(
    shape: Ints, axes: Ints, scales: Array | None, sizes: Array | None, policy: str
) -> list[_Axis]:
    lengths = [shape[axis] for axis in axes]
    if scales is not None and scales.size and (sizes is None or not sizes.size):
        operands.require_shape(scales, "scales", [len(axes)])
        if not (np.isfinite(scales) & (scales > 0)).all():
            raise ValueError(f"scales must be positive, not {scales.tolist()}")
        return [
            _Axis(axis, length, scaled_length(length, scale), scale, 1)
            for axis, length, scale in zip(axes, lengths, scales.tolist(), strict=True)
        ]
    if sizes is None or (scales is not None and scales.size):
        raise ValueError("exactly one of scales and sizes must be given")
    operands.require_shape(sizes, "sizes", [len(axes)])
    plans = [
        _Axis(axis, n, size, size, n)
        for axis, n, size in zip(axes, lengths, operands.int_list(sizes), strict=True)
    ]
    if any(plan.resized < 0 or (plan.resized and not plan.length) for plan in plans):
        raise ValueError(f"axes of sizes {lengths} cannot be resized to {operands.int_list(sizes)}")
    operands.require_one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    scale = common_scale(lengths, operands.int_list(sizes), policy)
    if scale is None:
        return plans
    return [_Axis(plan.axis, plan.length, proportional_length(plan.length, scale), *scale) for plan in plans]


def _source_coordinates(plan: _Axis, mode: str, start: float, end: float) -> Array:
    """Each divides last, so that a position exactly on a pixel, or between two, is not rounded off it."""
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
        "tf_crop_and_resize": (start * (resized - 1 - index) + end * index) * last / (resized - 1)
        if resized > 1
        else np.full(1, (start + end) * last / 2),
    }
    return operands.choose("coordinate_transformation_mode", mode, coordinates)


def _nearest(coordinates: Array, mode: str) -> Array:
    roundings = {
        "round_prefer_floor": np.ceil(coordinates - 0.5),
        "round_prefer_ceil": np.floor(coordinates + 0.5),
        "floor": np.floor(coordinates),
        "ceil": np.ceil(coordinates),
    }
    return operands.choose("nearest_mode", mode, roundings).astype(np.int64)


def cubic_weights(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel, factored so that it is exactly zero at distances 1 and 2."""
    near = (distance - 1) * ((a + 2) * distance * distance - distance - 1)
    return np.where(distance <= 1, near, np.where(distance < 2, a * (distance - 1) * (distance - 2) ** 2, 0))


def _taps(
    plan: _Axis, coordinates: Array, cubic: float | None, antialias: int, exclude_outside: int
) -> tuple[Array, Array]:
    stretch = max(plan.base / plan.stretched, 1) if antialias else 1
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    taps = np.floor(coordinates).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - coordinates) / stretch
    weights = np.maximum(1 - distance, 0) if cubic is None else cubic_weights(distance, cubic)
    if exclude_outside:
        weights *= (taps >= 0) & (taps < plan.length)
    return taps, weights / weights.sum(0)


def resamplings(
    shape: Ints, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None, *,
    antialias: int = 0, axes: Ints = (), coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75, exclude_outside: int = 0, keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest", nearest_mode: str = "round_prefer_floor",
) -> Iterator[Resampling]:  # fmt: skip
    """One for each axis that Resize changes, from the input's shape, the other inputs and the attributes."""
    operands.require_one_of("mode", mode, "nearest", "linear", "cubic")
    listed = operands.axis_indices(axes or range(len(shape)), len(shape))
    plans = _plan_axes(shape, listed, scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = [0.0] * len(plans) + [1.0] * len(plans)
    if crops and roi is not None and roi.size:
        operands.require_shape(roi, "roi", [len(bounds)])
        bounds = roi.astype(np.float64).tolist()
    for plan, start, end in zip(plans, bounds, bounds[len(plans) :], strict=False):
        if plan.resized == 0:
            yield Resampling(plan.axis, np.empty((1, 0), np.int64), None, np.empty(0, bool))
        elif plan.resized != plan.length or plan.stretched != plan.base or (start, end) != (0, 1):
            coordinates = _source_coordinates(plan, coordinate_transformation_mode, start, end)
            if mode == "nearest":
                sources, weights = _nearest(coordinates, nearest_mode)[None], None
            else:
                cubic = cubic_coeff_a if mode == "cubic" else None
                sources, weights = _taps(plan, coordinates, cubic, antialias, exclude_outside)
            outside = crops & ((coordinates < 0) | (coordinates > plan.length - 1))
            yield Resampling(plan.axis, sources.clip(0, plan.length - 1), weights, outside)


def corner_passes(scales: Array, mode: str) -> Iterator[dict[str, Any]]:
    """Upsample and the Resize of opset 10, as the keywords of two later Resizes."""
    shared = {
        "coordinate_transformation_mode": "asymmetric",
        "mode": "linear" if mode == "bilinear" else mode,
    }
    # The nearest pixel is the one before when enlarging, and the one after when shrinking.
    yield {**shared, "scales": np.minimum(scales, 1), "nearest_mode": "ceil"}
    yield {**shared, "scales": np.maximum(scales, 1), "nearest_mode": "floor"}


def grid_mode(x: Shaped, grid: Shaped, mode: str, padding_mode: str) -> str:
    """Checks GridSample's operands, and gives its mode by the name that opset 20 has for it."""
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode)
    operands.require_one_of("mode", mode, "linear", "nearest", "cubic")
    operands.require_one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    operands.require_rank(x, "X", 3)
    operands.require_rank(grid, "grid", len(x.shape), len(x.shape))
    operands.require_shape(grid, "grid", (x.shape[0], *grid.shape[1:-1], len(x.shape) - 2))
    return mode


def affine_lines(theta: Shaped, size: Array, align_corners: int) -> list[Array]:
    """For each spatial axis of AffineGrid, the pixels' coordinates before `theta` moves them."""
    operands.require_one_of("the length of size", size.size, 4, 5)
    batch, _, *extents = operands.int_list(size)
    operands.require_shape(theta, "theta", [batch, len(extents), len(extents) + 1])
    if min(extents) < 0:
        raise ValueError(f"size has a negative entry: {operands.int_list(size)}")
    return [np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in extents]
