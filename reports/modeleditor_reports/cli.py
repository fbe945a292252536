"""The `report` command."""

from __future__ import annotations

from pathlib import Path

import click

from ._results.merging import merge_results
from ._results.storage import read_results
from ._site.site import render_report
from ._summary.changes import Changes
from ._summary.history import history_file
from ._summary.overview import Overview


def _printable(text: str) -> str:
    """Results come from anywhere, and must not reach the terminal as control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@click.command()
@click.argument("results", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder to write."
)
@click.option(
    "--history",
    multiple=True,
    type=click.Path(path_type=Path),
    help="An earlier report folder, results.json or history.json, for trends, if it exists. Repeatable.",
)
@click.option(
    "--against",
    multiple=True,
    type=click.Path(path_type=Path),
    help="An earlier run, to list what changed by operator and type. Repeat it for its shards.",
)
def report(
    results: tuple[Path, ...], out: Path, history: tuple[Path, ...], against: tuple[Path, ...]
) -> None:
    """Merge RESULTS (files or report folders, such as one run's shards) into one report.

    After writing the report, exits with 1 if they hold new findings, or else with 2 if they are incomplete.
    """
    merged = merge_results(map(read_results, results))
    earlier = merge_results(map(read_results, against)) if against else None
    absent = [path for path in history if history_file(path) is None]
    index = render_report(merged, out, history=history, against=earlier)
    overview = Overview(merged)
    lines = [overview.headline.text, *overview.cautions, *overview.remarks]
    lines += [f"There is no history at {path} yet." for path in absent]
    if earlier:
        changes = Changes(overview, earlier)
        lines += [changes.text, *changes.remarks]
    for line in (*lines, f"Report: {index.resolve()}"):
        click.echo(_printable(line))
    raise SystemExit(overview.exit_status)
