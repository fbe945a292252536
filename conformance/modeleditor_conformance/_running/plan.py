"""What a run is asked to do, and the batches of cases that this comes to."""

from __future__ import annotations

import difflib
import fnmatch
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._cases.exports import INDEX_FILE, read_export
from .._claims.claims import FEATURES, VARIATIONS, Claims
from .._claims.files import claims_text, parse_claims, read_claims, require_known
from .._errors import ConformanceError
from .._findings.baselines import file_stem
from .._generators.registry import labels, operators
from .jobs import Search
from .profiles import PROFILES

BATCH = 100
GRAPH_LABEL = "graph"
# These are one label each, but stand for every combination of operators and every pair of types.
_WEIGHTS = {GRAPH_LABEL: 20, "Cast": 6}
_FIRST_ROUND_DIVISOR = 20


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
    claims: Path | None = None
    """A file for all targets, or a folder with one for each."""
    without: tuple[str, ...] = ()
    """Features and variations to switch off."""
    export: Path | None = None
    """A folder whose cases and answers are judged, in place of drawing and running."""

    def claims_of(self, target: str | None) -> Claims | None:
        if self.export:
            text = read_export(self.export).claims
            return parse_claims(text, str(self.export / INDEX_FILE), operators()) if text else None
        path = self.claims
        if path and target and path.is_dir():
            path /= f"{file_stem(target)}.toml"
        claims = read_claims(path, operators()) if path else None
        require_known(self.without, (*FEATURES, *VARIATIONS), "variation or feature")
        return (claims or Claims()).lacking(self.without) if self.without else claims

    @property
    def in_rounds(self) -> bool:
        """Whether the run draws new cases until its time is spent."""
        return self.profile == "deep" and self.cases is None

    def identity(
        self, targets: Mapping[str, Claims | None], selected: Sequence[str], baselines: Sequence[str]
    ) -> dict[str, str]:
        """What the shards of one run have in common, besides the seed and the profile."""
        claims = "".join(claims_text(of) for _, of in sorted(targets.items()) if of)
        return {
            "targets": " ".join(sorted(targets)),
            "operators": hashlib.sha256(" ".join(selected).encode()).hexdigest()[:12],
            "cases": str(self.cases or "the profile's"),
            # Each shard of an update changes the files.
            "baseline": "updated" if self.update_baseline else " ".join(sorted(baselines)) or "none",
        } | ({"claims": hashlib.sha256(claims.encode()).hexdigest()[:12]} if claims else {})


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
    if plan.export:
        return {label: index + 1 for label, index in sorted(read_export(plan.export).cases)}
    weights = {label: _WEIGHTS.get(label, 1) for label in selected}
    total = sum(weights.values())
    profile = PROFILES[plan.profile]
    share = profile.cases * sum(_WEIGHTS.get(label, 1) for label in labels()) // total
    cases = plan.cases if plan.cases is not None else min(share, profile.most) * total
    counts = {label: cases * weight // total for label, weight in weights.items()}
    for label in selected[: cases - sum(counts.values())]:
        counts[label] += 1
    return {label: max(count, 1) for label, count in counts.items()}


def searches(plan: Plan, selected: Sequence[str], round_number: int = 0) -> list[Search]:
    """This shard's batches, in an order that spreads a run that is cut short evenly over the labels."""
    batches = []
    for rank, (label, count) in enumerate(case_counts(plan, selected).items()):
        first, large = round_number * count, PROFILES[plan.profile].large
        if plan.in_rounds and round_number == 0:
            # Even a short budget then reaches every label.
            count, large = -(-count // _FIRST_ROUND_DIVISOR), 0
        starts = range(0, count, BATCH)
        # Graphs are the slowest, and at the very end would leave one worker alone.
        offset = 0 if label == GRAPH_LABEL else rank / len(selected)
        for number, start in enumerate(starts):
            indices = range(first + start, first + min(start + BATCH, count))
            batches.append(
                ((number + offset) / len(starts), Search(plan.seed, label, indices, int(number < large)))
            )
    shard, shards = plan.shard
    return [search for _, search in sorted(batches, key=lambda pair: pair[0])][shard - 1 :: shards]
