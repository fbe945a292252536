"""Patterns that optimisers simplify, fold or merge whatever the network."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import ANY, FINITE
from ..choices import replaced
from ..types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, code, is_float
from .graph import Graph, Value, dims, fusion


@fusion("elementwise-chain")
def elementwise_chain(graph: Graph) -> None:
    case = graph.case
    shape = case.shape()
    values = [graph.input(case.broadcastable(shape))]
    for _ in range(case.pick((2, 2, 3, 3, 4, 6, 10))):
        form = case.below(5)
        with case.details():
            if form == 0:
                values.append(graph.activation(values[-1]))
                continue
            if form == 1:
                other = case.pick(values)
            elif form == 2:
                other = graph.number(case.pick((2, -0.5, 3)))
            else:
                other = case.weights(case.broadcastable(shape), graph.dtype)
            values.append(
                graph.either_order(case.pick(("Add", "Mul", "Sub", "Max", "Min")), values[-1], other)
            )


@fusion("many-operands")
def many_operands(graph: Graph) -> None:
    """A chain that, as one kernel, would read more buffers than a shader may bind."""
    case, shape = graph.case, graph.case.shape(1, 3, budget=100)
    total = graph.input(shape)
    for _ in range(case.pick((1, 7, 8, 9, 12, 17))):
        with case.details():
            total = graph.op(case.pick(("Add", "Sub", "Max")), total, graph.input(case.broadcastable(shape)))


@fusion("integer-chain", since=14, types=(INT32, INT64))
def integer_chain(graph: Graph) -> None:
    """Rules of real algebra that truncating division and 64-bit values break."""
    case = graph.case
    reach = 2 ** (8 * graph.dtype.itemsize - 11)
    x = case.fed(case.array(case.shape(1), graph.dtype, low=-reach, high=reach))
    for _ in range(case.between(2, 3)):
        kind = case.pick(("Div", "Mul", "Add", "Mod", "Sub", "Max"))
        x = graph.op(kind, x, graph.number(case.pick((3, 2, -2, 7, 1))))


@fusion("neutral-element")
def neutral_element(graph: Graph) -> None:
    """x + 0, x * 1 and the like may go, unless they broadcast, or the operator is not symmetric."""
    case, miss = graph.case, graph.near_miss("broadcasts", "swapped", "nearly", "absorbing")
    x = graph.op("Neg", graph.input(case.shape(0, 4), ANY))
    kind, neutral = case.pick((("Add", 0), ("Mul", 1), ("Sub", 0), ("Div", 1), ("Pow", 1)))
    kind, value = ("Mul", 0.0) if miss == "absorbing" else (kind, neutral + 2**-9 * (miss == "nearly"))
    constant = graph.number(value, (case.between(1, 2), *[1] * len(dims(x))) if miss == "broadcasts" else ())
    y = graph.op(kind, constant, x) if miss == "swapped" else graph.op(kind, x, constant)
    if case.flag():
        graph.op("Abs", y)


@fusion("no-op")
def no_op(graph: Graph) -> None:
    """Nodes that change nothing, or only just do, also straight from an input or into an output."""
    case, miss = graph.case, int(bool(graph.near_miss("changes")))
    x = graph.input(case.shape(1, 4, empty=False, budget=200))
    x = graph.op("Neg", x) if case.flag() else x
    for _ in range(case.between(1, 3)):
        rank, sign = len(dims(x)), -1 if miss else 1
        steps: list[tuple[str, dict[str, Any]]] = [
            ("Identity", {}),
            ("Dropout", {}),
            ("Cast", {"to": code(graph.dtype)}),
            ("Reshape", {"shape": [0] * rank + [1] * miss}),
            ("Expand", {"shape": [1] * (rank + miss)}),
            ("Slice", {"starts": [-miss], "ends": [2**62 * sign], "axes": [0], "steps": [sign]}),
            ("Slice", {"starts": [0], "ends": [2**63 - 1], "axes": [-1], "steps": [1 + miss]}),
            ("Pad", {"pads": [0] * (2 * rank - 1) + [miss]}),
            ("Tile", {"repeats": [1] * (rank - 1) + [1 + miss]}),
            ("Transpose", {"perm": list(range(rank))[::sign]}),
            ("Concat", {"axis": 0}),
            ("Sum", {}),
        ]
        op_type, named = case.pick(steps)
        x = graph.op(op_type, x, **named)
    if case.flag():
        graph.op("Abs", x)


@fusion("cast-pair", types=(FLOAT32, FLOAT32, FLOAT16, INT32, INT64, FLOAT64))
def cast_pair(graph: Graph) -> None:
    """Two casts are one only if the type between them loses nothing."""
    case = graph.case
    between = [
        case.pick((FLOAT16, INT32, FLOAT32, BOOL, INT64, UINT8, INT8, FLOAT64))
        for _ in range(case.pick((1, 1, 2)))
    ]
    route = [graph.dtype, *between, graph.dtype if not case.one_in(3) else FLOAT32]
    # A float must be in range for every integer type after it.
    floats_from = next((index for index, dtype in enumerate(route) if is_float(dtype)), len(route))
    bounded = any(dtype.kind in "iu" for dtype in route[floats_from:])
    low, high = (0 if UINT8 in route else -120, 120) if bounded else (None, None)
    if bounded and FLOAT16 not in route and all(dtype.itemsize >= 4 for dtype in route):
        low, high = -(2**30), 2**30
    x = case.fed(case.array(case.shape(1, 3), graph.dtype, FINITE, low=low, high=high))
    for dtype in route[1:]:
        x = graph.cast(x, dtype)
    if case.flag():
        graph.op("Abs", x)


@fusion("transposes")
def transposes(graph: Graph) -> None:
    """Transposes are pushed through whatever lies between them, which must renumber its axes."""
    case = graph.case
    x = graph.input(case.shape(2, 5, empty=False, budget=400))
    rank, order = len(dims(x)), case.permutation(len(dims(x)))[::-1]
    y, axis = graph.op("Transpose", x, perm=order), case.axis(rank)
    between = (
        lambda: y,
        lambda: graph.activation(y),
        lambda: graph.op("Add", y, graph.weight(*case.broadcastable(dims(y)))),
        lambda: graph.op("Mul", y, graph.op("Transpose", graph.input(dims(x)), perm=order)),
        lambda: graph.op("Softmax", y, axis=axis),
        lambda: graph.op("ReduceSum", y, axes=[axis]),
        lambda: graph.op("ReduceMax", y, axes=[axis], keepdims=0),
        lambda: graph.op("ArgMax", y, axis=axis),
        lambda: graph.op("Concat", y, y, axis=axis),
        lambda: graph.op("Pad", y, [case.below(2) for _ in range(2 * rank)]),
        lambda: graph.op("Slice", y, [0], [2**31], [axis], [2]),
        lambda: graph.op("Unsqueeze", y, axes=[axis]),
        lambda: graph.op("Tile", y, [1 + (index == axis % rank) for index in range(rank)]),
        lambda: graph.op("Gather", y, case.constant(case.pick((0, [0, -1]))), axis=axis),
        lambda: graph.op("Reshape", y, [0, -1]),
    )
    result = case.pick(between)()
    undoes = len(dims(result)) == rank and not graph.near_miss("other-order")
    graph.op(
        "Transpose",
        result,
        perm=np.argsort(order).tolist() if undoes else case.permutation(len(dims(result))),
    )


@fusion("reshapes")
def reshapes(graph: Graph) -> None:
    """A chain of reshapes is its last one, unless a 0 in it copies a size that an earlier one made."""
    case = graph.case
    x = graph.input(case.shape(1, 4, empty=False, budget=200))
    for _ in range(case.between(2, 4)):
        shape, form = dims(x), case.below(5)
        if form == 0:
            x = graph.op("Reshape", x, [0] * case.below(len(shape)) + [-1])
        elif form == 1:
            x = graph.op("Reshape", x, [-1, shape[0]])
        elif form == 2 and 1 in shape and len(shape) > 1:
            x = graph.op("Squeeze", x, axes=[shape.index(1)])
        elif form == 3:
            x = graph.op("Flatten", x, axis=case.below(len(shape) + 1))
        else:
            x = graph.op("Unsqueeze", x, axes=[case.axis(len(shape) + 1)])
    graph.op("Softmax", x, axis=-1)


@fusion("slices")
def slices(graph: Graph) -> None:
    """Slices or gathers that tile an axis become a Split; a slice of a slice or of a Concat becomes one."""
    case, miss = graph.case, int(bool(graph.near_miss("overlap")))
    shape = case.shape(1, 4, empty=False, budget=100)
    axis = case.axis(len(shape))
    x = graph.input(replaced(shape, axis, 6))
    form = case.below(5)
    if form == 0:
        parts = [graph.op("Slice", x, [start], [start + 2 + miss], [axis]) for start in (0, 2, 4)]
    elif form == 1:
        x = graph.op("Slice", x, [1], [4], [axis])
        parts = [graph.op("Gather", x, case.constant(index), axis=axis) for index in (0, 1 - miss, -1)]
    elif form == 2:
        x = graph.op(
            "Slice",
            x,
            *case.pick((([1], [6], [axis], [1]), ([0], [6], [axis], [2]), ([-1], [0], [axis], [-1]))),
        )
        parts = [graph.op("Slice", x, [1], [-1 + 9 * miss], [axis], [case.between(1, 2)])]
    else:
        pieces = graph.op("Split", x, split=[2, 4], axis=axis, outputs=2)
        parts = [graph.op("Concat", *pieces[:: 1 - 2 * miss], axis=axis)]
        if form == 4:
            parts = list(graph.op("Split", parts[0], split=[2 + miss, 4 - miss], axis=axis, outputs=2))
    for part in parts:
        graph.op("Neg", part)


@fusion("clips")
def clips(graph: Graph) -> None:
    """Relu, Clip, Min and Max in a row become one Clip, also where their ranges do not overlap."""
    case, x = graph.case, graph.input(graph.case.shape(1, 3))
    for _ in range(case.between(2, 3)):
        kind, low = case.pick(("Relu", "Clip", "Clip", "Max", "Min")), case.pick((-1, 0, 1, -3, 2.5))
        if kind == "Clip":
            x = graph.op(
                kind, x, *(None if case.one_in(4) else graph.number(end) for end in (low, low + 1.5))
            )
        else:
            x = graph.op(kind, x, None if kind == "Relu" else graph.number(low))


@fusion("logic")
def logic(graph: Graph) -> None:
    """Not(a < b) is not a >= b where either is NaN."""
    case, shapes = graph.case, graph.case.broadcast_shapes(2, budget=200)
    a, b = (graph.input(shape, ("small", "ties", "small", "nan")) for shape in shapes)
    condition = graph.op(case.pick(("Less", "Greater", "Equal")), a, b)
    for _ in range(case.between(1, 2)):
        kind = case.pick(("Not", "Not", "And", "Or", "Xor"))
        condition = graph.op(
            kind, condition, None if kind == "Not" else case.array(case.broadcastable(dims(a)), BOOL)
        )
    if not case.one_in(4):
        graph.op("Where", condition, a, b)


@fusion("rounding", types=(FLOAT32, FLOAT32, FLOAT32, FLOAT16))
def rounding(graph: Graph) -> None:
    """Exact quotients, roots and ties before a jump. A reciprocal or a fast root lands on the wrong side."""
    case, form = graph.case, graph.case.below(3)
    case.features.add("jump")
    whole = case.integers(case.shape(1, 3, budget=200), 0 if form == 1 else -40, 40)
    divisor = case.pick((3, 7, 10, 41, 49))
    if form == 1:
        x = graph.op("Sqrt", case.fed((whole * whole).astype(graph.dtype)))
    else:
        numerator = case.fed(((whole + 0.5 * (form == 2)) * divisor).astype(graph.dtype))
        x = graph.op("Div", numerator, graph.parameter(np.asarray(divisor, graph.dtype)))
    kind = case.pick(("Floor", "Ceil", "Round", "Cast", "Gather"))
    y = graph.cast(x, INT64) if kind in ("Cast", "Gather") else graph.op(kind, x)
    if kind == "Gather":
        graph.op("Gather", graph.weight(43), y)


@fusion("constant-subgraph")
def constant_subgraph(graph: Graph) -> None:
    case = graph.case
    shape = case.shape(1, 3, empty=False, budget=200)
    content = case.weights(shape, graph.dtype)
    overridden = graph.near_miss("overridden")
    source = constant = (
        case.feed(content, graph.dtype, shape, np.zeros_like(content))
        if overridden
        else case.constant(content)
    )
    for _ in range(case.between(1, 3)):
        steps = (
            lambda c: graph.activation(c),
            lambda c: graph.op("Mul", c, graph.number(1.5)),
            lambda c: graph.op("Transpose", c),
            lambda c: graph.op("ReduceSum", c, axes=[0]),
            lambda c: graph.op("Concat", c, c, axis=-1),
            lambda c: graph.op(
                "Add", c, graph.op("ConstantOfShape", graph.op("Shape", c), value=np.ones(1, graph.dtype))
            ),
        )
        constant = case.pick(steps)(constant)
    graph.either_order(case.pick(("Add", "Mul", "Sub")), graph.input(dims(constant)), constant)
    if case.one_in(3):  # the original must outlive its folded copy
        graph.op("Add", graph.input(shape), source)


@fusion("common-subexpression")
def common_subexpression(graph: Graph) -> None:
    """Equal nodes are merged, unless an attribute, a constant or the operands' order differs."""
    case, miss = graph.case, int(bool(graph.near_miss("differs")))
    x, other = (graph.input(shape) for shape in [case.shape(2, 3, empty=False, budget=200)] * 2)
    table = case.weights(dims(x), graph.dtype)
    changed = table.copy()
    changed.flat[table.size // 2] += miss
    variants = (
        lambda twin: graph.op("Sub", *(x, other)[:: 1 - 2 * twin]),
        lambda twin: graph.op("Elu", x, alpha=(1.0, 1.001)[twin]),
        lambda twin: graph.op("Softmax", x, axis=-1 - twin),
        lambda twin: graph.op("Mul", x, case.constant((table, changed)[twin])),
        lambda twin: graph.op("Add", x, case.constant(np.ones((1,) * (1 + 3 * twin), graph.dtype))),
        lambda twin: graph.op("Clip", x, *(graph.number(0.5), None)[:: 1 - 2 * twin]),
        lambda twin: graph.op("CumSum", x, case.constant(0), reverse=twin or None),
        lambda twin: graph.op("Div", graph.op("Exp", graph.op("Tanh", x)), graph.number((0.0, -0.0)[twin])),
    )
    make, follow = case.pick(variants), case.flag()
    for twin in (0, miss):
        result = make(twin)
        if follow:
            graph.op("Tanh", result)


@fusion("function", since=17)
def function(graph: Graph) -> None:
    """Model-local functions are inlined. Each call must keep its own values and constants."""
    case, operators = graph.case, graph.case.model.op

    @case.model.function
    def leaky(x: Value, *, alpha: float) -> Value:
        return operators.LeakyRelu(x, alpha=alpha)

    @case.model.function
    def block(x: Value, y: Value) -> tuple[Value, Value]:
        return operators.Sub(leaky(x, alpha=0.5), y), operators.Mul(y, 3)

    x = graph.input(case.shape(1, 3, budget=200))
    for _ in range(case.between(1, 3)):
        if case.flag():
            x = leaky(x, alpha=case.pick((0.25, 2.0)))
        else:
            x = graph.op("Add", *block(x, graph.weight(*dims(x)) if case.flag() else x))
            graph.mark_used(x)
    graph.op("Neg", x)


@fusion("shape-arithmetic")
def shape_arithmetic(graph: Graph) -> None:
    """Sizes that are read, computed with and used as shapes or bounds. None may outlive its run."""
    case = graph.case
    x = graph.input(case.shape(2, 4, empty=False, budget=200))
    rank, shape = len(dims(x)), graph.op("Shape", x)
    axis = case.below(rank)
    size: Value = graph.op("Gather", shape, case.constant([axis]))
    form = case.below(5)
    if form == 0:
        target = graph.op("Concat", *(size, [-1])[:: case.pick((1, -1))], axis=0)
        result, rank = graph.op("Reshape", x, target), 2
    elif form == 1:
        result = graph.op("Slice", x, [0], graph.op("Div", graph.op("Add", size, [1]), [2]), [axis])
    elif form == 2:
        result = graph.op("Add", x, graph.op("ConstantOfShape", shape, value=np.ones(1, graph.dtype)))
    elif form == 3:
        result = graph.op("Expand", graph.op("ReduceMax", x, axes=[axis]), shape)
    else:
        last = graph.op("Gather", shape, case.constant(-1))
        positions = graph.op("Range", case.constant(0), last, case.constant(1))
        result = graph.op("Mul", x, graph.cast(positions, graph.dtype))
    graph.declare_rank(result, rank)
