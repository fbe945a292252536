"""Reads a self-contained model with onnx-ir alone, since the runtime uses the editor's decoder."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper


def read_model(proto: onnx.ModelProto) -> ir.Model:
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    _simplify_graph(copy.graph)
    for function in copy.functions:
        _simplify_nodes(function.node)
    model = ir.from_proto(copy)
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    model.graph.sort()
    return model


def _simplify_graph(graph: onnx.GraphProto) -> None:
    """Removes what onnx-ir cannot hold: sparse tensors and the types of maps."""
    graph.initializer.extend(map(_dense, graph.sparse_initializer))
    del graph.sparse_initializer[:]
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.HasField("map_type") or value.type.sequence_type.elem_type.HasField("map_type"):
            value.ClearField("type")
    _simplify_nodes(graph.node)


def _simplify_nodes(nodes: Iterable[onnx.NodeProto]) -> None:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("g"):
            _simplify_graph(attribute.g)
        elif attribute.HasField("sparse_tensor"):
            attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense: Any = np.full(math.prod(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    dense[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), sparse.dims)] = values
    return numpy_helper.from_array(dense.reshape(sparse.dims), sparse.values.name)
