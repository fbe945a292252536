"""Tensors as [batch, head, position, channel]: splitting, rotary embeddings and key-value caches."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...._operators.attention import rotary_pairs, shape_by_heads
from ...._operators.microsoft import CacheStep
from ...shaders.elements import F32, I32, DType
from ...tracing import Builder, Shape, Tensor, View, ceil_div
from ..map import reshape
from .product import in_fours

_SWAP_HEADS = (0, 2, 1, 3)


def split_heads(b: Builder, x: View, heads: int) -> View:
    """From [batch, position, hidden]."""
    return reshape(b, x, shape_by_heads(x.shape, heads)).transpose(_SWAP_HEADS)


def empty_heads(b: Builder, dtype: DType, shape: Shape, *, merged: bool) -> tuple[Tensor, View]:
    """A new tensor, [batch, position, hidden] if `merged`, and its view by heads."""
    if not merged:
        tensor = b.empty(dtype, shape)
        return tensor, tensor.view()
    batch, heads, positions, size = shape
    tensor = b.empty(dtype, [batch, positions, heads * size])
    return tensor, tensor.reshape([batch, positions, heads, size]).view().transpose(_SWAP_HEADS)


def view_uniforms(views: Mapping[str, View | None]) -> dict[str, Any]:
    uniforms: dict[str, Any] = {}
    for name, view in views.items():
        if view is not None:
            uniforms |= {f"{name}_offset": view.offset, f"{name}_strides": view.strides}
    return uniforms


def bases(views: Mapping[str, View | None]) -> dict[str, Tensor]:
    return {name: view.base for name, view in views.items() if view is not None}


def rotate(
    b: Builder,
    x: View,
    target: View,
    cos: View,
    sin: View,
    positions: View | None,
    interleaved: int,
    *,
    counting: bool = False,
    wrapping: bool = False,
    extents: Tensor | None = None,
) -> None:
    """Turn pairs of each head's first channels.

    The caches are [batch, position, pair], or else [row, pair] with `positions` choosing the rows.
    If `counting`, `positions` holds where each sequence starts. If `wrapping`, they may count from the end.
    With `extents`, as attention takes them, the position of padding may lie outside the caches.
    """
    pairs = rotary_pairs(x, cos, sin, positions)
    batch, heads, length, size = x.shape
    if positions is None:
        cos, sin = (cache.broadcast_to([batch, length, pairs]) for cache in (cos, sin))
    else:
        positions = positions.broadcast_to([batch, length])
    views = {"x": x, "cos": cos, "sin": sin, "positions": positions}
    grid = [batch, heads, length, ceil_div(size, 2)]
    b.dispatch(
        "attention/rotate",
        {**bases(views), "extents": extents},
        {"y": target.base},
        view_uniforms({**views, "y": target})
        | {"grid": grid, "size": size, "pairs": pairs, "cache_rows": cos.shape[0], "counting": int(counting)},
        threads=batch * heads * length * grid[3],
        fault=None if positions is None else f"a position is outside the {cos.shape[0]} rows of cos_cache",
        interleaved=bool(interleaved),
        wrapping=wrapping,
    )


def grown_cache(
    b: Builder, past: View | None, fresh: View, extents: Tensor, dtype: DType, step: CacheStep
) -> Tensor:
    """For each sequence: what it had in the past, then the fresh entries, then zeros."""
    batch, heads, count, size = fresh.shape
    present = b.empty(dtype, [batch, heads, step.capacity, size])
    views = {"fresh": fresh, "past": past}
    width = 4 if all(view is None or in_fours(view) for view in views.values()) else 1
    b.dispatch(
        "attention/cache",
        {**bases(views), "extents": extents},
        {"present": present},
        view_uniforms(views) | {"grid": present.shape, "count": count, "is_shared": int(step.is_shared)},
        threads=present.size // width,
        vec4=("fresh", "past", "present") if width == 4 else (),
        width=width,
        drops_padding=step.is_padded,
    )
    return present


def append_in_place(
    b: Builder, caches: Sequence[Tensor], q: View, k: View, v: View, last: Tensor, step: CacheStep,
    angles: tuple[View, View] | None, interleaved: int,
) -> tuple[View, Tensor]:  # fmt: skip
    """Gives the queries, turned if there are `angles`, and the extents. All are read or written in fours."""
    batch, heads, count, size = k.shape
    views, turned, extents = {"k": k, "v": v}, angles and b.empty(F32, q.shape), b.empty(I32, [batch, 2])
    uniforms: dict[str, Any] = {"heads": heads, "capacity": step.past, "longest": step.longest}
    uniforms |= {
        "latest": step.past - step.fresh,
        "grid": [batch, 2 * heads + q.shape[1] * bool(angles), count, size],
    }
    fault = step.misfit
    if angles:
        views |= {"q": q, "cos": angles[0], "sin": angles[1]}
        uniforms |= {
            "pairs": rotary_pairs(q, *angles, extents.view().slice(1, 0, 1)),
            "cache_rows": angles[0].shape[0],
        }
        fault += f", or a position is outside the {angles[0].shape[0]} rows of cos_cache"
    b.dispatch(
        "attention/append",
        {**bases(views), "last": last},
        {"keys": caches[0], "values": caches[1], "turned": turned, "extents": extents},
        view_uniforms(views) | uniforms,
        threads=math.prod(uniforms["grid"]) // 4,
        vec4=("v", "keys", "values", "turned"),
        fault=fault,
        interleaved=bool(interleaved),
    )
    return turned.view() if turned else q, extents
