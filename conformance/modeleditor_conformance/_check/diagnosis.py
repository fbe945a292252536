"""Why a model cannot work in its own types.

A run that rounds the first results and computes the rest exactly shows what those roundings cost. Bisection
finds the one after which the outputs are lost, so an overflow that does no harm is never blamed.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from modeleditor.internal import node_label, reads
from modeleditor_reports.internal import Cause, amount

from .._oracle.estimate import Estimate, distance, magnitude
from .._oracle.precision import precision_of
from .allowances import relative_error
from .ideal import Compute, Operands, is_real, rounded
from .meaning import Answer, Meaning, Ties

Narrow = Callable[[ir.Node, list[Estimate]], list[Estimate]]
"""What becomes of a node's exact results."""

# A step whose damage passes this many allowances is blamed before a later, larger one.
_CLEARLY_RUINED = 4
_MOST_FOLLOWED = 48
_AMPLIFIED = 8
_SUMMING = ("Add", "Sub", "Sum", "Mean", "MatMul", "Gemm", "Conv", "Einsum", "Normalization", "AveragePool")


@dataclass(frozen=True)
class Diagnosis:
    node: ir.Node
    cause: Cause
    message: str


_FOUND: WeakKeyDictionary[Meaning, Diagnosis | None] = WeakKeyDictionary()


def diagnose(meaning: Meaning) -> Diagnosis | None:
    """None if the outputs are right when every result is rounded to its type."""
    if meaning.answer.excess(meaning.declared) <= 1:
        return None
    if meaning not in _FOUND:  # Every target asks.
        _FOUND[meaning] = Diagnoser(meaning, meaning.answer, meaning.ties, _to_their_types).diagnose()
    return _FOUND[meaning]


def _to_their_types(node: ir.Node, results: list[Estimate]) -> list[Estimate]:
    return list(map(rounded, results))


