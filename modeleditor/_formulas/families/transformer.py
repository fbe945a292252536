"""A transformer's embeddings, position biases and feed-forward layer, as onnxruntime fuses them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from modeleditor._formulas.families import FLOATS, Ops, Term, cover, formula, require, require_shape
from modeleditor._formulas.families.padding import restore_padding

_FLOATS = "float float16"


def _summed_embeddings(
    op: Ops, ids: Term, segments: Term | None, positions: Term | None, rows: Callable[[int, Term], Term]
) -> Term:
    """`rows` looks up float32 rows in the table of words (0), positions (1) or segments (2)."""
    require_shape(ids, None, None)
    require_shape(segments, ids.size(0), ids.size(1))
    require_shape(positions, None, ids.size(1))
    total = rows(0, ids) + rows(1, positions or op.arange(ids.size(1)))
    return total if segments is None else total + rows(2, segments)


def _token_counts(op: Ops, ids: Term, mask: Term | None) -> Term:
    require_shape(mask, ids.size(0), ids.size(1))
    if mask is None:
        return op.Expand(np.int32(0), [ids.size(0)])
    return op.ReduceSum(op.Equal(mask, 1).cast(np.int32), [1], keepdims=0)


@formula(
    "EmbedLayerNormalization",
    "input_ids:T1 segment_ids:T1? word_embedding:T position_embedding:T segment_embedding:T? gamma:T beta:T "
    "mask:T1? position_ids:T1?",
    "output:T mask_index:T1? embedding_sum:T?",
    T1="int32",
    T=_FLOATS,
)
def embed_layer_normalization(
    op: Ops, ids: Term, segment_ids: Term | None, words: Term, positions: Term, segments: Term | None,
    gamma: Term, beta: Term, mask: Term | None, position_ids: Term | None, *,
    epsilon: float = 1e-12, mask_index_type: int | None = None,
) -> tuple[Term, Term, Term]:  # fmt: skip
    """Layer normalisation of the sum of three embeddings, the number of ones in the mask, and that sum."""
    require((segment_ids is None) == (segments is None), "segment_ids and segment_embedding go together")
    tables = (words, positions, segments)
    for table in tables:
        require_shape(table, None, gamma.size(0))
    total = _summed_embeddings(
        op, ids, segment_ids, position_ids, lambda at, rows: op.Gather(tables[at], rows).widened()
    )
    y = op.LayerNormalization(total, gamma.widened(), beta.widened(), epsilon=epsilon)
    return y.cast(words.dtype), _token_counts(op, ids, mask), total.cast(words.dtype)


@formula(
    "QEmbedLayerNormalization",
    "input_ids:T1 segment_ids:T1? word_embedding_quant:T2 position_embedding_quant:T2 segment_embedding:T2? "
    "gamma_quant:T2 beta_quant:T2 mask:T1? word_embedding_scale:T position_embedding_scale:T "
    "segment_embedding_scale:T? gamma_scale:T beta_scale:T word_embedding_zero_point:T2 "
    "position_embedding_zero_point:T2 segment_embedding_zero_point:T2? gamma_zero_point:T2 "
    "beta_zero_point:T2",
    "layernorm_out:T mask_index_out:T1",
    T1="int32",
    T2="int8 uint8",
    T="float",
)
def quantized_embed_layer_normalization(
    op: Ops, ids: Term, segment_ids: Term | None, *operands: Term, epsilon: float = 1e-12
) -> tuple[Term, Term]:
    """EmbedLayerNormalization whose tables, gamma and beta are quantised."""
    codes, mask, scales, zeros = operands[:5], operands[5], operands[6:11], operands[11:]
    omitted = {x is None for x in (segment_ids, codes[2], scales[2], zeros[2])}
    require(len(omitted) == 1, "segment_ids, segment_embedding and its scale and zero point go together")
    for table in codes[:3]:
        require_shape(table, None, codes[3].size(0))

    def real(at: int, rows: Term | None = None) -> Term:
        chosen = codes[at] if rows is None else op.Gather(codes[at], rows)
        return op.DequantizeLinear(chosen, scales[at].reshape(), zeros[at].reshape())

    total = _summed_embeddings(op, ids, segment_ids, None, real)
    return op.LayerNormalization(total, real(3), real(4), epsilon=epsilon), _token_counts(op, ids, mask)


@formula("RelativePositionBias", "bias_table:T query_length:U key_length:U", "output:T", T=_FLOATS, U="int64")
def relative_position_bias(
    op: Ops, table: Term, queries: Term, keys: Term, *, max_distance: int, is_bidirectional: int = 0
) -> Term:
    """T5's bias for each head, query and key. The table is [buckets, heads], but stored column by column."""
    require_shape(table, None, None)
    cover(table.shape[0] is not None, "the number of buckets must be fixed")
    buckets = (table.shape[0] or 0) // (2 if is_bidirectional else 1)
    exact = buckets // 2
    require(
        0 < exact < max_distance,
        f"{buckets} buckets for each direction do not fit max_distance={max_distance}",
    )
    # Near distances have a bucket each, and the others grow by one factor up to max_distance.
    far = exact * (max_distance / exact) ** (np.arange(1, buckets - exact) / (buckets - exact))
    starts = np.concatenate([np.arange(1, exact + 1), np.ceil(far * (1 - 1e-12))]).astype(np.int64)

    queries, keys = queries.reshape(), keys.reshape()
    ahead = op.Range(-queries, keys, 1)
    distances = op.Abs(ahead) if is_bidirectional else -ahead
    bucket = op.ReduceSum((distances.unsqueeze(1) >= starts).cast(np.int64), [1], keepdims=0)
    if is_bidirectional:
        bucket += (ahead > 0).cast(np.int64) * buckets
    by_distance = op.Gather(table.reshape(1, table.size(1), table.size(0)), bucket, axis=2)
    return op.Gather(by_distance, op.arange(keys) + queries - op.arange(queries).unsqueeze(1), axis=2)


