"""Matrix products C = A B, in the tiles of `filters`.

A is read in place. B is copied, a block at a time, into panels; the source of the
copy is what tells a plain product from a convolution or a quantised product. The arrays are C, A, B and then
whatever the source and the epilogue read. The epilogue is a chain, run on each strip of C while it is cached.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..emit import FLOAT, INT, Function, Operand, Pointer, Value
from .pixels.filters import Strip, Strips, call_strips
from .tasks import Task, unravel

MOST_ROWS = 256  # in a block


class Product(NamedTuple):
    """Parameters. `Strips` follow, the source's, and the epilogue's table. Strides count elements."""

    epilogue: Any
    inner: Any
    rows: Any
    columns: Any
    depth: Any
    row_span: Any
    column_span: Any
    row_tasks: Any
    column_tasks: Any
    row_block: Any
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
        self.strips = self.task.read(Strips)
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
    width: Value  # a power of two

    def vector(self, row: Operand, offset: Value) -> Pointer:
        """The place of the vector that starts `offset` columns into the block."""
        width = self.width
        return self.panels + ((offset & -width) * self.depth + (offset & (width - 1)) + row * width)


# Writes a task's preparation, and returns what writes the copy of a block. That returns the panels.
Source = Callable[..., Callable[[Block], Pointer]]


def blocked(code: Function, source: Source, *variant: Any) -> None:
    region = Region(code)
    p, fill = region.p, source(region, *variant)
    for start in code.range(0, p.depth, p.depth_block):
        depth = (p.depth - start).at_most(p.depth_block)
        for column in code.range(region.column, region.column_end, p.column_block):
            columns = (region.column_end - column).at_most(p.column_block)
            panels = fill(Block(start, depth, column, columns, region.task.scratch, region.strips.width))
            _multiply(
                region, Block(start, depth, column, columns, panels, region.strips.width), source is packed
            )


def _multiply(region: Region, block: Block, streams: bool) -> None:
    """With `streams`, the first rows fetch the panel that comes next."""
    code, p, width = region.code, region.p, block.width
    entries = code.stack(INT, MOST_ROWS)
    for top in code.range(region.row, region.row_end, p.row_block):
        rows = (region.row_end - top).at_most(p.row_block)
        for row in code.range(0, rows):
            entries[row] = (region.a + (top + row) * p.a_row).as_integer()
        step = (4 * width * region.strips.height // rows).at_most(64) if streams else 0
        for offset in code.range(0, block.columns, width):
            c = (region.c + (top * p.c_row + block.column + offset)).as_integer()
            arguments = Strip(
                c, p.c_row, rows, (block.columns - offset).at_most(width), entries.as_integer(), 0, 1,
                4 * block.start, block.depth, block.panels + offset * block.depth,
                (block.start > 0).select(c, 0), p.c_row, ahead_step=top.equals(region.row).select(step, 0),
            )  # fmt: skip
            call_strips(region.strips, arguments)
        with code.when(block.start + block.depth >= p.depth):
            region.finish(top, rows, block.column, block.columns)


def packed_block(region: Region, whole: Pointer, start: Value, depth: Value, column: Value) -> Pointer:
    p, width = region.p, region.strips.width
    return whole + (start * ((p.columns + (width - 1)) & -width) + column * depth)


def packed(region: Region) -> Callable[[Block], Pointer]:
    """B was laid out beforehand, by `pack`."""
    return lambda block: packed_block(region, region.b(), block.start, block.depth, block.column)


def pack(code: Function, source: Source, *variant: Any) -> None:
    """Lay out all of B, in the first array."""
    region = Region(code)
    p, fill = region.p, source(region, *variant)
    for start in code.range(0, p.depth, p.depth_block):
        depth = (p.depth - start).at_most(p.depth_block)
        panels = packed_block(region, region.task.array(0), start, depth, region.column)
        fill(
            Block(start, depth, region.column, region.column_end - region.column, panels, region.strips.width)
        )
