"""Operators that read or write at positions given by a tensor."""

from __future__ import annotations

import math

import numpy as np

from ..choices import PAST_DISPATCH_LIMIT
from ..networks import CACHES, EMBEDDINGS, LOGITS, SEQUENCE_LENGTHS, TOKENS
from ..types import BOOL, FLOAT32, INT64, is_float, is_integer, limits
from . import ANY, MODERATE, TAME, Draft, Shape, generator, replaced
from .movement import tensor


def _index_type(case: Draft) -> np.dtype:
    return INT64 if case.op_type.endswith("ND") and case.version < 29 else case.type("Tind")


def _some_negative(case: Draft, indices: np.ndarray, sizes: int | Shape) -> np.ndarray:
    """The same positions, some of them counted from the end where this version allows it."""
    if case.version >= 11 and case.flag():
        indices = indices - case.integers(indices.shape, 0, 1) * np.asarray(sizes, INT64)
    return np.asarray(indices, _index_type(case))


@generator("Gather")
def gather(case: Draft) -> None:
    if case.is_large(100):
        table = case.array((7, 2051), case.type_among((FLOAT32,)))
        return case.emit(table, case.integers((case.pick(PAST_DISPATCH_LIMIT) // 2051 + 1,), 0, 6))
    if shape := case.real(EMBEDDINGS):
        tokens = case.integers((case.pick((1, 1, 2)), case.pick(SEQUENCE_LENGTHS)), 0, shape[0] - 1)
        tokens[0, -1] = shape[0] - 1
        return case.emit(case.weights(shape, case.type()), _some_negative(case, tokens, shape[0]))
    data = tensor(case, 1, 5, budget=400)
    axis = case.axis(data.ndim, negative=case.version >= 11)
    size = data.shape[axis]
    indices = case.integers(case.shape(0, 3, budget=24) if size else (0,), 0, max(size - 1, 0))
    case.emit(data, _some_negative(case, indices, size), axis=axis or None)


@generator("GatherElements")
def gather_elements(case: Draft) -> None:
    data = tensor(case, 1, empty=False, budget=400, real=LOGITS)
    axis = case.axis(data.ndim)
    shape = tuple(case.between(1, min(size, 4)) for size in data.shape) if case.one_in(3) else data.shape
    shape = replaced(
        shape,
        axis,
        0 if case.one_in(16) else case.size(3 if case.is_real and axis % data.ndim < data.ndim - 1 else 17),
    )
    indices = case.integers(shape, 0, data.shape[axis] - 1)
    case.emit(data, _some_negative(case, indices, data.shape[axis]), axis=axis or None)


@generator("GatherND")
def gather_nd(case: Draft) -> None:
    data = tensor(case, 1, 5, empty=False, budget=400, real=TOKENS[:6])
    batch = case.attribute("batch_dims", *range(data.ndim)) or 0
    sizes = data.shape[batch : case.between(batch + 1, data.ndim)]
    shape = (*data.shape[:batch], *case.shape(0, 2, budget=3 if case.is_real else 16), len(sizes))
    indices = case.rng().integers(sizes, size=shape)
    case.emit(
        data, _some_negative(case, indices, sizes), rank=len(shape) - 1 + data.ndim - batch - len(sizes)
    )


def _scatter_operands(case: Draft, shape: Shape, updates_shape: Shape, reduction: str) -> list[np.ndarray]:
    if reduction == "none":
        dtype = case.type()
        return [case.array(shape, dtype), case.array(updates_shape, dtype)]
    dtype = case.type(only=lambda dtype: is_float(dtype) or is_integer(dtype))
    if reduction in ("max", "min") or (is_float(dtype) and reduction != "mul"):
        return [case.array(part, dtype, MODERATE) for part in (shape, updates_shape)]
    # At most 9 updates meet in one element, and the result must not overflow.
    highest = int(limits(dtype)[1])
    reach = highest // 10 if reduction != "mul" else 2 if highest > 1024 else 1
    return [
        case.array(part, dtype, TAME if reach < 3 else ANY, low=-reach, high=reach)
        for part in (shape, updates_shape)
    ]


def _reduction(case: Draft) -> str:
    names = ("add", "mul", "none", "max", "min", "mean")
    return (
        case.attribute("reduction", *names[: 3 if case.version < 18 else 5 if case.version < 29 else 6])
        or "none"
    )


@generator("ScatterElements", "Scatter")
def scatter_elements(case: Draft) -> None:
    reduction, shape = _reduction(case), case.shape(1, 5, empty=False, budget=400)
    axis = case.axis(len(shape), negative=case.version >= 11)
    part = tuple(case.between(1, min(size, 4)) for size in shape) if case.one_in(3) else shape
    count = 0 if case.one_in(16) else case.between(1, min(shape[axis], 9) if reduction == "none" else 9)
    if reduction == "none":  # each position at most once
        order = np.argsort(case.rng().random(replaced(part, axis, shape[axis])), axis)
        indices = np.take(order, range(count), axis)
    else:
        indices = case.integers(replaced(part, axis, count), 0, shape[axis] - 1)
    data, updates = _scatter_operands(case, shape, indices.shape, reduction)
    case.emit(data, _some_negative(case, indices, shape[axis]), updates, axis=axis or None)


@generator("ScatterND")
def scatter_nd(case: Draft) -> None:
    reduction, shape = _reduction(case), case.shape(1, 5, empty=False, budget=400)
    sizes = shape[: case.between(1, len(shape))]
    outer = case.pick(((1,), (2,), (), (3,), (5,), (9,), (2, 2), (2, 3), (1, 2, 1), (0,)))
    if reduction == "none" and math.prod(outer) > math.prod(sizes):
        outer = (math.prod(sizes),)
    flat = case.rng().choice(math.prod(sizes), math.prod(outer), replace=reduction != "none")
    indices = np.stack(np.unravel_index(flat, sizes), -1).reshape(*outer, len(sizes))
    data, updates = _scatter_operands(case, shape, outer + shape[len(sizes) :], reduction)
    case.emit(data, _some_negative(case, indices, sizes), updates)


@generator("TensorScatter")
def tensor_scatter(case: Draft) -> None:
    cache = tensor(case, 2, 5, empty=False, budget=600, real=CACHES)
    axis = 2 if case.is_real else case.between(1, cache.ndim - 1)
    length = cache.shape[axis]
    count = case.between(1, min(length, 9))
    last_start = 2 * length if case.attribute("mode", "circular", "linear") == "circular" else length - count
    update = case.array(replaced(cache.shape, axis, count), cache.dtype)
    starts = case.integers(cache.shape[:1], 0, last_start) if case.flag() else None
    axis -= cache.ndim * case.flag()
    case.emit(cache, update, starts, axis=None if axis == -2 else axis)


@generator("Compress")
def compress(case: Draft) -> None:
    data = tensor(case, 1, 5)
    axis = case.axis(data.ndim, negative=case.version >= 11) if case.flag() else None
    length = data.size if axis is None else data.shape[axis]
    condition = case.array((max(length - case.pick((0, 0, 1, 3)), 0),), BOOL)
    case.emit(data, condition, axis=axis, rank=1 if axis is None else data.ndim)


@generator("OneHot")
def one_hot(case: Draft) -> None:
    values, depth = case.array((2,), case.type("T3"), MODERATE), case.between(1, 9)
    index_type, depth_type = (case.type(name) if case.one_in(3) else INT64 for name in ("T1", "T2"))
    shape = case.shape(1, 4, budget=150)
    low = -depth - 1 if case.version >= 11 and limits(index_type)[0] < 0 else 0
    indices = case.integers(shape, low, depth + 1, index_type)
    axis = case.axis(len(shape) + 1, negative=case.version >= 11) if case.flag() else None
    case.emit(
        indices, np.full(case.pick(((), (1,))), depth, depth_type), values, axis=axis, rank=len(shape) + 1
    )
