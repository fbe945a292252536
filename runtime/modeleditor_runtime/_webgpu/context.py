"""Saving and loading compiled partitions: optimised nodes, packed weights and shader sources.

Plans are traced again after loading, so a context takes the same dynamic shapes as its model.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import CorruptContext, IncompatibleContext
from .._interface.node import Node, ValueType
from .._interface.raw import from_bytes, to_bytes
from .device.device import Device
from .payload import PayloadReader, PayloadWriter
from .plans.executable import GpuExecutable
from .shaders.elements import packed_size
from .shaders.shaders import templates_digest
from .tracing.registry import decline
from .tracing.tensors import Packed, Tensor
from .tracing.weights import Weight, Weights

_REQUIRED_FEATURES: list[str] = []
"""Weights are packed alike for every device, and a shader that does not suit one is rendered anew."""


def save(partitions: Mapping[str, GpuExecutable]) -> bytes:
    writer = PayloadWriter()
    header = {
        "required_features": _REQUIRED_FEATURES,
        "templates": templates_digest(),
        "partitions": {
            name: {
                "inputs": executable.inputs,
                "outputs": executable.outputs,
                "nodes": [_write_node(writer, node) for node in executable.nodes],
                "weights": {
                    name: _write_weight(writer, executable.weights, weight)
                    for name, weight in executable.weights.values.items()
                },
                "shaders": executable.likely_shaders(),
            }
            for name, executable in partitions.items()
        },
    }
    return writer.finish(header)


def load(payload: memoryview, device: Device, make: Callable[..., GpuExecutable]) -> dict[str, GpuExecutable]:
    """`make` takes the weights, nodes, inputs, outputs and shaders of a partition."""
    taken: list[Weights] = []
    try:
        reader = PayloadReader(payload)
        if missing := set(reader.header["required_features"]) - device.features:
            raise IncompatibleContext(f"the context needs device features {', '.join(sorted(missing))}")
        # Shaders fit the release that wrote them, whose operators chose their uniforms.
        same_release = reader.header["templates"] == templates_digest()
        executables = {}
        for name, saved in reader.header["partitions"].items():
            nodes = [_read_node(reader, node) for node in saved["nodes"]]
            for node in nodes:
                if not node.shape_arithmetic and (reason := decline(node)):
                    raise IncompatibleContext(f"this release cannot run the context's {node}: {reason}")
            taken.append(weights := Weights(device))
            for weight_name, weight in saved["weights"].items():
                weights.values[weight_name] = _read_weight(reader, weights, weight)
            shaders = saved["shaders"] if same_release else {}
            executables[name] = make(weights, nodes, saved["inputs"], saved["outputs"], shaders)
        return executables
    except BaseException as error:
        for weights in taken:
            weights.free()
        if isinstance(error, (ValueError, KeyError, TypeError, AttributeError)):
            raise CorruptContext(f"the WebGPU context is malformed: {error!r}") from None
        raise


def _write_array(writer: PayloadWriter, array: np.ndarray) -> dict[str, Any]:
    if array.dtype == object:
        return {"dtype": "object", "shape": array.shape, "strings": array.reshape(-1).tolist()}
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return {"dtype": array.dtype.name, "shape": array.shape, "span": writer.add(data)}


def _read_array(reader: PayloadReader, saved: Mapping[str, Any]) -> np.ndarray:
    if "strings" in saved:
        return np.array(saved["strings"], object).reshape(saved["shape"])
    return reader.blob(saved["span"]).copy().view(np.dtype(saved["dtype"])).reshape(saved["shape"])


def _write_weight(writer: PayloadWriter, weights: Weights, weight: Weight) -> dict[str, Any]:
    if isinstance(weight, np.ndarray):
        return {"host": _write_array(writer, weight)}
    tensor = weight.tensor if isinstance(weight, Packed) else weight
    return {
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "span": writer.add(to_bytes(weights.download(tensor))),
        "known": tensor.value is not None,
        "unpacked_shape": weight.shape if isinstance(weight, Packed) else None,
    }


def _read_weight(reader: PayloadReader, weights: Weights, saved: Mapping[str, Any]) -> Weight:
    if "host" in saved:
        return _read_array(reader, saved["host"])
    data, dtype, shape = reader.blob(saved["span"]), np.dtype(saved["dtype"]), tuple(saved["shape"])
    if data.size != packed_size(dtype, math.prod(shape)):
        raise ValueError("a weight's size is not that of its shape")
    value = from_bytes(data.copy(), dtype, shape) if saved["known"] else None
    tensor: Tensor = weights.upload_bytes(data, dtype, shape, value)
    return tensor if saved["unpacked_shape"] is None else Packed(tensor, tuple(saved["unpacked_shape"]))


def _write_node(writer: PayloadWriter, node: Node) -> dict[str, Any]:
    def attribute(value: Any) -> Any:
        if isinstance(value, tuple):
            return [attribute(item) for item in value]
        return _write_array(writer, value) if isinstance(value, np.ndarray) else value

    def types(value_types: tuple[ValueType | None, ...]) -> list[Any]:
        return [t and [t.kind, None if t.dtype is None else t.dtype.name, t.shape] for t in value_types]

    return {
        "name": node.name,
        "domain": node.domain,
        "op_type": node.op_type,
        "version": node.version,
        "inputs": node.inputs,
        "outputs": node.outputs,
        "attributes": {name: attribute(value) for name, value in node.attributes.items()},
        "input_types": types(node.input_types),
        "output_types": types(node.output_types),
        "shape_arithmetic": node.shape_arithmetic,
    }


def _read_attribute(reader: PayloadReader, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_read_attribute(reader, item) for item in value)
    return _read_array(reader, value) if isinstance(value, dict) else value


def _read_node(reader: PayloadReader, saved: Mapping[str, Any]) -> Node:
    def value_type(kind: Any, dtype: str | None, shape: list[int | None] | None) -> ValueType:
        return ValueType(
            kind, None if dtype is None else np.dtype(dtype), None if shape is None else tuple(shape)
        )

    return Node(
        saved["name"],
        saved["domain"],
        saved["op_type"],
        saved["version"],
        tuple(saved["inputs"]),
        tuple(saved["outputs"]),
        {name: _read_attribute(reader, value) for name, value in saved["attributes"].items()},
        tuple(entry and value_type(*entry) for entry in saved["input_types"]),
        tuple(entry and value_type(*entry) for entry in saved["output_types"]),
        saved["shape_arithmetic"],
    )
