"""The outputs for CI systems: JUnit XML, a Markdown job summary and a badge."""

from __future__ import annotations

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .._results.format import VERDICTS, Check, Finding
from .._summary.answers import answer
from .._summary.changes import Changes
from .._summary.findings import conditions, gist
from .._summary.history import History
from .._summary.overview import Cell, Overview
from .._summary.paths import finding_folder
from .._summary.wording import plural, some, words
from .markdown import escaped, table

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MAX_LISTED = 30
_BADGE_COLOURS = {"bad": "#b42318", "warn": "#8a5a00", "good": "#17753c"}


def _xml(root: Element) -> str:
    indent(root)
    return _NOT_IN_XML.sub("\ufffd", tostring(root, encoding="unicode")) + "\n"


def junit(overview: Overview) -> str:
    """A suite for each target, with a test for each label and check. Known findings do not fail."""
    root = Element("testsuites", name="modeleditor")
    for target, total in overview.totals.items():
        suite = SubElement(root, "testsuite", name=target)
        for row in overview.rows:
            cell = row.cells[target]
            if cell.cases or cell.findings:
                _add_cell(SubElement(suite, "testcase", classname=target, name=row.label), cell, total)
        for check in overview.results.checks:
            if check.target == target:
                _add_check(SubElement(suite, "testcase", classname=target, name=check.model), check, total)
    if overview.cautions:
        suite = SubElement(root, "testsuite", name="run")
        test = SubElement(suite, "testcase", classname="run", name="complete")
        SubElement(test, "error", message=" ".join(overview.cautions))
    for group in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _xml(root)


def _add_cell(test: Element, cell: Cell, total: Cell) -> None:
    if new := cell.having("new"):
        failure = SubElement(test, "failure", type=new[0].verdict, message=gist(new[0]))
        failure.text = "\n\n".join(map(_account, new))
    elif cell.failed and not total.having("new", "known"):
        SubElement(test, "error", message=cell.description)
    elif cell.having("known"):
        SubElement(test, "skipped", message=plural(len(cell.having("known")), "known finding"))
    elif cell.failed:
        SubElement(test, "skipped", message="its failures are filed under another operator's finding")
    elif not cell.passed:
        SubElement(test, "skipped", message=cell.description)
    SubElement(test, "system-out").text = cell.description


def _account(finding: Finding) -> str:
    lines = [
        finding.explanation,
        f"{finding.verdict}: {finding.message}",
        *_conditions(finding),
        f"One cause in: {', '.join(finding.labels)}" * (len(finding.labels) > 1),
        f"Reproducer: {finding_folder(finding)}",
    ]
    return "\n".join(filter(None, lines))


def _add_check(test: Element, check: Check, total: Cell) -> None:
    if any(finding.key == check.finding for finding in total.having("known")):
        SubElement(test, "skipped", message="known finding")
    elif check.failed:
        SubElement(test, "failure", type=check.verdict, message=answer(check)).text = check.message
    elif check.verdict != "pass":
        SubElement(test, "skipped", message=f"{words(check.verdict)}: {check.message}")


def _listing(header: Sequence[str], rows: Sequence[Sequence[object]], numeric: bool = False) -> str:
    more = f"\n\nThe report lists {len(rows) - _MAX_LISTED:,} more." if len(rows) > _MAX_LISTED else ""
    return table(header, rows[:_MAX_LISTED], numeric) + more


def _conditions(finding: Finding) -> list[str]:
    return [f"{heading}: {'; '.join(entries)}." for heading, entries in conditions(finding).items()]


def _findings_section(title: str, findings: list[Finding]) -> list[str]:
    rows = [[f.target, some(f.labels), words(f.verdict), gist(f), " ".join(_conditions(f))] for f in findings]
    header = ["Target", "Operator", "Verdict", "What happens", "When"]
    if not any(row[-1] for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    return [f"### {title}", _listing(header, rows)] if rows else []


def _changes_section(changes: Changes) -> list[str]:
    rows = [
        [c.kind, c.target, c.label, c.dtype, c.before.description, c.after.description]
        for c in changes.entries
    ]
    blocks = ["### Changes", *map(escaped, [changes.text, *changes.remarks])]
    return blocks + [_listing(["Change", "Target", "Operator", "Type", "Before", "Now"], rows)] * bool(rows)


def markdown(overview: Overview, history: History, changes: Changes | None) -> str:
    everything = overview.everything
    blocks = [
        f"## {escaped(overview.headline.text)}",
        *(f"> {escaped(caution)}" for caution in overview.cautions),
        *map(escaped, overview.remarks),
    ]
    if everything.cases:
        verdicts = [verdict for verdict in VERDICTS if verdict == "pass" or everything.count(verdict)]
        rows = [
            [target, *(f"{count:,}" for count in (total.cases, total.judged, *map(total.count, verdicts)))]
            + [len(total.having(status)) for status in ("new", "known", "fixed")]
            for target, total in overview.totals.items()
        ]
        header = [
            "Target",
            "Cases",
            "Judged",
            *(words(v).capitalize() for v in verdicts),
            "New",
            "Known",
            "Fixed",
        ]
        blocks.append(_listing(header, rows, numeric=True))
    if checks := overview.results.checks:
        rows = [[c.model, c.target, words(c.verdict), answer(c)] for c in checks]
        blocks.append(_listing(["Model", "Target", "Verdict", "Answer"], rows))
    blocks += _changes_section(changes) if changes else []
    blocks += _findings_section("New findings", everything.having("new"))
    blocks += _findings_section("Fixed: remove from the baseline", everything.having("fixed"))
    if history.previous:
        blocks.append(
            f"Since the run of {history.previous.started:%Y-%m-%d}: "
            f"{plural(len(history.appeared), 'finding')} appeared, {len(history.gone):,} not seen again."
        )
    if history.current.seeds:
        blocks.append(f"Seed: {', '.join(map(str, history.current.seeds))}")
    return "\n\n".join(blocks) + "\n"


def badge(overview: Overview) -> str:
    new, known = (len(overview.everything.having(status)) for status in ("new", "known"))
    tone = overview.headline.tone
    status = {
        "bad": plural(new, "new finding") if new else "failing",
        "warn": "incomplete",
        "good": plural(known, "known finding") if known else "passing",
    }[tone]
    root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "height": "20", "role": "img"})
    SubElement(root, "title").text = f"conformance: {status}"
    left = 0
    for text, colour in (("conformance", "#454c57"), (status, _BADGE_COLOURS[tone])):
        length = round(len(text) * 6.3)
        SubElement(root, "rect", x=str(left), width=str(length + 14), height="20", fill=colour)
        label = SubElement(root, "text", x=str(left + 7), y="14", fill="#fff", textLength=str(length))
        label.text = text
        left += length + 14
    root.attrib.update(
        {"width": str(left), "font-family": "Verdana,DejaVu Sans,sans-serif", "font-size": "11"}
    )
    return _xml(root)
