"""Finds the fewest nodes and weights that must be wide for the outputs to be within a tolerance."""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from ..._cases.trial import Feeds
from ..._check.decoding import Decoder, step_label
from ..._check.ideal import Run, StandIn, Unevaluable
from ..._check.meaning import Answer
from ..._check.specimen import Specimen, name_of
from ..._oracle.estimate import Estimate
from .headroom import Ranges
from .narrowing import Item, Narrowing
from .sensitivity import Sensitivity, sensitivity

T = TypeVar("T")
Kept = frozenset[Item]

# Shares of the tolerance. Half is left for other inputs, and for a target's own arithmetic.
_GOAL, _GOAL_FOR_WEIGHTS, _NEGLIGIBLE = 0.5, 0.35, 0.1
_PRUNING_WORK, _LEAST_PRUNING, _MOST_PRUNING = 3 * 10**9, 8, 300


@dataclass(eq=False)
class Sample:
    label: str
    specimen: Specimen
    answer: Answer
    """The outputs with every node wide."""


Measure = Callable[[Kept, Sample], float]
"""The error of the outputs, as a multiple of the tolerance."""


def fewest(ranked: Sequence[T], suffices: Callable[[frozenset[T]], bool], attempts: int) -> list[T]:
    """The shortest start of the ranking that suffices, less what `attempts` tries show to be needless."""
    count = bisect.bisect_left(range(len(ranked)), True, key=lambda n: suffices(frozenset(ranked[:n])))
    chosen, size = list(ranked[:count]), count
    while size > 1 and attempts > 0:
        size = -(-size // 2)
        for end in range(len(chosen), 0, -size):
            rest = chosen[: max(end - size, 0)] + chosen[end:]
            if (attempts := attempts - 1) >= 0 and suffices(frozenset(rest)):
                chosen = rest
    return chosen


class Search:
    def __init__(
        self,
        narrowing: Narrowing,
        sets: list[tuple[str, Feeds]],
        tolerance: float,
        steps: int,
        stand_in: StandIn | None,
        tell: Callable[[str], object],
    ) -> None:
        self.narrowing, self._stand_in, self._tell = narrowing, stand_in, tell
        self.samples: list[Sample] = []
        ranges, decoder = Ranges(narrowing, stand_in), Decoder.of(narrowing.specimen.graph)
        for label, first in sets:
            feeds: Feeds | None = first
            for step in range(steps + 1):
                if feeds is not None:
                    tell(f"measuring the values {step_label(label, step)}")
                    specimen = narrowing.specimen.given(feeds)
                    outputs = [result.typed() for result in ranges.observe(specimen)]
                    results = map(Estimate.exactly, outputs)
                    answer = Answer(specimen, results, tolerance, from_zero=not narrowing.lowers)
                    self.samples.append(Sample(step_label(label, step), specimen, answer))
                    named = dict(zip(map(name_of, specimen.graph.outputs), outputs, strict=True))
                    feeds = decoder.next_feeds(feeds, named) if decoder else None
        self.reasons = ranges.reasons()
        """What is kept wide so far, and why."""
        self._attempts = int(np.clip(_PRUNING_WORK // max(ranges.work, 1), _LEAST_PRUNING, _MOST_PRUNING))
        self._sensitivity: Callable[[Sample], Sensitivity] = functools.cache(
            lambda sample: sensitivity(narrowing, sample.specimen, stand_in)
        )
        self.simulated: Measure = functools.cache(self._simulate)

    @property
    def kept(self) -> Kept:
        return frozenset(self.reasons)

    def _simulate(self, kept: Kept, sample: Sample) -> float:
        self._tell(f"trying {len(kept):,} nodes and weights in {self.narrowing.wide}")
        outputs: list[Any] | None = None
        with contextlib.suppress(Unevaluable):
            outputs = [
                x.typed() for x in Run(sample.specimen, self.narrowing.step(kept), self._stand_in).outputs()
            ]
        return sample.answer.excess(outputs)

    def worst(self, measure: Measure, kept: Kept) -> tuple[float, Sample]:
        return max(((measure(kept, sample), sample) for sample in self.samples), key=lambda pair: pair[0])

    def settle(self) -> None:
        """Keep what the narrow arithmetic itself needs. Weights come first, as they decide the size."""
        nodes, weights = frozenset[Item](self.narrowing.nodes), self.narrowing.weights
        while (found := self.worst(self.simulated, self.kept))[0] > _GOAL:
            sample, before = found[1], len(self.reasons)
            estimate = self._sensitivity(sample)
            self._keep(
                sorted(weights, key=lambda value: -(estimate.scores[value] ** 2) / weights[value]),
                lambda kept, sample=sample: self.simulated(kept | nodes, sample) <= _GOAL_FOR_WEIGHTS,  # type: ignore[misc]
                lambda item: "its rounding alone would cost too much of the tolerance",
            )
            self._keep_nodes(sample, estimate)
            if len(self.reasons) == before:
                return

    def _keep_nodes(self, sample: Sample, estimate: Sensitivity) -> None:
        ranked = self._ranked(self.narrowing.nodes, sample)

        def error(count: int) -> float:
            return self.simulated(self.kept.union(ranked[:count]), sample)

        count = bisect.bisect_left(range(len(ranked)), True, key=lambda n: error(n) <= _GOAL)
        # A hazard that is half removed may pass by luck, so a few more nodes are worth halving the error.
        goal = min(_GOAL, max(_NEGLIGIBLE, 2 * error(2 * count + 8))) if count else _GOAL
        self._keep(
            ranked,
            lambda kept: self.simulated(kept, sample) <= goal,
            estimate.cause_of,
        )

    def settle_on(self, name: str, measure: Measure, goal: float) -> None:
        """Keep what a target needs besides. Its faults go by operator, so operators are searched first."""
        while (found := self.worst(measure, self.kept))[0] > goal:
            sample, base = found[1], self.kept
            by_operator: dict[str, list[Item]] = {}
            for node in self._ranked(self.narrowing.nodes, sample):
                by_operator.setdefault(node.op_type, []).append(node)

            def suffices(more: Collection[Item], sample: Sample = sample, base: Kept = base) -> bool:
                return measure(base.union(more), sample) <= goal

            def nodes_of(
                operators: Collection[str], groups: dict[str, list[Item]] = by_operator
            ) -> list[Item]:
                return [node for operator in groups if operator in operators for node in groups[operator]]

            if not suffices(nodes_of(by_operator)):
                return
            needed = fewest(
                list(by_operator), lambda operators: suffices(nodes_of(operators)), self._attempts
            )
            self._keep(self._ranked(nodes_of(needed), sample), suffices, lambda item: f"{name} needs it")

    def _ranked(self, nodes: Collection[Any], sample: Sample) -> list[ir.Node]:
        scores = self._sensitivity(sample).scores
        return sorted((node for node in nodes if node not in self.reasons), key=lambda node: -scores[node])

    def _keep(
        self, ranked: Sequence[Item], suffices: Callable[[Kept], bool], why: Callable[[Item], str]
    ) -> None:
        base = self.kept
        if not suffices(base):
            chosen = fewest(
                [item for item in ranked if item not in base],
                lambda more: suffices(base | more),
                self._attempts,
            )
            self.reasons |= {item: why(item) for item in chosen}
