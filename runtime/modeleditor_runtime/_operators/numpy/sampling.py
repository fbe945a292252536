"""Operators that read an image at computed, fractional positions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..kernels import attributes_of, in_float32, narrow, operator, widen
from ..operands import Array
from ..resampling import affine_lines, cubic_weights, grid_mode
from ..windows import deformable_windows
from .convolution import add_bias

_FAR = 2.0**52  # coordinates are limited to this, so that they fit an int64


def _reflect(coordinates: Array, low: float, high: float) -> Array:
    span = high - low
    return high - np.abs((coordinates - low) % (2 * span) - span) if span else np.zeros_like(coordinates)


def _taps(
    coordinates: Array, size: int, mode: str, padding: str, align_corners: int
) -> list[tuple[Array, Array, Array]]:
    """The pixels that each coordinate draws on along one axis: index, weight, and whether it exists."""
    margin = 0.0 if align_corners else 0.5
    coordinates = np.clip(coordinates, -_FAR, _FAR)
    if padding == "reflection":
        coordinates = _reflect(coordinates, -margin, size - 1 + margin)
    if mode == "nearest":
        pixels = [(np.rint(coordinates), np.ones(()))]
    else:
        floor, offsets = np.floor(coordinates), (0, 1) if mode == "linear" else (-1, 0, 1, 2)
        distances = [np.abs(coordinates - floor - offset) for offset in offsets]
        weights = [1 - d if mode == "linear" else cubic_weights(d, -0.75) for d in distances]
        pixels = [(floor + offset, weight) for offset, weight in zip(offsets, weights, strict=True)]
    taps = []
    for index, weight in pixels:
        if padding == "reflection":
            index = _reflect(index, -margin, size - 1 + margin)
        exists = ~((index < 0) | (index >= size)) | (padding != "zeros")
        taps.append((np.clip(index.astype(np.int64), 0, size - 1), weight, exists))
    return taps


def _sample(
    x: Array,
    coordinates: Sequence[Array],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: int = 0,
) -> Array:
    """Read [batch, channel, *spatial] at a [batch, point] array for each axis, as [batch, point, channel]."""
    y = np.zeros((*coordinates[0].shape, x.shape[1]), x.dtype)
    if x.size == 0:
        return y
    pixels, images = np.moveaxis(x, 1, -1), np.arange(len(x))[:, None]
    axes = [
        _taps(c, size, mode, padding, align_corners) for c, size in zip(coordinates, x.shape[2:], strict=True)
    ]
    for corner in itertools.product(*axes):
        indices, weights, exists = zip(*corner, strict=True)
        term = pixels[(images, *indices)]
        if mode != "nearest":
            term *= narrow(np.prod(weights, 0), x.dtype)[..., None]
        np.add(y, term, out=y, where=np.all(exists, 0)[..., None])
    return y


@operator("GridSample")
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    mode = grid_mode(x, grid, mode, padding_mode)
    points = grid.astype(np.float64).reshape(len(x), math.prod(grid.shape[1:-1]), x.ndim - 2)
    coordinates = [
        points[..., -1 - axis] * (size - bool(align_corners)) / 2 + (size - 1) / 2
        for axis, size in enumerate(x.shape[2:])
    ]
    values = x.astype(np.float64) if x.dtype.kind in "iub" and mode != "nearest" else widen(x)
    y = _sample(values, coordinates, mode, padding_mode, align_corners)
    return narrow(y.mT.reshape(*x.shape[:2], *grid.shape[1:-1]), x.dtype)


@operator("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    lines = affine_lines(theta, size, align_corners)
    batch, extents = len(theta), list(map(len, lines))
    points = np.stack([*reversed(np.meshgrid(*lines, indexing="ij")), np.ones(extents)], -1)
    grid = points.reshape(-1, len(extents) + 1) @ theta.astype(np.float64).mT
    return narrow(grid.reshape(batch, *extents, len(extents)), theta.dtype)


@operator("DeformConv")
@in_float32
@attributes_of(deformable_windows)
def deformable_conv(
    x: Array, w: Array, offsets: Array, bias: Array | None = None, mask: Array | None = None, *,
    group: int = 1, offset_group: int = 1, **attributes: Any,
) -> Array:  # fmt: skip
    windows = deformable_windows(
        x, w, offsets, bias, mask, group=group, offset_group=offset_group, **attributes
    )
    rank, taps, places = x.ndim - 2, math.prod(windows.kernel), math.prod(windows.output)
    images = len(x) * offset_group
    shifts = offsets.reshape(images, taps, rank, places)
    coordinates = []
    for axis, (tap, place) in enumerate(
        zip(np.indices(windows.kernel), np.indices(windows.output), strict=True)
    ):
        regular = tap.reshape(-1, 1) * windows.dilations[axis] + place.ravel() * windows.strides[axis]
        coordinates.append(
            (regular - windows.before[axis] + shifts[:, :, axis]).reshape(images, taps * places)
        )
    samples = _sample(x.reshape(images, x.shape[1] // offset_group, *x.shape[2:]), coordinates)
    if mask is not None:
        samples *= mask.reshape(images, taps * places, 1)
    depth = w.shape[1] * taps
    y = w.reshape(group, len(w) // group, depth) @ samples.mT.reshape(len(x), group, depth, places)
    return add_bias(y.reshape(len(x), len(w), *windows.output), bias)
