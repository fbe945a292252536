"""A wgpu device with its caches. Sessions with the same adapter and limits share one."""

from __future__ import annotations

import atexit
import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..._errors import DeviceLost, EPFail, Error, OutOfMemory, ProviderUnavailable
from ..shaders.shaders import UNIFORM_BYTES, ShaderKey, render
from . import forks
from .adapters import choose_adapter
from .batches import batch_work
from .guard import Aborted, Guard
from .memory import Part, Pool
from .native import Native, is_out_of_memory
from .options import Options
from .submission import Queue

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
        self.batch_work = batch_work(handle.adapter)
        self.live_bytes = 0
        self.shaders_compiled = 0
        self.epoch = 0
        """Changes whenever memory or a bind group that a plan may have looked up is given up."""
        self.pool = Pool(self)
        self._lock = threading.RLock()
        self._pipelines: dict[tuple[ShaderKey, str | None], Pipeline] = {}
        self._layouts: dict[tuple[bool, ...], tuple[Any, Any]] = {}
        self._bind_groups: dict[tuple[Any, ...], Any] = {}
        self._uniforms: Any = None
        self._loaded_uniforms: bytes | None = None
        self._loss: str | None = None
        self._releases: collections.deque[Callable[[], object]] = collections.deque()
        with self.exclusive():
            self.queue = Queue(self)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the device, and turn wgpu's errors into the runtime's."""
        if forks.inherited:
            raise ProviderUnavailable(forks.ADVICE)
        try:
            with self._lock:
                if self._loss is not None:
                    raise self.lose(self._loss)
                try:
                    yield
                except Exception as error:
                    import wgpu

                    ours = isinstance(error, (Error, NotImplementedError))
                    if ours or not isinstance(error, (wgpu.GPUError, RuntimeError, MemoryError)):
                        raise
                    raise self._translated(error) from error
        finally:
            if self._releases:
                self._release_if_idle()

    def _translated(self, error: Exception) -> Error:
        text = " ".join(str(error).split())
        if is_out_of_memory(error):
            # wgpu gives up a device that has no room for something of its own, such as a pipeline.
            self.is_alive("it ran out of memory")
            return OutOfMemory(f"WebGPU is out of memory: {text}")
        return EPFail(f"WebGPU failed: {error}") if self.is_alive(text) else self.lose(text)

    def is_alive(self, cause: str = "it was reset or destroyed") -> bool:
        import wgpu

        if self._loss is None:
            try:
                self.native.probe()
            except wgpu.GPUError:
                self.lose(cause)
        return self._loss is None

    def lose(self, cause: str) -> DeviceLost:
        """Give the device up, and return the error to raise."""
        if self._loss is None:
            self._loss = cause
            self.native.abandon()
        return DeviceLost(f"the WebGPU device was lost ({self._loss}); make a new session")

    def release(self, free: Callable[[], object]) -> None:
        """Free memory now, or when the device's holder is done. Finalisers call this from any thread."""
        if not forks.inherited:
            self._releases.append(free)
            self._release_if_idle()

    def _release_if_idle(self) -> None:
        lock: Any = self._lock
        while self._releases and not lock._is_owned() and lock.acquire(blocking=False):
            try:
                while self._releases:
                    self._releases.popleft()()
                self.pool.collect()
            finally:
                lock.release()

    def trim(self) -> None:
        """Give back the memory that is kept only for speed."""
        self.pool.clear()
        # The copies that wait for a batch hold their buffers. A loss is reported by the next use.
        with contextlib.suppress(Error), self.exclusive():
            self.queue.flush()
        self.queue.trim()

    def create_buffer(self, size: int, usage: str, mapped: bool = False) -> Any:
        import wgpu

        for last_try in (not hasattr(self, "queue"), True):
            try:
                return self.handle.create_buffer(size=size, usage=usage, mapped_at_creation=mapped)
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

    def load_uniforms(self, data: bytes) -> None:
        """Put a plan's sizes in the one uniform buffer, which every bind group holds."""
        if data is self._loaded_uniforms or not data:
            return
        self._loaded_uniforms = None
        if self._uniforms is None or self._uniforms.size < len(data) + UNIFORM_BYTES:
            self._uniforms = self.create_buffer(max(1 << 16, 2 * len(data)), "UNIFORM|COPY_DST")
            self._forget_all_bind_groups()
        self.queue.write(self._uniforms, 0, memoryview(data))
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
        self.epoch += 1
        for key in list(part.bind_groups):
            self._forget_bind_group(key)

    def _forget_all_bind_groups(self) -> None:
        self.epoch += 1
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
    if forks.inherited:
        raise ProviderUnavailable(forks.ADVICE)
    forks.started = True
    with _opening:
        source = options.device or choose_adapter(options)
        # Ours stay, for their compiled shaders. What the user brought goes with its last session.
        cache = _users if options.device or options.adapter else _ours
        device = cache.get((source, options.core_only))
        if device is None or not device.is_alive():
            device = Device(options.device or _request(source, options.core_only), options.core_only)
            cache[source, options.core_only] = device
        return device


def _request(adapter: Any, core_only: bool) -> Any:
    wishes: dict[str, Any] = {"required_features": sorted(_WANTED_FEATURES & adapter.features)}
    if core_only:
        wishes = {"required_limits": _CORE_LIMITS}
    handles = []
    try:
        Guard().call(lambda: handles.append(adapter.request_device_sync(**wishes)))
    except (RuntimeError, Aborted) as error:
        kind = OutOfMemory if is_out_of_memory(error) else ProviderUnavailable
        raise kind(f"{adapter.info['device']} gave no WebGPU device: {error}") from error
    return handles[0]


@atexit.register
def _leave_devices() -> None:
    """Wait here, under the guard, instead of in wgpu's finalisers."""
    for device in list(_ours.values()):
        if not forks.inherited and device._lock.acquire(blocking=False):
            with contextlib.suppress(Error), device.exclusive():
                device.queue.wait()
            device._lock.release()
        device.native.abandon()
