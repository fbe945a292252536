"""Chains of elementwise steps over a block of a [outer, inner, row, column] space.

A chain is `chain(table, arrays, outer, inner, row, rows, column, columns)`. Its table has five entries for
the result and then for each operand: the position in `arrays`, and the four strides. One with an operand of
`SUMS` also takes the address of that block, and the stride of its rows.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._interface.fused import decode_steps
from ..emit import INT, Function, Pointer, Value
from .elements import STORED, decoded, encoded, load
from .formulas import FORMULAS
from .tasks import Task, array_data, unravel

# How an operand goes along the columns. One that is uniform is the same in all rows too.
UNIFORM, REPEATED, CONTIGUOUS, STRIDED, SUMS = "uniform", "repeated", "contiguous", "strided", "sums"


class Access(NamedTuple):
    kind: str
    dtype: str


def strided_load(source: Pointer, stride: Value, count: Value | None) -> Value:
    """Lanes from `count` on repeat the last element."""
    lanes = range(source.code.lanes)
    return source.gather([stride * (lane if count is None else (count - 1).at_most(lane)) for lane in lanes])


def _strided_store(target: Pointer, stride: Value, value: Value, count: Value | None) -> None:
    code = target.code
    lanes = code.stack(value.kind, code.lanes)
    lanes.store(value)
    for lane in range(code.lanes) if count is None else code.range(0, count):
        target[stride * lane] = lanes[lane]


def chain(code: Function, steps: str, accesses: tuple[Access, ...]) -> None:
    """The first of `accesses` is the result's."""
    table, arrays = code.pointer_argument(INT), code.pointer_argument(INT)
    outer, inner, first_row, rows, column, columns = (code.integer_argument() for _ in range(6))
    corners, pitches, strides = [], [], []
    for index, (kind, dtype) in enumerate(accesses):
        position, *entry = (table[5 * index + field] for field in range(5))
        if kind == SUMS:
            corner, entry[2] = code.pointer_argument(), code.integer_argument()
        else:
            start = outer * entry[0] + inner * entry[1] + first_row * entry[2] + column * entry[3]
            corner = array_data(arrays, position, STORED[dtype]) + start
        corners.append(corner)
        pitches.append(entry[2])
        strides.append(entry[3])

    def repeated(sources: list[Pointer], wanted: str) -> dict[int, Value]:
        return {
            index: decoded(sources[index][0], dtype).splat(code.lanes)
            for index, (kind, dtype) in enumerate(accesses)
            if index and kind == wanted
        }

    uniform = repeated(corners, UNIFORM)
    for row in code.range(0, rows):
        lines = [corner + row * pitch for corner, pitch in zip(corners, pitches, strict=True)]
        known = uniform | repeated(lines, REPEATED)
        for offset, mask in code.vectors(columns):
            registers, left = [], None if mask is None else columns - offset
            for index, (kind, dtype) in list(enumerate(accesses))[1:]:
                if kind == STRIDED:
                    source = lines[index] + offset * strides[index]
                    registers.append(decoded(strided_load(source, strides[index], left), dtype))
                else:
                    registers.append(
                        known[index] if index in known else load(lines[index] + offset, dtype, mask)
                    )
            for op_type, operands, attributes in decode_steps(steps):
                registers.append(
                    FORMULAS[op_type](*(registers[operand] for operand in operands), **attributes)
                )
            result = encoded(registers[-1], accesses[0].dtype)
            if accesses[0].kind == STRIDED:
                _strided_store(lines[0] + offset * strides[0], strides[0], result, left)
            else:
                (lines[0] + offset).store(result, mask)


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
