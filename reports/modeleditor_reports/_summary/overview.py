"""What results amount to: the matrix, the totals and the one decision that every output shares."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from .._results.format import DECLINED, FAILURES, JUDGED, Finding, Results, Status, Tally, Verdict
from .answers import answer
from .cautions import cautions, remarks
from .wording import plural, words

_STATUS_ORDER: tuple[Status, ...] = ("new", "known", "fixed")


@dataclass
class Cell:
    """Any group of cases, with the findings among them."""

    tally: Tally = field(default_factory=Tally)
    findings: list[Finding] = field(default_factory=list)

    def count(self, *verdicts: Verdict) -> int:
        return sum(self.tally.verdicts.get(verdict, 0) for verdict in verdicts)

    def having(self, *statuses: Status) -> list[Finding]:
        return [finding for finding in self.findings if finding.status in statuses]

    @property
    def cases(self) -> int:
        return sum(self.tally.verdicts.values())

    @property
    def passed(self) -> int:
        return self.count("pass")

    @property
    def failed(self) -> int:
        return self.count(*FAILURES)

    @property
    def judged(self) -> int:
        return self.count(*JUDGED)

    @property
    def declined(self) -> int:
        return self.count(*DECLINED)

    @property
    def has_fault(self) -> bool:
        """A finding may come from a graph or a baseline, and so have no case here."""
        return bool(self.failed) or any(f.verdict in FAILURES for f in self.having("new", "known"))

    @property
    def tested(self) -> bool:
        """Whether a target's answer was judged here. To decline is no answer."""
        return bool(self.judged) or self.has_fault

    @property
    def state(self) -> str:
        """fail, pass, partial (the target declined some), untested, or the verdict that left none passed."""
        if self.has_fault or self.having("new"):
            return "fail"
        if self.passed:
            return "partial" if self.count("unsupported", "fell_back", "disputed") else "pass"
        return max(self.tally.verdicts, key=self.count) if self.cases else "untested"

    @property
    def description(self) -> str:
        counts = (f"{count:,} {words(verdict)}" for verdict, count in self.tally.verdicts.items() if count)
        return ", ".join(counts) or "no case was drawn"


@dataclass
class Row:
    """One label on every target."""

    label: str
    cells: dict[str, Cell]

    @property
    def tried(self) -> bool:
        return any(cell.cases or cell.findings for cell in self.cells.values())

    @property
    def tested(self) -> bool:
        return any(cell.tested for cell in self.cells.values())

    @property
    def findings(self) -> list[Finding]:
        return sorted((f for cell in self.cells.values() for f in cell.findings), key=_finding_order)

    @property
    def worst_ratio(self) -> float:
        return max((cell.tally.worst_ratio for cell in self.cells.values()), default=0.0)

    def tags(self, target: str | None = None) -> set[str]:
        """The filters that show this row, for one target or for all."""
        states = {name: cell.state for name, cell in self.cells.items()}
        outcomes = [
            "pass" if state == "partial" else state for state in states.values() if state != "untested"
        ]
        tags = {"differ"} if len(set(outcomes)) > 1 else set()
        for name in states if target is None else [target]:
            cell = self.cells[name]
            # A finding that shrank out of a graph has no cases of this label beside it.
            elsewhere = [
                {verdict for other, verdict in finding.agreement.items() if other != name}
                for finding in cell.having("new", "known")
                if finding.label == self.label
            ]
            conditions = {
                "differ": any("pass" in verdicts for verdicts in elsewhere),
                "new": cell.having("new"),
                "passing": states[name] == "pass",
                "failing": states[name] == "fail",
                "alone": states[name] == "fail"
                and outcomes.count("fail") == 1
                and ("pass" in outcomes or any("pass" in v and v.isdisjoint(FAILURES) for v in elsewhere)),
                "declined": cell.declined,
                "disputed": cell.count("disputed"),
                "untested": states[name] == "untested",
            }
            tags.update(tag for tag, holds in conditions.items() if holds)
        return tags


def _finding_order(finding: Finding) -> tuple[object, ...]:
    return _STATUS_ORDER.index(finding.status), finding.rank, finding.label, finding.target, finding.key


def spread_over_targets(findings: list[Finding], count: int) -> list[Finding]:
    """The gravest few in their order, chosen from each target in turn so that none hides another."""
    taken: Counter[str] = Counter()
    turns = []
    for index, finding in enumerate(findings):
        turns.append((taken[finding.target], index))
        taken[finding.target] += 1
    return [findings[index] for index in sorted(index for _, index in sorted(turns)[:count])]


@dataclass(frozen=True)
class Headline:
    tone: str  # bad, warn or good
    text: str


