"""Evaluates one node, and bounds the error of its results."""

from __future__ import annotations

from typing import Any

import numpy as np

from .bounds import rule_for
from .estimate import FLOAT64, OPEN, Array, Estimate, element_type, map_tensors, open_where, widen
from .liberties import as_read, as_written
from .operation import declared_type
from .precision import as_wgsl_reads, precision_of
from .site import Site


def estimate_results(site: Site, *, bounded: bool = True) -> list[Estimate]:
    rule = rule_for(site.operator)
    results = site.run(rule.substitutes(site))
    declared = map(declared_type, site.node.outputs)
    site.dtypes = [dtype or element_type(result) for dtype, result in zip(declared, results, strict=True)]
    site.results = [map_tensors(widen, result) for result in results]
    if not bounded:
        return list(map(Estimate, site.results, site.dtypes))

    if any(given.shape_open for given in site.given().values()):
        site.shape_open = True
    if site.shape_open:
        return [
            Estimate(result, dtype).opened(shape_too=True)
            for result, dtype in zip(site.results, site.dtypes, strict=True)
        ]
    if site.arithmetic == "wgsl" and rule.computes:
        site.inputs = [given and as_wgsl_reads(given) for given in site.inputs]
    if site.claimed != "float32":
        site.inputs = [given and as_read(given, site.operator, site.claimed) for given in site.inputs]
    errors = rule.bound(site)
    if not isinstance(errors, tuple):
        errors = (errors,) * len(results)
    settled = [
        _settle(
            site, Estimate(result, dtype, computed=True, may_be_flat=site.may_be_flat), error, rule.computes
        )
        for result, dtype, error in zip(site.results, site.dtypes, errors, strict=False)
    ]
    return [as_written(result, site.operator, site.claimed, rule.computes) for result in settled]


def _settle(site: Site, estimate: Estimate, error: Any, computes: bool) -> Estimate:
    value = estimate.value
    if site.shape_open or (type(error) is float and error == OPEN):
        return estimate.opened(shape_too=site.shape_open)
    if not isinstance(value, np.ndarray):
        estimate.error = error if isinstance(error, list) else 0.0
        return estimate
    if estimate.is_float and value.dtype == FLOAT64:
        estimate.value, error = _settle_overflow(site, estimate, error, computes)
    if np.any(error):
        error = open_where(np.isnan(error), error)
        estimate.error = np.broadcast_to(np.asarray(error, FLOAT64), value.shape)
    return estimate


def _settle_overflow(site: Site, estimate: Estimate, error: Any, computes: bool) -> tuple[Array, Any]:
    precision = precision_of(estimate.dtype, site.arithmetic)
    value = estimate.value
    size = np.abs(value)
    if (size + error <= precision.largest).all():
        return value, error
    finite = np.isfinite(value)
    # Up to half a step beyond the largest number, a result still rounds to it.
    reaches = finite & (size + error >= precision.largest * (1 + precision.unit / 2))
    if precision.wgsl and computes:
        return value, open_where(reaches | ~finite, error)
    # Inside a graph, a wider intermediate may carry the value on unharmed.
    overflows = reaches & (size - error > precision.largest * (1 + precision.unit)) & (not site.in_graph)
    value = np.where(reaches & np.isinf(value.astype(precision.dtype)), np.copysign(np.inf, value), value)
    error = np.where((~finite & np.isfinite(error)) | overflows, 0.0, error)
    return value, open_where(reaches & ~overflows, error)
