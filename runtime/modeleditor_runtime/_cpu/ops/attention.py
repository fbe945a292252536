"""Scaled dot-product attention, in ONNX's form and in those of com.microsoft."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._node import Node
from ..kernels import MICROSOFT, operator
from ..operands import (
    Array,
    choose,
    in_float32,
    narrow,
    on_axis,
    require_broadcast,
    require_rank,
    require_shape,
    scalar,
)  # fmt: skip
from .movement import pad_constant
from .normalization import rms_normalization
from .reduction import largest
from .rotary import merge_heads, rotate_at, split_heads


class _Stages(NamedTuple):
    products: Array
    capped: Array
    masked: Array
    weights: Array
    output: Array


def require_heads(q: Array, k: Array, v: Array) -> None:
    """All are [batch, head, position, channel], and a group of query heads shares each key head."""
    for name, x in (("query", q), ("key", k), ("value", v)):
        require_rank(x, name, 4, 4)
    require_shape(k, "key", (len(q), *k.shape[1:3], q.shape[3]))
    require_shape(v, "value", (*k.shape[:3], v.shape[3]))
    if k.shape[1] == 0 or q.shape[1] % k.shape[1]:
        raise ValueError(f"{q.shape[1]} query heads do not divide among {k.shape[1]} key heads")


def default_scale(head_size: int) -> float:
    return 1 / math.sqrt(max(head_size, 1))


def _attend(
    q: Array, k: Array, v: Array, scale: float, *, bias: Array | None = None, visible: Array | None = None,
    softcap: float = 0.0, sinks: Array | None = None, zero_when_masked: bool = True,
) -> _Stages:  # fmt: skip
    require_heads(q, k, v)
    shape = (*q.shape[:3], k.shape[2])
    grouped = (*k.shape[:2], q.shape[1] // k.shape[1] * q.shape[2])
    products = ((q * scale).reshape(*grouped, q.shape[3]) @ k.mT).reshape(shape)
    masked = capped = softcap * np.tanh(products / softcap) if softcap else products
    if bias is not None:
        require_broadcast(bias, "the attention bias", shape)
        masked = masked + narrow(bias, q.dtype)
    if visible is not None:
        require_broadcast(visible, "the attention mask", shape)
        masked = np.where(visible, masked, -np.inf)
    peak = largest(masked, (3,))
    if sinks is not None:
        peak = np.maximum(peak, sinks)
    hidden = (peak == -np.inf) & zero_when_masked
    weights = masked - np.where(hidden, 0, peak)
    np.exp(weights, out=weights)
    total = weights.sum(3, keepdims=True) + (0 if sinks is None else np.exp(sinks - peak))
    weights /= np.where(hidden, 1, total)
    output = weights.reshape(*grouped, shape[3]) @ narrow(v, q.dtype)
    return _Stages(products, capped, masked, weights, output.reshape(*shape[:3], v.shape[3]))


def _with_past(k: Array, v: Array, past_key: Array | None, past_value: Array | None) -> tuple[Array, Array]:
    if past_key is None and past_value is None:
        return k, v
    if past_key is None or past_value is None:
        raise ValueError("past_key and past_value must be given together")
    return np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)


@operator("Attention")
def attention(
    q: Array, k: Array, v: Array, mask: Array | None = None, past_key: Array | None = None,
    past_value: Array | None = None, lengths: Array | None = None, *,
    is_causal: int = 0, kv_num_heads: int = 0, q_num_heads: int = 0, qk_matmul_output_mode: int = 0,
    scale: float | None = None, softcap: float = 0.0, softmax_precision: int = 0,
    left_window_size: int = -1, right_window_size: int = -1,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    rank, dtype = q.ndim, q.dtype
    if rank == 3:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    require_heads(q, k, v)
    k, v = _with_past(k, v, past_key, past_value)
    keys, offset = np.arange(k.shape[2]), 0 if past_key is None else past_key.shape[2]
    positions = np.arange(q.shape[2])[:, None] + offset
    visible, bias = np.array(True), None
    if lengths is not None:
        require_shape(lengths, "nonpad_kv_seqlen", [len(q)])
        visible = keys < on_axis(lengths, 0, 4)
        if past_key is None:
            positions = positions + on_axis(lengths, 0, 4) - q.shape[2]
    if is_causal or right_window_size >= 0:
        visible = visible & (keys - positions <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        visible = visible & (positions - keys <= left_window_size)
    if mask is not None:
        if mask.ndim and mask.shape[-1] < len(keys):
            visible = visible & (keys < mask.shape[-1])
            mask = pad_constant(mask, [0] * mask.ndim, [0] * (mask.ndim - 1) + [len(keys) - mask.shape[-1]])
        visible, bias = (visible & mask, None) if mask.dtype == bool else (visible, mask)
    working = np.dtype(np.float64 if dtype == np.float64 or softmax_precision == 11 else np.float32)
    stages = _attend(
        narrow(q, working), narrow(k, working), v, default_scale(q.shape[3]) if scale is None else scale,
        bias=bias, visible=visible if visible.ndim or not visible else None, softcap=softcap,
    )  # fmt: skip
    shown = choose("qk_matmul_output_mode", qk_matmul_output_mode, dict(enumerate(stages[:4])))
    return (
        narrow(merge_heads(stages.output) if rank == 3 else stages.output, dtype),
        k,
        v,
        narrow(shown, dtype),
    )


def _has_input(node: Node, *positions: int) -> bool:
    return any(position < len(node.inputs) and node.inputs[position] for position in positions)


def _decline_shared_cache(node: Node) -> str | None:
    return "past_sequence_length and cache_indirection are not supported" if _has_input(node, 8, 9) else None


def _unpack_projections(q: Array, k: Array | None, v: Array | None, heads: int) -> list[Array]:
    if k is None:
        require_rank(q, "a packed query", 5, 5)
        return list(q.transpose(3, 0, 2, 1, 4))
    if v is None:
        require_rank(k, "a packed key", 5, 5)
        return [split_heads(q, heads), *k.transpose(3, 0, 2, 1, 4)]
    return [split_heads(q, heads), *(x if x.ndim == 4 else split_heads(x, heads) for x in (k, v))]


def _padding_mask(mask: Array, batch: int, length: int) -> Array:
    """Which keys count, from any of the forms of key_padding_mask."""
    require_rank(mask, "key_padding_mask", 1, 3)
    if mask.ndim > 1:
        return (mask > 0).reshape(len(mask), 1, math.prod(mask.shape[1:-1]), mask.shape[-1])
    if len(mask) not in (batch, 3 * batch + 2):
        raise ValueError(f"key_padding_mask has {len(mask)} lengths for a batch of {batch}")
    return np.arange(length) < on_axis(mask[:batch], 0, 4)


@operator("MultiHeadAttention", domain=MICROSOFT, declines=_decline_shared_cache)
@in_float32
def multi_head_attention(
    query: Array, key: Array | None = None, value: Array | None = None, bias: Array | None = None,
    key_padding_mask: Array | None = None, attention_bias: Array | None = None,
    past_key: Array | None = None, past_value: Array | None = None, *,
    num_heads: int, mask_filter_value: float = -10000.0, scale: float = 0.0, unidirectional: int = 0,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    q, k, v = _unpack_projections(query, key, value, num_heads)
    if bias is not None:
        hidden = num_heads * q.shape[3]
        require_shape(bias, "bias", [2 * hidden + num_heads * v.shape[3]])
        q_bias, k_bias, v_bias = (
            part.reshape(num_heads, 1, -1) for part in np.split(bias, [hidden, 2 * hidden])
        )
        q = q + q_bias
        # Keys that arrive split into heads come from a cache, and carry their bias already.
        if key is None or key.ndim != 4:
            k, v = k + k_bias, v + v_bias
    k, v = _with_past(k, v, past_key, past_value)
    if key_padding_mask is not None:
        penalty = np.where(_padding_mask(key_padding_mask, len(q), k.shape[2]), 0, mask_filter_value)
        attention_bias = penalty if attention_bias is None else attention_bias + penalty
    offset = 0 if past_key is None else past_key.shape[2]
    visible = np.tri(q.shape[2], k.shape[2], offset, bool) if unidirectional and q.shape[2] > 1 else None
    scale = scale or default_scale(q.shape[3])
    stages = _attend(q, k, v, scale, bias=attention_bias, visible=visible, zero_when_masked=False)
    return merge_heads(stages.output), k, v, stages.masked


def _decline_special_cache(node: Node) -> str | None:
    kinds = {node.attributes.get(name, "NONE") for name in ("k_quant_type", "v_quant_type")}
    if kinds != {"NONE"} or _has_input(node, 12, 13):
        return "a quantised key-value cache is not supported"
    return "sliding_window_cache is not supported" if node.attributes.get("sliding_window_cache") else None


def grouped_projections(
    query: Array, key: Array | None, value: Array | None, heads: int, kv_heads: int
) -> tuple[Array, Array, Array]:
    if key is not None and value is not None:
        return split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)
    if key is not None or value is not None:
        raise ValueError("key and value must be given together")
    packed = split_heads(query, heads + 2 * kv_heads)
    return packed[:, :heads], packed[:, heads : heads + kv_heads], packed[:, heads + kv_heads :]


def cache_extents(
    seqlens_k: Array, total: int, batch: int, fresh: int, past: int, valid: Array | None = None
) -> list[tuple[int, int]]:
    """For each batch entry, the number of cached tokens before this step and after it."""
    if seqlens_k.size != batch or (valid is not None and valid.size != batch):
        raise ValueError(f"seqlens_k and query_seqlens must have one entry for each of the {batch} sequences")
    extents = []
    for entry, last in enumerate(seqlens_k.ravel().tolist()):
        end = last + 1
        start = end - (min(fresh, end) if valid is None else int(valid.flat[entry]))
        if end < 0 or not 0 <= start <= min(past, end) or max(end, start + fresh) > max(total, past):
            raise ValueError(
                f"seqlens_k is {last}, which does not fit {past} cached tokens, {fresh} new ones "
                f"and a total_sequence_length of {total}"
            )
        extents.append((start, end))
    return extents


def _grown_cache(past: Array | None, fresh: Array, extents: list[tuple[int, int]], length: int) -> Array:
    present = np.zeros((*fresh.shape[:2], length, fresh.shape[3]), fresh.dtype)
    if past is not None:
        require_shape(past, "the past cache", (*fresh.shape[:2], past.shape[2], fresh.shape[3]))
    for entry, (start, _) in enumerate(extents):
        if past is not None:
            present[entry, :, :start] = past[entry, :, :start]
        present[entry, :, start : start + fresh.shape[2]] = fresh[entry]
    return present


@operator("GroupQueryAttention", domain=MICROSOFT, declines=_decline_special_cache)
@in_float32
def group_query_attention(
    query: Array, key: Array | None, value: Array | None, past_key: Array | None, past_value: Array | None,
    seqlens_k: Array, total_sequence_length: Array, cos: Array | None = None, sin: Array | None = None,
    position_ids: Array | None = None, attention_bias: Array | None = None, head_sink: Array | None = None,
    k_scale: None = None, v_scale: None = None, q_norm: Array | None = None, k_norm: Array | None = None,
    query_seqlens: Array | None = None, *,
    num_heads: int, kv_num_heads: int, causal: int = 1, do_rotary: int = 0, local_window_size: int = -1,
    qk_output: int = 0, rotary_interleaved: int = 0, scale: float = 0.0, smooth_softmax: int = 0,
    softcap: float = 0.0, qk_norm_epsilon: float = 1e-6, q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0, k_quant_type: str = "NONE", v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0, sliding_window_cache: int = 0,
) -> tuple[Array, ...]:  # fmt: skip
    q, k, v = grouped_projections(query, key, value, num_heads, kv_num_heads)
    require_heads(q, k, v)
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    batch, _, length, size = q.shape
    total, past = (
        scalar(total_sequence_length, "total_sequence_length"),
        0 if past_key is None else past_key.shape[2],
    )
    extents = cache_extents(seqlens_k, total, batch, k.shape[2], past, query_seqlens)
    positions = np.array([start for start, _ in extents], np.int64)[:, None] + np.arange(length)
    if q_norm is not None:
        q, _ = rms_normalization(q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm is not None:
        k, _ = rms_normalization(k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        angles = positions if position_ids is None else position_ids
        q, k = (rotate_at(x, cos, sin, angles, rotary_interleaved) for x in (q, k))
    present_key = _grown_cache(past_key, k, extents, max(total, past))
    present_value = _grown_cache(past_value, v, extents, max(total, past))
    sinks = np.zeros((), q.dtype) if smooth_softmax == 1 else None
    if head_sink is not None:
        require_shape(head_sink, "head_sink", [num_heads])
        sinks = on_axis(head_sink, 1, 4)
    if attention_bias is not None:
        require_rank(attention_bias, "attention_bias", 4, 4)
        attention_bias = np.broadcast_to(attention_bias, (batch, *attention_bias.shape[1:]))
    y = np.empty((*q.shape[:3], v.shape[3]), q.dtype)
    scores = np.zeros((*q.shape[:3], total if qk_output else 0), q.dtype)
    for entry, (_, end) in enumerate(extents):
        one, distance = slice(entry, entry + 1), positions[entry, :, None] - np.arange(end)
        window = local_window_size if local_window_size >= 0 else math.inf
        stages = _attend(
            q[one], present_key[one, :, :end], present_value[one, :, :end], scale or default_scale(size),
            bias=None if attention_bias is None else attention_bias[one, ..., :end],
            visible=(distance >= 0) & (distance < window) if causal else None, softcap=softcap, sinks=sinks,
        )  # fmt: skip
        y[one] = stages.output
        if qk_output:
            before = np.where(stages.masked == -np.inf, 0, stages.masked)
            scores[one, ..., :end] = choose("qk_output", qk_output, {1: before, 2: stages.weights})
    return merge_heads(y), present_key, present_value, scores
