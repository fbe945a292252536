"""The sentence with which a checked model's page, and the console, open."""

from __future__ import annotations

from .._results.format import Check
from .wording import clipped, file_name, percent, words

_REFUSALS = {
    "error": "raises an error",
    "crash": "crashes",
    "timeout": "hangs",
    "unsupported": "declines the model",
}


def answer(check: Check) -> str:
    node = None
    if check.first_wrong is not None and check.first_wrong < len(check.nodes):
        culprit = check.nodes[check.first_wrong]
        node = f"{culprit.op_type} node {clipped(culprit.name)!r}"
    at = f" at {node}" if node else ""
    if check.verdict in _REFUSALS:
        return f"{check.target} {_REFUSALS[check.verdict]}{at}."
    if check.verdict == "imprecise":
        subject = _differ(check) if check.against else f"The outputs are wrong on {check.target}"
        return f"{subject}, because the model cannot work in its own types: {check.cause}{at}."
    if check.verdict not in ("pass", "fell_back", "wrong"):
        return f"The outputs cannot be judged: they are {words(check.verdict)}."
    return _against(check, node) if check.against else _on_target(check, node)


def _differ(check: Check) -> str:
    by = f" by {percent(check.error)} of their range" if check.error else ""
    return f"The outputs differ from those of {file_name(check.against)}{by}"


def _within(check: Check) -> str:
    return f", to within {percent(check.error)} of their range" if check.error else ""


def _against(check: Check, node: str | None) -> str:
    if check.verdict == "wrong":
        added = [each.added or 0 for each in check.nodes]
        if node and added[check.first_wrong or 0] == max(added) > 0:
            return f"{_differ(check)}, and {node} adds most to that."
        return _differ(check) + (f", because of the edit at {node}." if node else ".")
    return f"The outputs are those of {file_name(check.against)}{_within(check)}."


def _on_target(check: Check, node: str | None) -> str:
    if check.verdict == "wrong":
        fault = f"computes {node or 'the model'} wrongly"
        if check.is_ruined:
            return f"The outputs are wrong on {check.target}, because it {fault}."
        spared = ", though on these inputs the outputs hardly show it" * (check.is_ruined is False)
        return f"{check.target} {fault}{spared}."
    fallen = ", but part of the model ran elsewhere" * (check.verdict == "fell_back")
    if check.is_ruined is None:
        return f"No node is wrong on {check.target}{fallen}."
    return f"The outputs are right on {check.target}{_within(check)}{fallen}."
