"""Resize and Upsample, an axis at a time. The taps follow from shapes, so the host tabulates them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._operators.kernels import attributes_of
from ..._operators.operands import with_axis
from ..._operators.resampling import corner_passes, resamplings
from ..kernels import reductions
from ..kernels.indexed import take
from ..kernels.loops import accumulate
from ..kernels.map import Operand, coordinate, dense, elementwise, filled, line_start, on_axis
from ..kernels.typed import converted, decline_interpolation, is_float, limits, output_type
from ..shaders.elements import BOOL, F32, U32, DType
from ..tracing import Builder, Host, Node, Tensor, View, operator

# A neighbour without weight has no say, even if it is infinite.
_TERM = """
  let weight = load_weights(tap * u.resized + position);
  if (weight == 0.0) { continue; }
  let x = weight * f32(load_image(line + load_sources(tap * u.resized + position) * u.stride));"""


def _interpolate(
    b: Builder, x: View, axis: int, sources: np.ndarray, weights: np.ndarray, dtype: DType
) -> Tensor:
    taps, resized = sources.shape
    return accumulate(
        b,
        reductions.total(F32),
        dtype,
        with_axis(x.shape, axis, resized),
        taps,
        _TERM,
        {},
        {"resized": resized, "stride": x.strides[axis]},
        tables={
            "image": x.base,
            "sources": b.constant(sources.astype(U32)),
            "weights": b.constant(weights.astype(F32)),
        },
        ramps={"line": line_start(x, axis), "position": coordinate(axis, x.ndim)},
    )


def _cannot_interpolate(node: Node) -> str | None:
    return (
        None
        if node.attributes.get("mode", "nearest") == "nearest"
        else decline_interpolation(output_type(node))
    )


@operator("Resize", since=11, declines=_cannot_interpolate)
@attributes_of(resamplings)
def resize(
    b: Builder, x: View, roi: Host | None = None, scales: Host | None = None, sizes: Host | None = None, *,
    extrapolation_value: float = 0.0, **attributes: Any,
) -> Operand:  # fmt: skip
    steps = resamplings(x.shape, roi, scales, sizes, **attributes)
    y: Operand = x
    outside = []
    for axis, sources, weights, beyond in steps:
        if weights is None:
            y = take(b, dense(b, y), b.constant(sources[0].astype(U32)), axis)
        else:
            y = _interpolate(b, y.view(), axis, sources, weights, F32)
        if beyond.any():
            outside.append(on_axis(b, b.constant(beyond), axis, x.ndim))
    for mask in outside:
        with np.errstate(all="ignore"):
            value = filled(b, np.array(extrapolation_value).astype(y.dtype), ())
        y = elementwise(b, "select(x, value, mask != 0u)", y.dtype, {"x": y, "value": value, "mask": mask})
    if y.dtype == x.dtype:
        return y
    low, high = limits(x.dtype)
    rounded = "x" if is_float(x.dtype) or x.dtype == BOOL else f"clamp(round(x), {low}.0, {high}.0)"
    return elementwise(b, converted(rounded, F32, x.dtype), x.dtype, {"x": y})


@operator("Upsample", since=9, declines=_cannot_interpolate)
@operator("Resize", declines=_cannot_interpolate)
def resize_from_corner(b: Builder, x: View, scales: Host, *, mode: str = "nearest") -> View:
    for keywords in corner_passes(scales, mode):
        x = resize(b, x, **keywords).view()
    return x


@operator("Upsample", since=7, declines=_cannot_interpolate)
def upsample(b: Builder, x: View, *, scales: tuple[float, ...], mode: str = "nearest") -> View:
    return resize_from_corner(b, x, np.array(scales), mode=mode)
