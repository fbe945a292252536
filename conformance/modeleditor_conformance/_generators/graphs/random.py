"""Random graphs, grown a step at a time from the values made so far."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..draft import Draft, Generator
from ..registry import register
from ..types import FLOAT32, INT32, INT64
from .graph import Graph, Value, dims

MAX_NODES = 20
_MOST_NODES_A_STEP = 7
_GROWTH_LIMIT = 1500  # no step enlarges a tensor with more elements than this

# A step adds nodes after `x`, and may read `earlier` values too. It returns None if `x` does not suit it.
Step = Callable[[Graph, Value, list[Value]], Value | None]
_STEPS: list[Step] = []


def step(weight: int = 1, *, rank: int = 0, grows: bool = False) -> Callable[[Step], Step]:
    def decorate(function: Step) -> Step:
        def guarded(graph: Graph, x: Value, earlier: list[Value]) -> Value | None:
            suits = len(dims(x)) >= rank and not (grows and math.prod(dims(x)) > _GROWTH_LIMIT)
            return function(graph, x, earlier) if suits else None

        _STEPS.extend([guarded] * weight)
        return function

    return decorate


def random_graph(case: Draft) -> None:
    graph = Graph(case)
    values = [graph.input(case.shape(1, 5, empty=False, budget=400))]
    # Each step is four draws, and the first can end the graph. A lone node is rare: it is for shrinking.
    while len(values) == 1 or case.below(40 if graph.node_count < 2 else 7):
        if graph.node_count + _MOST_NODES_A_STEP >= MAX_NODES:
            break
        function, back = case.pick(_STEPS), case.pick((1, 1, 1, 1, 1, 2, 2, 3, 4, 99))
        x = values[-min(back, len(values))]
        with case.details():
            result = function(graph, x, values)
            values.append(unary(graph, x, values) if result is None else result)
    graph.finish()


register(Generator("graph", random_graph, since=11))


@step(3)
def unary(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    if graph.case.flag():
        return graph.activation(x)
    return graph.op(graph.case.pick(("Neg", "Abs", "Identity", "Sin", "Erf", "Softsign", "Atan", "Sign")), x)


def _fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return len(shape) <= len(target) and all(
        a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False)
    )


def _partner(graph: Graph, x: Value, earlier: list[Value]) -> Value | np.ndarray:
    """An earlier value that broadcasts to `x`, which joins two branches, or else a new operand."""
    joinable = [value for value in earlier if value is not x and _fits(dims(value), dims(x))]
    if joinable and not graph.case.one_in(3):
        graph.case.features.add("join")
        return graph.case.pick(joinable[::-1])
    return graph.case.weights(graph.case.broadcastable(dims(x)), graph.dtype)


@step(6)
def binary(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    kind = graph.case.pick(("Add", "Mul", "Sub", "Add", "Max", "Min"))
    return graph.either_order(kind, x, x if graph.case.one_in(10) else _partner(graph, x, earlier))


@step()
def positive_function(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    positive = graph.op("Add", graph.op("Abs", x), graph.number(0.5))
    kind = graph.case.pick(("Sqrt", "Log", "Reciprocal", "Div", "Pow"))
    if kind == "Div":
        return graph.op(kind, _partner(graph, x, earlier), positive)
    return graph.op(kind, positive, graph.number(graph.case.pick((2, 0.5, -1))) if kind == "Pow" else None)


@step()
def select(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    condition = graph.op(graph.case.pick(("Greater", "Less", "Equal")), x, _partner(graph, x, earlier))
    if graph.case.flag():
        condition = graph.op("Not", condition)
    return graph.op("Where", condition, x, _partner(graph, x, earlier))


@step(3, rank=1)
def reduce(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    kind = graph.case.pick(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"))
    return graph.op(kind, x, axes=graph.case.axes(len(dims(x)))[:2], keepdims=int(not graph.case.one_in(3)))


@step(2, rank=1)
def along_axis(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    case, kind = graph.case, graph.case.pick(("Softmax", "LogSoftmax", "CumSum", "LayerNormalization"))
    axis = case.axis(len(dims(x)))
    if kind == "CumSum":
        return graph.op(kind, x, case.constant(axis), reverse=case.below(2))
    if kind == "LayerNormalization" and case.opset >= 17:
        return graph.op(kind, x, graph.weight(dims(x)[-1]), graph.bias(dims(x)[-1]))
    return graph.op("Softmax" if kind == "LayerNormalization" else kind, x, axis=axis)


@step(3, rank=1, grows=True)
def product(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    case, shape = graph.case, dims(x)
    if len(shape) >= 2 and shape[-2] <= 33 and case.one_in(4):
        return graph.op(
            "MatMul",
            x,
            graph.op("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]),
        )
    columns = case.pick((min(shape[-1], 33), 2, 3, 4, 5, 8))
    if len(shape) == 2 and case.flag():
        return graph.op("Gemm", x, graph.weight(columns, shape[-1]), graph.weight(columns), transB=1)
    return graph.op("MatMul", x, graph.weight(shape[-1], columns))


@step(3, rank=3, grows=True)
def window(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    case, shape = graph.case, dims(x)
    rank, size = len(shape) - 2, case.pick((3, 1, 3))
    geometry = {"pads": [size // 2] * 2 * rank, "strides": [case.pick((1, 1, 2))] * rank}
    kind = case.pick(("Conv", "Conv", "MaxPool", "AveragePool", "GlobalAveragePool"))
    if kind != "Conv":
        return graph.op(
            kind, x, **({} if kind.startswith("Global") else {"kernel_shape": [size] * rank, **geometry})
        )
    groups = shape[1] if case.one_in(4) else 1
    channels = groups if groups > 1 else case.pick((2, 3, 4, 8))
    weights = graph.weight(channels, shape[1] // groups, *[size] * rank)
    return graph.op(kind, x, weights, graph.bias(channels), group=groups, **geometry)


@step(3, rank=2)
def transpose(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    return graph.op("Transpose", x, perm=graph.case.permutation(len(dims(x)))[::-1])


@step(3)
def reshape(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    case, shape = graph.case, dims(x)
    form = case.below(4)
    if form == 0 and shape:
        return graph.op("Reshape", x, [0] * case.below(len(shape)) + [-1])
    if form == 1 and shape and shape[-1] % 2 == 0 and len(shape) < 5:
        return graph.op("Reshape", x, [0] * (len(shape) - 1) + [2, -1])
    if form == 2 and 1 in shape:
        return graph.op("Squeeze", x, axes=[shape.index(1)])
    if len(shape) < 5 and not (shape and case.one_in(3)):
        return graph.op("Unsqueeze", x, axes=[case.axis(len(shape) + 1)])
    return graph.op("Flatten", x, axis=case.below(len(shape)))


@step(3, rank=1)
def take_part(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    case, axis = graph.case, graph.case.axis(len(dims(x)))
    size, form = dims(x)[axis], case.below(3)
    if form == 0 or size == 1:
        start, end, stride = case.pick(((size > 1, 2**31, 1), (0, 2**31, 2), (-1, -(2**31), -1), (0, 2, 1)))
        return graph.op("Slice", x, [int(start)], [end], [axis], [stride])
    if form == 1:
        indices = case.integers(case.pick(((2,), (), (3,))), -2, 1)
        return graph.op("Gather", x, graph.parameter(indices), axis=axis)
    first = case.between(1, size - 1)
    return case.pick(graph.op("Split", x, split=[first, size - first], axis=axis, outputs=2))


@step(2, rank=1, grows=True)
def enlarge(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    case, shape = graph.case, dims(x)
    form, axis = case.below(4), case.below(len(shape))
    if form == 0:
        return graph.op(
            "Concat", x, case.pick([value for value in earlier if dims(value) == shape]), axis=axis
        )
    if form == 1:
        pads = [case.below(3) if index % len(shape) == axis else 0 for index in range(2 * len(shape))]
        return graph.op("Pad", x, pads, mode=case.pick((None, "edge")))
    if form == 2 or len(shape) > 4:
        return graph.op("Tile", x, [1 + (index == axis) for index in range(len(shape))])
    return graph.op("Expand", x, [2] + [1] * len(shape))


@step(2)
def jump(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    """A discontinuous operator, often on results that are exact in real arithmetic."""
    case = graph.case
    case.features.add("jump")
    x = (
        graph.op("Round", graph.op("Clip", x, graph.number(-60), graph.number(60)))
        if case.flag()
        else graph.op("Tanh", x)
    )
    x = graph.op(case.pick(("Div", "Mul")), x, case.constant(case.pick((3, 0.5, 7, 0.1, 10)), graph.dtype))
    kind = case.pick(("Floor", "Ceil", "Round", "Cast"))
    if kind != "Cast":
        return graph.op(kind, x)
    return graph.cast(graph.cast(x, case.pick((INT32, INT64))), graph.dtype)


@step(rank=1)
def pick_largest(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    axis = graph.case.axis(len(dims(x)))
    if graph.case.flag():
        return graph.op("TopK", x, [min(2, dims(x)[axis])], axis=axis, outputs=2)[0]
    return graph.op("GatherElements", x, graph.op("ArgMax", x, axis=axis), axis=axis)


@step(rank=1)
def use_shape(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    """A size as a number, as a mean or a scale is exported."""
    size = graph.op("Gather", graph.op("Shape", x), graph.case.constant(graph.case.axis(len(dims(x)))))
    return graph.op("Div", x, graph.cast(size, graph.dtype))


@step(2, rank=1, grows=True)
def twins(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    """Two nodes that differ in one detail, which a cache of kernels or a merge of duplicates may overlook."""
    case, rank = graph.case, len(dims(x))
    case.features.add("twins")
    variants: list[Callable[[int], Value]] = [
        lambda twin: graph.op("LeakyRelu", x, alpha=(0.25, 0.5)[twin]),
        lambda twin: graph.op("Softmax", x, axis=(0, rank - 1)[twin]),
        lambda twin: graph.op("CumSum", x, case.constant(rank - 1), exclusive=twin),
        lambda twin: graph.op("Pad", x, [0] * (rank - 1) + [twin] + [0] * (rank - 1) + [1 - twin]),
        lambda twin: graph.op("Clip", x, graph.number(-twin)),
        lambda twin: graph.op("ReduceSum", x, axes=[-twin]),
        lambda twin: graph.op("Sub", *(x, graph.number(2))[:: 1 - 2 * twin]),
        lambda twin: graph.op("Add", x, graph.weight(*(dims(x)[-1:], (1,))[twin])),
        lambda twin: graph.op("Gather", x, case.constant([-twin]), axis=-1),
        lambda twin: graph.op("MatMul", x, graph.weight(dims(x)[-1], 4)),
    ]
    make = case.pick(variants)
    first, second = make(0), make(1)
    return graph.op("Sub", first, second) if dims(first) == dims(second) and case.flag() else second


@step(2, rank=1, grows=True)
def parallel_branches(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    """Results of equal size that are all alive at once, where a planner may hand out one buffer twice."""
    case = graph.case
    case.features.add("parallel-branches")
    kinds = [
        case.pick(("Softmax", "Tanh", "Neg", "Abs", "Sigmoid", "Softmax")) for _ in range(case.between(2, 3))
    ]
    branches = [graph.op(kind, x, axis=-1 if kind == "Softmax" else None) for kind in kinds]
    if case.flag():
        branches = [graph.op("LogSoftmax", branch, axis=-1) for branch in branches]
    return graph.op("Concat", *branches, axis=-1) if case.flag() else graph.op("Sum", x, *branches)


@step()
def conditional(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    """Values that only a subgraph reads must stay alive for it."""
    case, other = graph.case, _partner(graph, x, earlier)
    graph.mark_used(x, other)
    return graph.op(
        "If",
        graph.parameter(np.asarray(case.flag())),
        then_branch=lambda: case.op("Sub", x, other),
        else_branch=lambda: case.op("Mul", x, other),
    )


@step()
def change_precision(graph: Graph, x: Value, earlier: list[Value]) -> Value:
    other = np.dtype(np.float16) if graph.dtype == FLOAT32 else FLOAT32
    inside = graph.op("Abs", graph.cast(graph.op("Tanh", x), other))
    return graph.cast(inside, graph.dtype)
