"""Device memory: allocations that may span several bindings, a pool for tensors, and a scratch arena."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._errors import OutOfMemory

if TYPE_CHECKING:
    from .device import Device
    from .submission import Read

_POOL_BYTES = 128 << 20
_POOL_BUFFERS = 512


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def size_class(size: int) -> int:
    """At most a quarter more than `size`, so that a tensor that grows slowly keeps its buffer."""
    return round_up(max(size, 1), max(256, 1 << max(size.bit_length() - 3, 0)))


@dataclass(eq=False, slots=True)
class Part:
    """A range of a buffer that fits in one binding."""

    buffer: Any
    offset: int
    size: int
    bind_groups: set[Any] = field(default_factory=set)
    """Keys of the cached bind groups that hold it."""


class Memory:
    """Bytes on the device. Every part but the last is `device.part_size` long."""

    def __init__(self, device: Device, size: int, users_buffer: Any = None) -> None:
        self.device = device
        self.size = round_up(max(size, 16), 16) if users_buffer is None else size
        self.owned = users_buffer is None
        self.buffers = self._allocate() if self.owned else [users_buffer]
        step = device.part_size
        self.parts = [
            Part(buffer, offset, min(step, min(buffer.size, self.size) - offset))
            for buffer in self.buffers
            for offset in range(0, min(buffer.size, self.size), step)
        ]

    def _allocate(self) -> list[Any]:
        device = self.device
        step = self.size if self.size <= device.limits["max-buffer-size"] else device.part_size
        if self.size > device.part_size * device.max_bindings:
            raise OutOfMemory(
                f"a tensor of {self.size:,} bytes is more than this device can bind "
                f"({device.max_bindings} bindings of {device.part_size:,} bytes)"
            )
        buffers = [
            device.create_buffer(min(step, self.size - start), "STORAGE|COPY_SRC|COPY_DST")
            for start in range(0, self.size, step)
        ]
        device.live_bytes += self.size
        return buffers

    def write(self, data: np.ndarray) -> None:
        if data.size % 4:
            data = np.concatenate([data, np.zeros(-data.size % 4, np.uint8)])
        for buffer, offset, piece in self.places(data):
            self.device.queue.write(buffer, offset, piece)

    def spans(self, size: int) -> list[tuple[Part, int]]:
        """The parts that hold the first `size` bytes, each with its share in whole words."""
        size, step = round_up(size, 4), self.device.part_size
        return [(self.parts[start // step], min(step, size - start)) for start in range(0, size, step)]

    def places(self, data: np.ndarray) -> list[Read]:
        """Where the bytes of an array lie in this memory, each piece with its buffer and offset."""
        view, step = data.data, self.device.part_size
        return [
            (part.buffer, part.offset, piece)
            for index, part in enumerate(self.parts)
            if (piece := view[index * step : (index + 1) * step])
        ]

    def download(self, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        if size:
            self.device.queue.run([[]], self.places(data))
        return data

    def free(self) -> None:
        for part in self.parts:
            self.device.forget_bind_groups(part)
        if self.owned and self.buffers:
            self.device.live_bytes -= self.size
            for buffer in self.buffers:
                # One that a copy still needs goes with that copy's reference to it.
                if not self.device.queue.will_copy(buffer):
                    buffer.destroy()
        self.buffers, self.parts, self.size = [], [], 0


class Pool:
    """Recycles the memory of device tensors, and with it their bind groups."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: dict[int, list[Memory]] = {}
        self._idle_bytes = 0
        self._idle_count = 0
        self._returned: collections.deque[Memory] = collections.deque()

    def take(self, size: int) -> Memory:
        self.collect()
        size = size_class(size)
        return self._pop(size) if size in self._idle else Memory(self._device, size)

    def give_back(self, memory: Memory) -> None:
        """Takes no lock, as finalisers call it from anywhere."""
        self._returned.append(memory)

    def collect(self) -> None:
        while self._returned:
            memory = self._returned.popleft()
            if not memory.owned:
                memory.free()
                continue
            # Reinserted, so that the size unused for longest comes first.
            self._idle[memory.size] = [*self._idle.pop(memory.size, ()), memory]
            self._idle_bytes += memory.size
            self._idle_count += 1
        while self._idle_bytes > _POOL_BYTES or self._idle_count > _POOL_BUFFERS:
            self._pop(next(iter(self._idle))).free()

    def clear(self) -> None:
        self.collect()
        while self._idle:
            self._pop(next(iter(self._idle))).free()

    def _pop(self, size: int) -> Memory:
        memory = self._idle[size].pop()
        if not self._idle[size]:
            del self._idle[size]
        self._idle_bytes -= size
        self._idle_count -= 1
        return memory


class Arena:
    """A session's scratch buffers, shared by all its plans. Slot 0 is the largest; slots only grow."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.slots: list[Memory] = []

    def reserve(self, sizes: list[int]) -> None:
        for index, size in enumerate(sizes):
            if index == len(self.slots):
                self.slots.append(Memory(self._device, size_class(size)))
            elif self.slots[index].size < max(size, 1):
                self.slots[index].free()
                self.slots[index] = Memory(self._device, size_class(size))

    def free(self) -> None:
        while self.slots:
            self.slots.pop().free()
