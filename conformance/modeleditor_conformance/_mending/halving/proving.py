"""Runs a choice of types as it is really built, and keeps wide what the targets need besides."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from modeleditor import Model
from modeleditor_reports.internal import percent

from ..._check.checking import stand_in_for
from ..._check.ideal import Run, Unevaluable, as_declared
from ..._check.specimen import Specimen
from ..._errors import ResultsChanged
from ..._targets import Target
from .narrowing import Narrowing
from .search import Kept, Measure, Sample, Search

# A target that is this near the tolerance would pass it on other inputs.
_GOAL_ON_A_TARGET = 0.7


def proven(
    search: Search, targets: list[Target], tolerance: float, tell: Callable[[str], object]
) -> tuple[Model, dict[str, float]]:
    """The model, and its largest error on each target as a share of an output's range."""
    search.settle()
    verifier = _Verifier(search.narrowing, targets, tell)
    measures: dict[str, Measure] = {f"{search.narrowing.narrow} arithmetic": verifier.in_own_arithmetic}
    measures |= {target.name: functools.partial(verifier.on, target) for target in targets}
    errors = _settle(search, {name: functools.cache(measure) for name, measure in measures.items()})
    for name, (error, sample) in errors.items():
        if error > 1:
            raise ResultsChanged(verifier.failure(name, error * tolerance, tolerance, sample))
    return verifier.built(search.kept)[0], {name: error * tolerance for name, (error, _) in errors.items()}


def _settle(search: Search, measures: dict[str, Measure]) -> dict[str, tuple[float, Sample]]:
    """What one target needs changes what the others run, so they are all asked again."""
    while True:
        before = search.kept
        for name, measure in measures.items():
            for goal in (_GOAL_ON_A_TARGET, 1):
                search.settle_on(name, measure, goal)
        if search.kept == before:
            return {name: search.worst(measure, before) for name, measure in measures.items()}


class _Verifier:
    """Measures the model as it is really built."""

    def __init__(self, narrowing: Narrowing, targets: list[Target], tell: Callable[[str], object]) -> None:
        self._narrowing, self._targets, self._tell = narrowing, targets, tell
        self._refusals: dict[str, str] = {}
        self.built = functools.lru_cache(1)(self._build)

    def _build(self, kept: Kept) -> tuple[Model, Specimen]:
        model = self._narrowing.build(kept)
        return model, Specimen(model)

    def in_own_arithmetic(self, kept: Kept, sample: Sample) -> float:
        self._tell(f"verifying in {self._narrowing.narrow} arithmetic {sample.label}")
        specimen = self.built(kept)[1].given(sample.specimen.feeds)
        try:
            results = Run(specimen, as_declared, stand_in_for(specimen, self._targets)).outputs()
        except Unevaluable:
            return np.inf
        return sample.answer.excess([result.value for result in results])

    def on(self, target: Target, kept: Kept, sample: Sample) -> float:
        self._tell(f"verifying on {target.name} {sample.label}")
        specimen = self.built(kept)[1].given(sample.specimen.feeds)
        outputs = list(dict.fromkeys(specimen.graph.outputs))
        outcome = target.attempt(specimen.piece(specimen.nodes, outputs, specimen.fed().__getitem__, {}))
        self._refusals.pop(target.name, None)
        if outcome.outputs is None or len(outcome.outputs) != len(outputs):
            self._refusals[target.name] = f"{outcome.verdict}: {outcome.message}"
            return np.inf
        return sample.answer.excess([outcome.outputs[outputs.index(v)] for v in specimen.graph.outputs])

    def failure(self, name: str, error: float, tolerance: float, sample: Sample) -> str:
        where = f" with {sample.label}" if sample.label else ""
        off = f"the outputs are off by {percent(error)} of their range, where {percent(tolerance)} is allowed"
        return (
            f"on {name}{where}, even with every node in {self._narrowing.wide},"
            f" {self._refusals.get(name, off)}"
        )
