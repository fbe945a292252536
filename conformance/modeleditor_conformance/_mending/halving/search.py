"""Finds the fewest nodes and weights that must be wide for the outputs to be within a tolerance."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx_ir as ir

from ..._cases.trial import Feeds
from ..._check.feeding.decoding import Decoder, step_label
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
_GROWTH = 4
# Tries at dropping needless nodes are bounded by work rather than time, so that results repeat.
_PRUNING_WORK, _MOST_PRUNING, _FEW, _COST_OF_A_TARGET = 2 * 10**9, 300, 8, 8


@dataclass(eq=False)
class Sample:
    label: str
    specimen: Specimen
    answer: Answer
    """The outputs with every node wide."""


Measure = Callable[[Kept, Sample], float]
"""The error of the outputs, as a multiple of the tolerance."""


def shortest_start(length: int, suffices: Callable[[int], bool], *, roughly: bool) -> int | None:
    """The least count from 1 that suffices, or None. Most are small, so the first tries are."""
    low, high = 0, min(1, length)
    while not suffices(high):
        if high == length:
            return None
        low, high = high, min(high * _GROWTH, length)
    while high - low > (high // _GROWTH if roughly else 0) + 1:
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def fewest(ranked: Sequence[T], suffices: Callable[[frozenset[T]], bool], attempts: int) -> list[T]:
    """A start of the ranking that suffices, less what `attempts` tries show to be needless. Or nothing."""
    count = shortest_start(len(ranked), lambda n: suffices(frozenset(ranked[:n])), roughly=attempts < _FEW)
    chosen, size = list(ranked[: count or 0]), count or 0
    while size > 1 and attempts > 0:
        size = -(-size // 2)
        # The end of the start is what made it suffice, so the parts before it are tried first.
        for part in [chosen[at : at + size] for at in range(0, len(chosen), size)]:
            rest = [item for item in chosen if item not in part]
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
        self.entered = ranges.entered
        self._attempts = min(_PRUNING_WORK // max(ranges.work, 1), _MOST_PRUNING)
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
        before = None
        while before != (before := self.kept) and (found := self.worst(self.simulated, before))[0] > _GOAL:
            self._keep_weights(found[1])
            self._keep_nodes(found[1])

    def _keep_weights(self, sample: Sample) -> None:
        nodes, sizes = frozenset[Item](self.narrowing.nodes), self.narrowing.weights

        def suffices(more: Collection[Item]) -> bool:
            return self.simulated(self.kept.union(nodes, more), sample) <= _GOAL_FOR_WEIGHTS

        if sizes and not suffices(()):
            scores = self._sensitivity(sample).scores
            ranked = sorted(sizes, key=lambda weight: -(scores[weight] ** 2) / sizes[weight])
            reason = "its rounding alone would take too much of the tolerance"
            self.reasons = dict.fromkeys(fewest(ranked, suffices, self._attempts), reason) | self.reasons

    def _keep_nodes(self, sample: Sample) -> None:
        def error(more: Collection[Item]) -> float:
            return self.simulated(self.kept.union(more), sample)

        if error(()) <= _GOAL:
            return
        estimate = self._sensitivity(sample)
        ranked = self._ranked(self.narrowing.nodes, estimate.scores.__getitem__)
        count = shortest_start(
            len(ranked), lambda n: error(ranked[:n]) <= _GOAL, roughly=self._attempts < _FEW
        )
        # A hazard that is half removed may pass by luck, so a few more nodes are worth halving the error.
        goal = min(_GOAL, max(_NEGLIGIBLE, 2 * error(ranked[: 2 * (count or len(ranked)) + 8])))
        chosen = fewest(ranked, lambda more: error(more) <= goal, self._attempts)
        self.reasons |= {node: estimate.cause_of(node) for node in chosen}

    def settle_on(self, name: str, measure: Measure, goal: float) -> None:
        """Keep what a target needs besides."""
        before = None
        while before != (before := self.kept) and (found := self.worst(measure, before))[0] > goal:
            self.reasons |= dict.fromkeys(self._needed_by(measure, goal, found[1]), f"{name} needs it")

    def _needed_by(self, measure: Measure, goal: float, sample: Sample) -> list[ir.Node]:
        """A target's errors go by operator, and grow with the length of a node's sums."""
        estimate, attempts = self._sensitivity(sample), self._attempts // _COST_OF_A_TARGET
        ranked = self._ranked(self.narrowing.nodes, lambda n: estimate.scores[n] * estimate.terms[n] ** 0.5)

        def suffices(more: Collection[Item]) -> bool:
            return measure(self.kept.union(more), sample) <= goal

        def nodes_of(operators: Collection[str]) -> list[ir.Node]:
            return [node for node in ranked if node.op_type in operators]

        operators = list(dict.fromkeys(node.op_type for node in ranked))
        needed = fewest(operators, lambda some: suffices(nodes_of(some)), max(attempts, 3))
        return fewest(nodes_of(needed), suffices, attempts)

    def _ranked(self, nodes: Collection[ir.Node], score: Callable[[ir.Node], float]) -> list[ir.Node]:
        return sorted((node for node in nodes if node not in self.reasons), key=score, reverse=True)
