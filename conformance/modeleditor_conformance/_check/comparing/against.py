"""Compares two models, such as one before and one after an edit, whatever any target makes of them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import node_label
from modeleditor_reports import Check
from modeleditor_reports.internal import finite, percent

from ..._cases.trial import Feeds
from ..._errors import ConformanceError
from ..._oracle.estimate import Estimate, map_tensors, widen
from ..allowances import excess, gaps
from ..diagnosis import Diagnosis, diagnose
from ..feeding.decoding import Decoder, step_label
from ..feeding.inputs import make_feeds
from ..meaning import Answer, Meaning, default_tolerance
from ..specimen import Specimen, name_of, results_of
from ..untested import UNTESTED, never_ran
from .edits import Pair, find_edits
from .evaluation import Evaluation
from .ranking import after_quantisers, contributions, is_quantised_copy, is_retyped_copy

ORACLE = "oracle"
_MOST_RANKED = 5
_FAR_NEARER = 4
# A node is ranked if it adds this share of what the first one does.
_WORTH_RANKING = 0.01


def compare_models(
    model: Specimen,
    other: Specimen,
    sets: list[tuple[str, Feeds]],
    tolerance: float | None,
    steps: int,
    memory: int,
) -> Check:
    """The first set of inputs that fails, or else the one with most error."""
    decoder, checks, entered = Decoder.of(model.graph), list[Check](), set[ir.Graph]()
    for label, first in sets:
        feeds: Feeds | None = first
        for step in range(steps + 1):
            if feeds is None or (checks and checks[-1].verdict != "pass"):
                break
            worst_error = max((check.error or 0 for check in checks), default=-1.0)
            check, outputs = _compare(model.given(feeds), other, tolerance, memory, worst_error, entered)
            check.shown_set = step_label(label, step)
            checks.append(check)
            feeds = decoder.next_feeds(feeds, outputs) if decoder else None
    worst = max(checks, key=lambda check: (check.verdict != "pass", check.error or 0))
    worst.sets = len(checks)
    if worst.verdict == "pass":
        untested = [UNTESTED + line for line in never_ran(model.graph, entered)]
        worst.message = "\n".join(filter(None, [worst.message, *untested]))
    return worst


def _compare(
    model: Specimen,
    other: Specimen,
    tolerance: float | None,
    memory: int,
    worst_error: float,
    entered: set[ir.Graph],
) -> tuple[Check, Feeds]:
    """Inputs and outputs pair up by name, or else by position. Only a set that may be shown is ranked."""
    wanted = [value for value in other.graph.inputs if value.const_value is None or value.name in model.feeds]
    inputs = _pairs([*model.fed()], wanted)
    # An edit may change a model's float type.
    shared = {name_of(theirs): map_tensors(widen, model.feeds[name_of(ours)]) for ours, theirs in inputs}
    if missing := [value.name for value in wanted if value.name not in shared]:
        raise ConformanceError(f"{other.title} has an input {missing[0]!r} that {model.title} lacks")
    other = other.given(make_feeds(other.graph, shared, {}, 0))
    if not (outputs := _pairs(model.graph.outputs, other.graph.outputs)):
        raise ConformanceError(f"{model.title} and {other.title} have no output in common")

    check = model.blank_check(ORACLE)
    check.against, check.inputs, check.tolerance = other.title, model.previews(), tolerance
    with contextlib.ExitStack() as cleanup:
        ours, theirs = (
            cleanup.enter_context(contextlib.closing(Evaluation(specimen, memory // 2)))
            for specimen in (model, other)
        )
        answer, differing = _compare_outputs(check, ours, theirs, outputs)
        entered |= ours.entered
        lines, edits, is_quantised = [], [], is_quantised_copy(model, other)
        if diagnosis := _fails_in_its_types(check, model, answer, outputs, memory):
            check.verdict, check.cause, check.is_ruined = "imprecise", diagnosis.cause, True
            lines = [diagnosis.message]
        elif differing:
            check.verdict = "wrong"
            if not is_quantised:  # where every node is an edit
                edits = find_edits(ours, theirs, differing)
                lines = [edit.message for edit in edits[:_MOST_RANKED]] or ["Small differences add up."]
        twins = theirs.twins_of(model) | dict(outputs)
        twins = after_quantisers(twins) if is_quantised else twins
        _record_distances(check, ours, theirs, twins)
        is_spread = len(edits) != 1 and bool(differing or tolerance)
        is_shown = check.is_ruined or (check.error or 0) > max(worst_error, 0)
        is_ranked = is_shown and (is_quantised or is_spread or is_retyped_copy(model, other))
        added = contributions(ours, theirs, twins, answer, memory // 2) if is_ranked else {}
        for node, error in added.items():
            check.nodes[model.listed[node]].added = finite(error)
        if culprit := diagnosis or next(iter(edits), None):
            _blame(check, model, culprit.node, culprit.message)
        elif differing and is_quantised:
            _blame(check, model, next(iter(added), None), "It adds most to the error of the outputs.")
        results = {name_of(value): ours[value] for value in model.graph.outputs}
    if lost := [value.name for value in other.graph.outputs if value not in {b for _, b in outputs}]:
        check.verdict, check.is_ruined = "wrong", True
        lines.append(f"The outputs {lost} of {other.title} are gone.")
    elif all(ours.is_random(a) for a, _ in outputs):
        check.verdict, check.is_ruined = "unspecified", None
        lines.append("Every output depends on a random draw.")
    check.message = "\n".join(filter(None, [*lines, _ranking(added)]))
    return check, results


def _pairs(ours: Sequence[ir.Value], theirs: Sequence[ir.Value]) -> list[Pair]:
    by_name = {value.name: value for value in theirs}
    pairs = [(value, by_name.pop(value.name)) for value in ours if value.name in by_name]
    renamed = [value for value in ours if value not in {a for a, _ in pairs}]
    return (
        pairs + list(zip(renamed, by_name.values(), strict=True)) if len(renamed) == len(by_name) else pairs
    )


def _compare_outputs(
    check: Check, ours: Evaluation, theirs: Evaluation, outputs: list[Pair]
) -> tuple[Answer, list[Pair]]:
    """Also gives those that differ: by more than the tolerance or, without one, than rounding explains."""
    values = [b for _, b in outputs]
    answer = Answer(
        theirs.specimen, [Estimate.exactly(theirs[b]) for b in values], check.tolerance or 0, values
    )
    if check.tolerance is None:
        answer.allowances = [ours.allowance_beside(a, theirs, b) for a, b in outputs]
    actual = [_in_type_of(theirs[b], ours[a]) for a, b in outputs]
    check.outputs = answer.comparisons(actual)
    differing = [pair for index, pair in enumerate(outputs) if answer.excess_of(index, actual[index]) > 1]
    check.is_ruined = bool(differing)
    return answer, differing


def _in_type_of(expected: Any, actual: Any) -> Any:
    """So that a page sets the elements side by side, where one float type holds the other."""
    is_narrower = (
        isinstance(expected, np.ndarray)
        and isinstance(actual, np.ndarray)
        and "float" in actual.dtype.name
        and np.can_cast(actual.dtype, expected.dtype)
    )
    return actual.astype(expected.dtype) if is_narrower else actual


def _fails_in_its_types(
    check: Check, model: Specimen, answer: Answer, outputs: list[Pair], memory: int
) -> Diagnosis | None:
    """If in exact arithmetic it has the other's outputs. Then the noise of its roundings is no excuse."""
    tolerance = check.tolerance or default_tolerance(model)
    if not (check.is_ruined or (check.error or 0) > tolerance):
        return None
    with contextlib.closing(Meaning(model, memory, tolerance, None)) as meaning:
        exact = dict(zip(model.graph.outputs, meaning.answer.results, strict=True))
        pairs = zip(answer.results, answer.spans, outputs, strict=True)
        errors = [excess(gaps(right.value, exact[a].value), span) for right, span, (a, _) in pairs]
        is_far_nearer = max(errors) <= max(tolerance, min(check.error or 0, 1) / _FAR_NEARER)
        return diagnose(meaning) if is_far_nearer else None


