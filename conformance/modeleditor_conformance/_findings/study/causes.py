"""Sums up the experiments on a failure, and names its cause so that others can be joined to it."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from modeleditor_reports import Finding

from ..._claims.traits import traits_of
from ..._targets import Target
from ..examining import Examination, OracleFailure
from ..shrinking import Shrinker
from ..shrinking.graphs import cut, values_of
from .experiments import Experiments
from .explanations import explain
from .needs import EMPTY, Need, opset_need, type_needs, variants

# Runtimes give each of these families one implementation.
_FAMILIES = re.compile(
    r"(Reduce)|(Arg)M|.*(Pool)$|(RNN|GRU|LSTM)$|(Scatter)(?:Elements)?$|.*(Softmax)$|.*(Window)$|(Cast)|.*(Conv)(?:Integer)?$"
)
_MOST_ELEMENTS, _MOST_NODES = 250_000, 24
_SHRINKING_EFFORT = 60


@dataclass(frozen=True, kw_only=True)
class Study:
    """The fields of a `Finding` that experiments fill in."""

    explanation: str = ""
    needs: tuple[str, ...] = ()
    needless: tuple[str, ...] = ()
    exotic: str = ""
    causes: tuple[str, ...] = ()

    def applied_to(self, finding: Finding) -> Finding:
        lists: dict[str, Any] = {name: list(getattr(self, name)) for name in ("needs", "needless", "causes")}
        return dataclasses.replace(finding, **dataclasses.asdict(self) | lists)


def study(target: Target, failure: Examination, deadline: float = math.inf) -> Study:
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
    needs += (Need(name, f"{name}={value}") for name, value in failure.trial.variation.changes().items())

    types, type_need = type_needs(experiments) if is_varied else ([], None)
    scope = [type_need, opset_need(experiments) if is_varied else None]
    exotic = [
        f"it needs {need.text.partition(', and not')[0]}"
        for need in (*needs, *scope)
        if need and need.is_exotic
    ]
    causes = [explanation] if explanation else [*_causes(failure, needs, [dtype.name for dtype in types])]
    return Study(
        explanation=explanation,
        needs=(*(need.text for need in scope if need), *(f"only with {need.text}" for need in needs)),
        needless=tuple(needless),
        exotic=next(iter(exotic), "" if failure.is_gross else "it costs only the last digits"),
        causes=tuple(dict.fromkeys([*causes, *([] if explanation else _inherited(experiments))])),
    )


def _causes(failure: Examination, needs: list[Need], types: list[str]) -> Iterator[str]:
    operators = failure.cause.operators
    if failure.verdict == "error":
        yield f"error {failure.symptom}"
    if not operators:
        return
    needed = " ".join(sorted({need.name for need in needs}))
    symptom = "value" if failure.symptom in ("nan", "inf", "finite") else failure.symptom
    # Reading or writing out of bounds gives any symptom, or a crash.
    what = "misbehaves" if needed and failure.verdict != "error" else f"{failure.verdict} {symptom}"
    names = "+".join(dict.fromkeys(map(_family, operators) if needed else operators))
    if needed or len(operators) > 1 or not types or failure.verdict != "wrong":
        yield f"{names} {what} {needed}".strip()
    else:
        yield from (f"{names} {what} in {name}" for name in types)


def _family(operator: str) -> str:
    match = _FAMILIES.match(operator)
    return operator if match is None else "recurrent" if match[4] else next(filter(None, match.groups()))


def _inherited(experiments: Experiments) -> Iterator[str]:
    """The causes of a node that fails alone too, though otherwise than the graph that holds it."""
    trial, subject = experiments.trial, experiments.failure.subject
    if not 1 < len(trial.model.graph.node) <= _MOST_NODES:
        return
    try:
        values = values_of(subject)
    except OracleFailure:
        return
    for position in range(len(trial.model.graph.node)):
        alone = experiments.examine(cut(trial, [position], values, None))
        if alone and alone.failed:
            shrinker = Shrinker(
                experiments.target, alone, effort=_SHRINKING_EFFORT, deadline=experiments.deadline
            )
            yield from study(experiments.target, shrinker.shrink(), experiments.deadline).causes
            return
