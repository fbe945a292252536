"""What every provider declines in onnxruntime's operators, and what it requires of their operands' shapes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._interface.node import Node
from .operands import Shaped

HIDDEN_SCORE = float(np.finfo(np.float32).min)
"""What MultiHeadAttention's scores show for a key that `unidirectional` hides."""


def _odd_switch(node: Node, *names: str) -> str | None:
    """onnxruntime reads any value but 1 as off, which is hardly what a 2 was meant to say."""
    odd = [name for name in names if node.attributes.get(name, 0) not in (0, 1)]
    return f"{odd[0]} is {node.attributes[odd[0]]}, but must be 0 or 1" if odd else None


def decline_group_query_attention(node: Node) -> str | None:
    given = node.attributes
    kinds = {given.get(name, "NONE") for name in ("k_quant_type", "v_quant_type")}
    if kinds != {"NONE"} or given.get("kv_cache_bit_width") or any(node.inputs[12:14]):
        return "a quantised key-value cache is not supported"
    if given.get("sliding_window_cache"):
        return "sliding_window_cache is not supported"
    if len({kind.dtype for kind in node.input_types[:5] if kind and kind.dtype is not None}) > 1:
        return "a cache of another type than the query's is not supported"
    if given.get("causal") == 0 and given.get("local_window_size", -1) >= 0:
        return "local_window_size needs causal=1"
    if given.get("qk_output", 0) not in ((1, 2) if len(node.outputs) > 3 else (0, 1, 2)):
        return "qk_output must be 1 or 2 with the output output_qk, and 0 without"
    for name in ("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"):
        if any(node.inputs[14:16]) and not 0 < given.get(name, 1) < math.inf:
            return f"{name} is {given[name]}, but must be positive and finite"
    smooth = [] if given.get("smooth_softmax") == -1 else ["smooth_softmax"]
    return _odd_switch(node, "causal", "do_rotary", "rotary_interleaved", *smooth)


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
        return (
            f"seqlens_k{' or query_seqlens' * self.is_padded} does not fit {self.past} cached tokens, "
            f"{self.fresh} new ones and a total_sequence_length of {self.total}"
        )


def cache_step(
    q: Shaped, k: Shaped, past_key: Shaped | None, past_value: Shaped | None, total: int, *,
    bias: Shaped | None, is_padded: bool, shows_scores: bool,
) -> CacheStep:  # fmt: skip
    """`q` and `k` are split into heads."""
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2] if len(past_key.shape) == 4 else 0
        if not past_key.shape == past_value.shape == (*k.shape[:2], past, k.shape[3]):
            raise ValueError(f"past_key and past_value must both fit new keys of {list(k.shape)}")
    queries, fresh = q.shape[2], k.shape[2]
    if fresh != queries and (fresh or is_padded):
        raise ValueError(f"{fresh} new keys do not fit {queries} queries")
    if bias is not None and (len(bias.shape) != 4 or bias.shape[3] < total):
        raise ValueError(f"attention_bias must have rank 4, and a column for each of {total} keys")
    return CacheStep(queries, fresh, past, total, is_padded, shows_scores or bias is not None)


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


def require_multi_head(q: Shaped, k: Shaped, heads: int, unidirectional: int) -> None:
    """Both are split into heads, and `k` is without the past."""
    if q.shape[1] != heads or k.shape[1] != heads:
        raise ValueError(f"query and key have {q.shape[1]} and {k.shape[1]} heads, but num_heads is {heads}")
    # The schema does not say where such queries stand among the keys.
    if unidirectional and 1 < q.shape[2] < k.shape[2]:
        raise ValueError(
            f"unidirectional is ambiguous for {q.shape[2]} queries and {k.shape[2]} new keys; "
            "give the earlier keys as past_key"
        )


def require_columns_first(columns: int, **operands: Shaped | None) -> None:
    """MatMulNBits' weights may be flat, but not transposed."""
    for name, operand in operands.items():
        if operand is not None and len(operand.shape) > 1 and operand.shape[0] != columns:
            raise ValueError(
                f"{name} has shape {list(operand.shape)}, but its first axis must be N, {columns}"
            )


def require_block_indices(g_idx: Shaped, depth: int) -> None:
    if len(g_idx.shape) != 1 or g_idx.shape[0] < depth:
        raise ValueError(
            f"g_idx has shape {list(g_idx.shape)}, but must name a block for each of {depth} rows"
        )


def require_gather_bits(dtype: np.dtype, bits: int, gathers_last_axis: bool) -> None:
    if dtype.name in ("int4", "uint4") and bits != 4:
        raise ValueError(f"bits is {bits}, but the data is {dtype.name}")
    if dtype == np.uint8 and bits not in (2, 4, 8):
        raise ValueError(f"bits is {bits}, but must be one of 2, 4, 8")
    if dtype == np.uint8 and bits < 8 and gathers_last_axis:
        raise ValueError("gather_axis cannot be the last axis, along which the codes are packed")
