"""Functions of one variable: transcendentals, activations and steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..estimate import Array, Estimate, distance, magnitude, open_where
from ..precision import Precision, precision_of
from ..site import Site
from . import wgsl
from .registry import bound

Scale = Callable[[Site, Array], Any]

SATURATING_ULPS = 32
"""Of 1. Vectorised libraries fit Erf, Tanh and Sigmoid to an absolute error. The worst of the usual fits is
1 - 1 / p(x)^16 for Erf (Abramowitz and Stegun, 7.1.28), whose power makes 32 ulps of 2 in the polynomial."""


@dataclass(frozen=True)
class Function:
    """The allowance is `ulps` of the result plus `ulps` of `cancelled`."""

    ulps: float = 4
    cancelled: Scale | None = None
    """The size of the terms that cancel in the usual formula, such as the 1 in exp(x) - 1."""
    exponent: Scale | None = None
    """The argument of an exponential, whose relative error grows with it."""
    approximated: Scale | None = None
    """The factor of a saturating function in it, whose error is absolute."""
    built_in: Callable[[wgsl.Interval], wgsl.Interval] | None = None
    """WGSL's function of the same name, which decides what a shader may give."""
    in_shaders: Scale | None = None
    """Without one: the absolute error that the built-in functions add to the usual formula."""
    slope: float | None = None
    """The steepest slope, for a function that is not monotonic."""
    is_open: Scale | None = None
    half_ulps: float = 1
    """What rounding to a half type adds. Terms that cancel double it."""


def _size(site: Site, x: Array) -> Array:
    return magnitude(x)


def _alpha(site: Site, x: Array) -> Any:
    return abs(site.attribute("alpha", 1.0)) * abs(site.attribute("gamma", 1.0)) * (x <= 0)


def _celu_exponent(site: Site, x: Array) -> Array:
    return magnitude(np.maximum(np.minimum(x, 0) / site.attribute("alpha"), 0))


def _celu_overflows(site: Site, x: Array) -> Array:
    """The formula's exponential overflows just before a small negative alpha would scale it back."""
    edge = np.log(site.precision.working_largest)
    exponent, scale = _celu_exponent(site, x), np.log(abs(site.attribute("alpha")))
    return ~np.isfinite(x) | ((exponent > edge) & (exponent + scale <= edge))


def _hard_swish_ramp(site: Site, x: Array) -> Array:
    return np.where(np.abs(x) < 4, np.abs(x), 0)


def _quarter_turn(site: Site, x: Array) -> Array:
    """From 0.5 on, the arcsine is pi / 2 less twice that of a smaller number."""
    return np.where(np.abs(x) >= 0.5, 1.0, 0.0)


def _near_poles(site: Site, x: Array) -> Array:
    """As log1p(2x / (1 - x)) / 2, Atanh loses what an ulp of x would change. It is odd, so either end may."""
    return magnitude(x / (1 - x * x)) / 4


def _reduced_exponent(site: Site, x: Array) -> Array:
    """As n ln 2 + ln(2^-n + e^r), Softplus cancels to an ulp of x, for as long as e^x is a normal number."""
    return np.clip(magnitude(x) / 4, 0.5, 22)


def _nan(site: Site, x: Array) -> Array:
    """Definitions by max, min or cases do not say what becomes of NaN."""
    return np.isnan(x)


def _not_finite(site: Site, x: Array) -> Array:
    """At an infinity, x * gate(x) is a limit by one reading and NaN by another."""
    return ~np.isfinite(x)


def _absolute(float32: float, float16: float) -> Scale:
    return lambda site, x: float16 if site.precision.is_half else float32


def _one(site: Site, x: Array) -> float:
    return 1.0


def _gate(site: Site, x: Array) -> Array:
    return 1e-5 * magnitude(x)


