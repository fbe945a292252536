"""Scaled dot-product attention over [batch, head, position, channel], a block of scores at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..attention import Shown, require_heads
from ..kernels import narrow
from ..operands import Array, on_axis, require_broadcast
from .reduction import largest

BLOCK_SCORES = 1 << 21
_FEWEST_ROWS, _MOST_ROWS = (
    32,
    256,
)  # of a block: enough for a fast product, and few enough to skip hidden keys


class Band(NamedTuple):
    """Which keys each query of a sequence sees."""

    start: int
    """The position, among the keys, of the first query."""
    end: int
    behind: int | None = None
    ahead: int | None = None
    """How many keys a query sees after its own position. Likewise `behind`."""

    def keys_for(self, queries: slice) -> slice:
        """Those that any of the queries sees."""
        stop = self.end if self.ahead is None else min(self.start + queries.stop + self.ahead, self.end)
        first = 0 if self.behind is None else self.start + queries.start - self.behind
        return slice(max(min(first, stop), 0), max(stop, 0))

    def sees_all(self, queries: slice, keys: slice) -> bool:
        if self.behind is None and self.ahead is None:
            return keys.stop <= self.end
        first, last = (self.keys_for(slice(query, query + 1)) for query in (queries.start, queries.stop - 1))
        return last.start <= keys.start and keys.stop <= first.stop

    def hidden(self, queries: slice, keys: slice) -> Array:
        columns = np.arange(keys.start, keys.stop)
        positions = self.start + np.arange(queries.start, queries.stop)[:, None]
        hidden = columns >= self.end
        if self.ahead is not None:
            hidden = hidden | (columns > positions + min(self.ahead, self.end - self.start))
        if self.behind is not None:
            hidden = hidden | (columns < positions - min(self.behind, self.start + queries.stop))
        return hidden


class Scoring(NamedTuple):
    scale: float
    softcap: float = 0.0
    mask: Array | None = None
    """Added to the scores or, if boolean, true for the keys that count. It covers the first `key_limit`."""
    key_limit: int | None = None
    padding: Array | None = None
    """`penalty` is added where this is not positive."""
    penalty: float = 0.0
    sinks: Array | None = None
    """For each head, one more score, which has no value."""
    zero_when_masked: bool = True
    """What a query that sees no key gives: zeros, or NaN."""


def score_blocks(outer: int, inner: int, queries: int, keys: int) -> Iterable[tuple[slice, ...]]:
    """Cuts the first three of these axes into blocks of about `BLOCK_SCORES`."""
    room = BLOCK_SCORES // max(keys, 1)
    if 0 < outer * inner * queries <= room:
        return [(slice(0, outer), slice(0, inner), slice(0, queries))]
    rows = min(max(room, _FEWEST_ROWS), _MOST_ROWS, queries)
    across = min(room // max(rows, 1), inner)
    steps = (room // max(rows * across, 1) if across == inner else 1, across, rows)
    cuts = (
        [slice(first, min(first + max(step, 1), size)) for first in range(0, size, max(step, 1))]
        for size, step in zip((outer, inner, queries), steps, strict=True)
    )
    return itertools.product(*cuts)


def attend(
    q: Array,
    k: Array,
    v: Array,
    scoring: Scoring,
    bands: Band | Sequence[Band],
    shown: Shown[Array] | None = None,
) -> Array:
    """In the type of `q`. `bands` holds for all sequences, or lists each one's own."""
    require_heads(q, k, v)
    (batch, heads, queries, _), (key_heads, keys) = q.shape, k.shape[1:3]
    covered = (batch, heads, queries, keys if scoring.key_limit is None else scoring.key_limit)
    masks = []
    for name, mask in (("the attention mask", scoring.mask), ("key_padding_mask", scoring.padding)):
        if mask is not None:
            require_broadcast(mask, name, covered)
        masks.append(None if mask is None else np.broadcast_to(mask, covered))
    k, v, group = narrow(k, q.dtype), narrow(v, q.dtype), heads // key_heads
    y = np.empty((*q.shape[:3], v.shape[3]), q.dtype)
    runs = [(0, batch, bands)] if isinstance(bands, Band) else [(i, 1, band) for i, band in enumerate(bands)]
    for first, count, band in runs:
        band = band._replace(end=min(band.end, keys, covered[3]))
        for part, shared, rows in score_blocks(count, key_heads, queries, group * max(band.end, 0)):
            entries = slice(first + part.start, first + part.stop)
            block = (entries, slice(shared.start * group, shared.stop * group), rows)
            y[block] = _attend_block(
                q[block], k[entries, shared], v[entries, shared], rows, band,
                scoring._replace(
                    mask=_part(masks[0], block), padding=_part(masks[1], block),
                    sinks=_part(scoring.sinks, block[1:2]),
                ),
                shown and shown._replace(scores=shown.scores[block]),
            )  # fmt: skip
    return y


