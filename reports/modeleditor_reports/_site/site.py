"""Renders results as a static site."""

from __future__ import annotations

import io
import os
import shlex
import zipfile
from collections.abc import Iterable, Iterator
from datetime import UTC
from importlib.resources import files
from pathlib import Path, PurePosixPath

import jinja2

from .._results.format import FAILURES, VERDICTS, Results
from .._results.storage import RESULTS_FORMAT, encode
from .._summary.answers import answer
from .._summary.changes import KINDS, Changes
from .._summary.coverage import drawn, edge_columns
from .._summary.findings import conditions, gist, is_broken_claim, other_opset, specifications
from .._summary.history import History
from .._summary.overview import Overview, by_type, drill_down, spread_over_targets, states_by_type
from .._summary.paths import check_page, finding_folder, operator_page, reproducer_files
from .._summary.wording import clipped, file_name, first_line, percent, plural, some, words
from . import display, exports
from .bug_report import BUG_REPORT_NAME, bug_report
from .drawing import draw
from .folder import replace_report
from .ranges import range_plot


def render_report(
    results: Results,
    out: str | os.PathLike[str],
    *,
    history: Iterable[Results | str | os.PathLike[str]] = (),
    against: Results | None = None,
) -> Path:
    """Write the site, `results.json` and the CI outputs into `out`, and return the path of `index.html`.

    `history` gives earlier runs for the trends: results, results files, report folders or `history.json`
    files, which need not exist yet. `against` is an earlier run to compare this one with. Pages left by an
    earlier report in `out` are removed, and other files are left alone: one that stands in the way is a
    `ResultsError`.
    """
    folder = Path(out)
    overview = Overview(results)
    past = History(overview, history)
    changes = Changes(overview, against) if against else None
    pages = (
        (name, content.encode(errors="replace") if isinstance(content, str) else content)
        for name, content in _contents(overview, past, changes)
    )
    replace_report(folder, encode(results, RESULTS_FORMAT), pages)
    return folder / "index.html"


def _contents(
    overview: Overview, history: History, changes: Changes | None
) -> Iterator[tuple[str, str | bytes]]:
    results = overview.results
    environment = _environment(overview, history, changes)

    def page(name: str, template: str, **context: object) -> tuple[str, str]:
        root = "../" * name.count("/")
        return name, environment.get_template(template).render(context, root=root, template=template)

    for asset in ("report.css", "report.js"):
        yield asset, (files(__package__) / "static" / asset).read_bytes()
    coverage = {row.label: drawn(results, row.label) for row in overview.rows if row.tried}
    for row in overview.rows:
        if row.tried:
            table = drill_down(results, row.label)
            yield page(
                operator_page(row.label), "operator.html", row=row, table=table, drawn=coverage[row.label]
            )
    for finding in overview.findings:
        folder = finding_folder(finding)
        reproducer = reproducer_files(finding)
        report = "" if finding.status == "fixed" else bug_report(finding, results)
        contents = reproducer | ({BUG_REPORT_NAME: report.encode(errors="replace")} if report else {})
        for name, content in contents.items():
            yield f"{folder}/{name}", content
        if reproducer:
            yield f"{folder}/reproducer.zip", _archive(PurePosixPath(folder).name, contents)
        yield page(
            f"{folder}/index.html",
            "finding.html",
            finding=finding,
            folder=folder,
            files=reproducer,
            bug_report=report,
            operator_pages=coverage.keys(),
        )
    by_identity = {(finding.target, finding.key): finding for finding in overview.findings}
    for index, check in enumerate(results.checks):
        cause = by_identity.get((check.target, check.finding))
        yield page(check_page(index), "check.html", check=check, finding=cause)
    if changes:
        yield page("changes.html", "changes.html")
    if overview.rows:
        typed = by_type(overview)
        yield page("compare.html", "compare.html", rows=typed, states=states_by_type(typed))
        yield page("accuracy.html", "accuracy.html")
        yield page("coverage.html", "coverage.html", coverage=coverage, columns=edge_columns(coverage))
    if len(history.runs) > 1:
        yield page("trends.html", "trends.html")
    yield page("findings.html", "findings.html")
    yield "history.json", history.encoded()
    yield "junit.xml", exports.junit(overview)
    yield "summary.md", exports.markdown(overview, history, changes)
    yield "badge.svg", exports.badge(overview)
    yield page("index.html", "index.html")


def _environment(overview: Overview, history: History, changes: Changes | None) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        answer=answer,
        clipped=clipped,
        conditions=conditions,
        draw=draw,
        gist=gist,
        is_broken_claim=is_broken_claim,
        other_opset=other_opset,
        some=some,
        specifications=specifications,
        percent=percent,
        range_plot=range_plot,
        count="{:,}".format,
        date=lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        duration=display.duration,
        file_name=file_name,
        first_line=first_line,
        spread_over_targets=spread_over_targets,
        log_position=display.log_position,
        number=display.number,
        placement_runs=display.placement_runs,
        plural=plural,
        position=display.position,
        share=display.share,
        shell=shlex.quote,
        tensor_rows=display.tensor_rows,
        tensor_type=display.tensor_type,
        with_short_names=display.with_short_names,
        words=words,
        zip=zip,
        check_page=check_page,
        finding_folder=finding_folder,
        operator_page=operator_page,
    )
    environment.globals.update(
        overview=overview,
        results=overview.results,
        history=history,
        changes=changes,
        KINDS=KINDS,
        BUG_REPORT_NAME=BUG_REPORT_NAME,
        appeared={(finding.target, finding.key) for finding in history.appeared},
        VERDICTS=VERDICTS,
        FAILURES=FAILURES,
        BIN_NAMES=display.BIN_NAMES,
        LAST_PASSING_BIN=display.LAST_PASSING_BIN,
    )
    return environment


def _archive(folder: str, contents: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(f"{folder}/{name}")  # Undated, so that equal results give equal bytes.
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()
