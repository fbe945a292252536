"""com.microsoft's GroupQueryAttention: attention with a key-value cache and rotary embeddings built in."""

from __future__ import annotations

import numpy as np

from ..._node import Node
from ..builder import Builder
from ..elements import F32, FLOATS, I32, I64
from ..kernels.attention import Scoring, attend, check_heads
from ..kernels.heads import empty_heads, grown_cache, rotate, split_heads
from ..kernels.map import elementwise, reshape
from ..kernels.rows import normalize
from ..registry import operator
from ..tensors import Host, Tensor, View

_STAGES = {1: "visible", 2: "weights"}


def _unsupported_cache(node: Node) -> str | None:
    kinds = {node.attributes.get(name, "NONE") for name in ("k_quant_type", "v_quant_type")}
    if kinds != {"NONE"} or any(node.inputs[12:14]):
        return "a quantised key-value cache is not supported"
    return "sliding_window_cache is not supported" if node.attributes.get("sliding_window_cache") else None


def _extents(
    b: Builder, last: Tensor, valid: Tensor | None, batch: int, fresh: int, past: int, total: int
) -> Tensor:
    """For each sequence, the number of cached tokens before this step and after it."""
    operands = {"last": last.reshape([batch, 1])} | ({"valid": valid.reshape([batch, 1])} if valid else {})
    return elementwise(
        b,
        "select(0, select(end, start, index % 2u == 0u), fits)",
        I32,
        operands,
        {"fresh": fresh, "past": past, "room": max(total, past)},
        shape=[batch, 2],
        statements=f"""let end = last + 1;
            let start = end - {"valid" if valid else "min(i32(u.fresh), end)"};
            let fits = start >= 0 && start <= min(i32(u.past), end)
                && max(end, start + i32(u.fresh)) <= i32(u.room);
            if (!fits) {{ fault(); }}""",
        fault=f"seqlens_k does not fit {past} cached tokens, {fresh} new ones "
        f"and a total_sequence_length of {total}",
    )


@operator(
    "GroupQueryAttention", domain="com.microsoft", types=FLOATS | {I32, I64}, declines=_unsupported_cache
)
def group_query_attention(
    b: Builder,
    query: View,
    key: View | None,
    value: View | None,
    past_key: View | None,
    past_value: View | None,
    seqlens_k: Tensor,
    total_sequence_length: Host,
    cos: View | None = None,
    sin: View | None = None,
    position_ids: View | None = None,
    attention_bias: View | None = None,
    head_sink: Tensor | None = None,
    k_scale: None = None,
    v_scale: None = None,
    q_norm: View | None = None,
    k_norm: View | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    sliding_window_cache: int = 0,
    node: Node,
) -> tuple[Tensor | None, ...]:
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ValueError("keys and values must be given together")
    if key is None or value is None:
        packed = split_heads(b, query, num_heads + 2 * kv_num_heads)
        q = packed.slice(1, 0, num_heads)
        k, v = (packed.slice(1, num_heads + i * kv_num_heads, kv_num_heads) for i in (0, 1))
    else:
        q = split_heads(b, query, num_heads)
        k, v = split_heads(b, key, kv_num_heads), split_heads(b, value, kv_num_heads)
    check_heads(q, k, v)
    batch, total = q.shape[0], int(total_sequence_length.item())
    past = 0 if past_key is None else past_key.shape[2]
    extents = _extents(b, seqlens_k, query_seqlens, batch, k.shape[2], past, total)

    def prepared(x: View, gain: View | None, epsilon: float) -> View:
        if gain is not None:
            x = normalize(b, x, 3, gain, None, epsilon or qk_norm_epsilon, center=False, dtype=F32)[0].view()
        if not do_rotary:
            return x
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        counting = position_ids is None or position_ids.size == 1
        if position_ids is None:
            positions = extents.view().slice(1, 0, 1)
        else:
            positions = reshape(b, position_ids, [1, 1]) if counting else position_ids
        turned = b.empty(F32, x.shape).view()
        rotate(b, x, turned, cos, sin, positions, rotary_interleaved, counting=counting)
        return turned

    q, k = prepared(q, q_norm, q_norm_epsilon), prepared(k, k_norm, k_norm_epsilon)
    present_key = grown_cache(b, past_key, k, extents, query.dtype, max(total, past))
    present_value = grown_cache(b, past_value, v, extents, query.dtype, max(total, past))

    if head_sink is None and smooth_softmax == 1:
        head_sink = b.constant(np.zeros(num_heads, F32))
    keys = max(total, past)
    if attention_bias is not None:
        keys = min(keys, attention_bias.shape[-1])
        attention_bias = attention_bias.slice(3, 0, keys)
    scoring = Scoring(
        scale or None,
        softcap,
        attention_bias,
        key_limit=keys,
        extents=extents,
        behind=local_window_size - 1 if causal and local_window_size >= 0 else None,
        ahead=0 if causal else None,
        sinks=head_sink and head_sink.reshape([num_heads]),
    )
    y, target = empty_heads(b, query.dtype, (*q.shape[:3], v.shape[3]), merged=True)
    if qk_output not in (0, *_STAGES):
        raise ValueError(f"qk_output {qk_output} is unknown")
    scores = (
        b.empty(query.dtype, [*q.shape[:3], total if qk_output else 0]) if len(node.outputs) > 3 else None
    )
    shown = (_STAGES[qk_output], scores) if scores and qk_output else None
    attend(b, q, present_key.view(), present_value.view(), target, scoring, shown)
    return y, present_key, present_value, scores
