"""Makes one finding of those that have one key, as in several shards, or one cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from .format import Finding, Sighting


def join_findings(findings: list[Finding]) -> list[Finding]:
    open_ones = [finding for finding in findings if finding.status != "fixed"]
    # A fault that still shows on any machine is not fixed.
    showing = {(finding.target, key) for finding in open_ones for key in finding.keys}
    fixed = [f for f in findings if showing.isdisjoint((f.target, key) for key in f.keys)]
    joined = [_joined(group) for kind in (open_ones, fixed) for group in _groups(kind, lambda f: f.keys)]
    # What is new must not vanish into a known finding.
    by_cause = _groups(joined, lambda f: [f"{f.status} {cause}" for cause in f.causes] or [f.key])
    by_hint = _groups(
        list(map(_joined, by_cause)), lambda f: [f"{f.status} {hint}" for hint in f.hints] or [f.key]
    )
    return sorted(map(_joined, by_hint), key=lambda finding: (finding.target, finding.key))


def _groups(findings: list[Finding], names: Callable[[Finding], list[str]]) -> Iterator[list[Finding]]:
    """Those of one target that share a name, directly or through others."""
    holders: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, finding in enumerate(findings):
        for key in names(finding):
            holders[finding.target, key].append(index)
    while holders:
        waiting, group = holders.popitem()[1], {}
        while waiting:
            if (index := waiting.pop()) not in group:
                finding = group[index] = findings[index]
                for key in names(finding):
                    waiting += holders.pop((finding.target, key), ())
        yield list(group.values())


def _joined(group: list[Finding]) -> Finding:
    if len(group) == 1:
        return group[0]
    best, *_ = group = sorted(group, key=_preference)
    sightings: dict[tuple[str, str], Sighting] = {}
    for finding in group:
        for seen in finding.sightings:
            total = sightings.setdefault((seen.key, seen.label), replace(seen, occurrences=0))
            total.occurrences += seen.occurrences
    del sightings[best.key, best.label]
    return replace(
        best,
        status="new" if any(finding.status == "new" for finding in group) else best.status,
        occurrences=sum(finding.occurrences for finding in group),
        explanation=next((finding.explanation for finding in group if finding.explanation), ""),
        causes=sorted({cause for finding in group for cause in finding.causes}),
        hints=[hint for hint in best.hints if all(hint in finding.hints for finding in group)],
        note=best.note or next((finding.note for finding in group if finding.note), ""),
        also=[sightings[identity] for identity in sorted(sightings)],
    )


def _preference(finding: Finding) -> tuple[object, ...]:
    """Lowest for the case to show. One that was never varied is not known to be ordinary."""
    is_varied = bool(finding.needs or finding.needless or finding.exotic)
    elements = sum(tensor.size for tensor in (*finding.inputs, *finding.graph.initializers))
    size = len(finding.graph.nodes), elements
    tie = finding.key, finding.label, finding.message, finding.script
    return not finding.files, not is_varied, bool(finding.exotic), size[0] > 1, finding.rank, size, tie
