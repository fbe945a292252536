"""What every output says of a finding beyond its fields."""

from __future__ import annotations

import re

from .._results.format import FAILURES, Finding, Results
from .wording import first_line, some

_CONTRIB = "https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md"


def gist(finding: Finding) -> str:
    return first_line(finding.explanation or finding.message)


def conditions(finding: Finding) -> dict[str, list[str]]:
    """What varying the case showed, by heading."""
    found = {
        "Needs": finding.needs,
        "Does not need": finding.needless,
        "Rare": [finding.exotic] if finding.exotic else [],
    }
    return {heading: entries for heading, entries in found.items() if entries}


def is_broken_claim(finding: Finding) -> bool:
    return finding.verdict in ("unsupported", "fell_back")


def other_opset(finding: Finding, results: Results) -> str:
    """A sentence, if the matrix shows no such failure at the finding's own opset."""
    verdicts = {finding.verdict} if is_broken_claim(finding) else set(FAILURES)
    failing = {
        dtype: {opset for opset, tally in by_opset.items() if verdicts & tally.verdicts.keys()}
        for dtype, by_opset in results.tallies.get(finding.label, {}).get(finding.target, {}).items()
    }
    opsets = failing.get(finding.dtype) or set().union(*failing.values())
    if finding.status == "fixed" or not finding.opset or not opsets or finding.opset in opsets:
        return ""
    drawn = f"opset{'s' * (len(opsets) > 1)} {some([str(opset) for opset in sorted(opsets)], 12)}"
    return f"This case was shrunk to opset {finding.opset}. The matrix counts cases as drawn, at {drawn}."


def specifications(finding: Finding) -> dict[str, str]:
    """The addresses of its operators' specifications, by a title such as "Conv-11"."""
    graph = finding.graph
    operators = [node.op_type for part in (graph, *graph.subgraphs.values()) for node in part.nodes]
    links = {}
    for operator in dict.fromkeys(operators or [finding.label]):
        domain, _, name = operator.rpartition(".")
        if not re.fullmatch(r"[A-Za-z0-9_]+", name) or not domain.isascii():
            continue
        if domain == "com.microsoft":
            links[operator] = f"{_CONTRIB}#{operator}"
            continue
        opset, domain = graph.opsets.get(domain, finding.opset), "" if domain == "ai.onnx" else domain
        if version := _version(name, domain, opset):
            page = f"onnx_{domain.replace('.', '')}_{name}.html"
            anchor = f"l-onnx-op{domain.replace('.', '-')}-{name.lower()}-{version}"
            links[f"{operator}-{version}"] = f"https://onnx.ai/onnx/operators/{page}#{anchor}"
    return links


def _version(name: str, domain: str, opset: int) -> int:
    """The operator's version in that opset, or 0 if ONNX has none."""
    from onnx import defs

    is_defined = 0 < opset < 2**31 and defs.has(name, opset, domain)
    return defs.get_schema(name, opset, domain).since_version if is_defined else 0
