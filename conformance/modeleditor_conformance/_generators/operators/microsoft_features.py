"""onnxruntime's operators for scikit-learn's pipelines."""

from __future__ import annotations

import numpy as np

from ..arrays import WORDS
from . import MODERATE, Draft, generator
from .linear import product_sizes
from .microsoft import MICROSOFT

_EXPRESSIONS = ("[a-zA-Z0-9_]+", r"\b\w\w+\b", r"\S+", "t|th|the", "[^ ]{2,3}", "a*", "(c)(at)?", ".")
_SEPARATORS = ([" "], [" ", ","], [r"\s+", "a"], ["t|tw|two"], ["[,.]", "本"], [""])


@generator("CDist", domain=MICROSOFT)
def distances(case: Draft) -> None:
    dtype, (rows, inner, others) = case.type(), product_sizes(case, empty=False, large=False)
    case.attribute("metric", "euclidean", "sqeuclidean")
    a, b = (case.array((count, inner), dtype, MODERATE) for count in (rows, others))
    if case.flag():  # A point's distance from itself must not be NaN.
        b[0] = a[0]
    case.emit(a, b)


@generator("Tokenizer", domain=MICROSOFT)
def tokenizer(case: Draft) -> None:
    shape, rng = case.shape(1, 2, budget=12), case.rng()
    texts = np.empty(shape, case.type())
    texts.flat[:] = [" ".join(rng.choice(WORDS, rng.integers(5))) for _ in range(texts.size)]
    rule = {"tokenexp": case.pick(_EXPRESSIONS)} if case.flag() else {"separators": case.pick(_SEPARATORS)}
    by_character = rule in ({"tokenexp": "."}, {"separators": [""]})
    shortest = 1 if by_character else case.between(1, 3)
    case.attributes |= rule
    case.emit(texts, mark=case.below(2), mincharnum=shortest, pad_value=case.pick(("#", "")))


@generator("MurmurHash3", domain=MICROSOFT)
def murmur_hash(case: Draft) -> None:
    case.attribute("seed", 0, 42, 2**32 - 1)
    case.attribute("positive", 0, 1)
    case.emit(case.array(case.shape(budget=200), case.type("T1"), MODERATE))
