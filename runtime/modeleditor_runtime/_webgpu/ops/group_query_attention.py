"""com.microsoft's GroupQueryAttention: attention with a key-value cache and rotary embeddings built in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._operators import microsoft
from ..._operators.attention import Shown
from ..._operators.operands import require_shape
from ..kernels.map import elementwise
from ..kernels.products.attention import Scoring, attend, fusion_for
from ..kernels.products.compact_caches import CacheCodes, evicted_tokens, window_of
from ..kernels.products.heads import append_in_place, empty_heads, grown_cache, rotate, split_heads
from ..kernels.products.product import in_fours
from ..kernels.rows import normalize
from ..shaders.elements import F32, FLOATS, I8, I32, I64, U8
from ..tracing import Builder, Host, Node, Tensor, View, operator


def _extents(b: Builder, step: microsoft.CacheStep, last: Tensor, valid: Tensor | None, batch: int) -> Tensor:
    """For each sequence, the position of its first query and its number of tokens after this step."""
    if last.size != batch or (valid is not None and valid.size != batch):
        raise ValueError(f"seqlens_k and query_seqlens must have one entry for each of the {batch} sequences")
    operands = {"last": last.reshape([batch, 1])} | ({"valid": valid.reshape([batch, 1])} if valid else {})
    latest = min(step.past, step.capacity - step.fresh)
    return elementwise(
        b,
        "select(0, select(end, start, index % 2u == 0u), fits)",
        I32,
        operands,
        {"queries": step.queries, "latest": latest, "longest": step.longest},
        shape=[batch, 2],
        statements=f"""let end = last + 1;
            let count = {"valid" if valid else "min(i32(u.queries), end)"};
            let start = end - count;
            let fits = u32(count) <= u.queries && start >= 0 && start <= i32(u.latest)
                && end <= i32(u.longest);
            if (!fits) {{ fault(); }}""",
        fault=step.misfit,
    )


def _like_totals(node: Node, operands: Sequence[Any]) -> range:
    """While the cache has room for them, the lengths in seqlens_k are all that counts."""
    query, past = operands[0], operands[3]
    is_plain = not (
        any(node.inputs[10:11]) or len(node.outputs) > 3 or node.attributes.get("sliding_window_cache")
    )
    return range(query.shape[1] + 1, past.shape[2] + 1) if is_plain and past is not None else range(0)


@operator(
    "GroupQueryAttention",
    domain="com.microsoft",
    types=FLOATS | {I8, U8, I32, I64},
    declines=microsoft.decline_group_query_attention,
    updates={1: 3, 2: 4},
    same_for={6: _like_totals},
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
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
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
    in_place: bool = False,
) -> tuple[Tensor | None, ...]:
    if (key is None) != (value is None):
        raise ValueError("key and value must be given together")
    if key is None or value is None:
        packed = split_heads(b, query, num_heads + 2 * kv_num_heads)
        q = packed.slice(1, 0, num_heads)
        k, v = (packed.slice(1, num_heads + i * kv_num_heads, kv_num_heads) for i in (0, 1))
    else:
        q = split_heads(b, query, num_heads)
        k, v = split_heads(b, key, kv_num_heads), split_heads(b, value, kv_num_heads)
    codes = [
        CacheCodes(b, kv_cache_bit_width, given.reshape(microsoft.cache_scale_shape(given, k, kind)))
        for given, kind in ((k_scale, k_quant_type), (v_scale, v_quant_type))
        if given is not None
    ]
    if codes and past_key is not None and past_value is not None:
        past_key, past_value = codes[0].decoded(past_key), codes[1].decoded(past_value)
    step = microsoft.cache_step(
        q, k, v, past_key, past_value, total_sequence_length,
        bias=attention_bias, is_padded=query_seqlens is not None, shows_scores=len(node.outputs) > 3,
    )  # fmt: skip
    evicted = None
    if sliding_window_cache and past_key is not None:
        # An ordinary step on a longer cache, which counts from the oldest kept token.
        stride = microsoft.eviction_stride(past_key, local_window_size, is_shared=step.is_shared)
        evicted = evicted_tokens(b, step, stride, seqlens_k, query_seqlens)
        last = seqlens_k.reshape([seqlens_k.size, 1])
        seqlens_k = elementwise(b, "last - gone", I32, {"last": last, "gone": evicted.slice(1, 0, 1)})
        step = step._replace(total=step.past + step.fresh)
    if do_rotary and (cos is None or sin is None):
        raise ValueError("do_rotary needs cos_cache and sin_cache")
    angles = (cos, sin) if do_rotary and cos and sin else None

    def normalized(x: View, gain: View | None, epsilon: float) -> View:
        if gain is None:
            return x
        return normalize(b, x, 3, gain, None, epsilon or qk_norm_epsilon, center=False, dtype=F32)[0].view()

    def turned(x: View, cos: View, sin: View) -> View:
        counting = position_ids is None or microsoft.counts_from_first_position(
            position_ids, q.shape[0], step
        )
        if position_ids is None:
            positions = extents.view().slice(1, 0, 1)
            if evicted is not None:
                operands = {"start": positions, "gone": evicted.slice(1, 0, 1)}
                positions = elementwise(b, "start + gone", I32, operands).view()
        elif counting:
            positions = View(position_ids.base, (1, 1), (0, 0), position_ids.offset)
        else:
            positions = position_ids.slice(1, 0, step.queries)
        result = b.empty(F32, x.shape).view()
        rotate(b, x, result, cos, sin, positions, rotary_interleaved, counting=counting, extents=extents)
        return result

    q, k = (
        normalized(q, q_norm, q_norm_epsilon),
        k if step.is_shared else normalized(k, k_norm, k_norm_epsilon),
    )
    y, target = empty_heads(b, query.dtype, q.shape, merged=True)
    in_place &= not (codes or evicted or position_ids or query_seqlens or len(node.outputs) > 3)
    caches = [x.base for x in (past_key, past_value) if in_place and x and x.dtype == query.dtype]
    in_place = len(caches) == 2 and 0 < step.fresh <= step.total <= step.past and seqlens_k.size == q.shape[0]
    # What lies past a sequence's end may be anything, so only a kernel that leaves it unread will do.
    in_place &= (
        in_place
        and in_fours(k)
        and in_fours(v)
        and bool(fusion_for(b, q, caches[0].view(), caches[1].view(), target, is_bounded=True))
    )
    if in_place:
        q, extents = append_in_place(b, caches, q, k, v, seqlens_k, step, angles, rotary_interleaved)
        present_key, present_value = caches
    else:
        extents = _extents(b, step, seqlens_k, query_seqlens, q.shape[0])
        if angles:
            q, k = turned(q, *angles), k if step.is_shared else turned(k, *angles)
        if codes:
            k, v = codes[0].rounded(k), codes[1].rounded(v)
        present_key = grown_cache(b, past_key, k, extents, F32 if codes else query.dtype, step)
        present_value = grown_cache(b, past_value, v, extents, F32 if codes else query.dtype, step)

    if head_sink is not None:
        require_shape(head_sink, "head_sink", [num_heads])
    elif smooth_softmax == 1:
        head_sink = b.constant(np.zeros(num_heads, F32))
    scoring = Scoring(
        scale or None,
        softcap if softcap > 0 else 0.0,
        attention_bias and attention_bias.slice(3, 0, step.longest),
        key_limit=step.longest,
        extents=extents,
        behind=local_window_size - 1 if local_window_size >= 0 else None,
        ahead=0 if causal else None,
        sinks=head_sink,
    )
    scores = b.empty(query.dtype, [*q.shape[:3], step.total]) if len(node.outputs) > 3 else None
    shown = Shown("masked" if qk_output == 1 else "weights", scores, 0.0) if scores else None
    attend(b, q, present_key.view(), present_value.view(), target, scoring, shown, is_bounded=in_place)
    if evicted is not None:
        present_key, present_value = (
            window_of(b, x, evicted, step.past) for x in (present_key, present_value)
        )
    if codes:
        present_key, present_value = codes[0].encoded(present_key), codes[1].encoded(present_value)
    return y, present_key, present_value, scores
