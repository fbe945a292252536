"""Tensor operations at any rank and with empty operands, on WebNN's methods, which have neither."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .graph import BOOL, FLOAT16, FLOAT32, INT32, UINT8, Operand, Shape, cast

Term = Operand | float
_MOST_JOINED = 64


def reshape(x: Operand, shape: Sequence[int]) -> Operand:
    shape = tuple(map(int, shape))
    if math.prod(shape) != x.size:
        raise ValueError(f"cannot reshape {list(x.shape)} to {list(shape)}")
    while x.method == "reshape":
        x = x.arguments["input"]
    if x.shape == shape:
        return x
    if x.array is not None:
        return replace(x, shape=shape)
    return x.graph.call("reshape", {"input": x, "newShape": shape}, shape)


def with_rank(x: Operand, rank: int) -> Operand:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def on_axis(x: Operand, axis: int, rank: int) -> Operand:
    """A vector, shaped to broadcast along one axis."""
    return reshape(x, (x.size,) + (1,) * (rank - axis - 1))


def around(x: Operand, axis: int) -> Operand:
    """As three axes, of which this is the middle one."""
    return reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def expand(x: Operand, shape: Sequence[int]) -> Operand:
    shape = np.broadcast_shapes(x.shape, tuple(shape))
    if math.prod(shape) == x.size:
        return reshape(x, shape)
    return x.graph.call("expand", {"input": with_rank(x, len(shape)), "newShape": shape}, shape)


def full(like: Operand, shape: Sequence[int], value: Any) -> Operand:
    return expand(like.graph.constant(value, like.dtype), shape)


def transpose(x: Operand, order: Sequence[int]) -> Operand:
    shape = [x.shape[axis] for axis in order]
    kept = [axis for axis in order if x.shape[axis] != 1]
    if kept == sorted(kept) or not x.size:
        return reshape(x, shape)
    if x.array is not None:
        # Chromium 158 forgets that a constant was transposed if it is then reshaped.
        origin = x.origin and replace(x.origin, transposes=(*x.origin.transposes, (x.shape, tuple(order))))
        return replace(x, shape=tuple(shape), array=x.array.reshape(x.shape).transpose(order), origin=origin)
    if x.rank <= x.graph.highest_rank("transpose"):
        return x.graph.call("transpose", {"input": x}, shape, permutation=tuple(order))
    remaining = list(range(x.rank))
    sizes = x.shape
    for done, axis in enumerate(order):
        # One axis at a time moves in front of those that remain.
        passed = remaining.index(axis)
        before, over = math.prod(shape[:done]), math.prod(sizes[other] for other in remaining[:passed])
        block = (before, over, sizes[axis], x.size // (before * over * sizes[axis]))
        x = transpose(reshape(x, block), (0, 2, 1, 3))
        remaining.remove(axis)
    return reshape(x, shape)


def move_axis(x: Operand, source: int, destination: int) -> Operand:
    order = [axis for axis in range(x.rank) if axis != source]
    return transpose(x, [*order[:destination], source, *order[destination:]])


def cut(x: Operand, axis: int, part: slice) -> Operand:
    kept = range(x.shape[axis])[part]
    if kept == range(x.shape[axis]):
        return x
    if kept.step < 0 and len(kept) > 1:
        return take(x, np.array(kept), axis)
    shape = resized(x.shape, axis, len(kept))
    if x.rank > x.graph.highest_rank("slice"):
        return reshape(cut(around(x, axis), 1, part), shape)
    step = kept.step if len(kept) > 1 else 1
    starts = resized((0,) * x.rank, axis, kept.start)
    spans = resized(x.shape, axis, (len(kept) - 1) * step + 1)
    strides = resized((1,) * x.rank, axis, step)
    return x.graph.call("slice", {"input": x, "starts": starts, "sizes": spans}, shape, strides=strides)


def take(x: Operand, indices: Operand | np.ndarray, axis: int) -> Operand:
    """The indices are in range, and count from the start."""
    if isinstance(indices, np.ndarray):
        indices = x.graph.constant(indices, INT32)
    rows, shape = around(x, axis), resized(x.shape, axis, *indices.shape)
    arguments = {"input": rows, "indices": reshape(indices, (indices.size,))}
    return reshape(x.graph.call("gather", arguments, resized(rows.shape, 1, indices.size), axis=1), shape)


def concat(parts: Sequence[Operand], axis: int) -> Operand:
    if len({resized(part.shape, axis, part.rank) for part in parts}) > 1:
        raise ValueError(f"the shapes {[list(part.shape) for part in parts]} differ outside axis {axis}")
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    if len(parts) > _MOST_JOINED:
        parts = [concat(parts[at : at + _MOST_JOINED], axis) for at in range(0, len(parts), _MOST_JOINED)]
        return concat(parts, axis)
    if len(parts) == 1:
        return parts[0]
    return parts[0].graph.call("concat", {"inputs": list(parts), "axis": axis}, shape)


def pad(x: Operand, before: Sequence[int], after: Sequence[int], value: Any = 0) -> Operand:
    """Negative amounts crop."""
    for axis, (start, end) in enumerate(zip(before, after, strict=True), x.rank - len(before)):
        size = x.shape[axis]
        edges = [full(x, resized(x.shape, axis, max(amount, 0)), value) for amount in (start, end)]
        x = concat([edges[0], x, edges[1]], axis)
        x = cut(x, axis, slice(max(-start, 0), max(-start, 0) + size + start + end))
    return x


def unary(method: str, x: Operand, dtype: Any = None, **options: Any) -> Operand:
    role = "a" if dtype is BOOL else "input"
    flat = x if x.rank <= x.graph.highest_rank(method) else reshape(x, (x.size,))
    return reshape(x.graph.call(method, {role: flat}, flat.shape, dtype, **options), x.shape)


def elementwise(method: str, terms: dict[str, Term], dtype: Any = None) -> Operand:
    """A number takes the type of the operand beside it."""
    like = next(x for role, x in terms.items() if isinstance(x, Operand) and role != "condition")
    operands = [x if isinstance(x, Operand) else like.graph.constant(x, like.dtype) for x in terms.values()]
    shape = flat = np.broadcast_shapes(*(x.shape for x in operands))
    if len(shape) > (most := like.graph.highest_rank(method)):
        operands = _merged(operands, shape)
        flat = np.broadcast_shapes(*(x.shape for x in operands))
        if len(flat) > most:
            operands = [reshape(expand(x, flat), (math.prod(flat),)) for x in operands]
            flat = operands[0].shape
    return reshape(like.graph.call(method, dict(zip(terms, operands, strict=True)), flat, dtype), shape)


def _merged(operands: Sequence[Operand], shape: Shape) -> list[Operand]:
    """Neighbouring axes along which the same operands are stretched become one."""
    padded = [(1,) * (len(shape) - x.rank) + x.shape for x in operands]
    columns = [column for column, size in zip(zip(*padded, strict=True), shape, strict=True) if size != 1]
    runs = [list(run) for _, run in itertools.groupby(columns, lambda column: [size == 1 for size in column])]
    return [
        reshape(x, [math.prod(sizes[at] for sizes in run) for run in runs]) for at, x in enumerate(operands)
    ]


def _binary(method: str, dtype: Any = None) -> Callable[[Term, Term], Operand]:
    return lambda a, b: elementwise(method, {"a": a, "b": b}, dtype)


add, sub, mul, div, power = map(_binary, ("add", "sub", "mul", "div", "pow"))
larger, smaller = map(_binary, ("max", "min"))
both, either = _binary("logicalAnd", BOOL), _binary("logicalOr", BOOL)
equal, unequal, less, greater = (_binary(name, BOOL) for name in ("equal", "notEqual", "lesser", "greater"))
sqrt, neg = (functools.partial(unary, name) for name in ("sqrt", "neg"))


def exp(x: Operand) -> Operand:
    """WebNN says nothing of NaN and infinities, and LiteRT's `exp` and `log` make numbers of them."""
    return where(is_nan(x), x, unary("exp", x))


