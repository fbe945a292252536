"""Reads values in the form that rewrites work on, where exactly the constants have a `const_value`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def as_text(item: str | bytes) -> str:
    return item if isinstance(item, str) else item.decode(errors="surrogateescape")


def array_of(tensor: ir.TensorProtocol) -> np.ndarray:
    array = tensor.numpy()
    if tensor.dtype != ir.DataType.STRING:
        return array
    # NumPy's fixed-width bytes drop trailing NULs, so prefer the tensor's own list.
    items = tensor.string_data() if isinstance(tensor, ir.StringTensor) else array.ravel().tolist()
    return np.array([as_text(item) for item in items], dtype=object).reshape(array.shape)


def constant_array(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else array_of(value.const_value)


def static_shape(value: ir.Value) -> tuple[int | None, ...] | None:
    shape = value.shape
    return None if shape is None else tuple([d if type(d) is int else None for d in shape.dims])


@functools.cache
def numpy_type(dtype: ir.DataType | None) -> np.dtype[Any] | None:
    if dtype is None or dtype == ir.DataType.UNDEFINED:
        return None
    return np.dtype(object) if dtype == ir.DataType.STRING else dtype.numpy()


def is_random(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None:
        training = constant_array(node.inputs[2])
        return training is None or bool(training.any())
    return node.op_type in _RANDOM and not node.domain
