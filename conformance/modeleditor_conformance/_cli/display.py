"""What a conformance run shows in the terminal."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from modeleditor._terminal import printable
from modeleditor_reports import Results
from modeleditor_reports._format import VERDICTS
from modeleditor_reports._paths import finding_folder

from .._running.suite import Progress, Suite
from .terminal import echo

_MOST_LISTED = 20


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar on a terminal, and a line for each tenth in a log."""
    console = Console(stderr=True, highlight=False)
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    logged: tuple[str, int] | None = None
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def update(stage: str, done: int, total: int, findings: int) -> None:
            nonlocal logged
            if done == 0:
                bar.reset(task, total=total)
            bar.update(task, description=f"{stage} ({findings} new findings)", completed=done)
            if not console.is_terminal and logged != (logged := (stage, 10 * done // total)):
                console.print(f"{stage}: {done:,} of {total:,}, {findings} new findings")

        yield update


def print_summary(results: Results, suite: Suite, out: Path, index: Path) -> None:
    totals = results.totals()
    table = Table("verdict", box=None, pad_edge=False)
    for target in totals:
        table.add_column(Text(printable(target)), justify="right", overflow="fold")
    for verdict in VERDICTS:
        if verdict == "pass" or any(counts[verdict] for counts in totals.values()):
            table.add_row(verdict.replace("_", " "), *(f"{counts[verdict]:,}" for counts in totals.values()))
    Console().print(table)

    by_status = {s: [f for f in results.findings if f.status == s] for s in ("new", "known", "fixed")}
    for status in ("new", "fixed"):
        for finding in by_status[status][:_MOST_LISTED]:
            echo(f"{status}: {finding.target} {finding.key} (x{finding.occurrences})")
            if status == "new":
                echo(f"  {one_line(finding.message)}\n  {out / finding_folder(finding)}")
        if len(by_status[status]) > _MOST_LISTED:
            echo(f"... and {len(by_status[status]) - _MOST_LISTED} more {status} in the report")
    for problem in suite.problems[:_MOST_LISTED]:
        echo(f"The suite itself failed on {problem}", err=True)
    for target, counts in totals.items():
        if not counts["pass"] and any(counts.values()):
            echo(f"No case passed on {target}.")

    run, cases = suite.record, sum(coverage.cases for coverage in results.coverage.values())
    tally = ", ".join(f"{len(findings)} {status}" for status, findings in by_status.items())
    echo(
        f"{'Stopped after ' if run.interrupted else ''}{cases:,} cases in {run.seconds:.0f} s "
        f"({cases / max(run.seconds, 0.1):.0f} a second), seed {run.seed}. Findings: {tally}."
    )
    if suite.plan.update_baseline:
        echo(f"Baselines {'left as they were' if run.interrupted else 'updated'} in {suite.plan.baseline}")
    echo(f"Report: {index.resolve()}")


def one_line(message: str, width: int = 200) -> str:
    line = message.partition("\n")[0]
    return line if len(line) <= width else f"{line[: width // 3]} ... {line[-2 * width // 3 :]}"
