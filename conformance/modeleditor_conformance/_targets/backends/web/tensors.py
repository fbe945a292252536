"""Tensors as they travel to the page and back: a list of descriptions, and one run of bytes."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from ...._cases.trial import Feeds

# The element types of onnxruntime-web's Tensor, by its names for them.
_ELEMENT_TYPES = {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    **{
        name: TensorProto.DataType.Value(name.upper())
        for name in (
            "float16",
            "bool",
            "string",
            *(f"{u}int{bits}" for u in ("", "u") for bits in (4, 8, 16, 32, 64)),
        )
    },
}
_NAMES = {element_type: name for name, element_type in _ELEMENT_TYPES.items()}


def require_passable_values(model: ModelProto) -> None:
    for value in (*model.graph.input, *model.graph.output):
        kind = value.type.WhichOneof("value")
        element_type = value.type.tensor_type.elem_type
        if kind not in (None, "tensor_type"):
            raise NotImplementedError(f"onnxruntime-web cannot pass {kind.removesuffix('_type')} values")
        if element_type and element_type not in _NAMES:
            name = TensorProto.DataType.Name(element_type).lower()
            raise NotImplementedError(f"onnxruntime-web cannot pass {name} tensors")


def encode(feeds: Feeds) -> tuple[list[dict[str, Any]], list[bytes]]:
    descriptions, chunks = [], []
    for name, array in feeds.items():
        tensor = numpy_helper.from_array(np.asarray(array))
        description: dict[str, Any] = {
            "name": name,
            "type": _NAMES[tensor.data_type],
            "dims": list(tensor.dims),
        }
        if tensor.data_type == TensorProto.STRING:
            description["strings"] = [text.decode() for text in tensor.string_data]
        else:
            chunks.append(tensor.raw_data)
            description["size"] = len(chunks[-1])
        descriptions.append(description)
    return descriptions, chunks


def decode(descriptions: list[dict[str, Any]], payload: bytearray) -> list[Any]:
    arrays, offset = [], 0
    for description in descriptions:
        if description["type"] == "string":
            arrays.append(np.array(description["strings"], object).reshape(description["dims"]))
            continue
        data = bytes(payload[offset : offset + description["size"]])
        offset += len(data)
        tensor = TensorProto(
            data_type=_ELEMENT_TYPES[description["type"]], dims=description["dims"], raw_data=data
        )
        arrays.append(numpy_helper.to_array(tensor))
    return arrays
