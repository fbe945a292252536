"""The elementwise functions, on float32 vectors. They keep NumPy's results for NaN and infinity.

The polynomials are minimax fits of the relative error, on the ranges named beside them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx import TensorProto

from ..emit import FLOAT, INT32, Value

# (exp(r) - 1 - r) / r^2 in r, for |r| <= 0.35
_EXP = (0.5, 0.16666575, 0.04166686, 0.008363667, 0.0013901299)
# (tanh(x) / x - 1) / x^2 in x^2, for |x| <= 0.625
_TANH = (-0.33333328, 0.13332771, -0.053851146, 0.02099822, -0.006098131)
# erf(x) / x in x^2, for |x| <= 1
_ERF = (1.1283791, -0.37612626, 0.112835854, -0.026853824, 0.005188352, -0.0008010413, 7.8546e-05)
# erfcx(x) / t in t - 1/2, where t = 1 / (1 + x/2), for 0 <= x <= 10.5
_ERFCX = (
    0.51079136, 0.68716097, 0.55893916, 0.14574154, -0.1718667, -0.103014804, 0.09533061, 0.048414376,
    -0.059208374,
)  # fmt: skip
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LN2_HIGH = 355 / 512


def _polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    result = x.times_plus(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = result.times_plus(x, coefficient)
    return result


def exp(x: Value) -> Value:
    x = x.at_least(-105.0).at_most(89.0)
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    r = whole.times_plus(_LN2_HIGH - math.log(2), whole.times_plus(-_LN2_HIGH, x))
    fraction = _polynomial(r, (1.0, 1.0, *_EXP))
    # In two factors, so that subnormal and overflowing results come out right.
    exponent = shifted.bits_as(INT32) + (254 - 0x4B400000)
    half = exponent >> 1
    return fraction * (half << 23).bits_as(FLOAT) * ((exponent - half) << 23).bits_as(FLOAT)


def sigmoid(x: Value) -> Value:
    small = exp(-x.apply("fabs"))
    return (x < 0).select(small, 1.0) / (small + 1)


def _tanh(x: Value) -> Value:
    size, square = x.apply("fabs"), x * x
    near = (x * square).times_plus(_polynomial(square, _TANH), x)
    return (size < 0.625).select(near, 1 - 2 / (exp(size + size) + 1)).apply("copysign", x)


def _erfc(size: Value, square: Value) -> Value:
    t = 1 / size.times_plus(0.5, 1.0)
    return exp(-square) * (t * _polynomial(t - 0.5, _ERFCX))


def _erf(x: Value) -> Value:
    size, square = x.apply("fabs"), x * x
    return (size < 1).select(x * _polynomial(square, _ERF), (1 - _erfc(size, square)).apply("copysign", x))


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * sigmoid(x * (x * x).times_plus(0.044715, 1.0) * (2 * math.sqrt(2 / math.pi)))
    if approximate != "none":
        raise ValueError(f"no such approximation: {approximate!r}")
    tail = _erfc(x.apply("fabs") * math.sqrt(0.5), x * x * 0.5) * 0.5
    return x * (x < 0).select(tail, 1 - tail)


def _quantize(x: Value, scale: Value, zero: Value, output_dtype: int, is_tame: bool = False) -> Value:
    """With a tame scale, two fused operations round as a division does, in a quarter of its time."""
    if not is_tame:
        return _saturate(x / scale, zero, output_dtype)
    inverse = 1 / scale
    rough = (x * inverse).at_least(-512.0).at_most(512.0)
    return _saturate((-rough).apply("fma", scale, x).apply("fma", inverse, rough), zero, output_dtype)


def _saturate(quotient: Value, zero: Value, output_dtype: int) -> Value:
    """NaN becomes the lowest code."""
    low, high = (-128, 127) if output_dtype == TensorProto.INT8 else (0, 255)
    inside = (quotient > low - zero).select(quotient, low - zero).at_most(high - zero)
    return inside + _ROUNDER - (_ROUNDER - zero)


FORMULAS: dict[str, Callable[..., Value]] = {
    "Abs": lambda x: x.apply("fabs"),
    "Add": lambda a, b: a + b,
    "Clip": lambda x, min=-math.inf, max=math.inf: x.at_least(min).at_most(max),
    "DequantizeLinear": lambda x, scale, zero: (x - zero) * scale,
    "Div": lambda a, b: a / b,
    "Erf": _erf,
    "Exp": exp,
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).at_least(0.0).at_most(1.0),
    "HardSwish": lambda x: x * ((x + 3).at_least(0.0).at_most(6.0) * (1 / 6)),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: (x < 0).select(x * alpha, x),
    "Max": lambda a, b: ((a > b) | a.differs(a)).select(a, b),
    "Min": lambda a, b: ((a < b) | a.differs(a)).select(a, b),
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "PRelu": lambda x, slope: (x < 0).select(x * slope, x),
    "QuantizeLinear": _quantize,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: x.at_least(0.0),
    "Saturate": _saturate,
    "Scale": lambda x, factor: x * factor,
    "Sigmoid": sigmoid,
    "Sqrt": lambda x: x.apply("sqrt"),
    "Sub": lambda a, b: a - b,
    "Tanh": _tanh,
}
