"""If, Loop and Scan, with bodies that read values of the enclosing graph."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..draft import Draft
from ..registry import generator
from ..types import FLOAT16, FLOAT32, INT32, INT64, code
from .graph import Value

_TYPES = (FLOAT32, INT32, INT64, FLOAT16)


def _work(case: Draft, x: Value, other: Value) -> Value:
    """A little arithmetic that keeps the shape of `x`, and stays small over a few iterations."""
    result = case.op(case.pick(("Add", "Sub", "Mul")), x, other)
    return case.op(case.pick(("Neg", "Abs")), result) if case.flag() else result


def _small(case: Draft, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return case.array(shape, dtype, ("small", "ties", "normal"), low=-3, high=3)


def _outer_value(case: Draft, shape: tuple[int, ...], dtype: np.dtype) -> Value:
    """An input, an initializer or a node's result, for a body to capture."""
    content, form = _small(case, case.broadcastable(shape), dtype), case.below(3)
    return case.constant(content) if form == 1 else case.op("Neg", content) if form else case.fed(content)


@generator("If")
def if_(case: Draft) -> None:
    dtype, shape = case.type_among(_TYPES), case.shape(1, 4, budget=200)
    x, other = case.fed(_small(case, shape, dtype)), _outer_value(case, shape, dtype)
    condition, count = np.full(case.pick(((), (), (1,))), not case.flag()), case.between(1, 2)

    def branch() -> list[Value]:
        form = case.below(6)
        if form == 3:
            inner = functools.partial(_work, case, x, other)
            first = case.op("If", case.fed(np.asarray(case.flag())), then_branch=inner, else_branch=inner)
        elif form == 4 and case.version >= 11:  # the branches' shapes may differ
            first = case.op("Concat", x, x, axis=0)
        else:
            first = case.op("Identity", x) if form == 5 else _work(case, x, other)
        return [first, *(_work(case, x, x) for _ in range(count - 1))]

    # A constant condition makes optimisers inline the branch.
    given = case.constant(condition) if case.one_in(4) else case.fed(condition)
    form = case.below(8)
    if form == 6 and case.version >= 13:
        sequence = functools.partial(case.op, "SequenceConstruct", x)
        case.emit(given, then_branch=sequence, else_branch=lambda: sequence(_work(case, x, other)))
    elif form == 7 and case.version >= 11:  # Even the ranks may differ, but a graph's output needs one.
        branches = [lambda: _work(case, x, other), lambda: case.op("Unsqueeze", x, axes=[0])]
        first = case.below(2)
        result = case.op("If", given, then_branch=branches[first], else_branch=branches[1 - first])
        case.output(case.op("Cast", case.op("Shape", result), to=code(FLOAT32)), 1)
        case.output(case.op("Reshape", result, case.constant([-1])), 1)
    else:
        case.emit(given, then_branch=branch, else_branch=branch, outputs=count, rank=len(shape))


@generator("Loop")
def loop(case: Draft) -> None:
    dtype, shape = case.type_among(_TYPES), case.shape(1, 3, budget=100)
    start, other = _small(case, shape, dtype), _outer_value(case, shape, dtype)
    form = case.pick(("counted", "counted", "conditional", "both"))
    collects, grows, swaps = case.flag(), case.version >= 11 and case.one_in(5), case.one_in(3)
    trips = case.pick((1, 2, 3, 5, 0))

    def body(index: Value, going: Value, state: Value, *spare: Value) -> list[Value]:
        if form != "counted":
            position = case.op("Cast", index, to=code(FLOAT32))  # opset 7 compares only floats
            going = case.op("Less", position, case.constant(case.between(0, 3), FLOAT32))
        counter = case.op("Cast", index, to=code(dtype))
        if grows:
            new = case.op("Concat", case.op("Add", state, counter), case.constant(start), axis=0)
        else:
            new = _work(case, case.op("Add", state, counter), other)
        states = [*spare, new] if swaps else [new]
        return [going, *states, *([case.op("Mul", other, counter) if grows else new] if collects else [])]

    states = [case.fed(start), *([_small(case, shape, dtype)] if swaps else [])]
    going = None if form == "counted" and case.flag() else np.asarray(not case.one_in(5))
    if (trips == 0 and form != "conditional") or (going is not None and not going):
        case.features.add("no-iteration")
    results = case.op(
        "Loop",
        None if form == "conditional" else np.asarray(trips),
        going,
        *states,
        body=body,
        outputs=len(states) + collects,
    )
    for position, result in enumerate(results if isinstance(results, tuple) else [results]):
        collected = position == len(states)
        case.output(result, len(other.shape if collected and grows else shape) + collected)


@generator("Scan")
def scan(case: Draft) -> None:
    dtype, shape, length = case.type_among(_TYPES), case.shape(0, 2, empty=False, budget=30), case.size(5)
    if case.one_in(10):
        case.features.add("no-iteration")
        length = 0
    other, scanned, stateful = _outer_value(case, shape, dtype), case.between(1, 2), not case.one_in(5)
    axes = [0] * (scanned + 1)
    batch = (case.size(3),) if case.version == 8 else ()
    if batch:
        case.attribute("directions", [case.below(2) for _ in range(scanned)])
    if not batch and case.flag():
        axes = [case.axis(len(shape) + 1, negative=case.version >= 11) for _ in axes]
        case.attributes |= {"scan_input_axes": axes[1:], "scan_output_axes": axes[:1]}
    if not batch and case.flag():
        case.attributes["scan_input_directions"] = [case.below(2) for _ in range(scanned)]
        case.attributes["scan_output_directions"] = [case.below(2)]

    def body(*values: Value) -> list[Any]:
        total = values[0]
        for value in values[1:]:
            total = case.op("Sub", total, value)
        return [*([total] if stateful else []), _work(case, total, other)]

    def with_length(axis: int) -> tuple[int, ...]:
        position = axis % (len(shape) + 1)
        return (*batch, *shape[:position], length, *shape[position:])

    states = [_small(case, batch + shape, dtype)] if stateful else []
    lengths = [None] if batch else []  # shorter sequences would leave their outputs' ends undefined
    inputs = [case.fed(_small(case, with_length(axis), dtype)) for axis in axes[1:]]
    case.emit(*lengths, *states, *inputs, body=body, num_scan_inputs=scanned, outputs=1 + stateful)