class Overview:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.findings = sorted(results.findings, key=_finding_order)
        self.totals = {target: Cell() for target in results.targets}
        cells: dict[str, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
        for label, target, _, _, tally in results._rows():
            cells[label][target].tally.add(tally)
            self.totals.setdefault(target, Cell()).tally.add(tally)
        for finding in self.findings:
            for label in finding.labels:
                cells[label][finding.target].findings.append(finding)
            self.totals.setdefault(finding.target, Cell()).findings.append(finding)
        for check in results.checks:
            self.totals.setdefault(check.target, Cell())
        self.targets = list(self.totals)
        self.everything = Cell(findings=self.findings)
        for total in self.totals.values():
            self.everything.tally.add(total.tally)
        # A model check has findings but draws no cases, so it has no matrix.
        labels = {*results.labels, *results.coverage, *cells} if results.tallies or not results.checks else ()
        rows = [Row(label, {target: cells[label][target] for target in self.targets}) for label in labels]
        self.rows = sorted(rows, key=_row_order)
        self.cautions = cautions(results)
        """Why the results do not settle the question. With any, a run without findings still fails."""
        self.remarks = remarks(results)
        self.headline = self._headline()

    def tested_on(self, target: str) -> int:
        return sum(row.cells[target].tested for row in self.rows)

    @property
    def exit_status(self) -> int:
        return {"good": 0, "bad": 1, "warn": 2}[self.headline.tone]

    def _headline(self) -> Headline:
        checks = self.results.checks
        if len(checks) == 1 and not self.results.tallies and not self.everything.having("known"):
            return Headline(
                "bad" if checks[0].failed else "warn" if self.cautions else "good", answer(checks[0])
            )
        if new := self.everything.having("new"):
            targets = [target for target, total in self.totals.items() if total.having("new")]
            where = ", ".join(targets) if len(targets) <= 3 else plural(len(targets), "target")
            return Headline("bad", f"{plural(len(new), 'new finding')} on {where}")
        known = {(finding.target, finding.key) for finding in self.everything.having("known")}
        if failed := [c for c in checks if c.failed and (c.target, c.finding) not in known]:
            return Headline("bad", f"{len(failed)} of {plural(len(checks), 'check')} failed")
        if self.cautions:
            is_empty = not self.everything.cases and not checks
            return Headline(
                "warn",
                "Nothing was tested" if is_empty else "No new findings, but the results are incomplete",
            )
        where = (
            f" in shard {self.results.runs[0].shard}"
            if self.results.is_one_shard and self.results.runs
            else ""
        )
        return Headline("good", ("No new findings" if known else "No findings") + where)


def _row_order(row: Row) -> tuple[bool, bool, bool, str, str]:
    tags = row.tags()
    return "new" not in tags, "failing" not in tags, not row.tried, row.label.casefold(), row.label


def drill_down(results: Results, label: str) -> dict[tuple[str, int], dict[str, Cell]]:
    """One label's cells by type and opset, then by target."""
    table: dict[tuple[str, int], dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
    for target, by_dtype in results.tallies.get(label, {}).items():
        for dtype, by_opset in by_dtype.items():
            for opset, tally in by_opset.items():
                table[dtype, opset][target] = Cell(tally)
    return dict(sorted(table.items(), key=lambda item: (natural(item[0][0]), item[0][1])))


def by_type(overview: Overview) -> dict[tuple[str, str], Row]:
    """Each label's row, split by element type."""
    cells: dict[tuple[str, str], dict[str, Cell]] = defaultdict(lambda: {t: Cell() for t in overview.targets})
    for label, target, dtype, _, tally in overview.results._rows():
        cells[label, dtype][target].tally.add(tally)
    for finding in overview.findings:
        for place in {(seen.label, seen.dtype) for seen in finding.sightings} & cells.keys():
            cells[place][finding.target].findings.append(finding)
    order = sorted(cells, key=lambda place: (place[0].casefold(), place[0], natural(place[1])))
    return {place: Row(place[0], cells[place]) for place in order}


def states_by_type(rows: dict[tuple[str, str], Row]) -> dict[str, dict[str, Counter[str]]]:
    """How many labels are in each state, by type and target. The commonest types come first."""
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for (_, dtype), row in rows.items():
        for target, cell in row.cells.items():
            counts[dtype][target]["unsupported" if cell.state == "fell_back" else cell.state] += 1
    labels = Counter(dtype for _, dtype in rows)
    return {dtype: counts[dtype] for dtype in sorted(counts, key=lambda name: (-labels[name], natural(name)))}


def natural(text: str) -> list[str]:
    """A sort key that puts int8 before int16."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", text)]
