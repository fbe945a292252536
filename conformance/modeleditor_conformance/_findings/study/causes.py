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
from ..examining import Examination, OracleFailure, digest_of_wording
from ..shrinking import Shrinker
from ..shrinking.graphs import cut, values_of
from .experiments import Experiments
from .explanations import explain
from .needs import EMPTY, Need, Shown, opset_need, type_needs, variants

# Runtimes give each of these families one implementation.
_FAMILIES = {
    "reduction": "Reduce.*",
    "extreme's index": "ArgM..",
    "pooling": ".*Pool",
    "recurrence": "RNN|GRU|LSTM",
    "softmax": ".*Softmax",
    "window": ".*Window",
    "convolution": "(QLinear)?Conv(Integer)?",
    "broadcasting": "Add|Sub|Mul|Div|Pow|Mod|Max|Min|Sum|Mean|Clip|And|Or|Xor|.*Equal|Greater|Less|Bit[wS].*",
}
_ALIASES = {"Upsample": "Resize", "Scatter": "ScatterElements", "CastLike": "Cast"}
_MOST_ELEMENTS, _MOST_NODES = 250_000, 24
_SHRINKING_EFFORT = 60
_ROUNDING = 0.1  # of the value, after a long sum in float16
# A panic or an assertion in the target's own source; those in Rust's libraries may have any caller.
_LAST_WORDS = re.compile(r"panicked at (?!/|library/)(\S+:\d+)|(\S+:\d+): .*Assertion .* failed")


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

    types, type_need = type_needs(experiments) if is_varied else ({}, None)
    scope = [type_need, opset_need(experiments) if is_varied else None]
    exotic = [
        f"it needs {need.text.partition(', and not')[0]}"
        for need in (*needs, *scope)
        if need and need.is_exotic
    ]
    if not explanation and _needs_wider_sums(experiments, needs, types):
        explanation = "float16 is computed without wider intermediates"
    # A fault of the output's type is one, whichever type was due.
    causes = (
        [explanation.partition(" results ")[2] or explanation] if explanation else [*_inherited(experiments)]
    )
    causes = causes or [*_causes(failure, needs, types)]
    return Study(
        explanation=explanation,
        needs=(*(need.text for need in scope if need), *(f"only with {need.text}" for need in needs)),
        needless=tuple(needless),
        exotic=next(iter(exotic), "" if failure.is_gross else "it costs only the last digits"),
        causes=tuple(dict.fromkeys(causes)),
    )


def _needs_wider_sums(experiments: Experiments, needs: list[Need], types: Shown) -> bool:
    """Only float16 fails, and by overflow, underflow or rounding: a wrong kernel would need none of them."""
    failure = experiments.failure
    if failure.verdict != "wrong" or not types.get("float16") or types.get("float32") is not False:
        return False
    if types.get("float64"):
        return False
    is_range = any(need.name in ("large", "tiny") for need in needs) or failure.symptom in ("inf", "nan")
    return failure.symptom in ("value", "inf", "nan") and (is_range or not failure.errs_by(_ROUNDING))


def _causes(failure: Examination, needs: list[Need], types: Shown) -> Iterator[str]:
    operators = [_ALIASES.get(name, name).removeprefix("com.microsoft.") for name in failure.cause.operators]
    if failure.verdict == "error":
        yield f"error {digest_of_wording(failure.message, loosely=True)}"
    if failure.verdict == "crash" and (place := _LAST_WORDS.search(failure.message)):
        yield f"crash at {place[1] or place[2]}"
    if not operators:
        return
    needed = " ".join(sorted({need.name for need in needs}))
    symptom = "value" if failure.symptom in ("nan", "inf", "finite") else failure.symptom
    # Reading or writing out of bounds gives any symptom, or a crash.
    what = "misbehaves" if needed else f"{failure.verdict} {symptom}"
    failing = [name for name, shows in types.items() if shows]
    if not needed and False in types.values() and "float32" not in failing:
        yield f"{'+'.join(map(_family, operators))} {failure.verdict} in {' '.join(failing)}"
    elif failure.verdict == "error":
        return  # Through a common need and a common wording, a chain of unlike errors would be joined.
    elif needed or len(operators) > 1 or not failing or failure.verdict != "wrong":
        names = dict.fromkeys(map(_family, operators) if needed else operators)
        yield f"{'+'.join(names)} {what} {needed}".strip()
    else:
        yield from (f"{operators[0]} {what} in {name}" for name in failing)


def _family(operator: str) -> str:
    return next((name for name, members in _FAMILIES.items() if re.fullmatch(members, operator)), operator)


def with_causes_of_parts(findings: list[Finding]) -> list[Finding]:
    """A graph that holds all of a smaller failing graph has its cause. One that was never cut down may owe
    its failure to a single node."""

    def operators(finding: Finding) -> set[str]:
        return set(finding.key.partition(":")[0].split("+"))

    def inherited(whole: Finding) -> list[str]:
        own, fewest = operators(whole), 2 if whole.needs else 1
        parts = (
            part
            for part in (findings if len(own) > fewest and not whole.explanation else ())
            if (part.target, part.verdict) == (whole.target, whole.verdict)
            and part.status != "fixed"
            and len(operators(part)) >= fewest
            and operators(part) < own
            and part.causes
            and not part.explanation
            and (whole.verdict != "error" or not whole.needs)
        )
        return next((part.causes for part in parts), whole.causes)

    return [dataclasses.replace(finding, causes=inherited(finding)) for finding in findings]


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
