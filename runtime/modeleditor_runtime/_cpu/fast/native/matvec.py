"""Products with very few rows. They are bound by memory, so B is streamed once, where it lies.

Hardware prefetchers follow one stream in a page, so B is read at several places that are far apart.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..emit import FLOAT, INT32, Function, Value, Variable
from .product import Region

_STREAMS, _CODE_STREAMS = 8, 4
_AHEAD = 256  # words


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


def block_dot_products(code: Function, bits: int, block_size: int, has_zero_points: bool) -> None:
    """For the weights that `sources.block_codes` reads. A vector takes one field of each of its words."""
    region = Region(code)
    p, lanes, factors = region.p, code.lanes, region.task.scratch
    per_word, blocks, words = 32 // bits, p.depth // block_size, p.depth * bits // 32
    per_block = block_size // per_word

    def by_lane(array: int, column: Value, offset: Value, mask: Value | None) -> Value:
        """The scales or zero points of a vector of words."""
        source, count = region.task.array(array) + (column * blocks + offset // per_block), lanes // per_block
        if count <= 1:
            return source[0].splat(lanes)
        present = None if mask is None else mask.shuffle(range(0, lanes, per_block))
        return source.load(count, present).shuffle([lane // per_block for lane in range(lanes)])

    length = (region.column_end - region.column + (_CODE_STREAMS - 1)) // _CODE_STREAMS
    for row in code.range(region.row, region.row_end):
        for word in code.range(0, (words + (lanes - 1)) & -lanes):
            own = (region.a + (row * p.a_row + word * per_word)).load(
                per_word, (word < words).splat(per_word)
            )
            for field in range(per_word):
                factors[(word & -lanes) * per_word + field * lanes + (word & (lanes - 1))] = own.lane(field)
        for first in code.range(region.column, region.column + length):
            columns = [
                (first + stream * length).at_most(region.column_end - 1) for stream in range(_CODE_STREAMS)
            ]
            sums = [Variable(code.zeros()) for _ in columns]
            for offset, mask in code.vectors(words):
                parts = [
                    (factors + (offset * per_word + field * lanes)).load(lanes) for field in range(per_word)
                ]
                for column, total in zip(columns, sums, strict=True):
                    source = region.b(INT32) + (column * p.b_column + offset)
                    (source + _AHEAD).prefetch()
                    zero = by_lane(4, column, offset, mask) if has_zero_points else 1 << bits - 1
                    partial = code.zeros()
                    for weights, part in zip(
                        _fields(source.load(lanes, mask), bits, zero), parts, strict=True
                    ):
                        partial = weights.times_plus(part, partial)
                    added = partial.times_plus(by_lane(3, column, offset, mask), total.value)
                    total.value = added if mask is None else mask.select(added, total.value)
            for column, total in zip(columns, sums, strict=True):
                region.c[row * p.c_row + column] = total.value.sum()
    region.finish(region.row, region.row_end - region.row, region.column, region.column_end - region.column)


def _fields(words: Value, bits: int, zero: Value | int) -> Iterator[Value]:
    """Under the right exponent, a field's bits are its number plus a power of two."""
    for half in (words, words >> 16):
        for shift in range(0, 16, bits):
            biased = (half & ((1 << bits) - 1) << shift | (150 - shift) << 23).bits_as(FLOAT)
            power = 2.0 ** (23 - shift)
            yield biased - (power + zero) if isinstance(zero, int) else biased - power - zero
