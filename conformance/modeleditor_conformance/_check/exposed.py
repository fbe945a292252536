"""Judges every node on the inputs that the target itself gave it, so that no error accumulates."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor_reports import CheckedNode, Verdict
from modeleditor_reports.internal import finite

from .._cases.trial import Trial
from .._oracle import CannotEvaluate, Judgement
from .._oracle.estimate import COMPUTING_FLOATS, magnitude
from .._oracle.precision import precision_of
from .pieces import Pieces, largest_gap, one_rounding
from .specimen import name_of, results_of

# A fusion may repeat a few cheap nodes whose results are also needed elsewhere, but no costly one.
_MOST_RECOMPUTED = 12
_RECOMPUTED_ULPS = 32
_COSTLY = frozenset({"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"})


@dataclass
class Fault:
    node: ir.Node | None
    verdict: Verdict
    message: str
    trials: list[Trial] = field(default_factory=list)
    """Small models that may show the fault, the likeliest first."""


class RunFailed(Exception):
    """The target gave no outputs once intermediate values were among them."""


def judge_nodes(pieces: Pieces, records: list[CheckedNode], memory: int) -> Fault | None:
    """Fill in each node's record, and return the first fault."""
    specimen = pieces.specimen
    first = None
    for batch in _batches(pieces, memory):
        nearby = [earlier for node in batch for earlier in specimen.ancestry(node, _MOST_RECOMPUTED, _COSTLY)]
        computed = [value for node in nearby for value in specimen.reads[node] if specimen.is_computed(value)]
        exposed = list(dict.fromkeys([*specimen.graph.outputs, *computed, *results_of(batch)]))
        outcome = pieces.run(specimen.nodes, exposed)
        if outcome.outputs is None:
            if first:
                return first
            raise RunFailed(outcome, exposed)
        seen = specimen.fed() | dict(zip(exposed, outcome.outputs, strict=True))
        del outcome
        for node in batch:
            record = records[specimen.position[node]]
            _judge_node(pieces, node, seen, record)
            if record.verdict == "wrong" and first is None:
                trial = pieces.piece([node], results_of([node]), seen.__getitem__)
                first = Fault(node, "wrong", record.message, [trial])
    return first


def _batches(pieces: Pieces, memory: int) -> Iterator[list[ir.Node]]:
    """Runs of nodes whose results together fit in `memory` bytes."""
    batch: list[ir.Node] = []
    total = 0
    for node in pieces.specimen.nodes:
        size = sum(pieces.ideal.sizes[name_of(value)] for value in results_of([node]))
        if batch and total + size > memory:
            yield batch
            batch, total = [], 0
        batch.append(node)
        total += size
    if batch:
        yield batch


def _judge_node(pieces: Pieces, node: ir.Node, seen: dict[ir.Value, Any], record: CheckedNode) -> None:
    inputs = {value: seen[value] for value in pieces.specimen.needs([node])}
    outputs = {value: seen[value] for value in results_of([node])}
    for value, output in outputs.items():
        pieces.drift[name_of(value)] = largest_gap(pieces.ideal_value(value), output)
    drift = max((pieces.drift[name_of(value)] for value in outputs), default=0.0)
    record.max_error = finite(drift)
    try:
        judgement = pieces.judge([node], inputs, outputs)
        if judgement.verdict == "wrong":
            judgement = _excuse(pieces, node, seen) or judgement
    except CannotEvaluate as error:
        record.message = f"not judged: {error}"
        return
    record.verdict, record.message = judgement.verdict, judgement.message
    record.ratio = finite(judgement.worst_ratio)
    if widest := _widest_bound(judgement):
        record.accumulated = finite(drift / widest)


def _excuse(pieces: Pieces, node: ir.Node, seen: dict[ir.Value, Any]) -> Judgement | None:
    """A fused kernel may compute the node's inputs afresh, and round them otherwise than those exposed."""
    ancestry = pieces.specimen.ancestry(node, _MOST_RECOMPUTED, _COSTLY)
    outputs = {value: seen[value] for value in results_of([node])}
    for size in range(1, len(ancestry) + 1):
        group = ancestry[:size][::-1]
        inputs = {value: seen[value] for value in pieces.specimen.needs(group)}
        with contextlib.suppress(CannotEvaluate):
            judgement = pieces.judge(group, inputs, outputs, slack=_before_rounding)
            if judgement.verdict == "pass":
                return judgement
        # The bound of a longer group may be wide enough to hide a real fault.
        if size == 1 and not _is_nearly_right(pieces, node, seen):
            break
    return None


def _is_nearly_right(pieces: Pieces, node: ir.Node, seen: dict[ir.Value, Any]) -> bool:
    inputs = {value: seen[value] for value in pieces.specimen.needs([node])}
    outputs = results_of([node])
    return all(
        largest_gap(expected, seen[value]) <= _RECOMPUTED_ULPS * one_rounding(expected)
        for value, expected in zip(outputs, pieces.expect([node], inputs, outputs).values, strict=True)
    )


def _before_rounding(value: ir.Value, tensor: np.ndarray) -> Any:
    """The node may have been given a wider value than the rounded one that was exposed."""
    if tensor.dtype not in COMPUTING_FLOATS:
        return 0.0
    return magnitude(tensor) * precision_of(tensor.dtype, "ieee").unit


def _widest_bound(judgement: Judgement) -> float:
    tensors = [bound for bound in judgement.bounds if isinstance(bound, np.ndarray)]
    return max((float(magnitude(bound).max(initial=0)) for bound in tensors), default=0.0)
