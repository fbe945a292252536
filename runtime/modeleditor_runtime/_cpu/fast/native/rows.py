"""Softmax, normalisation and the range of contiguous rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from onnx import TensorProto

from ..emit import BOOL, BYTE, DOUBLE, FLOAT, Function, Pointer, Value, Variable
from .elements import encoded
from .formulas import FORMULAS, exp
from .tasks import Task


class Rows(NamedTuple):
    rows: Any
    length: Any
    row_block: Any


class Visible(NamedTuple):
    """Row `r` sees the last `window` of the first `r % period + reach` columns."""

    period: Any
    reach: Any
    window: Any


class Statistics(NamedTuple):
    epsilon: Any  # the bits of a float64
    channels: Any  # for parameters that go by row


def _own_rows(code: Function, task: Task, p: Rows) -> Iterator[Value]:
    return code.range(task.index * p.row_block, ((task.index + 1) * p.row_block).at_most(p.rows))


def _masked(mask: Value | None, value: Value, otherwise: float) -> Value:
    return value if mask is None else mask.select(value, otherwise)


def softmax_row(y: Pointer, x: Pointer, length: Value, zero_when_masked: bool) -> None:
    code = x.code
    peaks, sums = Variable(code.constant(-math.inf, FLOAT, code.lanes)), Variable(code.zeros(DOUBLE))
    for offset, mask in code.vectors(length):
        peaks.value = peaks.value.at_least(_masked(mask, (x + offset).load(code.lanes, mask), -math.inf))
    peak = peaks.value.reduce(Value.at_least)
    if zero_when_masked:
        peak = peak.equals(-math.inf).select(0.0, peak)
    for offset, mask in code.vectors(length):
        value = _masked(mask, exp((x + offset).load(code.lanes, mask) - peak), 0.0)
        (y + offset).store(value, mask)
        sums.value += value.to(DOUBLE)
    total = sums.value.sum()
    factor = (1 / total.equals(0).select(1.0, total)).to(FLOAT)
    for offset, mask in code.vectors(length):
        (y + offset).store((y + offset).load(code.lanes, mask) * factor, mask)


def softmax(code: Function, zero_when_masked: bool) -> None:
    """Arrays: result, input. They may be one."""
    task = Task(code)
    p, visible = task.read(Rows), task.read(Visible)
    for row in _own_rows(code, task, p):
        y, x = task.array(0) + row * p.length, task.array(1) + row * p.length
        reach = row % visible.period + visible.reach
        end = reach.at_most(p.length)
        start = (reach - visible.window).at_least(0).at_most(end)
        softmax_row(y + start, x + start, end - start, zero_when_masked)
        for hidden, count in ((y, start), (y + end, p.length - end)):
            for offset, mask in code.vectors(count):
                (hidden + offset).store(code.zeros(), mask)


def normalize(
    code: Function, centre: bool, has_skip: bool, has_bias: bool, has_shift: bool, by_row: bool
) -> None:
    """Arrays: result, input, scale, shift, skip, bias, and the sum of input, skip and bias."""
    task, lanes = Task(code), code.lanes
    p, statistics = task.read(Rows), task.read(Statistics)
    for row in _own_rows(code, task, p):
        y, x = task.array(0) + row * p.length, task.array(1) + row * p.length
        if has_skip:
            skip, added = task.array(4) + row * p.length, task.array(6) + row * p.length
            for offset, mask in code.vectors(p.length):
                value = (x + offset).load(lanes, mask) + (skip + offset).load(lanes, mask)
                (added + offset).store(
                    value + (task.array(5) + offset).load(lanes, mask) if has_bias else value, mask
                )
            x = added
        sums, squares = Variable(code.zeros(DOUBLE)), Variable(code.zeros(DOUBLE))
        if centre:
            for offset, mask in code.vectors(p.length):
                sums.value += (x + offset).load(lanes, mask).to(DOUBLE)
        mean = sums.value.sum() / p.length.to(DOUBLE)
        for offset, mask in code.vectors(p.length):
            deviation = _masked(mask, (x + offset).load(lanes, mask).to(DOUBLE) - mean, 0.0)
            squares.value = deviation.times_plus(deviation, squares.value)
        inverse = 1 / (squares.value.sum() / p.length.to(DOUBLE) + statistics.epsilon.bits_as(DOUBLE)).apply(
            "sqrt"
        )
        parameters = [
            task.array(index) + (row % statistics.channels if by_row else 0)
            for index in range(2, 3 + has_shift)
        ]
        for offset, mask in code.vectors(p.length):
            value = (((x + offset).load(lanes, mask).to(DOUBLE) - mean) * inverse).to(FLOAT)
            scale, *shift = (
                values[0] if by_row else (values + offset).load(lanes, mask) for values in parameters
            )
            (y + offset).store(value.times_plus(scale, *shift) if shift else value * scale, mask)


def extremes(code: Function) -> None:
    """The least and the largest of 0 and a block of the input, or NaN. Parameters: its size, the block's."""
    task = Task(code)
    start = task.index * task.parameters[1]
    low, high, has_nan = Variable(code.zeros()), Variable(code.zeros()), Variable(code.zeros(BOOL))
    for offset, mask in code.vectors((task.parameters[0] - start).at_most(task.parameters[1])):
        value = (task.array(1) + (start + offset)).load(code.lanes, mask)
        low.value, high.value = low.value.at_most(value), high.value.at_least(value)
        has_nan.value |= value.differs(value)
    task.array(0)[2 * task.index] = has_nan.value.select(math.nan, low.value).reduce(FORMULAS["Min"])
    task.array(0)[2 * task.index + 1] = high.value.reduce(Value.at_least)


def byte_range(code: Function) -> None:
    """DynamicQuantizeLinear's scale and zero point, from as many `extremes` as its parameter says."""
    task = Task(code)
    low, high = (Variable(code.constant(0, FLOAT)) for _ in range(2))
    for index in code.range(0, task.parameters[0]):
        low.value = FORMULAS["Min"](low.value, task.array(2)[2 * index])
        high.value = high.value.at_least(task.array(2)[2 * index + 1])
    task.array(0)[0] = scale = high.value.differs(low.value).select((high.value - low.value) / 255, 1.0)
    zero = FORMULAS["Saturate"](-low.value / scale, code.constant(0, FLOAT), TensorProto.UINT8)
    task.array(1, BYTE)[0] = encoded(zero, "uint8")