def _blame(check: Check, model: Specimen, node: ir.Node | None, message: str) -> None:
    if node is not None:
        check.first_wrong = model.listed[node]
        record = check.nodes[check.first_wrong]
        record.verdict, record.message = check.verdict, message


def _record_distances(
    check: Check, ours: Evaluation, theirs: Evaluation, twins: dict[ir.Value, ir.Value]
) -> None:
    """Fills in how far each value is from its twin."""
    for node in ours.order:
        pairs = [(value, twins[value]) for value in results_of([node]) if value in twins and value in ours]
        if pairs := [(a, b) for a, b in pairs if not ours.is_random(a)]:
            record = check.nodes[ours.specimen.listed[node]]
            differences = [gaps(theirs[b], ours[a]) for a, b in pairs]
            allowances = (ours.allowance_beside(a, theirs, b) for a, b in pairs)
            record.accumulated = finite(ratio := max(map(excess, differences, allowances)))
            record.max_error = finite(max(gap.max(initial=0) for gap in differences))
            record.verdict = "pass" if ratio <= 1 else None


def _ranking(added: dict[ir.Node, float]) -> str:
    least = _WORTH_RANKING * min(max(added.values(), default=0.0), 1)
    named = [f"{node_label(node)} ({percent(finite(x))})" for node, x in added.items() if x > least]
    return f"Most error is added at {', '.join(named[:_MOST_RANKED])}." if named else ""
