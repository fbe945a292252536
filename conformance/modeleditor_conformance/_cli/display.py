"""What a conformance run shows in the terminal."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from modeleditor.internal import printable
from modeleditor_reports.internal import (
    VERDICTS,
    Overview,
    finding_folder,
    plural,
    spread_over_targets,
    words,
)

from .._running.suite import ACCEPTED, Suite
from .terminal import echo

_MOST_LISTED = 20


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[..., None]]:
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

        def update(stage: str, done: int, total: int, findings: int | None = None) -> None:
            nonlocal logged
            news = "" if findings is None else f", {findings} new findings"
            if done == 0:
                bar.reset(task, total=total)
            bar.update(task, description=stage + news, completed=done)
            if not console.is_terminal and logged != (logged := (stage, 10 * done // total)):
                console.print(f"{stage}: {done:,} of {total:,}{news}")

        yield update


def print_summary(overview: Overview, suite: Suite, out: Path, index: Path) -> None:
    totals, everything = overview.totals, overview.everything
    table = Table("verdict", box=None, pad_edge=False)
    for target in totals:
        table.add_column(Text(printable(target)), justify="right", overflow="fold")
    for verdict in VERDICTS:
        if verdict == "pass" or everything.count(verdict):
            table.add_row(words(verdict), *(f"{total.count(verdict):,}" for total in totals.values()))
    table.add_row("judged in all", *(f"{total.judged:,}" for total in totals.values()))
    Console().print(table)

    accepted = [finding for finding in everything.having("known") if finding.note == ACCEPTED]
    for title, findings in (
        ("new", everything.having("new")),
        ("added", accepted),
        ("fixed", everything.having("fixed")),
    ):
        shown = spread_over_targets(findings, _MOST_LISTED)
        for finding in findings:
            if finding in shown or finding.verdict in ("crash", "timeout"):
                echo(f"{title}: {finding.target} {finding.key} (x{finding.occurrences})")
                if title != "fixed":
                    others = ", ".join(finding.labels[1:])
                    lines = (
                        finding.explanation,
                        finding.message,
                        "; ".join(finding.needs),
                        others and f"also in {others}",
                    )
                    for line in (*map(one_line, filter(None, lines)), out / finding_folder(finding)):
                        echo(f"  {line}")
        if len(findings) > _MOST_LISTED:
            echo(f"The report lists all {len(findings)} {title}.")

    run, cases = suite.record, sum(coverage.cases for coverage in overview.results.coverage.values())
    tally = ", ".join(f"{len(everything.having(status))} {status}" for status in ("new", "known", "fixed"))
    echo(
        f"{'Stopped after ' if run.interrupted else ''}{plural(cases, 'case')} in {run.seconds:.0f} s "
        f"({cases / max(run.seconds, 0.1):.0f} a second), seed {run.seed}. Findings: {tally}."
    )
    for target, baseline in suite.baselines.items():
        if suite.plan.update_baseline:
            echo(f"Baseline {'updated' if target in suite.updated else 'left as it was'}: {baseline.path}")
        elif not baseline.path.exists():
            echo(f"There is no {baseline.path}, so no regression of {target} can show.")
    if suite.redrawn and not suite.plan.update_baseline:
        echo(f"{suite.redrawn:,} recorded passes are of cases that are no longer drawn. Update the baseline.")
    for line in (overview.headline.text, *overview.cautions, *overview.remarks):
        echo(line)
    echo(f"Report: {index.resolve()}")


def one_line(message: str, width: int = 200) -> str:
    line = message.partition("\n")[0]
    return line if len(line) <= width else f"{line[: width // 3]} ... {line[-2 * width // 3 :]}"
