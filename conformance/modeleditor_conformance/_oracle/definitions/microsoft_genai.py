"""What onnxruntime-genai's builder writes, from onnxruntime's schemas, a token at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from . import attention, convolution
from .activations import sigmoid, softplus, swish
from .attention import capped, merge_heads, rotated, shared, split_heads
from .microsoft import MICROSOFT, codes_in
from .normalization import rms_normalization, softmax
from .registry import Array, NotDefined, define


def _with_states(run: Any, past: Any, length: int, window: int) -> tuple[Array, Array]:
    """`run` takes a state and a number of tokens. Each slot of a window is the state after a prefix."""
    if not window:
        return run(past, length)[:2]
    past = None if past is None else past[-1]
    y, state = run(past, length)[:2]
    counts = range(length - window + 1, length + 1)
    return y, np.stack([run(past, count)[1] if count > 0 else np.zeros(state.shape) for count in counts])


@define(MICROSOFT + "CausalConvWithState")
def causal_convolution(
    x: Array, w: Array, bias: Any = None, past: Any = None, *, activation: str = "none", dilation: int = 1,
    ndim: int = 1, state_window: int = 0, state_channels_last: int = -1, **variants: int,
) -> tuple[Array, Array]:  # fmt: skip
    if ndim != 1 or state_channels_last > 0 or any(variants.values()):
        raise NotDefined("this layout")

    def run(state: Any, count: int) -> Any:
        return convolution.causal_convolution(
            x[..., :count], w, bias, state, dilation=dilation, activation=activation
        )

    return _with_states(run, past, x.shape[2], state_window)


@define(MICROSOFT + "LinearAttention")
def linear_attention(
    query: Array, key: Array, value: Array, past: Any = None, decay: Any = None, beta: Any = None, *,
    q_num_heads: int, kv_num_heads: int, state_window: int = 0, **attributes: Any,
) -> tuple[Array, Array]:  # fmt: skip
    heads, key_heads = max(q_num_heads, kv_num_heads), key.shape[2] * q_num_heads // query.shape[2]
    query = merge_heads(shared(split_heads(query, q_num_heads), heads))
    key = merge_heads(shared(split_heads(key, key_heads), kv_num_heads))

    def run(state: Any, count: int) -> Any:
        q, k, v = (x[:, :count] for x in (query, key, value))
        gates = (x if x is None else x[:, :count] for x in (decay, beta))
        return attention.linear_attention(
            q, k, v, state, *gates, outputs=2, q_num_heads=heads, kv_num_heads=kv_num_heads, **attributes
        )

    return _with_states(run, past, query.shape[1], state_window)


@define(MICROSOFT + "GatedDeltaNet")
def gated_delta_net(
    q: Array, k: Any = None, v: Any = None, offsets: Any = None, decay: Any = None, beta: Any = None,
    past: Any = None, a_log: Any = None, dt_bias: Any = None, *, gate_activation: str = "none",
    gate_lower_bound: float = -5.0, beta_activation: str = "none", qk_l2_norm: int = 0,
    state_update_capacity: int = 0, **attributes: Any,
) -> tuple[Array, Array]:  # fmt: skip
    if k is None or q.ndim != 4 or state_update_capacity:
        raise NotDefined("packed operands and state updates")
    is_bounded = gate_activation in ("sigmoid", "kda")
    if qk_l2_norm:  # with the epsilons that onnxruntime's results show
        q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + (1e-6 if is_bounded else 1e-12)) for x in (q, k))
    if decay is not None and gate_activation != "none":
        rate = np.exp(a_log)[:, None]
        raw = decay.reshape(*v.shape[:3], -1) + dt_bias.reshape(len(rate), -1)
        decay = gate_lower_bound * sigmoid(rate * raw) if is_bounded else -rate * softplus(raw)
    if beta is not None and beta_activation == "sigmoid":
        beta = sigmoid(beta)
    flat: list[Any] = [x if x is None else x.reshape(*v.shape[:2], -1) for x in (q, k, v, decay)]
    y, state = linear_attention(
        flat[0], flat[1], flat[2], past if past is None else past.mT, flat[3], beta,
        q_num_heads=q.shape[2], kv_num_heads=v.shape[2], **attributes,
    )  # fmt: skip
    return y.reshape(v.shape), state.mT


@define(MICROSOFT + "LinearAttentionGate")
def linear_attention_gate(a: Array, dt_bias: Array, decay_scale: Array, b: Any = None) -> tuple[Array, Any]:
    return decay_scale * softplus(a + dt_bias), None if b is None else sigmoid(b)


@define(MICROSOFT + "GatedRMSNorm")
def gated_rms_norm(
    x: Array, scale: Array, gate: Array, *, epsilon: float = float(np.float32(1e-5)), activation: str = "silu"
) -> Array:
    y = rms_normalization(x.reshape(-1, len(scale)), scale, epsilon=epsilon)[0]
    return y.reshape(x.shape) * (sigmoid(gate) if activation == "sigmoid" else swish(gate))


@define(MICROSOFT + "GatedAdd")
def gated_add(x: Array, y: Array, gate: Array) -> Array:
    return x + y * gate


@define(MICROSOFT + "MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Array, positions: Array, cos: Array, sin: Array, *, mrope_section: Sequence[int],
    mrope_layout: int = 0, interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0, scale: float = 1.0,
) -> Array:  # fmt: skip
    if scale != 1:
        raise NotDefined("nothing says what is scaled")
    streams = np.repeat([0, 1, 2], mrope_section)
    if mrope_layout:
        streams[:] = 0
        for stream in (1, 2):
            streams[stream : 3 * mrope_section[stream] : 3] = stream
    tables = (
        np.stack([table[positions[s], pair] for pair, s in enumerate(streams)], -1) for table in (cos, sin)
    )
    heads = split_heads(x, num_heads or x.shape[2] // (2 * len(streams))) if x.ndim == 3 else x
    y = rotated(heads, next(tables), next(tables), interleaved)
    return merge_heads(y) if x.ndim == 3 else y


def _projections(query: Array, key: Any, value: Any, heads: int, kv_heads: int) -> list[Array]:
    joined = query if key is None else np.concatenate([query, key, value], -1)
    return np.split(split_heads(joined, heads + 2 * kv_heads), [heads, -kv_heads], 1)


@define(MICROSOFT + "SparseAttention")
def sparse_attention(
    query: Array, key: Any, value: Any, past_key: Array, past_value: Array, starts: Array, columns: Array,
    total: Array, lengths: Array, cos: Any = None, sin: Any = None, *, num_heads: int, kv_num_heads: int,
    sparse_block_size: int, scale: float = 0.0, do_rotary: int = 0, rotary_interleaved: int = 0,
) -> tuple[Array, Array, Array]:  # fmt: skip
    q, k, v = _projections(query, key, value, num_heads, kv_num_heads)
    positions = np.maximum(lengths - q.shape[2], 0)[:, None] + np.arange(q.shape[2])
    if do_rotary:
        q, k = (rotated(x, cos[positions], sin[positions], rotary_interleaved) for x in (q, k))
    keys, values, y = past_key.copy(), past_value.copy(), np.zeros(q.shape)
    for (entry, token), at in np.ndenumerate(positions):
        keys[entry, :, at], values[entry, :, at] = k[entry, :, token], v[entry, :, token]
        for head in range(num_heads):
            layout, row = head % len(starts), at // sparse_block_size
            blocks = columns[layout, starts[layout, row] : starts[layout, row + 1]]
            seen = (np.arange(at + 1)[:, None] // sparse_block_size == blocks).any(1).nonzero()[0]
            source = entry, head * kv_num_heads // num_heads, seen
            scores = keys[source] @ q[entry, head, token] * (scale or q.shape[3] ** -0.5)
            y[entry, head, token] = softmax(scores, 0) @ values[source]
    return merge_heads(y), keys, values


@define(MICROSOFT + "PagedAttention")
def paged_attention(
    query: Array, key: Any, value: Any, key_cache: Array, value_cache: Array, offsets: Array, known: Array,
    table: Array, cos: Any = None, sin: Any = None, slot_mapping: Any = None, sinks: Any = None,
    q_norm: Any = None, k_norm: Any = None, k_scale: Any = None, v_scale: Any = None, size_hints: Any = None,
    *, num_heads: int, kv_num_heads: int, scale: float = 0.0, softcap: float = 0.0,
    local_window_size: int = -1, do_rotary: int = 0, rotary_interleaved: int = 0,
    qk_norm_epsilon: float = float(np.float32(1e-6)), is_causal: int = 1, **variants: Any,
) -> tuple[Array, Array, Array]:  # fmt: skip
    is_varied = any(setting not in (0, "", "NONE", "SEPARATE") for setting in variants.values())
    if is_varied or not is_causal or any(x is not None for x in (slot_mapping, k_scale, v_scale)):
        raise NotDefined("this kind of cache")
    batched: list[Any] = [x if x is None else x[None] for x in (query, key, value)]
    q, k, v = _projections(batched[0], batched[1], batched[2], num_heads, kv_num_heads)
    if q_norm is not None:
        q, k = (rms_normalization(x, w, epsilon=qk_norm_epsilon)[0] for x, w in ((q, q_norm), (k, k_norm)))
    tokens = [
        (entry, known[entry] + at) for entry, count in enumerate(np.diff(offsets)) for at in range(count)
    ]
    if do_rotary:
        positions = np.array([[at for _, at in tokens]])
        q, k = (rotated(x, cos[positions], sin[positions], rotary_interleaved) for x in (q, k))
    keys, values, y, block = key_cache.copy(), value_cache.copy(), np.zeros(q.shape), key_cache.shape[1]
    for token, (entry, at) in enumerate(tokens):
        seen = np.arange(at + 1)[-local_window_size if local_window_size > 0 else 0 :]
        pages, slots = table[entry, seen // block], seen % block
        keys[pages[-1], slots[-1]], values[pages[-1], slots[-1]] = k[0, :, token], v[0, :, token]
        for head in range(num_heads):
            source = pages, slots, head * kv_num_heads // num_heads
            scores = capped(keys[source] @ q[0, head, token] * (scale or q.shape[3] ** -0.5), max(softcap, 0))
            weights = softmax(np.append(scores, -np.inf if sinks is None else sinks[head]), 0)
            y[0, head, token] = weights[:-1] @ values[source]
    return merge_heads(y)[0], keys, values


def _scaled_product(a: Array, weights: Array, scales: Array, block_size: int, bias: Any) -> Array:
    scaled = weights.astype(np.float64) * scales.repeat(block_size, 1)[:, : weights.shape[1]]
    return a @ scaled.T + (0 if bias is None else bias)


@define(MICROSOFT + "MatMulBlockQuantizedFp8Weight")
def float8_product(
    a: Array, b: Array, scales: Array, a_scale: Any = None, bias: Any = None, *, block_size: int = 128
) -> Array:
    if a_scale is not None:
        a = np.clip(a / a_scale, -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float64) * a_scale
    return _scaled_product(a, b, scales, block_size, bias)


@define(MICROSOFT + "MatMulBlockQuantizedFp4Weight")
def float4_product(
    a: Array, b: Array, scales: Array, factor: Array, input_scale: Any = None, bias: Any = None, *,
    block_size: int = 16,
) -> Array:  # fmt: skip
    codes = codes_in(b, 4).astype(np.int64)
    weights = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * np.where(codes < 8, 1, -1)
    decoded = scales.view(ml_dtypes.float8_e4m3fn).astype(np.float64)
    return _scaled_product(a, weights, decoded * factor, block_size, bias)
