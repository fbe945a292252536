"""How a run differs from an earlier one of the same target, by operator and type."""

from __future__ import annotations

from dataclasses import dataclass

from .._results.format import Finding, Results
from .._results.storage import ResultsError
from .overview import Cell, Overview, by_type
from .wording import plural

KINDS = ("newly wrong", "no longer supported", "fixed", "newly supported")


@dataclass
class Change:
    kind: str
    target: str
    label: str
    dtype: str
    before: Cell
    after: Cell


class Changes:
    def __init__(self, new: Overview, earlier: Results) -> None:
        self.old = old = Overview(earlier)
        self.pairs = _paired(new, old)
        """Each target's name in the earlier run."""
        is_same_draw = _draws(new.results) == _draws(earlier)
        before, after = by_type(old), by_type(new)
        self.entries: list[Change] = []
        self.compared = unmatched = 0
        for place in after | before:
            for target, old_target in self.pairs.items():
                was = before[place].cells[old_target] if place in before else Cell()
                now = after[place].cells[target] if place in after else Cell()
                if not (was.cases and now.cases):
                    unmatched += bool(was.cases or now.cases)
                    continue
                self.compared += 1
                if kind := _kind(was, now, is_same_draw and was.cases == now.cases):
                    self.entries.append(Change(kind, target, *place, was, now))
        self.entries.sort(key=lambda change: KINDS.index(change.kind))
        self.appeared = _only_in(new, old, self.pairs)
        self.gone = [] if new.cautions else _only_in(old, new, {b: a for a, b in self.pairs.items()})
        self.remarks = [f"The earlier run: {caution}" for caution in old.cautions]
        if not is_same_draw:
            self.remarks.append(
                "The runs differ in seed or profile, so a change may come from their cases alone."
            )
        if unmatched:
            self.remarks.append(
                f"Not compared: {plural(unmatched, 'pair')} of operator and type that only one run drew."
            )

    def of_kind(self, kind: str) -> list[Change]:
        return [change for change in self.entries if change.kind == kind]

    @property
    def text(self) -> str:
        counts = ", ".join(f"{len(self.of_kind(kind)):,} {kind}" for kind in KINDS)
        unchanged = self.compared - len(self.entries)
        return f"Against the earlier run, by operator and type: {counts}, {unchanged:,} unchanged."


def _paired(new: Overview, old: Overview) -> dict[str, str]:
    if not (new.results.tallies and old.results.tallies):
        raise ResultsError(
            f"The {'earlier' if new.results.tallies else 'new'} results hold no cases to compare"
        )
    if shared := {target: target for target in new.targets if target in old.targets}:
        return shared
    if len(new.targets) == len(old.targets) == 1:
        return {new.targets[0]: old.targets[0]}
    raise ResultsError(
        f"The runs have no target in common: the new one has {', '.join(new.targets)}, "
        f"and the earlier one {', '.join(old.targets)}"
    )


def _draws(results: Results) -> set[tuple[int | None, str]]:
    return {(run.seed, run.profile) for run in results.runs}


def _kind(was: Cell, now: Cell, same_cases: bool) -> str:
    if same_cases:
        broke, lost = now.failed > was.failed, now.declined > was.declined
        gained = now.declined < was.declined and now.passed > was.passed
    else:  # Counts of different cases tell nothing, so only all or none does.
        broke = bool(now.failed and not was.has_fault)
        is_dodged = was.failed and not now.failed and not was.declined
        lost = bool(now.declined and was.judged and (not now.judged or is_dodged))
        gained = bool(now.passed and was.declined and not was.judged)
    fixed = bool(was.failed and now.passed and not now.has_fault)
    return next((kind for kind, holds in zip(KINDS, (broke, lost, fixed, gained), strict=True) if holds), "")


def _only_in(one: Overview, other: Overview, names: dict[str, str]) -> list[Finding]:
    """The open findings that the other run lacks, though it drew their operators."""
    keys = {(f.target, key) for f in other.everything.having("new", "known") for key in f.keys}
    return [
        finding
        for finding in one.everything.having("new", "known")
        if finding.target in names
        and keys.isdisjoint((names[finding.target], key) for key in finding.keys)
        and any(names[finding.target] in other.results.tallies.get(label, ()) for label in finding.labels)
    ]
