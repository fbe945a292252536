"""Recorded launches, laid out for one native call."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ...._operators.operands import ceil_div
from ..memory import ALIGNMENT, BYTES, Arena
from ..native import tasks
from ..pool import Pool
from ..recording import Buffer, Launched, Place, Recording

Result = tuple[Place, np.ndarray]
"""Where a result lay, and the array that it was."""


def tape(
    recording: Recording, pool: Pool, arena: Arena, inputs: Sequence[Buffer], results: Sequence[Result]
) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """A function from the inputs to the results. Each call has memory of its own."""
    launches, kept = recording.launches, list(dict.fromkeys(place.buffer for place, _ in results))
    bases = {buffer: (index, 0) for index, buffer in enumerate([*inputs, *kept])}
    used = dict.fromkeys(x.buffer for launch in launches for x in launch.arrays if isinstance(x, Place))
    offsets, size = _pack([buffer for buffer in used if buffer not in bases])
    bases |= {buffer: (len(inputs) + len(kept), offset) for buffer, offset in offsets.items()}

    def words(launch: Launched) -> list[int]:
        row = [np.frombuffer(launch.job, np.uint8).ctypes.data, len(launch.arrays)]
        for x in launch.arrays:
            if isinstance(x, Place):
                row += bases[x.buffer][0], bases[x.buffer][1] + x.offset
            else:
                row += tasks.NO_BASE, 0 if x is None else x.ctypes.data
        return row

    play = pool.player([launch.job for launch in launches], [*itertools.chain(*map(words, launches))])
    allocators = [arena.allocator((buffer.size,), BYTES) for buffer in kept]
    allocators.append(functools.partial(arena.aligned, size))
    views = [(x.shape, x.dtype, kept.index(place.buffer), place.offset, x.strides) for place, x in results]

    def run(inputs: Sequence[np.ndarray], *, referred_to: object = launches) -> list[np.ndarray]:
        made = [allocate() for allocate in allocators]
        play(*inputs, *made)
        return [np.ndarray(shape, dtype, made[at], start, steps) for shape, dtype, at, start, steps in views]

    return run


def _pack(buffers: list[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, lowest first so that caches stay warm, and the size of them all."""
    offsets: dict[Buffer, int] = {}
    alive: list[Buffer] = []
    for buffer in buffers:
        alive = sorted((b for b in alive if b.last_launch >= buffer.first_launch), key=offsets.__getitem__)
        start = 0
        for other in alive:
            if start + buffer.size <= offsets[other]:
                break
            start = offsets[other] + ceil_div(other.size, ALIGNMENT) * ALIGNMENT
        offsets[buffer] = start
        alive.append(buffer)
    return offsets, max((start + buffer.size for buffer, start in offsets.items()), default=0)
