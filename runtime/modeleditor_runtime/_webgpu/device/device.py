"""A wgpu device with its caches. Sessions with the same adapter and limits share one."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..._errors import EPFail, Error, OutOfMemory, ProviderUnavailable
from ..shaders.shaders import UNIFORM_BYTES, ShaderKey, render
from . import forks
from .adapters import choose_adapter
from .batches import batch_work
from .guard import Aborted, Guard
from .memory import Heap
from .native import Native, is_out_of_memory
from .options import Options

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
        self.batch_work = batch_work(handle.adapter)
        self.shaders_compiled = 0
        self._lock = threading.RLock()
        self._is_held = False
        self._pipelines = functools.lru_cache(_MAX_PIPELINES)(self._compile)
        self._layouts: dict[tuple[bool, ...], tuple[Any, Any]] = {}
        self._loaded_uniforms: bytes | None = None
        self._releases: collections.deque[Callable[[], object]] = collections.deque()
        with self.exclusive():
            heap = self.heap = Heap(self.native, self.limits)
        self.queue, self.pool, self.bind_groups = heap.queue, heap.pool, heap.bind_groups
        self.part_size, self.max_bindings = heap.part_size, heap.max_bindings

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the device, and turn wgpu's errors into the runtime's."""
        if forks.inherited:
            raise ProviderUnavailable(forks.ADVICE)
        try:
            with self._lock:
                if self.native.loss is not None:
                    raise self.native.lose(self.native.loss)
                was_held = self._is_held
                try:
                    self._is_held = True
                    yield
                except Exception as error:
                    import wgpu

                    ours = isinstance(error, (Error, NotImplementedError))
                    if ours or not isinstance(error, (wgpu.GPUError, RuntimeError, MemoryError)):
                        raise
                    raise self._translated(error) from error
                finally:
                    self._is_held = was_held
        finally:
            if self._releases:
                self._release_if_idle()

    def _translated(self, error: Exception) -> Error:
        text = " ".join(str(error).split())
        if is_out_of_memory(error):
            # wgpu gives up a device that has no room for something of its own, such as a pipeline.
            self.is_alive("it ran out of memory")
            return OutOfMemory(f"WebGPU is out of memory: {text}")
        return EPFail(f"WebGPU failed: {error}") if self.is_alive(text) else self.native.lose(text)

    def is_alive(self, cause: str = "it was reset or destroyed") -> bool:
        import wgpu

        if self.native.loss is None:
            try:
                self.native.probe()
            except wgpu.GPUError:
                self.native.lose(cause)
        return self.native.loss is None

    def release(self, free: Callable[[], object]) -> None:
        """Free memory now, or when the device's holder is done. Finalisers call this from any thread."""
        if not forks.inherited:
            self._releases.append(free)
            self._release_if_idle()

    def _release_if_idle(self) -> None:
        while self._releases and not self._is_held and self._lock.acquire(blocking=False):
            try:
                self._is_held = True
                while self._releases:
                    self._releases.popleft()()
                self.pool.collect()
            finally:
                self._is_held = False
                self._lock.release()

    def trim(self) -> None:
        """Give back the memory that is kept only for speed."""
        self.pool.clear()
        # The copies that wait for a batch hold their buffers. A loss is reported by the next use.
        with contextlib.suppress(Error), self.exclusive():
            self.queue.flush()
        self.queue.trim()

    def load_uniforms(self, data: bytes) -> None:
        """Put a plan's sizes in the uniform buffer."""
        if data is self._loaded_uniforms or not data:
            return
        self._loaded_uniforms = None
        groups = self.bind_groups
        if groups.uniforms is None or groups.uniforms.size < len(data) + UNIFORM_BYTES:
            groups.replace_uniforms(self.heap.create_buffer(max(1 << 16, 2 * len(data)), "UNIFORM|COPY_DST"))
        self.queue.write(groups.uniforms, 0, memoryview(data))
        self._loaded_uniforms = data

    def pipeline(self, key: ShaderKey, source: str | None = None) -> Pipeline:
        """A `source` from a context is cached apart, so that a file cannot affect other sessions."""
        return self._pipelines(key, source)

    def _compile(self, key: ShaderKey, source: str | None) -> Pipeline:
        writable = tuple(binding.access != "read" for binding in key.bindings for _ in range(binding.parts))
        if writable not in self._layouts:
            kinds: list[dict[str, Any]] = [{"type": "uniform", "has_dynamic_offset": True}]
            kinds += [{"type": "storage" if write else "read-only-storage"} for write in writable]
            layout = self.handle.create_bind_group_layout(
                entries=[{"binding": i, "visibility": "COMPUTE", "buffer": k} for i, k in enumerate(kinds)]
            )
            self._layouts[writable] = layout, self.handle.create_pipeline_layout(bind_group_layouts=[layout])
        layout, pipeline_layout = self._layouts[writable]
        module = self.handle.create_shader_module(label=key.template, code=source or render(key))
        handle = self.handle.create_compute_pipeline(
            label=key.template, layout=pipeline_layout, compute={"module": module, "entry_point": "main"}
        )
        self.shaders_compiled += 1
        return Pipeline(handle, layout)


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
