"""Scaled dot-product attention over [batch, head, position, channel], for every operator that needs it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...._errors import Unsupported
from ...._operators.attention import Shown, default_scale, require_heads
from ...device.batches import ELEMENT_WORK
from ...shaders.elements import F32
from ...tracing import Builder, Tensor, View, ceil_div
from ...tracing.builder import MAX_TRIPS
from ..map import reshape
from ..rows import TEAM, team_options
from .heads import bases, view_uniforms
from .matmul import matrix_source, swap_last_axes, with_one_tap
from .product import ENOUGH_WORKGROUPS, in_fours, product

_UNBOUNDED = 1 << 29
_MAX_SCORES = 1 << 24
"""Queries are taken in blocks, so that a long prompt's scores need no more elements than this."""
_LONGEST_LONE_ROW = 4096
_FLASH_QUERIES, _FLASH_KEYS, _FLASH_LARGEST_HEAD = 64, 8, 128
_FLASH_REGISTERS = 128  # for one thread's channels; most GPUs give it 255 in all
_FEWEST_FLASH_QUERIES, _LARGEST_HEAD = 16, 256
_LONGEST_PIECE = 2048  # keys, whose loops then stay within MAX_TRIPS


class Scoring(NamedTuple):
    scale: float | None = None
    softcap: float = 0.0
    bias: View | None = None
    """Broadcasts to [batch, head, query, key_limit]. Added or, if boolean, true for the keys that count."""
    padding: View | None = None
    """A second bias."""
    key_limit: int | None = None
    start: int = 0
    """The position, among the keys, of the first query."""
    extents: Tensor | None = None
    """int32 [batch, 2]: each sequence's own `start`, and its number of keys."""
    behind: int | None = None
    ahead: int | None = None
    """How many keys a query sees after its own position. Likewise `behind`."""
    sinks: Tensor | None = None
    zero_when_masked: bool = True
    """What a query that sees no key gives: zeros, or NaN."""


def _flash_parts(q: View, v: View) -> int:
    return ceil_div(q.shape[3] + v.shape[3], _FLASH_REGISTERS)


def fusion_for(b: Builder, q: View, k: View, v: View, target: View, *, is_bounded: bool) -> str | None:
    """The kernel that attends without a matrix of scores, if one does. It reads no key that no query sees.

    A software adapter is faster without them, unless the keys are `is_bounded` by a much larger cache.
    """
    if not all(0 < x.shape[3] <= _LARGEST_HEAD and in_fours(x) for x in (q, k, v, target)):
        return None
    if q.shape[2] < _FEWEST_FLASH_QUERIES:
        return "decode" if (b.hardware or is_bounded) and k.shape[2] else None
    parts = _flash_parts(q, v)
    fits = all(x.shape[3] <= _FLASH_LARGEST_HEAD and not x.shape[3] % (4 * parts) for x in (q, v))
    return "flash" if b.hardware and fits and parts * k.shape[2] <= MAX_TRIPS else None


