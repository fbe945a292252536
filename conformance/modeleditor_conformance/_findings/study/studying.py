"""Sums up the experiments on a failure."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from modeleditor_reports import Finding

from ..._cases.trial import Trial
from ..._cases.variants import copy_model, operator_of
from ..._claims.traits import traits_of
from ..._targets import Target
from ..examining import Examination, OracleFailure, without_folders
from ..shrinking import Shrinker
from ..shrinking.graphs import cut, values_of
from .causes import Signs, causes_of, hints_of
from .experiments import Experiments
from .explanations import explain, quantisation_slip
from .narrowing import narrowing_behind
from .needs import EMPTY, Need, Shown, opset_need, type_needs, variants

_MOST_ELEMENTS, _MOST_NODES = 250_000, 24
_SHRINKING_EFFORT = 60
UNREPEATABLE = "unrepeatable: "
_ROUNDING = 0.1  # of the value, after a long sum in float16


@dataclass(frozen=True, kw_only=True)
class Study:
    """The fields of a `Finding` that experiments fill in."""

    explanation: str = ""
    needs: tuple[str, ...] = ()
    needless: tuple[str, ...] = ()
    exotic: str = ""
    causes: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()

    def applied_to(self, finding: Finding) -> Finding:
        fields: dict[str, Any] = {
            name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()
        }
        return dataclasses.replace(finding, **fields)


def study_of_unrepeatable(finding: Finding) -> Study:
    operators = (finding.label,) * (len(finding.graph.nodes) == 1)
    signs = Signs(operators, finding.verdict, finding.symptom, finding.message, frozenset(), {}, True)
    # An earlier case spoilt the memory, so the label of this one says nothing.
    spoilt = [f"{UNREPEATABLE}{without_folders(finding.message)}"] * (finding.verdict == "crash")
    return Study(causes=(*causes_of(signs), *spoilt), hints=tuple(hints_of(signs)))


def study(target: Target, failure: Examination, deadline: float = math.inf, label: str = "") -> Study:
    is_varied = target.can_rerun and failure.subject.elements <= _MOST_ELEMENTS and not failure.trial.earlier
    experiments = Experiments(target, failure, deadline if is_varied else -math.inf)
    explanation = explain(failure)
    needs: list[Need] = []
    needless = []
    for options in variants(experiments) if is_varied else ():
        shown = None
        for need, trial in options:
            if (shown := experiments.shows(trial)) is False or (shown is None and need is EMPTY):
                needs.append(need)
                break
        needless += [need.text] * bool(shown)
    if not is_varied and any("empty_tensors" in traits for _, traits in traits_of(failure.trial)):
        needs.append(EMPTY)
    circumstances = failure.trial.variation.without(*_ignored(failure)).changes()
    needs += (Need(name, f"{name}={value}") for name, value in circumstances.items())

    types, type_need = type_needs(experiments) if is_varied else ({}, None)
    scope = [type_need, opset_need(experiments) if is_varied else None]
    exotic = [
        f"it needs {need.text.partition(', and not')[0]}"
        for need in (*needs, *scope)
        if need and need.is_exotic
    ]
    if not explanation and _needs_wider_sums(experiments, needs, types):
        explanation = "float16 is computed without wider intermediates"
    if explanation:
        # A fault of the output's type is one, whichever type was due.
        named = Study(causes=(explanation.partition(" results ")[2] or explanation,))
    elif narrowing := narrowing_behind(experiments):
        named = Study(causes=(narrowing,))
    else:
        named = _inherited(experiments) or _named(experiments, needs, types, label)
    return Study(
        explanation=explanation,
        needs=(*(need.text for need in scope if need), *(f"only with {need.text}" for need in needs)),
        needless=tuple(needless),
        exotic=next(iter(exotic), "" if failure.is_gross else "it costs only the last digits"),
        causes=named.causes,
        hints=named.hints,
    )


def _ignored(failure: Examination) -> set[str]:
    return failure.trial.variation.changes().keys() - failure.outcome.variation.changes().keys()


def _named(experiments: Experiments, needs: list[Need], types: Shown, label: str) -> Study:
    failure, trial = experiments.failure, experiments.trial
    # Shrinking keeps a circumstance that the target ignores only if the failure comes and goes.
    is_unsteady = bool(_ignored(failure) or trial.earlier) or not experiments.repeats()
    operators = failure.cause.operators
    if is_unsteady and len(trial.model.graph.node) == 1:
        operators = (operator_of(trial.model.graph.node[0]),)
    needed = frozenset(need.name for need in needs)
    signs = Signs(
        operators, failure.verdict, failure.symptom, failure.message, needed, types, is_unsteady,
        slip=quantisation_slip(failure), pattern=label if ":" in label else "",
    )  # fmt: skip
    return Study(causes=tuple(causes_of(signs)), hints=tuple(hints_of(signs)))


def _needs_wider_sums(experiments: Experiments, needs: list[Need], types: Shown) -> bool:
    """Only float16 fails, and by overflow, underflow or rounding: a wrong kernel would need none of them."""
    failure = experiments.failure
    if failure.verdict != "wrong" or not types.get("float16") or types.get("float32") is not False:
        return False
    if types.get("float64"):
        return False
    is_range = any(need.name in ("large", "tiny") for need in needs) or failure.symptom in ("inf", "nan")
    return failure.symptom in ("value", "inf", "nan") and (is_range or not failure.errs_by(_ROUNDING))


def _parts(experiments: Experiments) -> Iterator[Trial | None]:
    """Each node of a graph alone, and then each odd operand with nothing done to it."""
    trial = experiments.trial
    graph = trial.model.graph
    if 1 < len(graph.node) <= _MOST_NODES:
        with contextlib.suppress(OracleFailure):
            values = values_of(experiments.failure.subject)
            yield from (cut(trial, [position], values, None) for position in range(len(graph.node)))
    if [node.op_type for node in graph.node] != ["Identity"]:
        for value in (*graph.initializer, *graph.input):
            array = trial.operand(value.name)
            if isinstance(array, np.ndarray) and not (array.size and array.ndim):
                yield _passing_on(trial, value.name, array)


def _passing_on(trial: Trial, name: str, array: np.ndarray) -> Trial | None:
    model = copy_model(trial.model)
    del model.graph.node[:], model.graph.output[:]
    model.graph.node.append(helper.make_node("Identity", [name], [f"{name} again"]))
    return cut(Trial(model, trial.feeds), [0], {f"{name} again": array}, None)


def _inherited(experiments: Experiments) -> Study | None:
    """The study of a part that fails alone too, though otherwise than the whole."""
    for part in _parts(experiments):
        alone = experiments.examine(part)
        # Such a rule holds for every part, and it does not account for the whole's result.
        if alone and alone.failed and not explain(alone):
            shrinker = Shrinker(
                experiments.target, alone, effort=_SHRINKING_EFFORT, deadline=experiments.deadline
            )
            return study(experiments.target, shrinker.shrink(), experiments.deadline)
    return None
