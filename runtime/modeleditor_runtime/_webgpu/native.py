"""The few calls made past wgpu-py, straight to wgpu-native. They tie us to one minor version of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def encode_dispatches(compute: Any, dispatches: Iterable[tuple[Any, Any, int, tuple[int, int]]]) -> None:
    """Takes a pipeline, a bind group, a uniform offset and a grid for each, and ends the pass.

    wgpu-py's wrappers take ten times as long. A pass is validated when it ends, so no error is missed.
    """
    from wgpu.backends.wgpu_native._ffi import ffi, lib

    handle, current = compute._internal, None
    offsets = ffi.new("uint32_t[1]")
    for pipeline, bind_group, offsets[0], (width, height) in dispatches:
        if pipeline is not current:
            lib.wgpuComputePassEncoderSetPipeline(handle, pipeline._internal)
            current = pipeline
        lib.wgpuComputePassEncoderSetBindGroup(handle, 0, bind_group._internal, 1, offsets)
        lib.wgpuComputePassEncoderDispatchWorkgroups(handle, width, height, 1)
    compute.end()


def nanoseconds_per_tick(queue: Any) -> float:
    from wgpu.backends.wgpu_native._ffi import lib

    return float(lib.wgpuQueueGetTimestampPeriod(queue._internal))
