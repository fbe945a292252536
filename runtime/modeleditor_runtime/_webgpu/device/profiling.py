"""Timing each dispatch, by the GPU's own clock where the device has one."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from .device import Device
from .native import Launch


class Timer:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.clock = "gpu" if "timestamp-query" in device.features else "host"

    def measure(self, launches: Sequence[Launch]) -> list[tuple[int, int]]:
        """Run one batch. Returns each launch's start on the `perf_counter_ns` scale, and its duration."""
        self._device.queue.wait()
        if self.clock == "gpu" and launches:
            return self._by_gpu(launches)
        return [self._by_host(launch) for launch in launches]

    def _by_host(self, launch: Launch) -> tuple[int, int]:
        start = time.perf_counter_ns()
        self._device.queue.run([[launch]])
        self._device.queue.wait()
        return start, time.perf_counter_ns() - start

    def _by_gpu(self, launches: Sequence[Launch]) -> list[tuple[int, int]]:
        device, ticks = self._device, np.empty((len(launches), 2), np.int64)
        queries = device.handle.create_query_set(type="timestamp", count=ticks.size)
        times = device.heap.create_buffer(ticks.nbytes, "QUERY_RESOLVE|COPY_SRC")
        submitted = time.perf_counter_ns()
        device.queue.run([launches], [(times, 0, ticks.data.cast("B"))], clock=(queries, times))
        nanoseconds = (ticks - ticks[0, 0]) * device.native.nanoseconds_per_tick()
        return [(submitted + int(begin), max(int(end - begin), 0)) for begin, end in nanoseconds]
