"""The optimiser's packing mode, in which a batch is one row for each token and has no padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from modeleditor._formulas.families import Ops, Term, formula, require, require_shape
from modeleditor._formulas.families.attention import penalties, split_projections

_TYPES: dict[str, Any] = {"T": "float float16", "M": "int32"}


def _packed(op: Ops, padded: Term, offsets: Term, tokens: Term | int) -> Term:
    return op.Gather(op.Flatten(padded, axis=2), offsets.reshape(-1).slice(0, 0, tokens))


@formula(
    "RemovePadding",
    "input:T sequence_token_count:M",
    "output:T token_offset:M cumulated_seq_len:M max_seq_len:M",
    **_TYPES,
)
def remove_padding(op: Ops, x: Term, counts: Term) -> tuple[Term, ...]:
    """The tokens; their places and then the padding's; where each sequence starts; the longest's length."""
    require_shape(x, None, None, None)
    require_shape(counts, batch := x.size(0))
    length, ends = x.size(1), op.CumSum(counts, 0)
    tokens, starts = op.ReduceSum(counts, keepdims=0), (ends - counts).unsqueeze(1)
    columns, places = op.arange(length).cast(np.int32), op.arange(batch * length).cast(np.int32)
    # A place of padding comes after all tokens, and after the padding before it.
    later = tokens + places.reshape(batch, length) - ends.unsqueeze(1)
    order = op.Where(columns < counts.unsqueeze(1), starts + columns, later)
    offsets = op.ScatterElements(places, order.reshape(-1), places).reshape(batch, length)
    y = _packed(op, x, offsets, tokens.cast(np.int64))
    return y, offsets, op.Concat(np.zeros(1, np.int32), ends, axis=0), op.ReduceMax(counts)


@formula("RestorePadding", "input:T token_offset:M", "output:T", **_TYPES)
def restore_padding(op: Ops, x: Term, offsets: Term) -> Term:
    """Puts each token back in its place, with zeros as padding."""
    require_shape(x, None, None)
    require_shape(offsets, None, None)
    batch, length = offsets.size(0), offsets.size(1)
    rows = op.Pad(x, [0, 0, batch * length - x.size(0), 0])
    return op.ScatterND(rows, offsets.reshape(-1, 1).cast(np.int64), rows).reshape(batch, length, x.size(1))


def _attend(
    op: Ops, projections: Sequence[Term], offsets: Term, starts: Term, bias: Term | None, heads: int,
    scale: float | None,
) -> Term:  # fmt: skip
    require_shape(starts, offsets.size(0) + 1)
    q, k, v = (restore_padding(op, x, offsets) for x in projections)
    counts = (starts.slice(0, 1) - starts.slice(0, 0, -1)).unsqueeze(1, 2, 3)
    masked = penalties(op, op.arange(offsets.size(1)).cast(np.int32) < counts, -np.inf, q.dtype)
    bias = masked if bias is None else bias + masked
    y = op.microsoft.MultiHeadAttention(q, k, v, None, None, bias, num_heads=heads, scale=scale)
    return _packed(op, y, offsets, projections[0].size(0))


@formula(
    "PackedAttention",
    "input:T weights:T bias:T token_offset:M cumulative_sequence_length:M attention_bias:T?",
    "output:T",
    **_TYPES,
)
def packed_attention(
    op: Ops, x: Term, weights: Term, bias: Term, offsets: Term, starts: Term, attention_bias: Term | None, *,
    num_heads: int, scale: float | None = None, qkv_hidden_sizes: Sequence[int] | None = None,
) -> Term:  # fmt: skip
    """Attention within each sequence of a batch without padding."""
    require_shape(weights, x.size(1), bias.size(0))
    projections = split_projections(op, x @ weights + bias, num_heads, qkv_hidden_sizes)
    return _attend(op, projections, offsets, starts, attention_bias, num_heads, scale)


@formula(
    "PackedMultiHeadAttention",
    "query:T key:T? value:T? bias:T? token_offset:M cumulative_sequence_length:M attention_bias:T?",
    "output:T",
    **_TYPES,
)
def packed_multi_head_attention(
    op: Ops, query: Term, key: Term | None, value: Term | None, bias: Term | None, offsets: Term,
    starts: Term, attention_bias: Term | None, *, num_heads: int, scale: float | None = None,
    mask_filter_value: float | None = None,
) -> Term:  # fmt: skip
    """MultiHeadAttention within each sequence of a batch without padding."""
    require((key is None) == (value is None), "key and value go together")
    if key is None or value is None:
        require_shape(query, None, num_heads, 3, None)
        projections = [op.Flatten(op.Gather(query, at, axis=2)) for at in range(3)]
    else:
        projections = [query, key, value]
    if bias is not None:
        parts = op.Split(bias, [x.size(1) for x in projections], outputs=3)
        projections = [x + part for x, part in zip(projections, parts, strict=True)]
    # Padding is no part of the input, so no mask_filter_value can make it count.
    return _attend(op, projections, offsets, starts, attention_bias, num_heads, scale)
