"""`check`: runs a model on each target, and says whether its outputs are right, and then why not."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor_reports import Check, Finding, Graph, Results, Run
from modeleditor_reports.internal import FAILURES, Cause, CheckVerdict

from .._cases.trial import Feeds, Variation
from .._errors import ConformanceError
from .._findings.findings import finding_for
from .._targets import Outcome, Target, open_target
from .comparing.against import compare_models
from .exposed import Fault
from .feeding.decoding import DEFAULT_STEPS, Decoder, feeds_of_sets, step_label
from .feeding.input_files import Inputs, read_sets
from .locating import Locator
from .meaning import Meaning, default_tolerance
from .outputs import MORE_PRECISE, Assessment, assess
from .pieces import Pieces
from .specimen import Source, Specimen, name_of, results_of
from .untested import UNTESTED, made_up, never_ran

Targets = str | Target | Sequence[str | Target]


def check(
    model: Source,
    targets: Targets | None = None,
    *,
    inputs: Inputs | None = None,
    dims: Mapping[str, int] | None = None,
    against: Source | None = None,
    tolerance: float | None = None,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    timeout: float = 600.0,
    memory: int = 256 * 2**20,
    progress: Callable[[str], object] | None = None,
) -> Results:
    """Say whether each target gives the right outputs for `model`, and name the first node to blame.

    `inputs` is a mapping, a file, a folder of test data, or a list of those. What a set leaves out is made
    up from `seed`, with the sizes that `dims` gives to named dimensions. A language model then decodes
    `steps` tokens. `tolerance` is the share of its range by which an output may be off. `against` is a
    second model, whose outputs must be the same. With neither `targets` nor `against`, the target is "cpu".
    `timeout` is in seconds for each run, and `memory` is how many bytes of intermediate values are exposed,
    or held in memory, at a time.

    The results hold one `Check` for each target, and a `Finding` for each fault of a target.
    Raises `ConformanceError` if the check cannot run, and `modeleditor.ModelError` for a bad model.
    """
    started = time.monotonic()
    require_tolerance(tolerance)
    tell = progress or (lambda step: None)
    results = Results(runs=[Run(seed=seed)])
    specimen = Specimen(model)
    given = read_sets(specimen.graph, inputs)
    sets = feeds_of_sets(specimen.graph, given, dims or {}, seed)
    with contextlib.ExitStack() as cleanup:
        opened = open_targets(targets or ("cpu" if against is None else []), timeout, cleanup)
        if against is not None:
            tell("comparing the two models")
            results.checks.append(compare_models(specimen, Specimen(against), sets, tolerance, steps, memory))
        meaning_of = functools.partial(
            Meaning,
            memory=memory,
            tolerance=tolerance or default_tolerance(specimen),
            stand_in=stand_in_for(specimen, opened),
        )
        checkers = [_Checker(specimen, target, results, tell) for target in opened]
        for label, feeds in sets:
            if not (waiting := [checker for checker in checkers if not checker.is_done]):
                break
            tell(f"evaluating the model in float64 {label}")
            with contextlib.closing(meaning_of(specimen.given(feeds))) as meaning:
                firsts = [checker.examine(meaning, label) for checker in waiting]
            for checker, following in zip(waiting, firsts, strict=True):
                for step in range(1, steps + 1):
                    if following is not None:
                        with contextlib.closing(meaning_of(specimen.given(following))) as meaning:
                            following = checker.examine(meaning, step_label(label, step))
    for checker in checkers:
        checker.finish(specimen.graph)
    for report in results.checks:
        _remark(report, [UNTESTED + line for line in made_up(specimen.graph, given)])
    results.runs[0].seconds = time.monotonic() - started
    return results


def _remark(report: Check, lines: list[str]) -> None:
    report.message = "\n".join(filter(None, [report.message, *lines]))


def require_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 < tolerance < 1:
        raise ConformanceError(
            f"the tolerance is a share of an output's range, between 0 and 1, such as 0.01; not {tolerance}"
        )


def open_targets(targets: Targets, timeout: float, cleanup: contextlib.ExitStack) -> list[Target]:
    specs = [targets] if isinstance(targets, str | Target) else targets
    return [
        spec if isinstance(spec, Target) else cleanup.enter_context(open_target(spec, timeout=timeout))
        for spec in dict.fromkeys(specs)
    ]


def stand_in_for(specimen: Specimen, targets: list[Target]) -> Callable[..., list[Any]]:
    """For an operator that the oracle lacks, a target's answer lets the rest of the model be checked."""

    def compute(node: ir.Node, operands: dict[ir.Value, Any]) -> list[Any]:
        outputs, refusal = results_of([node]), "no target is given"
        assert node.graph is not None
        alone = specimen.inside(node.graph, {v: x for v, x in operands.items() if v.const_value is None})
        for target in targets:
            outcome = target.attempt(alone.piece([node], outputs, operands.__getitem__, {}))
            if outcome.outputs is not None:
                by_value = dict(zip(outputs, outcome.outputs, strict=False))
                return [by_value.get(value) for value in node.outputs]
            refusal = outcome.message
        raise ConformanceError(
            f"neither the oracle nor any target computes {node.op_type} node {node.name!r}: {refusal}"
        )

    return compute


