"""Rotary position embeddings, in ONNX's form and in com.microsoft's."""

from __future__ import annotations

from ..._node import Node
from ..builder import Builder
from ..elements import FLOATS, I64
from ..kernels.heads import empty_heads, rotate, split_heads
from ..kernels.map import reshape
from ..registry import operator
from ..tensors import Tensor, View


def _check_pairs(heads: View, cos: View, rotary_embedding_dim: int) -> None:
    channels = rotary_embedding_dim or heads.shape[-1]
    if heads.ndim != 4 or cos.shape[-1:] != (channels // 2,):
        raise ValueError(f"turning {channels} channels needs caches whose last axis is {channels // 2}")


@operator("RotaryEmbedding", types=FLOATS | {I64})
def rotary_embedding(
    b: Builder,
    x: View,
    cos: View,
    sin: View,
    position_ids: View | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(b, x, num_heads) if x.ndim == 3 else x
    _check_pairs(heads, cos, rotary_embedding_dim)
    y, target = empty_heads(b, x.dtype, heads.shape, merged=x.ndim == 3)
    rotate(b, heads, target, cos, sin, position_ids, interleaved, wrapping=True)
    return y


def _scales(node: Node) -> str | None:
    return None if node.attributes.get("scale", 1) in (0, 1) else "a scale other than 1 is not supported"


@operator("RotaryEmbedding", domain="com.microsoft", types=FLOATS | {I64}, declines=_scales)
def microsoft_rotary_embedding(
    b: Builder,
    x: View,
    position_ids: View,
    cos: View,
    sin: View,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    if cos.ndim != 2 or sin.shape != cos.shape:
        raise ValueError("cos_cache and sin_cache must be matrices of one shape")
    heads = split_heads(b, x, num_heads or x.shape[2] // max(2 * cos.shape[1], 1)) if x.ndim == 3 else x
    # The caches may cover a whole head although only a part of it turns.
    pairs = min(rotary_embedding_dim // 2 or cos.shape[1], cos.shape[1])
    cos, sin = cos.slice(1, 0, pairs), sin.slice(1, 0, pairs)
    _check_pairs(heads, cos, rotary_embedding_dim)
    y, target = empty_heads(b, x.dtype, heads.shape, merged=x.ndim == 3)
    counting = position_ids.size == 1
    positions = reshape(b, position_ids, [1, 1]) if counting else position_ids
    rotate(b, heads, target, cos, sin, positions, interleaved, counting=counting)
    return y
