"""A partition's constants: packed where an operator asks for it, and uploaded once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._interface.node import Node
from ..._interface.raw import from_bytes, to_bytes
from ..device.device import Device
from ..device.memory import Memory
from ..shaders.elements import DType, packed_size
from .registry import REGISTRY, input_forms
from .tensors import Packed, Shape, Storage, Tensor

_KNOWN_ELEMENTS = 64
"""Operators may look at the value of a weight this small."""

Weight = Tensor | Packed | np.ndarray


class Layout(NamedTuple):
    name: str
    """Distinguishes the ways in which one weight may be packed."""
    arrange: Callable[[np.ndarray, bool], np.ndarray]
    """Also takes whether the kernels are those for hardware. Either family must read the result."""


Packer = Callable[[Node, np.ndarray], Layout | None]


class Weights:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.values: dict[str, Weight] = {}

    def adopt(self, nodes: Sequence[Node], constants: Mapping[str, np.ndarray], hardware: bool) -> list[Node]:
        """Upload what the nodes read. Returns them without the arrays, and with packed weights renamed."""
        on_host: set[str] = set()
        on_device: set[str] = set()
        adopted = []
        for node in nodes:
            kernel = None if node.shape_arithmetic else REGISTRY.find(node)
            if kernel is None:
                on_host.update(node.inputs)
                adopted.append(dataclasses.replace(node, constants={}))
                continue
            inputs = list(node.inputs)
            for position, (name, form) in enumerate(zip(node.inputs, input_forms(kernel, node), strict=True)):
                packer = kernel.traits.get("packs", {}).get(position)
                array = constants.get(name)
                if array is not None and array.size and packer and (layout := packer(node, array)):
                    inputs[position] = self._pack(name, array, layout, hardware)
                else:
                    (on_host if form == "host" else on_device).add(name)
            adopted.append(dataclasses.replace(node, inputs=tuple(inputs), constants={}))
        for name, array in constants.items():
            if name in on_device:
                self.values[name] = self.upload(array, known=name in on_host or array.size <= _KNOWN_ELEMENTS)
            elif name in on_host:
                self.values[name] = array
        return adopted

    def _pack(self, name: str, array: np.ndarray, layout: Layout, hardware: bool) -> str:
        packed_name = f"{name}\0{layout.name}"
        if packed_name not in self.values:
            self.values[packed_name] = Packed(self.upload(layout.arrange(array, hardware)), array.shape)
        return packed_name

    def upload(self, array: np.ndarray, known: bool = False) -> Tensor:
        value = array.copy() if known else None
        return self.upload_bytes(to_bytes(array), array.dtype, array.shape, value)

    def upload_bytes(self, data: np.ndarray, dtype: DType, shape: Shape, value: np.ndarray | None) -> Tensor:
        memory = Memory(self._device.heap, data.size)
        try:
            memory.write(data)
        except BaseException:
            memory.free()
            raise
        return Tensor(Storage(data.size, memory=memory), dtype, shape, packed=True, value=value)

    def download(self, tensor: Tensor) -> np.ndarray:
        assert tensor.storage.memory is not None
        data = tensor.storage.memory.download(packed_size(tensor.dtype, tensor.size))
        return from_bytes(data, tensor.dtype, tensor.shape)

    def free(self) -> None:
        while self.values:
            _, weight = self.values.popitem()
            tensor = weight.tensor if isinstance(weight, Packed) else weight
            if isinstance(tensor, Tensor) and tensor.storage.memory is not None:
                tensor.storage.memory.free()
