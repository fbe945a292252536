"""What a job works with, and what it hands back."""

from __future__ import annotations

import math
import time
import traceback
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from modeleditor_reports import Finding, Results

from .._claims.claims import Claims
from .._claims.drafting import Observation
from .._errors import TargetUnavailable
from .._findings.baselines import Baseline, Entry
from .._findings.passes import CaseName
from .._generators.drawing import Origin
from .._targets import Target, open_target
from .._targets.recorded import RecordedTarget


@dataclass(frozen=True)
class Settings:
    targets: tuple[str, ...]
    timeout: float
    profile: str
    seconds: float = math.inf
    """Time left. After it, searches draw no more cases and shrinking stops."""
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    stop_at_first: bool = False
    """Whether a search ends at the first failure that no baseline accounts for."""
    claims: Mapping[str, Claims | None] = field(default_factory=dict)
    export: Path | None = None
    """The folder that holds the cases, with the answers of the only target."""

    def entry(self, target: str, key: str) -> Entry | None:
        return self.baselines[target].find(key) if self.baselines else None


class Bench:
    """A worker's targets, each started when first needed."""

    def __init__(self, settings: Settings) -> None:
        self._targets: dict[str, Target | TargetUnavailable] = {}
        self.begin(settings)

    def begin(self, settings: Settings) -> None:
        self.settings = settings
        self.deadline = time.monotonic() + settings.seconds

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def target(self, name: str) -> Target:
        if name not in self._targets:
            try:
                self._targets[name] = self._open(name)
            except TargetUnavailable as error:
                self._targets[name] = error
        target = self._targets[name]
        if isinstance(target, TargetUnavailable):
            raise target
        target.claims = self.settings.claims.get(name)
        return target

    def _open(self, name: str) -> Target:
        if self.settings.export:
            return RecordedTarget(name, self.settings.export)
        # Cases are small, and workers already fill the cores: thread pools would only fight.
        return open_target(name, timeout=self.settings.timeout, threads=1)

    def close(self) -> None:
        for target in self._targets.values():
            if isinstance(target, Target):
                target.close()


@dataclass(frozen=True)
class Suspect:
    """A failure whose cause is known, and the case that shows it best."""

    finding: Finding
    origin: Origin
    before: tuple[Origin, ...]
    """The cases of its batch that ran before it."""
    rank: tuple[int, int, int]
    """Lowest for the best case: its nodes, how slight its error and odd its inputs are, and its elements."""
    labels: Counter[str]
    """Where it showed, if one rule explains it for any operator."""


@dataclass(frozen=True)
class Regression:
    """Cases that a baseline records as passed, and that no longer pass. It shows the smallest, as drawn."""

    finding: Finding
    cause: str | None
    """The key of their failure, or None if the target declines them."""
    rank: tuple[int, int, str, int]


@dataclass
class Product:
    """What a job found."""

    results: Results = field(default_factory=Results)
    suspects: dict[tuple[str, str], Suspect] = field(default_factory=dict)
    regressions: dict[tuple[str, str], Regression] = field(default_factory=dict)
    marks: dict[str, dict[CaseName, str]] = field(default_factory=dict)
    """For each target's baseline: how each case did."""
    redrawn: int = 0
    """Cases that a baseline records as passed, and that this release draws differently."""
    problems: list[str] = field(default_factory=list)
    """Faults of the suite itself."""
    unavailable: str = ""
    unclaimed: set[str] = field(default_factory=set)
    """Patterns of which no case lies within the claims, so that a run without one is complete."""
    observations: list[Observation] = field(default_factory=list)


class Job(Protocol):
    @property
    def units(self) -> int:
        """Its share of the progress."""

    def run(self, bench: Bench, product: Product) -> None: ...


def carry_out(job: Job, bench: Bench, product: Product) -> None:
    """Fill `product`. If this is interrupted, it holds what was done so far."""
    try:
        job.run(bench, product)
    except TargetUnavailable as error:
        product.unavailable = str(error)
    except Exception:
        product.problems.append(traceback.format_exc())
