"""Convolutions and products with packed weights, in tiles of some rows by some vectors.

The weights lie as [group, panel, tap, depth, column]. With 8-bit operands, one step of the depth is a word of
four channels, and the weights are signed if the image is not, as the processors' dot products require.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ...emit import BYTE, FLOAT, INT, INT16, INT32, Function, Pointer, Value, Variable
from ..tasks import Task, read_fields, record, unravel
from .frame import BIAS, CORRECTIONS, WEIGHTS, Rows, Tile, add_rows, clamp, store_rows

_LINE_BYTES = 64


class Arithmetic(NamedTuple):
    image: str = "float32"
    has_byte_dots: bool = False
    gives_floats: bool = True

    def multiply_add(self, pixel: Value, weights: Value, total: Value) -> Value:
        if self.image == "float32":
            return pixel.times_plus(weights, total)
        unsigned, signed = (pixel, weights) if self.image == "uint8" else (weights, pixel)
        if self.has_byte_dots:
            name = f"x86.avx512.vpdpbusd.{32 * total.lanes}"
            return total.code.intrinsic(name, INT32, total.lanes, total, unsigned, signed)
        # Products of bytes, summed in pairs, would saturate.
        unsigned, signed = unsigned.bits_as(INT16), signed.bits_as(INT16)
        even = _pair_products(unsigned & 0xFF, signed << 8 >> 8)
        return total + (even + _pair_products(unsigned.unsigned_shift(8), signed >> 8))


def _pair_products(a: Value, b: Value) -> Value:
    """This is the pattern that LLVM turns into one instruction."""
    products = a.to(INT32) * b.to(INT32)
    return products.shuffle(range(0, a.lanes, 2)) + products.shuffle(range(1, a.lanes, 2))


class Strip(NamedTuple):
    """What `strip` takes. An address of 0 stands for none, and strides count elements."""

    sums: Any
    sums_row: Any
    rows: Any
    columns: Any
    entries: Any
    pitch: Any
    taps: Any
    start: Any  # within each pixel, in bytes
    depth: Any
    panel: Any
    initial: Any
    initial_row: Any = 0
    addend: Any = 0
    addend_row: Any = 0
    is_clamped: Any = 0
    low: Any = 0
    high: Any = 0
    ahead_step: Any = 0  # in bytes: each step of the depth fetches so much of what follows these weights
    weight_zeros: Any = 0
    row_sums: Any = 0


def strip(code: Function, arithmetic: Arithmetic, height: int, vectors: int, ragged: int) -> None:
    """One panel, for a multiple of `height` rows. If it is `ragged`, its columns end in that vector."""
    p = read_fields(code.pointer_argument(INT), Strip)
    kind, lanes = FLOAT if arithmetic.image == "float32" else INT32, code.lanes
    width, panel = vectors * lanes, p.panel.as_pointer(kind)
    masks: list[Value | None] = [None] * (ragged or vectors)
    if ragged:
        masks[-1] = code.first_lanes(p.columns - (ragged - 1) * lanes)
    ahead = Variable((panel + p.taps * p.depth * width).as_integer())
    for first in code.range(0, p.rows, height):

        def starts(stride: Value, first: Value = first) -> list[Value]:
            return [(first + row) * stride for row in range(height)]

        tile = [[Variable(code.zeros(kind)) for _ in masks] for _ in range(height)]
        with code.when(p.addend_row.differs(0)):
            for start in starts(p.addend_row):
                for offset in range(0, len(masks) * lanes, _LINE_BYTES // 4):
                    (p.addend.as_pointer() + start + offset).prefetch()
        for tap in code.range(0, p.taps):
            entries = p.entries.as_pointer(INT) + (tap * p.pitch + first)
            pixels = [entries[row].as_pointer(BYTE) for row in range(height)]
            weights = Variable((panel + tap * p.depth * width).as_integer())
            for byte in code.range(p.start, p.start + 4 * p.depth, 4):
                line = weights.value.as_pointer(kind)
                parts = [(line + part * lanes).load(lanes) for part in range(len(masks))]
                for pixel, sums in zip(pixels, tile, strict=True):
                    factor = (pixel + byte).of(kind).load().splat(lanes)
                    for part, total in zip(parts, sums, strict=True):
                        total.value = arithmetic.multiply_add(factor, part, total.value)
                ahead.value.as_pointer().prefetch()
                ahead.value += p.ahead_step
                weights.value += 4 * width
        add_rows(tile, p.initial, starts(p.initial_row), masks, kind)
        if kind == INT32:
            _take_off_weight_zeros(tile, p, first)
            if arithmetic.gives_floats:
                tile = [[Variable(total.value.to(FLOAT)) for total in sums] for sums in tile]
        else:
            add_rows(tile, p.addend, starts(p.addend_row), masks, kind)
            clamp(tile, p.is_clamped, p.low, p.high)
        store_rows(tile, p.sums.as_pointer(), starts(p.sums_row), masks)


def _take_off_weight_zeros(tile: Tile, p: Strip, first: Value) -> None:
    code = first.code
    with code.when(p.weight_zeros.differs(0)):
        for row, sums in enumerate(tile):
            for part, total in enumerate(sums):
                zeros = (p.weight_zeros.as_pointer(INT32) + part * code.lanes).load(code.lanes)
                total.value -= zeros * p.row_sums.as_pointer(INT32)[first + row]


class Strips(NamedTuple):
    """Parameters: a tile's size, and the strips of whole and of ragged panels, also for the last rows."""

    height: Any
    width: Any
    whole: Any
    ragged: Any
    last_whole: Any
    last_ragged: Any


