"""Chains of elementwise steps over a block of a [outer, inner, row, column] space.

A chain is `chain(table, arrays, outer, inner, row, rows, column, columns)`. Its table has five entries for
the result and then for each operand: the position in `arrays`, and the four strides.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._interface.fused import decode_steps
from ..emit import INT, Function, Pointer, Value
from .formulas import FORMULAS
from .tasks import Task, array_data, unravel

REPEATED, CONTIGUOUS, STRIDED = "repeated", "contiguous", "strided"  # an operand along the columns


def strided_load(source: Pointer, stride: Value, count: Value | None) -> Value:
    """Lanes from `count` on repeat the last element."""
    lanes = range(source.code.lanes)
    return source.gather([stride * (lane if count is None else (count - 1).at_most(lane)) for lane in lanes])


def chain(code: Function, steps: str, kinds: tuple[str, ...]) -> None:
    table, arrays = code.pointer_argument(INT), code.pointer_argument(INT)
    outer, inner, first_row, rows, column, columns = (code.integer_argument() for _ in range(6))
    entries = [[table[5 * index + field] for field in range(5)] for index in range(len(kinds) + 1)]
    corners = [array_data(arrays, e[0]) + (outer * e[1] + inner * e[2] + column * e[4]) for e in entries]
    for row in code.range(first_row, first_row + rows):
        target, *sources = (corner + row * entry[3] for corner, entry in zip(corners, entries, strict=True))
        repeated = {
            index: sources[index][0].splat(code.lanes) for index, kind in enumerate(kinds) if kind == REPEATED
        }
        for offset, mask in code.vectors(columns):
            registers = []
            for index, (source, kind) in enumerate(zip(sources, kinds, strict=True)):
                if kind == STRIDED:
                    stride, left = entries[index + 1][4], None if mask is None else columns - offset
                    registers.append(strided_load(source + offset * stride, stride, left))
                else:
                    registers.append(
                        repeated[index] if kind == REPEATED else (source + offset).load(code.lanes, mask)
                    )
            for op_type, operands, attributes in decode_steps(steps):
                registers.append(
                    FORMULAS[op_type](*(registers[operand] for operand in operands), **attributes)
                )
            (target + offset).store(registers[-1], mask)


class Blocks(NamedTuple):
    """The parameters of `map_blocks`. The chain's table follows them."""

    chain: Any
    inner: Any
    rows: Any
    columns: Any
    row_block: Any
    column_block: Any
    row_tasks: Any
    column_tasks: Any


def map_blocks(code: Function) -> None:
    task = Task(code)
    p = task.read(Blocks)
    outer, inner, row, column = unravel(task.index, p.inner, p.row_tasks, p.column_tasks)
    row, column = row * p.row_block, column * p.column_block
    rows, columns = (p.rows - row).at_most(p.row_block), (p.columns - column).at_most(p.column_block)
    code.call(p.chain, task.parameters, task.arrays, outer, inner, row, rows, column, columns)
