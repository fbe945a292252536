"""The steps of RNN, GRU and LSTM, for one direction and a few sequences in each task."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...emit import INT, Function, Pointer, Value
from ..formulas import FORMULAS
from ..tasks import Task, unravel
from .filters import Strip, Strips, call_strips

# The arrays. PROJECTED is [step, sequence, direction, gate, channel], and has the biases that it can take.
RESULT, LAST, LAST_MEMORY, PROJECTED, PANELS, BIAS, FIRST, FIRST_MEMORY = range(8)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class Recurrence(NamedTuple):
    """Parameters, which `Strips` follow. The panels are [direction, gate, panel, channel, column]."""

    steps: Any
    batch: Any
    hidden: Any
    directions: Any
    first_is_reversed: Any
    has_first: Any
    has_first_memory: Any


def recur(code: Function, op_type: str, resets_first: bool) -> None:
    """`resets_first` is a GRU's linear_before_reset=0. Otherwise `BIAS` is its last gate's recurrent one."""
    task, gates = Task(code), GATES[op_type]
    p, strips = task.read(Recurrence), task.read(Strips)
    part, way = unravel(task.index, p.directions)
    top = part * strips.height
    rows, padded = (
        (p.batch - top).at_most(strips.height),
        (p.hidden + strips.width - 1) // strips.width * strips.width,
    )
    own, pitch = (way * p.batch + top) * p.hidden, gates * padded
    state, memory = task.array(LAST) + own, task.array(LAST_MEMORY) + own
    sums, entries = task.scratch, code.stack(INT, 16)
    sigmoid, tanh = FORMULAS["Sigmoid"], FORMULAS["Tanh"]

    beginnings = [(state, FIRST, p.has_first), (memory, FIRST_MEMORY, p.has_first_memory)]
    for target, source, is_given in beginnings[: 1 + (op_type == "LSTM")]:
        for offset, mask in code.vectors(rows * p.hidden):
            present = code.first_lanes((rows * p.hidden - offset) * is_given)
            (target + offset).store((task.array(source) + (own + offset)).load(code.lanes, present), mask)

    def multiply(source: Pointer, source_row: Value, first_gate: int, end_gate: int) -> None:
        for row in code.range(0, rows):
            entries[row] = (source + row * source_row).as_integer()
        for column in code.range(first_gate * padded, end_gate * padded, strips.width):
            columns = (p.hidden - column % padded).at_most(strips.width)
            panel = task.array(PANELS) + (way * pitch + column) * p.hidden
            target = (sums + column).as_integer()
            call_strips(
                strips, Strip(target, pitch, rows, columns, entries.as_integer(), 0, 1, 0, p.hidden, panel, 0)
            )

    for count in code.range(0, p.steps):
        step = (way + p.first_is_reversed).differs(0).select(p.steps - 1 - count, count)
        for is_last_phase in (False, True)[not resets_first :]:
            if resets_first and is_last_phase:
                multiply(sums + padded, pitch, 2, 3)
            else:
                multiply(state, p.hidden, 0, gates - resets_first)
            for row in code.range(0, rows):
                projected = (
                    task.array(PROJECTED)
                    + ((step * p.batch + top + row) * p.directions + way) * gates * p.hidden
                )
                for offset, mask in code.vectors(p.hidden):
                    place, cell = sums + (row * pitch + offset), row * p.hidden + offset
                    given = [
                        (projected + (gate * p.hidden + offset)).load(code.lanes, mask)
                        for gate in range(gates)
                    ]
                    carried = [(place + gate * padded).load(code.lanes, mask) for gate in range(gates)]
                    totals = [x + h for x, h in zip(given, carried, strict=True)]
                    before = (state + cell).load(code.lanes, mask)
                    if not is_last_phase:
                        (place + padded).store(sigmoid(totals[1]) * before, mask)
                        continue
                    if op_type == "LSTM":
                        kept = sigmoid(totals[2]) * (memory + cell).load(code.lanes, mask)
                        (memory + cell).store(now := kept + sigmoid(totals[0]) * tanh(totals[3]), mask)
                        after = sigmoid(totals[1]) * tanh(now)
                    elif op_type == "GRU":
                        if not resets_first:
                            bias = (task.array(BIAS) + (way * p.hidden + offset)).load(code.lanes, mask)
                            totals[2] = given[2] + sigmoid(totals[1]) * (carried[2] + bias)
                        update = sigmoid(totals[0])
                        after = (1 - update) * tanh(totals[2]) + update * before
                    else:
                        after = tanh(totals[0])
                    (state + cell).store(after, mask)
                    (task.array(RESULT) + (step * p.directions * p.batch * p.hidden + own + cell)).store(
                        after, mask
                    )
