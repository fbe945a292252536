"""Gemm, and Einsum as matrix products."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.indexing import positions
from modeleditor._editing.opsets.families.shapes import reshaped
from modeleditor._editing.opsets.node_draft import NodeDraft, cast, known_shape, require, widened
from modeleditor._editing.opsets.rules import DOWN, spelled_below, step


@spelled_below(29, "Gemm")
def _gemm_of_any_rank(draft: NodeDraft) -> Value | None:
    if draft.source < 29 or draft.rank == 2:
        return None
    get, rank = draft.attributes.get, draft.rank
    a, b = map(widened, draft.inputs[:2])
    if get("transA") and rank > 1:
        a = draft.op("Transpose", a, perm=[*range(rank - 2), rank - 1, rank - 2])
    result = a @ (draft.op("Transpose", b) if get("transB") else b)

    def scaled(value: Value, factor: float) -> Value:
        return value if factor == 1 else value * factor

    result = scaled(result, get("alpha", 1))
    if draft.input(2) is not None and get("beta", 1):
        result = result + scaled(widened(draft.inputs[2]), get("beta", 1))
    return cast(result, draft.dtype)


@step(DOWN, 29, "Gemm")
def _gemm_without_unused_bias(draft: NodeDraft) -> None:
    if draft.attributes.get("beta") == 0:
        del draft.inputs[2:]  # earlier versions may multiply it, and so let its NaNs through


@step(DOWN, 11, "Gemm")
def _gemm_with_bias(draft: NodeDraft) -> None:
    if draft.input(2) is None:
        draft.put(2, np.zeros(1, draft.inputs[0].dtype))


class _Term(NamedTuple):
    value: Value
    labels: list[str]  # one for each axis


def _parsed(draft: NodeDraft) -> tuple[list[list[str]], list[str]]:
    """The labels of the operands and of the result. An ellipsis's axes are numbered from the back."""
    left, arrow, right = draft.attributes["equation"].replace(" ", "").replace("...", ".").partition("->")
    texts = left.split(",")
    require(len(texts) == len(draft.inputs), "its equation is for another number of inputs")
    ranks = [len(known_shape(value)) for value in draft.inputs]

    def labels(text: str, hidden: int) -> list[str]:
        head, dots, tail = text.partition(".")
        return [*head, *(f".{index}" for index in range(hidden if dots else 0, 0, -1)), *tail]

    hidden = [rank - len(text) + 1 if "." in text else 0 for text, rank in zip(texts, ranks, strict=True)]
    operands = list(map(labels, texts, hidden))
    require(list(map(len, operands)) == ranks, "its equation is for other ranks")
    if not arrow:
        right = "." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    result = labels(right, max(hidden))
    is_valid = len(set(result)) == len(result) and set(result) <= set().union(*operands)
    require(is_valid, "its equation's result repeats a label or has a new one")
    return operands, result


def _arranged(draft: NodeDraft, term: _Term, labels: Sequence[str]) -> Value:
    """With its axes in this order, and axes of 1 for the labels that it lacks."""
    value, order = term.value, [term.labels.index(label) for label in labels if label in term.labels]
    if order != sorted(order):
        value = draft.op("Transpose", value, perm=order)
    added = [axis for axis, label in enumerate(labels) if label not in term.labels]
    return draft.op("Unsqueeze", value, axes=added) if added else value


def _diagonals(draft: NodeDraft, term: _Term) -> _Term:
    for label, count in collections.Counter(term.labels).items():
        if count > 1:
            value, labels = term
            order = sorted(range(len(labels)), key=lambda axis: labels[axis] != label)
            places = draft.op("Concat", *[positions(draft, value, order[0], 1)] * count, axis=1)
            value = value if order == sorted(order) else draft.op("Transpose", value, perm=order)
            term = _Term(draft.op("GatherND", value, places), [labels[axis] for axis in order[count - 1 :]])
    return term


def _summed(draft: NodeDraft, term: _Term, kept: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    total = draft.op("ReduceSum", term.value, axes=axes, keepdims=0)
    return _Term(total, [label for label in term.labels if label in kept])


def _joined(draft: NodeDraft, x: Value, first: int, count: int) -> Value:
    """With so many axes made into one."""
    if count == 1:
        return x
    sizes = [draft.size_of(x, [axis]) for axis in range(len(known_shape(x)))]
    sizes[first : first + count] = [functools.reduce(operator.mul, sizes[first : first + count])]
    return reshaped(draft, x, draft.op("Concat", *sizes, axis=0))


def _multiplied(draft: NodeDraft, a: _Term, b: _Term, kept: set[str]) -> _Term:
    def units(term: _Term) -> set[str]:
        return {label for label, size in zip(term.labels, known_shape(term.value), strict=True) if size == 1}

    # A product of matrices cannot broadcast the axis that it sums over, as an ellipsis may have to.
    shared = (set(a.labels) & set(b.labels)) - (units(a) ^ units(b))
    a, b = (_summed(draft, term, kept | shared) for term in (a, b))
    inner = [label for label in a.labels if label not in kept and not label.startswith(".")]
    outer = [label for label in dict.fromkeys(a.labels + b.labels) if label not in inner]
    if not inner:
        return _summed(draft, _Term(_arranged(draft, a, outer) * _arranged(draft, b, outer), outer), kept)
    row = next((label for label in reversed(a.labels) if label not in b.labels), "row")
    column = next((label for label in reversed(b.labels) if label not in a.labels), "column")
    batch = [label for label in outer if label not in (row, column)]

    def factor(term: _Term, matrix: list[str], offset: int) -> Value:
        leading = list(itertools.dropwhile(lambda label: label not in term.labels, batch))
        return _joined(draft, _arranged(draft, term, leading + matrix), len(leading) + offset, len(inner))

    product, labels = factor(a, [row, *inner], 1) @ factor(b, [*inner, column], 0), [*batch, row, column]
    if added := [axis for axis, label in enumerate(labels) if label not in outer]:
        product = draft.op("Squeeze", product, axes=added)
    return _summed(draft, _Term(product, [label for label in labels if label in outer]), kept)


@spelled_below(12, "Einsum")
def _einsum(draft: NodeDraft) -> Value:
    operands, result = _parsed(draft)
    term, *others = (
        _diagonals(draft, _Term(widened(value), labels))
        for value, labels in zip(draft.inputs, operands, strict=True)
    )
    while others:
        other = others.pop(0)
        term = _multiplied(draft, term, other, set(result).union(*(later.labels for later in others)))
    return cast(_arranged(draft, _summed(draft, term, set(result)), result), draft.dtype)
