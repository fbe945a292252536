"""Reductions, positions of extremes, running sums and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import providers as p
from .. import algebra as a
from ..graph import INT32, INT64, Operand, Shape
from . import in_float32, only_floats, operator, value
from .movement import positions
from .series import log1p

Axes = Sequence[int]
Reducer = Callable[[Operand, Axes], Operand]


def _reduction(op_type: str, declines: Any = None) -> Callable[[Reducer], Reducer]:
    """Declare an operator, given a function that reduces and keeps the axes."""

    def declare(reducer: Reducer) -> Reducer:
        @operator(op_type, declines=declines, sample=0)
        @in_float32
        def lowering(
            x: Operand, given: Operand | None = None, *,
            axes: Shape = (), keepdims: int = 1, noop_with_empty_axes: int = 0,
        ) -> Operand:  # fmt: skip
            listed = axes if given is None else value(given).ravel().tolist()
            chosen = p.axis_indices(listed if listed or noop_with_empty_axes else range(x.rank), x.rank)
            y = reducer(x, chosen)
            return (
                y if keepdims else a.reshape(y, [size for at, size in enumerate(y.shape) if at not in chosen])
            )

        return reducer

    return declare


_reduction("ReduceSum")(a.total)
_reduction("ReduceMean", only_floats)(a.mean)
_reduction("ReduceProd")(lambda x, axes: a.reduce("reduceProduct", x, axes, 1))
_reduction("ReduceL1")(lambda x, axes: a.total(a.magnitude(x), axes))
_reduction("ReduceSumSquare")(lambda x, axes: a.total(a.mul(x, x), axes))
_reduction("ReduceLogSum", only_floats)(lambda x, axes: a.log(a.total(x, axes)))


def _ends(x: Operand) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (-np.inf, np.inf) if x.is_float else (False, True)


def _extreme(method: str, x: Operand, axes: Axes, identity: Any) -> Operand:
    y = a.reduce(method, x, axes, identity)
    if not x.is_float or y is x:
        return y
    # WebNN leaves open what an extreme makes of NaN. A sum keeps it, and that of the others is 0.
    return a.add(y, a.total(a.where(a.is_nan(x), x, 0), axes))


@_reduction("ReduceMax")
def largest(x: Operand, axes: Axes) -> Operand:
    return _extreme("reduceMax", x, axes, _ends(x)[0])


@_reduction("ReduceMin")
def smallest(x: Operand, axes: Axes) -> Operand:
    return _extreme("reduceMin", x, axes, _ends(x)[1])


def _finite_or(x: Operand, other: float) -> Operand:
    return a.where(a.less(a.magnitude(x), np.inf), x, other)


@_reduction("ReduceL2", only_floats)
def l2_norm(x: Operand, axes: Axes) -> Operand:
    return a.sqrt(a.total(a.mul(x, x), axes))


@_reduction("ReduceLogSumExp", only_floats)
def log_sum_exp(x: Operand, axes: Axes) -> Operand:
    peak = _finite_or(a.reduce("reduceMax", x, axes), 0)
    return a.add(a.log(a.total(a.exp(a.sub(x, peak)), axes)), peak)


def position_of_extreme(x: Operand, axis: int, *, is_max: bool = True, last: bool = False) -> Operand:
    """WebNN's argMax may give any of several equal elements."""
    length = x.shape[axis]
    if not length:
        raise ValueError(f"axis {axis} has no elements to choose from")
    hits = a.equal(x, (largest if is_max else smallest)(x, [axis]))
    hits = a.either(hits, a.is_nan(x)) if x.is_float else hits
    candidates = a.where(hits, positions(x, length, axis, x.rank), -1 if last else length)
    return a.reduce("reduceMax" if last else "reduceMin", candidates, [axis])


@operator("ArgMax")
@operator("ArgMin")
@in_float32
def arg_extreme(
    x: Operand, *, node: p.Node, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Operand:
    axis = p.axis_index(axis, x.rank)
    y = position_of_extreme(x, axis, is_max=node.op_type == "ArgMax", last=bool(select_last_index))
    return a.convert(y if keepdims else a.reshape(y, a.resized(x.shape, axis)), INT64)


@operator("CumSum", sample=0)
@in_float32
def running_sum(x: Operand, axis: Operand, *, exclusive: int = 0, reverse: int = 0) -> Operand:
    arguments = {"input": x, "axis": p.axis_index(value(axis).item(), x.rank)}
    return x.graph.call(
        "cumulativeSum", arguments, x.shape, exclusive=bool(exclusive), reversed=bool(reverse)
    )


def _softmax(x: Operand, axis: int) -> Operand:
    """Always between reshapes: Chromium 158 cancels two transposes around a softmax, and keeps its axis."""
    before, length, after = a.around(x, axis).shape
    shape = (before, length) if after == 1 else (before, length, after)
    rows = a.reshape(x, shape)
    rows = a.with_rank(rows, len(shape) + 1) if rows.method != "reshape" and rows.name is None else rows
    return a.reshape(
        x.graph.call("softmax", {"input": rows, "axis": rows.rank - len(shape) + 1}, rows.shape), x.shape
    )


@in_float32
def _log_softmax(x: Operand, axis: int) -> Operand:
    shifted = a.sub(x, a.reduce("reduceMax", x, [axis]))
    # The peak's own 1 stays out of the sum, or it would swallow the log of a probability near 1.
    is_peak = a.equal(shifted, 0)
    ties = a.sub(a.total(a.convert(is_peak, x.dtype), [axis]), 1)
    return a.sub(shifted, log1p(a.add(a.total(a.where(is_peak, 0, a.exp(shifted)), [axis]), ties)))


@in_float32
def _hardmax(x: Operand, axis: int) -> Operand:
    first = a.convert(position_of_extreme(x, axis), INT32)
    return a.convert(a.equal(first, positions(x, x.shape[axis], axis, x.rank)), x.dtype)


def _along_axis(op_type: str, function: Callable[..., Operand]) -> None:
    @operator(op_type, since=13)
    def lowering(x: Operand, *, axis: int = -1) -> Operand:
        return function(x, axis=p.axis_index(axis, x.rank))

    @operator(op_type)
    def flattening(x: Operand, *, axis: int = 1) -> Operand:
        """Before opset 13, `axis` and all the axes after it count as one."""
        rows = math.prod(x.shape[: p.axis_index(axis, x.rank)])
        return a.reshape(function(a.reshape(x, (rows, x.size // rows)), axis=1), x.shape)


_along_axis("Softmax", _softmax)
_along_axis("LogSoftmax", _log_softmax)
_along_axis("Hardmax", _hardmax)
