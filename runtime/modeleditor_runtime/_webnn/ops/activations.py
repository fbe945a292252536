"""Activation functions: WebNN's own where it has one, else in forms that neither overflow nor cancel."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...providers import require_broadcast, require_one_of
from .. import algebra as a
from ..graph import Operand
from . import in_float32, only_floats, operator
from .series import expm1, log1p


@operator("Relu")
def relu(x: Operand) -> Operand:
    return a.unary("relu", x)


@operator("Sigmoid")
def sigmoid(x: Operand) -> Operand:
    return a.unary("sigmoid", x)


@operator("Tanh")
def tanh(x: Operand) -> Operand:
    return a.unary("tanh", x)


@operator("LeakyRelu")
def leaky_relu(x: Operand, *, alpha: float = 0.009999999776482582) -> Operand:
    return a.unary("leakyRelu", x, alpha=alpha)


@operator("PRelu", since=7)
def parametric_relu(x: Operand, slope: Operand) -> Operand:
    require_broadcast(slope, "slope", x.shape)
    return a.where(a.less(x, 0), a.mul(x, slope), x)


@operator("ThresholdedRelu")
@in_float32
def thresholded_relu(x: Operand, *, alpha: float = 1.0) -> Operand:
    return a.where(a.greater(x, alpha), x, 0)


@operator("Elu")
@in_float32
def elu(x: Operand, *, alpha: float = 1.0) -> Operand:
    return a.where(a.less(x, 0), a.mul(expm1(x), alpha), x)


@operator("Selu", since=6)
@in_float32
def selu(x: Operand, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Operand:
    return a.mul(elu(x, alpha=alpha), gamma)


@operator("Celu")
@in_float32
def celu(x: Operand, *, alpha: float = 1.0) -> Operand:
    return a.where(a.less(x, 0), a.mul(expm1(a.div(x, alpha)), alpha), x)


@operator("HardSigmoid")
@in_float32
def hard_sigmoid(x: Operand, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Operand:
    return a.unary("hardSigmoid", x, alpha=alpha, beta=beta)


@operator("HardSwish")
def hard_swish(x: Operand) -> Operand:
    return a.unary("hardSwish", x)


@operator("Softplus")
@in_float32
def softplus(x: Operand) -> Operand:
    return a.add(a.larger(x, 0), log1p(a.exp(a.neg(a.magnitude(x)))))


@operator("Softsign")
@in_float32
def softsign(x: Operand) -> Operand:
    return a.div(x, a.add(a.magnitude(x), 1))


@operator("Mish")
@in_float32
def mish(x: Operand) -> Operand:
    return a.mul(x, tanh(softplus(x)))


@operator("Swish")
@in_float32
def swish(x: Operand, *, alpha: float = 1.0) -> Operand:
    return a.mul(x, sigmoid(x if alpha == 1 else a.mul(x, alpha)))


@operator("Gelu")
@in_float32
def gelu(x: Operand, *, approximate: str = "none") -> Operand:
    require_one_of("approximate", approximate, "none", "tanh")
    if approximate == "none":
        return a.unary("gelu", x)
    cubic = a.add(x, a.mul(a.mul(a.mul(x, 0.044715), x), x))
    return a.mul(x, sigmoid(a.mul(cubic, 2 * math.sqrt(2 / math.pi))))


@operator("Shrink", declines=only_floats)
@in_float32
def shrink(x: Operand, *, bias: float = 0.0, lambd: float = 0.5) -> Operand:
    return a.where(a.less(x, -lambd), a.add(x, bias), a.where(a.greater(x, lambd), a.sub(x, bias), 0))


def _affine(x: Operand, alpha: float = 1.0, beta: float = 0.0) -> Operand:
    return a.add(a.mul(x, alpha), beta)


def _scaled_tanh(x: Operand, alpha: float = 1.0, beta: float = 1.0) -> Operand:
    return a.mul(tanh(a.mul(x, beta)), alpha)


RECURRENT_ACTIVATIONS: dict[str, Callable[..., Operand]] = {
    "affine": _affine,
    "elu": elu,
    "hardsigmoid": hard_sigmoid,
    "leakyrelu": leaky_relu,
    "relu": relu,
    "scaledtanh": _scaled_tanh,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "softsign": softsign,
    "tanh": tanh,
    "thresholdedrelu": thresholded_relu,
}
