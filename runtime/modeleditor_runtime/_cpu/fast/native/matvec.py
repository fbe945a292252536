"""Products with very few rows. They are bound by memory, so B is streamed once, where it lies."""

from __future__ import annotations

from ..emit import INT32, Function, Value, Variable
from .product import Region
from .sources import decode

_STREAMS = 8


def sum_of_rows(code: Function) -> None:
    """For B with contiguous rows."""
    region = Region(code)
    p, columns = region.p, region.column_end - region.column
    b = region.b() + region.column

    def add_rows(start: Value, count: int) -> None:
        for row in code.range(region.row, region.row_end):
            c = region.c + (row * p.c_row + region.column)
            factors = [region.a[row * p.a_row + start + k].splat(code.lanes) for k in range(count)]
            for offset, mask in code.vectors(columns):
                total = (start > 0).select((c + offset).load(code.lanes, mask), 0.0)
                for k, factor in enumerate(factors):
                    source = b + ((start + k) * p.b_row + offset)
                    (source + _STREAMS * p.b_row).prefetch()
                    total = factor.times_plus(source.load(code.lanes, mask), total)
                (c + offset).store(total, mask)

    for start in code.range(0, p.depth & -_STREAMS, _STREAMS):
        add_rows(start, _STREAMS)
    for start in code.range(p.depth & -_STREAMS, p.depth):
        add_rows(start, 1)
    region.finish(region.row, region.row_end - region.row, region.column, columns)


def dot_products(code: Function) -> None:
    """For B with contiguous columns."""
    region = Region(code)
    p, b, count = region.p, region.b(), 4
    for first in code.range(region.column, region.column_end, count):
        columns = [(first + index).at_most(region.column_end - 1) for index in range(count)]
        for row in code.range(region.row, region.row_end):
            sums = [Variable(code.zeros()) for _ in columns]
            for offset, mask in code.vectors(p.depth):
                factors = (region.a + (row * p.a_row + offset)).load(code.lanes, mask)
                for column, total in zip(columns, sums, strict=True):
                    source = b + (column * p.b_column + offset)
                    (source + count * p.b_column).prefetch()
                    total.value = factors.times_plus(source.load(code.lanes, mask), total.value)
            for column, total in zip(columns, sums, strict=True):
                region.c[row * p.c_row + column] = total.value.sum()
    region.finish(region.row, region.row_end - region.row, region.column, region.column_end - region.column)


def block_dot_products(code: Function, bits: int, block_size: int) -> None:
    """For the weights that `sources.block_codes` reads."""
    region = Region(code)
    p, words, lanes = region.p, region.b(INT32), code.lanes
    scales, zero_points = region.task.array(3), region.task.array(4)
    per_word, blocks = 32 // bits, p.depth // block_size
    for column in code.range(region.column, region.column_end):
        for row in code.range(region.row, region.row_end):
            total = Variable(code.zeros())
            for block in code.range(0, blocks):
                source = words + (column * p.b_column + block * (block_size // per_word))
                factors, zero = (
                    region.a + (row * p.a_row + block * block_size),
                    zero_points[column * blocks + block],
                )
                (source + 256).prefetch()
                partial = code.zeros()
                for start in range(0, block_size, lanes):
                    word = source + start // per_word
                    spread = (
                        word.load(lanes // per_word).shuffle([lane // per_word for lane in range(lanes)])
                        if lanes > per_word
                        else word.load()
                    )
                    shifts = code.vector([(start + lane) % per_word * bits for lane in range(lanes)])
                    partial = (decode(spread >> shifts, bits) - zero).times_plus(
                        (factors + start).load(lanes), partial
                    )
                total.value = partial.times_plus(scales[column * blocks + block], total.value)
            region.c[row * p.c_row + column] = total.value.sum()
    region.finish(region.row, region.row_end - region.row, region.column, region.column_end - region.column)
