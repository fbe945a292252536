"""What onnxruntime's optimiser writes for a transformer, from its schemas and its CPU and CUDA kernels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .activations import gelu
from .attention import merge_heads, rotated, split_heads
from .microsoft import MICROSOFT
from .normalization import layer_normalization, softmax
from .registry import Array, NotDefined, define

_EPSILON = float(np.float32(1e-12))


def _seen(mask: Array, batch: int, queries: int, keys: int) -> Array:
    """For each sequence, query and key, whether mask_index lets it through."""
    seen = np.zeros((batch, queries, keys), bool)
    for b in range(batch):
        if mask.ndim == 1:
            seen[b, :, mask[batch + b] if len(mask) == 2 * batch else 0 : mask[b]] = True
        else:
            seen[b] = (mask[b, 0, keys - queries : keys, :keys] if mask.ndim == 4 else mask[b]) > 0
    return seen


def _weighted_values(q: Array, k: Array, v: Array, scale: float, added: Any) -> Array:
    return merge_heads(softmax(q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5) + added, -1) @ v)


@define(MICROSOFT + "Attention")
def attention(
    x: Array,
    weights: Array,
    bias: Any = None,
    mask: Any = None,
    past: Any = None,
    attention_bias: Any = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Array, Array | None]:
    if past_present_share_buffer:
        raise NotDefined("the cache is a buffer of fixed length")
    width = qkv_hidden_sizes[0] if qkv_hidden_sizes else weights.shape[1] // 3
    parts = np.split(x @ weights + (0 if bias is None else bias), [width, 2 * width], -1)
    q, k, v = (split_heads(part, num_heads) for part in parts)
    positions = np.arange(x.shape[1])[:, None] + (0 if past is None else past.shape[3])
    if do_rotary:
        size = rotary_embedding_dim or q.shape[3]
        angles = positions[None] / 10000 ** (np.arange(0, size, 2) / size)
        q, k = (rotated(part, np.cos(angles), np.sin(angles), 0) for part in (q, k))
    if past is not None:
        k, v = np.concatenate([past[0], k], 2), np.concatenate([past[1], v], 2)
    added = 0.0 if attention_bias is None else attention_bias
    if mask is not None:
        added = added + np.where(_seen(mask, len(x), x.shape[1], k.shape[2]), 0, mask_filter_value)[:, None]
    if unidirectional:
        added = added + np.where(np.arange(k.shape[2]) > positions, -np.inf, 0)
    return _weighted_values(q, k, v, scale, added), np.stack([k, v]) if k.shape == v.shape else None


def _real(codes: Array, scale: Array, zero: Any) -> Array:
    return (codes.astype(np.float64) - (0 if zero is None else zero)) * scale


@define(MICROSOFT + "QAttention")
def quantized_attention(
    x: Array,
    weight: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Any = None,
    x_zero: Any = None,
    weight_zero: Any = None,
    past: Any = None,
    **attributes: Any,
) -> tuple[Array, Array | None]:
    return attention(
        _real(x, x_scale, x_zero), _real(weight, weight_scale, weight_zero), bias, mask, past, **attributes
    )


@define(MICROSOFT + "EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Array,
    segment_ids: Any,
    words: Array,
    positions: Array,
    segments: Any,
    gamma: Array,
    beta: Array,
    mask: Any = None,
    position_ids: Any = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> tuple[Array, Array, Array]:
    total = words[ids] + (positions[: ids.shape[1]] if position_ids is None else positions[position_ids])
    if segment_ids is not None:
        total = total + segments[segment_ids]
    counts = np.zeros(len(ids)) if mask is None else np.count_nonzero(mask == 1, 1)
    return layer_normalization(total, gamma, beta, epsilon=epsilon)[0], counts.astype(np.int32), total


@define(MICROSOFT + "QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Array, segment_ids: Any, *operands: Any, epsilon: float = _EPSILON
) -> tuple[Array, Array, Array]:
    groups = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    tables: list[Any] = [None if group[0] is None else _real(*group) for group in groups]
    return embed_layer_normalization(ids, segment_ids, *tables, *operands[5:6], epsilon=epsilon)


def _bucket(distance: int, buckets: int, longest: int) -> int:
    """exact + floor(log(distance / exact) / log(longest / exact) * rest), in integers, which do not round."""
    exact, rest = buckets // 2, buckets - buckets // 2
    if distance < exact:
        return distance
    return exact + max(n for n in range(rest) if distance**rest * exact**n >= longest**n * exact**rest)


@define(MICROSOFT + "RelativePositionBias")
def relative_position_bias(
    table: Array, queries: Array, keys: Array, *, max_distance: int, is_bidirectional: int = 0
) -> Array:
    count, heads = table.shape
    y = np.empty((1, heads, queries.item(), keys.item()))
    for row, column in np.ndindex(y.shape[2:]):
        if is_bidirectional:
            bucket = _bucket(abs(row - column), count // 2, max_distance) + (column > row) * (count // 2)
        else:
            bucket = _bucket(max(row - column, 0), count, max_distance)
        y[0, :, row, column] = table.ravel()[bucket::count]
    return y


@define(MICROSOFT + "GatedRelativePositionBias")
def gated_relative_position_bias(
    query: Array,
    query_bias: Array,
    position_bias: Array,
    weight: Array,
    bias: Array,
    eco_a: Array,
    offsets: Any = None,
    *,
    num_heads: int,
) -> Array:
    query = query + query_bias if offsets is None else restore_padding(query + query_bias, offsets)
    halves = np.split(split_heads(query, num_heads) @ weight + bias, 2, -1)
    update, reset = (1 / (1 + np.exp(-half.sum(-1, keepdims=True))) for half in halves)
    return (update * (reset * eco_a - 1) + 2) * position_bias


@define(MICROSOFT + "GemmFastGelu")
def gemm_fast_gelu(x: Array, w: Array, bias: Any = None) -> Array:
    return gelu(x @ w + (0 if bias is None else bias), approximate="tanh")


@define(MICROSOFT + "RemovePadding")
def remove_padding(x: Array, counts: Array) -> tuple[Array, ...]:
    is_token = np.arange(x.shape[1]) < counts[:, None]
    offsets = np.concatenate([np.flatnonzero(is_token), np.flatnonzero(~is_token)]).reshape(is_token.shape)
    starts = np.cumsum([0, *counts])
    return x[is_token], offsets.astype(np.int32), starts.astype(np.int32), counts.max(keepdims=True)


@define(MICROSOFT + "RestorePadding")
def restore_padding(x: Array, offsets: Array) -> Array:
    y = np.zeros((*offsets.shape, x.shape[1]))
    y[np.unravel_index(offsets.ravel()[: len(x)], offsets.shape)] = x
    return y


@define(MICROSOFT + "PackedMultiHeadAttention")
def packed_multi_head_attention(
    query: Array,
    key: Any,
    value: Any,
    bias: Any,
    offsets: Array,
    starts: Array,
    attention_bias: Any = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> Array:
    parts = (
        [query, key, value]
        if key is not None
        else list(query.transpose(2, 0, 1, 3).reshape(3, len(query), -1))
    )
    if bias is not None:
        width = parts[0].shape[1]
        parts = [x + added for x, added in zip(parts, np.split(bias, [width, 2 * width]), strict=True)]
    results = []
    for b, (start, end) in enumerate(itertools.pairwise(starts)):
        q, k, v = (split_heads(x[None, start:end], num_heads) for x in parts)
        added = (
            0
            if attention_bias is None
            else attention_bias[b % len(attention_bias), :, : end - start, : end - start]
        )
        results.append(_weighted_values(q, k, v, scale, added)[0])
    return np.concatenate(results)


@define(MICROSOFT + "PackedAttention")
def packed_attention(
    x: Array,
    weights: Array,
    bias: Array,
    *others: Any,
    qkv_hidden_sizes: Sequence[int] = (),
    **attributes: Any,
) -> Array:
    width = qkv_hidden_sizes[0] if qkv_hidden_sizes else weights.shape[1] // 3
    q, k, v = np.split(x @ weights, [width, 2 * width], -1)
    return packed_multi_head_attention(q, k, v, bias, *others, **attributes)
