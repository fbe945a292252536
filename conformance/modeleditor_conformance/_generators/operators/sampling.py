"""Resampling images, and picking regions of them."""

from __future__ import annotations

import io
import math

import numpy as np

from ..networks import RESIZED
from ..types import FLOAT32, is_float
from . import MODERATE, TAME, Draft, Shape, generator

_SCALES = (2.0, 1.0, 0.5, 1.5, 3.0, 0.75, 1.25, 0.6, 1.7, 0.25, 4.0)
_REGIONS = ((0.25, 0.75), (0, 0.5), (-0.5, 1.25))


def _resized_axes(case: Draft) -> tuple[Shape, list[int]]:
    """A shape and the axes to resize: mostly the last two of four."""
    if shape := case.real(RESIZED):
        return shape, [2, 3]
    if not case.one_in(3):
        batch, *rest = case.shape(4, 4, empty=False, budget=400)
        return (0 if case.one_in(16) else batch, *rest), [2, 3]
    shape = case.shape(1, 5, empty=False, budget=200)
    return shape, sorted(case.axes(len(shape), negative=False)[:3])


def _interpolation(case: Draft) -> tuple[np.dtype, str]:
    """The element type and the coordinate transformation. Sets the attributes."""
    mode = case.attribute("mode", "linear", "linear", "cubic", "nearest")
    dtype = case.type("T1", None if mode == "nearest" else is_float)
    if mode == "nearest":
        case.attribute("nearest_mode", "floor", "ceil", "round_prefer_ceil")
    else:
        case.attribute("antialias", 0, 1)
    if mode == "cubic":
        case.attribute("cubic_coeff_a", -0.5)
        case.attribute("exclude_outside", 1)
    transforms = ["asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel"]
    transforms += ["tf_crop_and_resize"] * is_float(dtype) + ["half_pixel_symmetric"] * (case.version >= 19)
    return dtype, case.attribute("coordinate_transformation_mode", *transforms)


def _scale(case: Draft, size: int, transform: str) -> float:
    """A factor that mostly gives one well-defined, nonzero length."""
    if transform != "align_corners" and case.one_in(8):
        # The float32 nearest to such a quotient may give a product just under the whole number.
        case.features.add("rounded-scale")
        return (case.between(1, 2 * size) - 0.5 * case.one_in(8)) / size
    scale = case.pick([scale for scale in _SCALES if scale <= 2 or size < 100 or not case.is_real])
    length = size * scale
    exact = scale * 4 % 1 == 0
    if transform == "align_corners":  # which divides by the length less one, whole or not
        return scale if scale == 1 or (exact and length >= 2 and length % 1 == 0) else 2.0
    return scale if length >= 1 and (exact or abs(length - round(length)) > 0.01) else 1.5


@generator("Resize")
def resize(case: Draft) -> None:
    if case.version < 11:
        upsample(case)
        return
    (dtype, transform), (shape, changed) = _interpolation(case), _resized_axes(case)
    axes = list(range(len(shape)))
    if case.optional("axes"):
        axes = [changed[index] for index in case.permutation(len(changed))]
        case.attributes["axes"] = [axis - len(shape) for axis in axes] if case.flag() else axes
    scales = [_scale(case, shape[axis], transform) if axis in changed else 1.0 for axis in axes]
    roi = unused = np.zeros(0, FLOAT32) if case.version == 11 else None
    crops = transform == "tf_crop_and_resize"
    if crops:
        case.attribute("extrapolation_value", 10.0)
        spans = [case.pick(_REGIONS) if axis in changed else (0, 1) for axis in axes]
        roi = np.array(spans, FLOAT32).T.ravel()
    data = case.array(shape, dtype, MODERATE)
    # With a region, the text and ONNX's own examples differ on the length that a scale gives.
    if not crops and not case.flag():
        return case.emit(data, roi, np.array(scales, FLOAT32), rank=len(shape))
    if "axes" in case.attributes and not crops and transform != "align_corners":
        policies = ["stretch", "not_smaller"] + ["not_larger"] * (min(scales) >= 1)
        case.attribute("keep_aspect_ratio_policy", *policies)
    sizes = [math.ceil(shape[axis] * scale) for axis, scale in zip(axes, scales, strict=True)]
    # Some transformations have a rule of their own for a single position. That of align_corners divides by 0.
    if transform != "align_corners" and "keep_aspect_ratio_policy" not in case.attributes and case.one_in(2):
        sizes[axes.index(case.pick(changed))] = 1
    case.emit(data, roi, unused, sizes, rank=len(shape))


@generator("Upsample")
def upsample(case: Draft) -> None:
    """Whole factors of the nearest element: before opset 11, no coordinates are defined for the rest."""
    dtype, (shape, changed) = case.type(), _resized_axes(case)
    factors = [float(case.pick((2, 1, 3))) if axis in changed else 1.0 for axis in range(len(shape))]
    case.attribute("mode", "nearest")
    scales = factors if case.version < 9 else np.array(factors, FLOAT32)
    case.emit(case.array(shape, dtype), scales=scales, rank=len(shape))


