"""The WebGPU provider."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .._node import Node
from .._provider import DeviceTensor, Executable, Partition, Provider
from .adapters import describe_adapter
from .device import open_device
from .device_tensor import GpuTensor
from .executable import GpuExecutable
from .memory import Arena
from .options import parse_options
from .registry import REGISTRY, decline, input_forms
from .tiles import tiles_for
from .weights import Weights


class WebGpuProvider(Provider):
    name = "webgpu"
    onnxruntime_name = "WebGpuExecutionProvider"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._options = parse_options(options)
        self.device = open_device(self._options)
        self._tiles = tiles_for(self.device.handle.adapter, self._options.kernel_family)
        self._arena = Arena(self.device)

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
                nodes = weights.adopt(partition.nodes, partition.constants)
                return GpuExecutable(
                    self.device, self._tiles, self._arena, weights, nodes, partition.inputs, partition.outputs
                )
            except BaseException:
                weights.free()
                raise

    def describe(self) -> dict[str, str]:
        return {
            **describe_adapter(self.device.handle.adapter),
            "kernel_family": self._tiles.family,
            "features": ", ".join(sorted(self.device.features)) or "core",
            "limits": "core" if self._options.core_only else "adapter's",
        }

    def upload(self, array: np.ndarray) -> DeviceTensor:
        return GpuTensor.upload(self.device, array)

    def wrap(self, buffer: Any, dtype: Any, shape: Sequence[int]) -> DeviceTensor:
        """A tensor over a wgpu buffer of this provider's device, which the caller keeps owning."""
        return GpuTensor.wrap(self.device, buffer, np.dtype(dtype), tuple(map(int, shape)))

    def close(self) -> None:
        with self.device.releasing():
            self._arena.free()
            self.device.pool.clear()