def call_strips(strips: Strips, arguments: Strip) -> None:
    """For any number of rows whose remainder the last strips are for. Its addresses must be integers."""
    code, left = strips.height.code, arguments.rows % strips.height
    tiled = arguments.rows - left

    def below(address: Any, step: Any) -> Any:
        return address if isinstance(address, int) else address.differs(0).select(address + step * tiled, 0)

    rest = arguments._replace(
        rows=left,
        sums=below(arguments.sums, 4 * arguments.sums_row),
        entries=below(arguments.entries, 8),
        initial=below(arguments.initial, 4 * arguments.initial_row),
        addend=below(arguments.addend, 4 * arguments.addend_row),
        row_sums=below(arguments.row_sums, 4),
    )
    for part, *kernels in ((arguments._replace(rows=tiled), *strips[2:4]), (rest, *strips[4:])):
        with code.when(part.rows > 0):
            code.call((part.columns < strips.width).select(*kernels[::-1]), record(code, part))


class Filters(NamedTuple):
    """Parameters. `Strips` and those of `Rows` follow. Columns and channels are one group's."""

    groups: Any
    columns: Any
    channels: Any
    depth: Any
    column_span: Any
    column_tasks: Any
    tap_block: Any
    depth_block: Any


def filtered(code: Function, arithmetic: Arithmetic) -> None:
    """The corrections of 8-bit weights say whether any has a zero point.

    Then come, for each panel, its columns' sums without their zero points, and those.
    """
    task, is_float = Task(code), arithmetic.image == "float32"
    p, strips = task.read(Filters), task.read(Strips)
    index, group, part = unravel(task.index, p.groups, p.column_tasks)
    rows = Rows(task, index)
    table, taps, outlet = rows.table, rows.table.p.taps, rows.p
    start, width = group * p.channels * (4 if is_float else 1), strips.width
    ahead_step = (4 * width * strips.height // rows.count).at_most(_LINE_BYTES)
    if not is_float:
        corrections = task.array(CORRECTIONS, INT32)
        with code.when(corrections[0].differs(0)):
            _sum_rows(rows, p, start, arithmetic)
    for local in code.range(part * p.column_span, ((part + 1) * p.column_span).at_most(p.columns), width):
        column, columns = group * p.columns + local, (p.columns - local).at_most(width)
        padded = group * ((p.columns + width - 1) // width * width) + local
        sums, pitch = rows.sums(column, width)
        initial, zeros = rows.bias(column), code.constant(0)
        if not is_float:
            own = corrections + (1 + 2 * padded)
            initial = _integer_start(task, rows, own, column, columns, arithmetic).as_integer()
            zeros = corrections[0].differs(0).select((own + width).as_integer(), 0)
        for tap in code.range(0, taps, p.tap_block):
            for step in code.range(0, p.depth, p.depth_block):
                is_first = (tap | step).equals(0)
                is_last = (tap + p.tap_block >= taps) & (step + p.depth_block >= p.depth)
                arguments = Strip(
                    sums.as_integer(), pitch, rows.count, columns,
                    (table.entries + tap * table.p.pitch).as_integer(), table.p.pitch,
                    (taps - tap).at_most(p.tap_block), start + 4 * step,
                    (p.depth - step).at_most(p.depth_block),
                    task.array(WEIGHTS) + (padded * taps * p.depth + (tap * p.depth + step) * width),
                    is_first.select(initial, sums.as_integer()), is_first.select(0, pitch),
                    is_last.select(rows.addend(column), 0), is_last.select(outlet.addend_row, 0),
                    is_last.select(outlet.is_clamped, 0), outlet.low, outlet.high,
                    ahead_step, zeros, table.spare.as_integer(),
                )  # fmt: skip
                call_strips(strips, arguments)
        rows.finish(column, columns, sums, pitch)


def _integer_start(
    task: Task, rows: Rows, column_sums: Pointer, column: Value, columns: Value, arithmetic: Arithmetic
) -> Pointer:
    """The bias, less what the image's zero point adds."""
    code = column.code
    start, zero = code.stack(INT32, 4 * code.lanes), rows.table.zero_point(arithmetic.image == "uint8")
    for offset in code.range(0, columns, code.lanes):
        has_bias = code.first_lanes((columns - offset) * rows.p.has_bias)
        bias = (task.array(BIAS, INT32) + (column + offset)).load(code.lanes, has_bias)
        (start + offset).store(bias - (column_sums + offset).load(code.lanes) * zero)
    return start


def _sum_rows(rows: Rows, p: Filters, start: Value, arithmetic: Arithmetic) -> None:
    code, table = start.code, rows.table
    last_ones = code.constant(0x01010101, INT32) >> (8 * (4 * p.depth - p.channels)).to(INT32)
    for row in code.range(0, rows.count):
        total = Variable(code.zeros(INT32))
        for tap in code.range(0, table.p.taps):
            words = (table.entries[tap * table.p.pitch + row] + start).as_pointer(INT32)
            for offset, mask in code.vectors(p.depth):
                ones = code.first_lanes(p.depth - 1 - offset).select(0x01010101, last_ones)
                total.value = arithmetic.multiply_add(
                    (words + offset).load(code.lanes, mask), ones, total.value
                )
        table.spare[row] = total.value.sum()
