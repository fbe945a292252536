"""Reductions and running totals. Float sums accumulate in float64; integer sums wrap in their own type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels import in_float32, narrow, operator, widen
from ..operands import Array, Ints, along, axis_index, axis_indices, highest, int_list, lowest, scalar
from ..requirements import choosing_axis

Axes = tuple[int, ...]
Reducer = Callable[[Array, Axes], Array]


def _reduction(op_type: str, axes_input_since: int = 18) -> Callable[[Reducer], Reducer]:
    """Declare both forms of an operator, given a function that reduces and keeps the axes."""

    def declare(reducer: Reducer) -> Reducer:
        def reduce(x: Array, axes: Ints, keepdims: int) -> Array:
            indices = axis_indices(axes, x.ndim)
            result = narrow(reducer(widen(x), indices), x.dtype)
            return result if keepdims else result.squeeze(indices)

        @operator(op_type)
        def by_attribute(x: Array, *, axes: Ints = (), keepdims: int = 1) -> Array:
            return reduce(x, axes or range(x.ndim), keepdims)

        @operator(op_type, since=axes_input_since)
        def by_input(
            x: Array, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Array:
            listed = [] if axes is None else int_list(axes)
            return reduce(x, listed if listed or noop_with_empty_axes else range(x.ndim), keepdims)

        return reducer

    return declare


def _accumulator(x: Array) -> np.dtype[Any]:
    return np.dtype(np.float64) if x.dtype.kind == "f" else x.dtype


@_reduction("ReduceSum", axes_input_since=13)
def total(x: Array, axes: Axes) -> Array:
    return np.add.reduce(x, axes, _accumulator(x), keepdims=True)


@_reduction("ReduceProd")
def product(x: Array, axes: Axes) -> Array:
    return np.multiply.reduce(x, axes, _accumulator(x), keepdims=True)


@_reduction("ReduceMean")
def average(x: Array, axes: Axes) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind == "f":
        result = total(x, axes) / count
        overflowed = x.dtype == np.float64 and np.isinf(result).any()
        return total(x / count, axes) if overflowed else result
    if count == 0:
        return total(x, axes)
    # Quotients and remainders apart, so that no sum overflows. The mean truncates towards zero.
    quotients, remainders = np.divmod(x.astype(x.dtype.kind + "8"), count)
    carried, left = np.divmod(total(remainders, axes), count)
    floor = total(quotients, axes) + carried
    return floor + ((floor < 0) & (left != 0))


@_reduction("ReduceMax")
def largest(x: Array, axes: Axes) -> Array:
    return np.maximum.reduce(x, axes, keepdims=True, initial=lowest(x.dtype))


@_reduction("ReduceMin")
def smallest(x: Array, axes: Axes) -> Array:
    return np.minimum.reduce(x, axes, keepdims=True, initial=highest(x.dtype))


@_reduction("ReduceL1")
def l1_norm(x: Array, axes: Axes) -> Array:
    return total(np.abs(x), axes)


@_reduction("ReduceSumSquare")
def sum_of_squares(x: Array, axes: Axes) -> Array:
    return total(np.square(x, dtype=_accumulator(x)), axes)


@_reduction("ReduceL2")
def l2_norm(x: Array, axes: Axes) -> Array:
    if x.dtype != np.float64:
        return np.sqrt(total(np.square(x, dtype=np.float64), axes))
    # Scaling by a power of two is exact, and keeps the squares in range.
    _, exponent = np.frexp(largest(np.abs(x), axes))
    return np.ldexp(np.sqrt(total(np.square(np.ldexp(x, -exponent)), axes)), exponent)


@_reduction("ReduceLogSum")
def log_of_sum(x: Array, axes: Axes) -> Array:
    return np.log(np.add.reduce(x, axes, np.float64, keepdims=True))


@_reduction("ReduceLogSumExp")
def log_sum_exp(x: Array, axes: Axes) -> Array:
    x = x.astype(np.float64, copy=False)
    peak = largest(x, axes)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(total(np.exp(x - peak), axes)) + peak


def _position_of(find: Callable[..., Array]) -> Callable[..., Array]:
    def kernel(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        axis = choosing_axis(x, axis)
        x = widen(x)
        if select_last_index:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return find(x, axis, keepdims=bool(keepdims))

    return kernel


operator("ArgMax")(_position_of(np.argmax))
operator("ArgMin")(_position_of(np.argmin))


def _running(function: np.ufunc) -> Callable[..., Array]:
    @in_float32
    def kernel(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        index = axis_index(scalar(axis, "axis"), x.ndim)
        x = np.flip(x, index) if reverse else x
        result = function.accumulate(x, index, _accumulator(x)).astype(x.dtype, copy=False)
        if exclusive:
            result = np.roll(result, 1, index)
            result[along(index, slice(1))] = function.identity
        return np.flip(result, index) if reverse else result

    return kernel


operator("CumSum")(_running(np.add))
operator("CumProd")(_running(np.multiply))


@operator("LogCumSumExp")
def running_log_sum_exp(x: Array, *, axis: int = 0) -> Array:
    return narrow(np.logaddexp.accumulate(x.astype(np.float64), axis_index(axis, x.ndim)), x.dtype)
