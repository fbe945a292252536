"""GroupQueryAttention's caches that keep only a window of tokens, or hold quantised codes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..microsoft import (
    eviction_stride,
)
from ..operands import Array, require_rank, scalar
from .packing import split_bytes


def signed_codes(cache: Any, bits: int) -> Array:
    """Codes of 4 bits are stored two to a byte, with 8 added."""
    return cache if bits == 8 else split_bytes(cache, 4).astype(np.int8) - 8


def stored_codes(codes: Array, bits: int) -> Array:
    if bits == 8:
        return codes
    halves = (codes + 8).view(np.uint8)
    return halves[..., ::2] | halves[..., 1::2] << 4


def nearest_codes(x: Array, scale: Array, bits: int) -> Array:
    return np.rint(x / scale).clip(-(1 << bits - 1), (1 << bits - 1) - 1).astype(np.int8)


def in_window(run: Callable[..., Any], window: int, *inputs: Any) -> tuple[Array, ...]:
    """A step with a sliding_window_cache, by an ordinary one that counts from the oldest kept token."""
    query, key, _, past_key, _, last, total = inputs[:7]
    require_rank(query, "query", 3, 3)
    (batch, length, _), valid = query.shape, inputs[16] if len(inputs) > 16 else None
    stride = eviction_stride(
        past_key, window, is_shared=key is not None and key.shape[1:2] == (0,) and length > 0
    )
    if last.size != batch or len(past_key) != batch or (valid is not None and valid.size != batch):
        raise ValueError(f"past_key, seqlens_k and query_seqlens must each cover the {batch} sequences")
    capacity, ends = past_key.shape[2], [end + 1 for end in last.ravel().tolist()]
    if max(ends, default=0) > scalar(total, "total_sequence_length"):
        raise ValueError(f"seqlens_k is {max(ends) - 1}, but total_sequence_length is {total.item()}")
    counts = [min(length, end) for end in ends] if valid is None else valid.ravel().tolist()
    starts = [end - count for end, count in zip(ends, counts, strict=True)]
    before, after = ({max(-((capacity - n) // stride), 0) * stride for n in ns} for ns in (starts, ends))
    if len(before) > 1 or len(after) > 1:
        batched = (0, 1, 2, 3, 4, 5, 16)
        steps = [
            in_window(
                run,
                window,
                *(x[e : e + 1] if x is not None and at in batched else x for at, x in enumerate(inputs)),
            )
            for e in range(batch)
        ]
        return tuple(map(np.concatenate, zip(*steps, strict=True)))
    gone = max(before, default=0)
    room = max(max(starts, default=0) - gone + length, capacity)
    tables = (table if table is None else table[gone:] for table in inputs[7:9])
    y, *caches = run(*inputs[:5], last - gone, np.array(room, np.int32), *tables, *inputs[9:])[:3]
    if room == capacity:
        return y, *caches
    kept = (cache[:, :, max(after, default=0) - gone :][:, :, :capacity] for cache in caches)
    return y, *(np.pad(x, [(0, 0), (0, 0), (0, capacity - x.shape[2]), (0, 0)]) for x in kept)
