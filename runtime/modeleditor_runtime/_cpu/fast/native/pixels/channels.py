"""Windows in which each channel stays apart: depthwise convolutions and pooling."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...emit import FLOAT, INT32, Function, Value, Variable
from ..elements import STORED, load
from ..formulas import FORMULAS
from ..tasks import Task
from .frame import WEIGHTS, Rows, add_rows, clamp, store_rows

HEIGHT = 4


class Channels(NamedTuple):
    """Parameters. Those of `Rows` follow."""

    channels: Any
    weight_row: Any


def per_channel(code: Function, dtype: str, is_maximum: bool) -> None:
    """Each window's largest, or its sum with weights of [tap, channel]. Bytes have an int32 bias."""
    task, lanes = Task(code), code.lanes
    p = task.read(Channels)
    rows = Rows(task, task.index)
    table, outlet, (sums, pitch) = rows.table, rows.p, rows.sums(0, p.channels)
    zero = table.zero_point(dtype == "uint8").to(FLOAT) if "int" in dtype and not is_maximum else None

    def compute(numbers: list[Value], column: Value, masks: list[Value | None]) -> None:
        first = code.constant(-math.inf if is_maximum else 0, FLOAT, lanes)
        tile = [[Variable(first) for _ in masks] for _ in numbers]
        for tap in code.range(0, table.p.taps):
            entries, line = table.entries + tap * table.p.pitch, task.array(WEIGHTS) + tap * p.weight_row
            pixels = [entries[row].as_pointer(STORED[dtype]) + column for row in numbers]
            for part, mask in enumerate(masks):
                weights = None if is_maximum else (line + column + part * lanes).load(lanes, mask)
                for pixel, totals in zip(pixels, tile, strict=True):
                    x, total = load(pixel + part * lanes, dtype, mask), totals[part]
                    if weights is None:
                        total.value = FORMULAS["Max"](x, total.value)
                    else:
                        total.value = (x if zero is None else x - zero).times_plus(weights, total.value)
        add_rows(
            tile, rows.bias(column), [code.constant(0)] * HEIGHT, masks, FLOAT if zero is None else INT32
        )
        add_rows(tile, rows.addend(column), [row * outlet.addend_row for row in numbers], masks, FLOAT)
        clamp(tile, outlet.is_clamped, outlet.low, outlet.high)
        store_rows(tile, sums + column, [row * pitch for row in numbers], masks)

    paired = p.channels & -(2 * lanes)
    for top in code.range(0, rows.count, HEIGHT):
        # Past the end, the last row is done again.
        numbers = [(top + row).at_most(rows.count - 1) for row in range(HEIGHT)]
        for column in code.range(0, paired, 2 * lanes):
            compute(numbers, column, [None, None])
        for offset, mask in code.vectors(p.channels - paired):
            compute(numbers, paired + offset, [mask])
    rows.finish(0, p.channels, sums, pitch)
