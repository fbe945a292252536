"""Consecutive steps that only launch kernels and make views."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...recent import recent_places
from ...steps import Step
from ..memory import copy_with_strides
from ..native.tasks import MOST_ARRAYS
from ..pool import shared_pool
from ..recording import Recording, record
from ..site import Resources
from .tape import tape

MOST_STEPS = 96
_TAPES = 16
# Nothing interrupts a replay, and beyond this Python's share is too small to be worth it.
_LONGEST_SECONDS = 0.1
_ATTEMPTS = 3

Execute = Callable[[Sequence[Step], list[Any], Any], int | None]


class _Replay(NamedTuple):
    run: Callable[[Sequence[np.ndarray]], list[np.ndarray]]
    targets: list[int]
    constants: list[tuple[int, Any]]
    views: list[Step]
    """Those of the inputs, which Python makes again."""


class Stretch:
    def __init__(self, steps: Sequence[Step], fixed: Collection[int], resources: Resources) -> None:
        """The `fixed` slots hold the same in every run."""
        self.steps, self._resources = steps, resources
        made = dict.fromkeys(slot for step in steps for slot in step.targets if slot not in fixed)
        read = dict.fromkeys(slot for step in steps for slot in step.sources if slot not in fixed)
        released = {slot for step in steps for slot in step.released}
        self._inputs = [slot for slot in read if slot not in made]
        self._outputs = [slot for slot in made if slot not in released]
        self._released = [slot for slot in self._inputs if slot in released]
        self._replays = recent_places(_TAPES)

    def run(self, slots: list[Any], execute: Execute, context: Any) -> int | None:
        """Returns what `execute` does. That is called with the steps, the slots and `context`."""
        inputs = [slots[slot] for slot in self._inputs]
        seen = self._replays((self._resources.epoch, *[(x.shape, x.strides, x.dtype) for x in inputs]))
        if not seen or seen[-1] is None:
            del inputs
            if 0 < len(seen) <= _ATTEMPTS:
                with record() as recording:
                    return self._record(recording, slots, lambda steps: execute(steps, slots, context), seen)
            seen[:] = seen or [None]
            return execute(self.steps, slots, context)
        run, targets, constants, views = seen[-1]
        if views:
            execute(views, slots, context)
        for slot, value in zip(targets, run(inputs), strict=True):
            slots[slot] = value
        for slot, value in constants:
            slots[slot] = value
        for slot in self._released:
            slots[slot] = None
        return None

    def _record(
        self, recording: Recording, slots: list[Any], execute: Callable[..., int | None], seen: list[Any]
    ) -> int | None:
        seen.append(None)
        started, inputs, views = time.perf_counter(), [], []
        # Inputs that share memory now may not do so later.
        for slot in self._inputs:
            slots[slot] = copy_with_strides(slots[slot])
            inputs.append(recording.note_buffer(slots[slot]))

        def is_of_input(slot: int) -> bool:
            return (place := recording.place_of(slots[slot])) is not None and place.buffer in inputs

        def watched(step: Step) -> Step:
            def kernel(*operands: Any) -> Any:
                result = step.kernel(*operands)
                recording.is_spoilt |= not (step.vouch and step.vouch(operands, result))
                first = result[0] if isinstance(result, tuple) else result
                if (place := recording.place_of(first)) and place.buffer in inputs:
                    views.append(step._replace(released=()))
                return result

            return step._replace(kernel=kernel)

        if (stopped := execute(list(map(watched, self.steps)))) is not None:
            return stopped
        is_fit = all(len(launch.arrays) <= MOST_ARRAYS for launch in recording.launches)
        is_fit &= not (recording.is_spoilt or recording.is_early)
        if is_fit and time.perf_counter() - started < _LONGEST_SECONDS:
            places = {
                slot: recording.place_of(slots[slot]) for slot in self._outputs if not is_of_input(slot)
            }
            results = {slot: (place, slots[slot]) for slot, place in places.items() if place}
            pool, arena = shared_pool(self._resources.threads), self._resources.arena
            run = tape(recording, pool, arena, inputs, list(results.values())) if results else lambda _: []
            constants = [(slot, slots[slot]) for slot, place in places.items() if not place]
            seen.append(_Replay(run, list(results), constants, views * (len(places) < len(self._outputs))))
        return None