def _part(x: Array | None, block: tuple[slice, ...]) -> Array | None:
    return None if x is None else x[block]


def _attend_block(
    q: Array, k: Array, v: Array, rows: slice, band: Band, scoring: Scoring, shown: Shown[Array] | None
) -> Array:
    def show(stage: str) -> None:
        if shown and shown.stage == stage:
            shown.scores[...] = scores

    seen = band.keys_for(rows)
    keys = slice(0, shown.scores.shape[3]) if shown else seen
    grouped = (*k.shape[:2], q.shape[1] // k.shape[1] * q.shape[2])
    scores = (q * scoring.scale).reshape(*grouped, q.shape[3]) @ k[:, :, keys].mT
    scores = scores.reshape(*q.shape[:3], keys.stop - keys.start)
    show("scaled")
    if scoring.softcap:
        scores /= scoring.softcap
        np.tanh(scores, out=scores)
        scores *= scoring.softcap
    show("capped")
    weights = scores[..., seen] if shown else scores
    _apply_masks(weights, scoring, seen)
    hidden = None if band.sees_all(rows, keys) else band.hidden(rows, keys)
    if hidden is not None:
        np.copyto(scores, -np.inf, where=hidden)
    show("masked")
    if shown and shown.stage == "masked" and hidden is not None:
        np.copyto(shown.scores, shown.outside, "unsafe", hidden)
    _softmax(scores, scoring)
    show("weights")
    y = weights.reshape(*grouped, weights.shape[3]) @ v[:, :, seen]
    return y.reshape(*q.shape[:3], v.shape[3])


def unstretched(x: Array) -> Array:
    """Undoes broadcasting, so that each element is converted once."""
    return x[tuple(slice(None if stride else 1) for stride in x.strides)]


def _apply_masks(scores: Array, scoring: Scoring, keys: slice) -> None:
    mask = None if scoring.mask is None else unstretched(scoring.mask[..., keys])
    if scoring.padding is not None:
        penalty = np.where(unstretched(scoring.padding[..., keys]) > 0, 0, scores.dtype.type(scoring.penalty))
        mask = penalty if mask is None else narrow(mask, scores.dtype) + penalty
    if mask is not None and mask.dtype == bool:
        np.copyto(scores, -np.inf, where=~mask)
    elif mask is not None:
        scores += narrow(mask, scores.dtype)


def _softmax(scores: Array, scoring: Scoring) -> None:
    peak, sinks = largest(scores, (3,)), None if scoring.sinks is None else on_axis(scoring.sinks, 1, 4)
    if sinks is not None:
        peak = np.maximum(peak, sinks)
    is_blind = (peak == -np.inf) & scoring.zero_when_masked
    scores -= np.where(is_blind, 0, peak)
    np.exp(scores, out=scores)
    total = scores.sum(3, keepdims=True) + (0 if sinks is None else np.exp(sinks - peak))
    scores /= np.where(is_blind, 1, total)
