"""A partition as a flat list of bound kernels that read and write numbered slots."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._errors import OutOfMemory
from .._forking import forks_waiting, let_forks_pass, no_fork
from .._interface.provider import Executable, Partition, RunContext, on_host
from .._operators.kernels import as_outputs, failure
from .._operators.operands import read_only
from .ownership import owned_outputs
from .recent import recent_places

_REMEMBERED_SIGNATURES = 32
_REMEMBERED_BYTES = 1 << 20  # for each signature
_OMITTED, _DISCARDED = 0, 1  # the slots of absent inputs and of absent outputs


class _Call(NamedTuple):
    kernel: Callable[..., Any]
    read: Callable[[list[Any]], Sequence[Any]]
    targets: tuple[int, ...]
    released: tuple[int, ...]
    position: int


class _ShapeChanged(Exception):
    """A data-dependent shape is not the remembered one."""


class _ShapePlan(NamedTuple):
    """The slots with shape arithmetic filled in, and the steps that are left to run."""

    slots: list[Any]
    steps: list[_Call]


class CpuExecutable(Executable):
    def __init__(
        self,
        partition: Partition,
        kernels: Sequence[Callable[..., Any]],
        threading_scope: Callable[[], AbstractContextManager[Any]] = nullcontext,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self._nodes, self._threading_scope = partition.nodes, threading_scope
        self._release = weakref.finalize(self, release)
        self._release.atexit = False
        names = [*partition.constants, *partition.inputs]
        names += [name for node in self._nodes for name in node.outputs if name]
        slot = {name: index for index, name in enumerate(dict.fromkeys(names), start=2)}
        self._slots: list[Any] = [None] * (len(slot) + 2)
        for name, constant in partition.constants.items():
            self._slots[slot[name]] = read_only(constant)
        self._input_slots = [slot[name] for name in partition.inputs]
        self._output_slots = [slot[name] for name in partition.outputs]
        self._is_shape_input = [name in partition.shape_inputs for name in partition.inputs]

        self._arithmetic = _remembered_positions(partition)
        kept = {*partition.outputs, *partition.constants, *partition.inputs, ""}
        kept.update(name for position in self._arithmetic for name in self._nodes[position].outputs)
        self._steps: list[_Call] = []
        for position, node in reversed(list(enumerate(self._nodes))):
            last_used = {*node.inputs, *node.outputs} - kept
            kept |= last_used
            sources = [slot[name] if name else _OMITTED for name in node.inputs]
            targets = tuple(slot[name] if name else _DISCARDED for name in node.outputs)
            released = tuple(slot[name] for name in last_used)
            self._steps.append(_Call(kernels[position], _reader(sources), targets, released, position))
        self._steps.reverse()
        self._plans = recent_places(_REMEMBERED_SIGNATURES)

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        inputs = [value if type(value) is np.ndarray else on_host(value) for value in inputs]
        place = self._plans(self._signature(inputs)) if self._arithmetic else None
        plan: _ShapePlan | None = place[0] if place else None
        slots = (plan.slots if plan else self._slots).copy()
        for slot, value in zip(self._input_slots, inputs, strict=True):
            slots[slot] = value
        seen_shapes: dict[int, Any] = {}
        with no_fork, np.errstate(all="ignore"), self._threading_scope():
            if plan is None:
                steps = self._steps if place is None else self._learning_steps(seen_shapes)
                self._execute(steps, slots, context)
            elif (position := self._execute(plan.steps, slots, context)) is not None:
                self._execute(self._steps[position:], slots, context)
            if plan is None and place is not None and (plan := self._learnt_plan(slots, seen_shapes)):
                place[:] = [plan]
        try:
            return owned_outputs([slots[slot] for slot in self._output_slots], inputs)
        except MemoryError as error:
            raise OutOfMemory(f"an output does not fit in memory: {error}") from error

    def close(self) -> None:
        self._plans.cache_clear()
        self._slots, self._steps = [], []
        self._release()

    def _execute(self, steps: list[_Call], slots: list[Any], context: RunContext) -> int | None:
        """Run the steps. Returns the position of a guard that failed, with the rest still to do."""
        ndarray, record, stoppable = np.ndarray, context.record, context.should_stop is not None
        for kernel, read, targets, released, position in steps:
            if stoppable:
                context.check_stop()
            if forks_waiting:
                let_forks_pass()
            if record:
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
            if record:
                record(self._nodes[position], "cpu", start, time.perf_counter_ns() - start, {})
            for slot in released:
                slots[slot] = None
        return None

    def _signature(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            (value.shape, *value.ravel().tolist()) if is_shape else getattr(value, "shape", None)
            for value, is_shape in zip(inputs, self._is_shape_input, strict=True)
        )

    def _learning_steps(self, seen_shapes: dict[int, Any]) -> list[_Call]:
        def observing(step: _Call) -> _Call:
            def kernel(x: np.ndarray) -> Any:
                seen_shapes[step.position] = x.shape
                return step.kernel(x)

            return step._replace(kernel=kernel)

        steps = self._steps.copy()
        for position in self._arithmetic:
            if self._nodes[position].reads_only_shape:
                steps[position] = observing(steps[position])
        return steps

    def _learnt_plan(self, finished: list[Any], seen_shapes: dict[int, Any]) -> _ShapePlan | None:
        known = [slot for position in self._arithmetic for slot in self._steps[position].targets]
        if any(type(finished[slot]) is not np.ndarray for slot in known):
            return None
        if sum(finished[slot].nbytes for slot in known) > _REMEMBERED_BYTES:
            return None
        slots = self._slots.copy()
        for slot in known:
            slots[slot] = read_only(finished[slot].copy())
        steps = [
            step._replace(kernel=_guard(seen_shapes[step.position], slots[step.targets[0]]))
            if step.position in seen_shapes
            else step
            for step in self._steps
            if step.position in seen_shapes or step.position not in self._arithmetic
        ]
        return _ShapePlan(slots, steps)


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


def _guard(shape: tuple[int, ...], result: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    def check(x: np.ndarray) -> np.ndarray:
        if x.shape != shape:
            raise _ShapeChanged
        return result

    return check
