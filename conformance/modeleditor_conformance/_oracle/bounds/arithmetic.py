"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..estimate import Estimate, distance, integer_range, magnitude, open_where
from ..precision import as_wgsl_reads
from ..site import Site
from . import wgsl
from .registry import bound


def operands(site: Site) -> tuple[Estimate, Estimate]:
    """Both inputs, with the second lined up as the `axis` of opsets before 7 asks."""
    a, b = site.inputs
    axis = site.node.attributes.get("axis")
    if axis is None or not site.attribute("broadcast"):
        return a, b
    shape = b.value.shape + (1,) * (a.value.ndim - axis % a.value.ndim - b.value.ndim)
    return a, Estimate(b.value.reshape(shape), b.dtype, b.error if b.is_exact else b.error.reshape(shape))


def product_error(a: Any, a_error: Any, b: Any, b_error: Any) -> Any:
    error = 0.0 if type(b_error) is float and not b_error else (np.abs(a) + a_error) * b_error
    return error if type(a_error) is float and not a_error else error + np.abs(b) * a_error


def quotient_error(quotient: Any, a_error: Any, b: Any, b_error: Any) -> Any:
    room = np.abs(b) - b_error
    return open_where(room <= 0, (a_error + np.abs(quotient) * b_error) / room)


def _rounded(site: Site, carried: Any, ulps: float = 1.0, unrounded: Any = True) -> Any:
    """Add a rounding, except where exact operands give a result that the type holds."""
    precision, result = site.precision, site.result
    error = carried * (1 + 2 * ulps * precision.unit) + precision.rounding(result, ulps)
    return np.where((carried == 0) & precision.represents(result) & unrounded, 0.0, error)


def _wrapping(site: Site, carried: Any) -> Any:
    """Integers wrap around, so an uncertain one near the end of its range could be anything."""
    if site.is_exact:
        return 0.0
    low, high = integer_range(site.dtypes[0]) or (0, 1)
    result = site.result.astype(np.float64)
    return open_where((carried != 0) & ((result - carried < low) | (result + carried > high)), carried)


@bound("Add", "Sub", "com.microsoft.BiasAdd")
def add(site: Site) -> Any:
    if len(site.inputs) > 2:
        size = sum(magnitude(given.value) for given in site.inputs)
        return sum(given.error for given in site.inputs) + site.precision.rounding(size, 2)
    a, b = operands(site)
    if not a.is_float:
        return _wrapping(site, a.error + b.error)
    addend = -b.value if site.node.op_type == "Sub" else b.value
    nothing_absorbed = (site.result - a.value == addend) & (site.result - addend == a.value)
    error = _rounded(site, a.error + b.error, unrounded=nothing_absorbed)
    # Attention masks add the lowest float to a score. That errs by the score at most, and does not overflow.
    extreme = np.abs(site.result) > site.precision.largest / 2
    if extreme.any():
        absorbed = 2 * (a.error + b.error) + np.minimum(np.abs(a.value), np.abs(b.value))
        error = np.where(extreme, np.fmin(error, absorbed), error)
    return error


@bound("Mul")
def multiply(site: Site) -> Any:
    a, b = operands(site)
    carried = 0.0 if site.is_exact else product_error(a.real, a.error, b.real, b.error)
    return _rounded(site, carried) if a.is_float else _wrapping(site, carried)


def _integer_division(site: Site, a: Estimate, b: Estimate) -> Any:
    low, _ = integer_range(a.dtype) or (0, 0)
    undefined = np.abs(b.real) <= b.error
    if low:
        undefined = undefined | ((a.value == low) & (b.value == -1))
    if undefined.any():
        site.undefined = "an integer is divided by zero, or the quotient overflows"
    return open_where(undefined | (a.error + b.error != 0))


def _without_zero_divisors(site: Site) -> dict[int, Any]:
    """The kernel refuses an integer zero, yet the other elements have an answer."""
    divisor = site.inputs[-1]
    return {} if divisor.is_float else {1: divisor.value + (divisor.value == 0)}


@bound("Div", "Reciprocal", substitutes=_without_zero_divisors)
def divide(site: Site) -> Any:
    a, b = operands(site) if site.node.op_type == "Div" else (Estimate(np.ones(()), None), site.inputs[0])
    if not b.is_float:
        return _integer_division(site, a, b)
    precision = site.precision
    carried: Any = 0.0
    if not site.is_exact:
        carried = np.where(
            a.error + b.error == 0, 0.0, quotient_error(site.result, a.error, b.value, b.error)
        )
    # Multiplying by the reciprocal passes, and it hits an exact quotient only if the reciprocal is exact.
    is_power_of_two = np.abs(np.frexp(b.value)[0]) == 0.5
    error = _rounded(site, carried, wgsl.DIVISION_ULPS, unrounded=is_power_of_two & (not precision.wgsl))
    if precision.wgsl:
        error = open_where(np.abs(b.value) > 1 / precision.smallest_normal, error)
    # The sign of a zero decides the sign of this infinity.
    return open_where(b.value == 0, error) if b.computed else error


@bound("Sqrt")
def square_root(site: Site) -> Any:
    (x,) = site.inputs
    carried = 0.0
    if not x.is_exact:
        lowest = np.sqrt(x.value - x.error)
        carried = np.where(x.value + x.error < 0, 0.0, distance(site.result, lowest)) + 0 * x.error
    if site.precision.wgsl:
        return _rounded(site, carried, wgsl.SQUARE_ROOT_ULPS, unrounded=False)
    return _rounded(site, carried, 2)


