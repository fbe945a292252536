"""Operators that combine, scan or order the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..choices import PAST_LOOP_LIMIT
from ..networks import ROWS
from ..types import INT64, is_float, is_integer, limits
from . import ANY, FINITE, MODERATE, ORDERED, TAME, Draft, Shape, generator, replaced

_MANY_ROWS = 65_535 + 70


def reduced_shape(case: Draft, low: int = 1, *, empty: bool = True, real: Sequence[Shape] = ROWS) -> Shape:
    """A shape to reduce. Large ones have one very long axis, so either the rows or their count is huge."""
    if shape := case.real(real):
        return shape
    if case.is_large():
        return case.pick(((PAST_LOOP_LIMIT,), (2, PAST_LOOP_LIMIT), (_MANY_ROWS, 3)))
    if case.one_in(12):
        return (case.size(9), case.pick((255, 256, 257, 511, 1023, 1025)))
    return case.shape(low, empty=empty)


def _summands(
    case: Draft, shape: Shape, dtype: np.dtype, power: int = 1, low: int | None = None
) -> np.ndarray:
    """Data whose powers add up without integer overflow."""
    if is_float(dtype):
        return case.array(shape, dtype, low=low)
    reach = int(limits(dtype)[1]) // max(math.prod(shape), 1)
    reach = math.isqrt(reach) if power == 2 else reach
    return case.array(shape, dtype, low=-reach, high=reach)


def _factors(case: Draft, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Data whose products stay in range, in whatever order they are taken."""
    if math.prod(shape) <= 4:
        return case.array(shape, dtype, (*TAME, "nan"), low=-100, high=100)
    rng = case.rng()
    spread = 2 / math.sqrt(math.prod(shape)) if is_float(dtype) else 0
    factors = np.exp(rng.uniform(-spread, spread, shape))
    factors.flat[rng.integers(factors.size, size=4)] = rng.choice(
        (2, 3, 5, 7, 0), 4, p=(0.3, 0.3, 0.2, 0.15, 0.05)
    )
    if limits(dtype)[0] < 0:
        factors *= rng.choice((1, -1), shape)
    return factors.astype(dtype)


