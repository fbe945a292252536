"""Rotary position embeddings, in ONNX's form and in com.microsoft's."""

from __future__ import annotations

from ..._operators.microsoft import decline_rotary_embedding, require_position_ids, require_rotary_caches
from ..._operators.operands import require_rank
from ..kernels.map import reshape
from ..kernels.products.heads import empty_heads, rotate, split_heads
from ..shaders.elements import FLOATS, I64
from ..tracing import Builder, Tensor, View, operator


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
    require_rank(x, "the input", 3, 4)
    heads = split_heads(b, x, num_heads) if x.ndim == 3 else x
    require_rotary_caches(heads, cos, rotary_embedding_dim)
    y, target = empty_heads(b, x.dtype, heads.shape, merged=x.ndim == 3)
    rotate(b, heads, target, cos, sin, position_ids, interleaved, wrapping=True)
    return y


@operator("RotaryEmbedding", domain="com.microsoft", types=FLOATS | {I64}, declines=decline_rotary_embedding)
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
    require_rank(x, "the input", 3, 4)
    require_rank(cos, "cos_cache", 2, 2)
    heads = split_heads(b, x, num_heads or x.shape[2] // max(2 * cos.shape[1], 1)) if x.ndim == 3 else x
    require_rotary_caches(heads, cos, rotary_embedding_dim)
    y, target = empty_heads(b, x.dtype, heads.shape, merged=x.ndim == 3)
    require_position_ids(position_ids.shape, heads.shape[0], heads.shape[2])
    counting = position_ids.size == 1
    positions = reshape(b, position_ids, [1, 1]) if counting else position_ids
    rotate(b, heads, target, cos, sin, positions, interleaved, counting=counting)
    return y