@formula(
    "GatedRelativePositionBias",
    "query_layer:T query_bias:T rel_pos:T weight:T bias:T eco_a:T token_offset:M?",
    "output:T",
    T=_FLOATS,
    M="int32",
)
def gated_relative_position_bias(
    op: Ops, query: Term, query_bias: Term, position_bias: Term, weight: Term, bias: Term, eco_a: Term,
    offsets: Term | None, *, num_heads: int,
) -> Term:  # fmt: skip
    """A position bias, scaled for each head and query by two gates that the query sets."""
    require(num_heads > 0, f"num_heads must be positive, not {num_heads}")
    require_shape(query, *[None] * (2 if offsets else 3))
    require_shape(weight, query.size(-1) // num_heads, bias.size(0))
    require_shape(eco_a, 1, num_heads, 1, 1)
    q = query.widened() + query_bias.widened()
    q = q if offsets is None else restore_padding(op, q, offsets)
    logits = (
        q.reshape(0, 0, num_heads, weight.size(0)).transpose(0, 2, 1, 3) @ weight.widened() + bias.widened()
    )
    sums = op.ReduceSum(logits.reshape(0, 0, 0, 2, bias.size(0) // 2), [4], keepdims=0)
    update, reset = op.Split(op.Sigmoid(sums), axis=3, num_outputs=2, outputs=2)
    return ((update * (reset * eco_a.widened() - 1) + 2) * position_bias.widened()).cast(query.dtype)


@formula("GemmFastGelu", "X:T W:T bias:T?", "Y:T", T=FLOATS)
def gemm_fast_gelu(op: Ops, x: Term, w: Term, bias: Term | None) -> Term:
    """FastGelu(X @ W + bias)."""
    require_shape(w, x.size(-1), None)
    return op.microsoft.FastGelu(x @ w, bias)
