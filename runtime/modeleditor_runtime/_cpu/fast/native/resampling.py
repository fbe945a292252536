"""Gathers along the middle axis of a dense [outer, position, inner]."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..emit import INT, Function, Value, Variable
from .elements import STORED
from .tasks import Task

FILL = -1


class Resampling(NamedTuple):
    lines: Any  # of the result: each is an outer index and a position
    line_block: Any
    length: Any
    new_length: Any
    inner: Any
    taps: Any
    fill: Any  # the bits of the element that a source of FILL stands for


def resample(code: Function, dtype: str, is_narrow: bool) -> None:
    """Arrays: result, input, and as [position, tap] the sources and, for float32, their weights.

    `is_narrow` says that `inner` is 1.
    """
    task, kind, lanes = Task(code), STORED[dtype], 1 if is_narrow else code.lanes
    p = task.read(Resampling)
    first = task.index * p.line_block
    image, position = Variable(first // p.new_length * p.length), Variable(first % p.new_length)
    for line in code.range(first, (first + p.line_block).at_most(p.lines)):
        y, x = task.array(0, kind) + line * p.inner, task.array(1, kind) + image.value * p.inner
        sources = task.array(2, INT) + position.value * p.taps
        parts: Any = [(code.constant(0), None)] if is_narrow else code.vectors(p.inner)
        for offset, mask in parts:
            value: Value
            if dtype == "float32":
                total = Variable(code.constant(0, kind, lanes))
                for tap in code.range(0, p.taps):
                    weight = task.array(3)[position.value * p.taps + tap]
                    # A neighbour without weight has no say, even if it is infinite.
                    with code.when(weight.differs(0)):
                        total.value = (
                            (x + (sources[tap] * p.inner + offset))
                            .load(lanes, mask)
                            .times_plus(weight, total.value)
                        )
                value = total.value
            else:
                copied = (x + (sources[0].at_least(0) * p.inner + offset)).load(lanes, mask)
                value = sources[0].equals(FILL).select(p.fill.to(kind), copied)
            (y + offset).store(value, mask)
        wraps = (position.value + 1).equals(p.new_length)
        image.value, position.value = (
            image.value + wraps.select(p.length, 0),
            wraps.select(0, position.value + 1),
        )
