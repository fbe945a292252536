"""Ranges, windows and Fourier transforms."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..estimate import OPEN, magnitude, open_where
from ..precision import precision_of
from ..site import Site
from .registry import bound


@bound("Range")
def arange(site: Site) -> Any:
    start, limit, delta = site.inputs
    if not site.is_exact:
        site.shape_open = True
    if site.shape_open or not start.is_float:
        return 0.0
    precision = site.precision
    span = limit.value - start.value
    count = span / delta.value
    # Rounding may add or drop the last element, unless the count is found exactly.
    slack = (
        0.0 if precision.represents(span) and precision.represents(count) else precision.rounding(count, 2)
    )
    site.shape_open = bool(np.ceil(count - slack) != np.ceil(count + slack) and count + slack > 0)
    # The elements may come from repeated addition.
    size = np.maximum(np.abs(site.result), np.abs(start.value))
    unit = precision.working_unit if site.attribute("stash_type") == 1 else precision.unit
    return size * (np.arange(site.result.size) + 2) * unit + precision.rounding(size)


@bound("HannWindow", "HammingWindow", "BlackmanWindow")
def window(site: Site) -> Any:
    if not site.is_exact:
        site.shape_open = True
    if site.result.dtype.kind != "f":  # A value a rounding below 1 is truncated to 0.
        return 1.0
    if site.result.size == 1 and not site.attribute("periodic"):  # The formula divides by zero.
        return OPEN
    # The function bodies compute in float32, whatever the output type.
    return 2.0**-19 + 2.0**-11 * site.precision.wgsl + site.precision.rounding(site.result)


@bound("DFT", "STFT")
def fourier(site: Site) -> Any:
    signal, precision = site.inputs[0], site.precision
    short_time = site.node.op_type == "STFT"
    if not site.exact_apart_from([0, 2] if short_time else [0]):
        site.shape_open = True
        return OPEN
    axis = 1 if short_time else site.attribute("axis", -2)
    if not short_time and site.input(2):
        axis = site.inputs[2].value.item()
    from_half = site.attribute("inverse") and site.attribute("onesided")
    if from_half and signal.value.shape[axis] != site.result.shape[axis] // 2 + 1:
        return OPEN  # Nothing says whether the spectrum is cut or padded before or after it is mirrored.
    length = max(signal.value.shape[axis], 2 * site.result.shape[2 if short_time else axis])
    total = np.abs(signal.value).sum((axis, -1), keepdims=True)
    carried = np.broadcast_to(signal.error, signal.value.shape).sum((axis, -1), keepdims=True)
    if short_time:
        total, carried = total[..., None], carried[..., None]
        if weights := site.input(2):
            peak, drift = np.abs(weights.value).max(initial=0), np.max(weights.error, initial=0)
            total, carried = total * peak, carried * (peak + drift) + total * drift
    # An angle of up to 2 * pi * length may be rounded before its sine is taken.
    relative = (
        (32 + 8 * length) * precision.working_unit + 4 * precision.half_unit + 2.0**-10 * precision.wgsl
    )
    error = 2 * carried + total * relative + length * precision.underflow
    error = open_where(~(total * length < precision.working_largest), error)
    return error + precision.rounding(site.result)


@bound("MelWeightMatrix")
def mel_weights(site: Site) -> Any:
    edges = site.given([3, 4])
    unit = max(precision_of(edges[3].dtype, site.arithmetic).unit, 2.0**-24)
    # The band edges are rounded down to whole bins, so one ulp can move a whole triangle.
    for sign in (-1, 1):
        moved = {
            i: x.value + sign * (x.error + (magnitude(x.value) + 700) * 32 * unit) * (x.value > 0)
            for i, x in edges.items()
        }
        if not site.exact_apart_from(edges) or not np.array_equal(site.run(moved)[0], site.result):
            return OPEN
    if site.result.dtype.kind != "f":
        return 0.0
    return magnitude(site.result) * 2.0**-22 + site.precision.rounding(site.result)
