"""The only file that uses wgpu-py's private names. They tie us to one minor version of it.

The calls of every run go straight to wgpu-native: wgpu-py's wrappers and its polling thread would add a few
tenths of a millisecond to each. Nor does it tell a buffer's device, or offer anything for a forked process.
Calls through `libf` raise wgpu's errors. Those through `lib` only record, and fail when the encoder finishes.
cffi parses all of wgpu's typedefs again for each type that is named in a string, so few are.
"""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from ..._errors import DeviceLost
from . import guard

Launch = tuple[Any, Any, int | None, tuple[int, int]]
"""A pipeline, a bind group, a uniform offset if it has uniforms, and a grid."""

Copy = tuple[Any, int, Any, int, int]
"""A buffer and an offset to copy from, the same to copy to, and a size."""

Clock = tuple[Any, Any]
"""A query set for the start and end of each launch, and the buffer that takes those times."""

_LONGEST_SPIN = 0.002


class Native:
    """`submit`, `wait` and `map` abort if the driver fails in them: call them through a `Guard`."""

    def __init__(self, device: Any) -> None:
        from wgpu.backends.wgpu_native import _api

        self.device, self._api = device, _api
        self.loss: str | None = None
        self._ffi, self._lib, self._libf = _api.ffi, _api.lib, _api.libf
        self._statuses: list[int] = []
        self._on_mapped = self._callback_info(self._lib.wgpuBufferMapAsync)
        self._on_done = self._callback_info(self._lib.wgpuQueueOnSubmittedWorkDone)
        self._handle, self._queue = device._internal, device.queue._internal
        self._offsets = self._ffi.new(self._last_argument(self._lib.wgpuComputePassEncoderSetBindGroup))

    def _last_argument(self, function: Any) -> Any:
        return self._ffi.typeof(function).args[-1]

    def _callback_info(self, function: Any) -> dict[str, Any]:
        fields, note = dict(self._last_argument(function).fields), self._statuses.append
        return {
            **dict.fromkeys(fields, self._ffi.NULL),
            "mode": self._lib.WGPUCallbackMode_AllowProcessEvents,
            "callback": self._ffi.callback(fields["callback"].type, lambda status, *_: note(status)),
        }

    def submit(
        self,
        before: Iterable[Copy],
        cleared: tuple[Any, int, int] | None,
        launches: Sequence[Launch],
        after: Iterable[Copy],
        clock: Clock | None,
    ) -> int:
        """Queue copies, the clearing of a range, a compute pass and more copies. Returns their number.

        With a `clock`, every launch but the last is timed in a pass of its own.
        """
        ffi, lib, libf = self._ffi, self._lib, self._libf
        encoder = libf.wgpuDeviceCreateCommandEncoder(self._handle, ffi.NULL)
        try:
            self._copy(encoder, before)
            if cleared is not None:
                lib.wgpuCommandEncoderClearBuffer(encoder, cleared[0]._internal, *cleared[1:])
            if clock is not None:
                self._time(encoder, launches[:-1], *clock)
                launches = launches[-1:]
            if launches:
                self._compute(encoder, launches, ffi.NULL)
            self._copy(encoder, after)
            commands = libf.wgpuCommandEncoderFinish(encoder, ffi.NULL)
        finally:
            lib.wgpuCommandEncoderRelease(encoder)
        number: int = lib.wgpuQueueSubmitForIndex(self._queue, 1, [commands])
        lib.wgpuCommandBufferRelease(commands)
        return number

    def _copy(self, encoder: Any, copies: Iterable[Copy]) -> None:
        copy = self._lib.wgpuCommandEncoderCopyBufferToBuffer
        for source, start, target, offset, size in copies:
            copy(encoder, source._internal, start, target._internal, offset, size)

    def _time(self, encoder: Any, launches: Sequence[Launch], queries: Any, times: Any) -> None:
        writes = self._ffi.new("WGPUPassTimestampWrites *", {"querySet": queries._internal})
        descriptor = self._ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        for index, launch in enumerate(launches):
            writes.beginningOfPassWriteIndex, writes.endOfPassWriteIndex = 2 * index, 2 * index + 1
            self._compute(encoder, [launch], descriptor)
        self._lib.wgpuCommandEncoderResolveQuerySet(
            encoder, queries._internal, 0, 2 * len(launches), times._internal, 0
        )

    def _compute(self, encoder: Any, launches: Sequence[Launch], descriptor: Any) -> None:
        lib = self._lib
        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        current, offsets = None, self._offsets
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
        for pipeline, bind_group, offset, (width, height) in launches:
            if pipeline is not current:
                set_pipeline(compute, pipeline._internal)
                current = pipeline
            offsets[0] = offset or 0
            set_bind_group(compute, 0, bind_group._internal, offset is not None, offsets)
            dispatch(compute, width, height, 1)
        lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)

    def wait(self, submission: int) -> None:
        if guard.SURVIVES_ABORTS:
            self._lib.wgpuDevicePoll(self._handle, True, [submission])
        else:
            self._statuses.clear()
            self._lib.wgpuQueueOnSubmittedWorkDone(self._queue, self._on_done)
            self._await_callbacks(1)

    def map(self, readable: Any, size: int, writable: Sequence[Any]) -> None:
        """Wait for the queue, and map the start of one buffer and the whole of the others."""
        lib = self._lib
        self._statuses.clear()
        lib.wgpuBufferMapAsync(readable._internal, lib.WGPUMapMode_Read, 0, size, self._on_mapped)
        for buffer in writable:
            lib.wgpuBufferMapAsync(buffer._internal, lib.WGPUMapMode_Write, 0, buffer.size, self._on_mapped)
        self._await_callbacks(1 + len(writable))
        if set(self._statuses) != {lib.WGPUMapAsyncStatus_Success}:
            raise RuntimeError(f"a buffer could not be mapped (statuses {self._statuses})")

    def _await_callbacks(self, count: int) -> None:
        while guard.SURVIVES_ABORTS and len(self._statuses) < count:
            self._lib.wgpuDevicePoll(self._handle, True, self._ffi.NULL)
        start = time.perf_counter()
        while len(self._statuses) < count:
            # This is the one poll that does not abort on a lost device, and it cannot block.
            self._lib.wgpuInstanceProcessEvents(self._api.get_wgpu_instance())
            if (waited := time.perf_counter() - start) > _LONGEST_SPIN:
                self.probe()
                time.sleep(min(waited / 32, 0.01))

    def mapped_bytes(self, buffer: Any, size: int) -> memoryview:
        """Valid until `unmap`."""
        return memoryview(
            self._ffi.buffer(self._lib.wgpuBufferGetMappedRange(buffer._internal, 0, size), size)
        )

    def unmap(self, buffer: Any) -> None:
        self._lib.wgpuBufferUnmap(buffer._internal)

    def is_destroyed(self, unmapped: Any) -> bool:
        """wgpu has no such question, but says so when it refuses to unmap the buffer."""
        try:
            self._libf.wgpuBufferUnmap(unmapped._internal)
        except self._api.classes.GPUError as error:
            return "destroyed" in str(error)
        return False

    def probe(self) -> None:
        """Raise if the device is lost. wgpu reports a loss to its log only, so ask it for something."""
        import wgpu

        try:
            # Not a command buffer: wgpu never frees one that is not submitted.
            self.device.create_buffer(size=4, usage="COPY_DST")
        except wgpu.GPUError as error:
            if not is_out_of_memory(error):
                raise

    def lose(self, cause: str) -> DeviceLost:
        """Give the device up, and return the error to raise."""
        if self.loss is None:
            self.loss = cause
            self.abandon()
        return DeviceLost(f"the WebGPU device was lost ({self.loss}); make a new session")

    def abandon(self) -> None:
        """Never release the device, not even at exit: wgpu would wait for it, and abort if it is lost."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def bind_group(self, layout: Any, ranges: Sequence[tuple[Any, int, int]]) -> Any:
        """Each range is a buffer, an offset and a size."""
        entries = self._ffi.new(
            "WGPUBindGroupEntry[]",
            [
                {"binding": index, "buffer": buffer._internal, "offset": offset, "size": size}
                for index, (buffer, offset, size) in enumerate(ranges)
            ],
        )
        descriptor = {"layout": layout._internal, "entries": entries, "entryCount": len(ranges)}
        handle = self._libf.wgpuDeviceCreateBindGroup(self._handle, [descriptor])
        return self._api.GPUBindGroup("", handle, self.device)

    def nanoseconds_per_tick(self) -> float:
        return float(self._lib.wgpuQueueGetTimestampPeriod(self._queue))


def device_of(buffer: object) -> Any:
    """The wgpu device that made a buffer, or None if it is no object of wgpu's."""
    return getattr(buffer, "_device", None)


def has_loaded_drivers() -> bool:
    """Whether anything in this process has made wgpu load them. Imports nothing."""
    return getattr(sys.modules.get("wgpu.backends.wgpu_native._helpers"), "_the_instance", None) is not None


def disable_finalisers() -> None:
    """For a forked child, in which releasing any of wgpu's objects could hang."""
    api = sys.modules["wgpu.backends.wgpu_native._api"]
    for owner in (api.GPUObjectBase, api.GPUAdapter, api.GPUDevice):
        owner._release = lambda _: None


def is_out_of_memory(error: BaseException) -> bool:
    """wgpu-native reports most refused allocations as validation errors."""
    return isinstance(error, MemoryError) or "Not enough memory left" in str(error)
