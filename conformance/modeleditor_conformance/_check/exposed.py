"""Judges every node on the inputs that the target itself gave it, so that no error accumulates."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import subgraphs
from modeleditor_reports import CheckedNode, Verdict
from modeleditor_reports.internal import finite

from .._cases.trial import Trial
from .._oracle import CannotEvaluate, Judgement
from .._oracle.estimate import COMPUTING_FLOATS, element_type, magnitude
from .._oracle.precision import precision_of
from .allowances import Noise, excess, gaps
from .pieces import Pieces
from .specimen import name_of, results_of

# A fusion may repeat a few cheap nodes whose results are also needed elsewhere, but no costly one.
_MOST_RECOMPUTED = 12
_RECOMPUTED_ULPS = 32
_SEVERITY = (None, "pass", "unspecified", "disputed", "wrong")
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


def exposed_runs(pieces: Pieces) -> Iterator[tuple[list[ir.Node], dict[ir.Value, Any]]]:
    """Batches of nodes, each with what the target gave for the values around them. Raises `RunFailed`."""
    specimen = pieces.specimen
    for batch in _batches(pieces, pieces.meaning.memory):
        nearby = [earlier for node in batch for earlier in specimen.ancestry(node, _MOST_RECOMPUTED, _COSTLY)]
        read = [*specimen.graph.outputs, *(value for node in nearby for value in specimen.reads[node])]
        exposed = list(dict.fromkeys([*filter(specimen.is_computed, read), *results_of(batch)]))
        outcome = pieces.run(specimen.nodes, exposed)
        if outcome.outputs is None:
            raise RunFailed(outcome, exposed)
        yield batch, specimen.fed() | dict(zip(exposed, outcome.outputs, strict=True))


def judge_nodes(
    pieces: Pieces, records: list[CheckedNode], look_inside: Callable[[ir.Node], Fault | None]
) -> Fault | None:
    """Fill in each node's record, and return the first fault."""
    first = None
    try:
        for batch, seen in exposed_runs(pieces):
            for node in batch:
                inner = look_inside(node) if subgraphs(node) else None
                record = _judged(pieces, node, seen, inner)
                _keep_worst(records[pieces.specimen.listed[node]], record)
                first = first or inner
                if record.verdict == "wrong" and first is None:
                    trial = pieces.piece([node], results_of([node]), seen.__getitem__)
                    first = Fault(node, "wrong", record.message, [trial])
            seen.clear()
    except RunFailed:
        if first is None:
            raise
    return first


def _keep_worst(record: CheckedNode, new: CheckedNode) -> None:
    """A node is judged for each set of inputs, and each iteration that is looked at."""
    if _SEVERITY.index(new.verdict) > _SEVERITY.index(record.verdict) or record.verdict is None:
        record.verdict, record.message = new.verdict, new.message
    for name in ("ratio", "accumulated", "max_error"):
        measured = [x for x in (getattr(record, name), getattr(new, name)) if x is not None]
        setattr(record, name, max(measured, default=None))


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


def _judged(pieces: Pieces, node: ir.Node, seen: dict[ir.Value, Any], inner: Fault | None) -> CheckedNode:
    inputs = {value: seen[value] for value in pieces.specimen.needs([node])}
    outputs = {value: seen[value] for value in results_of([node])}
    # A whole network in one branch has useless bounds, and its nodes have just been judged.
    is_settled = node.op_type == "If" and not pieces.strays(list(outputs), list(outputs.values()))
    for value, output in outputs.items():
        pieces.drift[name_of(value)] = Noise.between(pieces.ideal_value(value), output)
    drift = max((pieces.drift[name_of(value)].largest for value in outputs), default=0.0)
    record = CheckedNode(name="", op_type="", max_error=finite(drift))
    if inner:
        record.message = "a node inside it is wrong"
        return record
    if is_settled:
        record.verdict = "pass"
        return record
    try:
        judgement = pieces.judge([node], inputs, outputs)
        if judgement.verdict == "wrong":
            judgement = _excuse(pieces, node, seen) or judgement
    except CannotEvaluate as error:
        record.message = f"not judged: {error}"
        return record
    if judgement.verdict == "wrong" and all(
        _is_near(pieces.ideal_value(v), x, 1) for v, x in outputs.items()
    ):
        record.verdict, record.message = "pass", "computed more precisely than its inputs' types allow"
        return record
    record.verdict, record.message = judgement.verdict, judgement.message
    record.ratio = finite(judgement.worst_ratio)
    if widest := _widest_bound(judgement):
        record.accumulated = finite(drift / widest)
    return record


def _excuse(pieces: Pieces, node: ir.Node, seen: dict[ir.Value, Any]) -> Judgement | None:
    """The node may have read wider values than those exposed, or a fused kernel computed them afresh."""
    ancestry = pieces.specimen.ancestry(node, _MOST_RECOMPUTED, _COSTLY)
    outputs = {value: seen[value] for value in results_of([node])}
    for size in range(1, len(ancestry) + 1):
        group = ancestry[:size][::-1]
        inputs = {value: seen[value] for value in pieces.specimen.needs(group)}
        with contextlib.suppress(CannotEvaluate):
            judgement = pieces.judge(group, inputs, outputs, slack=_before_rounding)
            if judgement.verdict == "pass" or (judgement.verdict == "unspecified" and size == 1):
                return judgement
        # The bound of a longer group may be wide enough to hide a real fault.
        if size == 1:
            expected = pieces.expect(group, inputs, list(outputs)).values
            if not all(map(_is_near, expected, outputs.values())):
                break
    return None


def _is_near(expected: Any, actual: Any, roundings: float = _RECOMPUTED_ULPS) -> bool:
    is_typed = element_type(expected) == element_type(actual)
    return is_typed and excess(gaps(expected, actual), Noise().allowance(expected)) <= roundings


def _before_rounding(value: ir.Value, tensor: np.ndarray) -> Any:
    if tensor.dtype not in COMPUTING_FLOATS:
        return 0.0
    precision = precision_of(tensor.dtype, "ieee")
    return magnitude(tensor) * precision.unit + precision.underflow * precision.is_half


def _widest_bound(judgement: Judgement) -> float:
    tensors = [bound for bound in judgement.bounds if isinstance(bound, np.ndarray)]
    return max((float(magnitude(bound).max(initial=0)) for bound in tensors), default=0.0)
