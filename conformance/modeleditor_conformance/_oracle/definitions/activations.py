"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .elements import along
from .registry import Array, define


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, np.ravel(x).astype(np.float64).data), np.float64, x.size).reshape(
        x.shape
    )


@define("Erf")
def erf(x: Array) -> Array:
    return _each(math.erf, x).astype(x.dtype)


@define("Relu")
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@define("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = float(np.float32(0.01))) -> Array:
    return np.where(x < 0, alpha * x, x)


@define("PRelu")
def parametric_relu(x: Array, slope: Array, *, version: int) -> Array:
    if version < 7 and slope.ndim == 1 and x.ndim > 1 and slope.size == x.shape[1]:  # One for each channel.
        slope = along(slope, 1, x.ndim)
    return np.where(x < 0, slope * x, x)


@define("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0.0)


@define("Shrink")
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    # A whole bias keeps integers out of float64, which cannot hold the largest.
    shift = np.array(int(bias)).astype(x.dtype) if x.dtype.kind != "f" and bias % 1 == 0 else bias
    return np.where(x < -lambd, x + shift, np.where(x > lambd, x - shift, 0)).astype(x.dtype)


@define("Sigmoid")
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@define("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = float(np.float32(0.2)), beta: float = 0.5) -> Array:
    return np.clip(alpha * x + beta, 0, 1)


@define("HardSwish")
def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


@define("Swish")
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return x * sigmoid(alpha * x)


@define("Softplus")
def softplus(x: Array) -> Array:
    return np.logaddexp(x, 0)


@define("Softsign")
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@define("Mish")
def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


@define("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@define("Celu")
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)


@define("Selu")
def selu(x: Array, *, version: int, alpha: float | None = None, gamma: float | None = None) -> Array:
    defaults = np.array((1.6732, 1.0507) if version < 6 else (1.67326319, 1.05070102), np.float32).tolist()
    return (defaults[1] if gamma is None else gamma) * elu(x, alpha=defaults[0] if alpha is None else alpha)


@define("Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":  # (1 + tanh(t)) / 2 is the sigmoid of 2t, which does not cancel.
        return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * _each(math.erfc, -x / math.sqrt(2))


@define("GeGLU")
def gelu_gate(gate: Array, linear: Array, *, approximate: str = "none") -> Array:
    return gelu(gate, approximate=approximate) * linear


@define("SwiGLU")
def swish_gate(gate: Array, linear: Array, *, alpha: float = 1.0) -> Array:
    return swish(gate, alpha=alpha) * linear


@define("Dropout")
def dropout(
    x: Array,
    given_ratio: Any = None,
    training: Any = None,
    *,
    ratio: float = 0.5,
    is_test: int = 0,
    seed: int = 0,
) -> tuple[Array, Array]:
    """In training the result is random, and the bound leaves it open."""
    return x, np.ones(x.shape, bool)