@generator("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
@generator("ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce(case: Draft) -> None:
    kind = case.op_type.removeprefix("Reduce")
    # How a logarithm or a root is rounded to an integer is not defined, nor is the mean of nothing.
    dtype = case.type(only=is_float if kind in ("LogSum", "LogSumExp", "L2") else None)
    defines_empty = kind != "Mean" and case.version >= (13 if kind == "Sum" else 18)
    shape = reduced_shape(case, 0, empty=defines_empty)
    if kind in ("Max", "Min"):
        data = case.array(shape, dtype)
    elif kind == "Prod":
        data = _factors(case, shape, dtype)
    else:
        data = _summands(case, shape, dtype, 2 if kind == "SumSquare" else 1, 0 if kind == "LogSum" else None)
    keep = case.attribute("keepdims", 0, 0, 1)
    no_op = case.attribute("noop_with_empty_axes", 0, 1)
    axes = None
    if case.is_real and not case.one_in(4):
        axes = (
            [2, 3]
            if len(shape) == 4 and case.flag()
            else [case.axis(len(shape), negative=case.version >= 11)]
        )
    elif shape and not case.one_in(5):
        axes = case.axes(len(shape), negative=case.version >= 11)
    elif no_op is not None and case.flag():
        axes = []
    if not axes:
        case.features.add("no-axes")
    removed = 0 if keep else len(axes) if axes else 0 if no_op else len(shape)
    case.emit(data, axes=axes, rank=len(shape) - removed)


@generator("ArgMax", "ArgMin")
def arg_extreme(case: Draft) -> None:
    dtype, shape = case.type(), reduced_shape(case)
    axis = case.axis(len(shape), negative=case.version >= 11)
    case.attribute("keepdims", 0, 1)
    case.attribute("select_last_index", 1, 1, 0)
    case.emit(case.array(replaced(shape, axis, max(shape[axis], 1)), dtype, ORDERED), axis=axis or None)


@generator("Softmax", "LogSoftmax", "Hardmax")
def softmax(case: Draft) -> None:
    dtype, shape = case.type(), reduced_shape(case)
    has_default = case.version >= 13 or len(shape) >= 2
    axis = None if has_default and case.one_in(3) else case.axis(len(shape), negative=case.version >= 11)
    data = case.array(shape, dtype, ORDERED if case.op_type == "Hardmax" else (*FINITE, "nan"))
    if data.size and case.one_in(8):
        data.flat[case.integers((1 + data.size // 8,), 0, data.size - 1)] = -np.inf  # a mask
    case.emit(data, axis=axis)


@generator("CumSum", "CumProd")
def cumulative(case: Draft) -> None:
    dtype, shape = case.type(), reduced_shape(case)
    case.attribute("exclusive", 1)
    case.attribute("reverse", 1)
    data = (_summands if case.op_type == "CumSum" else _factors)(case, shape, dtype)
    case.emit(data, np.asarray(case.axis(len(shape)), case.type("T2")))


@generator("LogCumSumExp")
def log_cumulative(case: Draft) -> None:
    dtype, shape = case.type(), reduced_shape(case)
    case.emit(case.array(shape, dtype, ANY), axis=case.axis(len(shape)) or None)


@generator("TopK")
def top_k(case: Draft) -> None:
    dtype, shape = case.type(), reduced_shape(case)
    axis = None if case.one_in(3) else case.axis(len(shape), negative=case.version >= 11)
    position = -1 if axis is None else axis
    length = max(shape[position], 1)
    k = min(case.pick((1, 5, 50, 300, 1000) if case.is_real else (1, 2, 3, 5, 17, 257)), length)
    case.attribute("largest", 0, 0, 1)
    case.attribute("sorted", 1)  # with 0, the order is not defined
    data = case.array(replaced(shape, position, length), dtype, ORDERED)
    case.emit(data, axis=axis, outputs=2, rank=len(shape), **({"K": [k]} if case.has("K") else {"k": k}))


@generator("Unique")
def unique(case: Draft) -> None:
    dtype = case.type(only=lambda dtype: dtype.kind != "c")
    shape = case.shape(1, 4, empty=False, budget=200)
    axis = case.axis(len(shape)) if case.flag() else None
    data = case.array(shape, dtype, ("counting", "small", "small", "hundreds", "huge"))
    # Repeat whole slices, or none would be equal.
    repeats = case.integers((shape[axis or 0],), 0, shape[axis or 0] - 1)
    case.attribute("sorted", 0, 0, 1)
    outputs = [True, *(case.flag() for _ in range(3))]
    case.emit(
        np.take(data, repeats, axis or 0), axis=axis, outputs=outputs, rank=1 if axis is None else len(shape)
    )


@generator("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(2, 5, empty=False, budget=500)
    classes = shape[1]
    targets = case.integers((shape[0], *shape[2:]), 0, classes - 1, case.type("Tind"))
    case.attribute("reduction", "none", "sum", "mean")
    ignored = case.attribute("ignore_index", -1, -100, *((classes - 1,) if classes > 1 else ()))
    if ignored is not None:
        targets.flat[1::2] = ignored
        targets.flat[0] = 0  # a mean needs one target that counts
    weights = case.uniform((classes,), 0.25, 2, dtype) if case.flag() else None
    case.emit(case.array(shape, dtype, MODERATE), targets, weights, outputs=1 + case.optional("log_prob"))


@generator("NonZero")
def non_zero(case: Draft) -> None:
    dtype = case.type(only=lambda dtype: dtype.kind not in "Oc")
    data = case.array(reduced_shape(case), dtype)
    if is_float(dtype) or is_integer(dtype):
        data[case.integers(data.shape, 0, 2, INT64) == 0] = 0
    case.emit(data)
