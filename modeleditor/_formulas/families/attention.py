"""Self-attention together with its projection, as onnxruntime's optimiser and quantiser write it."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from modeleditor._formulas.families import FLOATS, Ops, Size, Term, cover, formula, require, require_shape

MASKED_SCORE = -10000.0
_ROTARY_BASE = 10000.0


def penalties(op: Ops, counts: Term, penalty: float | None, dtype: np.dtype) -> Term:
    """What is added to the scores. It stays finite, as a query may have no key that counts."""
    lowest = float(ml_dtypes.finfo(dtype).min)
    penalty = MASKED_SCORE if penalty is None else max(penalty, lowest)
    return op.Where(counts, op.constant(0, dtype), penalty)


def counted_keys(op: Ops, mask: Term, batch: Size, queries: Size, keys: Size) -> Term:
    """Flags that broadcast to the scores, from any of the forms of mask_index."""
    require(1 <= mask.rank <= 4, f"{mask.value.name!r} must have a rank from 1 to 4, not {mask.rank}")
    if mask.rank == 4:  # made for the longest sequence
        return mask.slice(2, keys - queries, keys).slice(3, 0, keys) > 0
    if mask.rank > 1:
        return (mask.unsqueeze(1, 2) if mask.rank == 2 else mask.unsqueeze(1)) > 0
    count, positions = mask.size(0), op.arange(keys).cast(np.int32)
    counted = positions < mask.slice(0, 0, batch).unsqueeze(1, 2, 3)
    if isinstance(count, int) and isinstance(batch, int):
        fault = f"{mask.value.name!r} has {count} positions for a batch of {batch}"
        require(count in (batch, 2 * batch, 3 * batch + 2), fault)
        if count != 2 * batch:
            return counted
    # Only a mask of twice the batch's size goes on with where each sequence starts.
    starts = op.Concat(mask, mask, axis=0).slice(0, batch, 2 * batch) * op.Equal(count, 2 * batch).cast(
        np.int32
    )
    return counted & (positions >= starts.unsqueeze(1, 2, 3))


def split_projections(op: Ops, joined: Term, heads: int, sizes: Sequence[int] | None) -> tuple[Term, ...]:
    require(heads > 0, f"num_heads must be positive, not {heads}")
    if sizes is not None:
        fits = len(sizes) == 3 and sizes[0] == sizes[1]
        require(
            fits, f"qkv_hidden_sizes must be three sizes, of which the first two are equal, not {list(sizes)}"
        )
        return op.Split(joined, sizes, axis=-1, outputs=3)
    width = joined.size(-1)
    require(
        not isinstance(width, int) or width % 3 == 0,
        f"the weights' {width} columns are not three equal parts",
    )
    return op.Split(joined, axis=-1, num_outputs=3, outputs=3)


def _rotated(op: Ops, x: Term, start: Size, heads: int, size: int | None) -> Term:
    """As in GPT-NeoX: the two halves of the first `size` features of each head are rotated together."""
    if not size:
        cover(x.shape[2] is not None, "do_rotary needs a fixed head size")
        size = (x.shape[2] or 0) // heads
    require(size > 0 and size % 2 == 0, f"the rotated features must be an even number, not {size}")
    rates = np.float32(_ROTARY_BASE ** -(np.arange(0, size, 2) / size))
    angles = (op.arange(x.size(1)) + start).cast(np.float32).unsqueeze(1) * rates
    cos, sin = (op.Expand(table, [x.size(0), 1, 1]) for table in (op.Cos(angles), op.Sin(angles)))
    return op.RotaryEmbedding(x.widened(), cos, sin, num_heads=heads, rotary_embedding_dim=size).cast(x.dtype)


def _attend(
    op: Ops, projections: Sequence[Term], mask: Term | None, past: Term | None, bias: Term | None, *,
    has_present: bool, heads: int, unidirectional: int, scale: float | None, penalty: float | None,
    rotates: int | None, rotated_size: int | None = None,
) -> tuple[Term, Term | None]:  # fmt: skip
    cover(unidirectional in (0, 1) and rotates in (None, 0, 1), "unidirectional and do_rotary must be 0 or 1")
    q, k, v = projections
    batch, length, start = q.size(0), q.size(1), 0 if past is None else past.size(3)
    require_shape(past, 2, batch, heads, None, k.size(2) // heads)
    if rotates:
        q, k = (_rotated(op, x, start, heads, rotated_size) for x in (q, k))
    if mask is not None:
        # MultiHeadAttention's compiled kernel takes a bias, but no mask.
        masked = penalties(op, counted_keys(op, mask, batch, length, start + length), penalty, q.dtype)
        bias = masked if bias is None else bias + masked
    cache = [] if past is None else [op.Gather(past, 0), op.Gather(past, 1)]
    results = op.microsoft.MultiHeadAttention(
        q, k, v, None, None, bias, *cache,
        num_heads=heads, scale=scale, unidirectional=unidirectional, outputs=3 if has_present else 1,
    )  # fmt: skip
    if not has_present:
        return results, None
    return results[0], op.Concat(*(x.unsqueeze(0) for x in results[1:]), axis=0)


@formula(
    "Attention",
    "input:T weights:T bias:T? mask_index:M? past:T? attention_bias:T? past_sequence_length:M?",
    "output:T present:T?",
    T=FLOATS,
    M="int32",
)
def attention(
    op: Ops, x: Term, weights: Term, bias: Term | None, mask: Term | None, past: Term | None,
    attention_bias: Term | None, past_length: Term | None, *, outputs: tuple[bool, ...],
    num_heads: int, unidirectional: int = 0, scale: float | None = None,
    mask_filter_value: float | None = None, qkv_hidden_sizes: Sequence[int] | None = None,
    do_rotary: int | None = None, rotary_embedding_dim: int | None = None,
    past_present_share_buffer: int | None = None,
) -> tuple[Term, Term | None]:  # fmt: skip
    """Projects the input to queries, keys and values, and attends, with an optional mask, bias and cache."""
    cover(not past_present_share_buffer and not past_length, "past_present_share_buffer is not supported")
    require_shape(x, None, None, None)
    require_shape(weights, x.size(2), None)
    require_shape(bias, weights.size(1))
    joined = x @ weights if bias is None else x @ weights + bias
    return _attend(
        op, split_projections(op, joined, num_heads, qkv_hidden_sizes), mask, past, attention_bias,
        has_present=outputs[1], heads=num_heads, unidirectional=unidirectional, scale=scale,
        penalty=mask_filter_value, rotates=do_rotary, rotated_size=rotary_embedding_dim,
    )  # fmt: skip


@formula(
    "QAttention",
    "input:T1 weight:T2 bias:T3 input_scale:T3 weight_scale:T3 mask_index:T4? input_zero_point:T1? "
    "weight_zero_point:T2? past:T3?",
    "output:T3 present:T3?",
    T1="int8 uint8",
    T2="int8 uint8",
    T3="float float16",
    T4="int32",
)
def quantized_attention(
    op: Ops, x: Term, weight: Term, bias: Term, x_scale: Term, weight_scale: Term, mask: Term | None,
    x_zero: Term | None, weight_zero: Term | None, past: Term | None, *, outputs: tuple[bool, ...],
    num_heads: int, unidirectional: int = 0, scale: float | None = None,
    mask_filter_value: float | None = None, do_rotary: int | None = None,
    past_present_share_buffer: int | None = None,
) -> tuple[Term, Term | None]:  # fmt: skip
    """Attention whose projection is a product of integers."""
    cover(not past_present_share_buffer, "past_present_share_buffer is not supported")
    require_shape(x, None, None, None)
    require_shape(weight, x.size(2), None)
    require_shape(bias, weight.size(1))
    product = op.MatMulInteger(x, weight, x_zero, weight_zero).cast(np.float32)
    joined = product * (x_scale.widened() * weight_scale.widened()) + bias.widened()
    y, present = _attend(
        op, split_projections(op, joined, num_heads, None), mask, past and past.widened(), None,
        has_present=outputs[1], heads=num_heads, unidirectional=unidirectional, scale=scale,
        penalty=mask_filter_value, rotates=do_rotary,
    )  # fmt: skip
    return y.cast(bias.dtype), present and present.cast(bias.dtype)