def _decode(
    b: Builder, q: View, k: View, v: View, target: View, tensors: Mapping[str, Tensor | None],
    uniforms: dict[str, Any], parameters: Mapping[str, Any],
) -> None:  # fmt: skip
    rows, keys, views = math.prod(q.shape[:3]), k.shape[2], {"q": q, "k": k, "v": v}
    count = max(
        ceil_div(ENOUGH_WORKGROUPS, max(rows, 1)) if b.hardware else 1, ceil_div(keys, _LONGEST_PIECE)
    )
    pieces, operations = (
        b.empty(F32, [rows, count, v.shape[3] + 2]),
        2 * rows * keys * (q.shape[3] + v.shape[3]),
    )
    b.dispatch(
        "attention/decode",
        {**bases(views), **tensors, "sinks": None},
        {"pieces": pieces},
        uniforms
        | view_uniforms(views)
        | {"grid": [*q.shape[:3], count], "heads_per_key": q.shape[1] // k.shape[1]},
        groups=rows * count,
        workgroup_size=64 if b.hardware else 8,
        vec4=("q", "k"),
        work=8 * operations,
        operations=operations,
        key_size=q.shape[3],
        value_size=v.shape[3],
        **parameters,
    )
    b.dispatch(
        "attention/join",
        {"pieces": pieces, "sinks": tensors["sinks"]},
        {"y": target.base},
        uniforms | view_uniforms({"y": target}) | {"grid": target.shape, "count": count},
        threads=target.size,
        **parameters,
    )


def attend(
    b: Builder,
    q: View,
    k: View,
    v: View,
    target: View,
    scoring: Scoring,
    shown: Shown[Tensor] | None = None,
    *,
    is_bounded: bool = False,
) -> None:
    require_heads(q, k, v)
    batch, heads, queries, size = q.shape
    keys = k.shape[2]
    limit = keys if scoring.key_limit is None else min(scoring.key_limit, keys)
    given = {"bias": scoring.bias, "padding": scoring.padding}
    masks = {name: mask and mask.broadcast_to([batch, heads, queries, limit]) for name, mask in given.items()}
    tensors = {**bases(masks), "extents": scoring.extents, "sinks": scoring.sinks}
    uniforms = view_uniforms(masks) | {
        "scale": default_scale(size) if scoring.scale is None else float(scoring.scale),
        "softcap": float(scoring.softcap),
        "key_limit": limit,
        "start": scoring.start,
        "behind": _UNBOUNDED if scoring.behind is None else min(scoring.behind, _UNBOUNDED),
        "ahead": _UNBOUNDED if scoring.ahead is None else min(scoring.ahead, _UNBOUNDED),
    }
    parameters: dict[str, Any] = {
        "softcap": bool(scoring.softcap),
        "zero_when_masked": scoring.zero_when_masked,
    }

    views = {"q": q, "k": k, "v": v, "y": target}
    fusion = fusion_for(b, q, k, v, target, is_bounded=is_bounded) if shown is None else None
    if fusion == "decode":
        _decode(b, q, k, v, target, tensors, uniforms, parameters)
        return
    if fusion == "flash":
        parts = _flash_parts(q, v)
        grid = [batch, heads, ceil_div(queries, _FLASH_QUERIES)]
        b.dispatch(
            "attention/flash",
            {**bases({"q": q, "k": k, "v": v}), **tensors},
            {"y": target.base},
            uniforms
            | view_uniforms(views)
            | {"grid": grid, "queries": queries, "heads_per_key": heads // k.shape[1]},
            groups=math.prod(grid),
            workgroup_size=_FLASH_QUERIES * parts,
            vec4=tuple(views),
            work=batch * heads * queries * keys * (2 * (size + v.shape[3]) + ELEMENT_WORK),
            operations=2 * batch * heads * queries * keys * (size + v.shape[3]),
            parts=parts,
            tile=_FLASH_KEYS,
            key_size=size // 4,
            value_size=v.shape[3] // 4,
            **parameters,
        )
        return

    if 3 * keys > MAX_TRIPS * TEAM:
        raise Unsupported(f"{b.node}: attention over more than {MAX_TRIPS * TEAM // 3:,} keys")
    block = max(_MAX_SCORES // max(batch * heads * keys, 1), 1)
    for first in range(0, queries, block):
        count = min(block, queries - first)
        scores = b.empty(F32, [batch, heads, count, keys])
        _grouped_product(b, q.slice(2, first, count), swap_last_axes(k), scores.view())
        shown_rows = shown and shown.scores.view().slice(2, first, count)
        b.dispatch(
            "attention/weights",
            tensors,
            {"scores": scores, "shown": shown and shown.scores},
            uniforms
            | view_uniforms({"shown": shown_rows})
            | {"grid": scores.shape[:3], "first_query": first, "keys": keys}
            | {"shown_keys": shown_rows.shape[3] if shown_rows else 0}
            | {"shown_outside": shown.outside if shown else 0.0},
            work=3 * ELEMENT_WORK * scores.size,
            stage=shown and shown.stage,
            **team_options(b, batch * heads * count, b.hardware or keys > _LONGEST_LONE_ROW),
            **parameters,
        )
        _grouped_product(b, scores.view(), v, target.slice(2, first, count))


def _grouped_product(b: Builder, left: View, right: View, target: View) -> None:
    """Neighbouring heads of `left` share one head of `right`."""
    (batch, heads, rows, _), groups = left.shape, right.shape[1]
    if rows == 1:
        # While decoding, the heads of a group are the rows of one product, and read the cache once.
        outer: tuple[int, ...] = (batch, groups, heads // groups)
    else:
        outer = (batch, groups, heads // groups, rows)
        right = reshape(b, right, [batch, groups, 1, *right.shape[2:]])
        right = right.broadcast_to([*outer[:3], *right.shape[3:]])
    left, target = (reshape(b, x, [*outer, x.shape[3]]) for x in (left, target))
    product(b, with_one_tap(left), matrix_source(right, steady=True), target, steady=True)
