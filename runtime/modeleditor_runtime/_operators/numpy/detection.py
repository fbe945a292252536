"""Operators on boxes and regions of interest."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ..._interface.node import Node
from ..kernels import in_float32, narrow, operator
from ..operands import Array, Ints, choose, require_one_of, require_rank, require_shape, scalar


def _image(x: Array, index: float) -> Array:
    if not 0 <= index < len(x):
        raise IndexError(f"a region names image {index:g} of a batch of {len(x)}")
    return x[int(index)]


def _bin_samples(start: float, extent: float, bins: int, ratio: int, size: int) -> list[tuple[Array, Array]]:
    """The two neighbours of each sample along one axis, as indices and weights of shape [bin, sample]."""
    count = ratio if ratio > 0 else max(math.ceil(extent / bins), 0)
    points = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * extent / bins
    inside = (points >= -1) & (points <= size)
    points = np.clip(points, 0, size - 1)
    low = points.astype(np.int64)
    return [(low, (1 - (points - low)) * inside), (np.minimum(low + 1, size - 1), (points - low) * inside)]


@operator("RoiAlign")
@in_float32
def roi_align(
    x: Array, rois: Array, images: Array, *, node: Node, coordinate_transformation_mode: str = "",
    mode: str = "avg", output_height: int = 1, output_width: int = 1, sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:  # fmt: skip
    require_rank(x, "X", 4, 4)
    require_shape(rois, "rois", [images.size, 4])
    require_one_of("mode", mode, "avg", "max")
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0, "": 0.5 if node.version >= 16 else 0.0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    y = np.zeros((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for region, (left, top, right, bottom) in enumerate((rois * spatial_scale - shift).tolist()):
        image, least = _image(x, images.flat[region]), -math.inf if shift else 1
        rows = _bin_samples(top, max(bottom - top, least), output_height, sampling_ratio, x.shape[2])
        columns = _bin_samples(left, max(right - left, least), output_width, sampling_ratio, x.shape[3])
        terms = [
            image[:, row[..., None, None], column] * np.multiply.outer(row_weight, column_weight)
            for (row, row_weight), (column, column_weight) in itertools.product(rows, columns)
        ]
        if terms[0].size:
            # ONNX's examples take the largest weighted neighbour, not the largest interpolated sample.
            y[region] = np.sum(terms, 0).mean((2, 4)) if mode == "avg" else np.max(terms, 0).max((2, 4))
    return y


def _bin_maxima(x: Array, first: int, last: int, bins: int) -> tuple[Array, Array]:
    """Maxima over bins of the last axis, which becomes the first; and which bins hold a pixel."""
    extent, size = max(last - first + 1, 1), x.shape[-1]
    starts = np.clip(first + np.arange(bins) * extent // bins, 0, size)
    ends = np.clip(first - (-np.arange(1, bins + 1) * extent // bins), 0, size)
    maxima = [x[..., start:end].max(-1, initial=-np.inf) for start, end in zip(starts, ends, strict=True)]
    return np.stack(maxima), ends > starts


@operator("MaxRoiPool")
@in_float32
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Array:
    require_rank(x, "X", 4, 4)
    require_shape(rois, "rois", [len(rois), 5])
    height, width = pooled_shape
    corners = rois[:, 1:] * spatial_scale
    corners = np.trunc(corners + np.copysign(0.5, corners, dtype=np.float64)).astype(np.int64)
    y = np.empty((len(rois), x.shape[1], height, width), x.dtype)
    for region, (left, top, right, bottom) in enumerate(corners.tolist()):
        maxima, has_columns = _bin_maxima(_image(x, rois[region, 0]), left, right, width)
        maxima, has_rows = _bin_maxima(maxima, top, bottom, height)
        y[region] = np.where(np.outer(has_rows, has_columns), np.moveaxis(maxima, 2, 0), 0)
    return y


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Array, scores: Array, max_boxes: Array | None = None, iou_threshold: Array | None = None,
    score_threshold: Array | None = None, *, center_point_box: int = 0,
) -> Array:  # fmt: skip
    require_rank(scores, "scores", 3, 3)
    require_shape(boxes, "boxes", [len(scores), scores.shape[2], 4])
    limit = 0 if max_boxes is None else scalar(max_boxes, "max_output_boxes_per_class")
    tolerated = 0 if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    eligible = (
        ~np.isnan(scores) if score_threshold is None else scores > scalar(score_threshold, "score_threshold")
    )
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for image, label in np.ndindex(scores.shape[:2]):
        low, high = lows[image], highs[image]
        areas = (high - low).prod(1)
        waiting = np.flatnonzero(eligible[image, label])
        waiting = waiting[np.argsort(-scores[image, label, waiting], kind="stable")]
        for _ in range(min(limit, len(waiting))):
            if not len(waiting):
                break
            best, waiting = waiting[0], waiting[1:]
            selected.append((image, label, best))
            sides = np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting])
            overlap = np.maximum(sides, 0).prod(1)
            waiting = waiting[~(overlap / (areas[best] + areas[waiting] - overlap) > tolerated)]
    return narrow(np.array(selected).reshape(-1, 3), np.dtype(np.int64))
