"""The results format: what a conformance run or a model check found, with nothing left on another disk."""

from __future__ import annotations

import bisect
import math
import sys
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta

from .graphs import Graph
from .previews import Comparison, Tensor

Verdict = Literal[
    "pass", "wrong", "error", "crash", "timeout", "unsupported", "fell_back", "unspecified", "disputed"
]
CheckVerdict = Literal[Verdict, "imprecise"]
"""A checked model may also be unable to work in its own types."""
Cause = Literal["", "overflow", "underflow", "cancellation", "lost digits"]
Status = Literal["new", "known", "fixed"]
Count = Annotated[int, Meta(ge=0, lt=2**53)]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
FAILURES: tuple[Verdict, ...] = ("crash", "timeout", "wrong", "error")
DECLINED: tuple[Verdict, ...] = ("unsupported", "fell_back")
JUDGED: tuple[Verdict, ...] = ("pass", *FAILURES)

# Bin i of a histogram counts the ratios in (RATIO_EDGES[i - 1], RATIO_EDGES[i]]. The last bin has no top.
RATIO_EDGES = (0.0, 0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)
MAX_REASONS = 5
MAX_REASON_LENGTH = 300


def finite(number: float) -> float:
    """JSON has no NaN or infinity, so an error beyond measure is stored as the largest float."""
    return float(number) if math.isfinite(number) else sys.float_info.max


@dataclass(kw_only=True)
class Run:
    """One invocation. Merged results hold one for each shard."""

    command: str = ""
    seed: int | None = None
    profile: str = ""
    shard: str = ""
    started: datetime = field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    seconds: float = 0.0
    interrupted: bool = False
    plan: dict[str, str] = field(default_factory=dict)
    """What the shards of one run have in common, besides the seed and the profile."""
    planned: list[str] = field(default_factory=list)
    """The labels that it was to draw cases of."""
    skipped: int = 0
    """The cases that its budget left no time for."""
    problems: list[str] = field(default_factory=list)
    """What went wrong in the suite itself."""
    facts: dict[str, str] = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        if self.started.tzinfo is None:
            self.started = self.started.replace(tzinfo=UTC)


@dataclass(kw_only=True)
class Tally:
    """The cases of one label, target, element type and opset."""

    verdicts: dict[Verdict, Count] = field(default_factory=dict)
    reasons: dict[Verdict, dict[str, Count]] = field(default_factory=dict)
    ratios: dict[Annotated[int, Meta(ge=0, le=len(RATIO_EDGES))], Count] = field(default_factory=dict)
    worst_ratio: float = 0.0

    def add(self, other: Tally) -> None:
        """Count `other`'s cases too. Only the first few distinct reasons of each verdict are kept."""
        for verdict, count in other.verdicts.items():
            self.verdicts[verdict] = self.verdicts.get(verdict, 0) + count
        for verdict, reasons in other.reasons.items():
            kept = self.reasons.setdefault(verdict, {})
            for reason, count in reasons.items():
                if reason in kept or len(kept) < MAX_REASONS:
                    kept[reason] = kept.get(reason, 0) + count
        for index, count in other.ratios.items():
            self.ratios[index] = self.ratios.get(index, 0) + count
        self.worst_ratio = max(self.worst_ratio, other.worst_ratio)


@dataclass(kw_only=True)
class Coverage:
    """How many cases of one label were drawn, and how many judged ones had each feature ("rank:5", ...)."""

    cases: Count = 0
    features: dict[str, Count] = field(default_factory=dict)
    unwitnessed: Count = 0
    """Cases that were judged with no opinion but the runtime's own kernels'."""
    possible: dict[str, list[str]] = field(default_factory=dict)
    """What there is to test, by group: "type", "rank", and "opset" as ranges such as "7-12"."""


@dataclass(kw_only=True)
class Sighting:
    """A failure with a key of its own, which has the cause of the finding that holds it."""

    key: str
    label: str
    verdict: Verdict
    message: str = ""
    dtype: str = ""
    occurrences: Count = 1


@dataclass(kw_only=True)
class Finding:
    """One fault of one target, shown by its smallest case. `key` names it alike in every shard and run."""

    key: str
    target: str
    label: str
    verdict: Verdict
    message: str = ""
    status: Status = "new"
    symptom: str = ""
    note: str = ""
    dtype: str = ""
    opset: int = 0
    occurrences: Count = 1
    graph: Graph = field(default_factory=Graph)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Comparison] = field(default_factory=list)
    variation: dict[str, str] = field(default_factory=dict)
    agreement: dict[str, Verdict] = field(default_factory=dict)
    script: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    explanation: str = ""
    """What the target does instead, where that is known: "float64 is computed in float32"."""
    needs: list[str] = field(default_factory=list)
    """What varying the case showed: "float32 and float16", "only with strides=[2]", "opsets 11 to 22"."""
    needless: list[str] = field(default_factory=list)
    """What the case has, and fails without too."""
    exotic: str = ""
    """Why few users will meet it, such as "it needs NaN". Empty if ordinary inputs show it."""
    causes: list[str] = field(default_factory=list)
    """Findings of one target and status that share one of these are joined."""
    hints: list[str] = field(default_factory=list)
    """Weaker than a cause: two groups are joined if all their members share one."""
    also: list[Sighting] = field(default_factory=list)
    """`occurrences` includes these."""
    environment: dict[str, str] = field(default_factory=dict)
    """The versions and the platform of the machine that showed it."""

    @property
    def sightings(self) -> list[Sighting]:
        """Its own, and then the others."""
        own = Sighting(
            key=self.key,
            label=self.label,
            verdict=self.verdict,
            message=self.message,
            dtype=self.dtype,
            occurrences=max(self.occurrences - sum(seen.occurrences for seen in self.also), 0),
        )
        return [own, *self.also]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys([self.key, *(sighting.key for sighting in self.also)]))

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys([self.label, *(sighting.label for sighting in self.also)]))

    @property
    def rank(self) -> tuple[bool, int]:
        """Lowest for silent wrong values on ordinary inputs."""
        order = ("wrong", "crash", "timeout", "error")
        return bool(self.exotic), order.index(self.verdict) if self.verdict in order else len(order)


