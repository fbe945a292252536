"""ONNX's Attention, and com.microsoft's MultiHeadAttention."""

from __future__ import annotations

import functools

import numpy as np

from ..._interface.node import Node
from ..attention import SCORE_STAGES, Shown, default_scale, key_reach, past_length, require_heads
from ..kernels import MICROSOFT, attributes_of, in_float32, narrow, operator
from ..microsoft import HIDDEN_SCORE, decline_multi_head_attention, padding_mask_shape, require_multi_head
from ..operands import Array, choose, on_axis, require_shape
from .rotary import merge_heads, split_heads
from .scoring import Band, Scoring, attend

Outputs = tuple[Array, Array, Array, Array | None]


def _with_past(k: Array, v: Array, past_key: Array | None, past_value: Array | None) -> tuple[Array, Array]:
    if past_key is None or past_value is None:
        return k, v
    return np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)


@operator("Attention")
@attributes_of(key_reach)
def attention(
    q: Array, k: Array, v: Array, mask: Array | None = None, past_key: Array | None = None,
    past_value: Array | None = None, lengths: Array | None = None, *, node: Node,
    kv_num_heads: int = 0, q_num_heads: int = 0, qk_matmul_output_mode: int = 0, scale: float | None = None,
    softcap: float = 0.0, softmax_precision: int = 0, **reach: int,
) -> Outputs:  # fmt: skip
    rank, dtype = q.ndim, q.dtype
    if rank == 3:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    require_heads(q, k, v)
    start = past_length(k, v, past_key, past_value)
    k, v = _with_past(k, v, past_key, past_value)
    band = Band(start, k.shape[2], *key_reach(**reach))
    bands = None
    if lengths is not None:
        require_shape(lengths, "nonpad_kv_seqlen", [len(q)])
        # Without a past, the queries are the last of each sequence's keys.
        bands = [
            band._replace(start=end - q.shape[2] if past_key is None else band.start, end=end)
            for end in lengths.tolist()
        ]
    # Keys past the end of a short mask are hidden.
    key_limit = min(mask.shape[-1], k.shape[2]) if mask is not None and mask.ndim else None
    scoring = Scoring(default_scale(q.shape[3]) if scale is None else scale, softcap, mask, key_limit)
    stage = choose("qk_matmul_output_mode", qk_matmul_output_mode, SCORE_STAGES)
    shown = Shown(stage, np.empty((*q.shape[:3], k.shape[2]), dtype)) if len(node.outputs) > 3 else None
    working = np.dtype(np.float64 if dtype == np.float64 or softmax_precision == 11 else np.float32)
    y = attend(narrow(q, working), k, v, scoring, bands or band, shown)
    return narrow(merge_heads(y) if rank == 3 else y, dtype), k, v, shown.scores if shown else None


def _unpack_projections(q: Array, k: Array | None, v: Array | None, heads: int) -> list[Array]:
    if k is None:
        if v is not None:
            raise ValueError("value is given without key")
        require_shape(q, "a packed query", (*q.shape[:2], heads, 3, *q.shape[-1:]))
        return list(q.transpose(3, 0, 2, 1, 4))
    if v is None:
        require_shape(k, "a packed key", (*k.shape[:2], heads, 2, *k.shape[-1:]))
        return [split_heads(q, heads), *k.transpose(3, 0, 2, 1, 4)]
    return [split_heads(q, heads), *(x if x.ndim == 4 else split_heads(x, heads) for x in (k, v))]


def _padding_mask(mask: Array, batch: int, length: int) -> Array:
    """Positive for the keys that count, from any of the forms of key_padding_mask."""
    if shape := padding_mask_shape(mask, batch):
        return mask.reshape(shape)
    return np.arange(length) < on_axis(mask[:batch], 0, 4)


@operator("MultiHeadAttention", domain=MICROSOFT, declines=decline_multi_head_attention)
@functools.partial(in_float32, as_given=(5,))
def multi_head_attention(
    query: Array, key: Array | None = None, value: Array | None = None, bias: Array | None = None,
    key_padding_mask: Array | None = None, attention_bias: Array | None = None,
    past_key: Array | None = None, past_value: Array | None = None, *, node: Node,
    num_heads: int, mask_filter_value: float = -10000.0, scale: float = 0.0, unidirectional: int = 0,
) -> Outputs:  # fmt: skip
    q, k, v = _unpack_projections(query, key, value, num_heads)
    require_multi_head(q, k, v, bias, num_heads, unidirectional)
    if bias is not None:
        hidden = num_heads * q.shape[3]
        q_bias, k_bias, v_bias = (
            part.reshape(num_heads, 1, -1) for part in np.split(bias, [hidden, 2 * hidden])
        )
        q = q + q_bias
        # Keys that arrive split into heads come from a cache, and carry their bias already.
        if key is None or key.ndim != 4:
            k, v = k + k_bias, v + v_bias
    start = past_length(k, v, past_key, past_value)
    k, v = _with_past(k, v, past_key, past_value)
    causal = bool(unidirectional) and q.shape[2] > 1
    scoring = Scoring(
        scale or default_scale(q.shape[3]),
        mask=attention_bias,
        padding=None if key_padding_mask is None else _padding_mask(key_padding_mask, len(q), k.shape[2]),
        penalty=mask_filter_value,
        # In onnxruntime too, a query on left padding stays finite, so that no NaN reaches the next layer.
        zero_when_masked=causal,
    )
    band = Band(start, k.shape[2], ahead=0 if causal else None)
    scores = np.empty((*q.shape[:3], k.shape[2]), q.dtype) if len(node.outputs) > 3 else None
    y = attend(q, k, v, scoring, band, None if scores is None else Shown("masked", scores, HIDDEN_SCORE))
    return merge_heads(y), k, v, scores
