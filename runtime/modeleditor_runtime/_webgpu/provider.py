"""The WebGPU provider."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from .._errors import ProviderUnavailable
from .._interface.node import Node
from .._interface.provider import DeviceTensor, Executable, Partition, Provider
from . import context
from .device import forks
from .device.adapters import describe_adapter, list_adapters, number_adapter
from .device.device import open_device
from .device.device_tensor import GpuTensor
from .device.memory import Arena
from .device.native import device_of
from .device.options import SPELLINGS, Options
from .device.tiles import tiles_for
from .payload import stated_checksum
from .plans.executable import GpuExecutable
from .tracing.registry import REGISTRY, decline, input_forms
from .tracing.weights import Weights


class WebGpuProvider(Provider):
    name = "webgpu"
    onnxruntime_name = "WebGpuExecutionProvider"
    Settings, option_spellings = Options, SPELLINGS
    settings: Options
    location, device_types = GpuTensor.location, ("gpu",)
    arithmetic = "wgsl"
    evaluates_shapes = True
    context_source = "modeleditor.webgpu"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self.device = open_device(self.settings)
        self.tiles = tiles_for(self.device.handle.adapter, self.settings.kernel_family)
        self._arena = Arena(self.device.heap)
        self._weights: weakref.WeakSet[Weights] = weakref.WeakSet()
        self._has_compiled = False

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        if forks.inherited and forks.found_hardware:
            raise ProviderUnavailable(forks.ADVICE)
        return list_adapters()

    @classmethod
    def for_buffer(cls, buffer: Any) -> Self:
        return cls({"device": device_of(buffer)})

    def decline(self, node: Node) -> str | None:
        return decline(node)

    def host_inputs(self, node: Node) -> Collection[int]:
        kernel = REGISTRY.find(node)
        forms = input_forms(kernel, node) if kernel else []
        return [position for position, form in enumerate(forms) if form == "host"]

    def compile(self, partition: Partition) -> Executable:
        weights = Weights(self.device)
        with self.device.exclusive():
            try:
                nodes = weights.adopt(partition.nodes, partition.constants, self.tiles.family == "hardware")
                return self._executable(weights, nodes, partition.inputs, partition.outputs, {})
            except BaseException:
                weights.free()
                raise

    def _executable(self, weights: Weights, *arguments: Any) -> GpuExecutable:
        self._weights.add(weights)
        self._has_compiled = True
        return GpuExecutable(self.device, self.tiles, self._arena, weights, *arguments)

    def save_context(self, partitions: Mapping[str, Executable]) -> bytes:
        with self.device.exclusive():
            return context.save(cast("Mapping[str, GpuExecutable]", partitions))

    def context_digest(self, payload: memoryview) -> bytes:
        return stated_checksum(payload)

    def load_context(self, payload: memoryview) -> Mapping[str, Executable]:
        with self.device.exclusive():
            return context.load(payload, self.device, self._executable)

    def describe(self) -> dict[str, str]:
        return {
            **describe_adapter(self.device.handle.adapter),
            "kernel_family": self.tiles.family,
            "features": ", ".join(sorted(self.device.features)) or "core",
            "limits": "core" if self.settings.core_only else "adapter's",
        }

    def device_numbers(self) -> dict[str, int]:
        return number_adapter(self.device.handle.adapter)

    def upload(self, array: np.ndarray) -> DeviceTensor:
        return GpuTensor.upload(self.device, array)

    def wrap(self, buffer: Any, dtype: Any, shape: Sequence[int]) -> DeviceTensor:
        """A tensor over a wgpu buffer of this provider's device, which the caller keeps owning."""
        return GpuTensor.wrap(self.device, buffer, np.dtype(dtype), tuple(map(int, shape)))

    def close(self) -> None:
        if self._has_compiled:  # After a mere upload, the pool's buffers serve the next one.
            self.device.release(self._free)

    def _free(self) -> None:
        for weights in list(self._weights):
            weights.free()
        self._arena.free()
        self.device.trim()
