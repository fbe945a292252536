"""A partition as a flat list of bound kernels that read and write numbered slots."""

from __future__ import annotations

import itertools
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from .._errors import OutOfMemory
from .._forking import forks_waiting, let_forks_pass, no_fork
from .._interface.provider import Executable, Partition, RunContext, on_host
from .._operators.kernels import as_outputs, failure
from .._operators.operands import read_only
from .blas import BlasLimit, may_use_blas
from .fast.recording import record
from .fast.replay.stretch import MOST_STEPS, Stretch
from .fast.site import Resources
from .ownership import owned_outputs
from .recent import recent_places
from .steps import Bound, Step

_REMEMBERED_SIGNATURES = 32
_REMEMBERED_BYTES = 1 << 20  # for each signature
_OMITTED, _DISCARDED = 0, 1  # the slots of absent inputs and of absent outputs


class _ShapeChanged(Exception):
    """A data-dependent shape is not the remembered one."""


@dataclass(eq=False)
class _Schedule:
    """The slots with what is known filled in, and the steps that are left to run."""

    slots: list[Any]
    steps: list[Step]
    joined: list[Step] | None = None
    """The same, with stretches in the place of the steps that they hold."""
    may_use_blas: bool = True


class CpuExecutable(Executable):
    def __init__(
        self,
        partition: Partition,
        kernels: Sequence[Bound],
        resources: Resources,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self._nodes, self._resources = partition.nodes, resources
        self._release = weakref.finalize(self, release)
        self._release.atexit = False
        names = [*partition.constants, *partition.inputs]
        names += [name for node in self._nodes for name in node.outputs if name]
        slot = {name: index for index, name in enumerate(dict.fromkeys(names), start=2)}
        self._slots: list[Any] = [None] * (len(slot) + 2)
        for name, constant in partition.constants.items():
            self._slots[slot[name]] = read_only(constant)
        self._input_slots = [slot[name] for name in partition.inputs]
        self._read_outputs = _reader([slot[name] for name in partition.outputs])
        self._is_shape_input = [name in partition.shape_inputs for name in partition.inputs]

        self._arithmetic = _remembered_positions(partition)
        kept = {*partition.outputs, *partition.constants, *partition.inputs, ""}
        kept.update(name for position in self._arithmetic for name in self._nodes[position].outputs)
        self._steps: list[Step] = []
        for position, node in reversed(list(enumerate(self._nodes))):
            last_used = {*node.inputs, *node.outputs} - kept
            kept |= last_used
            sources = [slot[name] if name else _OMITTED for name in node.inputs]
            targets = tuple(slot[name] if name else _DISCARDED for name in node.outputs)
            released = tuple(slot[name] for name in last_used)
            kernel, vouch, deciding = kernels[position]
            deciding = [sources[index] for index in deciding]
            self._steps.append(
                Step(kernel, _reader(sources), targets, released, position, sources, vouch, deciding)
            )
        self._steps.reverse()
        self._plans = recent_places(_REMEMBERED_SIGNATURES)
        self._whole = _Schedule(self._slots, self._steps, may_use_blas=self._may_use_blas(self._steps))
        self._has_run = False

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        for value in inputs:
            if type(value) is not np.ndarray:
                inputs = list(map(on_host, inputs))
                break
        place = self._plans(self._signature(inputs)) if self._arithmetic else None
        schedule: _Schedule = place[0] if place else self._whole
        slots = schedule.slots.copy()
        for slot, value in zip(self._input_slots, inputs, strict=False):
            slots[slot] = value
        with no_fork:
            if place is None or place:
                position = self._follow(schedule, slots, context)
                if position is not None:
                    self._execute_limited(self._steps[position:], slots, context)
            else:
                seen_shapes: dict[int, Any] = {}
                self._execute_limited(self._learning_steps(seen_shapes), slots, context)
                place[:] = filter(None, [self._learnt_plan(slots, seen_shapes)])
        self._has_run = True
        try:
            return owned_outputs(self._read_outputs(slots), inputs)
        except MemoryError as error:
            raise OutOfMemory(f"an output does not fit in memory: {error}") from error

    def close(self) -> None:
        self._plans.cache_clear()
        self._slots, self._steps, self._whole = [], [], _Schedule([], [])
        self._release()

    def _may_use_blas(self, steps: Sequence[Step]) -> bool:
        return any(may_use_blas(self._nodes[step.position]) for step in steps if not step.stretch)

    def _follow(self, schedule: _Schedule, slots: list[Any], context: RunContext) -> int | None:
        if context.record or not (self._has_run and self._resources.has_compiled):
            steps = schedule.steps
        elif schedule.joined is None:
            return self._join(schedule, slots, context)
        else:
            steps = schedule.joined
        is_limited = schedule.may_use_blas or (context.record and schedule.joined)
        return (self._execute_limited if is_limited else self._execute)(steps, slots, context)

    def _join(self, schedule: _Schedule, slots: list[Any], context: RunContext) -> int | None:
        """Run the steps, and learn which of them a stretch can hold."""
        fixed = {slot for slot, value in enumerate(schedule.slots) if value is not None} | {
            _OMITTED,
            _DISCARDED,
        }
        fit: set[int] = set()

        def watched(step: Step) -> Step:
            def kernel(*operands: Any) -> Any:
                with record() as recording:
                    result = step.kernel(*operands)
                is_known = fixed.issuperset(step.deciding) and not recording.is_spoilt
                if is_known and step.vouch and step.vouch(operands, result):
                    fit.add(step.position)
                return result

            return step._replace(kernel=kernel)

        stopped = self._execute_limited(list(map(watched, schedule.steps)), slots, context)
        joined = []
        for is_fit, group in itertools.groupby(schedule.steps, lambda step: step.position in fit):
            while steps := list(itertools.islice(group, MOST_STEPS)):
                is_worth = is_fit and len(steps) > 1
                joined += (
                    [steps[0]._replace(stretch=Stretch(steps, fixed, self._resources))] if is_worth else steps
                )
        if stopped is None:
            schedule.joined, schedule.may_use_blas = joined, self._may_use_blas(joined)
        return stopped

    def _execute_limited(self, steps: Sequence[Step], slots: list[Any], context: RunContext) -> int | None:
        # Idle BLAS threads spin, and would take the cores from the compiled kernels' threads.
        if not (limit := 1 if self._resources.has_compiled else self._resources.blas_threads):
            return self._execute(steps, slots, context)
        with BlasLimit(limit):
            return self._execute(steps, slots, context)

    @np.errstate(all="ignore")
    def _execute(self, steps: Sequence[Step], slots: list[Any], context: RunContext) -> int | None:
        """Run the steps. Returns the position of a guard that failed, with the rest still to do."""
        ndarray, profile, stoppable = np.ndarray, context.record, context.should_stop is not None
        for kernel, read, targets, released, position, _, _, _, stretch in steps:
            if stoppable:
                context.check_stop()
            if forks_waiting:
                let_forks_pass()
            if stretch:
                if (stopped := stretch.run(slots, self._execute_limited, context)) is not None:
                    return stopped
                continue
            if profile:
                start = time.perf_counter_ns()
            try:
                result = kernel(*read(slots))
                if type(result) is ndarray and len(targets) == 1:
                    slots[targets[0]] = result
                else:
                    for slot, value in zip(targets, as_outputs(result, len(targets)), strict=True):
                        slots[slot] = value
            except _ShapeChanged:
                return position
            except Exception as error:
                raise failure(self._nodes[position], read(slots), error) from error
            if profile:
                profile(self._nodes[position], "cpu", start, time.perf_counter_ns() - start, {})
            for slot in released:
                slots[slot] = None
        return None

    def _signature(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            (value.shape, *value.ravel().tolist()) if is_shape else getattr(value, "shape", None)
            for value, is_shape in zip(inputs, self._is_shape_input, strict=True)
        )

    def _learning_steps(self, seen_shapes: dict[int, Any]) -> list[Step]:
        def observing(step: Step) -> Step:
            def kernel(x: np.ndarray) -> Any:
                seen_shapes[step.position] = x.shape
                return step.kernel(x)

            return step._replace(kernel=kernel)

        steps = self._steps.copy()
        for position in self._arithmetic:
            if self._nodes[position].reads_only_shape:
                steps[position] = observing(steps[position])
        return steps

    def _learnt_plan(self, finished: list[Any], seen_shapes: dict[int, Any]) -> _Schedule | None:
        known = [slot for position in self._arithmetic for slot in self._steps[position].targets]
        if any(type(finished[slot]) is not np.ndarray for slot in known):
            return None
        if sum(finished[slot].nbytes for slot in known) > _REMEMBERED_BYTES:
            return None
        slots = self._slots.copy()
        for slot in known:
            slots[slot] = read_only(finished[slot].copy())
        steps = [
            step._replace(
                kernel=_guard(seen_shapes[step.position], slots[step.targets[0]]), vouch=_is_numeric
            )
            if step.position in seen_shapes
            else step
            for step in self._steps
            if step.position in seen_shapes or step.position not in self._arithmetic
        ]
        return _Schedule(slots, steps)


def _reader(sources: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(sources) > 1:
        return itemgetter(*sources)
    return itemgetter(slice(sources[0], sources[0] + 1) if sources else slice(0))


def _remembered_positions(partition: Partition) -> set[int]:
    """The nodes whose results follow from the signature and from the shapes that guards check."""
    known = {*partition.constants, *partition.shape_inputs, ""}
    positions = set()
    for position, node in enumerate(partition.nodes):
        if node.shape_arithmetic and (node.reads_only_shape or known.issuperset(node.inputs)):
            known.update(node.outputs)
            positions.add(position)
    # Guards alone would save nothing.
    return set() if all(partition.nodes[position].reads_only_shape for position in positions) else positions


def _is_numeric(operands: Sequence[Any], result: Any) -> bool:
    return not operands[0].dtype.hasobject


def _guard(shape: tuple[int, ...], result: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    def check(x: np.ndarray) -> np.ndarray:
        if x.shape != shape:
            raise _ShapeChanged
        return result

    return check
