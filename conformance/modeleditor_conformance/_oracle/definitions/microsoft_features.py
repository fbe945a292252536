"""onnxruntime's operators for scikit-learn's pipelines."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence

import numpy as np

from .microsoft import MICROSOFT
from .registry import Array, NotDefined, define


@define(MICROSOFT + "CDist")
def distances(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    if metric not in ("euclidean", "sqeuclidean"):
        raise NotDefined(f"the metric {metric}")
    squares = np.reshape([((b - row) ** 2).sum(1) for row in a], (len(a), len(b)))
    return np.sqrt(squares) if metric == "euclidean" else squares


def _longest_match(pattern: str, text: str, start: int) -> tuple[int, int] | None:
    """The leftmost match, and the longest of those. Python's own rule takes the first alternative."""
    if re.search(r"\\[pPQCz]|\[:|\\x\{|\(\?[^:]", pattern):
        raise NotDefined("the pattern needs RE2")
    expression = re.compile(pattern, re.ASCII)
    if start > len(text) or not (first := expression.search(text, start)):
        return None
    for end in range(len(text), first.end(), -1):
        # The second test shows the pattern what follows the match.
        in_context = rf"(?:{pattern})(?=(?s:.){{{len(text) - end}}}\Z)"
        if expression.fullmatch(text, first.start(), end) and re.compile(in_context, re.ASCII).match(
            text, first.start()
        ):
            return first.start(), end
    return first.span()


def _matches(pattern: str, text: str, shortest: int) -> list[str]:
    tokens, at = [], 0
    while span := _longest_match(pattern, text, at):
        token = text[slice(*span)]
        tokens += [token] * (len(token) >= shortest)
        at = span[1] if len(token) >= shortest else span[0] + 1
    return tokens


def _between(pattern: str, text: str) -> list[str]:
    parts, at = [], 0
    while span := _longest_match(pattern, text, at):
        parts.append(text[at : span[0]])
        at = max(span[1], span[0] + 1)
    return [*parts, text[at:]]


@define(MICROSOFT + "Tokenizer")
def tokenize(
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Array:
    def tokens(text: str) -> list[str]:
        if tuple(separators) == ("",) or (not separators and tokenexp == "."):
            return list(text)
        parts = [text] if separators else _matches(tokenexp, text, mincharnum)
        for separator in separators:
            parts = [
                part for whole in parts for part in _between(separator, whole) if len(part) >= mincharnum
            ]
        return parts

    rows = list(map(tokens, x.flat))
    if mark and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    width = max(map(len, rows), default=0)
    return np.array([row + [pad_value] * (width - len(row)) for row in rows], object).reshape(*x.shape, width)


def _murmur(key: bytes, seed: int) -> int:
    word = 2**32

    def rotated(value: int, bits: int) -> int:
        return value % word * 2**bits % word + value % word // 2 ** (32 - bits)

    state = seed % word
    for at in range(0, len(key), 4):
        (block,) = struct.unpack("<I", key[at : at + 4].ljust(4, b"\0"))
        state ^= rotated(block * 0xCC9E2D51, 15) * 0x1B873593 % word
        if at + 4 <= len(key):
            state = (rotated(state, 13) * 5 + 0xE6546B64) % word
    state ^= len(key)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor % word
    return state


@define(MICROSOFT + "MurmurHash3")
def murmur_hash(x: Array, *, seed: int = 0, positive: int = 1) -> Array:
    keys = [item.encode() if isinstance(item, str) else item.tobytes() for item in x.flat]
    hashes = np.array([_murmur(key, seed) for key in keys], np.uint32).reshape(x.shape)
    return hashes if positive else hashes.astype(np.int32)
