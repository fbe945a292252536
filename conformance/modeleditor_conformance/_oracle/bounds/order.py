"""Operators that select by order: extrema, their positions, and the top k."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..estimate import OPEN, Array, Estimate, as_real, distance, open_where
from ..site import Site
from .registry import bound


def unordered(given: Estimate) -> Array:
    """Where an element is, or may be, NaN. ONNX does not say how NaN compares."""
    return np.isnan(given.real) | np.isinf(given.error)


def _carried(site: Site, given: dict[int, Estimate]) -> Any:
    """For an operator that never falls when one of these inputs rises."""
    if all(estimate.is_exact for estimate in given.values()):
        return 0.0
    low, high = (site.run({i: x.real + sign * x.error for i, x in given.items()})[0] for sign in (-1, 1))
    result = as_real(site.result)
    return np.maximum(distance(result, low), distance(result, high))


def extremum(site: Site, operands: Sequence[int], *, smallest: bool = False) -> Any:
    given = site.given(operands)
    if not site.exact_apart_from(given):
        site.shape_open = True
        return OPEN
    if site.is_exact and not any(estimate.is_float for estimate in given.values()):
        return 0.0
    error = _carried(site, given)
    masks = {index: unordered(estimate) for index, estimate in given.items()}
    if any(mask.any() for mask in masks.values()):
        winner = -1.0 if smallest else 1.0
        error = open_where(site.run({i: winner * mask for i, mask in masks.items()})[0] == winner, error)
    return error


@bound("Max", "Min")
def variadic_extremum(site: Site) -> Any:
    return extremum(site, range(len(site.inputs)), smallest=site.node.op_type == "Min")


@bound("Relu", "ReduceMax", "ReduceMin", "GlobalMaxPool")
def reduced_extremum(site: Site) -> Any:
    return extremum(site, [0], smallest=site.node.op_type == "ReduceMin")


@bound("Clip")
def clip(site: Site) -> Any:
    given = site.given()
    error = _carried(site, given)
    if not site.inputs[0].is_float:
        return error
    for estimate in given.values():
        error = open_where(unordered(estimate), error)
    if site.node.version < 11:  # The limits are float32 attributes.
        error = error + np.where(site.result == site.inputs[0].value, 0, site.precision.rounding(site.result))
    # An absent limit is "the largest number" by the text, and no limit at all by the function body.
    return open_where(np.abs(site.result) >= min(site.precision.largest, np.finfo(np.float32).max), error)


@bound("MaxPool")
def max_pool(site: Site) -> Any:
    (x,) = site.inputs
    only_padding = site.run({0: np.ones(x.value.shape)})[0] != 1
    error = open_where(only_padding, extremum(site, [0]))
    if len(site.results) == 1:
        return error
    # Which of several equal maxima gives the index is not specified.
    order = np.arange(x.value.size, dtype=np.float64).reshape(x.value.shape)
    ranks = np.unique(x.real, return_inverse=True)[1].reshape(x.value.shape) * float(x.value.size)
    first, last = (site.run({0: ranks + sign * order})[1] for sign in (-1, 1))
    tie = np.maximum(distance(site.results[1], first), distance(site.results[1], last))
    return error, open_where(error != 0, tie)


def contenders(x: Estimate, axis: Any, smallest: bool) -> Array:
    """The elements that rounding could make the extremum."""
    values = -x.real if smallest else x.real
    could_win = values + x.error >= (values - x.error).max(axis, keepdims=True)
    return could_win & (could_win & (x.error > 0)).any(axis, keepdims=True)


@bound("ArgMax", "ArgMin")
def position_of_extremum(site: Site) -> Any:
    (x,) = site.inputs
    axis, shape = site.attribute("axis"), site.result.shape
    error: Any = 0.0
    if not x.is_exact and x.value.size:
        positions = np.indices(x.value.shape, sparse=True)[axis]
        chosen = site.result if site.attribute("keepdims") else np.expand_dims(site.result, axis)
        rivals = contenders(x, axis, site.node.op_type == "ArgMin")
        error = (np.abs(positions - chosen) * rivals).max(axis).reshape(shape)
    return open_where(unordered(x).any(axis).reshape(shape), error)


def softmax_axes(site: Site) -> tuple[int, ...]:
    """Before version 13, the softmax family flattens everything from `axis` on."""
    rank = site.inputs[0].value.ndim
    axis = site.attribute("axis") % rank
    return (axis,) if site.node.version >= 13 else tuple(range(axis, rank))


@bound("Hardmax")
def hardmax(site: Site) -> Any:
    (x,) = site.inputs
    if not x.value.size:
        return 0.0
    axes = softmax_axes(site)
    rivals = contenders(x, axes, smallest=False)
    error = 1.0 * (rivals & (rivals.sum(axes, keepdims=True) > 1))
    return open_where(unordered(x).any(axes, keepdims=True), error)


@bound("TopK")
def top_k(site: Site) -> Any:
    x = site.inputs[0]
    if not site.exact_apart_from([0]):
        site.shape_open = True
    if site.shape_open or not site.result.size:
        return 0.0
    axis = site.attribute("axis")
    value_error, index_error = _carried(site, {0: x}), 0.0
    if not x.is_exact:
        overlaps = _overlaps_another(x, axis)
        index_error = np.take_along_axis(overlaps, site.results[1], axis) * float(x.value.shape[axis])
    if not site.attribute("sorted", 1):  # Any of the k may stand in any place.
        value_error, index_error = (
            np.ptp(as_real(result), axis, keepdims=True)
            + np.broadcast_to(error, result.shape).max(axis, keepdims=True)
            for result, error in zip(site.results, (value_error, index_error), strict=True)
        )
    undecided = unordered(x).any(axis, keepdims=True)
    return open_where(undecided, value_error), open_where(undecided, index_error)


def _overlaps_another(x: Estimate, axis: int) -> Array:
    values, error = np.moveaxis(x.real, axis, -1), np.moveaxis(x.error, axis, -1)
    order = np.argsort(values, -1)
    low, high = (np.take_along_axis(values + sign * error, order, -1) for sign in (-1, 1))
    overlaps = np.zeros(values.shape, bool)
    overlaps[..., 1:] = low[..., 1:] <= np.maximum.accumulate(high, -1)[..., :-1]
    overlaps[..., :-1] |= high[..., :-1] >= np.minimum.accumulate(low[..., ::-1], -1)[..., -2::-1]
    unsorted = np.empty_like(overlaps)
    np.put_along_axis(unsorted, order, overlaps & error.any(-1, keepdims=True), -1)
    return np.moveaxis(unsorted, -1, axis)
