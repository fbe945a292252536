"""What results amount to: the matrix, the totals and the headline that every output shares."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from ._format import FAILURES, Finding, Results, Status, Tally, Verdict

_STATUS_ORDER: tuple[Status, ...] = ("new", "known", "fixed")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def file_name(path: str) -> str:
    """The last part of a path from any system."""
    return PureWindowsPath(path).name or "(unnamed)"


def first_line(message: str) -> str:
    return message.strip().partition("\n")[0][:300]


def words(verdict: str) -> str:
    return verdict.replace("_", " ")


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
    def state(self) -> str:
        """fail, pass, partial (the target declined some), untested, or the verdict that left none passed."""
        if self.failed or any(finding.verdict in FAILURES for finding in self.having("new", "known")):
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
    def tested(self) -> bool:
        return any(cell.cases or cell.findings for cell in self.cells.values())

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
            conditions = {
                "new": cell.having("new"),
                "failing": states[name] == "fail",
                "alone": states[name] == "fail" and outcomes.count("fail") == 1 and "pass" in outcomes,
                "declined": cell.count("unsupported", "fell_back"),
                "disputed": cell.count("disputed"),
                "untested": states[name] == "untested",
            }
            tags.update(tag for tag, holds in conditions.items() if holds)
        return tags


def _finding_order(finding: Finding) -> tuple[int, int, str, str, str]:
    severity = FAILURES.index(finding.verdict) if finding.verdict in FAILURES else len(FAILURES)
    return _STATUS_ORDER.index(finding.status), severity, finding.label, finding.target, finding.key


def spread_over_targets(findings: list[Finding], count: int) -> list[Finding]:
    """The gravest few, taken from each target in turn so that one broken target hides no other."""
    taken: Counter[str] = Counter()
    turns = []
    for index, finding in enumerate(findings):
        turns.append((taken[finding.target], index))
        taken[finding.target] += 1
    return [findings[index] for _, index in sorted(turns)[:count]]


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
            cells[finding.label][finding.target].findings.append(finding)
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
        self.cautions = self._cautions()
        self.headline = self._headline()

    def _headline(self) -> Headline:
        if new := self.everything.having("new"):
            targets = [target for target, total in self.totals.items() if total.having("new")]
            where = ", ".join(targets) if len(targets) <= 3 else plural(len(targets), "target")
            return Headline("bad", f"{plural(len(new), 'new finding')} on {where}")
        known = {(finding.target, finding.key) for finding in self.everything.having("known")}
        checks = self.results.checks
        if failed := [c for c in checks if c.verdict in FAILURES and (c.target, c.finding) not in known]:
            return Headline("bad", f"{len(failed)} of {plural(len(checks), 'check')} failed")
        if not self.everything.cases and not checks:
            return Headline("warn", "Nothing was tested")
        if self.cautions:
            return Headline("warn", "No new findings, but the results are incomplete")
        return Headline("good", "No new findings" if known else "No findings")

    def _cautions(self) -> list[str]:
        cautions = []
        if any(run.interrupted for run in self.results.runs):
            cautions.append("The run was interrupted. These are its results so far.")
        shards = {
            m.groups() for run in self.results.runs if (m := re.fullmatch(r"(\d{1,9})/(\d{1,9})", run.shard))
        }
        expected = max((int(count) for _, count in shards), default=0)
        if len(shards) < expected:
            cautions.append(f"These results hold only {len(shards)} of {expected} shards.")
        checked = {check.target for check in self.results.checks}
        for target, total in self.totals.items():
            if total.failed and not total.having("new", "known"):
                cautions.append(f"{target} failed {plural(total.failed, 'case')} that no finding describes.")
            elif not (total.passed or total.failed or target in checked):
                cautions.append(f"No case passed or failed on {target}: {total.description}.")
        for check in self.results.checks:
            if check.verdict != "pass" and check.verdict not in FAILURES:
                cautions.append(
                    f"{file_name(check.model)} earned no pass on {check.target}: {words(check.verdict)}."
                )
        return cautions


def _row_order(row: Row) -> tuple[bool, bool, bool, str, str]:
    tags = row.tags()
    return "new" not in tags, "failing" not in tags, not row.tested, row.label.casefold(), row.label


def drill_down(results: Results, label: str) -> dict[tuple[str, int], dict[str, Cell]]:
    """One label's cells by type and opset, then by target."""
    table: dict[tuple[str, int], dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
    for target, by_dtype in results.tallies.get(label, {}).items():
        for dtype, by_opset in by_dtype.items():
            for opset, tally in by_opset.items():
                table[dtype, opset][target] = Cell(tally)
    return dict(sorted(table.items(), key=lambda item: (natural(item[0][0]), item[0][1])))


def natural(text: str) -> list[str]:
    """A sort key that puts int8 before int16."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", text)]
