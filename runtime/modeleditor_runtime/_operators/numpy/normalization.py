"""Normalisations and softmax. Means and variances are taken in float64, whatever `stash_type` allows."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..._interface.node import Node
from .. import operands
from ..kernels import MICROSOFT, in_float32, narrow, operator
from ..movement import flattened
from ..operands import Array, Ints
from ..requirements import channels_per_group
from .reduction import Axes, average, l1_norm, l2_norm, largest, total

EPSILON = float(np.float32(1e-5))
SKIP_EPSILON = float(np.float32(1e-12))


def _double(x: Array) -> Array:
    return x.astype(np.float64, copy=False)


def _standardize(x: Array, axes: Axes, epsilon: float, centre: bool = True) -> tuple[Array, Array, Array]:
    """The standardised values, the mean and the inverse deviation."""
    x = _double(x)
    mean = average(x, axes) if centre else np.zeros(())
    deviations = x - mean if centre else x
    inverse = 1 / np.sqrt(average(np.square(deviations), axes) + epsilon)
    return deviations * inverse, mean, inverse


def _scale_and_shift(y: Array, scale: Array, bias: Array | None) -> Array:
    operands.require_broadcast(scale, "scale", y.shape)
    y = y * _double(scale)
    if bias is not None:
        operands.require_broadcast(bias, "bias", y.shape)
        y += _double(bias)
    return y


def _per_channel(x: Array, name: str, values: Array) -> Array:
    operands.require_shape(values, name, [x.shape[1] if x.ndim > 1 else 1])
    return operands.on_axis(_double(values), 1, x.ndim) if x.ndim > 1 else _double(values)


def _trailing_axes(x: Array, axis: int) -> Axes:
    return tuple(range(operands.axis_index(axis, x.ndim), x.ndim))


@operator("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *,
    axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1,
) -> tuple[Array, Array, Array]:  # fmt: skip
    y, mean, inverse = _standardize(x, _trailing_axes(x, axis), epsilon)
    stash = operands.element_type(stash_type or 1)  # 0, the undefined type, leaves the default
    return narrow(_scale_and_shift(y, scale, bias), x.dtype), narrow(mean, stash), narrow(inverse, stash)


@operator("SimplifiedLayerNormalization")
@operator("RMSNormalization")
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> tuple[Array, Array]:
    y, _, inverse = _standardize(x, _trailing_axes(x, axis), epsilon, centre=False)
    stash = operands.element_type(stash_type or 1)
    return narrow(_scale_and_shift(y, scale, None), scale.dtype), narrow(inverse, stash)


def _skip_normalization(
    x: Array, skip: Array, scale: Array, shift: Array | None, bias: Array | None, epsilon: float, centre: bool
) -> tuple[Array, Array, Array, Array]:
    operands.require_broadcast(skip, "skip", x.shape)
    added = _double(x) + _double(skip)
    if bias is not None:
        operands.require_shape(bias, "bias", x.shape[-1:])
        added += _double(bias)
    y, mean, inverse = _standardize(added, _trailing_axes(x, -1), epsilon, centre)
    mean = np.broadcast_to(mean, inverse.shape)
    y = _scale_and_shift(y, scale, shift)
    return narrow(y, x.dtype), mean.astype(np.float32), inverse.astype(np.float32), narrow(added, x.dtype)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Array, skip: Array, gamma: Array, beta: Array | None = None, bias: Array | None = None, *,
    epsilon: float = SKIP_EPSILON,
) -> tuple[Array, ...]:  # fmt: skip
    return _skip_normalization(x, skip, gamma, beta, bias, epsilon, centre=True)


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = SKIP_EPSILON
) -> tuple[Array, ...]:
    return _skip_normalization(x, skip, gamma, None, bias, epsilon, centre=False)


@operator("BatchNormalization", since=7)
def batch_normalization(
    x: Array, scale: Array, bias: Array, mean: Array, variance: Array, *, node: Node,
    epsilon: float = EPSILON, momentum: float = 0.8999999761581421, spatial: int = 1, training_mode: int = 0,
) -> Array | tuple[Array, ...]:  # fmt: skip
    operands.require_rank(x, "X", 1)
    named = {"scale": scale, "B": bias, "mean": mean, "var": variance}
    gain, shift, centre, spread = (
        _per_channel(x, name, values) if spatial else _double(values).reshape(x.shape[1:])
        for name, values in named.items()
    )
    # Before opset 14, asking for the statistics is what selects training.
    if not (training_mode or (node.version < 14 and len(node.outputs) > 1)):
        return narrow((_double(x) - centre) * (gain / np.sqrt(spread + epsilon)) + shift, x.dtype)
    axes = (0, *range(2, x.ndim)) if spatial else (0,)
    y, batch_mean, _ = _standardize(x, axes, epsilon)
    batch_variance = average(np.square(_double(x) - batch_mean), axes)
    statistics = (
        centre * momentum + batch_mean * (1 - momentum),
        spread * momentum + batch_variance * (1 - momentum),
        batch_mean,
        batch_variance,
    )
    return narrow(y * gain + shift, x.dtype), *(narrow(s.reshape(mean.shape), mean.dtype) for s in statistics)


@operator("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = EPSILON) -> Array:
    operands.require_rank(x, "input", 2)
    y, _, _ = _standardize(x, tuple(range(2, x.ndim)), epsilon)
    return narrow(y * _per_channel(x, "scale", scale) + _per_channel(x, "B", bias), x.dtype)


@operator("GroupNormalization")
def group_normalization(
    x: Array, scale: Array, bias: Array, *, node: Node,
    num_groups: int, epsilon: float = EPSILON, stash_type: int = 1,
) -> Array:  # fmt: skip
    size = channels_per_group(x, num_groups) * math.prod(x.shape[2:])
    y, _, _ = _standardize(x.reshape(len(x), num_groups, size), (2,), epsilon)
    # Opset 18 scales each group, and opset 21 each channel.
    y = y.reshape(x.shape) if node.version >= 21 else y
    y = y * _per_channel(y, "scale", scale) + _per_channel(y, "bias", bias)
    return narrow(y.reshape(x.shape), x.dtype)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Array, *, axes: Ints = (0, 2, 3), epsilon: float = float(np.float32(1e-9))
) -> Array:
    indices = operands.axis_indices(axes or range(x.ndim), x.ndim)
    deviations = _double(x) - average(_double(x), indices)
    return narrow(deviations / (np.sqrt(average(np.square(deviations), indices)) + epsilon), x.dtype)


@operator("LpNormalization")
@in_float32
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = operands.choose("p", p, {1: l1_norm, 2: l2_norm})(x, (operands.axis_index(axis, x.ndim),))
    return narrow(np.where(norm == 0, 0, x / norm), x.dtype)


@operator("LRN")
def local_response_normalization(
    x: Array, *, size: int, alpha: float = float(np.float32(1e-4)), beta: float = 0.75, bias: float = 1.0
) -> Array:
    operands.require_rank(x, "X", 2)
    if size < 1:
        raise ValueError(f"size must be positive, not {size}")
    squares, channels = np.square(_double(x)), x.shape[1]
    sums = squares.copy()
    for offset in range(1, min(size // 2, channels - 1) + 1):
        sums[:, :-offset] += squares[:, offset:]
        if offset <= (size - 1) // 2:
            sums[:, offset:] += squares[:, :-offset]
    return narrow(_double(x) / (bias + alpha / size * sums) ** beta, x.dtype)


@operator("Softmax", since=13)
@in_float32
def softmax(x: Array, *, axis: int = -1) -> Array:
    axes = (operands.axis_index(axis, x.ndim),)
    y = x - largest(x, axes)
    np.exp(y, out=y)
    y /= narrow(total(y, axes), x.dtype)
    return y


@operator("LogSoftmax", since=13)
@in_float32
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    axes = (operands.axis_index(axis, x.ndim),)
    shifted = x - largest(x, axes)
    # The peak's own 1 stays out of the sum, or it would swallow the log of a probability near 1.
    is_peak = shifted == 0
    rest = total(np.where(is_peak, 0, np.exp(shifted)), axes) + (is_peak.sum(axes, keepdims=True) - 1)
    return shifted - narrow(np.log1p(rest), x.dtype)


@operator("Hardmax", since=13)
@in_float32
def hardmax(x: Array, *, axis: int = -1) -> Array:
    axis, y = operands.axis_index(axis, x.ndim), np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
    return y


def _over_trailing_axes(kernel: Callable[[Array], Array]) -> Callable[..., Array]:
    """Before opset 13, `axis` and all the axes after it count as one."""

    def flattening(x: Array, *, axis: int = 1) -> Array:
        return kernel(x.reshape(flattened(x.shape, operands.axis_index(axis, x.ndim)))).reshape(x.shape)

    return flattening


operator("Softmax")(_over_trailing_axes(softmax))
operator("LogSoftmax")(_over_trailing_axes(log_softmax))
operator("Hardmax")(_over_trailing_axes(hardmax))
