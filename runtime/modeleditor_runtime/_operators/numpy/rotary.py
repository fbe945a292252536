"""Rotary position embeddings, and the split of a hidden axis into heads."""

from __future__ import annotations

import numpy as np

from ..attention import rotary_pairs, shape_by_heads
from ..kernels import MICROSOFT, in_float32, operator
from ..microsoft import decline_rotary_embedding, require_position_ids, require_rotary_caches
from ..operands import Array, require_rank


def split_heads(x: Array, heads: int) -> Array:
    """[batch, position, hidden] as [batch, head, position, channel]."""
    return x.reshape(shape_by_heads(x.shape, heads)).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


def _rotate(x: Array, cos: Array, sin: Array, positions: Array | None, interleaved: int) -> Array:
    """Turn pairs of the first channels of each head."""
    pairs = rotary_pairs(x, cos, sin, positions)
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    cos, sin, y = cos[:, None], sin[:, None], x.copy("K")
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    return y


def rotate_at(x: Array, cos: Array, sin: Array, positions: Array, interleaved: int) -> Array:
    require_position_ids(positions.shape, len(x), x.shape[2])
    if positions.size == 1:
        positions = positions.reshape(1, 1) + np.arange(x.shape[2])
    if positions.size and not 0 <= positions.min() <= positions.max() < len(cos):
        raise IndexError(f"positions {positions.min()} to {positions.max()} leave a cache of {len(cos)}")
    return _rotate(x, cos, sin, positions, interleaved)


@operator("RotaryEmbedding")
@in_float32
def rotary_embedding(
    x: Array, cos: Array, sin: Array, position_ids: Array | None = None, *,
    interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0,
) -> Array:  # fmt: skip
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    require_rotary_caches(heads, cos, rotary_embedding_dim)
    y = _rotate(heads, cos, sin, position_ids, interleaved)
    return merge_heads(y) if x.ndim == 3 else y


@operator("RotaryEmbedding", domain=MICROSOFT, declines=decline_rotary_embedding)
@in_float32
def microsoft_rotary_embedding(
    x: Array, position_ids: Array, cos: Array, sin: Array, *,
    interleaved: int = 0, is_packed_batching: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:  # fmt: skip
    require_rank(cos, "cos_cache", 2, 2)
    heads = split_heads(x, num_heads or x.shape[2] // max(2 * cos.shape[1], 1)) if x.ndim == 3 else x
    require_rank(heads, "the input", 4, 4)
    require_rotary_caches(heads, cos, rotary_embedding_dim)
    y = rotate_at(heads, cos, sin, position_ids, interleaved)
    return merge_heads(y) if x.ndim == 3 else y
