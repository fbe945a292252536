"""Tensors as [batch, head, position, channel]: splitting, rotary embeddings and key-value caches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...._operators.microsoft import CacheStep
from ...shaders.elements import DType
from ...tracing.builder import Builder, ceil_div
from ...tracing.tensors import Shape, Tensor, View
from ..map import copy_into, reshape
from .product import in_fours

_SWAP_HEADS = (0, 2, 1, 3)


def split_heads(b: Builder, x: View, heads: int) -> View:
    """From [batch, position, hidden]."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"{list(x.shape)} does not divide into {heads} heads")
    return reshape(b, x, [*x.shape[:2], heads, x.shape[2] // heads]).transpose(_SWAP_HEADS)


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
    if x.ndim != 4 or cos.ndim != (3 if positions is None else 2) or sin.shape != cos.shape:
        raise ValueError("the ranks of the input, cos_cache and sin_cache do not fit")
    batch, heads, length, size = x.shape
    pairs = cos.shape[-1]
    if 2 * pairs > size:
        raise ValueError(f"the caches turn {2 * pairs} channels, but a head has {size}")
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


def _check_cache(past: View, fresh: View) -> None:
    if past.ndim != 4 or (*past.shape[:2], past.shape[3]) != (*fresh.shape[:2], fresh.shape[3]):
        raise ValueError(f"a cache of {list(past.shape)} does not fit new entries of {list(fresh.shape)}")


def after_past(b: Builder, past: View | None, fresh: View) -> View:
    """The two joined along positions."""
    if past is None:
        return fresh
    _check_cache(past, fresh)
    batch, heads, length, size = fresh.shape
    present = b.empty(fresh.dtype, [batch, heads, past.shape[2] + length, size]).view()
    copy_into(b, present.slice(2, 0, past.shape[2]), past)
    copy_into(b, present.slice(2, past.shape[2], length), fresh)
    return present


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
