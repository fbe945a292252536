"""GroupQueryAttention's own steps: growing the cache, and attending for a token or a few."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..emit import DOUBLE, FLOAT, Function, Pointer, Value, Variable
from .rows import softmax_row
from .tasks import Task, unravel


class Heads(NamedTuple):
    """Parameters. A `Cache` follows."""

    kv_heads: Any
    group: Any
    fresh: Any
    size: Any
    pairs: Any
    window: Any
    scale: Any  # the bits of a float64
    q_batch: Any
    q_row: Any
    k_start: Any
    k_batch: Any
    k_row: Any
    v_start: Any
    v_batch: Any
    v_row: Any


class Cache(NamedTuple):
    """Each batch entry's number of cached tokens follows, paired with its number after the step."""

    past: Any
    capacity: Any


# The arrays. ROTATED is [batch, head, position, channel], and RESULT is [batch, position, head, channel].
RESULT, ROTATED, PRESENT_KEY, PRESENT_VALUE, QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, COS, SIN = range(11)


def _copy(target: Pointer, source: Pointer | None, count: Value) -> None:
    code = target.code
    for offset, mask in code.vectors(count):
        (target + offset).store(
            code.zeros() if source is None else (source + offset).load(code.lanes, mask), mask
        )


def _rotate(
    task: Task, p: Heads, target: Pointer, source: Pointer, position: Value, interleaved: bool
) -> None:
    code = target.code
    _copy(target + 2 * p.pairs, source + 2 * p.pairs, p.size - 2 * p.pairs)

    def turn(pair: Value, first: Value, second: Value, lanes: int, mask: Value | None) -> None:
        cos, sin = (
            (task.array(table) + (position * p.pairs + pair)).load(lanes, mask) for table in (COS, SIN)
        )
        x, y = (source + first).load(lanes, mask), (source + second).load(lanes, mask)
        (target + first).store(x * cos - y * sin, mask)
        (target + second).store(x * sin + y * cos, mask)

    if interleaved:
        for pair in code.range(0, p.pairs):
            turn(pair, 2 * pair, 2 * pair + 1, 1, None)
    else:
        for pair, mask in code.vectors(p.pairs):
            turn(pair, pair, pair + p.pairs, code.lanes, mask)


def append(code: Function, interleaved: bool, attends: bool) -> None:
    """One task is one key head of one batch entry."""
    task = Task(code)
    p, cache = task.read(Heads), task.read(Cache)
    entry, head = unravel(task.index, p.kv_heads)
    start, end = task.parameters[2 * entry], task.parameters[2 * entry + 1]
    keys, values = (
        task.array(index) + task.index * cache.capacity * p.size for index in (PRESENT_KEY, PRESENT_VALUE)
    )
    for present, past in ((keys, PAST_KEY), (values, PAST_VALUE)):
        _copy(present, task.array(past) + task.index * cache.past * p.size, start * p.size)
        _copy(present + (start + p.fresh) * p.size, None, (cache.capacity - start - p.fresh) * p.size)
    for row in code.range(0, p.fresh):
        key = task.array(KEY) + (p.k_start + entry * p.k_batch + row * p.k_row + head * p.size)
        value = task.array(VALUE) + (p.v_start + entry * p.v_batch + row * p.v_row + head * p.size)
        _rotate(task, p, keys + (start + row) * p.size, key, start + row, interleaved)
        _copy(values + (start + row) * p.size, value, p.size)
        for member in code.range(0, p.group):
            query = task.array(QUERY) + (
                entry * p.q_batch + row * p.q_row + (head * p.group + member) * p.size
            )
            rotated = task.array(ROTATED) + ((task.index * p.group + member) * p.fresh + row) * p.size
            _rotate(task, p, rotated, query, start + row, interleaved)
            if attends:
                last = (start + row + 1).at_most(end)
                first = (start + row + 1 - p.window).at_least(0).at_most(last)
                place = ((entry * p.fresh + row) * p.kv_heads + head) * p.group + member
                result = task.array(RESULT) + place * p.size
                _attend(
                    task, p, result, rotated, keys + first * p.size, values + first * p.size, last - first
                )


def _attend(
    task: Task, p: Heads, result: Pointer, query: Pointer, keys: Pointer, values: Pointer, count: Value
) -> None:
    code, weights, lanes, together = result.code, task.scratch, result.code.lanes, 4
    scale = p.scale.bits_as(DOUBLE).to(FLOAT)
    for first in code.range(0, count, together):
        rows = [(first + index).at_most(count - 1) for index in range(together)]
        sums = [Variable(code.zeros()) for _ in rows]
        for offset, mask in code.vectors(p.size):
            factors = (query + offset).load(lanes, mask) * scale
            for row, total in zip(rows, sums, strict=True):
                total.value = factors.times_plus(
                    (keys + (row * p.size + offset)).load(lanes, mask), total.value
                )
        for row, total in zip(rows, sums, strict=True):
            weights[row] = total.value.sum()
    softmax_row(weights, weights, count, zero_when_masked=True)
    for first in code.range(0, p.size, together * lanes):
        masks = [code.first_lanes(p.size - first - index * lanes) for index in range(together)]
        sums = [Variable(code.zeros()) for _ in masks]
        for row in code.range(0, count):
            for index, (mask, total) in enumerate(zip(masks, sums, strict=True)):
                value = (values + (row * p.size + first + index * lanes)).load(lanes, mask)
                total.value = value.times_plus(weights[row], total.value)
        for index, (mask, total) in enumerate(zip(masks, sums, strict=True)):
            with code.when(first + index * lanes < p.size):
                (result + (first + index * lanes)).store(total.value, mask)
