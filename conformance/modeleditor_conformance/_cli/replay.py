"""`modeleditor replay`."""

from __future__ import annotations

from pathlib import Path

import click

from . import options
from .terminal import echo


@click.command("replay")
@click.argument("case", type=click.Path(exists=True, path_type=Path))
@options.targets(help="Repeatable. Default: the one that failed.")
@options.timeout(help="In seconds.")
def command(case: Path, targets: tuple[str, ...], timeout: float) -> None:
    """Run CASE again: a finding's folder in a report, or its case.json.

    Exits with 1 if it still fails, and with 0 if it no longer does.
    """
    from modeleditor_reports.internal import DECLINED

    from .._errors import ConformanceError
    from .._findings.examining import OracleFailure, Subject, examine
    from .._findings.findings import read_case
    from .._targets import open_target
    from .._targets.catalogue import names_code

    recorded, verdict, trial, claims = read_case(case)
    if not targets and names_code(recorded):
        raise ConformanceError(
            f"the case names the target {recorded!r}, which runs code that the case chooses. "
            "If you trust that, repeat it with --target"
        )
    subject, failed = Subject(trial), False
    for name in targets or (recorded,):
        with open_target(name, timeout=timeout) as target:
            target.claims = claims
            try:
                result = examine(target, subject)
            except OracleFailure as error:
                raise ConformanceError(f"{case} has no valid result: {error}") from None
        failed |= result.failed or (verdict in DECLINED and result.verdict in DECLINED)
        echo(f"{target.name}: {result.verdict.replace('_', ' ')}")
        for line in result.message.splitlines():
            echo(f"  {line}")
    raise click.exceptions.Exit(int(failed))
