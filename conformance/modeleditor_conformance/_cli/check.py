"""`modeleditor check`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options
from .terminal import echo

if TYPE_CHECKING:
    from modeleditor_reports import Check


@click.command("check")
@click.argument("model", type=options.FILE)
@options.targets(help="A target; repeatable. Default: cpu.")
@options.inputs()
@options.dims(help="Size a dimension.")
@click.option("--against", type=options.FILE, help="Another model, whose outputs must be the same.")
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
    """Find the first node of MODEL that a target gets wrong.

    Exits with 0 if nothing is wrong, 1 if something is, and 2 if the check could not run.
    """
    from rich.console import Console
    from rich.text import Text

    from modeleditor.internal import printable
    from modeleditor_reports import render_report
    from modeleditor_reports.internal import Overview, finding_folder, prepare_folder

    from .._check.checking import check

    prepare_folder(out)
    with Console(stderr=True).status("loading") as status:
        results = check(
            model,
            targets,
            memory=memory * 2**20,
            progress=lambda step: status.update(Text(printable(step))),
            **same,
        )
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
    subject = f"against {report.against}" if report.against else report.target
    verdict = report.verdict.replace("_", " ")
    if report.first_wrong is not None:
        node = report.nodes[report.first_wrong]
        place = f"{report.first_wrong + 1} of {len(report.nodes)}"
        line = f"{verdict} at {node.op_type} node {node.name!r} ({place})"
    else:
        passed = sum(node.verdict == "pass" for node in report.nodes)
        line = f"{verdict}; {passed} of {len(report.nodes)} nodes are within their bounds"
    return f"{subject}: {line}" + (f"\n  {report.message}" if report.message else "")
