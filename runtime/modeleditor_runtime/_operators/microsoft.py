"""What every provider declines in onnxruntime's operators, and what it requires of their operands' shapes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._interface.node import Node
from .attention import past_length, require_heads
from .operands import (
    Array,
    Shaped,
    Sizes,
    axis_index,
    is_integer,
    require_broadcast,
    require_one_of,
    require_rank,
    require_shape,
    scalar,
    with_axis,
)

HIDDEN_SCORE = float(np.finfo(np.float32).min)
"""What MultiHeadAttention's scores show for a key that `unidirectional` hides."""


def _odd_switch(node: Node, *names: str) -> str | None:
    """onnxruntime reads any value but 1 as off, which is hardly what a 2 was meant to say."""
    odd = [name for name in names if node.attributes.get(name, 0) not in (0, 1)]
    return f"{odd[0]} is {node.attributes[odd[0]]}, but must be 0 or 1" if odd else None


def decline_group_query_attention(node: Node) -> str | None:
    given = node.attributes
    kinds = {given.get(name, "NONE") for name in ("k_quant_type", "v_quant_type")}
    dtypes = [kind.dtype if kind else None for kind in (*node.input_types, None, None)[:5]]
    if kinds != {"NONE"} or given.get("kv_cache_bit_width") or any(node.inputs[12:14]):
        stored = {8: "int8", 4: "uint8"}.get(given.get("kv_cache_bit_width", 0))
        is_scaled = kinds <= {"PER_TENSOR", "PER_CHANNEL"} and all([*node.inputs, *[""] * 14][12:14])
        if not is_scaled or any(dtype is None or dtype.name != stored for dtype in dtypes[3:]):
            return "a quantised key-value cache needs both scales, and a past of 8 bits in int8 or 4 in uint8"
        dtypes = dtypes[:3]
    if given.get("sliding_window_cache"):
        if given.get("local_window_size", -1) < 1 or not all([*node.inputs, "", ""][3:5]):
            return "sliding_window_cache needs a local_window_size, past_key and past_value"
        if any(node.inputs[9:11]) or len(node.outputs) > 3:
            return "sliding_window_cache is not supported with position_ids, attention_bias or output_qk"
    if len({dtype for dtype in dtypes if dtype is not None}) > 1:
        return "a cache of another type than the query's is not supported"
    if given.get("causal") == 0 and given.get("local_window_size", -1) >= 0:
        return "local_window_size needs causal=1"
    if given.get("qk_output", 0) not in ((1, 2) if len(node.outputs) > 3 else (0, 1, 2)):
        return "qk_output must be 1 or 2 with the output output_qk, and 0 without"
    for name in ("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"):
        if any(node.inputs[14:16]) and not 0 < given.get(name, 1) < math.inf:
            return f"{name} is {given[name]}, but must be positive and finite"
    smooth = [] if given.get("smooth_softmax") == -1 else ["smooth_softmax"]
    return _odd_switch(node, "causal", "do_rotary", "rotary_interleaved", "sliding_window_cache", *smooth)


def decline_multi_head_attention(node: Node) -> str | None:
    if any(node.inputs[8:]):
        return "past_sequence_length and cache_indirection are not supported"
    return _odd_switch(node, "unidirectional")


def decline_rotary_embedding(node: Node) -> str | None:
    if node.attributes.get("scale", 1) not in (0, 1):
        return "a scale other than 1 is not supported"
    return _odd_switch(node, "interleaved", "is_packed_batching")


def decline_matmul_n_bits(node: Node) -> str | None:
    return "weights prepacked for CUDA are not supported" if node.attributes.get("weight_prepacked") else None


class Typed(Shaped, Protocol):
    @property
    def dtype(self) -> np.dtype[Any]: ...


