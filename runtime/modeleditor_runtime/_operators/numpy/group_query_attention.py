"""com.microsoft's GroupQueryAttention: attention with a key-value cache and rotary embeddings built in."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..._interface.node import Node
from ..attention import Shown, default_scale
from ..kernels import MICROSOFT, attributes_of, in_float32, operator
from ..microsoft import (
    CacheStep,
    cache_scale_shape,
    cache_step,
    counts_from_first_position,
    decline_group_query_attention,
)
from ..operands import Array, require_rank, require_shape
from .compact_caches import in_window, nearest_codes, signed_codes, stored_codes
from .normalization import rms_normalization
from .rotary import merge_heads, rotate_at, split_heads
from .scoring import Band, Scoring, attend

Extents = list[tuple[int, int]]


def _projections(
    query: Array, key: Array | None, value: Array | None, heads: int, kv_heads: int
) -> tuple[Array, Array, Array]:
    if key is not None and value is not None:
        return split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)
    if key is not None or value is not None:
        raise ValueError("key and value must be given together")
    packed = split_heads(query, heads + 2 * kv_heads)
    return packed[:, :heads], packed[:, heads : heads + kv_heads], packed[:, heads + kv_heads :]


def cache_extents(step: CacheStep, seqlens_k: Array, batch: int, valid: Array | None = None) -> Extents:
    """For each sequence, the position of its first query and its number of tokens after this step."""
    if seqlens_k.size != batch or (valid is not None and valid.size != batch):
        raise ValueError(f"seqlens_k and query_seqlens must have one entry for each of the {batch} sequences")
    extents = []
    for entry, last in enumerate(seqlens_k.ravel().tolist()):
        end = last + 1
        count = min(step.queries, end) if valid is None else int(valid.flat[entry])
        start = end - count
        fits = 0 <= count <= step.queries and 0 <= start <= min(step.past, step.capacity - step.fresh)
        if not fits or end > step.longest:
            raise ValueError(f"{step.misfit}: seqlens_k is {last}")
        extents.append((start, end))
    return extents


def _positions(step: CacheStep, extents: Extents, position_ids: Array | None, angles: int) -> Array:
    starts, ends = np.array(extents, np.int64).reshape(-1, 2).T[..., None]
    rows = np.arange(step.queries)
    if position_ids is None:
        positions = starts + rows
    elif counts_from_first_position(position_ids, len(extents), step):
        positions = position_ids.flat[0] + rows
    else:
        positions = position_ids[:, : step.queries]
    # Padding may stand anywhere, even outside the tables.
    return np.where((starts + rows >= ends) & ((positions < 0) | (positions >= angles)), 0, positions)


def _grown_cache(past: Array | None, fresh: Array, extents: Extents, step: CacheStep) -> Array:
    present = np.zeros((*fresh.shape[:2], step.capacity, fresh.shape[3]), fresh.dtype)
    for entry, (start, end) in enumerate(extents):
        kept, count = end if step.is_shared else start, end - start if step.is_padded else step.fresh
        if past is not None:
            present[entry, :, :kept] = past[entry, :, :kept]
        present[entry, :, kept : kept + count] = fresh[entry, :, :count]
    return present


@functools.partial(in_float32, as_given=(10,))
def plain_step(
    query: Array, key: Array | None, value: Array | None, past_key: Array | None, past_value: Array | None,
    seqlens_k: Array, total_sequence_length: Array, cos: Array | None = None, sin: Array | None = None,
    position_ids: Array | None = None, attention_bias: Array | None = None, head_sink: Array | None = None,
    k_scale: Any = None, v_scale: Any = None, q_norm: Array | None = None, k_norm: Array | None = None,
    query_seqlens: Array | None = None, *, node: Node,
    num_heads: int, kv_num_heads: int, causal: int = 1, do_rotary: int = 0, local_window_size: int = -1,
    qk_output: int = 0, rotary_interleaved: int = 0, scale: float = 0.0, smooth_softmax: int = 0,
    softcap: float = 0.0, qk_norm_epsilon: float = 1e-6, q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0, k_quant_type: str = "NONE", v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> tuple[Array | None, ...]:  # fmt: skip
    q, k, v = _projections(query, key, value, num_heads, kv_num_heads)
    if bits := kv_cache_bit_width:
        k_scale = k_scale.reshape(cache_scale_shape(k_scale, k, k_quant_type))
        v_scale = v_scale.reshape(cache_scale_shape(v_scale, v, v_quant_type))
        past_key, past_value = signed_codes(past_key, bits), signed_codes(past_value, bits)
    step = cache_step(
        q, k, v, past_key, past_value, total_sequence_length,
        bias=attention_bias, is_padded=query_seqlens is not None, shows_scores=len(node.outputs) > 3,
    )  # fmt: skip
    extents = cache_extents(step, seqlens_k, len(q), query_seqlens)
    if q_norm is not None:
        q, _ = rms_normalization(q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm is not None:
        k, _ = rms_normalization(k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        require_rank(cos, "cos_cache", 2, 2)
        positions = _positions(step, extents, position_ids, len(cos))
        q = rotate_at(q, cos, sin, positions, rotary_interleaved)
        k = k if step.is_shared else rotate_at(k, cos, sin, positions, rotary_interleaved)
    if bits:
        k, v = nearest_codes(k, k_scale, bits), nearest_codes(v, v_scale, bits)
    if step.is_shared and len(node.outputs) == 1 and past_key is not None and past_value is not None:
        k, v = past_key, past_value
    else:
        k, v = _grown_cache(past_key, k, extents, step), _grown_cache(past_value, v, extents, step)
    presents = k, v
    if bits:
        presents, k, v = (stored_codes(k, bits), stored_codes(v, bits)), k * k_scale, v * v_scale
    if head_sink is not None:
        require_shape(head_sink, "head_sink", [num_heads])
    elif smooth_softmax == 1:
        head_sink = np.zeros(num_heads, q.dtype)
    scoring = Scoring(
        scale or default_scale(q.shape[3]),
        softcap if softcap > 0 else 0.0,
        attention_bias,
        key_limit=None if attention_bias is None else attention_bias.shape[3],
        sinks=head_sink,
    )
    behind = local_window_size - 1 if local_window_size >= 0 else None
    bands = [Band(start, end, behind, 0 if causal else None) for start, end in extents]
    scores = np.empty((*q.shape[:3], step.total), q.dtype) if len(node.outputs) > 3 else None
    shown = None if scores is None else Shown("masked" if qk_output == 1 else "weights", scores, 0.0)
    return merge_heads(attend(q, k, v, scoring, bands, shown)), *presents, scores


@operator("GroupQueryAttention", domain=MICROSOFT, declines=decline_group_query_attention)
@attributes_of(plain_step)
def group_query_attention(*inputs: Any, sliding_window_cache: int = 0, **attributes: Any) -> Any:
    if not sliding_window_cache:
        return plain_step(*inputs, **attributes)
    return in_window(functools.partial(plain_step, **attributes), attributes["local_window_size"], *inputs)
