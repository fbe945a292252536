"""The standard form of the operators for which the providers have kernels of their own."""

from __future__ import annotations

import numpy as np

from modeleditor._formulas.families import Ops, Term, cover
from modeleditor._formulas.families.attention import counted_keys, penalties
from modeleditor._formulas.registry import plain_form


def _sum(first: Term, *others: Term | None) -> Term:
    return sum((x.widened() for x in others if x is not None), first.widened())


@plain_form("Gelu")
@plain_form("BiasGelu")
def gelu(op: Ops, x: Term, bias: Term | None = None) -> Term:
    return op.Gelu(_sum(x, bias)).cast(x.dtype)


@plain_form("FastGelu")
def fast_gelu(op: Ops, x: Term, bias: Term | None) -> Term:
    return op.Gelu(_sum(x, bias), approximate="tanh").cast(x.dtype)


@plain_form("QuickGelu")
def quick_gelu(op: Ops, x: Term, *, alpha: float = 1.702) -> Term:
    wide = x.widened()
    return (wide * op.Sigmoid(alpha * wide)).cast(x.dtype)


@plain_form("SkipLayerNormalization")
def skip_layer_normalization(
    op: Ops, x: Term, skip: Term, gamma: Term, beta: Term | None, bias: Term | None, *,
    outputs: tuple[bool, ...], epsilon: float = 1e-12,
) -> tuple[Term, ...]:  # fmt: skip
    total = _sum(x, skip, bias)
    operands = total, gamma.widened(), beta and beta.widened()
    if any(outputs[1:3]):
        y, *statistics = op.LayerNormalization(*operands, epsilon=epsilon, outputs=3)
    else:
        y, statistics = op.LayerNormalization(*operands, epsilon=epsilon), [None, None]
    return y.cast(x.dtype), *statistics, total.cast(x.dtype)


def _inverse_root(op: Ops, x: Term, axis: int, epsilon: float) -> Term:
    axes = list(range(axis if axis < 0 else axis - x.rank, 0))
    return op.Reciprocal(op.Sqrt(op.ReduceMean(x * x, axes) + epsilon))


@plain_form("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    op: Ops, x: Term, skip: Term, gamma: Term, bias: Term | None, *, epsilon: float = 1e-12
) -> tuple[Term, ...]:
    total = _sum(x, skip, bias)
    y, inverse = (
        op.RMSNormalization(total, gamma.widened(), epsilon=epsilon),
        _inverse_root(op, total, -1, epsilon),
    )
    return y.cast(x.dtype), op.Expand(np.float32(0), op.Shape(inverse)), inverse, total.cast(x.dtype)


@plain_form("SimplifiedLayerNormalization", domain="")
def rms_normalization(
    op: Ops, x: Term, scale: Term, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Term, Term]:
    cover(stash_type == 1, "its statistics are not in float32")
    y = op.RMSNormalization(x.widened(), scale.cast(x.widened().dtype), axis=axis, epsilon=epsilon)
    return y.cast(scale.dtype), _inverse_root(op, x.cast(np.float32), axis, epsilon)


@plain_form("RotaryEmbedding")
def rotary_embedding(
    op: Ops, x: Term, positions: Term, cos: Term, sin: Term, *, interleaved: int = 0, num_heads: int = 0,
    rotary_embedding_dim: int = 0, is_packed_batching: int = 0, scale: float = 1.0,
) -> Term:  # fmt: skip
    cover(scale in (0, 1) and interleaved in (0, 1), "it has a scale, or interleaved is not 0 or 1")
    cover(x.rank in (3, 4), "its input must have rank 3 or 4")
    if x.rank == 3 and not num_heads:
        cover(x.shape[2] and cos.shape[1], "it needs num_heads or fixed sizes")
        num_heads = (x.shape[2] or 0) // (2 * (cos.shape[1] or 1))
    length = x.size(x.rank - 2)
    if positions.rank < 2:  # that of the first token
        positions = positions + op.arange(length)
    return op.RotaryEmbedding(
        x, cos, sin, op.Expand(positions, [x.size(0), length]), interleaved=interleaved,
        num_heads=num_heads if x.rank == 3 else None, rotary_embedding_dim=rotary_embedding_dim,
    )  # fmt: skip


def _in_heads(op: Ops, x: Term, heads: int) -> list[Term]:
    """The projections that an input holds, each as [batch, head, position, channel]."""
    if x.rank == 5:
        cover(x.shape[3], "the number of packed projections must be fixed")
        return [op.Gather(x, at, axis=3).transpose(0, 2, 1, 3) for at in range(x.shape[3] or 0)]
    return [x if x.rank == 4 else x.reshape(0, 0, heads, x.size(2) // heads).transpose(0, 2, 1, 3)]


@plain_form("MultiHeadAttention")
def multi_head_attention(
    op: Ops, query: Term, key: Term | None, value: Term | None, bias: Term | None, mask: Term | None,
    attention_bias: Term | None, past_key: Term | None, past_value: Term | None, *in_place: Term | None,
    num_heads: int, mask_filter_value: float | None = None, scale: float = 0.0, unidirectional: int = 0,
) -> tuple[Term, ...]:  # fmt: skip
    cover(not any(in_place), "past_sequence_length and cache_indirection are not supported")
    cover(unidirectional in (0, 1), "unidirectional must be 0 or 1")
    parts = [part for x in (query, key, value) if x for part in _in_heads(op, x.widened(), num_heads)]
    cover(len(parts) == 3 and (past_key is None) == (past_value is None), "it lacks keys or values")
    if bias is not None:
        added = op.Split(bias.widened(), [num_heads * x.size(3) for x in parts], outputs=3)
        # Keys that arrive split into heads come from a cache, and carry their bias already.
        for at in range(1 if key and key.rank == 4 else 3):
            parts[at] += added[at].reshape(num_heads, 1, -1)
    q, k, v = parts
    if past_key and past_value:
        k, v = op.Concat(past_key.widened(), k, axis=2), op.Concat(past_value.widened(), v, axis=2)
    queries, keys, size = q.size(2), k.size(2), q.size(3)
    factor = scale or (size**-0.5 if isinstance(size, int) else 1 / op.Sqrt(size.cast(np.float32)))
    scores = _sum(q @ k.transpose(0, 1, 3, 2) * factor, attention_bias)
    if mask is not None:
        scores += penalties(op, counted_keys(op, mask, q.size(0), queries, keys), mask_filter_value, q.dtype)
    if unidirectional:
        is_seen = op.arange(keys) <= (op.arange(queries) + (keys - queries)).unsqueeze(1)
        scores = op.Where(is_seen, scores, np.finfo(np.float32).min)
    y = (op.Softmax(scores, axis=-1) @ v).transpose(0, 2, 1, 3).reshape(0, 0, num_heads * v.size(3))
    return tuple(x.cast(query.dtype) for x in (y, k, v, scores))
