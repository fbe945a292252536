"""Attention in language models with positions in three streams, sparse blocks or a paged cache."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modeleditor._formulas.families import FLOATS, Ops, Size, Term, cover, formula, require, require_shape


@formula(
    "MRotaryEmbedding", "input:T position_ids:M cos_cache:T sin_cache:T", "output:T", T=FLOATS, M="int64"
)
def multimodal_rotary_embedding(
    op: Ops, x: Term, positions: Term, cos: Term, sin: Term, *, mrope_section: Sequence[int],
    mrope_layout: int = 0, interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0, scale: float = 1.0,
) -> Term:  # fmt: skip
    """RotaryEmbedding in which each pair of channels is turned by a token's time, row or column."""
    cover(scale == 1, "a scale other than 1 is not supported")
    cover({mrope_layout, interleaved} <= {0, 1}, "mrope_layout and interleaved must be 0 or 1")
    cover(x.rank in (3, 4), "its input must have rank 3 or 4")
    pairs, batch, length = sum(mrope_section), x.size(0), x.size(-2)
    require(len(mrope_section) == 3 and min(mrope_section) >= 0 < pairs, "mrope_section must be three counts")
    require_shape(positions, 3, batch, length)
    for table in (cos, sin):
        require_shape(table, None, pairs)
    if x.rank == 3 and not num_heads:
        cover(x.shape[2], "it needs num_heads or a fixed width")
        num_heads = (x.shape[2] or 0) // (2 * pairs)
    pair = op.arange(pairs)
    if mrope_layout:
        turn = op.Mod(pair, 3)
        streams = op.Where(pair // 3 < op.Gather(mrope_section, turn), turn, 0)
    else:
        streams = op.ReduceSum(
            (pair.unsqueeze(1) >= np.cumsum(mrope_section[:2])).cast(np.int64), [1], keepdims=0
        )
    rows = op.Gather(positions.transpose(1, 2, 0), streams, axis=2)
    tables = (op.GatherElements(table, op.Flatten(rows, axis=2)) for table in (cos, sin))
    return op.RotaryEmbedding(
        x, *(op.Reshape(table, op.Shape(rows), allowzero=1) for table in tables), interleaved=interleaved,
        num_heads=num_heads if x.rank == 3 else None, rotary_embedding_dim=rotary_embedding_dim,
    )  # fmt: skip


def _heads(op: Ops, given: Sequence[Term | None], heads: int, kv_heads: int) -> list[Term]:
    """Queries, keys and values as [batch, head, position, channel]. The first input may hold all three."""
    require(heads > 0 < kv_heads and heads % kv_heads == 0, "num_heads must be a multiple of kv_num_heads")
    require((given[1] is None) == (given[2] is None), "key and value must be given together")
    counts = [heads, kv_heads, kv_heads]
    parts = [
        x.widened().reshape(0, 0, count, x.size(2) // count).transpose(0, 2, 1, 3)
        for x, count in zip(given, counts if given[1] else [sum(counts)], strict=False)
        if x
    ]
    return parts if given[1] else list(op.Split(parts[0], counts, axis=1, outputs=3))


def _rotated(op: Ops, x: Term, cos: Term | None, sin: Term | None, positions: Term, interleaved: int) -> Term:
    require(cos and sin, "do_rotary needs cos_cache and sin_cache")
    assert cos and sin
    require_shape(cos, None, None)
    cover(cos.shape[1], "the width of cos_cache must be fixed")
    return op.RotaryEmbedding(
        x, *(op.Gather(table, positions).widened() for table in (cos, sin)), interleaved=interleaved,
        rotary_embedding_dim=2 * cos.size(1),
    )  # fmt: skip


def _block_mask(op: Ops, starts: Term, columns: Term, count: Size) -> Term:
    """The first rows of sparse layouts, as flags [layout, row, column]."""
    width, columns = starts.size(1) - 1, columns.cast(np.int64)
    first, end = (starts.slice(1, at, count + at).cast(np.int64).unsqueeze(2) for at in (0, 1))
    entries = first + op.arange(width)
    found = op.GatherElements(columns, op.Flatten(op.Min(entries, columns.size(1) - 1)), axis=1)
    # What lies past a row's end is written to a spare column.
    targets = op.Where(entries < end, op.Reshape(found, op.Shape(entries)), width)
    nothing = op.Expand(0.0, [starts.size(0), count, width + 1])
    return op.ScatterElements(nothing, targets, op.Expand(1.0, op.Shape(targets)), axis=2) > 0.0


@formula(
    "SparseAttention",
    "query:T key:T? value:T? past_key:T past_value:T block_row_indices:M block_col_indices:M "
    "total_sequence_length:M key_total_sequence_lengths:M cos_cache:T? sin_cache:T?",
    "output:T present_key:T present_value:T",
    T=FLOATS,
    M="int32",
)
def sparse_attention(
    op: Ops, query: Term, key: Term | None, value: Term | None, past_key: Term, past_value: Term,
    starts: Term, columns: Term, total: Term, lengths: Term, cos: Term | None, sin: Term | None, *,
    num_heads: int, kv_num_heads: int, sparse_block_size: int, scale: float | None = None,
    do_rotary: int = 0, rotary_interleaved: int = 0,
) -> tuple[Term, Term, Term]:  # fmt: skip
    """Causal attention over a cache of fixed length, in which each head sees only some blocks of keys."""
    require(sparse_block_size > 0, "sparse_block_size must be positive")
    require_shape(starts, None, None)
    require_shape(columns, starts.size(0), None)
    require_shape(lengths, query.size(0))
    q, k, v = _heads(op, (query, key, value), num_heads, kv_num_heads)
    length, total = query.size(1), total.reshape().cast(np.int64)
    positions = op.Max(lengths.cast(np.int64) - length, 0).unsqueeze(1) + op.arange(length)
    if do_rotary:
        q, k = (_rotated(op, x, cos, sin, positions, rotary_interleaved) for x in (q, k))
    places = op.Expand(positions.unsqueeze(1, 3), op.Shape(k))
    for past in (past_key, past_value):
        require_shape(past, query.size(0), kv_num_heads, None, k.size(3))
    caches = [
        op.ScatterElements(past, places, x.cast(past.dtype), axis=2)
        for past, x in ((past_key, k), (past_value, v))
    ]
    keys = op.arange(total)
    blocks = _block_mask(op, starts, columns, (total + (sparse_block_size - 1)) // sparse_block_size)
    rows = op.Gather(
        op.Gather(blocks, op.Mod(op.arange(num_heads), starts.size(0))),
        positions // sparse_block_size,
        axis=1,
    )
    seen = op.Gather(rows.transpose(1, 0, 2, 3), keys // sparse_block_size, axis=3)
    mask = seen & (keys <= positions.unsqueeze(1, 3))
    y = op.Attention(q, *(x.slice(2, 0, total).widened() for x in caches), mask, scale=scale or None)
    return (
        y.transpose(0, 2, 1, 3).reshape(0, 0, num_heads * q.size(3)).cast(query.dtype),
        caches[0],
        caches[1],
    )


def _weighted(op: Ops, scores: Term, values: Term, sinks: Term | None) -> Term:
    """A sink is the score of one more key, which has no value."""
    if sinks is None:
        return op.Softmax(scores) @ values
    column = op.Expand(sinks.widened().reshape(scores.size(0), -1, 1, 1), [scores.size(2), 1])
    return op.Softmax(op.Concat(scores, column, axis=3)).slice(3, 0, -1) @ values


@formula(
    "PagedAttention",
    "query:T key:T? value:T? key_cache:T_CACHE value_cache:T_CACHE? cumulative_sequence_length:S "
    "past_seqlens:S block_table:S cos_cache:T? sin_cache:T? slot_mapping:S? head_sink:T? q_norm_weight:T? "
    "k_norm_weight:T? k_scale:T_KV_SCALE? v_scale:T_KV_SCALE? attention_metadata:S?",
    "output:T key_cache_out:T_CACHE? value_cache_out:T_CACHE?",
    T="float16 bfloat16",
    T_CACHE="float16 bfloat16 int8 uint8 float8e4m3fn",
    T_KV_SCALE="float",
    S="int32",
)
def paged_attention(
    op: Ops, query: Term, key: Term | None, value: Term | None, key_cache: Term, value_cache: Term | None,
    offsets: Term, known: Term, table: Term, cos: Term | None, sin: Term | None, slot_mapping: Term | None,
    sinks: Term | None, q_norm: Term | None, k_norm: Term | None, k_scale: Term | None, v_scale: Term | None,
    size_hints: Term | None, *, num_heads: int, kv_num_heads: int, scale: float | None = None,
    softcap: float = 0.0, local_window_size: int = -1, do_rotary: int = 0, rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6, is_causal: int = 1, rotary_offset: int = 0, v_head_size: int = 0,
    kv_cache_layout: str = "SEPARATE", k_quant_type: str = "NONE", v_quant_type: str = "NONE",
    k_cache_dtype: str = "", v_cache_dtype: str = "",
) -> tuple[Term, Term, Term]:  # fmt: skip
    """Causal attention for the packed tokens of several sequences, whose caches lie in a pool of blocks."""
    is_float = key_cache.dtype == query.dtype and k_quant_type == v_quant_type == "NONE"
    cover(
        is_float and not (k_scale or v_scale or k_cache_dtype or v_cache_dtype),
        "a quantised cache is not supported",
    )
    cover(
        value_cache and kv_cache_layout == "SEPARATE" and not v_head_size, "a latent cache is not supported"
    )
    cover(
        is_causal == 1 and not (slot_mapping or rotary_offset),
        "is_causal=0, slot_mapping and rotary_offset are not supported",
    )
    assert value_cache
    require_shape(query, None, None)
    require_shape(table, known.size(0), None)
    require_shape(offsets, known.size(0) + 1)
    q, k, v = _heads(op, [x and x.unsqueeze(0) for x in (query, key, value)], num_heads, kv_num_heads)
    size, block, tokens = q.size(3), key_cache.size(1), op.arange(query.size(0))
    offsets, known, table = (x.cast(np.int64) for x in (offsets, known, table))
    owners = op.ReduceSum((tokens.unsqueeze(1) >= offsets.slice(0, 1)).cast(np.int64), [1], keepdims=0)
    positions = tokens + op.Gather(known - offsets.slice(0, 0, -1), owners)
    q, k = (
        op.RMSNormalization(x, w.widened(), epsilon=qk_norm_epsilon) if w else x
        for x, w in ((q, q_norm), (k, k_norm))
    )
    if do_rotary:
        q, k = (_rotated(op, x, cos, sin, positions.unsqueeze(0), rotary_interleaved) for x in (q, k))

    def pairs(first: Term, second: Term) -> Term:
        return op.Concat(first.unsqueeze(1), second.unsqueeze(1), axis=1)

    places = pairs(op.GatherND(table, pairs(owners, positions // block)), op.Mod(positions, block))
    # Each token is scored against every slot that the table lists, and sees only its own sequence's.
    slots = op.arange(table.size(1) * block)
    behind = positions.unsqueeze(1, 2) - slots
    seen = op.Equal(owners.unsqueeze(1), op.arange(table.size(0))).unsqueeze(2) & (behind >= 0)
    seen = op.Flatten(seen & (behind < local_window_size) if local_window_size >= 0 else seen)
    is_read = op.ReduceMax(seen.cast(np.int32), [0], keepdims=0).unsqueeze(1, 2) > 0
    pools, listed = [], []
    for pool, fresh in ((key_cache, k), (value_cache, v)):
        require_shape(pool, None, block, kv_num_heads, size)
        pools.append(op.ScatterND(pool, places, op.Squeeze(fresh, [0]).transpose(1, 0, 2).cast(pool.dtype)))
        rows = op.Gather(pools[-1], op.Max(table, 0)).reshape(-1, kv_num_heads, size).widened()
        listed.append(
            op.Where(is_read, rows, 0.0).transpose(1, 0, 2).unsqueeze(1)
        )  # free slots hold anything
    factor = scale or (size**-0.5 if isinstance(size, int) else 1 / op.Sqrt(size.cast(np.float32)))
    grouped = q.reshape(kv_num_heads, num_heads // kv_num_heads, 0, 0)
    scores = grouped @ listed[0].transpose(0, 1, 3, 2) * factor
    scores = op.Tanh(scores / softcap) * softcap if softcap > 0 else scores
    y = _weighted(op, op.Where(seen, scores, np.finfo(np.float32).min), listed[1], sinks)
    return y.transpose(2, 0, 1, 3).reshape(0, num_heads * size).cast(query.dtype), pools[0], pools[1]
