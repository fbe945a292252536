"""Device memory: allocations that may span several bindings, a pool for tensors, and a scratch arena."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._errors import OutOfMemory
from .bind_groups import BindGroups, Part
from .native import Native, is_out_of_memory
from .sizes import round_up, size_class
from .submission import Queue, Read

_POOL_BYTES = 128 << 20
_POOL_BUFFERS = 512


class Heap:
    """Where a device's buffers come from, and all that holds on to them."""

    def __init__(self, native: Native, limits: Mapping[str, int]) -> None:
        self._native = native
        self.max_bindings = limits["max-storage-buffers-per-shader-stage"]
        self.largest_buffer = limits["max-buffer-size"]
        largest_part = min(limits["max-storage-buffer-binding-size"], self.largest_buffer, 1 << 30)
        self.part_size = 1 << (largest_part.bit_length() - 1)
        self.live_bytes = 0
        self.bind_groups = BindGroups(native)
        self.pool = Pool(self)
        self.queue = Queue(native, self.part_size, self.create_buffer)

    def create_buffer(self, size: int, usage: str, mapped: bool = False) -> Any:
        import wgpu

        for last_try in (not hasattr(self, "queue"), True):
            try:
                return self._native.device.create_buffer(size=size, usage=usage, mapped_at_creation=mapped)
            except wgpu.GPUError as error:
                if not is_out_of_memory(error):
                    raise
                if last_try:
                    raise OutOfMemory(
                        f"the WebGPU device has no room for {size:,} more bytes "
                        f"(weights and tensors hold {self.live_bytes:,})"
                    ) from error
            self.pool.clear()
            # wgpu frees a buffer only when the work that uses it has ended.
            self.queue.wait()
            self.queue.trim()


class Memory:
    """Bytes on the device. Every part but the last is `heap.part_size` long."""

    def __init__(self, heap: Heap, size: int, users_buffer: Any = None) -> None:
        self._heap = heap
        self.size = round_up(max(size, 16), 16) if users_buffer is None else size
        self.owned = users_buffer is None
        self.buffers = self._allocate() if self.owned else [users_buffer]
        step = heap.part_size
        self.parts = [
            Part(buffer, offset, min(step, min(buffer.size, self.size) - offset))
            for buffer in self.buffers
            for offset in range(0, min(buffer.size, self.size), step)
        ]

    def _allocate(self) -> list[Any]:
        heap = self._heap
        step = self.size if self.size <= heap.largest_buffer else heap.part_size
        if self.size > heap.part_size * heap.max_bindings:
            raise OutOfMemory(
                f"a tensor of {self.size:,} bytes is more than this device can bind "
                f"({heap.max_bindings} bindings of {heap.part_size:,} bytes)"
            )
        buffers = [
            heap.create_buffer(min(step, self.size - start), "STORAGE|COPY_SRC|COPY_DST")
            for start in range(0, self.size, step)
        ]
        heap.live_bytes += self.size
        return buffers

    def write(self, data: np.ndarray) -> None:
        if data.size % 4:
            data = np.concatenate([data, np.zeros(-data.size % 4, np.uint8)])
        for buffer, offset, piece in self.places(data):
            self._heap.queue.write(buffer, offset, piece)

    def spans(self, size: int) -> list[tuple[Part, int]]:
        """The parts that hold the first `size` bytes, each with its share in whole words."""
        size, step = round_up(size, 4), self._heap.part_size
        return [(self.parts[start // step], min(step, size - start)) for start in range(0, size, step)]

    def places(self, data: np.ndarray) -> list[Read]:
        """Where the bytes of an array lie in this memory, each piece with its buffer and offset."""
        view, step = data.data, self._heap.part_size
        return [
            (part.buffer, part.offset, piece)
            for index, part in enumerate(self.parts)
            if (piece := view[index * step : (index + 1) * step])
        ]

    def download(self, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        if size:
            self._heap.queue.run([[]], self.places(data))
        return data

    def free(self) -> None:
        for part in self.parts:
            self._heap.bind_groups.forget(part)
        if self.owned and self.buffers:
            self._heap.live_bytes -= self.size
            for buffer in self.buffers:
                # One that a copy still needs goes with that copy's reference to it.
                if not self._heap.queue.will_copy(buffer):
                    buffer.destroy()
        self.buffers, self.parts, self.size = [], [], 0


class Pool:
    """Recycles the memory of device tensors, and with it their bind groups."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._idle: dict[int, list[Memory]] = {}
        self._idle_bytes = 0
        self._idle_count = 0
        self._returned: collections.deque[Memory] = collections.deque()

    def take(self, size: int) -> Memory:
        self.collect()
        size = size_class(size)
        return self._pop(size) if size in self._idle else Memory(self._heap, size)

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

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self.slots: list[Memory] = []

    def reserve(self, sizes: list[int]) -> None:
        for index, size in enumerate(sizes):
            if index == len(self.slots):
                self.slots.append(Memory(self._heap, size_class(size)))
            elif self.slots[index].size < max(size, 1):
                self.slots[index].free()
                self.slots[index] = Memory(self._heap, size_class(size))

    def free(self) -> None:
        while self.slots:
            self.slots.pop().free()
