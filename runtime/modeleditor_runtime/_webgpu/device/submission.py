"""All that goes to a device and comes back: uploads, batches of dispatches, and read-backs that are proved.

A driver may discard work and report nothing, as Metal does under wgpu when its watchdog fires. So the device
keeps a tally. The last dispatch of each compute pass adds one to it, and one more if the copies before the
pass ran. A read-back fetches the tally after its data, and must find the number that the host has counted.
"""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import OutOfMemory
from ..shaders.shaders import TEMPLATES
from .guard import Aborted, Guard
from .native import Clock, Copy, Launch, Native
from .sizes import round_up, size_class

Read = tuple[Any, int, memoryview]
"""A buffer, an offset, and the bytes to fill from there."""

_CHUNK_BYTES = 1 << 20
_MAX_CHUNKS = 16
_MAX_PENDING_COPIES = 1024
_SMALL_READ, _LARGEST_READ = 1 << 16, 64 << 20
_MAX_IN_FLIGHT = 128
"""Metal allows a few thousand command buffers, and a batch takes several."""


class Queue:
    """Uploads pass through buffers of our own: wgpu loses the device if it cannot allocate one of its own."""

    def __init__(self, native: Native, part_size: int, create_buffer: Callable[..., Any]) -> None:
        self._native, self._create_buffer = native, create_buffer
        self._chunk_bytes = min(_CHUNK_BYTES, part_size)
        self._largest_read = min(_LARGEST_READ, part_size // 2)
        self._tally = create_buffer(8, "STORAGE|COPY_SRC|COPY_DST")
        self._small_staging = self._staging = create_buffer(min(_SMALL_READ, part_size), "MAP_READ|COPY_DST")
        module = native.device.create_shader_module(code=(TEMPLATES / "tally.wgsl").read_text("utf-8"))
        pipeline = native.device.create_compute_pipeline(
            layout="auto", compute={"module": module, "entry_point": "main"}
        )
        group = native.bind_group(pipeline.get_bind_group_layout(0), [(self._tally, 0, 8)])
        self._count: Launch = (pipeline, group, None, (1, 1))
        self._steps = self._steps_read = 0
        self._in_flight: collections.deque[int] = collections.deque()
        self._pending: list[Copy] = []
        self._touched: set[Any] = set()
        self._empty: list[tuple[Any, memoryview]] = []
        """Mapped chunks for uploads, each with its bytes. The next two hold them on their way round."""
        self._filling: list[tuple[Any, memoryview]] = []
        self._spent: list[Any] = []
        self._room = 0
        self._guard = Guard()
        self.counts: collections.Counter[str] = collections.Counter()
        """Of all that was done so far, for benchmarks."""

    def write(self, buffer: Any, offset: int, data: memoryview) -> None:
        """Take the bytes, a whole number of words, now. They reach the buffer with the next batch."""
        while data:
            if not self._room:
                self._open_chunk()
            (chunk, space), start = self._filling[-1], self._chunk_bytes - self._room
            size = min(len(data), self._room)
            self._room -= size
            space[start : start + size] = data[:size]
            self.copy((chunk, start, buffer, offset, size))
            data, offset = data[size:], offset + size

    def _open_chunk(self) -> None:
        if not self._empty and len(self._filling) + len(self._spent) < _MAX_CHUNKS:
            try:
                chunk = self._create_buffer(self._chunk_bytes, "MAP_WRITE|COPY_SRC", mapped=True)
                self._empty.append((chunk, self._native.mapped_bytes(chunk, self._chunk_bytes)))
            except OutOfMemory:
                # In making room it has waited, which brings back any chunk that was in use.
                if not self._empty:
                    raise
        if not self._empty:
            self.wait()
        self._filling.append(self._empty.pop())
        self._room = self._chunk_bytes

    def copy(self, copy: Copy) -> None:
        """It happens at the start of the next batch."""
        self._touched.update((copy[0], copy[2]))
        self._pending.append(copy)
        if len(self._pending) >= _MAX_PENDING_COPIES:
            self.flush()

    def will_copy(self, buffer: Any) -> bool:
        return buffer in self._touched

    def flush(self) -> None:
        if self._pending:
            self.run([[]])

    def wait(self) -> None:
        """Return when all work so far is done, and proved to be."""
        if self._pending or self._steps != self._steps_read or self._spent or self._filling:
            self._guarded(lambda: self._fetch([], [], None))

    def run(
        self,
        batches: Sequence[Sequence[Launch]],
        reads: Sequence[Read] = (),
        check_stop: Callable[[], None] | None = None,
        clock: Clock | None = None,
    ) -> None:
        """Submit one batch or more, and wait only if there is something to read. `clock` times the last."""
        size = sum([round_up(len(target), 4) for _, _, target in reads])
        first, *others = [reads] if size <= self._largest_read else _loads(reads, self._largest_read)
        size = min(size, self._largest_read)
        if self._staging.size < size + 4:
            self._staging = self._small_staging
            self._staging = self._create_buffer(size_class(size) + 4, "MAP_READ|COPY_DST")

        def work() -> None:
            for batch in batches[:-1]:
                self._submit(batch)
                if check_stop is not None:
                    # Submitted work cannot be recalled. One batch ahead keeps the device busy.
                    self._limit_in_flight(1)
                    check_stop()
            if reads:
                self._fetch(batches[-1], first, clock)
            else:
                self._submit(batches[-1])
            for load in others:
                self._fetch([], load, None)

        self._guarded(work)

    def processor_seconds(self) -> float:
        """What its thread has used so far. Waiting for the device does not count."""
        seconds: list[float] = []
        self._guarded(lambda: seconds.append(time.thread_time()))
        return seconds[0]

    def trim(self) -> None:
        """Let go of the buffers that large transfers needed."""
        self._staging = self._small_staging
        del self._empty[1:]
        self._spent.clear()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            self._guard.call(work)
        except Aborted as error:
            raise self._native.lose(str(error)) from None

    # The rest runs on the guard's thread.

    def _submit(
        self, launches: Sequence[Launch], after: Sequence[Copy] = (), clock: Clock | None = None
    ) -> None:
        if len(self._in_flight) > _MAX_IN_FLIGHT:
            self._limit_in_flight(_MAX_IN_FLIGHT)
        self._room = 0
        while self._filling:
            chunk, _ = self._filling.pop()
            self._native.unmap(chunk)
            self._spent.append(chunk)
        # A new buffer holds zeros, as if it had been cleared.
        has_copies = bool(self._pending) or not self._steps
        cleared = (self._tally, 4, 4) if has_copies else None
        # A bare read-back needs no step of its own if the tally has moved since the last one.
        counts = bool(launches) or has_copies or self._steps == self._steps_read
        launches = [*launches, self._count] if counts else ()
        self._in_flight.append(self._native.submit(self._pending, cleared, launches, after, clock))
        self.counts["submits"] += 1
        self.counts["dispatches"] += len(launches)
        self._steps += counts + has_copies
        self._pending, self._touched = [], set()

    def _limit_in_flight(self, most: int) -> None:
        while len(self._in_flight) > most:
            self._native.wait(self._in_flight.popleft())

    def _fetch(self, launches: Sequence[Launch], reads: Sequence[Read], clock: Clock | None) -> None:
        native, staging, end = self._native, self._staging, 4
        copies: list[Copy] = []
        for buffer, offset, target in reads:
            size = round_up(len(target), 4)
            copies.append((buffer, offset, staging, end, size))
            end += size
        # The tally has a place of its own, where no earlier read-back's data could pass for it.
        self._submit(launches, [*copies, (self._tally, 0, staging, 0, 4)], clock)
        self._steps_read = self._steps
        spent, self._spent = self._spent, []
        native.map(staging, end, spent)
        self.counts["waits"] += 1
        self.counts["readbacks"] += bool(reads)
        self._in_flight.clear()
        for chunk in spent:
            self._empty.append((chunk, native.mapped_bytes(chunk, self._chunk_bytes)))
        data = native.mapped_bytes(staging, end)
        proved = int.from_bytes(data[:4], "little") == self._steps & 0xFFFFFFFF
        for (_, _, target), (_, _, _, first, _) in zip(reads, copies, strict=True):
            target[:] = data[first : first + len(target)]
        native.unmap(staging)
        if not proved:
            # Any weight or tensor on the device may be what was left unwritten.
            raise self._native.lose("it discarded work, as a driver does when its watchdog fires")


def _loads(reads: Sequence[Read], most: int) -> Sequence[Sequence[Read]]:
    """The reads, cut and grouped so that each group has at most so many bytes."""
    loads: list[list[Read]] = []
    room = 0
    for buffer, offset, target in reads:
        for start in range(0, len(target), most):
            piece = target[start : start + most]
            if len(piece) > room:
                loads.append([])
                room = most
            loads[-1].append((buffer, offset + start, piece))
            room -= round_up(len(piece), 4)
    return loads
