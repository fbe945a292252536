"""`repair`: a model that computes the same, and that the targets get right."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

import modeleditor
from modeleditor import Model
from modeleditor.internal import Patch, Survey, name_nodes, node_label, restore_names
from modeleditor_reports import Check
from modeleditor_reports.internal import percent

from ..._check.allowances import DEFAULT_TOLERANCE
from ..._errors import ConformanceError, NotRepairable, ResultsChanged
from .checker import DEFAULT_STEPS, MORE_PRECISE, UNTESTED, Inputs, Samples, Source, Targets, open_targets
from .comparing import compare
from .raising import WIDER, narrowest, raise_precision
from .rounds import Round
from .search import MOST_LEVELS, Search
from .trials import Bench, Grade, Result

_RIGHT = ("pass", "fell_back")
_MOST_RAISINGS = 4


@dataclass(frozen=True)
class Change:
    """One node that was replaced."""

    node: str
    """Its name as `check` gives it."""
    op_type: str
    fault: str
    """What a target did with it, such as "ort-cpu: crash", or why its type does not suffice."""
    forms: tuple[str, ...]
    """The name of the form that replaced it, and of those that then replaced nodes of that form."""
    description: str


@dataclass(frozen=True)
class Repair:
    """A model that the targets get right, and the facts about it."""

    model: Model
    changes: list[Change]
    """Empty if the model was right already."""
    left: list[str]
    """What still falls back to another provider."""
    confirmed: list[str] = field(default_factory=list)
    """What the comparison with the original showed."""
    unverified: list[str] = field(default_factory=list)
    """What it could not show, and why."""
    cautions: list[str] = field(default_factory=list)
    """Where the result is right only because a target is more precise than the model declares."""


def repair(
    model: Source,
    target: Targets,
    *,
    inputs: Inputs | None = None,
    dims: Mapping[str, int] | None = None,
    tolerance: float | None = None,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    timeout: float = 600.0,
    progress: Callable[[str], object] | None = None,
) -> Repair:
    """Rewrite a copy of `model`, which shares its weights, until it passes `check` on each target.

    `inputs`, `dims`, `tolerance`, `steps`, `seed` and `timeout` are as for `check`.

    Raises `NotRepairable` if no form helps, `ResultsChanged` if the result fails the comparison with the
    original, `ConformanceError` if the repair cannot run, and `modeleditor.ModelError` for a bad model.
    """
    original = model if isinstance(model, Model) else modeleditor.load(model)
    with contextlib.ExitStack() as cleanup:
        if not (targets := open_targets(target, timeout, cleanup)):
            raise ConformanceError("name a target to repair the model for")
        samples = Samples(original, targets, inputs, dims or {}, steps, seed, tolerance)
        repairer = _Repairer(original, samples, progress or (lambda step: None))
        state = repairer.without_fallback(repairer.without_faults())
    left = [line for report in state.reports for line in _fallbacks(report)]
    remarks = [(report.target, line) for report in state.reports for line in report.message.splitlines()]
    cautions = [f"{name}: {line}" for name, line in remarks if line.startswith(MORE_PRECISE)]
    untested = {line.removeprefix(UNTESTED): None for _, line in remarks if line.startswith(UNTESTED)}
    if not state.changes:
        return Repair(original.copy(), [], left, [], list(untested), cautions)
    repairer.compare(state)
    restore_names(state.model, repairer.former_names)
    unverified = list(repairer.unverified | untested)
    return Repair(state.model, state.changes, left, list(repairer.confirmed), unverified, cautions)


@dataclass(frozen=True)
class _State:
    """A model on its way, and what `check` says of it."""

    model: Model
    survey: Survey
    reports: list[Check]
    changes: list[Change]

    @property
    def failed(self) -> list[Check]:
        return [report for report in self.reports if report.verdict not in _RIGHT]

    @property
    def fallen(self) -> dict[str, str]:
        """The target on which each node falls back. Any node may, where a target names none."""
        found: dict[str, str] = {}
        for report in self.reports:
            if report.verdict == "fell_back":
                named = [node for node in report.nodes if node.fell_back] or report.nodes
                found |= {node.name: report.target for node in named if node.name in self.survey.nodes}
        return found


class _Repairer:
    def __init__(self, original: Model, samples: Samples, tell: Callable[[str], object]) -> None:
        self._start, self.tell = original.copy(), tell
        self.former_names = name_nodes(self._start)
        self._samples, self._search = samples, Search(Bench(samples.targets))
        self._generation: Counter[str] = Counter()
        """For each new node, how many repairs led to it."""
        self._reference = self._start
        """What the forms must equal: the original, until its precision is raised."""
        self._raisings = 0
        self.confirmed: dict[str, None] = {}
        self.unverified: dict[str, None] = {}

    def compare(self, state: _State) -> None:
        if state.model is not self._reference:
            self.tell("comparing the result with the original")
            outcome = compare(self._reference, state.model, self._samples.first_feeds, self._samples.seed)
            self.confirmed |= dict.fromkeys(outcome.confirmed)
            self.unverified |= dict.fromkeys(outcome.gaps)

    def _checked(self, model: Model, changes: list[Change]) -> _State:
        survey = Survey(model)
        return _State(model, survey, self._samples.check(survey.model, self.tell), changes)

    def without_faults(self) -> _State:
        state = self._checked(self._start, [])
        while state.failed:
            report = state.failed[0]
            state = (self._raised if report.verdict == "imprecise" else self._mended)(state, report)
        return state

    def _raised(self, state: _State, report: Check) -> _State:
        blamed = state.survey.nodes.get(_blamed(report) or "")
        if blamed and blamed.op_type == "Cast" and self._raisings and _gives_an_output(state, blamed):
            raise _narrow_output(report, blamed)
        self._raisings += 1
        if not (narrow := blamed and narrowest(blamed)) or self._raisings > _MOST_RAISINGS:
            raise _refusal(report, blamed, ())
        self.compare(state)
        tolerance, wide = report.tolerance or DEFAULT_TOLERANCE, WIDER[narrow].numpy()
        try:
            raised = raise_precision(state.survey.model, narrow, self._samples, tolerance, self.tell)
        except ResultsChanged as failure:
            raise NotRepairable(f"{_refusal(report, blamed, ())}\n  {failure}", _blamed(report), ()) from None
        for name, error in raised.errors.items():
            self.confirmed[f"{name} is off by {percent(error)} of an output's range"] = None
        changes = [
            Change(node.name or "", node.op_type, why, ("raised_precision",), f"in {wide}")
            for node, why in raised.reasons.items()
        ]
        self._reference = raised.model
        name_nodes(raised.model)
        return self._checked(raised.model, [*state.changes, *changes])

    def _mended(self, state: _State, report: Check) -> _State:
        """Patch the first node that the report blames, and whichever others a patch is found for."""
        first = _blamed(report)
        if first not in state.survey.nodes or self._generation[first] >= MOST_LEVELS:
            raise _refusal(report, state.survey.nodes.get(first or ""), ())
        round_ = Round(self._search, state.survey, self._samples.feed_sets)
        wrong = [node.name for node in report.nodes if node.verdict == "wrong"]
        for name in dict.fromkeys([first, *wrong]):
            if (node := state.survey.nodes.get(name)) is not None and node not in round_.solutions:
                self.tell(f"{report.target}: trying forms of {node.op_type} node {name!r}")
                whole = functools.partial(self._in_the_whole, state)
                if not round_.mend(node, whole) and name == first:
                    raise _refusal(report, round_.stubborn, tuple(form.name for form in round_.tried))
        return self._patched(state, round_, lambda node: f"{report.target}: {report.verdict}")

    def _in_the_whole(self, state: _State, node: ir.Node, patch: Patch) -> Result:
        """A patch is good if the first fault now comes later."""
        model = state.model.copy()
        patch.put(model, node.name or "")
        names = list(state.survey.nodes)
        later = set(names[names.index(node.name or "") + 1 :]) - {user.name for user in node.successors()}
        for report in self._checked(model, []).failed:
            if _blamed(report) not in later:
                return Result(Grade.FAILS)
        return Result(Grade.PASSES)

    def without_fallback(self, state: _State) -> _State:
        """The patches are kept only if the whole model then passes, with fewer nodes that fall back."""
        if not (targets := state.fallen):
            return state
        self.tell("trying forms of the nodes that fall back")
        round_ = Round(self._search, state.survey, self._samples.feed_sets)
        round_.keep_on_target(state.survey.nodes[name] for name in targets if not self._generation[name])
        if not round_.solutions:
            return state
        better = self._patched(state, round_, lambda node: f"{targets[node.name or '']}: fell back")
        return better if not better.failed and len(better.fallen) < len(state.fallen) else state

    def _patched(self, state: _State, round_: Round, fault_of: Callable[[ir.Node], str]) -> _State:
        model, changes = state.model.copy(), list(state.changes)
        for name, node in state.survey.nodes.items():
            if (solution := round_.solutions.get(node)) is None or _is_inside_patched(round_, node):
                continue
            generation = self._generation[name] + 1
            for made in solution.patch.put(model, name):
                self._generation[made] = generation
            (_, own), *inner = solution.steps
            description = "".join(
                [own.description, *(f"; its {op}: {form.description}" for op, form in inner)]
            )
            forms = tuple(form.name for _, form in solution.steps)
            changes.append(Change(name, node.op_type, fault_of(node), forms, description))
        return self._checked(model, changes)


def _blamed(report: Check) -> str | None:
    return None if report.first_wrong is None else report.nodes[report.first_wrong].name


def _is_inside_patched(round_: Round, node: ir.Node) -> bool:
    owner = round_.survey.owners.get(node.graph) if node.graph is not None else None
    return owner is not None and (owner in round_.solutions or _is_inside_patched(round_, owner))


def _refusal(report: Check, node: ir.Node | None, tried: tuple[str, ...]) -> NotRepairable:
    place = (
        f" at {node.op_type} node {node.name!r}" if node is not None else ", at no node that could be changed"
    )
    lines = [f"{report.target}: {report.verdict}{place}", f"  {report.message}"]
    if node is not None:
        lines.append(f"  Forms tried: {', '.join(tried)}" if tried else "  No further form applies to it")
    return NotRepairable("\n".join(lines), None if node is None else node.name, tried)


def _gives_an_output(state: _State, node: ir.Node) -> bool:
    return node.graph not in state.survey.owners and node.outputs[0].is_graph_output()


def _narrow_output(report: Check, cast: ir.Node) -> NotRepairable:
    """All before it is wide enough. The Cast only keeps the declared type, and need not be the user's."""
    (value,) = cast.outputs
    output, dtype = f"output {value.name!r}", value.dtype and value.dtype.numpy()
    lines = [
        f"{report.target}: {output} is declared {dtype}, which cannot hold its values",
        report.message.splitlines()[0].replace(node_label(cast), output),
        "A repair keeps the model's interface: declare that output in a wider type first",
    ]
    return NotRepairable("\n  ".join(lines), None, ())


def some_nodes(op_type: str, names: Sequence[str]) -> str:
    return f"{op_type} node {names[0]!r}" + f" and {len(names) - 1} more" * (len(names) > 1)


def _fallbacks(report: Check) -> list[str]:
    if report.verdict != "fell_back":
        return []
    kinds: dict[tuple[str, str], list[str]] = {}
    for node in report.nodes:
        if node.fell_back:
            kinds.setdefault((node.op_type, node.provider), []).append(node.name)
    return [
        f"{report.target}: {some_nodes(op_type, names)} on {provider}"
        for (op_type, provider), names in kinds.items()
    ] or [f"{report.target}: {report.message.partition(UNTESTED)[0].strip()}"]