class _Checker:
    """One target. Its report shows the first set of inputs that fails, or else the one with most error."""

    def __init__(
        self, specimen: Specimen, target: Target, results: Results, tell: Callable[[str], object]
    ) -> None:
        self._target, self._results, self._tell = target, results, tell
        self._decoder = Decoder.of(specimen.graph)
        self._report = specimen.blank_check(target.name)
        self._entered: set[ir.Graph] = set()
        self._cautions: list[str] = []
        self.is_done = False
        results.targets[target.name] = target.info
        results.checks.append(self._report)

    def examine(self, meaning: Meaning, label: str) -> Feeds | None:
        """Returns the inputs of a language model's next step, with the target's own cache."""
        report, specimen, pieces = self._report, meaning.specimen, Pieces(meaning, self._target)

        def tell(step: str) -> None:
            self._tell(f"{', '.join(filter(None, (report.target, label)))}: {step}")

        tell("running the model")
        distinct = list(dict.fromkeys(specimen.graph.outputs))
        plain = pieces.run(specimen.nodes, distinct)
        _record_facts(report, meaning, plain)
        fault = Locator(report.nodes, tell).fault(pieces, distinct, plain)
        found, outputs = Assessment(meaning.answer, None), None
        if plain.outputs is not None:
            tell("comparing the outputs with exact arithmetic")
            outputs = [plain.outputs[distinct.index(value)] for value in specimen.graph.outputs]
            found = assess(pieces, outputs, report.nodes, fault is not None)
        if found.is_ruined and not (fault or found.diagnosis):
            fault = Fault(
                None, "wrong", "No node is wrong by itself, and rounding does not explain the outputs"
            )
        self.is_done = bool(fault or found.diagnosis)
        report.sets += 1
        self._entered |= meaning.entered
        self._cautions += (remark for remark in found.remarks if remark.startswith(MORE_PRECISE))
        comparisons = found.answer.comparisons(outputs, marked=bool(found.is_ruined)) if outputs else []
        if self.is_done or (max((c.error or 0 for c in comparisons), default=0) >= (report.error or 0)):
            report.inputs, report.outputs, report.shown_set = specimen.previews(), comparisons, label
            report.is_ruined, report.tolerance = found.is_ruined, meaning.tolerance
            _conclude(report, specimen, plain, fault, found)
        if fault and fault.verdict in FAILURES:
            tell("shrinking the reproducer")
            finding = _finding(self._target, fault)
            report.finding = finding.key
            self._results.findings.append(finding)
        if self.is_done or self._decoder is None or outputs is None:
            return None
        named = dict(zip(map(name_of, specimen.graph.outputs), outputs, strict=True))
        return self._decoder.next_feeds(specimen.feeds, named)

    def finish(self, graph: ir.Graph) -> None:
        """Adds what holds for all the sets together, whichever is shown."""
        if not self.is_done:
            cautions = [] if MORE_PRECISE in self._report.message else self._cautions[:1]
            _remark(self._report, cautions + [UNTESTED + line for line in never_ran(graph, self._entered)])


def _record_facts(report: Check, meaning: Meaning, plain: Outcome) -> None:
    placed = {entry.node: entry for entry in plain.placement}
    for node, record in zip(meaning.specimen.listed, report.nodes, strict=True):
        if entry := placed.get(record.name):
            record.provider, record.fell_back, record.reason = entry.provider, entry.fell_back, entry.reason
        if (found := meaning.ranges.get(node)) and found[2] > (record.high or 0):
            record.dtype, record.low, record.high = found


def _conclude(
    report: Check, specimen: Specimen, plain: Outcome, fault: Fault | None, found: Assessment
) -> None:
    """Where both the target and the model's types fail, the earlier node gives the verdict."""
    parts: list[tuple[Any, CheckVerdict, str, Cause]] = []
    if fault:
        parts.append((fault.node, fault.verdict, fault.message, ""))
    if diagnosis := found.diagnosis:
        parts.append((diagnosis.node, "imprecise", diagnosis.message, diagnosis.cause))
    parts.sort(key=lambda part: specimen.listed.get(part[0], len(report.nodes)))
    lines: list[str] = []
    for node, verdict, message, cause in parts:
        if node is not None:
            record = report.nodes[specimen.listed[node]]
            record.verdict, record.message = verdict, message
        if lines:
            also = (
                "the model cannot work in its own types"
                if cause
                else f"the target fails at {node and node.name!r}"
            )
            message = f"Besides, {also}. {message}"
        else:
            report.verdict, report.cause, report.first_wrong = verdict, cause, specimen.listed.get(node)
        lines.append(message)
    if not parts and plain.verdict == "fell_back":
        report.verdict = "fell_back"
        lines.append(plain.message)
    report.message = "\n".join([*lines, *found.remarks])


def _finding(target: Target, fault: Fault) -> Finding:
    label = f"{fault.node.domain}.{fault.node.op_type}".lstrip(".") if fault.node else "graph"
    for trial in fault.trials:
        for variation in (Variation(), Variation(optimization="none")):
            if finding := finding_for(target, dataclasses.replace(trial, variation=variation), label):
                return finding
    return Finding(
        key=f"{label}:{fault.verdict}:whole-model",
        target=target.name,
        label=label,
        verdict=fault.verdict,
        message=f"{fault.message}. The node alone does not show it, so the model itself is the reproducer.",
        graph=Graph.of(fault.trials[0].model) if fault.trials else Graph(),
    )