class CacheStep(NamedTuple):
    """The sizes of one call of GroupQueryAttention."""

    queries: int
    fresh: int
    """New keys: one for each query, or none where the layer reads another layer's cache."""
    past: int
    total: int
    is_padded: bool = False
    """query_seqlens says how many of the new tokens count."""
    spans_total: bool = False
    """A bias or the scores have a column for each of `total` keys."""

    @property
    def is_shared(self) -> bool:
        return self.fresh == 0 < self.queries

    @property
    def is_first_prompt(self) -> bool:
        return self.queries == self.total and not self.is_padded

    @property
    def capacity(self) -> int:
        return max(self.total, self.past)

    @property
    def longest(self) -> int:
        """The most tokens that a sequence may have after this step."""
        most = self.total if self.is_first_prompt or self.spans_total else self.capacity
        return min(most, self.past) if self.is_shared else most

    @property
    def misfit(self) -> str:
        lengths = f"seqlens_k{' or query_seqlens' * self.is_padded}"
        # One plan then serves every total.
        if self.queries < self.total <= self.past and not self.spans_total:
            return f"{lengths} does not fit {self.fresh} new tokens in a cache of {self.past}"
        return (
            f"{lengths} does not fit {self.past} cached tokens, "
            f"{self.fresh} new ones and a total_sequence_length of {self.total}"
        )


def cache_step(
    q: Shaped, k: Shaped, v: Shaped, past_key: Shaped | None, past_value: Shaped | None, total: Array, *,
    bias: Shaped | None, is_padded: bool, shows_scores: bool,
) -> CacheStep:  # fmt: skip
    """`q`, `k` and `v` are split into heads."""
    require_heads(q, k, v)
    require_shape(v, "value", k.shape)
    past, keys = past_length(k, v, past_key, past_value), scalar(total, "total_sequence_length")
    queries, fresh = q.shape[2], k.shape[2]
    if fresh != queries and (fresh or is_padded):
        raise ValueError(f"{fresh} new keys do not fit {queries} queries")
    if bias is not None and (len(bias.shape) != 4 or bias.shape[3] < keys):
        raise ValueError(f"attention_bias must have rank 4, and a column for each of {keys} keys")
    return CacheStep(queries, fresh, past, keys, is_padded, shows_scores or bias is not None)


def cache_scale_shape(scale: Shaped, fresh: Shaped, quant_type: str) -> Sizes:
    """The shape in which k_scale or v_scale broadcasts to the cache."""
    shape = (fresh.shape[1], 1, fresh.shape[3]) if quant_type == "PER_CHANNEL" else (1,)
    if math.prod(scale.shape) != math.prod(shape):
        raise ValueError(f"a {quant_type} cache needs {math.prod(shape)} scales, not {list(scale.shape)}")
    return shape


def eviction_stride(past_key: Shaped, window: int, *, is_shared: bool) -> int:
    """How many of its oldest tokens a sliding_window_cache drops whenever it overflows."""
    require_rank(past_key, "past_key", 4, 4)
    if is_shared:
        raise ValueError("sliding_window_cache needs a new key and value for each query")
    if past_key.shape[2] < window:
        raise ValueError(
            f"sliding_window_cache needs a past_key with room for {window} tokens, not {past_key.shape[2]}"
        )
    return past_key.shape[2] - window + 1


def counts_from_first_position(position_ids: Shaped, batch: int, step: CacheStep) -> bool:
    """Whether GroupQueryAttention reads only the first of position_ids, or else a row for each sequence."""
    shape = position_ids.shape
    if math.prod(shape) == 1:
        return True
    spare_columns = len(shape) == 2 and shape[1] > step.queries and (batch == 1 or step.is_first_prompt)
    require_position_ids((shape[0], step.queries) if spare_columns else shape, batch, step.queries)
    return step.is_first_prompt and batch * step.queries > 0


def require_position_ids(shape: tuple[int, ...], batch: int, length: int) -> None:
    if math.prod(shape) != 1 and shape not in ((batch, length), (1, length)):
        raise ValueError(
            f"position_ids has shape {list(shape)}, but must have shape {[batch, length]} or [1]"
        )