@bound("Mod", substitutes=_without_zero_divisors)
def modulo(site: Site) -> Any:
    a, b = site.inputs
    if not a.is_float:
        return _integer_division(site, a, b)
    precision, divisor, remainder = site.precision, np.abs(b.value), np.abs(site.result)
    drift = 0.0 if site.is_exact else a.error + (np.abs(a.value / b.value) + 1) * b.error
    if precision.wgsl or not site.attribute("fmod"):
        # These may be computed as a - b * round(a / b).
        drift = drift + precision.rounding(a.value, 4)
        drift = open_where(np.abs(a.value / b.value) > precision.largest, drift)
    near_jump = (drift > 0) & ((remainder <= drift) | (divisor - remainder <= drift))
    error = np.where(near_jump, 2 * (divisor + b.error), 0.0) + drift + precision.rounding(site.result)
    return open_where((b.error > 0) & (divisor <= b.error), error)


@bound("Pow")
def power(site: Site) -> Any:
    a, b = operands(site)
    base, exponent = a.real, b.real
    result = np.power(base, exponent)
    if not a.is_float:
        _, high = integer_range(a.dtype) or (0, 0)
        fractional = (exponent < 0) & (np.abs(base) != 1)
        if np.any(exponent < 0):
            site.undefined = "an integer is raised to a negative power"
        error = np.where(
            (exponent == np.rint(exponent)) & (not b.is_float), 0.0, 1 + 2.0**-20 * np.abs(result)
        )
        return open_where(fractional | ~(np.abs(result) + error < high) | (a.error + b.error != 0), error)
    precision = site.precision
    carried: Any = 0.0
    if not site.is_exact:
        for x, y in itertools.product(_ends(a), _ends(b)):
            carried = np.maximum(carried, distance(result, np.power(x, y)))
        at_zero = (a.error > 0) & (np.abs(base) <= a.error)
        carried = np.where(at_zero, np.maximum(carried, np.abs(result)), carried)
        singular = (at_zero & (exponent - b.error < 0)) | ((b.error > 0) & (base - a.error <= 0))
        carried = open_where(singular | ~np.isfinite(a.error + b.error), carried)
    # As exp2(y * log2(x)), which magnifies the logarithm's error.
    relative = precision.working_unit * (8 + 4 * magnitude(exponent * np.log(np.abs(base))))
    if b.dtype != a.dtype:  # The exponent may first be rounded to the base's type.
        inexact = ~precision.represents(exponent)
        relative = relative + inexact * precision.rounding(exponent * np.log(np.abs(base)))
        carried = open_where(inexact & (base < 0), carried)
    error = carried + (magnitude(result) + carried) * np.expm1(relative) + precision.rounding(result)
    if precision.wgsl:
        # WGSL does not define these for a base of 0 or below, so a provider must take the sign apart.
        promised = wgsl.power(*(wgsl.Interval.at(x, precision) for x in (np.abs(base), exponent)))
        error = error + np.where(base == 0, 0.0, promised.reach(np.abs(result)))
    else:
        error = np.where((exponent == 2) & (carried == 0) & precision.represents(result), 0.0, error)
    return open_where((base == 0) & (exponent < 0), error) if a.computed else error


def _ends(estimate: Estimate) -> list[Any]:
    real = estimate.real
    return [real] if estimate.is_exact else [real - estimate.error, real + estimate.error]


@bound("Neg", "Abs", computes=False)
def change_sign(site: Site) -> Any:
    (x,) = site.inputs
    if not x.is_float:
        return _wrapping(site, x.error)
    return as_wgsl_reads(x).error if site.precision.wgsl else x.error


@bound("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare(site: Site) -> Any:
    if site.is_exact:
        return 0.0
    a, b = operands(site)
    slack = a.error + b.error
    return open_where(np.isinf(slack), 1.0 * ((slack > 0) & (distance(a.value, b.value) <= slack)))


@bound("IsNaN", "IsInf", computes=False)
def classify(site: Site) -> Any:
    return open_where(np.isinf(site.inputs[0].error))


@bound("And", "Or", "Xor", "Not")
def logic(site: Site) -> Any:
    return sum(given.error for given in site.inputs)


@bound("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "StringConcat", "RegexFullMatch")
def discrete(site: Site) -> Any:
    return open_where(sum(given.error for given in site.inputs) != 0)


@bound("BitShift")
def shift(site: Site) -> Any:
    x, count = site.inputs
    # Version 28 is the first to say what a shift by the type's width or more gives.
    too_far = (count.value >= 8 * x.value.itemsize) & (site.node.version < 28)
    return open_where(too_far | (x.error + count.error != 0))


@bound("PRelu")
def parametric_relu(site: Site) -> Any:
    x, slope = site.inputs
    factor, factor_error = slope.real, slope.error
    if site.node.version < 7 and factor.ndim == 1 and x.value.ndim > 1:
        factor, factor_error = np.abs(factor).max(initial=0), np.max(factor_error, initial=0)
    carried = 0.0
    if not site.is_exact:
        carried = product_error(x.real, x.error, np.maximum(np.abs(factor), 1), factor_error)
    if not x.is_float:
        return _wrapping(site, carried)
    # max(x, 0) + slope * min(x, 0) is as good a reading as a selection.
    return open_where(~np.isfinite(factor) | ~np.isfinite(x.value), _rounded(site, carried))
