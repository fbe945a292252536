"""`modeleditor conformance`."""

from __future__ import annotations

import re
import secrets
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options

if TYPE_CHECKING:
    from .._running.plan import Plan

DEFAULT_TARGETS = ("cpu", "webgpu")
_DEEP_SECONDS = 3600.0


def _parse_shard(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


def _parse_duration(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smh]?)\s*", text)
    if not match or not float(match[1]):
        raise click.BadParameter(f"{text!r} is not a time such as 90s, 20m or 1.5h")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


@click.command("conformance")
@options.targets(help="Repeatable. Default: cpu and webgpu.")
@options.drawing
@click.option("--list", "list_only", is_flag=True, help="Print the labels that --op selects, and stop.")
@click.option("--budget", callback=_parse_duration, metavar="TIME", help="Such as 20m. Default for deep: 1h.")
@options.workers()
@click.option(
    "--tx", "remotes", multiple=True, metavar="SPEC", help="A remote worker, such as ssh=HOST. Repeatable."
)
@click.option(
    "--shard", callback=_parse_shard, default="1/1", metavar="I/N", help="Do one of N parts of the run."
)
@options.baselines
@click.option("--fail-fast", "stop_at_first", is_flag=True, help="Stop searching at the first new finding.")
@options.timeout(help="Seconds for a case.")
@options.out(default="conformance-report")
def command(out: Path, list_only: bool, **given: Any) -> None:
    """Test targets with generated models, shrink what fails, and write a report.

    A target is cpu, webgpu, webnn, reference, ort-cpu, ort-webgpu, web-wasm, web-webgpu, web-webnn, openvino,
    tract, opencv, ort:PROVIDER, runtime:PROVIDER, backend:MODULE, command:PROGRAM, a plugin's name or
    MODULE:CALLABLE. Options follow in brackets: 'webgpu[core_only=1]'.
    """
    from .._running.plan import select_labels

    plan = _plan(**given)
    if list_only:
        click.echo("\n".join(select_labels(plan.patterns)))
    else:
        run_plan(plan, out, [] if given["seed"] is not None else ["--seed", str(plan.seed)])


def run_plan(plan: Plan, out: Path, implied: Sequence[str] = ()) -> None:
    """`implied` are the arguments that the command needs besides its own, to do the same again."""
    from modeleditor_reports import render_report
    from modeleditor_reports.internal import Overview, join_findings, prepare_folder

    from .._errors import ConformanceError
    from .._running.suite import Suite
    from .display import print_summary, showing_progress
    from .signals import handling_stops

    if plan.update_baseline and plan.baseline is None:
        raise click.UsageError("--update-baseline needs --baseline DIR")
    failure = None
    with showing_progress() as progress:
        suite = Suite(plan, progress)
        suite.record.command = shlex.join(["modeleditor", *sys.argv[1:], *implied])
        prepare_folder(out)
        try:
            suite.run()
        except ConformanceError as error:
            failure = error
            suite.record.problems.append(str(error))
    with handling_stops(signal.SIG_IGN):
        results = suite.results()
        if failure and not results.coverage:
            raise failure
        try:
            if plan.update_baseline and not suite.record.interrupted:
                suite.update_baselines(results)
        except OSError as error:
            suite.record.problems.append(f"the baseline could not be written: {error}")
        results.findings = join_findings(results.findings)
        index = render_report(results, out)
    overview = Overview(results)
    print_summary(overview, suite, out, index)
    raise click.exceptions.Exit(overview.exit_status)


def _plan(
    *,
    targets: tuple[str, ...],
    seed: int | None,
    budget: float | None,
    workers: int | None,
    remotes: tuple[str, ...],
    **same: Any,
) -> Plan:
    from .._running.plan import Plan

    deep = same["profile"] == "deep"
    return Plan(
        targets=targets or DEFAULT_TARGETS,
        seed=seed if seed is not None else secrets.randbelow(10**9) if deep else 0,
        seconds=budget or (_DEEP_SECONDS if deep and same["cases"] is None else None),
        gateways=options.gateways(workers, remotes),
        **same,
    )
