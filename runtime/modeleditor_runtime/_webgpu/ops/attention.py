"""ONNX's Attention, and com.microsoft's MultiHeadAttention."""

from __future__ import annotations

from ..._operators import microsoft
from ..._operators.attention import SCORE_STAGES, Shown, key_reach, past_length, require_heads
from ..._operators.kernels import attributes_of
from ..._operators.operands import choose, require_shape
from ..kernels.map import elementwise, reshape
from ..kernels.padding import concatenate
from ..kernels.products.attention import Scoring, attend
from ..kernels.products.heads import empty_heads, split_heads
from ..shaders.elements import BOOL, F32, FLOATS, I32, I64, NUMBERS
from ..tracing import Builder, Node, Tensor, View, operator

Outputs = tuple[Tensor | View | None, ...]


def _with_past(
    b: Builder, k: View, v: View, past_key: View | None, past_value: View | None
) -> tuple[View, View]:
    if past_key is None or past_value is None:
        return k, v
    return concatenate(b, [past_key, k], 2).view(), concatenate(b, [past_value, v], 2).view()


def _unsupported_attention(node: Node) -> str | None:
    if node.attributes.get("softmax_precision") == 11:
        return "a softmax in float64 is not supported"
    mask = node.input_types[3] if len(node.input_types) > 3 else None
    return "an integer mask is not supported" if mask and mask.dtype not in FLOATS | {BOOL} else None


@operator("Attention", types=NUMBERS | {BOOL}, declines=_unsupported_attention)
@attributes_of(key_reach)
def attention(
    b: Builder,
    q: View,
    k: View,
    v: View,
    mask: View | None = None,
    past_key: View | None = None,
    past_value: View | None = None,
    lengths: View | None = None,
    *,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    node: Node,
    **reach: int,
) -> Outputs:
    merged = q.ndim == 3
    if merged:
        q, k, v = (
            split_heads(b, q, q_num_heads),
            split_heads(b, k, kv_num_heads),
            split_heads(b, v, kv_num_heads),
        )
    require_heads(q, k, v)
    start = past_length(k, v, past_key, past_value)
    k, v = _with_past(b, k, v, past_key, past_value)
    extents = None
    if lengths is not None:
        require_shape(lengths, "nonpad_kv_seqlen", q.shape[:1])
        # Without a past, the queries are the last of each sequence's keys.
        own_start = "end - i32(u.queries)" if past_key is None else "i32(u.start)"
        extents = elementwise(
            b,
            f"select(end, {own_start}, index % 2u == 0u)",
            I32,
            {"given": reshape(b, lengths, [q.shape[0], 1])},
            {"queries": q.shape[2], "start": start},
            shape=[q.shape[0], 2],
            statements="let end = clamp(i32_from_i64_clamped(given), 0, 0x20000000);",
        )
    behind, ahead = key_reach(**reach)
    scoring = Scoring(
        scale,
        softcap,
        mask,
        # Keys past the end of a short mask are hidden.
        key_limit=mask.shape[-1] if mask is not None and mask.ndim else None,
        start=start,
        extents=extents,
        behind=behind,
        ahead=ahead,
    )
    stage = choose("qk_matmul_output_mode", qk_matmul_output_mode, SCORE_STAGES)
    y, target = empty_heads(b, q.dtype, (*q.shape[:3], v.shape[3]), merged=merged)
    scores = b.empty(q.dtype, [*q.shape[:3], k.shape[2]]) if len(node.outputs) > 3 else None
    attend(b, q, k, v, target, scoring, Shown(stage, scores) if scores else None)
    return y, k, v, scores


def _unpacked(b: Builder, packed: View, count: int) -> list[View]:
    """From [batch, position, head, count, channel]."""
    if packed.ndim != 5 or packed.shape[3] != count:
        raise ValueError(f"{list(packed.shape)} does not pack {count} projections")
    shape = (*packed.shape[:3], packed.shape[4])
    return [reshape(b, packed.slice(3, i, 1), shape).transpose([0, 2, 1, 3]) for i in range(count)]


def _padding_bias(b: Builder, mask: View, batch: int, keys: int, penalty: float) -> View:
    """`penalty` where any of the forms of key_padding_mask leaves a key out."""
    if rows := microsoft.padding_mask_shape(mask, batch):
        mask, counts, shape = reshape(b, mask, rows), "mask > 0", None
    else:
        mask = reshape(b, mask.slice(0, 0, batch), [batch, 1, 1, 1])
        counts, shape = "i32(index % u.keys) < mask", [batch, 1, 1, keys]
    uniforms = {"keys": keys, "penalty": float(penalty)}
    return elementwise(
        b, f"select(u.penalty, 0.0, {counts})", F32, {"mask": mask}, uniforms, shape=shape
    ).view()


@operator(
    "MultiHeadAttention",
    domain="com.microsoft",
    types=FLOATS | {I32, I64},
    declines=microsoft.decline_multi_head_attention,
)
def multi_head_attention(
    b: Builder,
    query: View,
    key: View | None = None,
    value: View | None = None,
    bias: View | None = None,
    key_padding_mask: View | None = None,
    attention_bias: View | None = None,
    past_key: View | None = None,
    past_value: View | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> Outputs:
    if key is None:
        if value is not None:
            raise ValueError("value is given without key")
        q, k, v = _unpacked(b, query, 3)
    elif value is None:
        q, k, v = split_heads(b, query, num_heads), *_unpacked(b, key, 2)
    else:
        q = split_heads(b, query, num_heads)
        k, v = (x if x.ndim == 4 else split_heads(b, x, num_heads) for x in (key, value))
    microsoft.require_multi_head(q, k, v, bias, num_heads, unidirectional)
    if bias is not None:
        hidden = num_heads * q.shape[3]

        def add_bias(x: View, first: int) -> View:
            part = reshape(b, bias.slice(0, first, num_heads * x.shape[3]), [num_heads, 1, x.shape[3]])
            return elementwise(b, "x + y", F32, {"x": x, "y": part}).view()

        q = add_bias(q, 0)
        # Keys that arrive split into heads come from a cache, and carry their bias already.
        if key is None or key.ndim != 4:
            k, v = add_bias(k, hidden), add_bias(v, 2 * hidden)
    start = past_length(k, v, past_key, past_value)
    k, v = _with_past(b, k, v, past_key, past_value)
    padding = key_padding_mask and _padding_bias(
        b, key_padding_mask, q.shape[0], k.shape[2], mask_filter_value
    )
    causal = bool(unidirectional) and q.shape[2] > 1
    scoring = Scoring(
        scale or None,
        bias=attention_bias,
        padding=padding,
        start=start,
        ahead=0 if causal else None,
        zero_when_masked=causal,
    )
    y, target = empty_heads(b, query.dtype, (*q.shape[:3], v.shape[3]), merged=True)
    scores = b.empty(query.dtype, [*q.shape[:3], k.shape[2]]) if len(node.outputs) > 3 else None
    attend(b, q, k, v, target, scoring, Shown("masked", scores, microsoft.HIDDEN_SCORE) if scores else None)
    narrowed = len(node.outputs) > 1 and k.dtype != query.dtype
    return y, *(elementwise(b, "x", query.dtype, {"x": x}) if narrowed else x for x in (k, v)), scores
