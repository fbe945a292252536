"""What the kernels over pixels share: where each window's pixels lie, and how results leave."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...emit import BYTE, FLOAT, INT, INT32, Operand, Pointer, Value, Variable
from ..tasks import SCRATCH_FLOATS, Task, unravel
from ..windows import SPATIAL_AXES

# The arrays. The epilogue's operands follow.
RESULT, IMAGE, WEIGHTS, BIAS, IMAGE_ZERO, CORRECTIONS, OPERANDS = range(7)
# The scratch memory holds, in floats: sums, a pixel of padding, a word for each row, and the table.
MOST_SUMS = MOST_PADDING = SCRATCH_FLOATS // 8
MOST_ENTRIES = SCRATCH_FLOATS // 4
ENTRY_SLACK = 8


class Geometry(NamedTuple):
    """Parameters. An `Axis` follows for each spatial axis. Steps count bytes."""

    taps: Any
    pitch: Any  # of the table
    image_step: Any
    padding_words: Any
    padding: Any  # each word of it, unless the image has a zero point
    has_zero: Any


class Axis(NamedTuple):
    size: Any
    kernel: Any
    stride: Any
    dilation: Any
    before: Any
    output: Any
    step: Any


class Table:
    """The address of each tap's pixel, as [tap, row], where a row is a position in the result."""

    def __init__(self, task: Task) -> None:
        self.p, self._axes = task.read(Geometry), [task.read(Axis) for _ in range(SPATIAL_AXES)]
        self._task, self.entries = task, (task.scratch + SCRATCH_FLOATS // 2).of(INT)
        self.spare = (task.scratch + (MOST_SUMS + MOST_PADDING)).of(INT32)

    def zero_point(self, is_unsigned: bool) -> Value:
        code = self.entries.code
        zero = Variable(code.constant(0, INT32))
        with code.when(self.p.has_zero.differs(0)):
            zero.value = self._task.array(IMAGE_ZERO, BYTE)[0].to(INT32, is_unsigned)
        return zero.value

    def build(self, first: Value, count: Value) -> None:
        code, p, (*outer, last) = self.entries.code, self.p, self._axes
        padding = (self._task.scratch + MOST_SUMS).of(INT32)
        word = self.zero_point(is_unsigned=True) * 0x01010101 | p.padding.to(INT32)
        for offset in code.range(0, p.padding_words, code.lanes):
            (padding + offset).store(word.splat(code.lanes))
        spread = code.vector(range(ENTRY_SLACK), INT) * last.stride
        spread_bytes, done = spread * last.step, Variable(code.constant(0))
        places = [Variable(place) for place in unravel(first, *(axis.output for axis in self._axes))]

        def position(axis: Axis, place: Value, tap: Value) -> Value:
            return place * axis.stride - axis.before + tap * axis.dilation

        with code.repeat(lambda: done.value < count):
            image, *upper, start = (place.value for place in places)
            length, entry = (last.output - start).at_most(count - done.value), Variable(done.value)
            for plane_tap in code.range(0, outer[0].kernel):
                for line_tap in code.range(0, outer[1].kernel):
                    line, size = self._task.array(IMAGE, BYTE).as_integer() + image * p.image_step, last.size
                    for axis, place, tap in zip(outer, upper, (plane_tap, line_tap), strict=True):
                        line += position(axis, place, tap) * axis.step
                        size = position(axis, place, tap).unsigned_below(axis.size).select(size, 0)
                    for tap in code.range(0, last.kernel):
                        for offset in code.range(0, length, ENTRY_SLACK):
                            at = position(last, start + offset, tap)
                            addresses = spread_bytes + (line + at * last.step)
                            chosen = (
                                (spread + at).unsigned_below(size).select(addresses, padding.as_integer())
                            )
                            (self.entries + (entry.value + offset)).store(chosen)
                        entry.value += p.pitch
            done.value += length
            places[-1].value, carry = code.constant(0), code.constant(1)
            for counter, axis in zip(places[2:0:-1], outer[::-1], strict=True):
                wraps = (counter.value + carry).equals(axis.output)
                counter.value, carry = wraps.select(0, counter.value + carry), wraps.select(carry, 0)
            places[0].value += carry


class Outlet(NamedTuple):
    """Parameters, for a result of [outer, row, column]. The epilogue's table follows. Strides count elements.

    A kernel adds the bias and the addend to its sums, and clamps them. Anything else is for the epilogue.
    """

    rows: Any
    row_span: Any
    row_tasks: Any
    result_outer: Any
    result_row: Any
    is_direct: Any  # whether sums go into the result, and not into scratch memory
    has_bias: Any
    addend: Any  # its position among the arrays, or 0
    addend_outer: Any
    addend_row: Any
    is_clamped: Any
    low: Any  # the bits of a float32
    high: Any
    epilogue: Any


class Rows:
    """One task's share of the rows."""

    def __init__(self, task: Task, index: Value) -> None:
        self._task, self.table, self.p = task, Table(task), task.read(Outlet)
        self._outer, part = unravel(index, self.p.row_tasks)
        self._first = part * self.p.row_span
        self.count = (self.p.rows - self._first).at_most(self.p.row_span)
        self.table.build(self._outer * self.p.rows + self._first, self.count)

    def sums(self, column: Operand, columns: Operand) -> tuple[Pointer, Value]:
        """Where the sums of these columns go, and the stride of their rows."""
        p, is_direct = self.p, self.p.is_direct.differs(0)
        result = self._task.array(RESULT) + (
            self._outer * p.result_outer + self._first * p.result_row + column
        )
        address = is_direct.select(result.as_integer(), self._task.scratch.as_integer())
        return address.as_pointer(), is_direct.select(p.result_row, columns)

    def addend(self, column: Operand) -> Value:
        """Its address, or 0."""
        start = self._outer * self.p.addend_outer + self._first * self.p.addend_row + column
        return self.p.addend.differs(0).select((self._task.array(self.p.addend) + start).as_integer(), 0)

    def bias(self, column: Operand) -> Value:
        return self.p.has_bias.differs(0).select((self._task.array(BIAS) + column).as_integer(), 0)

    def finish(self, column: Operand, columns: Operand, sums: Pointer, pitch: Value) -> None:
        task, code = self._task, sums.code
        with code.when(self.p.epilogue.differs(0)):
            place = (self._outer, 0, self._first, self.count, column, columns)
            code.call(self.p.epilogue, task.parameters, task.arrays, *place, sums, pitch)


Tile = list[list[Variable]]
"""Sums, by row and vector."""


def add_rows(tile: Tile, address: Value, starts: list[Value], masks: list[Value | None], kind: str) -> None:
    """Unless the address is 0."""
    code = address.code
    with code.when(address.differs(0)):
        for sums, start in zip(tile, starts, strict=True):
            for part, (total, mask) in enumerate(zip(sums, masks, strict=True)):
                source = address.as_pointer(kind) + start + part * code.lanes
                total.value += source.load(code.lanes, mask).to(total.value.kind)


def clamp(tile: Tile, is_clamped: Value, *bounds: Value) -> None:
    with is_clamped.code.when(is_clamped.differs(0)):
        low, high = (bits.to(INT32).bits_as(FLOAT) for bits in bounds)
        for sums in tile:
            for total in sums:
                total.value = total.value.at_least(low).at_most(high)


def store_rows(tile: Tile, target: Pointer, starts: list[Value], masks: list[Value | None]) -> None:
    for sums, start in zip(tile, starts, strict=True):
        for part, (total, mask) in enumerate(zip(sums, masks, strict=True)):
            (target + start + part * target.code.lanes).store(total.value, mask)
