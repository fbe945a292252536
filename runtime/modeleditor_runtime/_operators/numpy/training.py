"""Losses, and the optimiser steps of ai.onnx.preview.training."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..kernels import attributes_of, in_float32, narrow, operator
from ..operands import Array, require_one_of, require_shape, scalar
from ..requirements import require_loss
from .normalization import log_softmax

_TRAINING = "ai.onnx.preview.training"


@operator("NegativeLogLikelihoodLoss")
@in_float32
def negative_log_likelihood(
    x: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    require_loss(x, labels, weights, reduction)
    weights = np.ones(x.shape[1], x.dtype) if weights is None else weights
    counted = np.not_equal(labels, math.nan if ignore_index is None else ignore_index)
    labels = np.where(counted, labels, 0)
    shares = np.where(counted, weights[labels], 0)
    losses = np.where(counted, -np.take_along_axis(x, labels[:, None], 1)[:, 0] * shares, 0)
    if reduction == "none":
        return losses
    return narrow(
        losses.sum(dtype=np.float64) / (shares.sum(dtype=np.float64) if reduction == "mean" else 1), x.dtype
    )


@operator("SoftmaxCrossEntropyLoss")
@in_float32
@attributes_of(negative_log_likelihood)
def softmax_cross_entropy(
    x: Array, labels: Array, weights: Array | None = None, **attributes: Any
) -> tuple[Array, Array]:
    logs = log_softmax(x, axis=1)
    return negative_log_likelihood(logs, labels, weights, **attributes), logs


def _for_each_tensor(
    step: Callable[..., tuple[Array, ...]], inputs: Sequence[Array], kinds: int, norm_coefficient: float
) -> tuple[Array, ...]:
    """Inputs and outputs are listed kind by kind: all the tensors, then all their gradients, and so on."""
    count, left = divmod(len(inputs), kinds)
    if left:
        raise ValueError(f"each optimised tensor needs {kinds} inputs, and {len(inputs)} are given")
    results = []
    for x, gradient, *states in (inputs[index::count] for index in range(count)):
        results.append(step(x, norm_coefficient * x + gradient, *states))
        # Operands broadcast, but ONNX gives each result the shape of the input that it replaces.
        for new, old in zip(results[-1], (x, *states), strict=True):
            require_shape(old, "an optimised tensor or its state", np.shape(new))
    return tuple(itertools.chain.from_iterable(zip(*results, strict=True)))


@operator("Adagrad", domain=_TRAINING)
def adagrad(
    rate: Array, count: Array, *inputs: Array, decay_factor: float = 0.0, epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Array, ...]:  # fmt: skip
    pace = scalar(rate, "R") / (1 + scalar(count, "T") * decay_factor)

    def step(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        squares = squares + gradient * gradient
        return x - pace * gradient / (np.sqrt(squares) + epsilon), squares

    return _for_each_tensor(step, inputs, 3, norm_coefficient)


@operator("Adam", domain=_TRAINING)
def adam(
    rate: Array, count: Array, *inputs: Array, alpha: float = 0.9, beta: float = 0.999, epsilon: float = 1e-6,
    norm_coefficient: float = 0.0, norm_coefficient_post: float = 0.0,
) -> tuple[Array, ...]:  # fmt: skip
    done = scalar(count, "T")
    pace = scalar(rate, "R") * (math.sqrt(1 - beta**done) / (1 - alpha**done) if done > 0 else 1)

    def step(x: Array, gradient: Array, velocity: Array, squares: Array) -> tuple[Array, ...]:
        velocity = alpha * velocity + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        return (
            (1 - norm_coefficient_post) * (x - pace * velocity / (np.sqrt(squares) + epsilon)),
            velocity,
            squares,
        )

    return _for_each_tensor(step, inputs, 4, norm_coefficient)


@operator("Momentum", domain=_TRAINING)
def momentum(
    rate: Array, count: Array, *inputs: Array, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Array, ...]:
    require_one_of("mode", mode, "standard", "nesterov")
    pace, gain = scalar(rate, "R"), beta if scalar(count, "T") > 0 else 1

    def step(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = alpha * velocity + gain * gradient
        return x - pace * (gradient + alpha * velocity if mode == "nesterov" else velocity), velocity

    return _for_each_tensor(step, inputs, 3, norm_coefficient)
