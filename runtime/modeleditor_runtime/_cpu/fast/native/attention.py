"""Attention for a block of queries in each task, whose scores never leave the cache."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..emit import DOUBLE, FLOAT, INT, Function, Pointer, Value
from .chain import strided_load
from .elements import STORED, decoded, load
from .pixels.filters import Strip, Strips, call_strips
from .rows import softmax_row
from .tasks import Task, unravel

MOST_QUERIES = 64  # in a block
_KEY_BLOCK = 256


class Strides(NamedTuple):
    """Of [outer, inner, position, channel], in elements."""

    outer: Any
    inner: Any
    position: Any

    def at(self, array: Pointer, outer: Value, inner: Value, position: Value | int = 0) -> Pointer:
        return array + (outer * self.outer + inner * self.inner + position * self.position)


class Panels(NamedTuple):
    """Parameters of `pack`, which the source's `Strides` follow."""

    inner: Any
    depth: Any
    columns: Any
    width: Any
    count: Any


def pack(code: Function, is_transposed: bool) -> None:
    """Lays out keys, transposed, or values, as [outer, inner, panel, depth, column]. A task is a panel."""
    task = Task(code)
    p, strides = task.read(Panels), task.read(Strides)
    outer, inner, panel = unravel(task.index, p.inner, p.count)
    target, source = task.array(0) + task.index * p.depth * p.width, strides.at(task.array(1), outer, inner)
    for column in code.range(panel * p.width, ((panel + 1) * p.width).at_most(p.columns), code.lanes):
        left = p.columns - column
        for row in code.range(0, p.depth):
            if is_transposed:
                values = strided_load(source + (column * strides.position + row), strides.position, left)
            else:
                values = (source + (row * strides.position + column)).load(code.lanes, code.first_lanes(left))
            (target + (row * p.width + column - panel * p.width)).store(values)


class Attention(NamedTuple):
    """Parameters. `Strips` follow for keys and values, and `Strides` for the result, queries and bias.

    Query `q` sees the last `window` of the first `q + reach` keys.
    """

    inner: Any
    key_inner: Any
    queries: Any
    query_block: Any
    keys: Any
    size: Any
    value_size: Any
    reach: Any
    window: Any
    scale: Any  # the bits of a float64


def attend(code: Function, bias_type: str, is_bias_repeated: bool, zero_when_masked: bool) -> None:
    """Arrays: result, queries, packed keys, packed values, and the bias if it has a type."""
    task, entries = Task(code), code.stack(INT, MOST_QUERIES)
    p, comparing, mixing = task.read(Attention), task.read(Strips), task.read(Strips)
    y, q, b = (task.read(Strides) for _ in range(3))
    outer, inner, block = unravel(task.index, p.inner, (p.queries + p.query_block - 1) // p.query_block)
    top, head = block * p.query_block, outer * p.key_inner + inner % p.key_inner
    rows, scale = (p.queries - top).at_most(p.query_block), p.scale.bits_as(DOUBLE).to(FLOAT)

    def seen_by(query: Value) -> tuple[Value, Value]:
        end = (query + p.reach).at_most(p.keys).at_least(0)
        return (query + p.reach - p.window).at_least(0).at_most(end), end

    def padded(columns: Value, strips: Strips) -> Value:
        return (columns + strips.width - 1) // strips.width * strips.width

    first, end = seen_by(top)[0], seen_by(top + rows - 1)[1]
    pitch = padded(p.keys, comparing) + code.lanes  # a power of two would put all rows in one cache set
    for row in code.range(0, rows):
        entries[row] = q.at(task.array(1), outer, inner, top + row).as_integer()
    for key in code.range(first - first % comparing.width, end, comparing.width):
        panel = task.array(2) + (head * padded(p.keys, comparing) + key) * p.size
        columns, target = (p.keys - key).at_most(comparing.width), (task.scratch + key).as_integer()
        call_strips(
            comparing, Strip(target, pitch, rows, columns, entries.as_integer(), 0, 1, 0, p.size, panel, 0)
        )

    for row in code.range(0, rows):
        scores, (start, stop) = task.scratch + row * pitch, seen_by(top + row)
        entries[row] = scores.as_integer()
        for offset, mask in code.vectors(stop - start):
            value = (scores + (start + offset)).load(code.lanes, mask) * scale
            if bias_type:
                bias = b.at(task.array(4, STORED[bias_type]), outer, inner, top + row)
                value += (
                    decoded(bias[0], bias_type)
                    if is_bias_repeated
                    else load(bias + (start + offset), bias_type, mask)
                )
            (scores + (start + offset)).store(value, mask)
        softmax_row(scores + start, scores + start, stop - start, zero_when_masked)
        for hidden, count in ((scores + first, start - first), (scores + stop, end - stop)):
            for offset, mask in code.vectors(count):
                (hidden + offset).store(code.zeros(), mask)

    for column in code.range(0, p.value_size, mixing.width):
        panel = task.array(3) + (head * padded(p.value_size, mixing) + column) * p.keys
        target = (y.at(task.array(0), outer, inner, top) + column).as_integer()
        for key in code.range(first, end.at_least(first + 1), _KEY_BLOCK):
            arguments = Strip(
                target, y.position, rows, (p.value_size - column).at_most(mixing.width), entries.as_integer(),
                0, 1, 4 * key, (end - key).at_most(_KEY_BLOCK), panel + key * mixing.width,
                (key > first).select(target, 0), y.position,
            )  # fmt: skip
            call_strips(mixing, arguments)
