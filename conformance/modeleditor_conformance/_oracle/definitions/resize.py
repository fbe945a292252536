"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .elements import along, extremes, integers
from .registry import Array, define

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


def cubic_weight(distance: Array, a: float = -0.75) -> Array:
    d = np.abs(distance)
    return np.where(
        d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
    )


def linear_weight(distance: Array) -> Array:
    return np.maximum(1 - np.abs(distance), 0)


def _source(mode: str, before: int, after: int, scale: float, start: float, end: float) -> Array:
    """Where each output position lies in the input."""
    x = np.arange(after, dtype=np.float64)
    match mode:
        case "asymmetric":
            return x / scale
        case "tf_half_pixel_for_nn":
            return (x + 0.5) / scale
        case "align_corners":
            return x * (before - 1) / max(after - 1, 1)
        case "tf_crop_and_resize" if after > 1:
            return start * (before - 1) + x * (end - start) * (before - 1) / (after - 1)
        case "tf_crop_and_resize":
            return x + 0.5 * (start + end) * (before - 1)
        case "half_pixel_symmetric":
            return before / 2 * (1 - after / (scale * before)) + (x + 0.5) / scale - 0.5
        case "pytorch_half_pixel" if after <= 1:
            return x
    return (x + 0.5) / scale - 0.5


def _blended(
    x: Array, axis: int, source: Array, weigh: Callable[[Array], Array], stretch: float, exclude_outside: int
) -> Array:
    size, reach = x.shape[axis], math.ceil(2 * stretch)
    taps = np.floor(source).astype(int) + np.arange(1 - reach, reach + 1)[:, None]
    weights = weigh((taps - source) / stretch)
    if exclude_outside:
        weights = np.where((taps >= 0) & (taps < size), weights, 0)
    weights = weights / weights.sum(0)
    terms = zip(np.clip(taps, 0, size - 1), weights, strict=True)
    return functools.reduce(np.add, (x.take(at, axis) * along(w, axis, x.ndim) for at, w in terms if w.any()))


def _targets(before: list[int], scales: Any, sizes: list[int], policy: str) -> list[tuple[int, float]]:
    """The new length and the scale of each resized axis."""
    if not sizes:
        return [(math.floor(old * scale), scale) for old, scale in zip(before, np.ravel(scales), strict=True)]
    ratios = [new / max(old, 1) for old, new in zip(before, sizes, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, ratios, strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [(math.floor(scale * old + 0.5), scale) for old in before]


@define("Resize")
def resize(
    x: Array,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    version: int,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Any = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    if version < 11:
        return upsample(x, roi, mode=mode)
    chosen, crops = axes or range(x.ndim), coordinate_transformation_mode == "tf_crop_and_resize"
    regions = roi.reshape(2, -1).T if crops and roi is not None and roi.size else [(0.0, 1.0)] * len(chosen)
    targets = _targets([x.shape[i] for i in chosen], scales, integers(sizes), keep_aspect_ratio_policy)
    weigh = functools.partial(cubic_weight, a=cubic_coeff_a) if mode == "cubic" else linear_weight
    y, outside = x, np.array(False)
    for axis, (after, scale), region in zip(chosen, targets, regions, strict=True):
        before = x.shape[axis]
        source = (
            _source(coordinate_transformation_mode, before, after, scale, *region) if after else np.zeros(0)
        )
        stretch = max(1 / scale, 1) if antialias and after else 1
        if crops:
            outside = outside | along((source < 0) | (source > before - 1), axis, x.ndim)
        if mode == "nearest" or not after:
            y = y.take(np.clip(ROUNDINGS[nearest_mode](source), 0, before - 1).astype(int), axis)
        elif stretch > 1 or not np.array_equal(source, np.arange(before)):
            y = _blended(y, axis, source, weigh, stretch, exclude_outside)
    if y.dtype != x.dtype:
        y = np.clip(np.rint(y), *extremes(x.dtype)).astype(x.dtype)
    return np.where(outside, np.array(extrapolation_value).astype(x.dtype), y) if outside.any() else y


@define("Upsample")
def upsample(x: Array, given: Any = None, *, mode: str = "nearest", scales: Any = None) -> Array:
    factors = scales if given is None else given
    return resize(
        x,
        None,
        factors,
        version=11,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
