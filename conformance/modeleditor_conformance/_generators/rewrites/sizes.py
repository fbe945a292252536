"""Shape arithmetic on sizes that are fixed, named or unknown."""

from __future__ import annotations

import math

import numpy as np

from ..choices import replaced
from ..graphs.graph import Graph, Value, rewrite
from ..types import BOOL, FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8
from .sized import Sized, joined, open_input, size_of, sized, small_shape


@rewrite("computed-reshape")
def computed_reshape(graph: Graph) -> None:
    """A computed size may become 0 only on its own axis, and -1 only if no other size can be 0."""
    case = graph.case
    x = open_input(graph, small_shape(graph, 2, 4, empty=True))
    for _ in range(case.between(1, 2)):
        source = open_input(graph, x.shape) if case.one_in(4) else x
        order = case.permutation(x.rank) if graph.near_miss("moved") else list(range(x.rank))
        sizes = [x.shape[axis] for axis in order]
        parts: list[Value | int] = [
            size if case.one_in(4) else size_of(graph, source, axis)
            for axis, size in zip(order, sizes, strict=True)
        ]
        form, at = case.below(4), case.below(x.rank)
        if form == 1 and at:
            factors = (joined(graph, [part]) for part in parts[at - 1 : at + 1])
            parts[at - 1 : at + 1], sizes[at - 1 : at + 1] = (
                [graph.op("Mul", *factors)],
                [sizes[at - 1] * sizes[at]],
            )
        elif form == 2 and sizes[at] % 2 == 0:
            parts[at : at + 1] = [graph.op("Div", joined(graph, [parts[at]]), [2]), 2]
            sizes[at : at + 1] = [sizes[at] // 2, 2]
        elif form == 3:
            parts.insert(at, 1)
            sizes.insert(at, 1)
        is_empty = 0 in sizes
        if is_empty and case.opset < 14:  # A 0 would copy a size.
            x = sized(graph, x.shape, "Reshape", x.value, graph.op("Shape", source.value))
            continue
        allows_zero = is_empty or (case.opset >= 14 and case.flag())
        if not is_empty and case.one_in(3):
            parts[case.below(len(parts))] = -1
        x = sized(
            graph, sizes, "Reshape", x.value, joined(graph, parts), allowzero=1 if allows_zero else None
        )


@rewrite("size-algebra", since=13)
def size_algebra(graph: Graph) -> None:
    """Rules of algebra that integer division, negative differences and narrow types break."""
    case = graph.case
    x = open_input(graph, (*small_shape(graph, 1, 2, empty=True), case.pick((3, 5, 7, 130, 300))))
    terms = [size_of(graph, x, case.below(x.rank)) for _ in range(2)]
    for _ in range(case.between(1, 4)):
        last, other = terms[-1], case.pick(terms) if case.flag() else [case.pick((1, 2, 0, -1, 3, -2))]
        form, divisor = case.below(7), [case.pick((2, 3, -2, 1))]
        if form < 2:
            result = graph.either_order(case.pick(("Add", "Sub", "Mul", "Max", "Min")), last, other)
        elif form == 2:
            first, second = case.pick((("Div", "Mul"), ("Mul", "Div"), ("Sub", "Div"), ("Sub", "Mod")))
            result = graph.op(second, graph.op(first, last, [case.pick((2, 3, 9))]), divisor)
        elif form == 3:
            test = graph.either_order(case.pick(("Equal", "Less", "GreaterOrEqual")), last, other)
            result = graph.op("Where", test, other, case.pick(terms))
        elif form == 4:
            result = graph.cast(graph.cast(last, case.pick((INT32, BOOL, INT8, UINT8))), INT64)
        elif form == 5:
            half = graph.op("Mul", graph.cast(last, FLOAT32), case.constant(0.5, FLOAT32))
            result = graph.cast(graph.op(case.pick(("Floor", "Ceil", "Identity")), half), INT64)
        else:
            result = graph.op(case.pick(("Neg", "Abs")), last)
        terms.append(result)
    if case.flag():
        graph.op("Size", x.value)


@rewrite("derived-size")
def derived_size(graph: Graph) -> None:
    """The size of a result, which looks like its operand's or like a constant, and need be neither."""
    case = graph.case
    x = open_input(graph, small_shape(graph, 2, 3))
    axis = case.below(x.rank)
    size, form = x.shape[axis], case.below(9)

    def resized(length: int, op_type: str, *inputs: Value, **named: object) -> Sized:
        return sized(graph, replaced(x.shape, axis, length), op_type, *inputs, **named)

    if form == 0:  # An end past the size is clamped.
        end = case.pick((2, 4, 512, 2**31 - 1, -1))
        y = resized(len(range(size)[:end]), "Slice", x.value, [0], [end], [axis])
    elif form == 1:  # A table of positions, which may be shorter than the sequence.
        table = case.constant(case.weights(replaced(x.shape, axis, 3), graph.dtype))
        y = resized(min(size, 3), "Slice", table, [0], size_of(graph, x, axis), [axis])
    elif form == 2:  # A size of 1 takes the other operand's.
        length = 5 if size == 1 else size
        other = open_input(graph, replaced(x.shape, axis, case.pick((length, 1))))
        y = resized(max(size, other.shape[axis]), "Add", *(x.value, other.value)[:: case.pick((1, -1))])
    elif form == 3:
        other = open_input(graph, replaced(x.shape, axis, case.pick((0, 1, size))))
        y = resized(size + other.shape[axis], "Concat", x.value, other.value, axis=axis)
    elif form == 4:
        step = case.pick((2, -1, -2))
        start, end = (0, 2**63 - 1) if step > 0 else (-1, -(2**63))
        y = resized(len(range(size)[::step]), "Slice", x.value, [start], [end], [axis], [step])
    elif form == 5:
        length = case.pick((1, 5 if size == 1 else size))
        y = resized(max(size, length), "Expand", x.value, list(replaced((1,) * x.rank, axis, length)))
    elif form == 6:
        start, step = case.pick(((0, 1), (1, 1), (0, 2), (3, 1)))
        limit = graph.op("Squeeze", size_of(graph, x, axis), axes=[0])
        y = sized(
            graph, [len(range(start, size, step))], "Range", case.constant(start), limit, case.constant(step)
        )
    elif form == 7:
        y = sized(graph, (x.rank, -1), "NonZero", graph.op("Greater", x.value, graph.number(1)))
    else:
        y = sized(
            graph, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), "Flatten", x.value, axis=axis
        )
    shape = graph.op("Shape", y.value)
    use = case.below(4)
    if use == 1:
        graph.op("Equal", size_of(graph, y, min(axis, y.rank - 1)), size_of(graph, x, axis))
    elif use == 2:
        graph.declare_rank(graph.op("ConstantOfShape", shape), y.rank)
    elif use == 3 and form in (0, 2, 5) and size == 1 and y.shape[axis]:
        graph.declare_rank(graph.op("Expand", x.value, shape), x.rank)


