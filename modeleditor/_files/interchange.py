"""Conversion to and from the models of the onnx_ir package."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._files.loading import read_exact
from modeleditor._files.saving import ir_to_proto
from modeleditor._graph.graphs import Copier, all_graphs, densify_constants, model_nodes
from modeleditor._graph.storage import TextTensor


def _portable(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """onnx_ir wants strings as bytes, and writes into a tensor's name, so it gets its own wrappers."""
    if tensor.dtype == ir.DataType.STRING:
        encoded = TextTensor(tensor.numpy(), ir.DataType.STRING).encoded()
        made: ir.TensorProtocol = ir.StringTensor(np.array(encoded, object).reshape(tensor.shape.numpy()))
    elif isinstance(tensor, ir.LazyTensor):
        made = ir.LazyTensor(
            lambda: ir.Tensor(tensor.numpy()), dtype=tensor.dtype, shape=tensor.shape, cache=True
        )
    else:
        made = ir.Tensor(tensor.numpy(), tensor.dtype)
    made.name, made.doc_string = tensor.name, tensor.doc_string
    made.metadata_props.update(tensor.metadata_props)
    return made


def export_ir(model: ir.Model) -> ir.Model:
    exported = densify_constants(Copier().model(model))
    for graph in all_graphs(exported.graph):
        for name, value in graph.initializers.items():
            assert value.const_value is not None
            value.const_value = _portable(value.const_value)
            value.const_value.name = name
    for node in model_nodes(exported):
        for name, attribute in list(node.attributes.items()):
            content = attribute.value
            if attribute.type is ir.AttributeType.TENSOR and content is not None:
                content = _portable(content)
            node.attributes[name] = ir.Attr(
                name, attribute.type, content, attribute.ref_attr_name, doc_string=attribute.doc_string
            )
    return exported


def import_ir(model: ir.Model) -> ir.Model:
    """Going through a proto of references gives the model every check that a loaded one gets."""
    from onnx_ir.passes.common import NameFixPass

    if not isinstance(model, ir.Model):
        raise TypeError(f"from_ir() takes an onnx_ir.Model, not {type(model).__name__}")
    copy = Copier().model(model)
    for graph in all_graphs(copy.graph):
        for name, value in graph.initializers.items():
            if value.const_value is None:
                raise ModelError(f"The initializer {name!r} has no data")
    omitted = [
        value for node in model_nodes(copy) for value in node.outputs if value.name == "" and not value.uses()
    ]
    names = {node: node.name for node in model_nodes(copy)}
    NameFixPass()(copy)
    for value in omitted:
        value.name = ""
    for node, node_name in names.items():
        node.name = node_name
    return read_exact(ir_to_proto(copy, by_reference=True))[0]
