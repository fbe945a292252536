"""Means, softmax and normalisation along the rows of [outer, row, column], in float64."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..emit import DOUBLE, FLOAT, Function, Value, Variable
from .formulas import exp
from .tasks import Task


class Columns(NamedTuple):
    """Parameters. Columns are contiguous, or if there is only one, rows are. Strides count elements."""

    units: Any  # a vector of columns each
    unit_block: Any
    rows: Any
    columns: Any
    x_outer: Any
    x_row: Any
    y_outer: Any
    y_row: Any
    epsilon: Any  # the bits of a float64


def along_rows(code: Function, operation: str) -> None:
    """Arrays: result, input, and for "normalize" each column's scale and shift."""
    task, lanes = Task(code), code.lanes
    p = task.read(Columns)
    vectors = (p.columns + (lanes - 1)) // lanes
    for unit in code.range(task.index * p.unit_block, ((task.index + 1) * p.unit_block).at_most(p.units)):
        _unit(task, p, operation, unit // vectors, unit % vectors * lanes)


def _unit(task: Task, p: Columns, operation: str, outer: Value, column: Value) -> None:
    code, lanes = outer.code, outer.code.lanes
    mask = code.first_lanes(p.columns - column)
    y, x = task.array(0) + (outer * p.y_outer + column), task.array(1) + (outer * p.x_outer + column)

    def values() -> Iterator[tuple[Value, Value]]:
        return ((row, (x + row * p.x_row).load(lanes, mask)) for row in code.range(0, p.rows))

    def average(term: Callable[[Value], Value]) -> Value:
        total = Variable(code.zeros(DOUBLE))
        for _, value in values():
            total.value += term(value.to(DOUBLE))
        return total.value / p.rows.to(DOUBLE)

    if operation == "mean of one":
        total = Variable(code.zeros(DOUBLE))
        for offset, rest in code.vectors(p.rows):
            total.value += (x + offset).load(lanes, rest).to(DOUBLE)
        y[0] = (total.value.sum() / p.rows.to(DOUBLE)).to(FLOAT)
    elif operation == "mean":
        y.store(average(lambda value: value).to(FLOAT), mask)
    elif operation == "normalize":
        mean = average(lambda value: value)
        variance = average(lambda value: (value - mean) * (value - mean))
        inverse = 1 / (variance + p.epsilon.bits_as(DOUBLE)).apply("sqrt")
        scale, shift = ((task.array(index) + column).load(lanes, mask) for index in (2, 3))
        for row, value in values():
            (y + row * p.y_row).store(
                ((value.to(DOUBLE) - mean) * inverse).to(FLOAT).times_plus(scale, shift), mask
            )
    else:
        peak, total = Variable(code.constant(-math.inf, FLOAT, lanes)), Variable(code.zeros(DOUBLE))
        for _, value in values():
            peak.value = peak.value.at_least(value)
        for row, value in values():
            (y + row * p.y_row).store(power := exp(value - peak.value), mask)
            total.value += power.to(DOUBLE)
        factor = (1 / total.value).to(FLOAT)
        for row in code.range(0, p.rows):
            (y + row * p.y_row).store((y + row * p.y_row).load(lanes, mask) * factor, mask)
