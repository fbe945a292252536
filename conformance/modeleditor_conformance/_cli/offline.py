"""`modeleditor export` and `modeleditor judge`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import click

from . import options
from .terminal import echo


@click.command("export")
@options.drawing
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="A new folder.")
def export(out: Path, seed: int | None, **given: Any) -> None:
    """Write generated cases in the layout of ONNX's backend tests, for a runner on any device.

    For each test_* folder, the runner writes actual_N.pb beside test_data_set_0/output_N.pb, or else leaves
    its reason in unsupported.txt, error.txt, crash.txt or timeout.txt. Then run `modeleditor judge`.
    """
    from modeleditor_reports.internal import plural

    from .._running.exporting import export_cases
    from .._running.plan import Plan
    from .display import showing_progress

    plan = Plan(targets=(), seed=seed or 0, **given)
    with showing_progress() as progress:
        count = export_cases(plan, plan.claims_of(None), out, functools.partial(progress, "Exporting"))
    echo(f"{plural(count, 'case')} in {out}, seed {plan.seed}.")


@click.command("judge")
@click.argument("export", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--name", default="offline", show_default=True, help="The target's, in the report and the baseline."
)
@options.baselines
@options.workers()
@options.out(default="conformance-report")
def judge(export: Path, name: str, workers: int | None, out: Path, **given: Any) -> None:
    """Judge the answers that a runner has left in DIR, an export, and write a report."""
    from .._cases.exports import read_export
    from .._errors import ConformanceError
    from .._running.plan import Plan
    from .conformance import run_plan

    stored = read_export(export.resolve())
    if not any(map(stored.was_run, stored.cases.values())):
        raise ConformanceError(f"no case in {export} has an answer, such as test_data_set_0/actual_0.pb")
    same: dict[str, Any] = {
        "seed": stored.seed,
        "profile": stored.profile,
        "gateways": options.gateways(workers),
    }
    run_plan(Plan(targets=(name,), export=stored.path, **same | given), out)
