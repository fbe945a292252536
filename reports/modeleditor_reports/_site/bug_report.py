"""A finding as an issue for the target's maintainers, who have not seen the report."""

from __future__ import annotations

from collections.abc import Iterator

from .._results.format import Finding, Results
from .._results.previews import Comparison
from .._summary.findings import conditions, is_broken_claim, specifications
from .._summary.wording import clipped, first_line, plural, some, words
from .display import position, tensor_type
from .markdown import bullets, escaped, fenced, table

BUG_REPORT_NAME = "bug-report.md"
_MOST_ELEMENTS, _MOST_SIGHTINGS, _MOST_MESSAGE = 8, 20, 4000
# A GitHub issue holds 65,536 characters.
_MOST_SCRIPT = 40_000
_OUTCOMES = {
    "wrong": "gives a wrong result",
    "error": "raises an error",
    "crash": "crashes",
    "timeout": "hangs",
    "unsupported": "is declined",
    "fell_back": "falls back",
}


def bug_report(finding: Finding, results: Results) -> str:
    return "\n\n".join(_blocks(finding, results)) + "\n"


def _blocks(finding: Finding, results: Results) -> Iterator[str]:
    subject = f"{finding.label} ({finding.dtype})" if finding.dtype else finding.label
    outcome = _OUTCOMES.get(finding.verdict, f"is {words(finding.verdict)}")
    why = f": {first_line(finding.explanation)}" if finding.explanation else ""
    yield f"# {escaped(f'{subject} {outcome} on {finding.target}{why}')}"

    yield "## Expected and actual"
    if is_broken_claim(finding):
        yield "The target is expected to support this model, and to run it itself."
    elif finding.verdict != "wrong":
        yield "The model should run."
    if finding.message:
        yield fenced(clipped(finding.message, _MOST_MESSAGE))
    for output in finding.outputs:
        yield from _output(output)
    if others := [f"{t}: {words(v)}" for t, v in finding.agreement.items() if t != finding.target]:
        yield escaped(f"The same case on other targets: {'; '.join(others)}.")
    if links := specifications(finding):
        yield f"Specification: {', '.join(f'[{escaped(name)}]({url})' for name, url in links.items())}"

    for heading, entries in conditions(finding).items():
        yield f"## {heading}\n\n{bullets(entries)}"
    if finding.also:
        yield "## The same cause also shows in"
        rows = [[s.label, s.dtype, words(s.verdict), first_line(s.message)] for s in finding.also]
        yield table(["Operator", "Type", "Verdict", "Message"], rows[:_MOST_SIGHTINGS])
        if rest := finding.also[_MOST_SIGHTINGS:]:
            yield escaped(f"And {len(rest):,} more, in {some(list(dict.fromkeys(s.label for s in rest)))}.")

    facts = [("target", finding.target), *results.targets.get(finding.target, {}).items()]
    facts += finding.environment.items() or (fact for run in results.runs for fact in run.facts.items())
    yield f"## Versions\n\n{bullets([f'{name}: {value}' for name, value in dict.fromkeys(facts)])}"
    yield from _steps(finding)


def _output(output: Comparison) -> Iterator[str]:
    expected, actual = output.expected, output.actual
    if actual is None:
        yield escaped(f"{expected.name} should be {tensor_type(expected)}.")
    elif (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        yield escaped(f"{expected.name} should be {tensor_type(expected)}, and is {tensor_type(actual)}.")
    elif output.offending:
        count = f"{output.offending_count:,} of {plural(expected.size, 'element')} wrong"
        yield escaped(f"{expected.name} is {tensor_type(expected)}, with {count}:")
        columns = {"Expected": expected.values, "Actual": actual.values}
        columns |= {"Error": output.errors, "Allowed": output.bounds} if output.bounds else {}
        rows = [
            [position(index, expected), *(column.get(index, "") for column in columns.values())]
            for index in output.offending[:_MOST_ELEMENTS]
        ]
        yield table(["Element", *columns], rows, numeric=True)


def _steps(finding: Finding) -> Iterator[str]:
    if not (finding.script or finding.files or finding.variation):
        return
    yield "## To reproduce"
    if finding.variation:
        yield bullets([f"{name}: {value}" for name, value in finding.variation.items()])
    if len(finding.script) > _MOST_SCRIPT:
        yield "Run `reproduce.py` from the attached `reproducer.zip`."
    elif finding.script:
        if needed := [name for name in finding.files if name in finding.script]:
            yield escaped(f"The script reads {some(needed)}, from the attached reproducer.zip.")
        yield fenced(finding.script, "python")
    elif finding.files:
        yield "The case is in the attached `reproducer.zip`."
