"""A wgpu device with its caches. Sessions with the same adapter and limits share one."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import DeviceLost, EPFail, OutOfMemory, ProviderUnavailable
from .adapters import choose_adapter
from .memory import Memory, Part, Pool, size_class
from .native import Copy, Launch, Native
from .options import Options
from .shaders import UNIFORM_BYTES, ShaderKey, render

_CORE_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroup-size-z": 64,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-workgroups-per-dimension": 65535,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}
_WANTED_FEATURES = frozenset({"subgroup", "timestamp-query"})
_MAX_PIPELINES = 1024
_MAX_BIND_GROUPS = 16384
_MAX_PENDING_UPLOAD = 16 << 20
_MAX_KEPT_STAGING = 64 << 20


@dataclass(frozen=True, eq=False, slots=True)
class Pipeline:
    handle: Any
    layout: Any


class Device:
    """Use it only inside `with device.exclusive():`."""

    def __init__(self, handle: Any, core_only: bool) -> None:
        self.handle = handle
        self.native = Native(handle)
        self.limits = {**handle.limits, **(_CORE_LIMITS if core_only else {})}
        self.features = frozenset() if core_only else _WANTED_FEATURES & set(handle.features)
        self.max_bindings: int = self.limits["max-storage-buffers-per-shader-stage"]
        largest = min(self.limits["max-storage-buffer-binding-size"], self.limits["max-buffer-size"], 1 << 30)
        self.part_size: int = 1 << (largest.bit_length() - 1)
        self.lost = False
        self.live_bytes = 0
        self.shaders_compiled = 0
        self.pool = Pool(self)
        self._lock = threading.RLock()
        self._pipelines: dict[tuple[ShaderKey, str | None], Pipeline] = {}
        self._layouts: dict[tuple[bool, ...], tuple[Any, Any]] = {}
        self._bind_groups: dict[tuple[Any, ...], Any] = {}
        self._uniforms: Any = None
        self._loaded_uniforms: bytes | None = None
        self._staging: Any = None
        self._pending_upload = 0

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the device, and turn wgpu's errors into the runtime's."""
        import wgpu

        with self._lock:
            if self.lost:
                raise DeviceLost("the WebGPU device was lost; make a new session")
            try:
                yield
            except (wgpu.GPUError, RuntimeError) as error:
                if isinstance(error, NotImplementedError):
                    raise
                if not self.is_alive():
                    raise DeviceLost(f"the WebGPU device was lost; make a new session ({error})") from error
                if isinstance(error, wgpu.GPUOutOfMemoryError):
                    self.pool.clear()
                    raise OutOfMemory(f"the WebGPU device is out of memory: {error}") from error
                raise EPFail(f"WebGPU failed: {error}") from error

    @contextlib.contextmanager
    def releasing(self) -> Iterator[None]:
        """Hold the device to free memory, which a lost device allows too."""
        with self._lock:
            yield
            self.pool.collect()

    def is_alive(self) -> bool:
        """wgpu reports a loss to its log only, so ask for something that any live device grants."""
        import wgpu

        if not self.lost:
            try:
                # Not a command buffer: wgpu never frees one that is not submitted.
                self.create_buffer(4, "COPY_DST")
            except wgpu.GPUError as error:
                self.lost = not isinstance(error, wgpu.GPUOutOfMemoryError)
        return not self.lost

    def create_buffer(self, size: int, usage: str) -> Any:
        return self.handle.create_buffer(size=size, usage=usage)

    def write(self, buffer: Any, offset: int, data: Any) -> None:
        # wgpu holds a staging copy of every write until the queue has drained.
        for start in range(0, len(data), _MAX_PENDING_UPLOAD):
            piece = data[start : start + _MAX_PENDING_UPLOAD]
            if self._pending_upload + len(piece) > _MAX_PENDING_UPLOAD:
                self.wait()
            self.native.write(buffer, offset + start, piece)
            self._pending_upload += len(piece)

    def wait(self, launches: Sequence[Launch] = ()) -> None:
        """Run any dispatches, and wait until the queue has drained."""
        self.native.submit(launches)
        self.native.wait()
        self._pending_upload = 0

    def run_and_read(
        self, launches: Sequence[Launch], reads: Sequence[tuple[Memory, int]]
    ) -> list[np.ndarray]:
        """Run the dispatches, then fetch the given number of bytes from each memory."""
        results = [np.empty(size, np.uint8) for _, size in reads]
        batch: list[tuple[Part, int, int, np.ndarray]] = []
        total = 0
        for (memory, size), result in zip(reads, results, strict=True):
            for index, (part, length) in enumerate(memory.spans(size)):
                if total + length > self.part_size:
                    self._fetch(launches, batch, total)
                    launches, batch, total = (), [], 0
                batch.append((part, total, length, result[index * self.part_size :][:length]))
                total += length
        self._fetch(launches, batch, total)
        return results

    def _fetch(
        self, launches: Sequence[Launch], batch: list[tuple[Part, int, int, np.ndarray]], total: int
    ) -> None:
        if not total:
            self.native.submit(launches)
            return
        staging, self._staging = self._staging, None
        if staging is None or staging.size < total:
            staging = self.create_buffer(size_class(total), "MAP_READ|COPY_DST")
        copies: list[Copy] = [(part.buffer, part.offset, staging, at, size) for part, at, size, _ in batch]
        self.native.submit(launches, copies)
        self.native.read(staging, total, [(at, target) for _, at, _, target in batch])
        self._pending_upload = 0
        if staging.size <= _MAX_KEPT_STAGING:
            self._staging = staging

    def load_uniforms(self, data: bytes) -> None:
        """Put a plan's sizes in the one uniform buffer, which every bind group holds."""
        if data is self._loaded_uniforms or not data:
            return
        if self._uniforms is None or self._uniforms.size < len(data) + UNIFORM_BYTES:
            self._uniforms = self.create_buffer(max(1 << 16, 2 * len(data)), "UNIFORM|COPY_DST")
            self._forget_all_bind_groups()
        self.write(self._uniforms, 0, data)
        self._loaded_uniforms = data

    def pipeline(self, key: ShaderKey, source: str | None = None) -> Pipeline:
        """A `source` from a context is cached apart, so that a file cannot affect other sessions."""
        pipeline = self._pipelines.pop((key, source), None) or self._compile(key, source or render(key))
        self._pipelines[key, source] = pipeline
        if len(self._pipelines) > _MAX_PIPELINES:
            del self._pipelines[next(iter(self._pipelines))]
        return pipeline

    def _compile(self, key: ShaderKey, source: str) -> Pipeline:
        writable = tuple(binding.access != "read" for binding in key.bindings for _ in range(binding.parts))
        if writable not in self._layouts:
            kinds: list[dict[str, Any]] = [{"type": "uniform", "has_dynamic_offset": True}]
            kinds += [{"type": "storage" if write else "read-only-storage"} for write in writable]
            layout = self.handle.create_bind_group_layout(
                entries=[{"binding": i, "visibility": "COMPUTE", "buffer": k} for i, k in enumerate(kinds)]
            )
            self._layouts[writable] = layout, self.handle.create_pipeline_layout(bind_group_layouts=[layout])
        layout, pipeline_layout = self._layouts[writable]
        module = self.handle.create_shader_module(label=key.template, code=source)
        handle = self.handle.create_compute_pipeline(
            label=key.template, layout=pipeline_layout, compute={"module": module, "entry_point": "main"}
        )
        self.shaders_compiled += 1
        return Pipeline(handle, layout)

    def bind_group(self, key: tuple[Any, ...]) -> Any:
        """`key` is a layout, then the parts to bind."""
        group = self._bind_groups.get(key)
        if group is None:
            if len(self._bind_groups) >= _MAX_BIND_GROUPS:
                self._forget_all_bind_groups()
            layout, *parts = key
            ranges = [(self._uniforms, 0, UNIFORM_BYTES), *((p.buffer, p.offset, p.size) for p in parts)]
            group = self._bind_groups[key] = self.native.bind_group(layout, ranges)
            for part in parts:
                part.bind_groups.add(key)
        return group

    def forget_bind_groups(self, part: Part) -> None:
        for key in list(part.bind_groups):
            self._forget_bind_group(key)

    def _forget_all_bind_groups(self) -> None:
        for key in list(self._bind_groups):
            self._forget_bind_group(key)

    def _forget_bind_group(self, key: tuple[Any, ...]) -> None:
        del self._bind_groups[key]
        for part in key[1:]:
            part.bind_groups.discard(key)


_opening = threading.Lock()
_ours: dict[tuple[Any, bool], Device] = {}
_users: weakref.WeakValueDictionary[tuple[Any, bool], Device] = weakref.WeakValueDictionary()


def open_device(options: Options) -> Device:
    """The shared device for these options; a new one if that was lost."""
    with _opening:
        source = options.device or choose_adapter(options)
        # Ours stay, for their compiled shaders. What the user brought goes with its last session.
        cache = _users if options.device or options.adapter else _ours
        device = cache.get((source, options.core_only))
        if device is None or not device.is_alive():
            device = Device(options.device or _request(source, options.core_only), options.core_only)
            if not device.is_alive():
                raise DeviceLost("the WebGPU device given in the options is lost")
            cache[source, options.core_only] = device
        return device


def _request(adapter: Any, core_only: bool) -> Any:
    try:
        if core_only:
            return adapter.request_device_sync(required_limits=_CORE_LIMITS)
        return adapter.request_device_sync(required_features=sorted(_WANTED_FEATURES & adapter.features))
    except RuntimeError as error:
        raise ProviderUnavailable(f"{adapter.info['device']} gave no WebGPU device: {error}") from error
