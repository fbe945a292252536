"""The ways in which a product reads its right-hand matrix into panels."""

from __future__ import annotations

from collections.abc import Callable

from ..emit import FLOAT, INT32, Pointer, Value
from .chain import strided_load
from .product import Block, Region
from .windows import TapTable

Fill = Callable[[Block], Pointer]


def rows(region: Region) -> Fill:
    """Floats, with contiguous rows."""
    code, b = region.code, region.b()

    def fill(block: Block) -> Pointer:
        for row in code.range(0, block.depth):
            source = b + ((block.start + row) * region.p.b_row + block.column)
            for offset, mask in code.vectors(block.columns):
                (source + (offset + 8 * region.p.b_row)).prefetch()
                block.vector(row, offset).store((source + offset).load(code.lanes, mask))
        return block.panels

    return fill


def strided(region: Region) -> Fill:
    """Floats in any layout."""
    code, p, b = region.code, region.p, region.b()

    def fill(block: Block) -> Pointer:
        for offset in code.range(0, block.columns, code.lanes):
            source = b + (block.start * p.b_row + (block.column + offset) * p.b_column)
            for row in code.range(0, block.depth):
                block.vector(row, offset).store(
                    strided_load(source + row * p.b_row, p.b_column, block.columns - offset)
                )
        return block.panels

    return fill


def unfolded(region: Region) -> Fill:
    """An image's windows: a row is a channel and a tap, and a column an output position."""
    code, p, image = region.code, region.p, region.b()
    table = TapTable(region.task)
    table.build(region.column, region.column_end - region.column)

    def fill(block: Block) -> Pointer:
        for row in code.range(0, block.depth):
            channel, tap = (block.start + row) // table.p.taps, (block.start + row) % table.p.taps
            for offset in code.range(0, block.columns, code.lanes):
                plane = image + channel * p.b_row
                block.vector(row, offset).store(table.read(plane, tap, offset, ahead=2 * p.b_row))
        return block.panels

    return fill


def block_codes(region: Region, bits: int, block_size: int) -> Fill:
    """MatMulNBits' weights: a row of 32-bit words for each column, then scales and zero points by block."""
    code, p, words = region.code, region.p, region.b(INT32)
    scales, zero_points = region.task.array(3), region.task.array(4)
    per_word, blocks = 32 // bits, p.depth // block_size

    def fill(block: Block) -> Pointer:
        for offset in code.range(0, block.columns, code.lanes):
            column, left = block.column + offset, block.columns - offset
            for first in code.range(0, block.depth, block_size):
                index = column * blocks + (block.start + first) // block_size
                scale, zero = (strided_load(values + index, blocks, left) for values in (scales, zero_points))
                for row in code.range(first, first + block_size, per_word):
                    source = words + (column * p.b_column + (block.start + row) // per_word)
                    word = strided_load(source, p.b_column, left)
                    for field in range(per_word):
                        block.vector(row + field, offset).store(
                            (decode(word >> field * bits, bits) - zero) * scale
                        )
        return block.panels

    return fill


def decode(shifted: Value, bits: int) -> Value:
    return (shifted & ((1 << bits) - 1)).to(FLOAT)
