"""Whether a target's outputs are right, and if not, whether the model's own types are to blame."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import node_label, walk
from modeleditor_reports import CheckedNode

from .._oracle.estimate import COMPUTING_FLOATS, Estimate, as_real
from .allowances import elements_of
from .diagnosis import Diagnoser, Diagnosis, diagnose
from .exposed import RunFailed, exposed_runs
from .ideal import Run, Unevaluable, is_real, jittering
from .meaning import Answer, Ties, is_jump
from .pieces import Pieces
from .specimen import results_of

MORE_PRECISE = "This target computes more precisely than the model declares. One that does not will fail."
_HALVES = ("float16", "bfloat16")
_JITTER_ROUNDINGS, _BOOST_AT_JUMPS = 2, 64


@dataclass
class Assessment:
    answer: Answer
    is_ruined: bool | None
    """None where there is no telling."""
    diagnosis: Diagnosis | None = None
    remarks: list[str] = field(default_factory=list)


def assess(pieces: Pieces, outputs: list[Any], records: list[CheckedNode], has_fault: bool) -> Assessment:
    meaning = pieces.meaning
    found = Assessment(meaning.answer, meaning.answer.excess(outputs) > 1)
    has_nan = any(np.isnan(result.value).any() for result in meaning.answer.results if is_real(result))
    if has_nan and meaning.first_undefined:
        source = node_label(meaning.first_undefined)
        found.remarks.append(f"Even in exact arithmetic the outputs hold NaN, which {source} first gives.")
    has_halves = any(dtype in _HALVES for dtype, _, _ in meaning.ranges.values())
    if (found.is_ruined or has_halves) and (diagnosis := diagnose(meaning)):
        if found.is_ruined:
            found.diagnosis = diagnosis
        else:
            found.remarks.append(f"{MORE_PRECISE} {diagnosis.message}")
    elif found.is_ruined and not has_fault:
        _follow_target(pieces, outputs, records, found)
    return found


def _follow_target(pieces: Pieces, outputs: list[Any], records: list[CheckedNode], found: Assessment) -> None:
    """Every node is within its bound. Either ties fell otherwise, or such errors are too much."""
    meaning, specimen, shelf = pieces.meaning, pieces.specimen, pieces.meaning.shelf
    ties = Ties(shelf, meaning.tolerance)
    with contextlib.suppress(RunFailed):
        for batch, seen in exposed_runs(pieces):
            for node in batch:
                results = shelf[ties, node] = list(map(seen.get, node.outputs))
                is_open = records[specimen.listed[node]].verdict == "unspecified"
                if any(map(is_jump, walk([node]))) or (is_open and not _overflowed(pieces, node, seen)):
                    ties.add(node, [value and seen.get(value) for value in node.inputs], results)
    with contextlib.suppress(Unevaluable):
        followed = Run(specimen, ties.following(), meaning.stand_in).outputs()
        found.answer = Answer(specimen, followed, meaning.tolerance)
    if found.answer.excess(outputs) <= 1:
        found.is_ruined = False
        found.remarks.append("Where ONNX or a near-tie allows several results, the target's own were taken.")
        return

    def as_exposed(node: ir.Node, results: list[Estimate]) -> list[Estimate]:
        exposed = shelf[ties, node] if (ties, node) in shelf else [None] * len(results)
        pairs = zip(results, exposed, strict=False)
        return [Estimate.exactly(x) if is_real(ours) and x is not None else ours for ours, x in pairs]

    found.diagnosis = Diagnoser(meaning, found.answer, ties, as_exposed).diagnose()
    if found.diagnosis is None and meaning.has_jumps:
        steps = (jittering(sign * _JITTER_ROUNDINGS, at_jumps=_BOOST_AT_JUMPS) for sign in (1, -1))
        if any(meaning.answer.excess(meaning.outputs_by(step)) > 1 for step in steps):
            found.is_ruined = None
            found.remarks.append(
                "A few roundings move the outputs by more than the tolerance, as they turn near-ties."
                " With its values exposed, the target gives right outputs."
            )


def _overflowed(pieces: Pieces, node: ir.Node, seen: dict[ir.Value, Any]) -> bool:
    def count(value: Any) -> int:
        elements = elements_of(value)
        return int((~np.isfinite(as_real(elements))).sum()) if elements.dtype in COMPUTING_FLOATS else 0

    return any(count(seen[value]) > count(pieces.ideal_value(value)) for value in results_of([node]))
