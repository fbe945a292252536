"""`check`: runs a model on each target, and says what is wrong and where."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor_reports import Check, Comparison, Finding, Graph, Results, Run
from modeleditor_reports.internal import FAILURES

from .._cases.trial import Variation
from .._errors import ConformanceError
from .._findings.findings import finding_for
from .._oracle.estimate import distance
from .._targets import Outcome, Target, open_target
from .against import compare_models
from .exposed import Fault, RunFailed, judge_nodes
from .hidden import locate_hidden, locate_refusal
from .ideal import ideal_run
from .inputs import Inputs, make_feeds
from .pieces import Pieces
from .shelf import Shelf
from .specimen import Source, Specimen, name_of, results_of


def check(
    model: Source,
    targets: str | Target | Sequence[str | Target] | None = None,
    *,
    inputs: Inputs | None = None,
    dims: Mapping[str, int] | None = None,
    against: Source | None = None,
    seed: int = 0,
    timeout: float = 600.0,
    memory: int = 256 * 2**20,
    progress: Callable[[str], object] | None = None,
) -> Results:
    """Find the first node of `model` that each target gets wrong, and cut out a reproducer for it.

    `inputs` is a mapping or a .npz file; what it leaves out is made up from `seed`, with the sizes that
    `dims` gives to named dimensions. `against` is a second model, whose outputs must be the same.
    With neither `targets` nor `against`, the target is "cpu". `timeout` is in seconds for each run, and
    `memory` is how many bytes of intermediate values are exposed, or held in memory, at a time.

    The results hold one `Check` for each target, and a `Finding` for each fault.
    Raises `ConformanceError` if the check cannot run, and `modeleditor.ModelError` for a bad model.
    """
    started = time.monotonic()
    tell = progress or (lambda step: None)
    specs = (
        [targets]
        if isinstance(targets, str | Target)
        else list(targets or (["cpu"] if against is None else []))
    )
    results = Results(runs=[Run(seed=seed)])
    specimen = Specimen(model)
    specimen.feeds = make_feeds(specimen.graph, inputs, dims or {}, seed)
    with contextlib.ExitStack() as cleanup:
        opened = [
            spec if isinstance(spec, Target) else cleanup.enter_context(open_target(spec, timeout=timeout))
            for spec in dict.fromkeys(specs)
        ]
        if against is not None:
            tell("comparing the two models")
            results.checks.append(compare_models(specimen, Specimen(against), memory, seed))
        ideal = cleanup.enter_context(contextlib.closing(Shelf(memory)))
        if opened:
            tell("evaluating the model in float64")
            for value, result in ideal_run(specimen, stand_in=_stand_in(specimen, opened)):
                ideal[name_of(value)] = result
        for target in opened:
            results.targets[target.name] = target.info
            _check_target(Pieces(specimen, ideal, target), memory, results, tell)
    results.runs[0].seconds = time.monotonic() - started
    return results


def _stand_in(specimen: Specimen, targets: list[Target]) -> Callable[..., list[Any]]:
    """For an operator that the oracle lacks, a target's answer lets the rest of the model be checked."""

    def compute(node: ir.Node, live: dict[ir.Value, Any]) -> list[Any]:
        outputs = results_of([node])
        for target in targets:
            outcome = target.attempt(specimen.piece([node], outputs, live.__getitem__, {}))
            if outcome.outputs is not None:
                by_value = dict(zip(outputs, outcome.outputs, strict=False))
                return [by_value.get(value) for value in node.outputs]
        raise ConformanceError(
            f"neither the oracle nor any target computes {node.op_type} node {node.name!r}: {outcome.message}"
        )

    return compute


def _check_target(pieces: Pieces, memory: int, results: Results, tell: Callable[[str], object]) -> None:
    specimen, name = pieces.specimen, pieces.target.name
    report = specimen.blank_check(name)
    results.checks.append(report)

    tell(f"{name}: running the model")
    outputs = list(dict.fromkeys(specimen.graph.outputs))
    plain = pieces.run(specimen.nodes, outputs)
    _record_placement(report, plain)
    fault = _find_fault(pieces, outputs, plain, report, memory, lambda step: tell(f"{name}: {step}"))
    if plain.outputs is not None:
        pairs = zip(outputs, plain.outputs, strict=True)
        report.outputs = [
            _comparison(pieces, *pair, fault) for pair in pairs if specimen.is_computed(pair[0])
        ]
    if fault is None:
        if plain.verdict == "fell_back":
            report.verdict, report.message = "fell_back", plain.message
        return

    report.verdict, report.message = fault.verdict, fault.message
    if fault.node is not None:
        report.first_wrong = specimen.position[fault.node]
        record = report.nodes[report.first_wrong]
        record.verdict, record.message = fault.verdict, fault.message
    if fault.verdict in FAILURES:
        tell(f"{name}: shrinking the reproducer")
        finding = _finding(pieces, fault)
        report.finding = finding.key
        results.findings.append(finding)


def _find_fault(
    pieces: Pieces,
    outputs: list[ir.Value],
    plain: Outcome,
    report: Check,
    memory: int,
    tell: Callable[[str], object],
) -> Fault | None:
    if plain.outputs is None or plain.verdict == "wrong":
        tell("looking for the node at fault")
        return locate_refusal(pieces, plain)
    tell("judging each node")
    try:
        fault = judge_nodes(pieces, report.nodes, memory)
    except RunFailed as failure:
        return locate_refusal(pieces, *failure.args)
    if fault is None and pieces.strays(outputs, plain.outputs):
        tell("looking for a fault that only shows between hidden values")
        fault = locate_hidden(pieces)
        if fault is None:
            report.message = (
                "the optimised model drifts further than its nodes alone do, but within the bounds"
            )
    return fault


def _record_placement(report: Check, outcome: Outcome) -> None:
    placed = {entry.node: entry for entry in outcome.placement}
    for record in report.nodes:
        if entry := placed.get(record.name):
            record.provider, record.fell_back, record.reason = entry.provider, entry.fell_back, entry.reason


def _comparison(pieces: Pieces, value: ir.Value, actual: Any, fault: Fault | None) -> Comparison:
    expected = pieces.ideal_value(value)
    comparable = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
    if fault is None or not comparable or expected.shape != actual.shape:
        return Comparison.of(name_of(value), expected, actual)
    # No bound reaches through a whole model, so mark the elements that moved most.
    with np.errstate(all="ignore"):
        gap = distance(expected, actual)
    return Comparison.of(name_of(value), expected, actual, None, (gap > 0) & (gap >= gap.max(initial=0) / 2))


def _finding(pieces: Pieces, fault: Fault) -> Finding:
    label = f"{fault.node.domain}.{fault.node.op_type}".lstrip(".") if fault.node else "graph"
    for trial in fault.trials:
        for variation in (Variation(), Variation(optimization="none")):
            if finding := finding_for(pieces.target, dataclasses.replace(trial, variation=variation), label):
                return finding
    return Finding(
        key=f"{label}:{fault.verdict}:whole-model",
        target=pieces.target.name,
        label=label,
        verdict=fault.verdict,
        message=f"{fault.message}. The node alone does not show it, so the model itself is the reproducer.",
        graph=Graph.of(fault.trials[0].model) if fault.trials else Graph(),
    )
