"""onnxruntime's attention and rotary embedding, from its schemas."""

from __future__ import annotations

from typing import Any

import numpy as np

from .attention import attended, capped, merge_heads, rotated, rows_of, split_heads
from .microsoft import MICROSOFT, codes_in
from .normalization import rms_normalization, softmax
from .registry import Array, NotDefined, define


@define(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Array:
    if scale != 1:
        raise NotDefined("nothing says what is scaled")
    pairs = rotary_embedding_dim // 2 or cos.shape[1]
    heads = split_heads(x, num_heads or x.shape[2] // (2 * pairs)) if x.ndim == 3 else x
    if positions.ndim < 2:  # The position of the first token.
        positions = positions.item() + np.arange(heads.shape[2])[None]
    y = rotated(heads, cos[positions, :pairs], sin[positions, :pairs], interleaved)
    return merge_heads(y) if x.ndim == 3 else y


def _unpadded(mask: Array, batch: int, keys: int) -> Array:
    """Which keys count, from their lengths, or from flags for each key or each query and key."""
    if mask.ndim == 1:
        return np.arange(keys) < mask[:batch].reshape(-1, 1, 1, 1)
    return mask.reshape(batch, 1, -1, keys) > 0


@define(MICROSOFT + "MultiHeadAttention")
def multi_head_attention(
    query: Array,
    key: Any = None,
    value: Any = None,
    bias: Any = None,
    padding: Any = None,
    attention_bias: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    *,
    outputs: int,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> tuple[Array | None, ...]:
    if query.ndim == 5:
        q, k, v = query.transpose(3, 0, 2, 1, 4)
    elif key.ndim == 5:
        q, (k, v) = split_heads(query, num_heads), key.transpose(3, 0, 2, 1, 4)
    else:
        q, k, v = (split_heads(x, num_heads) if x.ndim == 3 else x for x in (query, key, value))
    if bias is not None:
        width = num_heads * q.shape[3]
        q_bias, k_bias, v_bias = (
            part.reshape(num_heads, 1, -1) for part in np.split(bias, [width, 2 * width])
        )
        q = q + q_bias
        if key is None or key.ndim != 4:  # Cached keys and values have had their bias.
            k, v = k + k_bias, v + v_bias
    past = 0 if past_key is None else past_key.shape[2]
    if past_key is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)

    def weigh(scores: Array, rows: slice) -> tuple[Array, Array]:
        if attention_bias is not None:
            scores = scores + rows_of(attention_bias, rows)
        if padding is not None:
            counted = rows_of(_unpadded(padding, len(q), k.shape[2]), rows)
            scores = scores + np.where(counted, 0, mask_filter_value)
        if unidirectional:
            is_seen = np.arange(k.shape[2]) <= past + np.arange(q.shape[2])[rows, None]
            scores = np.where(is_seen, scores, -np.inf)
        return softmax(scores, -1), scores

    y, scores = attended(q, k, v, scale or None, weigh, outputs > 3)
    return merge_heads(y), k, v, scores


def _appended(past: Any, new: Array, capacity: int, starts: Array, counts: Array) -> Array:
    present = np.zeros((*new.shape[:2], capacity, new.shape[3]))
    for b, (start, count) in enumerate(zip(starts, counts, strict=True)):
        if start:
            present[b, :, :start] = past[b, :, :start]
        present[b, :, start : start + count] = new[b, :, :count]
    return present


def _cache_codes(x: Array, step: Array, bits: int) -> Array:
    return np.clip(np.round(x / step), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def resident(tokens: Array, capacity: int, window: int) -> Array:
    """How many of a sequence's last tokens a windowed cache holds."""
    gap = capacity - window + 1
    return np.where(tokens <= capacity, tokens, tokens - gap * np.ceil((tokens - capacity) / gap).astype(int))


def _shifted(cache: Array, offsets: Array, length: int) -> Array:
    """Row i of each sequence is its row i + offset, or the nearest one that exists."""
    rows = np.clip(np.arange(length) + offsets[:, None], 0, cache.shape[2] - 1)
    return np.take_along_axis(cache, rows[:, None, :, None], 2)


@define(MICROSOFT + "GroupQueryAttention")
def group_query_attention(
    query: Array,
    key: Any,
    value: Any,
    past_key: Any,
    past_value: Any,
    last_positions: Array,
    total: Array,
    cos: Any = None,
    sin: Any = None,
    position_ids: Any = None,
    attention_bias: Any = None,
    head_sink: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    q_norm_weight: Any = None,
    k_norm_weight: Any = None,
    query_lengths: Any = None,
    *,
    outputs: int,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = float(np.float32(1e-6)),
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> tuple[Array | None, ...]:
    bits = kv_cache_bit_width
    if {k_quant_type, v_quant_type} != {"NONE"} and (not bits or past_key.dtype.kind not in "iu"):
        raise NotDefined("caches of small floats")
    if key is None:
        q, k, v = np.split(split_heads(query, num_heads + 2 * kv_num_heads), [num_heads, -kv_num_heads], 1)
    else:
        q = split_heads(query, num_heads)
        k, v = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if q_norm_weight is not None:
        q = rms_normalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)[0]
        k = rms_normalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)[0]

    length, fresh, ends = q.shape[2], k.shape[2], last_positions.ravel() + 1
    counts = np.minimum(length, ends) if query_lengths is None else query_lengths
    positions = (ends - counts)[:, None] + np.arange(length)
    if do_rotary:
        angles = positions if position_ids is None else position_ids
        if position_ids is not None and query_lengths is None and length == total.item():  # The first prompt.
            angles = position_ids.flat[0] + np.arange(length)[None]
        angles = np.where(np.arange(length) < counts[:, None], angles, 0)
        q = rotated(q, cos[angles], sin[angles], rotary_interleaved)
        k = rotated(k, cos[angles], sin[angles], rotary_interleaved) if fresh else k
    if bits:
        k_scale, v_scale = (x.reshape(kv_num_heads, 1, -1) if x.size > 1 else x for x in (k_scale, v_scale))
        k, v = _cache_codes(k, k_scale, bits) * k_scale, _cache_codes(v, v_scale, bits) * v_scale
        past_key, past_value = (
            (codes_in(x, 4) - 8.0 if bits == 4 else x) * step
            for x, step in ((past_key, k_scale), (past_value, v_scale))
        )
    if sliding_window_cache:
        room = past_key.shape[2]
        past_key, past_value = (
            _shifted(
                x, resident(ends - counts, room, local_window_size) - (ends - counts), max(total.item(), room)
            )
            for x in (past_key, past_value)
        )
    # With no new keys, the cache is another layer's and already holds these tokens.
    added, capacity = counts * bool(fresh), max(total.item(), 0 if past_key is None else past_key.shape[2])
    k, v = (
        _appended(old, new, capacity, ends - added, added) for old, new in ((past_key, k), (past_value, v))
    )

    keys = np.arange(total.item())
    # A sink is the score of one more key, which has no value.
    sink = (0.0 if smooth_softmax == 1 else -np.inf) if head_sink is None else head_sink.reshape(-1, 1, 1)

    def weigh(scores: Array, rows: slice) -> tuple[Array, Array]:
        behind = positions[:, None, rows, None] - keys
        allowed = (keys < ends.reshape(-1, 1, 1, 1)) & ((behind >= 0) | (not causal))
        if local_window_size >= 0:
            allowed = allowed & (behind < local_window_size)
        scores = capped(scores, max(softcap, 0))
        if attention_bias is not None:
            scores = scores + rows_of(attention_bias, rows)[..., : len(keys)]
        extended = [np.where(allowed, scores, -np.inf), np.broadcast_to(sink, (*scores.shape[:3], 1))]
        weights = np.where(allowed, softmax(np.concatenate(extended, -1), -1)[..., :-1], 0.0)
        return weights, weights if qk_output == 2 else np.where(allowed, scores, 0.0)

    y, scores = attended(q, k[:, :, : len(keys)], v[:, :, : len(keys)], scale or None, weigh, outputs > 3)
    if sliding_window_cache:
        k, v = (_shifted(x, ends - resident(ends, room, local_window_size), room) for x in (k, v))
    if bits:
        k, v = (_cache_codes(x, step, bits).astype(np.int8) for x, step in ((k, k_scale), (v, v_scale)))
    if bits == 4:
        k, v = (((x[..., ::2] + 8.0) + 16 * (x[..., 1::2] + 8.0)).astype(np.uint8) for x in (k, v))
    return merge_heads(y), k, v, scores
