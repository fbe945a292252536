"""The calls of every run, made past wgpu-py, straight to wgpu-native. They tie us to one minor version of it.

wgpu-py's wrappers and its polling thread would add a few tenths of a millisecond to each run.
Calls through `libf` raise wgpu's errors. Those through `lib` only record, and fail when the encoder finishes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Launch = tuple[Any, Any, int, tuple[int, int]]
"""A pipeline, a bind group, a uniform offset and a grid."""

Copy = tuple[Any, int, Any, int, int]
"""A buffer and an offset to copy from, the same to copy to, and a size."""


class Native:
    def __init__(self, device: Any) -> None:
        from wgpu.backends.wgpu_native import _api

        self._device, self._api = device, _api
        self._ffi, self._lib, self._libf = _api.ffi, _api.lib, _api.libf
        self._requests = itertools.count(1)
        self._statuses: dict[int, int] = {}
        self._interruptions: list[BaseException] = []
        # A Ctrl-C during the wait is raised inside the callback, from where it cannot propagate.
        self._on_mapped = _api.ffi.callback(
            "WGPUBufferMapCallback", self._note_status, onerror=lambda _, e, __: self._interruptions.append(e)
        )

    def _note_status(self, status: int, message: Any, request: Any, unused: Any) -> None:
        self._statuses[int(self._ffi.cast("intptr_t", request))] = status

    def submit(self, launches: Sequence[Launch] = (), copies: Iterable[Copy] = ()) -> None:
        """Queue one compute pass, and then the copies."""
        ffi, lib, libf = self._ffi, self._lib, self._libf
        encoder = libf.wgpuDeviceCreateCommandEncoder(self._device._internal, ffi.NULL)
        try:
            if launches:
                compute = libf.wgpuCommandEncoderBeginComputePass(encoder, ffi.NULL)
                try:
                    self._record(compute, launches)
                    libf.wgpuComputePassEncoderEnd(compute)
                finally:
                    lib.wgpuComputePassEncoderRelease(compute)
            for source, start, target, offset, size in copies:
                libf.wgpuCommandEncoderCopyBufferToBuffer(
                    encoder, source._internal, start, target._internal, offset, size
                )
            commands = libf.wgpuCommandEncoderFinish(encoder, ffi.NULL)
        finally:
            lib.wgpuCommandEncoderRelease(encoder)
        try:
            libf.wgpuQueueSubmit(self._device.queue._internal, 1, [commands])
        finally:
            lib.wgpuCommandBufferRelease(commands)

    def fill_pass(self, compute: Any, launches: Sequence[Launch]) -> None:
        """Record into a pass that wgpu-py began, and end it."""
        self._record(compute._internal, launches)
        compute.end()

    def _record(self, compute: Any, launches: Sequence[Launch]) -> None:
        set_pipeline = self._lib.wgpuComputePassEncoderSetPipeline
        set_bind_group = self._lib.wgpuComputePassEncoderSetBindGroup
        dispatch = self._lib.wgpuComputePassEncoderDispatchWorkgroups
        current, offsets = None, self._ffi.new("uint32_t[1]")
        for pipeline, bind_group, offsets[0], (width, height) in launches:
            if pipeline is not current:
                set_pipeline(compute, pipeline._internal)
                current = pipeline
            set_bind_group(compute, 0, bind_group._internal, 1, offsets)
            dispatch(compute, width, height, 1)

    def write(self, buffer: Any, offset: int, data: np.ndarray | bytes) -> None:
        self._libf.wgpuQueueWriteBuffer(
            self._device.queue._internal, buffer._internal, offset, self._ffi.from_buffer(data), len(data)
        )

    def wait(self) -> None:
        self._libf.wgpuDevicePoll(self._device._internal, True, self._ffi.NULL)

    def read(self, staging: Any, size: int, targets: Iterable[tuple[int, np.ndarray]]) -> None:
        """Wait for the queue, and fill each array of bytes from its offset in the staging buffer."""
        ffi, lib, libf = self._ffi, self._lib, self._libf
        request = next(self._requests)
        callback = {
            "mode": lib.WGPUCallbackMode_AllowProcessEvents,
            "callback": self._on_mapped,
            "userdata1": ffi.cast("void *", request),
        }
        libf.wgpuBufferMapAsync(staging._internal, lib.WGPUMapMode_Read, 0, size, callback)
        while request not in self._statuses and not self._interruptions:
            self.wait()
        status = self._statuses.pop(request, None)
        if self._interruptions:
            raise self._interruptions.pop()
        if status != lib.WGPUMapAsyncStatus_Success:
            raise RuntimeError(f"a result could not be mapped (status {status})")
        address = libf.wgpuBufferGetMappedRange(staging._internal, 0, size)
        data = np.frombuffer(ffi.buffer(address, size), np.uint8)
        for offset, target in targets:
            target[:] = data[offset : offset + target.size]
        libf.wgpuBufferUnmap(staging._internal)

    def bind_group(self, layout: Any, ranges: Sequence[tuple[Any, int, int]]) -> Any:
        """Each range is a buffer, an offset and a size."""
        entries = self._ffi.new(
            "WGPUBindGroupEntry[]",
            [
                {"binding": index, "buffer": buffer._internal, "offset": offset, "size": size}
                for index, (buffer, offset, size) in enumerate(ranges)
            ],
        )
        descriptor = self._ffi.new(
            "WGPUBindGroupDescriptor *",
            {"layout": layout._internal, "entries": entries, "entryCount": len(ranges)},
        )
        handle = self._libf.wgpuDeviceCreateBindGroup(self._device._internal, descriptor)
        return self._api.GPUBindGroup("", handle, self._device)

    def nanoseconds_per_tick(self) -> float:
        return float(self._lib.wgpuQueueGetTimestampPeriod(self._device.queue._internal))
