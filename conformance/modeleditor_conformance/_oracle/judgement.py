"""Compares a target's outputs with an expectation."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .._claims.claims import Precision
from .estimate import OPEN, Array, Estimate, distance, integer_range
from .expectation import Expectation
from .precision import Arithmetic, precision_of

Verdict = Literal["pass", "wrong", "unspecified", "disputed"]

_ELEMENTS = (str, int, float, complex)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    message: str
    symptom: str
    """count, kind, length, type, shape, nan, inf, finite or value; empty unless wrong."""
    worst_ratio: float
    """The largest error divided by its bound."""
    offending: list[Any]
    """For each output a mask, or a list of masks; None where elements could not be compared."""
    bounds: list[Any]


@dataclass
class _Comparison:
    offending: Any = None
    worst_ratio: float = 0.0
    symptom: str = ""
    message: str = ""
    differs_where_open: bool = False


def judge(
    expectation: Expectation,
    outputs: Sequence[Any],
    *,
    arithmetic: Arithmetic = "ieee",
    claimed: Precision = "float32",
) -> Judgement:
    judgement = judge_estimates(expectation.names, expectation.estimates(), outputs)
    # The other bounds contain IEEE's, so most results never need them.
    if (arithmetic, claimed) != ("ieee", "float32") and judgement.verdict == "wrong":
        judgement = judge_estimates(expectation.names, expectation.estimates(arithmetic, claimed), outputs)
    # A result that agrees with the witnesses needs no second opinion.
    if (judgement.verdict != "wrong" and expectation.is_witnessed) or expectation.dispute is None:
        return judgement
    return dataclasses.replace(judgement, verdict="disputed", message=expectation.dispute, symptom="")


def judge_estimates(names: Sequence[str], estimates: Sequence[Estimate], outputs: Sequence[Any]) -> Judgement:
    bounds = [estimate.dense_error() for estimate in estimates]
    if len(outputs) != len(estimates):
        message = f"expected {len(estimates)} outputs, got {len(outputs)}"
        return Judgement("wrong", message, "count", np.inf, [None] * len(estimates), bounds)
    with np.errstate(all="ignore"):
        comparisons = [_compare(*item) for item in zip(names, estimates, outputs, strict=True)]
    total = _merge(comparisons)
    verdict: Verdict = "wrong" if total.symptom else "unspecified" if total.differs_where_open else "pass"
    if verdict == "unspecified":
        total.message = "the results differ only where the specifications leave them open"
    return Judgement(verdict, total.message, total.symptom, total.worst_ratio, total.offending, bounds)


def _merge(parts: list[_Comparison]) -> _Comparison:
    first = next((part for part in parts if part.symptom), _Comparison())
    return _Comparison(
        [part.offending for part in parts],
        max((part.worst_ratio for part in parts), default=0.0),
        first.symptom,
        first.message,
        any(part.differs_where_open for part in parts),
    )


def _mismatch(symptom: str, name: str, expected: object, actual: object) -> _Comparison:
    return _Comparison(None, np.inf, symptom, f"{name}: expected {symptom} {expected}, got {actual}")


def _kind(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "sequence"
    if value is None or isinstance(value, dict):
        return "empty optional" if value is None else "map"
    return "tensor" if isinstance(value, _ELEMENTS) or hasattr(value, "__array__") else type(value).__name__


def _compare(name: str, estimate: Estimate, actual: Any) -> _Comparison:
    expected = estimate.value
    if _kind(expected) != _kind(actual):
        # Rounding may decide whether an optional is empty, but never what kind of thing it holds.
        if estimate.shape_open and (expected is None or actual is None):
            return _Comparison(differs_where_open=True)
        return _mismatch("kind", name, _kind(expected), _kind(actual))
    if expected is None:
        return _Comparison()
    if isinstance(expected, dict):
        return _compare_maps(name, estimate, actual)
    if not isinstance(expected, list):
        try:
            tensor = np.asarray(actual)
        except Exception as error:
            return _mismatch("kind", name, "tensor", f"{type(actual).__name__} that raises {error!r}")
        return _compare_tensors(name, estimate, tensor)
    if len(expected) != len(actual):
        if estimate.shape_open:
            return _Comparison(differs_where_open=True)
        return _mismatch("length", name, len(expected), len(actual))
    errors = [0.0] * len(expected) if estimate.is_exact else estimate.error
    items = [
        Estimate(item, estimate.dtype, error, estimate.shape_open)
        for item, error in zip(expected, errors, strict=True)
    ]
    return _merge([_compare(f"{name}[{i}]", item, actual[i]) for i, item in enumerate(items)])


def _compare_maps(name: str, estimate: Estimate, actual: dict[Any, Any]) -> _Comparison:
    expected = estimate.value
    if expected.keys() != actual.keys():
        return _mismatch("shape", name, list(expected), list(actual))
    for key, item in expected.items():
        if _element_kind(item) != _element_kind(actual[key]):
            return _mismatch("type", f"{name}[{key!r}]", _element_kind(item), _element_kind(actual[key]))
    ours = np.array(list(expected.values()))
    theirs = np.array([actual[key] for key in expected], np.float64 if ours.dtype.kind == "f" else None)
    error: Any = OPEN if estimate.shape_open else 0.0
    if not estimate.is_exact and not estimate.shape_open:
        error = np.array(list(estimate.error.values()))
    if ours.dtype.kind == "f":  # A map's values arrive as Python floats, whatever their type was.
        error = error + precision_of(estimate.dtype, "ieee").rounding(ours)
    comparison = _compare_tensors(name, Estimate(ours, theirs.dtype, error), theirs)
    comparison.offending = None
    return comparison


def _element_kind(element: Any) -> str:
    element = element[()] if isinstance(element, np.ndarray) else element
    return "str" if isinstance(element, str) else type(_scalar(element)).__name__


def _compare_tensors(name: str, estimate: Estimate, actual: Array) -> _Comparison:
    expected = estimate.value
    if actual.dtype != estimate.dtype and not (actual.dtype.kind in "OU" and expected.dtype.kind in "OU"):
        return _mismatch("type", name, estimate.dtype, actual.dtype)
    if actual.dtype == object and (strangers := {_element_kind(item) for item in actual.flat} - {"str"}):
        return _mismatch("type", name, "str", min(strangers))
    if estimate.may_be_flat and actual.shape == (expected.size,):
        return dataclasses.replace(_compare_tensors(name, estimate, actual[None]), offending=None)
    if actual.shape != expected.shape:
        if estimate.shape_open:
            return _Comparison(differs_where_open=True)
        return _mismatch("shape", name, list(expected.shape), list(actual.shape))
    gap = distance(expected, actual)
    if not gap.any():
        return _Comparison(np.zeros(gap.shape, bool))
    bound = np.broadcast_to(estimate.error, gap.shape)
    is_open = bound == OPEN
    ratios = np.where(is_open | (gap == 0), 0.0, gap / bound)
    comparison = _Comparison(np.asarray(ratios > 1), float(ratios.max()))
    if is_open.any():
        slack = precision_of(estimate.dtype, "ieee").rounding(expected, 16) if estimate.is_float else 0.0
        comparison.differs_where_open = bool((is_open & (gap > slack)).any())
    if comparison.worst_ratio > 1:
        worst = np.unravel_index(ratios.argmax(), ratios.shape)
        ours, theirs = _scalar(expected[worst]), _scalar(actual[worst])
        comparison.symptom = _symptom(estimate, ours, theirs)
        comparison.message = (
            f"{name}{list(map(int, worst)) if worst else ''}: expected {_show(ours, estimate)}"
            f"{f' within {bound[worst]:.2g}' if bound[worst] else ''}, got {_show(theirs, estimate)}"
            f" ({np.count_nonzero(comparison.offending)} of {gap.size} elements are wrong)"
        )
    return comparison


def _scalar(element: Any) -> Any:
    return element.item() if isinstance(element, np.generic) else element


def _show(element: Any, estimate: Estimate) -> str:
    short = isinstance(element, float) and estimate.dtype != np.float64
    return f"{element:.9g}" if short else repr(element)


def _symptom(estimate: Estimate, expected: Any, actual: Any) -> str:
    if integer_range(estimate.dtype) or not isinstance(actual, float):
        return "value"
    if np.isnan(actual):
        return "nan"
    if np.isinf(actual):
        return "inf"
    return "value" if np.isfinite(expected) else "finite"
