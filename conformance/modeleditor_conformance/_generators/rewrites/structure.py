"""What a simplifier must keep while nodes go: outputs, defaults, scopes and types."""

from __future__ import annotations

import numpy as np

from ..arrays import FINITE
from ..graphs.graph import Graph, Value, dims, rewrite
from ..types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, is_float
from .sized import open_input, size_of, small_shape


@rewrite("aliased-outputs", since=12)
def aliased_outputs(graph: Graph) -> None:
    """Outputs that turn out to be an input, a weight or each other keep their names. Dead nodes go."""
    case, shape = graph.case, small_shape(graph)
    values = [graph.input(shape), case.constant(case.weights(shape, graph.dtype))]
    if case.one_in(3):
        graph.input(shape)  # that nothing reads
    for _ in range(case.between(2, 5)):
        x, form = case.pick(values), case.below(6)
        if form == 4:
            result, mask = graph.op("Dropout", x, graph.number(0.5), case.constant(False), outputs=2)
            graph.mark_used(*([mask] if case.flag() else []))
        elif form == 5:
            result = graph.op("Neg", graph.op("Neg", x))
        else:
            result = graph.op(case.pick(("Identity", "Relu", "Abs")), x)
        values.append(result)
    case.output(values[-1])
    for value in values[2:-1]:
        if case.flag():
            case.output(value)
    graph.mark_used(*values)


