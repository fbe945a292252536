"""The sort family: a stable merge sort in which each item finds its own place by binary search."""

from __future__ import annotations

import math

from ..device.batches import ELEMENT_WORK
from ..shaders.elements import U32, U32_QUAD
from ..tracing import Builder, Tensor, View, ceil_div
from .map import Operand, coordinate, elementwise


def sort(b: Builder, x: Operand, key: str, count: int | None = None) -> View:
    """The `count` items with the lowest keys in each row of the last axis, in order.

    `key` is a vec2<u32> formula of `x`. An item is a vec4<u32>: the key, the position in the row, and 0.
    """
    *rows, runs = x.shape
    count = runs if count is None else count
    ramps = {"position": coordinate(x.ndim - 1, x.ndim)}
    items = elementwise(b, f"vec4({key}, position, 0u)", U32_QUAD, {"x": x}, ramps=ramps)
    length = 1
    while runs > 1 and count:
        pairs, kept = ceil_div(runs, 2), min(2 * length, count)
        merged = b.empty(U32_QUAD, [*rows, pairs * kept])
        uniforms = {"runs": runs, "pairs": pairs, "length": length, "kept": kept}
        threads = math.prod(rows) * pairs * 2 * length
        work = ELEMENT_WORK * threads * length.bit_length()
        b.dispatch("merge", {"x": items}, {"y": merged}, uniforms, threads=threads, work=work)
        items, runs, length = merged, pairs, kept
    return items.view().slice(len(rows), 0, count)


def bisection(end: str, is_early: str) -> str:
    """Statements that declare `low`: the first `middle` below `end` that is not early, or else `end`."""
    return f"""
      var low = 0u;
      var high = {end};
      while (low < high) {{
        let middle = (low + high) >> 1u;
        if ({is_early}) {{ low = middle + 1u; }} else {{ high = middle; }}
      }}"""


def count_below(b: Builder, ascending: Tensor, count: int) -> Tensor:
    """For each number up to `count`, exclusive, how many of a sorted u32 vector are below it."""
    search = bisection("u.length", "load_ascending(middle) < index")
    uniforms, tables = {"length": ascending.size}, {"ascending": ascending}
    return elementwise(b, "low", U32, {}, uniforms, shape=[count], statements=search, tables=tables)
