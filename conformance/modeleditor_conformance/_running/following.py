"""What follows a case's verdict: a failure's cause, and a comparison with the baseline's record."""

from __future__ import annotations

import dataclasses
from collections import Counter

from modeleditor_reports.internal import DECLINED

from .._cases.trial import Variation
from .._cases.variants import operator_of
from .._findings.baselines import Baseline
from .._findings.examining import Examination, examine
from .._findings.findings import describe
from .._findings.passes import NOT_PASSED, mark_of
from .._findings.shrinking import Shrinker
from .._findings.study import explain, key_of
from .._generators.drawing import Origin
from .._targets import Target
from .bench import Product, Regression, Settings, Suspect

_CAUSE_EFFORT = 120
_REPEATS = 12
_QUICK_REPRODUCER_ELEMENTS = 20_000


def follow_up(
    examination: Examination,
    target: Target,
    origin: Origin,
    before: tuple[Origin, ...],
    settings: Settings,
    product: Product,
) -> None:
    """Find a failure's cause, and compare the verdict with the one that the baseline records."""
    cause = None
    if examination.failed:
        key = _explained_key(examination, settings.baselines.get(target.name))
        cause = _note_failure(examination, target, origin, before, product.suspects, key)
    if not settings.baselines:
        return
    case, mark = ((settings.profile, origin.seed), origin.label, origin.index), mark_of(examination.trial)
    product.marks.setdefault(target.name, {})[case] = mark if examination.verdict == "pass" else NOT_PASSED
    recorded = settings.baselines[target.name].passes.mark(case)
    product.redrawn += recorded not in (None, mark)
    if recorded != mark or not (examination.failed or examination.verdict in DECLINED):
        return
    key = f"{cause or f'{origin.label}:{examination.verdict}'}:regression"
    rank, other = (*examination.size, origin.label, origin.index), product.regressions.get((target.name, key))
    entry = settings.entry(target.name, cause) if cause else None
    if other is None and entry is not None and target.can_rerun:
        target.stop()  # A known fault may have spoilt its memory.
        repeats = (
            examine(target, examination.subject).failed for _ in range(_REPEATS if entry.case is None else 1)
        )
        if not all(repeats):
            return  # an intermittent fault, which the case had escaped by luck
    if other is None or rank < other.rank:
        finding = describe(target, examination, origin.label, reproducer=not examination.subject.is_large)
        message = f"This case passed when the baseline was recorded. Now: {finding.message}"
        finding = dataclasses.replace(finding, key=key, label=origin.label, message=message)
        product.regressions[target.name, key] = Regression(finding, cause, rank)
    product.regressions[target.name, key].finding.occurrences = other.finding.occurrences + 1 if other else 1


def forget_chance_matches(product: Product, redrawn: int) -> None:
    """Once the generators have changed, one redrawn case in 62 has the mark of the one that it replaces."""
    if redrawn:
        by_chance = 2 + redrawn // 12
        product.regressions = {
            key: found for key, found in product.regressions.items() if found.finding.occurrences > by_chance
        }


def _explained_key(failure: Examination, baseline: Baseline | None) -> str | None:
    """A narrowed type would otherwise be cut down and shrunk for each of a hundred operators."""
    if not (explanation := explain(failure)):
        return None
    key, operators = key_of(explanation), {operator_of(node) for node in failure.trial.model.graph.node}
    if baseline is None or key in baseline.entries:
        return key
    # Its maintainer may have accepted it for one operator, under that one's key.
    listed = (
        entry.key.partition(":")[0].split("+")
        for entry in baseline.entries.values()
        if entry.verdict == "wrong"
    )
    return None if any(map(operators.issuperset, listed)) else key


def _note_failure(
    failure: Examination,
    target: Target,
    origin: Origin,
    before: tuple[Origin, ...],
    seen: dict[tuple[str, str], Suspect],
    explained: str | None,
) -> str:
    if failure.verdict in ("crash", "timeout") and failure.size[0] == 1:
        # Another run would cost another worker, only to confirm a cause that this batch has already shown.
        plain = failure.subject.varied(dataclasses.replace(failure.trial, variation=Variation()))
        if known := seen.get((target.name, dataclasses.replace(failure, subject=plain).cause.key)):
            known.finding.occurrences += 1
            return known.finding.key
    # No deadline: a failure that is not cut down to its cause would get a key that no baseline lists.
    is_cut = target.can_rerun and not explained
    reduced = Shrinker(target, failure, effort=_CAUSE_EFFORT).find_cause() if is_cut else failure
    identity = target.name, explained or reduced.cause.key
    rank = reduced.size[0], (not reduced.is_gross) + 2 * reduced.subject.is_odd, reduced.size[1]
    known = seen.get(identity)
    if known is None or rank < known.rank:
        # This stands in the report if the run ends before the shrinking.
        finding = describe(
            target, reduced, origin.label, reproducer=reduced.size[1] <= _QUICK_REPRODUCER_ELEMENTS
        )
        finding.key = identity[1]
        seen[identity] = Suspect(finding, origin, before, rank, known.labels if known else Counter())
    if explained:
        seen[identity].labels[origin.label] += 1
    seen[identity].finding.occurrences = known.finding.occurrences + 1 if known else 1
    return identity[1]
