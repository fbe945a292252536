"""`modeleditor check`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options
from .terminal import echo, showing_steps

if TYPE_CHECKING:
    from modeleditor_reports import Check

_MOST_OUTPUTS = 10


@click.command("check")
@click.argument("model", type=options.FILE)
@options.targets(help="A target; repeatable. Default: cpu.")
@options.inputs()
@options.dims(help="Size a dimension.")
@click.option("--against", type=options.FILE, help="Another model, whose outputs must be the same.")
@options.tolerance(
    help="How much of its range an output may be off, as 0.01 or 1%. Default: 1%; with --against, "
    "what rounding explains."
)
@options.steps()
@options.input_seed()
@options.timeout(type=click.FloatRange(0, min_open=True), default=600, help="Seconds for each run.")
@click.option(
    "--memory",
    type=click.IntRange(1),
    default=256,
    show_default=True,
    help="MiB of intermediate values at a time.",
)
@options.out(default="check-report")
def command(model: Path, targets: tuple[str, ...], memory: int, out: Path, **same: Any) -> None:
    """Say whether the outputs of MODEL are right on each target, and which node is to blame.

    Exits with 0 if nothing is wrong, 1 if something is, and 2 if the check could not run.
    """
    from modeleditor_reports import render_report
    from modeleditor_reports.internal import Overview, finding_folder, prepare_folder

    from .._check.checking import check

    prepare_folder(out)
    with showing_steps() as progress:
        results = check(model, targets, memory=memory * 2**20, progress=progress, **same)
    results.runs[0].command = shlex.join(["modeleditor", *sys.argv[1:]])
    index = render_report(results, out)
    findings = {(finding.target, finding.key): finding for finding in results.findings}
    for report in results.checks:
        echo(_summary(report))
        if (finding := findings.get((report.target, report.finding))) and finding.script:
            echo(f"  reproducer: {out / finding_folder(finding)}")
    overview = Overview(results)
    for caution in overview.cautions:
        echo(caution)
    echo(f"Report: {index}")
    raise click.exceptions.Exit(overview.exit_status)


def _summary(report: Check) -> str:
    from modeleditor_reports.internal import answer, percent, words

    lines = [f"{words(report.verdict)}: {answer(report)}", *report.message.splitlines()]
    if report.against and len(report.outputs) > 1:
        worst = sorted(report.outputs, key=lambda output: -(output.error or 0))[:_MOST_OUTPUTS]
        lines += (f"{o.expected.name}: off by {percent(o.error)} of its range" for o in worst if o.error)
    if report.sets > 1:
        shown = f"; this is {report.shown_set or 'the first'}" * report.failed
        lines.append(f"{report.sets} sets of inputs were tried{shown}.")
    return "\n  ".join(lines)