_LOGARITHM = _absolute(2.0**-21, 2.0**-7)
_GELU = Function(4, _size, approximated=_size, in_shaders=_gate, slope=1.13, is_open=_not_finite)
_SWISH = Function(4, _size, approximated=_size, in_shaders=_gate, slope=1.1, is_open=_not_finite)
_EXPONENTIAL_UNIT = Function(4, _alpha, is_open=_nan)

FUNCTIONS = {
    "Exp": Function(exponent=_size, built_in=wgsl.exp),
    "Expm1": Function(exponent=lambda site, x: magnitude(np.maximum(x, 0))),
    "Log": Function(built_in=wgsl.log),
    "Log1p": Function(in_shaders=lambda site, x: _LOGARITHM(site, x) * np.minimum(1, 8 * np.abs(x))),
    "Sin": Function(cancelled=lambda site, x: np.minimum(magnitude(x), 1) / 2, built_in=wgsl.sin, slope=1),
    "Cos": Function(cancelled=lambda site, x: 0.5, built_in=wgsl.cos, slope=1),
    "Tan": Function(8, built_in=wgsl.tan),
    "Asin": Function(cancelled=_quarter_turn, built_in=wgsl.asin),
    "Acos": Function(built_in=wgsl.acos),
    "Atan": Function(built_in=wgsl.atan),
    "Sinh": Function(exponent=_size, built_in=wgsl.sinh),
    "Cosh": Function(exponent=_size, built_in=wgsl.cosh),
    "Tanh": Function(approximated=_one, built_in=wgsl.tanh),
    "Asinh": Function(built_in=wgsl.asinh),
    "Acosh": Function(built_in=wgsl.acosh),
    "Atanh": Function(cancelled=_near_poles, built_in=wgsl.atanh),
    "Erf": Function(4, lambda site, x: 0.5, approximated=_one, in_shaders=_absolute(0, 2.0**-8)),
    "Sigmoid": Function(4, lambda site, x: 0.5, approximated=_one, in_shaders=_absolute(5e-6, 2.0**-9)),
    "Softplus": Function(4, _reduced_exponent, approximated=_one, in_shaders=_LOGARITHM),
    "Softsign": Function(3, half_ulps=2, is_open=_not_finite),
    "Elu": _EXPONENTIAL_UNIT,
    "Selu": _EXPONENTIAL_UNIT,
    "Celu": Function(4, _alpha, _celu_exponent, is_open=_celu_overflows),
    "Gelu": _GELU,
    "Mish": _SWISH,
    "Swish": _SWISH,
    "HardSigmoid": Function(2, lambda site, x: abs(site.attribute("beta")), is_open=_not_finite),
    "HardSwish": Function(2, _hard_swish_ramp, slope=1.5, is_open=_not_finite),
    "LeakyRelu": Function(1, is_open=lambda site, x: np.isinf(x) & (site.attribute("alpha") == 0)),
    "com.microsoft.Gelu": _GELU,
    "com.microsoft.QuickGelu": _SWISH,
}


# Their function bodies hold float32 constants, whatever the tensor's type.
_FLOAT32_CONSTANTS = frozenset({"Gelu", "GeGLU", "HardSwish"})


def allowance(site: Site, function: Function, x: Array, result: Array) -> Array:
    precision = site.precision
    if not (precision.wgsl and function.built_in):
        return _by_formula(site, precision, function, x, result)
    promised = function.built_in(wgsl.Interval.at(x, precision)).reach(result) + precision.underflow
    return np.maximum(promised, _by_formula(site, precision_of(precision.dtype, "ieee"), function, x, result))


