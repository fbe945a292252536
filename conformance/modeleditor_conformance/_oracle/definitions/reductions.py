"""Reductions, running totals and selections by order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .elements import extremes, integers
from .registry import Array, define


def log_sum_exp(x: Array, axis: Any, keepdims: bool) -> Array:
    x = x.astype(np.float64)
    peak = x.max(axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result if keepdims else np.squeeze(result, axis)


def mean_of(x: Array, axis: tuple[int, ...], keepdims: bool = True) -> Array:
    # Integers beyond 2**53 may cancel, so they are summed exactly.
    total = x.sum(axis, object if x.dtype.name in ("int64", "uint64") else np.float64, keepdims=keepdims)
    return np.asarray(total, np.float64) / math.prod(x.shape[i] for i in axis)


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMean": mean_of,
    "ReduceMax": lambda x, **over: np.max(x, initial=extremes(x.dtype)[0], **over),
    "ReduceMin": lambda x, **over: np.min(x, initial=extremes(x.dtype)[1], **over),
    "ReduceL1": lambda x, **over: np.sum(np.abs(x), **over),
    "ReduceL2": lambda x, **over: np.sqrt(np.sum(np.square(x.astype(np.float64)), **over)),
    "ReduceSumSquare": lambda x, **over: np.sum(x * x, **over),
    "ReduceLogSum": lambda x, **over: np.log(np.sum(x, dtype=np.float64, **over)),
    "ReduceLogSumExp": log_sum_exp,
}


@define(*_REDUCTIONS)
def reduce(
    x: Array,
    given_axes: Any = None,
    *,
    operator: str,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    chosen = integers(given_axes) or integers(axes) or ([] if noop_with_empty_axes else range(x.ndim))
    result = _REDUCTIONS[operator](x, axis=tuple(chosen), keepdims=bool(keepdims))
    return np.asarray(result).astype(x.dtype, copy=False)


@define("ArgMax", "ArgMin")
def position_of_extremum(
    x: Array, *, operator: str, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Array:
    find = np.argmax if operator == "ArgMax" else np.argmin
    position = find(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - position if select_last_index else position, np.int64)


@define("CumSum", "CumProd")
def running_total(x: Array, axis: Array, *, operator: str, exclusive: int = 0, reverse: int = 0) -> Array:
    combine: Any = np.add if operator == "CumSum" else np.multiply
    order = slice(None, None, -1 if reverse else 1)
    terms = np.moveaxis(x, axis.item(), 0)[order]
    if exclusive:
        terms = np.concatenate([np.full_like(terms[:1], combine.identity), terms[:-1]])
    return np.moveaxis(combine.accumulate(terms, 0, x.dtype)[order], 0, axis.item())


@define("LogCumSumExp")
def running_log_sum_exp(x: Array, *, axis: int = 0) -> Array:
    return np.logaddexp.accumulate(x, axis)


@define("TopK")
def top_k(
    x: Array, given_k: Any = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    keys = (-x if x.dtype.kind == "f" else ~x) if largest else x
    count = k if given_k is None else given_k.item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    indices = np.argsort(keys, axis, kind="stable").take(np.arange(count), axis)
    return np.take_along_axis(x, indices, axis), indices.astype(np.int64)


@define("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    ranks: Any = np.unique(x.ravel(), return_inverse=True)[1]
    if axis is None:
        x, axis = x.ravel(), 0
    else:
        slices = np.moveaxis(ranks.reshape(x.shape), axis, 0)
        rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
        ranks = np.unique(rows, axis=0, return_inverse=True)[1].ravel() if rows.size else np.zeros(len(rows))
    _, first, inverse, counts = np.unique(ranks, return_index=True, return_inverse=True, return_counts=True)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, axis), *(positions.astype(np.int64) for positions in (first, inverse, counts))