def require_rotary_caches(heads: Shaped, cos: Shaped, rotary_embedding_dim: int) -> None:
    """onnxruntime's providers each read a cache that is wider than the turned channels in their own way."""
    channels = rotary_embedding_dim or heads.shape[-1]
    if channels % 2 or channels < 0:
        raise ValueError(f"{channels} channels do not form pairs")
    if cos.shape[-1:] != (channels // 2,):
        raise ValueError(f"turning {channels} channels needs caches whose last axis is {channels // 2}")


def require_multi_head(
    q: Shaped, k: Shaped, v: Shaped, bias: Shaped | None, heads: int, unidirectional: int
) -> None:
    """The three are split into heads, and without the past."""
    require_heads(q, k, v)
    require_shape(bias, "bias", [heads * (2 * q.shape[3] + v.shape[3])])
    if q.shape[1] != heads or k.shape[1] != heads:
        raise ValueError(f"query and key have {q.shape[1]} and {k.shape[1]} heads, but num_heads is {heads}")
    # The schema does not say where such queries stand among the keys.
    if unidirectional and 1 < q.shape[2] < k.shape[2]:
        raise ValueError(
            f"unidirectional is ambiguous for {q.shape[2]} queries and {k.shape[2]} new keys; "
            "give the earlier keys as past_key"
        )


def padding_mask_shape(mask: Shaped, batch: int) -> Sizes | None:
    """key_padding_mask as [batch, 1, query, key], or None if it starts with each sequence's length."""
    require_rank(mask, "key_padding_mask", 1, 3)
    first, *rest = mask.shape
    if not rest and first not in (batch, 3 * batch + 2):
        raise ValueError(f"key_padding_mask has {first} lengths for a batch of {batch}")
    return (first, 1, math.prod(rest[:-1]), rest[-1]) if rest else None


def blocks_per_column(
    b: Shaped, scales: Shaped, zero_points: Typed | None, depth: int, columns: int, bits: int, block_size: int
) -> int:
    """MatMulNBits' weights may be flat, but not transposed."""
    if block_size < 1 or block_size * bits % 8:
        raise ValueError(f"blocks of {block_size} codes of {bits} bits do not fill whole bytes")
    blocks = -(-depth // block_size)
    operands = [("B", b, blocks * block_size * bits // 8), ("scales", scales, blocks)]
    if zero_points is not None:
        stored = -(-blocks * bits // 8) if zero_points.dtype == np.uint8 else blocks
        operands.append(("zero_points", zero_points, stored))
    for name, x, size in operands:
        if math.prod(x.shape) != columns * size:
            raise ValueError(f"{name} does not hold {columns} columns of {blocks} blocks")
        if len(x.shape) > 1 and x.shape[0] != columns:
            raise ValueError(f"{name} has shape {list(x.shape)}, but its first axis must be N, {columns}")
    return blocks


def require_block_indices(g_idx: Shaped, depth: int) -> None:
    if len(g_idx.shape) != 1 or g_idx.shape[0] < depth:
        raise ValueError(
            f"g_idx has shape {list(g_idx.shape)}, but must name a block for each of {depth} rows"
        )


def gathered_blocks(
    data: Typed, scales: Shaped, zero_points: Shaped | None, *, bits: int = 4, block_size: int = 128,
    gather_axis: int = 0, quantize_axis: int = 1,
) -> tuple[int, int, int, Sizes]:  # fmt: skip
    """GatherBlockQuantized's gather_axis, quantize_axis and block size, and its shape in blocks."""
    rank, in_bytes = len(data.shape), data.dtype == np.uint8
    require_rank(scales, "scales", rank, rank)
    axis, blocked = axis_index(gather_axis, rank), axis_index(quantize_axis, rank)
    if data.dtype.name in ("int4", "uint4") and bits != 4:
        raise ValueError(f"bits is {bits}, but the data is {data.dtype.name}")
    if in_bytes:
        require_one_of("bits", bits, 2, 4, 8)
    per_element = 8 // bits if in_bytes else 1
    if per_element > 1 and axis == rank - 1:
        raise ValueError("gather_axis cannot be the last axis, along which the codes are packed")
    shape = (*data.shape[:-1], data.shape[-1] * per_element)
    block_size = block_size or max(shape[blocked], 1)
    blocks = with_axis(shape, blocked, -(-shape[blocked] // block_size))
    (require_shape if is_integer(data.dtype) else require_broadcast)(scales, "scales", blocks)
    require_shape(zero_points, "zero_points", (*blocks[:-1], -(-blocks[-1] // per_element)))
    return axis, blocked, block_size, blocks
