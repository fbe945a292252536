"""Products with very few rows. They are bound by memory, so B is streamed once, where it lies.

Hardware prefetchers follow one stream in a page, so B is read at several places that are far apart.
"""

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

    def add_rows(numbers: list[Value]) -> None:
        for row in code.range(region.row, region.row_end):
            c = region.c + (row * p.c_row + region.column)
            factors = [region.a[row * p.a_row + k].splat(code.lanes) for k in numbers]
            for offset, mask in code.vectors(columns):
                total = (numbers[0] > 0).select((c + offset).load(code.lanes, mask), 0.0)
                for k, factor in zip(numbers, factors, strict=True):
                    total = factor.times_plus((b + (k * p.b_row + offset)).load(code.lanes, mask), total)
                (c + offset).store(total, mask)

    length = p.depth // _STREAMS
    for k in code.range(0, length):
        add_rows([k + stream * length for stream in range(_STREAMS)])
    for k in code.range(length * _STREAMS, p.depth):
        add_rows([k])
    region.finish(region.row, region.row_end - region.row, region.column, columns)


def dot_products(code: Function) -> None:
    """For B with contiguous columns."""
    region = Region(code)
    p, b = region.p, region.b()
    length = (region.column_end - region.column + (_STREAMS - 1)) // _STREAMS
    for first in code.range(region.column, region.column + length):
        columns = [(first + stream * length).at_most(region.column_end - 1) for stream in range(_STREAMS)]
        for row in code.range(region.row, region.row_end):
            sums = [Variable(code.zeros()) for _ in columns]
            for offset, mask in code.vectors(p.depth):
                factors = (region.a + (row * p.a_row + offset)).load(code.lanes, mask)
                for column, total in zip(columns, sums, strict=True):
                    source = b + (column * p.b_column + offset)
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
