"""Operators on strings and tokens."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._interface.node import Node
from ..kernels import operator
from ..operands import Array, Ints, choose, require_one_of, require_rank, require_shape


@operator("StringConcat")
def concatenate_strings(a: Array, b: Array) -> Array:
    return np.asarray(np.add(a, b), object)


@operator("StringSplit")
def split_strings(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows = [text.split(delimiter or None, maxsplit) for text in x.flat]
    counts = np.array([len(row) for row in rows], np.int64).reshape(x.shape)
    parts = np.full((*x.shape, counts.max(initial=0)), "", object)
    parts[np.arange(parts.shape[-1]) < counts[..., None]] = np.array(list(itertools.chain(*rows)), object)
    return parts, counts


def _decline_locale(node: Node) -> str | None:
    locale = node.attributes.get("locale", "")
    is_special = re.match(r"(tr|az|lt)(\b|_)", locale, re.IGNORECASE)
    return f"the case rules of locale {locale!r} are not supported" if is_special else None


@operator("StringNormalizer", declines=_decline_locale)
def normalize_strings(
    x: Array, *, case_change_action: str = "NONE", is_case_sensitive: int = 0, locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:  # fmt: skip
    require_shape(x, "X", [1, x.size] if x.ndim > 1 else [x.size])
    actions: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str}
    change, fold = (
        choose("case_change_action", case_change_action, actions),
        actions["NONE" if is_case_sensitive else "LOWER"],
    )
    dropped = set(map(fold, stopwords))
    kept = [change(text) for text in x.flat if fold(text) not in dropped]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


def compile_re2(pattern: str | bytes, *, longest: bool = False) -> Any:
    # ONNX prescribes RE2, whose syntax differs from Python's and whose matching takes linear time.
    import re2

    options = re2.Options()
    options.log_errors, options.longest_match = False, longest
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"the pattern {pattern!r} is not valid RE2: {error}") from error


@operator("RegexFullMatch", prepared=True)
def regex_full_match(*, pattern: str = "") -> Callable[[Array], Array]:
    expression = compile_re2(pattern)
    return lambda x: np.array([expression.fullmatch(text) is not None for text in x.flat], bool).reshape(
        x.shape
    )


@operator("TfIdfVectorizer", prepared=True)
def tf_idf(
    *, max_gram_length: int, max_skip_count: int, min_gram_length: int, mode: str, ngram_counts: Ints,
    ngram_indexes: Ints, pool_int64s: Ints = (), pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Callable[[Array], Array]:  # fmt: skip
    require_one_of("mode", mode, "TF", "IDF", "TFIDF")
    pool: tuple[Any, ...] = tuple(pool_strings or pool_int64s)
    if not all(0 <= start <= len(pool) for start in ngram_counts):
        raise ValueError(f"ngram_counts must be positions in the pool of {len(pool)}")
    sections = enumerate(itertools.pairwise([*ngram_counts, len(pool)]), start=1)
    grams = [pool[at : at + n] for n, (start, end) in sections for at in range(start, end, n)]
    if len(grams) != len(ngram_indexes) or len(weights) not in (0, len(grams)):
        raise ValueError(f"ngram_indexes and weights must have an entry for each of the {len(grams)} n-grams")
    columns = dict(zip(grams, ngram_indexes, strict=True))
    width = max(ngram_indexes, default=-1) + 1
    weighted, scales = np.array(ngram_indexes, np.int64), np.array(weights, np.float32)

    def count(tokens: list[Any]) -> Array:
        found = [
            columns[gram]
            for n in range(min_gram_length, min(max_gram_length, len(tokens)) + 1)
            for gap in range(1, 2 + (min(max_skip_count, len(tokens)) if n > 1 else 0))
            for gram in zip(*(tokens[item * gap :] for item in range(n)), strict=False)
            if gram in columns
        ]
        return np.bincount(np.array(found, np.int64), minlength=width)

    def vectorize(x: Array) -> Array:
        require_rank(x, "X", 0, 2)
        counts = np.array([count(row) for row in np.atleast_2d(x).tolist()], np.float32)
        y = (np.minimum(counts, 1) if mode == "IDF" else counts).reshape(*x.shape[:-1], width)
        if weights and mode != "TF":
            y[..., weighted] *= scales
        return y

    return vectorize
