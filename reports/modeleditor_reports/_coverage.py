"""What was really drawn, arranged for the coverage tables."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from ._format import Coverage, Results
from ._overview import drill_down, natural

_MAX_COLUMNS = 14


@dataclass
class Drawn:
    """Case counts of one label. A feature "rank:5" is filed in `groups`, and a plain one in `edges`."""

    cases: int
    groups: dict[str, dict[str, int]]
    edges: dict[str, int]


def drawn(results: Results, label: str) -> Drawn:
    coverage = results.coverage.get(label, Coverage())
    groups: dict[str, dict[str, int]] = defaultdict(Counter)
    total = 0
    for (dtype, opset), cells in drill_down(results, label).items():
        # Targets share their cases, so the busiest one saw them all.
        cases = max(cell.cases for cell in cells.values())
        total += cases
        groups["type"][dtype] += cases
        groups["opset"][str(opset)] += cases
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
    return Drawn(coverage.cases or total, ordered, edges)


def edge_columns(by_label: dict[str, Drawn]) -> list[str]:
    """The edge cases that most labels share."""
    shared = Counter(edge for entry in by_label.values() for edge in entry.edges)
    return [edge for edge, _ in shared.most_common(_MAX_COLUMNS)]
