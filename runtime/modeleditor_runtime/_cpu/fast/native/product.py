"""Matrix products C = A B, in tiles of six rows by two vectors that stay in registers.

A is read in place. B is copied, a block at a time, into panels that are two vectors wide; the source of the
copy is what tells a plain product from a convolution or a quantised product. The arrays are C, A, B and then
whatever the source and the epilogue read. The epilogue is a chain, run on each strip of C while it is cached.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..emit import FLOAT, INT16, INT32, Function, Operand, Pointer, Value, Variable
from .tasks import Task, unravel

TILE_ROWS = 6
_UNROLL = 4


class Product(NamedTuple):
    """Parameters. Those of the source follow, and then the epilogue's table. Strides count elements."""

    strip: Any
    epilogue: Any
    inner: Any
    rows: Any
    columns: Any
    depth: Any
    row_span: Any
    column_span: Any
    row_tasks: Any
    column_tasks: Any
    column_block: Any
    depth_block: Any
    c_outer: Any
    c_inner: Any
    c_row: Any
    a_outer: Any
    a_inner: Any
    a_row: Any
    b_outer: Any
    b_inner: Any
    b_row: Any
    b_column: Any


class Region:
    """The part of the product that one task computes."""

    def __init__(self, code: Function) -> None:
        self.code, self.task = code, Task(code)
        self.p = p = self.task.read(Product)
        self.outer, self.inner, column, row = unravel(self.task.index, p.inner, p.column_tasks, p.row_tasks)
        self.row, self.column = row * p.row_span, column * p.column_span
        self.row_end = (self.row + p.row_span).at_most(p.rows)
        self.column_end = (self.column + p.column_span).at_most(p.columns)
        self.c = self.task.array(0) + (self.outer * p.c_outer + self.inner * p.c_inner)
        self.a = self.task.array(1) + (self.outer * p.a_outer + self.inner * p.a_inner)

    def b(self, element: str = FLOAT) -> Pointer:
        return self.task.array(2, element) + (self.outer * self.p.b_outer + self.inner * self.p.b_inner)

    def finish(self, row: Value, rows: Operand, column: Value, columns: Value) -> None:
        task = self.task
        with self.code.when(self.p.epilogue.differs(0)):
            place = (self.outer, self.inner, row, rows, column, columns)
            self.code.call(self.p.epilogue, task.parameters, task.arrays, *place)


class Block(NamedTuple):
    """A block of B, and where its panels go."""

    start: Value
    depth: Value
    column: Value
    columns: Value
    panels: Pointer

    def vector(self, row: Operand, offset: Value) -> Pointer:
        """The place of the vector that starts `offset` columns into the block."""
        width = 2 * self.panels.code.lanes
        return self.panels + ((offset & -width) * self.depth + (offset & (width - 1)) + row * width)


# Writes a task's preparation, and returns what writes the copy of a block. That returns the panels.
Source = Callable[..., Callable[[Block], Pointer]]


def _add_pair_products(a: Value, b: Value, total: Value) -> Value:
    """Each 32-bit lane holds two int16. This is the pattern that LLVM turns into one instruction."""
    lanes = a.lanes
    products = a.bits_as(INT16).to(INT32) * b.bits_as(INT16).to(INT32)
    return total + (products.shuffle(range(0, 2 * lanes, 2)) + products.shuffle(range(1, 2 * lanes, 2)))