@rewrite("twins", since=12, types=(FLOAT32,))
def twins(graph: Graph) -> None:
    """Equal bytes are not equal weights, and equal inputs do not make equal nodes."""
    case, miss = graph.case, int(bool(graph.near_miss("differs")))
    x, table = graph.input((4, 4)), case.weights((4,), FLOAT32)
    long = np.ones((case.pick((300, 5000)), 4), FLOAT32)

    def one_element(twin: int) -> Value:
        changed = long.copy()
        changed[len(long) // 2 + 1, 1] += twin
        return graph.op("MatMul", case.constant(changed), x)

    def branches(twin: int) -> Value:
        bodies = [lambda: case.op("Neg", x), lambda: case.op("Abs", x)][:: 1 - 2 * twin]
        return graph.op("If", switch, then_branch=bodies[0], else_branch=bodies[1])

    switch = case.fed(np.asarray(case.flag()))
    variants = (
        lambda twin: graph.op("Add", x, case.constant(table.reshape(((1, 4), (4, 1))[twin]))),
        lambda twin: graph.op("Add", x, case.feed(table + twin, FLOAT32, (4,), table)),
        lambda twin: graph.op("Split", x, axis=0, split=[[2, 2], [1, 1, 2]][twin], outputs=2 + twin),
        lambda twin: graph.op(
            "MaxPool", graph.op("Unsqueeze", x, axes=[0]), kernel_shape=[2], outputs=1 + twin
        ),
        lambda twin: graph.op(
            "ConstantOfShape", graph.op("Shape", x), value=np.zeros(1, (FLOAT32, INT32)[twin])
        ),
        lambda twin: graph.op(
            "Gather", case.constant(table.view((FLOAT32, INT32)[twin])), graph.op("ArgMax", x)
        ),
        one_element,
        branches,
    )
    make = case.pick(variants)
    make(0)
    make(miss)


@rewrite("default", types=(FLOAT32,))
def default(graph: Graph) -> None:
    """An initializer that is also an input is no constant, whatever its default would allow."""
    case = graph.case
    x = graph.input((2, 3))

    def overridden(content: object, stored: object, dtype: np.dtype = INT64) -> Value:
        array = np.asarray(content, dtype)
        return case.feed(array, dtype, array.shape, np.asarray(stored, dtype))

    branches = {"then_branch": lambda: case.op("Neg", x), "else_branch": lambda: case.op("Abs", x)}
    uses = (
        lambda: graph.op("Mul", x, overridden(3, 1, FLOAT32)),
        lambda: graph.op("Add", x, graph.op("Neg", overridden([1, 2, 3], [0, 0, 0], FLOAT32))),
        lambda: graph.op("If", overridden(False, True, BOOL), **branches),
        lambda: graph.op("Gather", x, overridden([1, 0], [0, 1])),
        lambda: graph.op("Where", overridden([False], [True], BOOL), x, graph.number(2)),
        lambda: graph.op(
            "Add",
            x,
            graph.cast(
                graph.op("Size", case.feed(np.ones(4, FLOAT32), FLOAT32, ["count"], np.ones(2, FLOAT32))),
                FLOAT32,
            ),
        ),
    )
    graph.op("Relu", case.pick(uses)())


@rewrite("branch", since=13)
def branch(graph: Graph) -> None:
    """An If whose condition is known, or only looks it, with bodies that capture and hand on outer values."""
    case = graph.case
    x = open_input(graph, small_shape(graph, 1, 3))
    captured = [x.value, graph.op("Identity", x.value), graph.op("Neg", x.value)]
    graph.mark_used(*captured)

    def condition() -> Value:
        form = case.below(4)
        if form < 2:
            return (case.fed if form else case.constant)(np.asarray(case.flag()))
        size = size_of(graph, x, case.below(x.rank)) if form == 2 else case.op("Size", x.value)
        graph.mark_used(size)
        return case.op(case.pick(("Equal", "Greater")), size, case.constant(case.pick((1, 0, 2))))

    def body(depth: int) -> list[Value]:
        form, outer = case.below(5 if depth < 2 else 4), case.pick(captured)
        if form == 4:
            return list(choice(depth + 1))
        if form == 3:
            result = case.op("Add", outer, case.op("Mul", graph.number(case.pick((2, 3))), graph.number(0.5)))
        else:
            result = case.op(("Identity", "Neg", "Abs")[form], outer)
        return [result, case.op("Identity", result if case.flag() else case.pick(captured))]

    def choice(depth: int) -> tuple[Value, ...]:
        results = len(graph.results)
        test = condition()
        graph.mark_used(*graph.results[results:])
        if depth:  # Values of a body cannot be outputs of the model.
            del graph.results[results:]
        return tuple(
            case.op("If", test, then_branch=lambda: body(depth), else_branch=lambda: body(depth), outputs=2)
        )

    for _ in range(case.between(1, 2)):
        first, second = choice(0)
        captured.append(first)
        case.output(second if case.flag() else case.op("Sub", first, second), x.rank)


@rewrite("loop-body", since=13, types=(FLOAT32,))
def loop_body(graph: Graph) -> None:
    """A carried value starts as a constant and with one shape, and keeps neither."""
    case = graph.case
    x = graph.input((case.between(1, 3),))
    outer = graph.op("Identity", graph.op("Mul", x, graph.number(1)))
    graph.mark_used(outer)
    grows = case.flag()

    def body(index: Value, going: Value, state: Value) -> list[Value]:
        twin = case.op("Mul", x, case.constant(1, FLOAT32))
        if grows:
            state = case.op("Concat", state, case.op("Add", outer, twin), axis=0)
        else:
            state = case.op("Add", case.op("Mul", state, outer), twin)
        seen = case.op("Shape", state) if case.flag() else case.op("Identity", case.op("Shape", outer))
        return [case.op("Identity", going), state, seen]

    start = case.constant(np.full(dims(x), case.pick((0, 1)), FLOAT32))
    last, seen = case.op(
        "Loop", case.constant(case.between(1, 3)), case.constant(True), start, body=body, outputs=2
    )
    case.output(case.op("Shape", last) if case.flag() else last, 1)
    case.output(seen, 2)


_CAST_TYPES = (
    FLOAT32,
    INT32,
    INT64,
    FLOAT16,
    FLOAT64,
    BOOL,
    UINT8,
    INT8,
    *map(np.dtype, ("uint32", "int16", "uint64")),
)


@rewrite("cast-chain", since=13, types=_CAST_TYPES)
def cast_chain(graph: Graph) -> None:
    """A type in the middle may round, wrap, lose a sign or make a truth value, also across a move."""
    case = graph.case
    route = [graph.dtype, *(case.pick(_CAST_TYPES) for _ in range(case.between(1, 2)))]
    route.append(graph.dtype if case.flag() else case.pick(_CAST_TYPES))
    floats_from = next((index for index, dtype in enumerate(route) if is_float(dtype)), len(route))
    # A float must be in range for every integer type after it.
    limits = [np.iinfo(dtype) for dtype in route[floats_from:] if dtype.kind in "iu"]
    low, high = None, None
    if limits:
        high = min(60000 if FLOAT16 in route else 2**30, *(limit.max - 1 for limit in limits))
        low = 0 if any(dtype.kind == "u" for dtype in route) else -high
    x = case.fed(case.array((case.between(2, 9),), graph.dtype, FINITE, low=low, high=high))
    for dtype in route[1:]:
        if case.opset >= 15 and case.one_in(4):
            x = graph.op("CastLike", x, case.fed(np.zeros((), dtype)))
        else:
            x = graph.cast(x, dtype)
        if case.one_in(5):
            x = graph.op("Unsqueeze", x, axes=[0])


@rewrite("selection", since=13)
def selection(graph: Graph) -> None:
    """A known condition or a neutral operand still broadcasts, and NaN is unequal to itself."""
    case = graph.case
    whole = small_shape(graph, 1, 3, empty=True)
    a, b = (
        open_input(graph, case.broadcastable(whole), ("small", "normal", "nan", "infinite")).value
        for _ in range(2)
    )
    known = case.constant(np.full(case.broadcastable(whole), case.flag()))
    tests = (
        lambda: known,
        lambda: graph.either_order(case.pick(("And", "Or", "Xor")), graph.op("Less", a, b), known),
        lambda: graph.op("Not", graph.op(case.pick(("Equal", "GreaterOrEqual")), a, case.pick((a, b)))),
        lambda: graph.op("IsNaN", a),
        lambda: graph.cast(graph.op("Sub", a, a), BOOL),
    )
    zero = graph.number(0, case.broadcastable(whole))
    graph.op("Where", case.pick(tests)(), case.pick((a, b, zero)), case.pick((b, a)))
