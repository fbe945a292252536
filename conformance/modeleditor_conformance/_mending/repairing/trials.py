"""Running a few nodes on the targets, as they are or patched, against what the original nodes must give."""

from __future__ import annotations

import enum
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from modeleditor import Model, ModelError
from modeleditor.internal import Patch

from ..._cases.trial import Feeds, Trial
from ..._findings.examining import OracleFailure, Subject
from ..._oracle import judge
from ..._targets import Target
from .checker import trial_of

# A hang costs a trial this long, and this many times what the oracle took, rather than the whole timeout.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 30, 20


class Grade(enum.IntEnum):
    FAILS = 0
    FALLS_BACK = 1
    """The results are right, but another provider computes some."""
    PASSES = 2


@dataclass(frozen=True)
class Result:
    grade: Grade
    fallen: frozenset[str] = field(default_factory=frozenset)
    """The nodes that fell back."""


@dataclass
class Bench:
    targets: Sequence[Target]
    runs: int = 0


class Trials:
    """An excerpt on each of some inputs. With none that the oracle can evaluate, all passes."""

    def __init__(self, bench: Bench, excerpt: Model, feed_sets: Sequence[Feeds]) -> None:
        self._bench, self._excerpt = bench, excerpt
        self._cases: list[tuple[Subject, float]] = []
        for feeds in (feeds for feeds in feed_sets if all(value.name in feeds for value in excerpt.inputs)):
            subject, started = Subject(trial_of(excerpt, feeds)), time.monotonic()
            try:
                is_defined = not subject.expectation.undefined
            except OracleFailure:
                continue
            if is_defined:
                self._cases.append(
                    (subject, _PATIENCE_SECONDS + _PATIENCE_FACTOR * (time.monotonic() - started))
                )

    def as_it_is(self) -> Result:
        return self._run(None)

    def patched(self, name: str, patch: Patch) -> Result:
        model = self._excerpt.copy()
        try:
            patch.put(model, name)
        except ModelError:
            return Result(Grade.FAILS)
        return self._run(model)

    def _run(self, model: Model | None) -> Result:
        self._bench.runs += 1
        grade, fallen = Grade.PASSES, set[str]()
        for subject, patience in self._cases:
            trial: Trial = subject.trial if model is None else trial_of(model, subject.trial.feeds)
            for target in self._bench.targets:
                outcome = target.attempt(trial, min(target.timeout, patience))
                if outcome.outputs is None or outcome.verdict not in (None, "fell_back"):
                    return Result(Grade.FAILS)
                if judge(subject.expectation, outcome.outputs, arithmetic=target.arithmetic).worst_ratio > 1:
                    return Result(Grade.FAILS)
                if outcome.verdict:
                    grade = Grade.FALLS_BACK
                    fallen.update(entry.node for entry in outcome.placement if entry.fell_back)
        return Result(grade, frozenset(fallen))
