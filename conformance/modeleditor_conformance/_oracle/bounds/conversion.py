"""Casts and quantisation."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from ..estimate import COMPUTING_FLOATS, OPEN, Array, Estimate, distance, integer_range, magnitude, open_where
from ..precision import Arithmetic, as_wgsl_reads, precision_of
from ..site import Site
from .registry import bound, in_declared_type

_FLOAT32_UNIT = 2.0**-24


def _spread(site: Site, index: int, center: Array, slack: Any) -> Any:
    """How far the result moves when one input moves by `slack`. Near a jump, that admits both sides."""
    if not np.any(slack):
        return 0.0
    typed = {1: site.inputs[1].typed()} if site.node.op_type == "CastLike" else {}
    return site.swing(lambda sign: {**typed, index: center + sign * slack}) + 0 * slack


@bound("Cast", "CastLike", computes=False, substitutes=in_declared_type(1))
def cast(site: Site) -> Any:
    x, target = site.inputs[0], site.dtypes[0]
    if x.dtype == target:
        return x.error
    if target.kind == "O":  # The digits of a float are not specified.
        return open_where(x.error > 0) if integer_range(x.dtype) else OPEN
    if x.value.dtype.kind == "O":
        return _parsed(site, x)
    error = as_wgsl_reads(x).error if site.arithmetic == "wgsl" else x.error
    if target.kind == "b":
        return open_where(np.isinf(error), 1.0 * ((error > 0) & (np.abs(x.real) <= error)))
    if limits := integer_range(target):
        return _to_integer(site, x, error, limits)
    return _to_float(site, x, error)


def _parsed(site: Site, x: Estimate) -> Any:
    if limits := integer_range(site.dtypes[0]):
        texts = [text.strip() for text in x.value.flat]
        whole = [text.lstrip("+-").isdigit() and limits[0] <= int(text) <= limits[1] for text in texts]
        if not all(whole):
            site.undefined = "a string that is cast to an integer does not hold one"
        return open_where(~np.array(whole, bool).reshape(x.value.shape) | (x.error > 0))
    if site.dtypes[0] not in COMPUTING_FLOATS:
        return OPEN
    return open_where(x.error > 0, site.precision.rounding(site.result))


def _to_integer(site: Site, x: Estimate, error: Any, limits: tuple[int, int]) -> Any:
    low, high = limits
    real = x.real
    inside = (real - error > low - 1) & (real + error < float(high + 1))
    if integer_range(x.dtype) or x.value.dtype.kind == "b":  # Integers wrap around.
        return open_where((error > 0) & ~inside, error)
    if high < 16:  # ONNX's text does not say how floats round to 4 and 2 bits, and runtimes differ.
        error = error + np.where(real == np.rint(real), 0.0, 1.0)
    moved = np.maximum(np.trunc(real + error) - np.trunc(real), np.trunc(real) - np.trunc(real - error))
    return open_where(~(inside | ((real == low) & (error == 0))), moved)


def _to_float(site: Site, x: Estimate, error: Any) -> Any:
    target, real = site.dtypes[0], x.real
    slack = error
    if target.itemsize < 4 and x.dtype is not None and x.dtype.itemsize >= 4 and x.dtype != np.float32:
        slack = slack + magnitude(real) * _FLOAT32_UNIT  # It may pass through float32.
    elif target == np.float32 and x.value.dtype.kind in "iu" and x.value.itemsize == 8:
        slack = slack + magnitude(real) * 2.0**-52  # Or through float64.
    spread = _spread(site, 0, real, slack)
    if target not in COMPUTING_FLOATS:
        signed = float(ml_dtypes.finfo(target).min) < 0
        has_nan = np.isnan(np.array(np.nan).astype(target))
        return open_where(((real <= 0) & (not signed)) | (np.isnan(real) & ~has_nan), spread)
    precision = site.precision
    if precision.wgsl:  # Either neighbour may be chosen.
        either = np.where(precision.represents(real) & (error == 0), 0.0, precision.rounding(real))
        return open_where(np.isinf(site.result), np.maximum(spread, error) + either)
    if site.in_graph:  # The next node may get the value before it is rounded.
        return np.maximum(spread, distance(site.result, real) + error)
    return spread


def _is_power_of_two(values: Array) -> bool:
    return bool((np.abs(np.frexp(values)[0]) == 0.5).all())


def relative_error(scale: Estimate) -> float:
    """The largest of any element."""
    if scale.is_exact:
        return 0.0
    return float(np.max(scale.error / np.maximum(np.abs(scale.real) - scale.error, 0), initial=0))


def _is_usable(scale: Estimate) -> bool:
    return bool((np.isfinite(scale.real) & (scale.real != 0)).all())


@bound("QuantizeLinear")
def quantize(site: Site) -> Any:
    x, scale = site.inputs[:2]
    if not site.exact_apart_from([0, 1]) or not _is_usable(scale):
        return OPEN
    chosen = site.attribute("precision")
    precision = precision_of(ir.DataType(chosen).numpy() if chosen else scale.dtype, site.arithmetic)
    real = x.real
    # Dividing by a power of two rounds nothing, so there a tie must go to the even side.
    unrounded = precision.represents(real) & _is_power_of_two(scale.real)
    relative = np.where(unrounded, 0.0, 6 * precision.unit) + relative_error(scale)
    slack = x.error + magnitude(real) * relative
    error = _spread(site, 0, real, slack)
    if integer_range(site.dtypes[0]):
        return open_where(np.isnan(real) | (magnitude(real) > precision.largest), error)
    return open_where(~np.isfinite(real) | ~np.isfinite(site.result.astype(np.float64)), error)


@bound("DequantizeLinear")
def dequantize(site: Site) -> Any:
    x, scale = site.inputs[:2]
    if not site.exact_apart_from([0, 1]):
        return OPEN
    coarsest = max(site.precision.unit, precision_of(scale.dtype, site.arithmetic).unit)
    error = magnitude(site.result) * (4 * coarsest + relative_error(scale)) + site.precision.underflow
    if not x.is_exact:
        error = error + _spread(site, 0, x.real, x.error) * (1 + 4 * coarsest + relative_error(scale))
    return error


@bound("DynamicQuantizeLinear")
def dynamic_quantize(site: Site) -> Any:
    return dynamic_errors(site.inputs[0], site.arithmetic)


def dynamic_errors(x: Estimate, arithmetic: Arithmetic) -> Any:
    """Those of the codes, the scale and the zero point, or `OPEN`."""
    precision = precision_of(x.dtype, arithmetic)
    low, high = x.value.min(initial=0), x.value.max(initial=0)
    drift = float(np.max(x.error, initial=0))
    scale = (high - low) / 255
    relative = 2 * drift / (high - low) + 8 * precision.unit
    if not (precision.smallest_normal < scale < precision.largest / 255 and relative < 0.5):
        return OPEN

    def rounding_jump(values: Any, error: Any) -> Any:
        quotient = values / scale
        slack = 2 * (error / scale + np.abs(quotient) * (relative + 6 * precision.unit))
        return np.rint(quotient + slack) - np.rint(quotient - slack)

    zero_point_error = rounding_jump(low, drift)
    return rounding_jump(x.value, x.error) + zero_point_error, scale * relative, zero_point_error


@bound("QLinearMatMul", "QLinearConv")
def requantize(site: Site) -> Any:
    scales = [site.inputs[index] for index in (1, 4, 6)]
    if not site.exact_apart_from([1, 4, 6]) or not all(map(_is_usable, scales)):
        return OPEN
    relative = 8 * precision_of(scales[2].dtype, site.arithmetic).unit + sum(map(relative_error, scales))
    # The zero point, up to 255, may be added before the rounding to an integer.
    relative += 512 * _FLOAT32_UNIT
    return site.swing(lambda sign: {6: scales[2].real * (1 + sign * relative)})
