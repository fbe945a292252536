"""What was really judged, arranged for the coverage tables."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from .._results.format import Coverage, Results
from .overview import drill_down, natural

_MAX_COLUMNS = 14


@dataclass
class Drawn:
    """Judged cases of one label. A feature "rank:5" is filed in `groups`, and a plain one in `edges`."""

    cases: int
    groups: dict[str, dict[str, int]]
    edges: dict[str, int]
    never: dict[str, list[str]]
    """By group, what was judged on no target."""
    not_on: dict[str, list[str]]
    """By target, the types that were judged only on others."""


def drawn(results: Results, label: str) -> Drawn:
    coverage = results.coverage.get(label, Coverage())
    groups: dict[str, dict[str, int]] = defaultdict(Counter)
    types: dict[str, set[str]] = {target: set() for target in results.tallies.get(label, {})}
    possible = {group: list(values) for group, values in coverage.possible.items()}
    for (dtype, opset), cells in drill_down(results, label).items():
        possible.setdefault("type", []).append(dtype)
        # Targets share their cases, so the busiest one saw nearly all.
        if cases := max(cell.judged for cell in cells.values()):
            groups["type"][dtype] += cases
            groups["opset"][str(opset)] += cases
        for target in (target for target, cell in cells.items() if cell.judged):
            types[target].add(dtype)
    edges = {}
    for feature, count in sorted(coverage.features.items()):
        group, colon, value = feature.partition(":")
        if colon:
            groups[group][value] = count
        else:
            edges[feature] = count
    ordered = {
        group: {key: counts[key] for key in sorted(counts, key=natural)} for group, counts in groups.items()
    }
    never = {
        group: sorted({v for v in values if v and not _is_among(v, ordered.get(group, {}))}, key=natural)
        for group, values in possible.items()
    }
    judged = ordered.get("type", {})
    not_on = {
        target: missed for target, own in types.items() if (missed := [t for t in judged if t not in own])
    }
    return Drawn(sum(judged.values()), ordered, edges, never, not_on)


def _is_among(value: str, tested: Collection[str]) -> bool:
    if span := re.fullmatch(r"(\d{1,4})-(\d{1,4})", value):
        return any(str(number) in tested for number in range(int(span[1]), int(span[2]) + 1))
    return value in tested


def edge_columns(by_label: dict[str, Drawn]) -> list[str]:
    """The edge cases that most labels share."""
    shared = Counter(edge for entry in by_label.values() for edge in entry.edges)
    return [edge for edge, _ in shared.most_common(_MAX_COLUMNS)]
