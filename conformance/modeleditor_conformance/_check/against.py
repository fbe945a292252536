"""Compares two models, such as one before and one after an edit, whatever any target makes of them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor_reports import Check, Comparison
from modeleditor_reports.internal import finite

from .._errors import ConformanceError
from .._oracle.estimate import COMPUTING_FLOATS, as_real, distance, map_tensors
from .._oracle.walk import Walk
from .ideal import ideal_run, random_values, read_weight
from .inputs import make_feeds
from .pieces import largest_gap, one_rounding
from .shelf import Shelf
from .specimen import Specimen, name_of, results_of

ORACLE = "oracle"
_JITTER_ROUNDINGS = 4
_SAFETY_FACTOR = 4


@dataclasses.dataclass
class _Evaluation:
    values: Shelf
    noise: dict[str, float]
    """How far rounding could carry each value."""


def compare_models(model: Specimen, other: Specimen, memory: int, seed: int) -> Check:
    """`model` has its feeds. Inputs and outputs pair up by name, or else by position."""
    wanted = [value for value in other.graph.inputs if value.const_value is None or value.name in model.feeds]
    shared = {name_of(theirs): model.feeds[name_of(ours)] for ours, theirs in _pairs([*model.fed()], wanted)}
    if missing := [value.name for value in wanted if value.name not in shared]:
        raise ConformanceError(f"{other.title} has an input {missing[0]!r} that {model.title} lacks")
    other.feeds = make_feeds(other.graph, {k: map_tensors(_widened, v) for k, v in shared.items()}, {}, seed)
    outputs = _pairs(model.graph.outputs, other.graph.outputs)
    if not outputs:
        raise ConformanceError(f"{model.title} and {other.title} have no output in common")

    check = model.blank_check(ORACLE)
    check.against = other.title
    with contextlib.ExitStack() as cleanup:
        ours, theirs = (_evaluate(specimen, memory // 2, cleanup) for specimen in (model, other))
        twins = {
            name_of(value): name_of(value)
            for value in results_of(model.nodes)
            if name_of(value) in theirs.values
        }
        twins |= {name_of(a): name_of(b) for a, b in outputs}
        ratios = {}
        for name, twin in twins.items():
            gap = largest_gap(*(map_tensors(_widened, v) for v in (theirs.values[twin], ours.values[name])))
            tolerance = ours.noise[name] + theirs.noise[twin]
            ratios[name] = (
                0.0 if gap == 0 or tolerance == np.inf else gap / tolerance if tolerance else np.inf
            )
        for a, b in outputs:
            tolerance = ours.noise[name_of(a)] + theirs.noise[name_of(b)]
            check.outputs.append(
                _comparison(name_of(a), theirs.values[name_of(b)], ours.values[name_of(a)], tolerance)
            )
    _conclude(check, model, ratios, [a for a, _ in outputs])
    if lost := [value.name for value in other.graph.outputs if value not in {b for _, b in outputs}]:
        check.verdict = "wrong"
        check.message = "; ".join(
            filter(None, (check.message, f"the outputs {lost} of {other.title} are gone"))
        )
    return check


def _pairs(ours: Sequence[ir.Value], theirs: Sequence[ir.Value]) -> list[tuple[ir.Value, ir.Value]]:
    by_name = {value.name: value for value in theirs}
    pairs = [(value, by_name.pop(value.name)) for value in ours if value.name in by_name]
    renamed = [value for value in ours if value not in {a for a, _ in pairs}]
    return (
        pairs + list(zip(renamed, by_name.values(), strict=True)) if len(renamed) == len(by_name) else pairs
    )


def _widened(tensor: np.ndarray) -> np.ndarray:
    """An edit may change a model's float type."""
    return as_real(tensor) if tensor.dtype in COMPUTING_FLOATS else tensor


def _evaluate(specimen: Specimen, memory: int, cleanup: contextlib.ExitStack) -> _Evaluation:
    evaluation = _Evaluation(cleanup.enter_context(contextlib.closing(Shelf(memory))), {})
    random = random_values(specimen)
    runs = zip(ideal_run(specimen), ideal_run(specimen, jitter=_JITTER_ROUNDINGS), strict=True)
    for (value, result), (_, jittered) in runs:
        name = name_of(value)
        evaluation.values[name] = result
        noise = _SAFETY_FACTOR * max(largest_gap(result, jittered), one_rounding(result))
        evaluation.noise[name] = np.inf if name in random else noise
    for value in specimen.graph.outputs:
        if not specimen.is_computed(value):
            name = name_of(value)
            fed = name in specimen.feeds
            evaluation.values[name] = specimen.feeds[name] if fed else read_weight(Walk({}), value).typed()
            evaluation.noise[name] = one_rounding(evaluation.values[name])
    return evaluation


def _comparison(name: str, expected: Any, actual: Any, tolerance: float) -> Comparison:
    if (
        not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray))
        or expected.shape != actual.shape
    ):
        return Comparison.of(name, expected, actual)
    with np.errstate(all="ignore"):
        offending = distance(expected, actual) > tolerance
    return Comparison.of(name, expected, actual, np.full(expected.shape, tolerance), offending)


def _conclude(check: Check, model: Specimen, ratios: dict[str, float], outputs: list[ir.Value]) -> None:
    """Follow the differing outputs back, through values that differ or have no twin, to where they start."""
    differing = [value for value in outputs if ratios[name_of(value)] > 1]
    suspects = set(differing)
    for node, record in zip(reversed(model.nodes), reversed(check.nodes), strict=True):
        measured = [ratios[name_of(value)] for value in node.outputs if value.name in ratios]
        leads_to_output = not suspects.isdisjoint(node.outputs)
        if measured:
            record.accumulated = finite(max(measured))
            record.verdict = "pass" if max(measured) <= 1 else "wrong" if leads_to_output else None
        if record.verdict == "wrong":
            check.first_wrong = model.position[node]
        if leads_to_output:
            suspects.update(value for value in model.reads[node] if ratios.get(name_of(value), np.inf) > 1)
    if differing:
        check.verdict = "wrong"
        check.message = (
            f"the outputs {[value.name for value in differing]} differ by more than rounding explains"
        )
    elif outputs and all(value.name in random_values(model) for value in outputs):
        check.verdict, check.message = "unspecified", "every output depends on a random draw"
