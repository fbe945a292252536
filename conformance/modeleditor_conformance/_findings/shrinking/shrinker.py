"""The search for a smaller trial that fails in the same way, within a bounded effort."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import math
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..._cases.trial import Trial, Variation
from ..._cases.variants import identical, tensors_of
from ..._generators.drawing import Drawn, Source, build_case, trial_of
from ..._targets import Target
from ..examining import Examination, OracleFailure, Subject, examine, hang_timeout
from . import graphs, tensors, types

# Effort is counted in runs of a small trial and not in seconds, so that a seed gives the same reproducers.
DEFAULT_EFFORT = 400
_COST_OF_RESTART = 5
_COST_OF_HANG = 25
_COST_OF_DRAW = 0.25
_ELEMENTS_PER_RUN = 250_000


class _OutOfEffort(Exception):
    pass


class Shrinker:
    """Holds the smallest failure so far, `best`. With `isolated`, every attempt gets a fresh process."""

    def __init__(
        self,
        target: Target,
        failure: Examination,
        *,
        effort: float = DEFAULT_EFFORT,
        deadline: float = math.inf,
        isolated: bool = False,
        keeps: Callable[[Examination], bool] = lambda failure: True,
    ) -> None:
        self.best = failure
        self._target = target
        self._effort = effort
        self._deadline = deadline
        self._isolated, self._keeps = isolated, keeps
        self._timeout = hang_timeout(target) if failure.verdict == "timeout" else None
        self._stays_gross = False
        self._tried: dict[bytes, Examination | None] = {}

    def find_cause(self) -> Examination:
        """Drop the properties, nodes and type that the failure does not need. This takes few runs."""
        self._isolate()
        self.best = self._in_commoner_type() or self.best
        return self.best

    def _isolate(self) -> None:
        with self._spending(1.0):
            self._simplify_variation()
            self._cut_nodes()
            self._simplify_variation()

    def _in_commoner_type(self) -> Examination | None:
        """The failure in the first type that the target computes, if the same elements are wrong there."""
        best, dtype = self.best, self.best.subject.main_type
        if not best.cause.types or dtype is None:
            return None
        for trial in types.commoner(best.trial, dtype):
            if self._isolated:
                self._target.stop()
            with contextlib.suppress(OracleFailure):
                result = examine(self._target, Subject(trial))
                if result.verdict not in ("unsupported", "fell_back"):
                    is_same = (result.verdict, result.symptom) == (
                        best.verdict,
                        best.symptom,
                    ) and self._keeps(result)
                    return result if is_same and _wrong_in_the_same_places(best, result) else None
        return None

    def shrink(self, drawn: Drawn | None = None) -> Examination:
        """All passes. `drawn` adds the one that goes back to the generator, for types and attributes."""
        self._isolate()
        # A result that is far off must not be traded for another fault that costs a few digits.
        self._stays_gross = self.best.is_gross
        general = self._in_commoner_type()
        if drawn is not None:
            with self._spending(0.55):
                self._redraw(drawn, general.cause.types if general else "")
        with self._spending(0.3):
            self._cut_nodes()
            self._drop_outputs()
        if general is not None and self.best.cause != general.cause:
            self.best = self._in_commoner_type() or general
        if self._can_tell_valid_operands():
            self._shrink_operands()
        return self.best

    def _can_tell_valid_operands(self) -> bool:
        """The CPU kernels check operands. One that refuses even the drawn ones would let any pass."""
        with contextlib.suppress(OracleFailure):
            return self.best.verdict == "timeout" or not self.best.subject.expectation.is_refused
        return True

    def _shrink_operands(self) -> None:
        with self._spending(0.3):
            self._offer_operands(tensors.periodic(tensors.data_operands(self.best.trial)))
        with self._spending(0.7):
            self._slice_tensors()
        with self._spending(1.0):
            self._simplify_variation()
            self._simplify_values()

    def find_history(self) -> None:
        """Drop the earlier models that the failure does not need."""
        with self._spending(1.0):
            earlier = self.best.trial.earlier
            _minimize(len(earlier), lambda kept: self._offer_varied(earlier=tuple(earlier[i] for i in kept)))

    @contextlib.contextmanager
    def _spending(self, share: float) -> Iterator[None]:
        """Allow the block this share of the remaining effort, and leave it when that is spent."""
        reserve = self._effort * (1 - share)
        self._effort -= reserve
        with contextlib.suppress(_OutOfEffort):
            yield
        self._effort = max(self._effort, 0) + reserve

    def _spend(self, cost: float) -> None:
        if self._effort <= 0 or time.monotonic() > self._deadline:
            raise _OutOfEffort
        self._effort -= cost

    def _attempt(self, subject: Subject) -> Examination | None:
        """The examination of a candidate, if it fails as the best does."""
        trial = subject.trial
        content = (trial.model, trial.feeds, trial.variation, trial.warmup_feeds, trial.earlier)
        digest = hashlib.blake2b(pickle.dumps(content)).digest()
        if digest in self._tried:
            return self._tried[digest]
        self._spend(1 + subject.elements // _ELEMENTS_PER_RUN)
        if self._isolated:
            self._target.stop()
        starts, result = self._target.starts, None
        with contextlib.suppress(OracleFailure):
            # A failure proves nothing unless the oracle finds the candidate valid.
            if trial.model is not self.best.trial.model:
                subject.expectation  # noqa: B018
                if (
                    self.best.verdict != "timeout"
                ):  # This runs our kernels, and one of them may be what hangs.
                    subject.require_valid(like=self.best.subject)
            result = examine(self._target, subject, self._timeout)
            self._effort -= _COST_OF_HANG * (result.verdict == "timeout")
        self._effort -= _COST_OF_RESTART * (self._target.starts - starts)
        if result and (result.verdict, result.symptom) != (self.best.verdict, self.best.symptom):
            result = None
        if result and ((self._stays_gross and not result.is_gross) or not self._keeps(result)):
            result = None
        if result is None or subject.elements < _ELEMENTS_PER_RUN:
            self._tried[digest] = result
        return result

    def _offer(self, candidate: Trial | Subject | None) -> bool:
        result = candidate and self._attempt(
            Subject(candidate) if isinstance(candidate, Trial) else candidate
        )
        self.best = result or self.best
        return result is not None

    def _offer_varied(self, **changes: Any) -> bool:
        return self._offer(self.best.subject.varied(dataclasses.replace(self.best.trial, **changes)))

    def _offer_operands(self, operands: Mapping[str, Any]) -> bool:
        return bool(operands) and self._offer(graphs.with_operands(self.best.trial, operands))

    def _simplify_variation(self) -> None:
        changes = self.best.trial.variation.changes()
        if changes and not self._offer_varied(variation=Variation()):
            for name in changes if len(changes) > 1 else ():
                self._offer_varied(variation=self.best.trial.variation.without(name))
        trial = self.best.trial
        if trial.variation.location == "captured":
            self._offer_varied(variation=dataclasses.replace(trial.variation, location="device"))
        if trial.warmup_feeds is not None and not trial.variation.warmup:
            subject = self.best.subject.varied(dataclasses.replace(self.best.trial, warmup_feeds=None))
            self.best = dataclasses.replace(self.best, subject=subject)

    def _cut_nodes(self) -> None:
        subject = self.best.subject
        count = len(subject.trial.model.graph.node)
        if count < 2:
            return
        try:
            values = graphs.values_of(subject)
            warmup = subject.trial.warmup_feeds
            warmup_values = graphs.values_of(Subject(Trial(subject.trial.model, warmup))) if warmup else None
        except OracleFailure:
            return
        _minimize(count, lambda kept: self._offer(graphs.cut(subject.trial, kept, values, warmup_values)))

    def _drop_outputs(self) -> None:
        if len(self.best.trial.model.graph.node) > 1:
            for position in reversed(range(len(self.best.trial.model.graph.output))):
                self._offer(graphs.without_output(self.best.trial, position))

    def _redraw(self, drawn: Drawn, other_types: str) -> None:
        from .choices import shrink_choices

        cause = self.best.cause
        variation = self.best.trial.variation
        if variation.cpu_nodes:
            variation = dataclasses.replace(variation, cpu_nodes=drawn.trial.variation.cpu_nodes)
        whole_graph = len(drawn.case.model.graph.node) > self.best.size[0]
        is_odd = Subject(drawn.trial).is_odd
        smallest: Examination | None = None

        def still_fails(source: Source) -> bool:
            nonlocal smallest
            self._spend(_COST_OF_DRAW)
            trial = trial_of(build_case(drawn.origin, source), variation)
            operators = {f"{node.domain}.{node.op_type}".lstrip(".") for node in trial.model.graph.node}
            if len(cause.operators) == 1 and not operators.issuperset(cause.operators):
                return False
            warmup = trial.warmup_feeds if variation.warmup else None
            subject = Subject(dataclasses.replace(trial, warmup_feeds=warmup))
            result = None if subject.is_odd and not is_odd else self._attempt(subject)
            if result is None or (cause.types and result.cause.types not in (cause.types, other_types, "")):
                return False
            if whole_graph:
                smallest = min(result, smallest or result, key=lambda failure: failure.size)
            elif result.size <= self.best.size:
                self.best = result
            return True

        with self._spending(0.85):
            shrink_choices(drawn.choices, still_fails)
        if smallest is not None:
            before, self.best = self.best, smallest
            try:
                self._cut_nodes()
            finally:
                same_fault = self.best.cause == cause or self.best.size[0] < before.size[0]
                if not same_fault or self.best.size > before.size:
                    self.best = before

    def _slice_tensors(self) -> None:
        if self.best.trial.warmup_feeds is None:
            self._offer(graphs.with_operands(self.best.trial, {}))
        while any(map(self._offer_operands, tensors.smaller(tensors.data_operands(self.best.trial)))):
            pass

    def _simplify_values(self) -> None:
        stubborn = []
        for name, array in tensors.data_operands(self.best.trial).items():
            for rank, simpler in enumerate(tensors.plainer(array)):
                if identical(simpler, array) or self._offer_operands({name: simpler}):
                    stubborn += [name] * (rank > 1)
                    break
            else:
                stubborn.append(name)
        for name in stubborn:
            for span in tensors.spans(self.best.trial.operand(name)):
                array = self.best.trial.operand(name)
                simpler = array.copy()
                simpler.reshape(-1)[span] = 1
                if not identical(simpler, array):
                    self._offer_operands({name: simpler})


def _wrong_in_the_same_places(*both: Examination) -> bool:
    """Mostly so: another type may round an error away, or overflow."""
    masks = [tensors_of(failure.judgement.offending) for failure in both if failure.judgement]
    if [mask.shape for mask in masks[0]] != [mask.shape for mask in masks[1]]:
        return False
    pairs = list(zip(*masks, strict=True))
    shared, either = (sum(int(join(*pair).sum()) for pair in pairs) for join in (np.minimum, np.maximum))
    return 2 * shared >= either


def _minimize(count: int, suffices: Callable[[list[int]], bool]) -> None:
    """Look for a small subset of range(count) that suffices. Most faults need one member."""
    if count <= 1 or (count <= 24 and any(suffices([index]) for index in range(count))):
        return
    kept = list(range(count))
    width = max(count // 2, 1)
    while True:
        before = len(kept)
        for start in reversed(range(0, len(kept), width)):
            rest = kept[:start] + kept[start + width :]
            if rest and suffices(rest):
                kept = rest
        if width == 1 and len(kept) == before:
            return
        width = max(min(width, len(kept)) // 2, 1)
