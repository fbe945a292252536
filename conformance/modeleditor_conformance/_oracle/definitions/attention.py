"""Attention and rotary embeddings. Heads are laid out as [batch, head, position, size]."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .normalization import softmax
from .registry import Array, define

Weigh = Callable[[Array, slice], tuple[Array, Array]]
"""From the scaled products of some queries to their weights, and the scores that an output may show."""

_SCORES_AT_ONCE = 1 << 18


def split_heads(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


def shared(x: Array, heads: int) -> Array:
    """Each head repeated for the adjacent ones that read it."""
    return x if x.shape[1] == heads else x.repeat(heads // x.shape[1], 1)


def attended(
    q: Array, k: Array, v: Array, scale: float | None, weigh: Weigh, shows_scores: bool
) -> tuple[Array, Array | None]:
    """The weighted values, and perhaps the scores to show. A long sequence's queries go a block at a time."""
    k, v = shared(k, q.shape[1]).swapaxes(2, 3), shared(v, q.shape[1])
    step = max(_SCORES_AT_ONCE // max(len(q) * q.shape[1] * k.shape[3], 1), 1)
    parts, scores = [], []
    for rows in (slice(start, start + step) for start in range(0, max(q.shape[2], 1), step)):
        weights, shown = weigh(q[:, :, rows] @ k * (q.shape[3] ** -0.5 if scale is None else scale), rows)
        parts.append(weights @ v)
        scores += [shown] * shows_scores
    return np.concatenate(parts, 2), np.concatenate(scores, 2) if scores else None


def rows_of(mask: Array, rows: slice) -> Array:
    return mask[..., rows, :] if mask.ndim > 1 and mask.shape[-2] > 1 else mask


def capped(scores: Array, softcap: float) -> Array:
    return softcap * np.tanh(scores / softcap) if softcap else scores


@define("Attention")
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    lengths: Any = None,
    *,
    outputs: int,
    is_causal: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
) -> tuple[Array | None, ...]:
    is_packed, offset = q.ndim == 3, np.array(0)
    if is_packed:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    if past_key is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
        offset = np.array(past_key.shape[2])
    keys = np.arange(k.shape[2])
    ends = len(keys) if lengths is None else lengths.reshape(-1, 1, 1, 1)
    if lengths is not None and past_key is None:
        offset = ends - q.shape[2]

    def weigh(raw: Array, rows: slice) -> tuple[Array, Array]:
        allowed, ahead = keys < ends, keys - (offset + np.arange(q.shape[2])[rows, None])
        if is_causal or right_window_size >= 0:
            allowed = allowed & (ahead <= (0 if is_causal else right_window_size))
        if left_window_size >= 0:
            allowed = allowed & (ahead >= -left_window_size)
        bias = np.where(allowed, 0.0, -np.inf)
        if mask is not None:
            given = rows_of(mask, rows)
            added = np.where(given, 0.0, -np.inf) if mask.dtype.kind == "b" else given.astype(np.float64)
            missing = [(0, 0)] * (mask.ndim - 1) + [(0, len(keys) - mask.shape[-1])]
            bias = bias + np.pad(added, missing, constant_values=-np.inf)
        limited = capped(raw, softcap)
        masked = limited + bias
        weights = np.where((bias == -np.inf).all(-1, keepdims=True), 0.0, softmax(masked, -1))
        return weights, (raw, limited, masked, weights)[qk_matmul_output_mode]

    y, scores = attended(q, k, v, scale, weigh, outputs > 3)
    return merge_heads(y) if is_packed else y, k, v, scores


def rotated(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    """`cos` and `sin` are [batch, position, pair]. Elements past those pairs stay."""
    pairs, cos, sin = cos.shape[-1], cos[:, None], sin[:, None]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    y = x.copy()
    y[..., first] = cos * x[..., first] - sin * x[..., second]
    y[..., second] = sin * x[..., first] + cos * x[..., second]
    return y


@define("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Any = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    if cos.shape[-1] != (rotary_embedding_dim or heads.shape[3]) // 2:
        raise ValueError("the caches do not hold one angle for each rotated pair")
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    y = rotated(heads, cos, sin, interleaved)
    return merge_heads(y) if x.ndim == 3 else y


@define("LinearAttention")
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past: Any = None,
    decay: Any = None,
    beta: Any = None,
    *,
    outputs: int,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
) -> tuple[Array, ...]:
    state_heads, output_heads = v_num_heads or kv_num_heads, v_num_heads or q_num_heads
    q = shared(split_heads(query, q_num_heads), output_heads)
    k, v = shared(split_heads(key, kv_num_heads), state_heads), split_heads(value, state_heads)
    batch, _, steps, width = k.shape
    state = np.zeros((batch, state_heads, width, v.shape[3])) if past is None else past
    y = np.zeros((batch, output_heads, steps, v.shape[3]))
    states = np.zeros((batch, steps if outputs > 2 else 0, *state.shape[1:]))
    for t in range(steps):
        update = v[:, :, t]
        if "gated" in update_rule:
            state = np.exp(split_heads(decay, state_heads)[:, :, t, :, None]) * state
        if "delta" in update_rule:
            update = beta[:, t, :, None] * (update - np.einsum("bhkv,bhk->bhv", state, k[:, :, t]))
        state = state + k[:, :, t, :, None] * update[:, :, None]
        y[:, :, t] = np.einsum("bhk,bhkv->bhv", q[:, :, t], shared(state, output_heads))
        states[:, t : t + 1] = state[:, None]
    return merge_heads(y) * (scale or 1 / math.sqrt(width)), state, states
