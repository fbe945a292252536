"""Operators that read an image between its pixels, or by regions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .convolution import biased, filtered
from .elements import integers, trailing
from .registry import Array, NotDefined, define
from .resize import cubic_weight, linear_weight
from .windows import lay_out


def _taps(position: Array, size: int, mode: str, padding: str, corners: int) -> Iterator[tuple[Array, Array]]:
    """The pixels that a position reads along one axis, with their weights."""
    position = np.clip(np.nan_to_num(position), -(2.0**52), 2.0**52)
    base = (np.rint if mode == "nearest" else np.floor)(position).astype(np.int64)
    for step in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
        at = base + step
        weight = np.ones(at.shape)
        if mode != "nearest":
            weight = linear_weight(at - position) if mode == "linear" else cubic_weight(at - position)
        if padding == "zeros":
            weight = np.where((at >= 0) & (at < size), weight, 0)
        elif padding == "reflection":
            period = max(2 * (size - corners), 1)
            at = np.where(at % period < size, at % period, period - at % period - (1 - corners))
        yield np.clip(at, 0, size - 1), weight


def _sampled(
    image: Array, positions: Sequence[Array], mode: str = "linear", padding: str = "zeros", corners: int = 0
) -> Iterator[Array]:
    """The weighted pixels whose sum is [channel, *position] of one image."""
    axes = [
        _taps(at, size, mode, padding, corners) for at, size in zip(positions, image.shape[1:], strict=True)
    ]
    for taps in itertools.product(*axes):
        pixels, weight = trailing(image, (at for at, _ in taps)), math.prod(weight for _, weight in taps)
        yield np.where(
            weight != 0, pixels if mode == "nearest" else pixels * weight, np.zeros((), image.dtype)
        )


@define("GridSample")
def grid_sample(
    x: Array, grid: Array, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Array:
    if x.dtype.kind == "O":
        raise NotDefined("strings are not sampled")
    sizes = np.array(x.shape[2:])
    unit = (grid[..., ::-1] + 1) / 2
    positions = unit * (sizes - 1) if align_corners else unit * sizes - 0.5
    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    for n, (image, at) in enumerate(zip(x, positions, strict=True)):
        terms = _sampled(
            image, list(np.moveaxis(at, -1, 0)), mode.removeprefix("bi"), padding_mode, align_corners
        )
        y[n] = functools.reduce(np.add, terms)
    return y


@define("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    lines = [
        np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in integers(size)[2:]
    ]
    coordinates = np.meshgrid(*lines, indexing="ij")[::-1]
    return np.einsum("nij,j...->n...i", theta, np.stack([*coordinates, np.ones_like(coordinates[0])]))


@define("DeformConv")
def deformable_convolution(
    x: Array,
    w: Array,
    offset: Array,
    bias: Any = None,
    mask: Any = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Any = None,
    **window: Any,
) -> Array:
    axes, rank, kernel = lay_out(x.shape[2:], w.shape[2:], **window), x.ndim - 2, w.shape[2:]
    shape = (*kernel, *(axis.count for axis in axes))
    index = np.indices(shape, sparse=True)
    regular = [axis.positions[index[rank + i], index[i]] for i, axis in enumerate(axes)]
    offsets = np.moveaxis(offset.reshape(len(x), offset_group, *kernel, rank, *shape[rank:]), 2 + rank, 2)
    images = x.reshape(len(x), offset_group, x.shape[1] // offset_group, *x.shape[2:])
    columns = np.zeros((*images.shape[:3], *shape))
    for at in np.ndindex(len(x), offset_group):
        columns[at] = sum(_sampled(images[at], list(map(np.add, regular, offsets[at]))))
    if mask is not None:
        columns = columns * mask.reshape(len(x), offset_group, 1, *shape)
    return biased(filtered(columns.reshape(*x.shape[:2], *shape), w, group), bias)


@define("RoiAlign")
def region_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    version: int,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Array:
    """As in Mask R-CNN. The "max" is that of the weighted pixels, as in ONNX's own example.

    The text reads as the maximum of the interpolated samples, which the bound asks for as "max of samples".
    """
    shifts = version >= 16 and coordinate_transformation_mode == "half_pixel"
    bins = (output_height, output_width)
    y = np.zeros((len(regions), x.shape[1], *bins))
    for r, (left, top, right, bottom) in enumerate(regions * spatial_scale - 0.5 * shifts):
        positions, inside = [], np.array(True)
        for axis, (start, end, count) in enumerate(zip((top, left), (bottom, right), bins, strict=True)):
            extent = (end - start if shifts else max(end - start, 1)) / count
            ratio = sampling_ratio or max(math.ceil(extent), 0)
            at = start + extent * (np.arange(count)[:, None] + (np.arange(ratio) + 0.5) / max(ratio, 1))
            positions.append(at[..., None, None] if axis == 0 else at)
            inside = inside & (positions[-1] >= -1) & (positions[-1] <= x.shape[2 + axis])
        if inside.size:
            clamped = [np.clip(at, 0, size - 1) for at, size in zip(positions, x.shape[2:], strict=True)]
            terms = np.where(inside, list(_sampled(x[images[r]], clamped)), 0)
            samples = terms.max(0) if mode == "max" else terms.sum(0)
            y[r] = samples.mean((2, 4)) if mode == "avg" else samples.max((2, 4))
    return y


@define("MaxRoiPool")
def region_pool(
    x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Array:
    """As in Fast R-CNN: the corners are rounded and included, and an empty bin gives 0."""

    def edges(first: int, last: int, count: int) -> list[slice]:
        size = max(last - first + 1, 1)
        ends = [(first + i * size // count, first - (-(i + 1) * size // count)) for i in range(count)]
        return [slice(max(start, 0), max(end, 0)) for start, end in ends]

    y = np.zeros((len(regions), x.shape[1], *pooled_shape))
    for r, region in enumerate(regions):
        corners = region[1:] * spatial_scale
        left, top, right, bottom = integers(np.trunc(corners + np.copysign(0.5, corners)))
        rows, columns = edges(top, bottom, pooled_shape[0]), edges(left, right, pooled_shape[1])
        for i, j in np.ndindex(*pooled_shape):
            pixels = x[round(region[0]), :, rows[i], columns[j]]
            y[r, :, i, j] = pixels.max((1, 2)) if pixels.size else 0
    return y


@define("NonMaxSuppression")
def suppress(
    boxes: Array,
    scores: Array,
    most: Any = None,
    overlap: Any = None,
    least: Any = None,
    *,
    center_point_box: int = 0,
) -> Array:
    a, b = boxes[..., :2], boxes[..., 2:]
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    low, high = np.minimum(a, b), np.maximum(a, b)
    areas, selected = (high - low).prod(-1), []
    for n, label in np.ndindex(scores.shape[:2]):
        rest = np.argsort(-scores[n, label], kind="stable")
        if least is not None:
            rest = rest[scores[n, label, rest] > least.item()]
        for _ in range(0 if most is None else most.item()):
            if not rest.size:
                break
            best, rest = rest[0], rest[1:]
            selected.append((n, label, best))
            sides = np.minimum(high[n, best], high[n, rest]) - np.maximum(low[n, best], low[n, rest])
            shared = np.maximum(sides, 0).prod(-1)
            ratio = shared / (areas[n, best] + areas[n, rest] - shared)
            rest = rest[~(ratio > (0 if overlap is None else overlap.item()))]
    return np.array(selected, np.int64).reshape(-1, 3)
