"""Normalisations, the softmax family and losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .elements import along
from .movement import flatten
from .reductions import mean_of
from .registry import Array, define

EPSILON = float(np.float32(1e-5))


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    mean = mean_of(x, axes)
    return mean, mean_of(np.square(x - mean), axes)


def _trailing(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(x.ndim))[axis:]


@define("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, bias: Any = None, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> tuple[Array, Array, Array]:
    mean, variance = _moments(x, _trailing(x, axis))
    inverse = 1 / np.sqrt(variance + epsilon)
    return (x - mean) * inverse * scale + (0 if bias is None else bias), mean, inverse


@define("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> tuple[Array, Array]:
    inverse = 1 / np.sqrt(mean_of(x * x, _trailing(x, axis)) + epsilon)
    return x * inverse * scale, inverse


@define("GroupNormalization", "InstanceNormalization")
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int = 0, epsilon: float = EPSILON, stash_type: int = 1
) -> Array:
    """Version 18 has a scale for each group, and the others one for each channel."""
    if not x.size:
        return x
    groups = num_groups or x.shape[1]
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    mean, variance = _moments(grouped, (2, 3))
    normal = (grouped - mean) / np.sqrt(variance + epsilon)
    return (normal * scale.reshape(groups, -1, 1) + bias.reshape(groups, -1, 1)).reshape(x.shape)


@define("BatchNormalization")
def batch_normalization(
    x: Array,
    *parameters: Array,
    epsilon: float = EPSILON,
    momentum: float = float(np.float32(0.9)),
    training_mode: int = 0,
    is_test: int = 0,
    spatial: int = 1,
) -> tuple[Array, ...]:
    scale, bias, mean, variance = (along(p, 1, max(x.ndim, 2)) if p.ndim == 1 else p for p in parameters)
    running = []
    if training_mode:
        current = _moments(x, (0, *range(2, x.ndim)))
        for old, new in zip(parameters[2:], current, strict=True):
            running.append(old * momentum + new.ravel() * (1 - momentum))
        mean, variance = current
    return (x - mean) / np.sqrt(variance + epsilon) * scale + bias, *running


@define("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = float(np.float32(1e-9))
) -> Array:
    mean, variance = _moments(x, tuple(axes or range(x.ndim)))
    return (x - mean) / (np.sqrt(variance) + epsilon)


@define("LpNormalization")
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = (np.abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    return np.where(norm == 0, 0.0, x / norm)


@define("LRN")
def local_response(
    x: Array, *, size: int, alpha: float = float(np.float32(1e-4)), beta: float = 0.75, bias: float = 1.0
) -> Array:
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2))
    return x / (bias + alpha / size * sum(squares[:, i : i + x.shape[1]] for i in range(size))) ** beta


def softmax(x: Array, axis: int) -> Array:
    powers = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis, keepdims=True)
    return powers


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _hardmax(x: Array, axis: int) -> Array:
    if not x.size:
        return x
    return (along(np.arange(x.shape[axis]), axis, x.ndim) == x.argmax(axis, keepdims=True)).astype(x.dtype)


_SOFTMAXES = {"Softmax": softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}


@define(*_SOFTMAXES)
def softmax_family(x: Array, *, operator: str, version: int, axis: int | None = None) -> Array:
    if version >= 13:
        return _SOFTMAXES[operator](x, -1 if axis is None else axis)
    return _SOFTMAXES[operator](flatten(x, axis=1 if axis is None else axis), 1).reshape(x.shape)


@define("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Array, target: Array, weights: Any = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Array:
    counted = np.not_equal(target, ignore_index) if ignore_index is not None else np.ones(target.shape, bool)
    classes = np.where(counted, target, 0)
    weight = np.where(counted, 1.0 if weights is None else weights[classes], 0.0)
    loss = np.where(counted, -np.take_along_axis(x, classes[:, None], 1)[:, 0] * weight, 0.0)
    return loss if reduction == "none" else loss.sum() / (weight.sum() if reduction == "mean" else 1)


@define("SoftmaxCrossEntropyLoss")
def cross_entropy(scores: Array, labels: Array, weights: Any = None, **settings: Any) -> tuple[Array, Array]:
    logarithms = _log_softmax(scores, 1)
    return likelihood_loss(logarithms, labels, weights, **settings), logarithms
