"""Resize and Upsample, whose source coordinates are rounded before they pick or weigh elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..definitions.resize import ROUNDINGS
from ..estimate import OPEN, Array, distance, magnitude, open_where
from ..site import Site
from .registry import bound

_COORDINATE_UNIT = 2.0**-24  # Scales are float32, whatever the data is.


@bound("Resize", "Upsample", computes=False)
def resize(site: Site) -> Any:
    x = site.inputs[0]
    scales = _scales(site)
    if site.shape_open or not site.exact_apart_from([0]):
        site.shape_open = True
        return OPEN
    if not site.result.size or not x.value.size:
        return 0.0
    coordinates = [_coordinates(site, axis, scale) for axis, scale in enumerate(scales)]
    error = (
        _nearest(site, coordinates) if site.attribute("mode") == "nearest" else _blended(site, coordinates)
    )
    if _transformation(site) == "tf_crop_and_resize":
        for axis, (position, slack) in enumerate(coordinates):
            last = x.value.shape[axis] - 1
            on_edge = (slack > 0) & ((np.abs(position) <= slack) | (np.abs(position - last) <= slack))
            error = open_where(on_edge.reshape((-1,) + (1,) * (x.value.ndim - axis - 1)), error)
        if x.is_float:
            error = error + site.precision.rounding(site.result)
    return error


def _transformation(site: Site) -> str:
    return site.attribute("coordinate_transformation_mode", "asymmetric")


def _axes(site: Site) -> list[int]:
    rank = site.result.ndim
    return [axis % rank for axis in site.attribute("axes", range(rank))]


def _scales(site: Site) -> list[float]:
    before, after = site.inputs[0].value.shape, site.result.shape
    scales = [1.0] * len(before)
    given = site.input(2 if site.node.version >= 11 else 1)
    factors = given.value.tolist() if given else site.attribute("scales", ())
    if factors:
        for axis, factor in zip(_axes(site), factors, strict=True):
            scales[axis] = factor
            # The product may be taken in float32, and land on the other side of a whole number.
            length = factor * before[axis]
            site.shape_open |= math.floor(np.float32(length)) != math.floor(length)
        return scales
    policy = site.attribute("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return [new / max(old, 1) for old, new in zip(before, after, strict=True)]
    ratios = [
        size / max(before[axis], 1) for axis, size in zip(_axes(site), site.inputs[3].value, strict=True)
    ]
    for axis in _axes(site):
        scales[axis] = min(ratios) if policy == "not_larger" else max(ratios)
        site.shape_open |= abs(scales[axis] * before[axis] % 1 - 0.5) < 1e-5 and not _is_short(scales[axis])
    return scales


def is_nearly_on_a_pixel(site: Site) -> bool:
    """Whether rounding may move a source position off a whole number."""
    coordinates = (_coordinates(site, axis, scale) for axis, scale in enumerate(_scales(site)))
    return any(((slack > 0) & (np.abs(at - np.rint(at)) < 1e-12)).any() for at, slack in coordinates)


def _is_short(number: float) -> bool:
    """Whether the number has so few bits that products with small integers are exact."""
    return (number * 256) % 1 == 0


def _coordinates(site: Site, axis: int, scale: float) -> tuple[Array, Array]:
    """Where each output position lies in the input, and by how much rounding may move it."""
    before, after = site.inputs[0].value.shape[axis], site.result.shape[axis]
    index = np.arange(after, dtype=np.float64)
    mode = _transformation(site)
    exact = _is_short(scale) and _is_short(1 / scale)
    if mode == "asymmetric":
        position = index / scale
    elif mode == "tf_half_pixel_for_nn":
        position = (index + 0.5) / scale
    elif mode == "align_corners":
        step = (before - 1) / max(after - 1, 1)
        position, exact = index * step, _is_short(step)
    elif mode == "tf_crop_and_resize":
        start, end = 0.0, 1.0
        if axis in _axes(site) and site.input(1) and site.inputs[1].value.size:
            start, end = site.inputs[1].value.reshape(2, -1)[:, _axes(site).index(axis)]
        step = (end - start) * (before - 1) / max(after - 1, 1)
        position = (
            start * (before - 1) + index * step if after > 1 else index + (start + end) * (before - 1) / 2
        )
        exact = _is_short(step) and _is_short(start) and _is_short(end)
    else:
        position = (index + 0.5) / scale - 0.5
        if mode == "half_pixel_symmetric":
            position += before / 2 * (1 - after / (scale * before))
            exact = exact and after == scale * before
        elif mode == "pytorch_half_pixel" and after == 1:
            position *= 0
    unit = _COORDINATE_UNIT
    if mode == "tf_crop_and_resize" or site.precision.wgsl:
        unit = max(unit, site.precision.unit if mode == "tf_crop_and_resize" else 2 * unit)
    return position, np.full(after, 0.0 if exact else 8 * unit * (before + np.abs(position).max()))


def _nearest(site: Site, coordinates: list[tuple[Array, Array]]) -> Any:
    """The range of the elements on both sides of each tie."""
    x = site.inputs[0]
    picks = []
    for size, (position, slack) in zip(x.value.shape, coordinates, strict=True):
        if mode := site.attribute("nearest_mode"):
            ends = [ROUNDINGS[mode](position + sign * slack) for sign in (-1, 1)]
        else:  # Before version 11, nothing says which way a downsampled position is rounded.
            ends = [
                np.floor(position - slack),
                (np.ceil if len(position) < size else np.floor)(position + slack),
            ]
        picks.append([np.clip(end, 0, size - 1).astype(np.intp) for end in ends])
    if x.is_exact and all(np.array_equal(low, high) for low, high in picks):
        return 0.0
    if x.value.dtype.kind == "O":
        return OPEN
    low, high = x.real - x.error, x.real + x.error
    for axis, (first, second) in enumerate(picks):
        low = np.minimum(low.take(first, axis), low.take(second, axis))
        high = np.maximum(high.take(first, axis), high.take(second, axis))
    return distance(high, low)


def _blended(site: Site, coordinates: list[tuple[Array, Array]]) -> Any:
    x, precision = site.inputs[0], site.precision
    if not np.isfinite(x.real).all():  # A neighbour of weight zero may or may not be read.
        return OPEN
    sizes = zip(x.value.shape, coordinates, strict=True)
    axes = tuple(
        i for i, (size, (position, _)) in enumerate(sizes) if not np.array_equal(position, np.arange(size))
    )
    peak = magnitude(x.value).max(axes, keepdims=True)
    # Cubic weights overshoot: their magnitudes sum to at most 1.5 along each axis.
    gain = 1.5 ** len(axes) if site.attribute("mode") == "cubic" else 1.0
    drift = sum(float(coordinates[axis][1].max()) for axis in axes)
    taps = sum(x.value.shape[axis] for axis in axes) if site.attribute("antialias") else 0
    relative = (
        2 * drift + (32 + taps + 64 * (gain > 1)) * _COORDINATE_UNIT + 4 * len(axes) * precision.half_unit
    )
    error = gain * (np.broadcast_to(x.error, x.value.shape).max(axes, keepdims=True) + peak * relative)
    if not x.is_float:  # Nothing says how integers are rounded, or what an overshoot becomes.
        return OPEN if gain > 1 else np.floor(error) + max(len(axes), 1)
    return open_where(
        peak * 4 * gain > precision.largest, error + 4 * precision.underflow + precision.rounding(site.result)
    )