class Diagnoser:
    def __init__(self, meaning: Meaning, answer: Answer, ties: Ties, narrow: Narrow) -> None:
        self._meaning, self._answer, self._ties, self._narrow = meaning, answer, ties, narrow

    def diagnose(self) -> Diagnosis | None:
        """None if narrowing every result leaves the outputs right."""
        nodes: list[ir.Node] = []
        whole = self._excess(np.inf, lambda count, node, operands, results: nodes.append(node))
        if whole <= 1 or not nodes:
            return None
        limit = max(1, min(whole / 2, _CLEARLY_RUINED))
        at = bisect.bisect_left(range(1, len(nodes)), True, key=lambda count: self._excess(count) > limit)
        node, found = nodes[at], list[Estimate]()
        self._excess(at, lambda count, _, operands, results: found.extend(results if count == at else ()))
        pairs = zip(found, self._narrow(node, found), strict=True)
        changed = [(a, b) for a, b in pairs if is_real(a) and a.value.shape == np.shape(b.value)]
        if not changed:
            return Diagnosis(node, "lost digits", f"{node_label(node)} decides otherwise after rounding")
        result, stored = max(changed, key=lambda pair: relative_error(pair[0].value, pair[1].value))
        return (
            _overflow(node, result, stored)
            or self._underflow(node, at, limit, result, stored)
            or self._lost_digits(node, at, result, stored)
        )

    def _excess(
        self,
        narrowed: float,
        observe: Callable[[int, ir.Node, Operands, list[Estimate]], object] = lambda *_: None,
        amend: Callable[[Estimate, Estimate], Estimate] | None = None,
    ) -> float:
        """With so many results narrowed. `amend` gives the last of them, from the exact and the narrow."""
        follow, counter = self._ties.following(), itertools.count()

        def step(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
            results, count = follow(node, operands, compute), next(counter)
            observe(count, node, operands, results)
            if count >= narrowed:
                return results
            narrow = self._narrow(node, results)
            return list(map(amend, results, narrow)) if amend and count + 1 == narrowed else narrow

        return self._answer.excess(self._meaning.outputs_by(step))

    def _underflow(
        self, node: ir.Node, at: int, limit: float, result: Estimate, stored: Estimate
    ) -> Diagnosis | None:
        least = precision_of(result.dtype, "ieee").smallest_normal

        def with_small_ones_kept(wide: Estimate, narrow: Estimate) -> Estimate:
            if not is_real(wide) or wide.value.shape != narrow.value.shape:
                return narrow
            return Estimate(np.where(np.abs(wide.value) < least, wide.value, narrow.value), narrow.dtype)

        is_lost = (np.abs(result.value) < least) & (result.value != stored.value)
        if not is_lost.any() or self._excess(at + 1, amend=with_small_ones_kept) > limit:
            return None
        typical, zeros = (
            np.median(np.abs(result.value[is_lost])),
            np.count_nonzero(stored.value[is_lost] == 0),
        )
        message = (
            f"Underflow: {node_label(node)} gives values around {typical:.3g}, and {result.dtype} loses"
            f" digits below {least:.3g}. {np.count_nonzero(is_lost):,} of its {is_lost.size:,} elements are"
            f" that small, and {zeros:,} become 0."
        )
        return Diagnosis(node, "underflow", message)

    def _lost_digits(self, node: ir.Node, at: int, result: Estimate, stored: Estimate) -> Diagnosis:
        largest, step = magnitude(result.value).max(), distance(result.value, stored.value).max()
        loss = f"{node_label(node)} gives values up to {amount(largest)}, "
        loss += f"which {result.dtype} moves by {step:.2g}"
        reader, gain = self._amplifier(node, at)
        if reader and any(word in reader.op_type for word in _SUMMING):
            message = (
                f"Cancellation: {node_label(reader)} takes the difference of nearly equal values, which makes"
                f" their rounding {gain:,.0f} times as large a part of the result. Before it, {loss}."
            )
            return Diagnosis(reader, "cancellation", message)
        effect = f"{node_label(reader)} depends on those digits" if reader else "such errors add up"
        return Diagnosis(node, "lost digits", f"Lost digits: {loss}, and {effect}.")

    def _amplifier(self, source: ir.Node, at: int) -> tuple[ir.Node | None, float]:
        """The first node after the source whose relative error is many times that of its operands."""
        shelf, reached, followed = self._meaning.shelf, set(source.outputs), set[int]()

        def floats(operands: Operands, results: list[Estimate]) -> list[list[np.ndarray]]:
            return [[x.value for x in side if is_real(x)] for side in (operands, results)]

        def keep(count: int, node: ir.Node, operands: Operands, results: list[Estimate]) -> None:
            if count > at and len(followed) < _MOST_FOLLOWED and not reached.isdisjoint(reads(node)):
                reached.update(node.outputs)
                followed.add(count)
                shelf[self, count] = floats(operands, results)

        gains: list[tuple[ir.Node, float]] = []

        def compare(count: int, node: ir.Node, operands: Operands, results: list[Estimate]) -> None:
            if count in followed:
                before, after = (
                    max(map(relative_error, *pair), default=0.0)
                    for pair in zip(shelf[self, count], floats(operands, results), strict=True)
                )
                if after > _AMPLIFIED * before > 0:
                    gains.append((node, after / before))

        self._excess(at, keep)
        self._excess(at + 1, compare)
        return gains[0] if gains else (None, 1.0)


def _overflow(node: ir.Node, result: Estimate, stored: Estimate) -> Diagnosis | None:
    limit, reached = precision_of(result.dtype, "ieee").largest, magnitude(result.value).max(initial=0)
    is_lost = np.isfinite(result.value) & ~np.isfinite(stored.value)
    if reached > limit:
        message = f"{node_label(node)} reaches {amount(reached)}, and {result.dtype} ends at {amount(limit)}."
    elif is_lost.any():
        message = (
            f"{node_label(node)} passes {amount(limit)}, where {result.dtype} ends, on the way to its result."
        )
    else:
        return None
    return Diagnosis(node, "overflow", f"Overflow: {message}")
