"""Summaries of runs, small enough to carry from one report to the next for trends."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from .._results.format import MAX_REASON_LENGTH, Count, Finding, Results, Verdict
from .._results.storage import RESULTS_FORMAT, convert, encode, read_document
from .overview import Overview

HISTORY_FORMAT = "modeleditor-history"
MAX_RUNS = 200
_RUNS_WITH_FINDINGS = 5


@dataclass(kw_only=True)
class TargetSummary:
    cases: Count = 0
    passed: Count = 0
    failed: Count = 0
    findings: Count = 0


@dataclass(kw_only=True)
class FindingSummary:
    key: str
    target: str
    label: str
    verdict: Verdict
    message: str
    also: list[str] = field(default_factory=list)
    """The keys of its other sightings."""


@dataclass(kw_only=True)
class RunSummary:
    id: str
    started: Annotated[datetime, Meta(tz=True)]
    seeds: list[int] = field(default_factory=list)
    complete: bool = True
    targets: dict[str, TargetSummary] = field(default_factory=dict)
    findings: list[FindingSummary] | None = None


@dataclass
class _HistoryFile:
    runs: list[RunSummary]


def _summarise(overview: Overview) -> RunSummary:
    runs = overview.results.runs
    return RunSummary(
        id=min((run.id for run in runs), default=""),
        started=min((run.started for run in runs), default=datetime.now(UTC)),
        seeds=sorted({run.seed for run in runs if run.seed is not None}),
        complete=not overview.cautions,
        targets={
            target: TargetSummary(
                cases=total.cases,
                passed=total.passed,
                failed=total.failed,
                findings=len(total.having("new", "known")),
            )
            for target, total in overview.totals.items()
        },
        findings=[
            FindingSummary(
                key=f.key,
                target=f.target,
                label=f.label,
                verdict=f.verdict,
                message=f.message[:MAX_REASON_LENGTH],
                also=f.keys[1:],
            )
            for f in overview.everything.having("new", "known")
        ],
    )


def history_file(source: str | os.PathLike[str]) -> Path | None:
    """None on the first night, when nothing is there yet."""
    path = Path(source)
    files = [path / "history.json", path / "results.json"] if path.is_dir() else [path]
    return next(filter(Path.exists, files), None)


def _read(source: Results | str | os.PathLike[str]) -> list[RunSummary]:
    if isinstance(source, Results):
        return [_summarise(Overview(source))]
    if (file := history_file(source)) is None:
        return []
    document = read_document(file)
    if isinstance(document, dict) and document.get("format") == HISTORY_FORMAT:
        return convert(document, HISTORY_FORMAT, _HistoryFile, file).runs
    return _read(convert(document, RESULTS_FORMAT, Results, file))


class History:
    """The runs in order of time, and how this one's findings differ from those of the one before."""

    def __init__(self, overview: Overview, sources: Iterable[Results | str | os.PathLike[str]]) -> None:
        self.current = _summarise(overview)
        own_ids = {run.id for run in overview.results.runs}
        others = {
            run.id or run.started: run for source in sources for run in _read(source) if run.id not in own_ids
        }
        runs = sorted([*others.values(), self.current], key=lambda run: run.started)
        # What an incomplete run did not meet may only not have been reached.
        earlier = [run for run in runs[: runs.index(self.current)] if run.complete]
        self.runs = runs[-MAX_RUNS:]
        self.previous = earlier[-1] if earlier and earlier[-1].findings is not None else None
        self.appeared: list[Finding] = []
        self.gone: list[FindingSummary] = []
        if self.previous:
            self._compare(overview, self.previous)

    def _compare(self, overview: Overview, previous: RunSummary) -> None:
        # Which of a cause's sightings leads its finding differs from run to run.
        earlier, current = previous.findings or [], overview.everything.having("new", "known")
        before = {(f.target, key) for f in earlier for key in (f.key, *f.also)}
        now = {(f.target, key) for f in current for key in f.keys}
        # A finding is gone only where this run could have met it again.
        passing = {
            (target, row.label) for row in overview.rows for target, cell in row.cells.items() if cell.passed
        }
        self.appeared = [
            f
            for f in current
            if f.target in previous.targets and before.isdisjoint((f.target, key) for key in f.keys)
        ]
        if self.current.complete:
            self.gone = [
                f
                for f in earlier
                if (f.target, f.label) in passing
                and now.isdisjoint((f.target, key) for key in (f.key, *f.also))
            ]

    def encoded(self) -> bytes:
        old, recent = self.runs[:-_RUNS_WITH_FINDINGS], self.runs[-_RUNS_WITH_FINDINGS:]
        return encode(_HistoryFile([replace(run, findings=None) for run in old] + recent), HISTORY_FORMAT)