@generator("GridSample")
def grid_sample(case: Draft) -> None:
    dtype = case.type("T1", is_float)
    rank = case.pick((2, 2, 2, 3, 1)) if case.version >= 20 else 2
    shape = case.shape(rank + 2, rank + 2, empty=False, budget=400)
    prefix = "" if case.version >= 20 else "bi"
    case.attribute("mode", "nearest", f"{prefix}cubic", f"{prefix}linear")
    case.attribute("padding_mode", "border", "reflection")
    case.attribute("align_corners", 1)
    points = (shape[0], *(case.size(5) for _ in range(rank)), rank)
    reach = case.pick((1, 1.5, 4))
    grid = case.uniform(points, -reach, reach, dtype)
    if case.one_in(3):
        grid = np.round(grid * 4) / np.asarray(4, dtype)
    case.emit(case.array(shape, dtype, TAME), grid.astype(dtype))


@generator("AffineGrid")
def affine_grid(case: Draft) -> None:
    dtype, rank, batch = case.type("T1"), case.between(2, 3), case.between(1, 3)
    least = 2 if case.attribute("align_corners", 1) else 1
    size = [batch, case.between(1, 3), *(case.between(least, 6) for _ in range(rank))]
    case.emit(case.weights((batch, rank, rank + 1), dtype), size, rank=rank + 2)


def _boxes(case: Draft, count: int, height: float, width: float) -> np.ndarray:
    """Rows of x1, y1, x2, y2, on a grid of quarters."""
    corners = np.sort(case.rng().random((count, 2, 2)), axis=1) * (width, height)
    return np.floor(corners.reshape(count, 4) * 4) / 4


@generator("RoiAlign")
def roi_align(case: Draft) -> None:
    dtype, shape, count = case.type("T1"), case.shape(4, 4, empty=False, budget=600), case.size(4)
    case.attribute("mode", "avg", "max")
    case.attribute("coordinate_transformation_mode", "output_half_pixel")
    case.attribute("output_height", 2, 3)
    case.attribute("output_width", 2, 3)
    case.attribute("sampling_ratio", 1, 2)
    scale = case.attribute("spatial_scale", 0.5, 2.0)
    boxes = _boxes(case, count, shape[2], shape[3]) + np.array((0, 0, 0.25, 0.25))
    case.emit(
        case.array(shape, dtype, TAME),
        (boxes / scale).astype(dtype),
        case.integers((count,), 0, shape[0] - 1),
    )


@generator("MaxRoiPool")
def max_roi_pool(case: Draft) -> None:
    dtype, shape, count = case.type(), case.shape(4, 4, empty=False, budget=600), case.size(4)
    scale = case.attribute("spatial_scale", 0.5, 2.0)
    boxes = np.floor(_boxes(case, count, shape[2], shape[3])) / scale
    regions = np.hstack([case.integers((count, 1), 0, shape[0] - 1), boxes]).astype(dtype)
    case.emit(
        case.array(shape, dtype, MODERATE), regions, pooled_shape=[case.pick((1, 2, 4)) for _ in range(2)]
    )


@generator("NonMaxSuppression")
def non_max_suppression(case: Draft) -> None:
    case.type_among((FLOAT32,))
    batch, classes, count = case.size(2), case.size(3), case.size(33)
    boxes = _boxes(case, batch * count, 4, 4) + np.array((0, 0, 0.25, 0.25))
    if case.attribute("center_point_box", 1):
        boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    elif case.flag():  # any diagonal pair of corners
        boxes = boxes[:, [2, 1, 0, 3]]
    total = batch * classes * count
    scores = (case.rng().permutation(total) + 1).reshape(batch, classes, count) / total
    limit = case.pick((3, 1, 100, 0))
    # Thresholds that no overlap or score equals.
    overlap, score = case.pick((0.4999, 0.1001, 0.7999)), case.pick((0.3001, -1))
    case.emit(
        boxes.reshape(batch, count, 4).astype(FLOAT32),
        scores.astype(FLOAT32),
        None if case.one_in(12) else np.array([limit]),
        None if case.one_in(6) else np.array([overlap], FLOAT32),
        np.array([score], FLOAT32) if case.flag() else None,
        rank=2,
    )


_LOSSLESS_FORMATS = ("PPM", "BMP", "PNG", "TIFF", "WEBP", "JPEG2000")


@generator("ImageDecoder")
def image_decoder(case: Draft) -> None:
    """The lossless formats. Only a gray image is decoded to gray, as no weights are given for the colours."""
    from PIL import Image

    height, width, gray = case.size(17), case.size(17), case.flag()
    pixels = case.integers((height, width) if gray else (height, width, 3), 0, 255, case.type("T1"))
    case.attribute("pixel_format", "BGR", "RGB", *["Grayscale"] * gray)
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, case.pick(_LOSSLESS_FORMATS), lossless=True)
    case.emit(np.frombuffer(stream.getvalue(), np.uint8).copy(), rank=3)
