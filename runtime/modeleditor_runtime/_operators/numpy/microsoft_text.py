"""onnxruntime's operators for scikit-learn's text pipelines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..kernels import MICROSOFT, operator
from ..operands import Array, require_rank
from .text import compile_re2

_START, _END = "\x02", "\x03"


def _next_character(text: bytes, at: int) -> int:
    at += 1
    while at < len(text) and text[at] & 0xC0 == 0x80:
        at += 1
    return at


# These search UTF-8, since RE2 would encode a whole str again for each search.
def _matches(expression: Any, text: bytes, shortest: int) -> Iterator[str]:
    at = 0
    while at < len(text) and (match := expression.search(text, at)):
        if len(token := match.group().decode()) >= shortest:
            yield token
            at = match.end()
        else:
            at = _next_character(text, match.start())


def _parts(separator: Any, text: bytes) -> Iterator[str]:
    at = 0
    while at < len(text) and (match := separator.search(text, at)):
        yield text[at : match.start()].decode()
        at = max(match.end(), _next_character(text, match.start()))
    yield text[at:].decode()


@operator("Tokenizer", domain=MICROSOFT, prepared=True)
def tokenizer(
    *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Callable[[Array], Array]:
    if not separators and not tokenexp:
        raise ValueError("either separators or tokenexp must be given")
    by_character = list(separators) == [""] if separators else tokenexp == "."
    if mincharnum < 1 or (by_character and mincharnum > 1):
        raise ValueError(f"mincharnum must be {'1' if by_character else 'positive'}, not {mincharnum}")
    expressions = [compile_re2(pattern.encode(), longest=True) for pattern in separators or [tokenexp]]

    def split(text: str) -> list[str]:
        if by_character:
            return list(text)
        if not separators:
            return list(_matches(expressions[0], text.encode(), mincharnum))
        tokens = [text]
        for separator in expressions:
            parts = (part for token in tokens for part in _parts(separator, token.encode()))
            tokens = [part for part in parts if len(part) >= mincharnum]
        return tokens

    def tokenize(x: Array) -> Array:
        require_rank(x, "X", 1, 2)
        rows = [split(text) for text in x.flat]
        if mark and any(rows):
            rows = [[_START, *row, _END] for row in rows]
        y = np.full((len(rows), max(map(len, rows), default=0)), pad_value, object)
        for target, row in zip(y, rows, strict=True):
            target[: len(row)] = row
        return y.reshape(*x.shape, y.shape[1])

    return tokenize


def _rotated(words: Array, bits: int) -> Array:
    return words << bits | words >> 32 - bits


def _hashes(keys: Array, seed: int) -> Array:
    """MurmurHash3_x86_32 of each row of bytes."""
    count, length = keys.shape
    words = np.pad(keys, [(0, 0), (0, -length % 4)]).view("<u4")
    state = np.full(count, seed % 2**32, np.uint32)
    for index, column in enumerate((_rotated(words * 0xCC9E2D51, 15) * 0x1B873593).T):
        state ^= column
        if index < length // 4:
            state = _rotated(state, 13) * 5 + 0xE6546B64
    state ^= length
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16


@operator("MurmurHash3", domain=MICROSOFT)
def murmur_hash(x: Array, *, seed: int = 0, positive: int = 1) -> Array:
    if x.dtype != object:
        y = _hashes(x.ravel().view(np.uint8).reshape(x.size, x.itemsize), seed)
    else:
        keys = np.array([text.encode() for text in x.flat], object)
        lengths, y = np.array(list(map(len, keys))), np.empty(x.size, np.uint32)
        for length in np.unique(lengths):
            (alike,) = np.nonzero(lengths == length)
            y[alike] = _hashes(
                np.frombuffer(b"".join(keys[alike]), np.uint8).reshape(len(alike), length), seed
            )
    return y.view(np.uint32 if positive else np.int32).reshape(x.shape)