def strip(code: Function, integers: bool) -> None:
    """Up to six rows of C. With `integers`, C is int32, and an element of A or B is a pair of int16.

    Tile `n` also prefetches from `ahead + 2n * gap` and one `gap` further, until `n` reaches `last_ahead`.
    """
    kind, lanes, width = INT32 if integers else FLOAT, code.lanes, 2 * code.lanes
    c, a, panels, ahead = (code.pointer_argument(kind) for _ in range(4))
    c_row, a_row, rows, columns, depth, adds = (code.integer_argument() for _ in range(6))
    gap, ahead_step, last_ahead = (code.integer_argument() for _ in range(3))
    multiply_add = _add_pair_products if integers else Value.times_plus

    def tile(height: int, column: Value, masks: list[Value | None]) -> None:
        sums = [[Variable(code.zeros(kind)) for _ in masks] for _ in range(height)]
        panel, a_rows = panels + column * depth, [a + a_row * row for row in range(height)]
        for row in range(height):
            (c + (c_row * row + column + (width - 1))).prefetch()

        def accumulate(k: Value) -> None:
            vectors = [(panel + (k * width + part * lanes)).load(lanes) for part in range(len(masks))]
            for a_values, row_sums in zip(a_rows, sums, strict=True):
                factor = a_values[k].splat(lanes)
                for vector, total in zip(vectors, row_sums, strict=True):
                    total.value = multiply_add(factor, vector, total.value)

        # LLVM reorders unrolled integer sums until they no longer fit the registers.
        unrolled = 0 if integers else depth & -_UNROLL
        upcoming = Variable((column // width).at_most(last_ahead) * 2 * gap)
        for k in code.range(0, unrolled, _UNROLL):
            (ahead + upcoming.value).prefetch()
            (ahead + (upcoming.value + gap)).prefetch()
            upcoming.value += ahead_step
            for step in range(_UNROLL):
                accumulate(k + step)
        for k in code.range(unrolled, depth):
            accumulate(k)
        results = [
            (c + (c_row * row + column + part * lanes), total, masks[part])
            for row, row_sums in enumerate(sums)
            for part, total in enumerate(row_sums)
        ]
        with code.when(adds.differs(0)):
            for target, result, mask in results:
                result.value += target.load(lanes, mask)
        for target, result, mask in results:
            target.store(result.value, mask)

    whole, left = columns & -width, columns & (width - 1)
    for height in range(1, TILE_ROWS + 1):
        with code.when(rows.equals(height)):
            for column in code.range(0, whole, width):
                tile(height, column, [None, None])
            with code.when(left > lanes):
                tile(height, whole, [None, code.first_lanes(left - lanes)])
            with code.when((left > 0) & (left <= lanes)):
                tile(height, whole, [code.first_lanes(left)])


def blocked(code: Function, source: Source, *variant: Any) -> None:
    region = Region(code)
    p, fill = region.p, source(region, *variant)
    for start in code.range(0, p.depth, p.depth_block):
        depth = (p.depth - start).at_most(p.depth_block)
        for column in code.range(region.column, region.column_end, p.column_block):
            columns = (region.column_end - column).at_most(p.column_block)
            panels = fill(Block(start, depth, column, columns, region.task.scratch))
            _multiply(region, Block(start, depth, column, columns, panels), source is packed)


def _multiply(region: Region, block: Block, streams: bool) -> None:
    """A strip prefetches the next strip's rows of A or, with `streams`, its share of the next block of B."""
    code, p, size = region.code, region.p, block.depth * block.columns
    strips = (region.row_end - region.row + (TILE_ROWS - 1)) // TILE_ROWS
    step = (_UNROLL * code.lanes + strips - 1) // strips
    row, share = Variable(region.row), Variable(size)
    with code.repeat(lambda: row.value < region.row_end):
        left = region.row_end - row.value
        # A tile of under four rows cannot keep the multipliers busy, so 4 + 4 beats 6 + 2.
        rows = ((left > TILE_ROWS) & (left < TILE_ROWS + 4)).select(4, left.at_most(TILE_ROWS))
        c, a = region.c + (row.value * p.c_row + block.column), region.a + (row.value * p.a_row + block.start)
        pace: tuple[Operand, ...]
        if streams:
            ahead, pace = block.panels + share.value, (block.depth // _UNROLL * step, step, block.columns)
        else:
            ahead, pace = a + rows * p.a_row, (p.a_row, _UNROLL, TILE_ROWS // 2 - 1)
        sizes = (p.c_row, p.a_row, rows, block.columns, block.depth, block.start)
        code.call(p.strip, c, a, block.panels, ahead, *sizes, *pace)
        with code.when(block.start + block.depth >= p.depth):
            region.finish(row.value, rows, block.column, block.columns)
        row.value += rows
        share.value += size // strips


def packed_block(p: Product, whole: Pointer, start: Value, depth: Value, column: Value) -> Pointer:
    width = 2 * whole.code.lanes
    return whole + (start * ((p.columns + (width - 1)) & -width) + column * depth)


def packed(region: Region) -> Callable[[Block], Pointer]:
    """B was laid out beforehand, by `pack`."""
    return lambda block: packed_block(region.p, region.b(), block.start, block.depth, block.column)


def pack(code: Function, source: Source, *variant: Any) -> None:
    """Lay out all of B, in the first array."""
    region = Region(code)
    p, fill = region.p, source(region, *variant)
    for start in code.range(0, p.depth, p.depth_block):
        depth = (p.depth - start).at_most(p.depth_block)
        panels = packed_block(p, region.task.array(0), start, depth, region.column)
        fill(Block(start, depth, region.column, region.column_end - region.column, panels))
