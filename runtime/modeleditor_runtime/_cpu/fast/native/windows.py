"""Sliding windows over up to three axes, without a padded copy of the image."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..emit import FLOAT, INT32, Function, Operand, Pointer, Value, Variable
from .tasks import SCRATCH_FLOATS, Task, unravel

SPATIAL_AXES = 3
MOST_TAPS = 256
MOST_POSITIONS = 256  # in one table
_TABLE_START = SCRATCH_FLOATS // 2  # the panels of a product come first
_SCATTERED = -(1 << 31)


class Taps(NamedTuple):
    """Parameters. An `Axis` follows for each spatial axis."""

    taps: Any


class Axis(NamedTuple):
    size: Any
    kernel: Any
    stride: Any
    dilation: Any
    before: Any
    output: Any


class TapTable:
    """For each tap and each vector of output positions: where the lanes lie in a channel's plane.

    An entry is a vector of offsets, -1 in the padding, and their common start if they are consecutive.
    """

    def __init__(self, task: Task) -> None:
        self.p, self._axes = task.read(Taps), [task.read(Axis) for _ in range(SPATIAL_AXES)]
        self._table, self._code = (task.scratch + _TABLE_START).of(INT32), task.scratch.code

    def _entry(self, tap: Value, offset: Value) -> Pointer:
        return self._table + (tap * MOST_POSITIONS + offset) * 3

    def build(self, first: Value, count: Value) -> None:
        code, axes, lanes = self._code, self._axes, self._code.vector(range(self._code.lanes))
        for offset in code.range(0, count, code.lanes):
            places = unravel(
                lanes + (first + offset).to(INT32), *(axis.output.to(INT32) for axis in axes[1:])
            )
            corners = [
                place * a.stride.to(INT32) - a.before.to(INT32) for place, a in zip(places, axes, strict=True)
            ]
            for tap in code.range(0, self.p.taps):
                inside, offsets = code.first_lanes(count - offset), code.zeros(INT32)
                steps = unravel(tap, *(axis.kernel for axis in axes[1:]))
                for corner, step, axis in zip(corners, steps, axes, strict=True):
                    position = corner + (step * axis.dilation).to(INT32)
                    inside &= (position >= 0) & (position < axis.size.to(INT32))
                    offsets = offsets * axis.size.to(INT32) + position
                start = inside.select(offsets - lanes, -code.lanes).reduce(Value.at_least)
                consecutive = inside.select(offsets - lanes, start).equals(start).reduce(Value.__and__)
                entry = self._entry(tap, offset)
                entry.store(inside.select(offsets, -1))
                (entry + code.lanes).store(inside.select(offsets, 0))
                entry[2 * code.lanes] = consecutive.select(start, _SCATTERED)

    def inside(self, tap: Value, offset: Value) -> Value:
        return self._entry(tap, offset).load(self._code.lanes) >= 0

    def read(self, plane: Pointer, tap: Value, offset: Value, ahead: Operand = None) -> Value:
        """Zero in the padding. `ahead` is the distance to data that is worth prefetching."""
        code, entry, inside = self._code, self._entry(tap, offset), self.inside(tap, offset)
        start, result = entry[2 * code.lanes], Variable(code.zeros())
        with code.when(start.differs(_SCATTERED)):
            result.value = (plane + start).load(code.lanes, inside)
            if ahead is not None:
                (plane + start + ahead).prefetch()
        with code.when(start.equals(_SCATTERED)):
            result.value = inside.select(
                plane.gather([entry[code.lanes + lane] for lane in range(code.lanes)]), 0.0
            )
        return result.value


class Planes(NamedTuple):
    """The parameters of `per_channel`. The table's follow, and then the epilogue's."""

    epilogue: Any
    channels: Any
    area: Any
    positions: Any
    channel_block: Any
    channel_tasks: Any
    position_tasks: Any


def per_channel(code: Function, operation: str) -> None:
    """The "max" or the "weighted" sum of each window. Arrays: result, image, weights."""
    task = Task(code)
    p, table = task.read(Planes), TapTable(task)
    image, channel, first = unravel(task.index, p.channel_tasks, p.position_tasks)
    channel, first = channel * p.channel_block, first * MOST_POSITIONS
    channels, count = (
        (p.channels - channel).at_most(p.channel_block),
        (p.positions - first).at_most(MOST_POSITIONS),
    )
    table.build(first, count)
    for index in code.range(channel, channel + channels):
        plane = task.array(1) + (image * p.channels + index) * p.area
        target = task.array(0) + ((image * p.channels + index) * p.positions + first)
        for offset, mask in code.vectors(count):
            result = Variable(code.constant(-math.inf if operation == "max" else 0, FLOAT, code.lanes))
            for tap in code.range(0, table.p.taps):
                value = table.read(plane, tap, offset)
                if operation == "max":
                    wins = table.inside(tap, offset) & ((value > result.value) | value.differs(value))
                    result.value = wins.select(value, result.value)
                else:
                    result.value = value.times_plus(task.array(2)[index * table.p.taps + tap], result.value)
            (target + offset).store(result.value, mask)
    with code.when(p.epilogue.differs(0)):
        code.call(p.epilogue, task.parameters, task.arrays, image, 0, channel, channels, first, count)
