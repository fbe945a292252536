"""Operators on strings."""

from __future__ import annotations

import itertools

import numpy as np

from ..arrays import WORDS
from ..types import STRING
from . import Draft, generator


def _words(case: Draft, low: int = 0, *, empty: bool = True) -> np.ndarray:
    return case.array(case.shape(low, 3, empty=empty, budget=60), case.type_among((STRING,)))


@generator("StringConcat")
def string_concat(case: Draft) -> None:
    dtype = case.type()
    case.emit(*(case.array(shape, dtype) for shape in case.broadcast_shapes(2, budget=100)))


@generator("StringSplit")
def string_split(case: Draft) -> None:
    delimiter = case.attribute("delimiter", " ", ",", "t", "wo", "")
    words = _words(case, 1, empty=False)
    if delimiter:  # the empty string has one part by Python's rule and none by onnxruntime's
        words[words == ""] = "a,,b t"
        case.attribute("maxsplit", 1, 2)
    case.emit(words, outputs=2)


@generator("RegexFullMatch")
def regex_full_match(case: Draft) -> None:
    patterns = ("a", "[a-z]+", ".*", "[Tt]he", "two .*", "a|b|cat", r"\d+", ".{3}", "(?i)the", r"\s.*\s", "")
    case.emit(_words(case), pattern=case.pick(patterns))


@generator("StringNormalizer")
def string_normalizer(case: Draft) -> None:
    # Changing the case of other letters depends on the locale.
    plain = np.array([word for word in WORDS if word and word.isascii()], case.type_among((STRING,)))
    words = plain[case.integers((*case.pick(((), (1,))), case.size(17)), 0, len(plain) - 1)]
    case.attribute("case_change_action", "LOWER", "UPPER", "NONE")
    case.attribute("is_case_sensitive", 1)
    case.attribute("stopwords", ["the"], ["a", "cat", "The"])
    case.emit(words, locale="C", rank=words.ndim)


@generator("TfIdfVectorizer")
def tf_idf(case: Draft) -> None:
    dtype, rng = case.type(), case.rng()
    vocabulary = np.array(["a", "b", "cat"] if dtype == STRING else [2, 5, 7], dtype)
    shortest = case.between(1, 2)
    longest = case.between(shortest, 3)
    pool: list[int | str] = []
    starts, count = [], 0
    for length in range(1, longest + 1):
        grams = rng.permutation(list(itertools.product(range(3), repeat=length)))[: length + 1]
        starts.append(len(pool))
        pool += vocabulary[grams.ravel()].tolist()
        count += len(grams)
    case.attributes["pool_strings" if dtype == STRING else "pool_int64s"] = pool
    mode = case.pick(("TF", "IDF", "TFIDF"))
    weighted = mode != "TF" and case.flag()
    case.emit(
        vocabulary[case.integers(case.shape(1, 2, empty=False, budget=60), 0, 2)],
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=case.below(3),
        ngram_counts=starts,
        # The text indexes weights by the pool and the runtimes by the output, so the two must agree.
        ngram_indexes=list(range(count)) if weighted else rng.permutation(count).tolist(),
        weights=(rng.integers(1, 9, count) / 4).tolist() if weighted else None,
    )