@dataclass(kw_only=True)
class CheckedNode:
    """One node of a checked model. Both ratios are error over bound, and None where not measured.

    `ratio` is for the node alone, given right inputs. `accumulated` includes what earlier nodes passed on.
    """

    name: str
    op_type: str
    scope: str = ""
    """The subgraph that it lies in, if any."""
    verdict: CheckVerdict | None = None
    ratio: float | None = None
    accumulated: float | None = None
    max_error: float | None = None
    added: float | None = None
    """Against another model: the share of an output's range by which its own error moves it."""
    dtype: str = ""
    low: float | None = None
    high: float | None = None
    """The exact magnitudes of its largest result of that `dtype`, from the lowest tenth to the top."""
    provider: str = ""
    fell_back: bool = False
    reason: str = ""
    message: str = ""


@dataclass(kw_only=True)
class Check:
    """One model on one target. `first_wrong` indexes `nodes`, and `finding` is a key in the findings."""

    model: str
    target: str
    verdict: CheckVerdict
    message: str = ""
    against: str = ""
    nodes: list[CheckedNode] = field(default_factory=list)
    first_wrong: Count | None = None
    finding: str = ""
    is_ruined: bool | None = None
    """Whether an output is off by more than `tolerance` of its range. None where that is not known."""
    tolerance: float | None = None
    cause: Cause = ""
    sets: Count = 0
    """How many sets of inputs and decode steps were tried. `inputs` and `outputs` are of `shown_set`."""
    shown_set: str = ""
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Comparison] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES or self.verdict == "imprecise"

    @property
    def error(self) -> float | None:
        """The largest of any float output, as a share of its range."""
        return max((output.error for output in self.outputs if output.error is not None), default=None)


@dataclass(kw_only=True)
class Results:
    """Everything a report shows.

    `targets` maps each name to facts such as versions and the adapter. `labels` lists all that could have
    been tested, so that what was not shows as untested. `tallies` goes by label, target, type and opset.
    """

    runs: list[Run] = field(default_factory=list)
    targets: dict[str, dict[str, str]] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    tallies: dict[str, dict[str, dict[str, dict[int, Tally]]]] = field(default_factory=dict)
    coverage: dict[str, Coverage] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    is_one_shard: bool = False
    """These are a shard's own results, which do not claim to be the whole run. Merged results do."""

    def record_case(self, label: str, features: Iterable[str] = ()) -> None:
        """Count one drawn case, however many targets run it."""
        coverage = self.coverage.setdefault(label, Coverage())
        coverage.cases += 1
        for feature in features:
            coverage.features[feature] = coverage.features.get(feature, 0) + 1

    def record_verdict(
        self,
        label: str,
        target: str,
        verdict: Verdict,
        *,
        dtype: str = "",
        opset: int = 0,
        reason: str = "",
        ratio: float | None = None,
    ) -> None:
        """Count one case on one target. `ratio` is its worst error over the bound, for float outputs."""
        if verdict not in VERDICTS:
            raise ValueError(f"Unknown verdict {verdict!r}: expected one of {', '.join(VERDICTS)}")
        one = Tally(verdicts={verdict: 1})
        if reason and verdict != "pass":
            one.reasons[verdict] = {reason[:MAX_REASON_LENGTH]: 1}
        if ratio is not None:
            one.worst_ratio = finite(ratio)
            one.ratios[bisect.bisect_left(RATIO_EDGES, one.worst_ratio)] = 1
        self._tally(label, target, dtype, int(opset)).add(one)

    def totals(self) -> dict[str, dict[Verdict, int]]:
        """The count of each verdict, by target."""
        totals = {target: dict.fromkeys(VERDICTS, 0) for target in self.targets}
        for _, target, _, _, tally in self._rows():
            counts = totals.setdefault(target, dict.fromkeys(VERDICTS, 0))
            for verdict, count in tally.verdicts.items():
                counts[verdict] += count
        return totals

    def _tally(self, label: str, target: str, dtype: str, opset: int) -> Tally:
        by_opset = self.tallies.setdefault(label, {}).setdefault(target, {}).setdefault(dtype, {})
        return by_opset.setdefault(opset, Tally())

    def _rows(self) -> Iterator[tuple[str, str, str, int, Tally]]:
        for label, by_target in self.tallies.items():
            for target, by_dtype in by_target.items():
                for dtype, by_opset in by_dtype.items():
                    for opset, tally in by_opset.items():
                        yield label, target, dtype, opset, tally