def log(x: Operand) -> Operand:
    return where(less(x, np.inf), at_scale(x, "log", lambda y: add(y, 64 * math.log(2))), x)


def at_scale(x: Operand, method: str, restore: Callable[[Operand], Operand]) -> Operand:
    """LiteRT's `log` and `sqrt` go wrong near float32's end, so such a number is first divided by 2^64."""
    if x.dtype != FLOAT32:
        return unary(method, x)
    is_huge = greater(x, 2.0**100)
    y = unary(method, where(is_huge, mul(x, 2.0**-64), x))
    return where(is_huge, restore(y), y)


def is_nan(x: Operand) -> Operand:
    return unary("isNaN", x, BOOL)


def magnitude(x: Operand) -> Operand:
    return x if x.dtype.kind == "u" else unary("abs", x) if x.is_float else larger(x, neg(x))


def where(condition: Operand, x: Term, y: Term) -> Operand:
    return elementwise("where", {"condition": condition, "trueValue": x, "falseValue": y})


def convert(x: Operand, dtype: Any) -> Operand:
    """As ONNX's Cast."""
    return unequal(x, 0) if dtype == BOOL and x.dtype != BOOL else cast(x, dtype)


def widened(x: Operand) -> Operand:
    return cast(x, FLOAT32) if x.dtype == FLOAT16 else x


def reduce(method: str, x: Operand, axes: Sequence[int], identity: Any = 0) -> Operand:
    """The axes stay, with size 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if not x.size:
        return full(x, shape, identity)
    if shape == x.shape:
        return x
    return x.graph.call(method, {"input": x}, shape, axes=tuple(sorted(axes)), keepDimensions=True)


def total(x: Operand, axes: Sequence[int]) -> Operand:
    return reduce("reduceSum", x, axes)


def mean(x: Operand, axes: Sequence[int]) -> Operand:
    return reduce("reduceMean", x, axes, np.nan)


def require_none(flags: Operand, message: str) -> None:
    """Fail the run if any is set."""
    if flags.size:
        found = reduce("reduceMax", cast(reshape(flags, (flags.size,)), INT32), [0])
        flags.graph.checks.append((cast(found, UINT8), message))


def matmul(a: Operand, b: Operand) -> Operand:
    """Of matrices, with batch axes that broadcast."""
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"A has {a.shape[-1]} columns, but B has {b.shape[-2]} rows")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if not a.shape[-1]:
        return full(a, shape, 0)
    if math.prod(b.shape[:-2]) == 1:
        a, b = reshape(a, (math.prod(a.shape[:-1]), a.shape[-1])), reshape(b, b.shape[-2:])
    elif len(shape) > a.graph.highest_rank("matmul"):
        a, b = (reshape(expand(x, batch + x.shape[-2:]), (math.prod(batch), *x.shape[-2:])) for x in (a, b))
    flat = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return reshape(a.graph.call("matmul", {"a": a, "b": b}, flat), shape)
