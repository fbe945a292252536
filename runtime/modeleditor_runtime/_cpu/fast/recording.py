"""Notes what plans allocate and launch, so that it can be done again without them."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ownership import owner_of


@dataclass(eq=False)
class Buffer:
    """One allocation, or one input of what is recorded."""

    address: int
    size: int
    first_launch: int = -1
    last_launch: int = -1


class Place(NamedTuple):
    buffer: Buffer
    offset: int


class Launched(NamedTuple):
    job: bytes
    arrays: list[Place | np.ndarray | None]
    """An array that lies in no buffer is a constant."""


class Recording:
    def __init__(self) -> None:
        self.launches: list[Launched] = []
        self.is_spoilt = False
        self.is_early = False
        """Something was made once and for all, so another recording would differ."""
        # The arena takes memory for free when nothing refers to it.
        self._buffers: dict[int, tuple[weakref.ref[Any], Buffer]] = {}

    def note_buffer(self, array: np.ndarray) -> Buffer:
        """Until the next such note, the memory of the array's owner is this buffer."""
        owner, buffer = owner_of(array), Buffer(array.ctypes.data, array.nbytes)
        self._buffers[id(owner)] = weakref.ref(owner), buffer
        return buffer

    def place_of(self, array: np.ndarray | None) -> Place | None:
        owner = None if array is None else owner_of(array)
        reference, buffer = self._buffers.get(id(owner), (None, None))
        if array is None or reference is None or buffer is None or reference() is not owner:
            return None
        return Place(buffer, array.ctypes.data - buffer.address)

    def note_launch(self, job: bytes, arrays: Sequence[np.ndarray | None]) -> None:
        places = list(map(self.place_of, arrays))
        for buffer, _ in filter(None, places):
            buffer.last_launch = len(self.launches)
            if buffer.first_launch < 0:
                buffer.first_launch = buffer.last_launch
        self.launches.append(Launched(job, [place or x for place, x in zip(places, arrays, strict=True)]))


class _Current(threading.local):
    recording: Recording | None = None


current = _Current()


@contextlib.contextmanager
def once_and_for_all() -> Iterator[None]:
    recording, current.recording = current.recording, None
    try:
        yield
    finally:
        current.recording = recording
        if recording:
            recording.is_early = True


@contextlib.contextmanager
def record() -> Iterator[Recording]:
    current.recording = Recording()
    try:
        yield current.recording
    finally:
        current.recording = None


def spoil() -> None:
    """Says that Python is computing something, which a replay would leave out."""
    if current.recording:
        current.recording.is_spoilt = True
