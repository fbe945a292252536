"""Activation functions, in forms that neither overflow nor cancel."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..kernels import MICROSOFT, in_float32, narrow, operator
from ..operands import Array, require_broadcast, require_one_of, require_shape


@operator("Relu")
@in_float32
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@operator("LeakyRelu")
@in_float32
def leaky_relu(x: Array, *, alpha: float = 0.009999999776482582) -> Array:
    return np.where(x < 0, x * alpha, x)


@operator("PRelu", since=7)
@in_float32
def parametric_relu(x: Array, slope: Array) -> Array:
    require_broadcast(slope, "slope", x.shape)
    return np.where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
@in_float32
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


@operator("Elu")
@in_float32
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@operator("Selu")
@in_float32
def selu(x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Array:
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


@operator("Celu")
@in_float32
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)


@operator("Sigmoid")
@in_float32
def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@operator("HardSigmoid")
@in_float32
def hard_sigmoid(x: Array, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Array:
    return np.clip(x * alpha + beta, 0, 1)


@operator("HardSwish")
@in_float32
def hard_swish(x: Array) -> Array:
    return x * (np.clip(x + 3, 0, 6) / 6)


@operator("Softplus")
@in_float32
def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@operator("Softsign")
@in_float32
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@operator("Mish")
@in_float32
def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


@operator("Swish")
@in_float32
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return x * sigmoid(x * alpha)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Array, *, alpha: float = 1.7020000219345093) -> Array:
    return swish(x, alpha=alpha)


@operator("Shrink")
@in_float32
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    # A whole bias keeps integers past 2^53 exact.
    exact = x.dtype.kind in "iu" and float(bias).is_integer()
    offset = np.asarray(int(bias)).astype(x.dtype) if exact else bias
    return narrow(np.where(x < -lambd, x + offset, np.where(x > lambd, x - offset, 0)), x.dtype)


@operator("Erf")
@in_float32
def erf(x: Array) -> Array:
    from scipy import special

    return narrow(special.erf(x), x.dtype)


@operator("Gelu")
@in_float32
def gelu(x: Array, *, approximate: str = "none") -> Array:
    require_one_of("approximate", approximate, "none", "tanh")
    if approximate == "tanh":
        # 1 + tanh(u) is 2 sigmoid(2u), which keeps its precision for negative u.
        return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    from scipy import special

    return x * special.ndtr(x)


@operator("Gelu", domain=MICROSOFT)
def microsoft_gelu(x: Array) -> Array:
    return gelu(x)


@operator("BiasGelu", domain=MICROSOFT)
@in_float32
def bias_gelu(x: Array, bias: Array) -> Array:
    require_shape(bias, "bias", x.shape[-1:])
    return gelu(x + bias)


@operator("FastGelu", domain=MICROSOFT)
@in_float32
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    if bias is not None:
        require_shape(bias, "bias", x.shape[-1:])
        x = x + bias
    return gelu(x, approximate="tanh")


@operator("GeGLU")
@in_float32
def gelu_gate(gate: Array, x: Array, *, approximate: str = "none") -> Array:
    require_shape(x, "B", gate.shape)
    return gelu(gate, approximate=approximate) * x


@operator("SwiGLU")
@in_float32
def swish_gate(gate: Array, x: Array, *, alpha: float = 1.0) -> Array:
    require_shape(x, "B", gate.shape)
    return swish(gate, alpha=alpha) * x


RECURRENT_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "elu": elu,
    "hardsigmoid": hard_sigmoid,
    "leakyrelu": leaky_relu,
    "relu": relu,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
    "sigmoid": sigmoid,
    "softplus": softplus,
    "softsign": softsign,
    "tanh": np.tanh,
    "thresholdedrelu": thresholded_relu,
}
