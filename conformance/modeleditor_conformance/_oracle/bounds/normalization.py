"""Normalisations and the softmax family.

These bounds are those of the stable algorithms: a variance taken around the mean, and exponentials taken
after subtracting the maximum. The shortcuts that cancel or overflow fall outside them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..estimate import OPEN, Array, Estimate, distance, integer_range, magnitude, open_where
from ..precision import Precision, precision_of
from ..site import Site
from .arithmetic import product_error, quotient_error
from .functions import logarithm_error
from .order import softmax_axes
from .probing import probe
from .registry import bound
from .sums import SHORT_SUM, reduced_count, sum_error

Axes = tuple[int, ...]
Bounded = tuple[Any, Any]
"""A value and its error."""


def _pair(estimate: Estimate | None, shape: Any = None, absent: float = 0.0) -> Bounded:
    if estimate is None:
        return absent, 0.0
    if shape is None:
        return estimate.value, estimate.error
    return estimate.value.reshape(shape), 0.0 if estimate.is_exact else estimate.error.reshape(shape)


def _mean(x: Bounded, axes: Axes, precision: Precision) -> Bounded:
    values, error = x
    count = math.prod(values.shape[axis] for axis in axes)
    size = np.abs(values).sum(axes, keepdims=True)
    carried = np.broadcast_to(error, values.shape).sum(axes, keepdims=True)
    rounding = (size + carried) * ((count + 4) * precision.working_unit)
    total_error = open_where(~(size + carried < precision.working_largest), carried + rounding)
    return values.sum(axes, keepdims=True) / count, total_error / count + precision.working_underflow


def _moments(x: Bounded, axes: Axes, precision: Precision, centered: bool) -> tuple[Bounded, Bounded]:
    """The mean (zero if not `centered`) and the mean square around it."""
    mean = _mean(x, axes, precision) if centered else (0.0, 0.0)
    deviation = x[0] - mean[0]
    error = x[1] + mean[1] + 2 * precision.working_unit * np.abs(deviation)
    squares = deviation**2, (2 * np.abs(deviation) + error) * error
    return mean, _mean(squares, axes, precision)


def _inverse_root(variance: Bounded, epsilon: float, precision: Precision) -> Bounded:
    value = 1 / np.sqrt(variance[0] + epsilon)
    # A variance is never negative, however large its error.
    lowest = np.maximum(variance[0] - variance[1], np.minimum(variance[0], 0))
    error = np.maximum(
        1 / np.sqrt(lowest + epsilon) - value, value - 1 / np.sqrt(variance[0] + variance[1] + epsilon)
    )
    return value, error + value * (16 * precision.working_unit + 2 * precision.half_unit) + 0 * variance[1]


def _affine(
    x: Bounded, mean: Bounded, inverse: Bounded, scale: Bounded, bias: Bounded, precision: Precision
) -> Any:
    """The error of (x - mean) * inverse * scale + bias, also when computed as x * a + b."""
    deviation = x[0] - mean[0]
    terms = np.abs(x[0]) + np.abs(mean[0])
    deviation_error = x[1] + mean[1] + 6 * precision.working_unit * terms
    normal = deviation * inverse[0]
    normal_error = product_error(deviation, deviation_error, *inverse) + precision.underflow
    scaled = np.abs(normal * scale[0])
    error = product_error(normal, normal_error, *scale) + bias[1]
    error = error + precision.rounding(scaled + np.abs(bias[0]), 3) + terms * precision.working_underflow
    peak = np.maximum(terms, 1) * np.maximum(inverse[0], 1) * np.maximum(np.abs(scale[0]), 1)
    return open_where(~(peak < precision.working_largest) | ~(scaled + error < precision.largest), error)


def _statistics_precision(site: Site) -> Precision:
    """`stash_type` asks for float32 statistics by default, even of float64 data."""
    stash = site.attribute("stash_type")
    if stash == 1 and site.precision.dtype == np.float64:
        return precision_of(np.dtype(np.float32), site.arithmetic)
    if stash in (10, 16):
        unit = max(2.0**-11 if stash == 10 else 2.0**-8, site.precision.unit)
        largest = 65504.0 if stash == 10 else 3e38
        return Precision(
            site.precision.dtype, False, unit, unit, 2.0**-14, 2.0**-14, 2.0**-14, largest, largest
        )
    return site.precision


def _normalize(
    site: Site, x: Bounded, axes: Axes, scale: Bounded, bias: Bounded, centered: bool = True
) -> tuple[Any, Any, Any]:
    """The errors of the result, the mean and the inverse standard deviation."""
    precision = _statistics_precision(site)
    mean, variance = _moments(x, axes, precision, centered)
    inverse = _inverse_root(variance, site.attribute("epsilon"), precision)
    error = _affine(x, mean, inverse, scale, bias, precision)
    if site.node.op_type == "InstanceNormalization" and precision.is_half:
        # It has no `stash_type`, so the mean may be rounded like the data. The variance gains the square.
        shift = precision.rounding(mean[0]) * inverse[0]
        error = error + np.abs(scale[0]) * shift * (1 + shift * np.abs(x[0] - mean[0]) * inverse[0])
    error = error + precision_of(site.inputs[0].dtype, site.arithmetic).rounding(
        site.result.reshape(error.shape)
    )
    return error, mean[1] + precision.rounding(np.asarray(mean[0])), inverse[1]


@bound("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_normalization(site: Site) -> Any:
    x = _pair(site.inputs[0])
    axes = tuple(range(site.attribute("axis") % x[0].ndim, x[0].ndim))
    centered = site.node.op_type == "LayerNormalization"
    error, mean, inverse = _normalize(
        site, x, axes, _pair(site.input(1), absent=1), _pair(site.input(2)), centered
    )
    return (error, mean, inverse) if centered else (error, inverse)


@bound("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_normalization(site: Site) -> Any:
    centered = site.node.op_type == "SkipLayerNormalization"
    addends = site.given([0, 1, 4 if centered else 3]).values()
    size = sum(np.abs(addend.value) for addend in addends)
    error = sum(addend.error for addend in addends) + site.precision.rounding(size, 1.5)
    total = sum(addend.value for addend in addends), open_where(size > site.precision.largest, error)
    bias = _pair(site.input(3) if centered else None)
    return (*_normalize(site, total, (-1,), _pair(site.inputs[2]), bias, centered), total[1])


@bound("com.microsoft.QEmbedLayerNormalization")
def quantized_embedding(site: Site) -> Any:
    if not site.exact_apart_from(range(8, 13)):
        return OPEN

    def real(at: int, rows: Any = ...) -> Bounded:
        codes, scale, zero = (site.inputs[first + at] for first in (2, 8, 13))
        steps = codes.value[rows].astype(np.float64) - zero.value
        return steps * scale.value, np.abs(steps) * scale.error + site.precision.rounding(steps * scale.value)

    ids, segments = site.values[:2]
    addends = [real(0, ids), real(1, slice(ids.shape[1])), *([] if segments is None else [real(2, segments)])]
    error = sum(error + site.precision.rounding(value, 2) for value, error in addends)
    return _normalize(site, (sum(value for value, _ in addends), error), (-1,), real(3), real(4))[0], 0.0


@bound("InstanceNormalization", "GroupNormalization")
def group_normalization(site: Site) -> Any:
    shape = site.result.shape
    if not site.result.size:
        return 0.0
    groups = site.attribute("num_groups", shape[1])
    x = _pair(site.inputs[0], (shape[0], groups, shape[1] // groups, -1))
    scale, bias = (_pair(site.inputs[index], (groups, -1, 1)) for index in (1, 2))
    return _normalize(site, x, (2, 3), scale, bias)[0].reshape(shape)


@bound("BatchNormalization")
def batch_normalization(site: Site) -> Any:
    x, precision = _pair(site.inputs[0]), site.precision
    rank = x[0].ndim
    shape = (-1,) + (1,) * (rank - 2) if site.inputs[1].value.ndim == 1 else None
    scale, bias, mean, variance = (_pair(given, shape) for given in site.inputs[1:])
    running = []
    if site.attribute("training_mode"):
        current = _moments(x, (0, *range(2, rank)), precision, centered=True)
        weight = max(abs(site.attribute("momentum")), abs(1 - site.attribute("momentum")))
        stored = precision_of(site.inputs[3].dtype, site.arithmetic)
        for old, new in zip((mean, variance), current, strict=True):
            size = np.abs(old[0]) + np.abs(new[0])
            rounding = stored.rounding(size, 3) + precision.rounding(size)
            running.append((weight * (old[1] + new[1] + rounding)).ravel())
        mean, variance = current
    elif len(site.results) > 1:
        # Before version 14, extra outputs ask for a training step that has no definition.
        return OPEN
    # Folded to x * a + b, with a and b rounded to the coarsest type among the inputs.
    coarsest = max(precision_of(given.dtype, site.arithmetic).unit for given in site.inputs)
    mean = mean[0], mean[1] + 4 * coarsest * (np.abs(x[0]) + np.abs(mean[0]))
    inverse = _inverse_root(variance, site.attribute("epsilon"), precision)
    return (_affine(x, mean, inverse, scale, bias, precision), *running)


@bound("MeanVarianceNormalization")
def mean_variance_normalization(site: Site) -> Any:
    x, precision = _pair(site.inputs[0]), site.precision
    axes = tuple(site.attribute("axes")) or tuple(range(x[0].ndim))
    (mean, mean_error), (variance, variance_error) = _moments(x, axes, precision, centered=True)
    # The function body defines the older versions as E[x * x] - E[x] ** 2, in the input's type.
    cancels = site.node.version < 29
    if cancels:
        squares, count = x[0] ** 2, x[0].size / max(variance.size, 1)
        mean_square, _ = _mean((squares, 0.0), axes, precision)
        variance_error = variance_error + precision.rounding(mean_square, 4 + count)
        overflows = (squares > precision.largest).any(axes, keepdims=True)
        mean_error = open_where(overflows, mean_error + precision.rounding(mean))
    deviation, lowest = np.sqrt(variance), variance - variance_error
    deviation_error = deviation - np.sqrt(lowest if cancels else np.maximum(lowest, 0))
    deviation_error = np.maximum(deviation_error, np.sqrt(variance + variance_error) - deviation)
    divisor = deviation + site.attribute("epsilon", 1e-9)
    error = quotient_error(site.result, x[1] + mean_error, divisor, deviation_error + 1e-9 * cancels)
    return error + precision.rounding(site.result, 6)


@bound("LpNormalization")
def lp_normalization(site: Site) -> Any:
    return _over_norm(site, site.attribute("axis"), site.attribute("p"), keeps_zeros=site.node.version >= 22)


@bound("ai.onnx.ml.Normalizer")
def row_normalization(site: Site) -> Any:
    order = {"L1": 1, "L2": 2}.get(site.attribute("norm"))
    if order:
        return _over_norm(site, -1, order, keeps_zeros=True)
    # The text leaves the magnitudes out of L1, which all supply. For MAX only some do.
    x, error = site.inputs[0].real, probe(site)
    differs = np.abs(x).max(-1, keepdims=True, initial=0) > x.max(-1, keepdims=True, initial=0)
    return open_where(differs, error[0]) if isinstance(error, tuple) else error


def _over_norm(site: Site, axis: int, order: int, *, keeps_zeros: bool) -> Any:
    (values, error), precision = _pair(site.inputs[0]), site.precision
    values = values.astype(np.float64)
    count = values.shape[axis]
    norm, widest = (((np.abs(values) + slack) ** order).sum(axis, keepdims=True) for slack in (0.0, error))
    overflows = ~(widest < precision.working_largest)
    norm, widest = norm ** (1 / order), (widest + count * precision.working_underflow) ** (1 / order)
    norm_error = widest - norm + norm * (count + 8) * precision.working_unit
    result_error = quotient_error(site.result, error, norm, norm_error) + precision.rounding(site.result, 3)
    all_zero = (norm == 0) & ~np.broadcast_to(error, values.shape).any(axis, keepdims=True)
    return open_where(overflows, np.where(all_zero & keeps_zeros, 0.0, result_error))


def _log_sum_exp(values: Array, axes: Axes) -> Array:
    peak = values.max(axes, keepdims=True, initial=-np.inf)
    return np.log(np.exp(values - peak).sum(axes, keepdims=True)) + peak


def log_softmax_range(x: Estimate, axes: Axes, precision: Precision) -> tuple[Array, Array]:
    """The least and the greatest log-probability. Rows that hold NaN or +inf give NaN."""
    shifted = x.value - x.value.max(axes, keepdims=True, initial=-np.inf)
    unit = precision.unit
    slack = x.error + unit * (8 + (8 if precision.wgsl else 4) * magnitude(shifted))
    count = math.prod(shifted.shape[axis] for axis in axes)
    summing = (count + 8) * precision.working_unit + SHORT_SUM * unit * (precision.wgsl or precision.is_half)
    low, high = shifted - slack, shifted + slack
    return low - _log_sum_exp(high, axes) - summing, np.minimum(high - _log_sum_exp(low, axes), 0) + summing


def _propagates_nan(site: Site, axes: Axes, error: Any) -> Any:
    """A NaN makes its whole row NaN by every algorithm. With +inf, or only -inf, they differ."""
    x = site.inputs[0]
    has_nan = (np.isnan(x.value) & (x.error == 0)).any(axes, keepdims=True)
    return np.where(has_nan, 0.0, open_where(np.isnan(site.result), error))


@bound("Softmax")
def softmax(site: Site) -> Any:
    axes, result, precision = softmax_axes(site), site.result, site.precision
    low, high = log_softmax_range(site.inputs[0], axes, precision)
    error = np.exp(high) - np.exp(low)
    return _propagates_nan(
        site, axes, error + precision.rounding(result, 2) + 2 * precision.working_underflow
    )


@bound("LogSoftmax")
def log_softmax(site: Site) -> Any:
    axes, result, precision = softmax_axes(site), site.result, site.precision
    low, high = log_softmax_range(site.inputs[0], axes, precision)
    count = math.prod(result.shape[axis] for axis in axes)
    error = distance(high, low) + precision.rounding(result, 2)
    error = error + logarithm_error(precision, np.log(np.array(count + 1.0))) + 2 * precision.half_unit
    return _propagates_nan(site, axes, error)


@bound("ReduceLogSumExp", "LogCumSumExp")
def log_sum_exp(site: Site) -> Any:
    x = site.inputs[0]
    if integer_range(x.dtype):  # Nothing says how the logarithm of integers is rounded.
        return OPEN
    if not site.exact_apart_from([0]):
        site.shape_open = True
        return OPEN
    precision, result = site.precision, site.result
    running = site.node.op_type == "LogCumSumExp"
    count = x.value.shape[site.attribute("axis")] if running else reduced_count(site)
    carried = 0.0 if x.is_exact else distance(site.run({0: x.value + x.error})[0], result)
    # Each of the terms may be folded in by a step of log(exp(a) + exp(b)).
    steps = count * (4 + magnitude(result)) if running else count + 8 * math.log(count + 2)
    error = carried + precision.working_unit * (16 + steps) + precision.rounding(result, 2)
    # The sum, which is at least 1, may be rounded to a half type before its logarithm.
    error = error + min(count, SHORT_SUM) * 2 * precision.half_unit
    error = error + logarithm_error(precision, result) * (count if running and precision.wgsl else 1)
    if x.is_exact:
        return error
    return open_where(site.run({0: np.where(np.isinf(x.error), np.inf, 0.0)})[0] == np.inf, error)


@bound("ReduceLogSum")
def log_sum(site: Site) -> Any:
    x = site.inputs[0]
    if integer_range(x.dtype):
        return OPEN
    adding = site.as_operator("ReduceSum", 13 if site.node.version >= 18 else 11)
    total, error = adding.result, sum_error(adding, [0], reduced_count(site))
    site.shape_open = adding.shape_open
    carried = np.where(total + error < 0, 0.0, -np.log1p(-error / np.abs(total)))
    carried = np.where(np.isfinite(total) & (error > 0), carried, error)
    carried = open_where(magnitude(total) > site.precision.largest, carried)
    return carried + logarithm_error(site.precision, site.result) + site.precision.rounding(site.result)