def _by_formula(site: Site, precision: Precision, function: Function, x: Array, result: Array) -> Array:
    size = magnitude(result)
    if function.cancelled:
        size = size + function.cancelled(site, x)
    ulps = function.ulps + (
        function.exponent(site, x) * (2 if precision.wgsl else 1) if function.exponent else 0
    )
    error = size * (2 * ulps * (precision.unit if precision.wgsl else precision.working_unit))
    if site.operator in _FLOAT32_CONSTANTS:
        error = error + size * 2.0**-23
    if precision.is_half:
        error = error + size * ((4 if function.cancelled else 2) * function.half_ulps * precision.unit)
    if function.approximated:
        error = error + function.approximated(site, x) * (2 * SATURATING_ULPS * precision.working_unit)
    if precision.wgsl and function.in_shaders:
        error = error + function.in_shaders(site, x)
    error = error + precision.underflow
    return open_where(function.is_open(site, x), error) if function.is_open else error


def carried_by_ends(site: Site, x: Estimate) -> Any:
    """For a function that strays furthest at an end of the input's interval."""
    if x.is_exact:
        return 0.0
    if not x.is_float:
        return open_where(x.error > 0)
    return site.swing(lambda sign: {0: x.value + sign * x.error}) + 0 * x.error


@bound(*FUNCTIONS)
def smooth(site: Site) -> Any:
    function, (x,) = FUNCTIONS[site.operator], site.inputs
    if not x.is_float:  # Erf took integers, without saying how to round.
        return open_where(x.error > 0, 1.0)
    carried = function.slope * x.error if function.slope else carried_by_ends(site, x)
    if site.operator == "Tan" and not x.is_exact:
        carried = open_where(x.error >= np.abs(np.cos(x.value)), carried)
    return carried * (1 + 32 * site.precision.unit) + allowance(site, function, x.value, site.result)


@bound("Floor", "Ceil", "Round")
def step(site: Site) -> Any:
    return carried_by_ends(site, site.inputs[0])


@bound("Sign", "ai.onnx.ml.Binarizer")
def sign(site: Site) -> Any:
    (x,) = site.inputs
    return open_where(np.isnan(x.real), carried_by_ends(site, x))


@bound("ThresholdedRelu", "Shrink")
def threshold(site: Site) -> Any:
    (x,) = site.inputs
    bias = abs(site.attribute("bias", 0.0))
    if not x.is_float:  # Nothing says how the shifted integer is rounded, or wraps.
        shifted = x.real - np.sign(x.real) * site.attribute("bias")
        return open_where((x.error > 0) | (np.abs(shifted - site.result) > 1), 1.0 * (bias % 1 != 0))
    precision = site.precision
    edge = np.array(site.attribute("alpha", site.attribute("lambd")))
    # The threshold may be rounded to the tensor's type.
    slack = x.error + distance(edge, edge.astype(precision.dtype))
    gap = np.abs(x.value - edge if site.operator == "ThresholdedRelu" else np.abs(x.value) - np.abs(edge))
    jump = np.where((slack > 0) & (gap <= slack), np.abs(x.value) + slack + bias, 0.0)
    rounding = precision.rounding(magnitude(x.value) + bias) if bias else 0.0
    return open_where(np.isnan(x.value), x.error + jump + rounding)


@bound("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(site: Site) -> Any:
    x, error = site.inputs[0].value, site.inputs[0].error
    if bias := site.input(1):
        x = x + bias.value
        error = error + bias.error + site.precision.rounding(x)
        error = open_where(np.abs(x) > site.precision.largest, error)
    return 1.13 * error + allowance(site, _GELU, x, site.result)


@bound("GeGLU", "SwiGLU")
def gated(site: Site) -> Any:
    gate, linear = site.inputs
    activation = site.run({1: np.ones(linear.value.shape)})[0]
    error = 1.13 * gate.error + allowance(site, _GELU, gate.value, activation)
    carried = error * (np.abs(linear.value) + linear.error) + np.abs(activation) * linear.error
    return carried + site.precision.rounding(site.result)


def logarithm_error(precision: Precision, logarithm: Array) -> Array:
    """What taking a logarithm in the working type adds."""
    absolute = (2.0**-7 if precision.is_half else 2.0**-21) if precision.wgsl else 0.0
    return 8 * precision.working_unit * magnitude(logarithm) + absolute
