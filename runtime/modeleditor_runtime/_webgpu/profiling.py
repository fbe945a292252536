"""Timing each dispatch, by the GPU's own clock where the device has one."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from .device import Device
from .native import Launch

_PASSES_PER_QUERY_SET = 1024


class Timer:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.clock = "gpu" if "timestamp-query" in device.features else "host"

    def measure(self, launches: Sequence[Launch]) -> list[tuple[int, int]]:
        """Run a compute pass for each. Returns starts on the `perf_counter_ns` scale, and durations."""
        self._device.wait()
        if self.clock == "host":
            return [self._by_host(launch) for launch in launches]
        starts = range(0, len(launches), _PASSES_PER_QUERY_SET)
        return [span for i in starts for span in self._by_gpu(launches[i : i + _PASSES_PER_QUERY_SET])]

    def _by_host(self, launch: Launch) -> tuple[int, int]:
        start = time.perf_counter_ns()
        self._device.wait([launch])
        return start, time.perf_counter_ns() - start

    def _by_gpu(self, launches: Sequence[Launch]) -> list[tuple[int, int]]:
        device, count = self._device, 2 * len(launches)
        queries = device.handle.create_query_set(type="timestamp", count=count)
        stamps = device.create_buffer(8 * count, "QUERY_RESOLVE|COPY_SRC")
        encoder = device.handle.create_command_encoder()
        for index, launch in enumerate(launches):
            writes = {"beginning_of_pass_write_index": 2 * index, "end_of_pass_write_index": 2 * index + 1}
            compute = encoder.begin_compute_pass(timestamp_writes={"query_set": queries, **writes})
            device.native.fill_pass(compute, [launch])
        encoder.resolve_query_set(queries, 0, count, stamps, 0)
        submitted = time.perf_counter_ns()
        device.handle.queue.submit([encoder.finish()])
        ticks = np.frombuffer(device.handle.queue.read_buffer(stamps), np.int64).reshape(-1, 2)
        nanoseconds = (ticks - ticks[0, 0]) * device.native.nanoseconds_per_tick()
        return [(submitted + int(begin), max(int(end - begin), 0)) for begin, end in nanoseconds]
