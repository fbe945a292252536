"""Chains of nodes that only move elements."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..choices import replaced
from ..graphs.graph import Graph, rewrite
from ..types import FLOAT32
from .sized import Sized, joined, open_input, size_of, sized, small_shape

_FAR = 2**63 - 1


def _reshape(graph: Graph, x: Sized) -> Sized:
    case, count = graph.case, math.prod(x.shape)
    if not count:  # With `allowzero` a 0 is a size; without, it copies one.
        if case.opset < 14:
            return sized(graph, (*x.shape, 1), "Reshape", x.value, [0] * x.rank + [1])
        shape = case.pick(((0, 5), (2, 0), x.shape[::-1]))
        return sized(graph, shape, "Reshape", x.value, list(shape), allowzero=1)
    kept = case.below(min(x.rank, 3) + 1)
    rest = math.prod(x.shape[kept:])
    factor = case.pick([size for size in (2, 3, 1, 4) if rest % size == 0])
    shape = (*x.shape[:kept], *case.pick(((rest,), (factor, rest // factor), (rest // factor, factor))))
    target = [0 if axis < kept and case.flag() else size for axis, size in enumerate(shape)]
    allows_zero = case.opset >= 14 and 0 not in target and case.flag()
    if case.flag():
        target[case.below(len(target))] = -1
    return sized(graph, shape, "Reshape", x.value, target, allowzero=1 if allows_zero else None)


def _unsqueeze(graph: Graph, x: Sized) -> Sized:
    case = graph.case
    count = case.between(1, 2)
    axes = [axis - (x.rank + count) * case.below(2) for axis in case.permutation(x.rank + count)[:count]]
    return sized(graph, np.expand_dims(np.empty(x.shape), tuple(axes)).shape, "Unsqueeze", x.value, axes=axes)


def _squeeze(graph: Graph, x: Sized) -> Sized:
    case = graph.case
    ones = [axis - x.rank * case.below(2) for axis, size in enumerate(x.shape) if size == 1]
    if not ones:
        return _unsqueeze(graph, x)
    axes = ones[case.below(len(ones)) :][:: case.pick((1, -1))]
    return sized(graph, np.empty(x.shape).squeeze(tuple(axes)).shape, "Squeeze", x.value, axes=axes)


def _flatten(graph: Graph, x: Sized) -> Sized:
    axis = graph.case.between(-x.rank, x.rank)
    return sized(graph, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), "Flatten", x.value, axis=axis)


def _transpose(graph: Graph, x: Sized) -> Sized:
    order = graph.case.permutation(x.rank)[::-1]
    is_default = order == list(range(x.rank))[::-1] and graph.case.flag()
    return sized(
        graph, [x.shape[axis] for axis in order], "Transpose", x.value, perm=None if is_default else order
    )


def _slice(graph: Graph, x: Sized) -> Sized:
    case, shape = graph.case, x.shape
    axes = case.axes(x.rank)[:2]
    bounds = []
    for axis in axes:
        step = case.pick((1, 1, 1, 2, -1, -2))
        start = case.pick((0, 1, -2, 0, 2, -_FAR) if step > 0 else (-1, _FAR, 1))
        end = case.pick((_FAR, -1, shape[axis], 2, 3, 2**31 - 1) if step > 0 else (-_FAR, 0, -3))
        bounds.append((start, end, step))
        shape = replaced(shape, axis, len(range(shape[axis])[start:end:step]))
    starts, ends, steps = map(list, zip(*bounds, strict=True))
    is_plain = set(steps) == {1} and case.flag()
    is_leading = is_plain and axes == list(range(len(axes)))
    return sized(
        graph,
        shape,
        "Slice",
        x.value,
        starts,
        ends,
        None if is_leading else axes,
        None if is_plain else steps,
    )


def _gather(graph: Graph, x: Sized) -> Sized:
    case, axis = graph.case, graph.case.axis(x.rank)
    if not (size := x.shape[axis]):
        return _transpose(graph, x)
    whole = list(range(size))
    indices = np.array(case.pick((0, -1, [0], [-1], whole, whole[::-1], [whole], whole[:2], [-1, 0])))
    shape = np.empty(x.shape).take(indices, axis).shape
    return sized(graph, shape, "Gather", x.value, case.constant(indices), axis=axis)


def _concat(graph: Graph, x: Sized) -> Sized:
    case, axis = graph.case, graph.case.axis(x.rank)
    parts = [x]
    for _ in range(case.below(3)):
        shape, form = replaced(x.shape, axis, case.pick((1, 0, 2))), case.below(3)
        stored = Sized(case.constant(case.weights(shape, graph.dtype)), shape) if form == 0 else x
        parts.insert(case.below(len(parts) + 1), open_input(graph, shape) if form == 1 else stored)
    shape = replaced(x.shape, axis, sum(part.shape[axis] for part in parts))
    return sized(graph, shape, "Concat", *(part.value for part in parts), axis=axis)


def _pad(graph: Graph, x: Sized) -> Sized:
    case, axis = graph.case, graph.case.below(x.rank)
    size, pads = x.shape[axis], [0] * 2 * x.rank
    mode = case.pick((None, None, "edge", "reflect")) if size > 1 and 0 not in x.shape else None
    pads[axis], pads[x.rank + axis] = case.pick(
        ((1, 0), (1, 1), (0, 1), (0, 0), *([(-1, 1), (0, -1)] if size > 1 and not mode else []))
    )
    value = None if mode or case.flag() else graph.number(case.pick((0, 2.5)))
    return sized(graph, replaced(x.shape, axis, size + sum(pads)), "Pad", x.value, pads, value, mode=mode)


def _tile(graph: Graph, x: Sized) -> Sized:
    repeats = replaced((1,) * x.rank, graph.case.below(x.rank), graph.case.between(1, 2))
    return sized(graph, np.multiply(x.shape, repeats).tolist(), "Tile", x.value, list(repeats))


def _compute(graph: Graph, x: Sized) -> Sized:
    """Something for the moves to be pushed through."""
    case, form, axis = graph.case, graph.case.below(4), graph.case.axis(x.rank)
    if form == 1:
        return sized(graph, x.shape, "Sub", graph.weight(*case.broadcastable(x.shape)), x.value)
    if form == 2 and 0 not in x.shape:
        return sized(graph, x.shape, "Softmax", x.value, axis=axis)
    if form == 3 and 0 not in x.shape:
        keeps = case.flag()
        shape = np.empty(x.shape, bool).any(axis, keepdims=keeps).shape
        return sized(
            graph, shape, case.pick(("ReduceMax", "ReduceSum")), x.value, axes=[axis], keepdims=int(keeps)
        )
    return sized(graph, x.shape, "Abs", x.value)


def _fitted(graph: Graph, x: Sized) -> Sized:
    """Against another input, which broadcasts, multiplies, or lends a size to a Slice or a Reshape."""
    case, form, axis = graph.case, graph.case.below(6), graph.case.below(x.rank)
    if form < 2:
        other = open_input(graph, [case.pick((1, 3) if size == 1 else (size, 1)) for size in x.shape])
        shape = np.broadcast_shapes(x.shape, other.shape)
        if form == 0:
            return sized(graph, shape, "Add", *(x.value, other.value)[:: case.pick((1, -1))])
        return sized(graph, shape, "Expand", x.value, graph.op("Shape", other.value))
    if form == 2 and x.rank > 1:
        other = open_input(graph, (x.shape[-1], case.between(1, 3)))
        return sized(graph, (*x.shape[:-1], other.shape[1]), "MatMul", x.value, other.value)
    if form == 3 or 0 in x.shape:
        other, offset = open_input(graph, (case.below(5),)), case.pick((0, 1, 3))
        bound = graph.op("Sub", size_of(graph, other, 0), [offset])
        cut = (slice(other.shape[0] - offset), slice(other.shape[0] - offset, None))[is_start := case.flag()]
        shape = replaced(x.shape, axis, len(range(x.shape[axis])[cut]))
        return sized(graph, shape, "Slice", x.value, *((bound, [_FAR]) if is_start else ([0], bound)), [axis])
    order = case.permutation(x.rank)
    other = open_input(graph, [x.shape[axis] for axis in order]) if form == 4 else x
    axes = list(range(x.rank)) if form == 4 else order
    target = [-1 if at == axis and case.flag() else size_of(graph, other, at) for at in axes]
    return sized(graph, [other.shape[at] for at in axes], "Reshape", x.value, joined(graph, target))


def _chain(graph: Graph, *steps: Callable[[Graph, Sized], Sized]) -> list[Sized]:
    case = graph.case
    found = [x := open_input(graph, small_shape(graph, empty=True))]
    for _ in range(case.between(2, 4)):
        step = case.pick(steps)
        with case.details():
            x = (_unsqueeze if not x.rank else _flatten if x.rank > 5 else step)(graph, x)
            found.append(x)
    return found


@rewrite("reshape-chain")
def reshape_chain(graph: Graph) -> None:
    """A 0 or a -1 in a merged Reshape means another size, and a Transpose is a Reshape only across 1s."""
    _chain(graph, _reshape, _unsqueeze, _squeeze, _reshape, _flatten, _transpose)


@rewrite("slice-chain")
def slice_chain(graph: Graph) -> None:
    """Bounds are clamped at each step, and count from an end that each step moves."""
    _chain(graph, _slice, _slice, _slice, _gather, _concat, _unsqueeze)


@rewrite("pad-chain")
def pad_chain(graph: Graph) -> None:
    """Two pads are one only with equal values, and if neither crops or reflects."""
    _chain(graph, _pad, _pad, _concat, _slice, _tile)


@rewrite("mixed-moves")
def mixed_moves(graph: Graph) -> None:
    _chain(
        graph,
        _transpose,
        _compute,
        _reshape,
        _transpose,
        _compute,
        _unsqueeze,
        _squeeze,
        _gather,
        _slice,
        _concat,
    )


@rewrite("size-walk")
def size_walk(graph: Graph) -> None:
    """What a chain says of its sizes, which are equal only as far as its nodes force them to be."""
    found = _chain(graph, _fitted, _fitted, _fitted, _slice, _concat, _reshape, _pad, _tile, _transpose)
    sized(graph, found[-1].shape, "Abs", found[-1].value)
    shapes = (graph.op("Shape", x.value) for x in found[::-1])
    graph.declare_rank(graph.op("Concat", *shapes, axis=0), 1)


@rewrite("reduced-axes")
def reduced_axes(graph: Graph) -> None:
    """An Unsqueeze is `keepdims` only if it restores the very axes, which it counts in its result."""
    case, miss = graph.case, graph.near_miss("other-axes", "kept")
    x = open_input(graph, small_shape(graph, 2, 4))
    axes = case.axes(x.rank)
    kind = case.pick(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"))
    y = graph.op(
        kind,
        x.value,
        axes=None if len(axes) == x.rank and case.flag() else axes,
        keepdims=int(miss == "kept"),
    )
    restored = (
        case.permutation(x.rank)[: len(axes)]
        if miss
        else [axis % x.rank - x.rank * case.below(2) for axis in axes]
    )
    graph.op(case.pick(("Neg", "Abs")), graph.op("Unsqueeze", y, axes=restored))


@rewrite("squeeze-all", types=(FLOAT32,))
def squeeze_all(graph: Graph) -> None:
    """Without axes, a Squeeze also drops a named size that turns out to be 1."""
    case = graph.case
    x = open_input(graph, small_shape(graph))
    y = graph.op("Squeeze", _unsqueeze(graph, x).value if case.flag() else x.value)
    graph.declare_rank(graph.op("Concat", graph.op("Shape", y), [7], axis=0), 1)
    graph.declare_rank(graph.op("Reshape", y, [-1]), 1)


@rewrite("parts")
def parts(graph: Graph) -> None:
    """Slices or gathers are a Split only if they cover an axis, in order, whose size is known."""
    case, miss = graph.case, graph.near_miss("longer", "reordered", "other-axis", "repeated")
    count, width = case.between(2, 3), case.between(1, 2)
    length, form = count * width + (miss == "longer"), case.below(5 if case.opset >= 13 else 3)
    x, axis = open_input(graph, (length,) * case.between(2, 3)), case.pick((0, 1, -1, -2))
    order = {"reordered": range(count)[::-1], "repeated": [*range(count), 0]}.get(miss, range(count))
    if form == 0:
        pieces = [graph.op("Slice", x.value, [i * width], [(i + 1) * width], [axis]) for i in order]
    elif form == 1:
        pieces = [graph.op("Gather", x.value, case.constant(case.pick((i, [i]))), axis=axis) for i in order]
    elif form == 2:
        lengths = [*[width] * (count - 1), length - width * (count - 1)]
        split = graph.op("Split", x.value, split=lengths, axis=axis, outputs=count)
        pieces = [split[i] for i in order]
    else:
        chunk = case.constant(width) if form == 3 else None
        sequence = case.op("SplitToSequence", x.value, chunk, axis=axis, keepdims=case.below(2))
        pieces = [graph.op("SequenceAt", sequence, case.constant(case.pick((i, -1 - i)))) for i in order]
        for piece in pieces:
            graph.declare_rank(graph.op("Reshape", piece, [-1]), 1)
            graph.declare_rank(graph.op("Shape", piece), 1)
        return
    if form != 1 and case.flag():
        is_uneven = form == 2 and length != count * width
        graph.op("Concat", *pieces, axis=(axis + 1) % 2 if miss == "other-axis" and not is_uneven else axis)
