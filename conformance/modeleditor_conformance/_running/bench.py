"""What a job works with, and what it hands back."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from modeleditor_reports import Finding, Results

from .._errors import TargetUnavailable
from .._findings.baselines import Baseline, Entry
from .._findings.passes import CaseName
from .._generators.drawing import Origin
from .._targets import Target, open_target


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
                # Cases are small, and workers already fill the cores: thread pools would only fight.
                self._targets[name] = open_target(name, timeout=self.settings.timeout, threads=1)
            except TargetUnavailable as error:
                self._targets[name] = error
        target = self._targets[name]
        if isinstance(target, TargetUnavailable):
            raise target
        return target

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
    rank: tuple[int, bool, int]
    """Lowest for the best case: its nodes, whether it is only a slight error, and its elements."""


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
