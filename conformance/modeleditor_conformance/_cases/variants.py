"""Changes to a case that keep it valid: weights moved or reordered, nodes named."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .trial import Feeds

# Operators whose float operands decide a shape, so that other values may be invalid or enormous.
_SHAPED_BY_FLOATS = frozenset({"Resize", "Upsample", "Range", "OneHot", "MelWeightMatrix", "MaxRoiPool"})
_SCALING_ATTRIBUTES = frozenset({"alpha", "beta", "gamma", "epsilon", "scale", "bias", "lambd"})
_SMALLEST_EXTERNAL_SHAPE = 128


def copy_model(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


@functools.cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether NumPy has the type without ml_dtypes."""
    return dtype.type.__module__ == "numpy"


def tensors_of(value: Any) -> list[np.ndarray]:
    """The arrays in a value, or in a list of values."""
    if isinstance(value, list | tuple):
        return [array for item in value for array in tensors_of(item)]
    return [value] if isinstance(value, np.ndarray) else []


def operator_of(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}".lstrip(".")


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def names_read(node: NodeProto) -> list[str]:
    """A node's inputs, and every name that its subgraphs read."""
    names = [name for name in node.input if name]
    for subgraph in subgraphs(node):
        names += [output.name for output in subgraph.output]
        for inner in subgraph.node:
            names += names_read(inner)
    return names


def shape_deciding_floats(model: ModelProto) -> set[str]:
    """The names from which the float operands that decide a shape are computed."""
    names: set[str] = set()
    for node in reversed(list(all_nodes(model.graph))):
        if node.op_type in _SHAPED_BY_FLOATS:
            names.update(node.input[node.op_type in ("Resize", "Upsample", "MaxRoiPool") :])
        elif names.intersection(node.output):
            names.update(node.input)
    return names


def movable_weights(model: ModelProto) -> list[str]:
    """The initializers that may be external data. Shape inference must be able to read the others."""
    shaping = shape_deciding_floats(model)
    return [
        tensor.name
        for tensor in model.graph.initializer
        if len(tensor.raw_data) >= _SMALLEST_EXTERNAL_SHAPE
        or (
            tensor.raw_data
            and tensor.data_type not in (TensorProto.INT32, TensorProto.INT64)
            and tensor.name not in shaping
        )
    ]


def with_weights_fed(model: ModelProto, *feed_sets: Feeds) -> tuple[ModelProto, list[Feeds]]:
    """The model with its initializers turned into inputs, and each set of feeds with their values added."""
    model = copy_model(model)
    declared = {value.name for value in model.graph.input}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for tensor in model.graph.initializer:
        if tensor.name not in declared:
            model.graph.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    del model.graph.initializer[:]
    return model, [{**weights, **feeds} for feeds in feed_sets]


def with_named_nodes(model: ModelProto) -> ModelProto:
    """The model, with a distinct name on every node of its main graph."""
    names = [node.name for node in model.graph.node]
    if all(names) and len(set(names)) == len(names):
        return model
    model = copy_model(model)
    for position, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{position}"
    return model


def other_values(model: ModelProto, feeds: Feeds) -> Feeds:
    """Feeds of the same shapes, whose floats are rotated by one place and so stay in their domain."""
    fixed = shape_deciding_floats(model)
    return {
        name: np.roll(value, 1)
        if isinstance(value, np.ndarray) and is_float(value.dtype) and name not in fixed
        else value
        for name, value in feeds.items()
    }


def sibling(model: ModelProto) -> ModelProto:
    """A model of the same structure and names with other weights and factors: what a lax cache confuses."""
    model = copy_model(model)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    rotated = other_values(model, weights)
    for tensor in model.graph.initializer:
        if rotated[tensor.name] is not weights[tensor.name]:
            tensor.CopyFrom(numpy_helper.from_array(rotated[tensor.name], tensor.name))
    for node in all_nodes(model.graph):
        for attribute in node.attribute:
            if attribute.name in _SCALING_ATTRIBUTES and attribute.HasField("f"):
                attribute.f = attribute.f * 1.5 or 0.5
    return model


def identical(first: Any, second: Any) -> bool:
    """Whether two values have the same structure and the same bits."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        if first.dtype != second.dtype or first.shape != second.shape:
            return False
        return (
            first.tolist() == second.tolist()
            if first.dtype == object
            else first.tobytes() == second.tobytes()
        )
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(identical, first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(identical(first[key], second[key]) for key in first)
    return type(first) is type(second) and repr(first) == repr(second)
