"""The shapes of attention: heads, which are [batch, head, position, channel], caches and rotary tables."""

from __future__ import annotations

import math
from typing import Generic, NamedTuple, TypeVar

from .operands import Shaped, Sizes, require_broadcast, require_rank, require_shape, with_axis

SCORE_STAGES = dict(enumerate(("scaled", "capped", "masked", "weights")))
"""What Attention's last output shows, by qk_matmul_output_mode."""
Scores = TypeVar("Scores")


class Shown(NamedTuple, Generic[Scores]):
    """Takes the scores at one of the `SCORE_STAGES`."""

    stage: str
    scores: Scores
    outside: float = -math.inf
    """What the masked scores show for the keys that a query's position hides."""


def default_scale(head_size: int) -> float:
    return 1 / math.sqrt(max(head_size, 1))


def key_reach(
    *, is_causal: int = 0, left_window_size: int = -1, right_window_size: int = -1
) -> tuple[int | None, int | None]:
    """How many keys a query sees before its own position, and after it. None is all."""
    ahead = 0 if is_causal else right_window_size if right_window_size >= 0 else None
    return left_window_size if left_window_size >= 0 else None, ahead


def shape_by_heads(shape: Sizes, heads: int) -> Sizes:
    """[batch, position, hidden] as [batch, position, head, channel]."""
    if len(shape) != 3 or heads < 1 or shape[2] % heads:
        raise ValueError(f"{list(shape)} is not [batch, position, hidden] that divides into {heads} heads")
    return *shape[:2], heads, shape[2] // heads


def require_heads(q: Shaped, k: Shaped, v: Shaped) -> None:
    """A group of query heads shares each key head."""
    for name, x in (("query", q), ("key", k), ("value", v)):
        require_rank(x, name, 4, 4)
    require_shape(k, "key", (q.shape[0], *k.shape[1:3], q.shape[3]))
    require_shape(v, "value", (*k.shape[:3], v.shape[3]))
    if k.shape[1] == 0 or q.shape[1] % k.shape[1]:
        raise ValueError(f"{q.shape[1]} query heads do not divide among {k.shape[1]} key heads")


def past_length(k: Shaped, v: Shaped, past_key: Shaped | None, past_value: Shaped | None) -> int:
    """How many tokens the cache holds, which must fit the new keys and values."""
    if past_key is None and past_value is None:
        return 0
    if past_key is None or past_value is None:
        raise ValueError("past_key and past_value must be given together")
    past = past_key.shape[2] if len(past_key.shape) == 4 else 0
    require_shape(past_key, "past_key", with_axis(k.shape, 2, past))
    require_shape(past_value, "past_value", with_axis(v.shape, 2, past))
    return past


def rotary_pairs(x: Shaped, cos: Shaped, sin: Shaped, positions: Shaped | None) -> int:
    """How many pairs of channels turn. The caches are [row, pair], or else [batch, position, pair]."""
    require_rank(x, "the input", 4, 4)
    rank = 3 if positions is None else 2
    require_rank(cos, "cos_cache", rank, rank)
    require_shape(sin, "sin_cache", cos.shape)
    (batch, _, length, size), pairs = x.shape, cos.shape[-1]
    if 2 * pairs > size:
        raise ValueError(f"the caches turn {2 * pairs} channels, but a head has {size}")
    if positions is None:
        require_broadcast(cos, "cos_cache", (batch, length, pairs))
    else:
        require_rank(positions, "position_ids", 2, 2)
        require_broadcast(positions, "position_ids", (batch, length))
    return pairs
