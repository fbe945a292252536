"""What a run is asked to do, and the batches of cases that this comes to."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import ConformanceError
from .._generators import labels
from .jobs import Search

BATCH = 100
GRAPH_LABEL = "graph"
# Random graphs are one label, but stand for every combination of operators.
GRAPH_WEIGHT = 20


@dataclass(frozen=True)
class Profile:
    cases: int
    """For each label, and in "deep" for each round."""
    large: int
    """How many of a label's cases may pass a device limit. Each takes as long as hundreds of others."""
    effort: int
    """Runs that may go into shrinking one finding."""


PROFILES = {"quick": Profile(20, 0, 150), "ci": Profile(200, 2, 400), "deep": Profile(200, 2, 1000)}


@dataclass(frozen=True, kw_only=True)
class Plan:
    targets: tuple[str, ...]
    patterns: tuple[str, ...] = ()
    seed: int = 0
    profile: str = "quick"
    cases: int | None = None
    """The total over all labels, in place of the profile's."""
    seconds: float | None = None
    shard: tuple[int, int] = (1, 1)
    gateways: tuple[str, ...] = ()
    """execnet specifications of the workers. With none, the work is done in this process."""
    timeout: float = 30.0
    baseline: Path | None = None
    update_baseline: bool = False
    stop_at_first: bool = False


def select_labels(patterns: Sequence[str]) -> list[str]:
    """The labels that match any pattern, whatever its case. An operator's domain may be left out."""
    known = labels()
    selected: set[str] = set()
    for pattern in patterns:
        matches = [label for label in known if fnmatch.fnmatchcase(label.lower(), pattern.lower())]
        matches = matches or [label for label in known if label.lower().endswith(f".{pattern.lower()}")]
        if not matches:
            similar = difflib.get_close_matches(pattern, known)
            hint = f"Did you mean {' or '.join(similar)}?" if similar else "--list shows them all."
            raise ConformanceError(f"no operator or pattern matches {pattern!r}. {hint}")
        selected.update(matches)
    return sorted(selected) if patterns else known


def case_counts(plan: Plan, selected: Sequence[str]) -> dict[str, int]:
    weights = {label: GRAPH_WEIGHT if label == GRAPH_LABEL else 1 for label in selected}
    total = sum(weights.values())
    cases = plan.cases if plan.cases is not None else PROFILES[plan.profile].cases * total
    counts = {label: cases * weight // total for label, weight in weights.items()}
    for label in selected[: cases - sum(counts.values())]:
        counts[label] += 1
    return counts


def searches(plan: Plan, selected: Sequence[str], round_number: int = 0) -> list[Search]:
    """This shard's batches. Every label gets its first before any gets a second."""
    batches = []
    for label, count in case_counts(plan, selected).items():
        first = round_number * count
        for start in range(0, count, BATCH):
            indices = range(first + start, first + min(start + BATCH, count))
            large = int(start // BATCH < PROFILES[plan.profile].large)
            # Graphs are the slowest, and would otherwise leave one worker alone at the end.
            turn = start // (GRAPH_WEIGHT * BATCH) - 0.5 if label == GRAPH_LABEL else start // BATCH
            batches.append((turn, Search(plan.seed, label, indices, large)))
    number, shards = plan.shard
    return [search for _, search in sorted(batches, key=lambda pair: pair[0])][number - 1 :: shards]
