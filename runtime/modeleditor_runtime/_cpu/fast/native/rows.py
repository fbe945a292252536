"""Softmax and normalisation of contiguous rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..emit import DOUBLE, FLOAT, Function, Pointer, Value, Variable
from .formulas import exp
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
