"""Operators on strings."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np

from .registry import Array, NotDefined, define


@define("StringConcat")
def concatenate(a: Array, b: Array) -> Array:
    return np.asarray(a + b, object)


@define("RegexFullMatch")
def full_match(x: Array, *, pattern: str) -> Array:
    # RE2's \d, \s and \w are ASCII only. Its own classes, such as \pL and [:alpha:], are not Python's.
    if re.search(r"\\[pPQCz]|\[:|\\x\{", pattern) or ("(?i" in pattern and not pattern.isascii()):
        raise NotDefined("the pattern needs RE2")
    return np.array([bool(re.fullmatch(pattern, text, re.ASCII)) for text in x.flat], bool).reshape(x.shape)


@define("StringSplit")
def split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows = [text.split(delimiter or None, maxsplit) for text in x.flat]
    width = max(map(len, rows), default=0)
    parts = np.array([row + [""] * (width - len(row)) for row in rows], object)
    return parts.reshape(*x.shape, width), np.array(list(map(len, rows)), np.int64).reshape(x.shape)


@define("StringNormalizer")
def normalize(
    x: Array,
    *,
    stopwords: Sequence[str] = (),
    is_case_sensitive: int = 0,
    case_change_action: str = "NONE",
    locale: str = "",
) -> Array:
    fold: Callable[[str], str] = str if is_case_sensitive else str.lower
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    dropped = set(map(fold, stopwords))
    words = [changes[case_change_action](word) for word in x.flat if fold(word) not in dropped]
    return np.array(words or [""], object).reshape(*x.shape[:-1], -1)


@define("TfIdfVectorizer")
def count_grams(
    x: Array,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    if mode != "TF" and any(
        (weight,) != weights[i : i + 1] for i, weight in zip(ngram_indexes, weights, strict=False)
    ):
        raise NotDefined("the text indexes the weights by the pool, and runtimes by the output")
    pool = tuple(pool_int64s or pool_strings)
    sections = enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1)
    grams = [pool[i : i + n] for n, (start, end) in sections for i in range(start, end, n)]
    position = {gram: i for i, gram in enumerate(grams)}
    rows = np.atleast_2d(x).tolist()
    counts = np.zeros((len(rows), len(grams)))
    for (r, row), n in itertools.product(enumerate(rows), range(min_gram_length, max_gram_length + 1)):
        for step in range(1, 2 + max_skip_count * (n > 1)):
            for gram in zip(*(row[i * step :] for i in range(n)), strict=False):
                if gram in position:
                    counts[r, position[gram]] += 1
    if mode != "TF":
        counts = (np.minimum(counts, 1) if mode == "IDF" else counts) * (weights or 1)
    y = np.zeros((len(rows), max(ngram_indexes) + 1))
    y[:, ngram_indexes] = counts
    return y.reshape(*x.shape[:-1], y.shape[1])