@rewrite("expansion", types=(FLOAT32, FLOAT32, FLOAT16))
def expansion(graph: Graph) -> None:
    """An Expand or a filled tensor may go only if something else broadcasts as far."""
    case = graph.case
    whole = open_input(graph, small_shape(graph, 1, 4, empty=True))
    part = open_input(graph, case.broadcastable(whole.shape))
    target = joined(
        graph,
        [
            case.pick((1, size, -1)) if case.one_in(3) else size_of(graph, whole, axis)
            for axis, size in enumerate(whole.shape)
        ],
    )
    # torch's `expand`, in which -1 keeps a size.
    ones = graph.op("ConstantOfShape", graph.op("Shape", target), value=np.ones(1, np.int64))
    target = graph.op(
        "Where", graph.op("Equal", target, graph.op("Mul", ones, case.constant(-1))), ones, target
    )
    form = case.below(4)
    if form == 0:
        y = graph.op("ConstantOfShape", target, value=np.full(1, case.pick((0, 1, 2)), graph.dtype))
    else:
        y = graph.op("Expand", graph.number(case.pick((0, 1))) if form == 1 else part.value, target)
    graph.declare_rank(y, whole.rank)
    other = open_input(graph, case.broadcastable(whole.shape)) if graph.near_miss("smaller-peer") else whole
    use = case.below(6)
    if use < 3:
        y = graph.either_order(case.pick(("Add", "Mul", "Sub", "Max")), y, other.value)
    elif use == 3:
        y = graph.op("Where", graph.op("Greater", other.value, graph.number(0)), y, part.value)
    elif use == 4:
        y = graph.op("Expand", y, graph.op("Shape", other.value))
    else:
        y = graph.op("ReduceSum", y, axes=[-1])
    graph.declare_rank(y, whole.rank)
