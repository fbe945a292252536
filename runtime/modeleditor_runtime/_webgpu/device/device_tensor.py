"""Tensors that stay on the device between runs."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from ..._errors import InvalidArgument
from ..._interface.provider import DeviceTensor, on_host
from ..._interface.raw import from_bytes, to_bytes
from ..shaders.elements import STORABLE, DType, packed_size
from .device import Device
from .memory import Memory
from .native import device_of
from .sizes import round_up


class GpuTensor(DeviceTensor):
    location = "gpu-buffer"

    def __init__(self, device: Device, memory: Memory, dtype: DType, shape: tuple[int, ...]) -> None:
        self.dtype = dtype
        self.shape = shape
        self.device = device
        self._memory = memory
        self._shared = not memory.owned
        """Whether the user has its buffer, and so may submit work on it, or destroy it, at any time."""
        self._release = weakref.finalize(self, device.pool.give_back, memory)

    @classmethod
    def empty(cls, device: Device, dtype: DType, shape: tuple[int, ...]) -> GpuTensor:
        """Only while the device is held."""
        return cls(device, device.pool.take(packed_size(dtype, math.prod(shape))), dtype, shape)

    @classmethod
    def upload(cls, device: Device, array: np.ndarray) -> GpuTensor:
        _check_storable(array.dtype)
        with device.exclusive():
            tensor = cls.empty(device, array.dtype, array.shape)
            tensor.memory.write(to_bytes(array))
        return tensor

    @classmethod
    def wrap(cls, device: Device, buffer: Any, dtype: DType, shape: tuple[int, ...]) -> GpuTensor:
        import wgpu

        _check_storable(dtype)
        if not isinstance(buffer, wgpu.GPUBuffer):
            raise InvalidArgument(f"expected a wgpu.GPUBuffer, not {type(buffer).__name__}")
        # Binding another device's buffer aborts the process inside wgpu.
        if device_of(buffer) is not device.handle:
            raise InvalidArgument("the buffer belongs to another device: pass that as the `device` option")
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
        if buffer.usage & usage != usage:
            raise InvalidArgument("the buffer's usage must include STORAGE and COPY_SRC")
        size = round_up(packed_size(dtype, math.prod(shape)), 4)
        if buffer.size < size:
            raise InvalidArgument(f"{dtype}{list(shape)} needs {size} bytes; the buffer has {buffer.size}")
        return cls(device, Memory(device.heap, size, users_buffer=buffer), dtype, shape)

    @property
    def memory(self) -> Memory:
        """Only while the device is held."""
        buffer = self.identity
        # wgpu would notice only when the work is submitted, which costs the device.
        if self._shared and buffer.map_state != "unmapped":
            raise InvalidArgument("the tensor's buffer is mapped: unmap it first")
        if self._shared and self.device.native.is_destroyed(buffer):
            raise InvalidArgument("the tensor's buffer was destroyed")
        return self._memory

    @property
    def nbytes(self) -> int:
        return packed_size(self.dtype, math.prod(self.shape))

    @property
    def buffer(self) -> Any:
        if len(self._memory.buffers) > 1:
            raise InvalidArgument(f"a tensor of {self.nbytes:,} bytes spans several of this device's buffers")
        with self.device.exclusive():
            self.device.queue.flush()
        self._shared = True
        return self.identity

    @property
    def identity(self) -> Any:
        if not self._release.alive:
            raise InvalidArgument("the tensor was disposed")
        return self._memory.buffers[0]

    def wait(self) -> None:
        with self.device.exclusive():
            self.device.queue.wait()

    def download(self) -> np.ndarray:
        with self.device.exclusive():
            data = self.memory.download(self.nbytes)
        return from_bytes(data, self.dtype, self.shape)

    def assign(self, source: np.ndarray | DeviceTensor) -> None:
        import wgpu

        if (source.dtype, source.shape) != (self.dtype, self.shape):
            raise InvalidArgument(
                f"cannot put {source.dtype}{list(source.shape)} in a tensor of {self.dtype}{list(self.shape)}"
            )
        if not self.identity.usage & wgpu.BufferUsage.COPY_DST:
            raise InvalidArgument("the buffer's usage must include COPY_DST")
        queue = self.device.queue
        # Copies wait for the next batch, unless the user could tell.
        if not (isinstance(source, GpuTensor) and source.device is self.device):
            data = to_bytes(on_host(source))
            with self.device.exclusive():
                self.memory.write(data)
                if self._shared:
                    queue.flush()
        elif source.identity is not self.identity:
            with self.device.exclusive():
                spans = zip(source.memory.spans(self.nbytes), self.memory.spans(self.nbytes), strict=True)
                for (old, size), (new, _) in spans:
                    queue.copy((old.buffer, old.offset, new.buffer, new.offset, size))
                if self._shared or source._shared:
                    queue.flush()

    def dispose(self) -> None:
        self.device.release(self._release)


def _check_storable(dtype: DType) -> None:
    if dtype not in STORABLE:
        name = "string" if dtype.kind in "OUS" else dtype.name
        raise InvalidArgument(f"{name} tensors cannot be on the GPU")
