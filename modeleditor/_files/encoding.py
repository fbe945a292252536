"""IR to ModelProto. The caller decides where tensor data goes and which types are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from modeleditor._files.markers import STAMP
from modeleditor._graph.graphs import DESCRIBED, QUANTIZATION, TRAINING, header_of
from modeleditor._graph.specs import write_type
from modeleditor._graph.storage import SparseTensor, TextTensor, as_tensor, stored_bytes


class Place(NamedTuple):
    location: str
    offset: int
    length: int
    stamp: str | None = None  # of a live buffer


# Returns where a tensor is stored, or None to inline it.
Placer = Callable[[ir.TensorProtocol], Place | None]
# Returns the type to write for a value, or None to leave it to inference.
Describer = Callable[[ir.Value], ir.Value | ir.TypeAndShape | None]

_Type = ir.AttributeType


def _put_pairs(entries: Any, pairs: Mapping[str, str]) -> None:
    for key, value in pairs.items():
        entries.add(key=key, value=value)


def _put_fields(proto: Any, **fields: Any) -> None:
    for name, content in fields.items():
        if content:
            setattr(proto, name, content)


def _bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(text)


def write_tensor(
    proto: onnx.TensorProto, tensor: ir.TensorProtocol, name: str | None, place: Placer | None = None
) -> None:
    _put_fields(proto, name=name, doc_string=tensor.doc_string, data_type=int(tensor.dtype))
    proto.dims.extend(tensor.shape.numpy())
    _put_pairs(proto.metadata_props, tensor.metadata_props)
    if tensor.dtype == ir.DataType.STRING:
        text = as_tensor(tensor.numpy())
        assert isinstance(text, TextTensor)
        proto.string_data.extend(text.encoded())
    elif place is not None and (where := place(tensor)) is not None:
        proto.data_location = onnx.TensorProto.EXTERNAL
        extent = {"location": where.location, "offset": str(where.offset), "length": str(where.length)}
        _put_pairs(proto.external_data, extent)
        if where.stamp:
            proto.metadata_props.add(key=STAMP, value=where.stamp)
    else:
        proto.raw_data = stored_bytes(tensor).tobytes()


class Encoder:
    def __init__(self, place: Placer | None = None, describe: Describer = lambda value: value) -> None:
        self._place = self._place_initializer = place
        self._describe = describe

    def model(self, model: ir.Model) -> onnx.ModelProto:
        proto = onnx.ModelProto(ir_version=model.ir_version)
        _put_fields(proto, **header_of(model))
        for domain, version in model.opset_imports.items():
            proto.opset_import.add(domain=domain, version=version)
        _put_pairs(proto.metadata_props, model.metadata_props)
        self._graph(proto.graph, model.graph)
        for function in model.functions.values():
            self.function(proto.functions.add(), function)
        proto.configuration.extend(map(ir.serde.serialize_model_configuration, model.device_configurations))
        for info in model.meta.get(TRAINING, ()):
            proto.training_info.add().ParseFromString(info)
        return proto

    def _graph(self, proto: onnx.GraphProto, graph: ir.Graph) -> None:
        proto.SetInParent()
        _put_fields(proto, name="graph" if graph.name is None else graph.name, doc_string=graph.doc_string)
        _put_pairs(proto.metadata_props, graph.metadata_props)
        for infos, values in ((proto.input, graph.inputs), (proto.output, graph.outputs)):
            for value in values:
                self._value_info(infos.add(), value, self._describe(value) or value)
        for name, value in graph.initializers.items():
            tensor = value.const_value
            assert tensor is not None
            if isinstance(tensor, SparseTensor):
                self._sparse(proto.sparse_initializer.add(), tensor, name)
            else:
                write_tensor(proto.initializer.add(), tensor, name, self._place_initializer)
            listed = value.is_graph_input() or value.is_graph_output()
            if DESCRIBED in value.meta or (not listed and (value.metadata_props or value.doc_string)):
                self._value_info(proto.value_info.add(), value, value)
        for node in graph:
            self.node(proto.node.add(), node)
        made = [value for node in graph for value in node.outputs]
        self._inner_value_infos(proto.value_info, (value for value in made if not value.is_graph_output()))
        for value in dict.fromkeys([*graph.inputs, *graph.initializers.values(), *made]):
            if parameters := value.meta.data.get(QUANTIZATION):
                annotation = proto.quantization_annotation.add(tensor_name=value.name)
                _put_pairs(annotation.quant_parameter_tensor_names, parameters)

    def _inner_value_infos(self, infos: Any, values: Iterable[ir.Value]) -> None:
        for value in values:
            if value.name:
                described = self._describe(value)
                if (described is not None and described.type) or value.metadata_props or value.doc_string:
                    self._value_info(infos.add(), value, described or value)

    @staticmethod
    def _value_info(proto: onnx.ValueInfoProto, value: ir.Value, described: Any) -> None:
        _put_fields(proto, name=value.name, doc_string=value.doc_string)
        _put_pairs(proto.metadata_props, value.metadata_props)
        write_type(proto.type, described.type, described.shape)

    def _sparse(self, proto: onnx.SparseTensorProto, tensor: SparseTensor, name: str | None) -> None:
        # Inline, since ONNX's checker cannot read external indices.
        write_tensor(proto.values, tensor.values, name)
        write_tensor(proto.indices, tensor.indices, tensor.indices.name)
        proto.dims.extend(tensor.shape.numpy())

    def node(self, proto: onnx.NodeProto, node: ir.Node) -> None:
        proto.op_type = node.op_type
        _put_fields(
            proto, domain=node.domain, name=node.name, overload=node.overload, doc_string=node.doc_string
        )
        proto.input.extend(["" if value is None else value.name or "" for value in node.inputs])
        proto.output.extend([value.name or "" for value in node.outputs])
        for attribute in node.attributes.data.values():
            self.attribute(proto.attribute.add(), attribute)
        _put_pairs(proto.metadata_props, node.metadata_props)
        for configuration in node.device_configurations:
            proto.device_configurations.append(ir.serde.serialize_node_device_configuration(configuration))

    def attribute(self, proto: onnx.AttributeProto, attribute: ir.Attr) -> None:
        _put_fields(proto, name=attribute.name, doc_string=attribute.doc_string, type=int(attribute.type))
        if attribute.ref_attr_name:
            proto.ref_attr_name = attribute.ref_attr_name
            return
        value = attribute.value
        match attribute.type:
            case _Type.INT:
                proto.i = value
            case _Type.FLOAT:
                proto.f = value
            case _Type.STRING:
                proto.s = _bytes(value)
            case _Type.INTS:
                proto.ints.extend(value)
            case _Type.FLOATS:
                proto.floats.extend(value)
            case _Type.STRINGS:
                proto.strings.extend(map(_bytes, value))
            case _Type.TENSOR:
                write_tensor(proto.t, value, value.name, self._place)
            case _Type.TENSORS:
                for tensor in value:
                    write_tensor(proto.tensors.add(), tensor, tensor.name, self._place)
            case _Type.SPARSE_TENSOR:
                self._sparse(proto.sparse_tensor, value, value.name)
            case _Type.SPARSE_TENSORS:
                for tensor in value:
                    self._sparse(proto.sparse_tensors.add(), tensor, tensor.name)
            case _Type.GRAPH:
                self._graph(proto.g, value)
            case _Type.GRAPHS:
                for graph in value:
                    self._graph(proto.graphs.add(), graph)
            case _Type.TYPE_PROTO:
                write_type(proto.tp, value.type, value.shape)
            case _Type.TYPE_PROTOS:
                for described in value:
                    write_type(proto.type_protos.add(), described.type, described.shape)

    def function(self, proto: onnx.FunctionProto, function: ir.Function) -> None:
        _put_fields(
            proto,
            name=function.name,
            domain=function.domain,
            overload=function.overload,
            doc_string=function.doc_string,
        )
        _put_pairs(proto.metadata_props, function.metadata_props)
        for domain, version in function.opset_imports.items():
            proto.opset_import.add(domain=domain, version=version)
        proto.input.extend([value.name or "" for value in function.inputs])
        proto.output.extend([value.name or "" for value in function.outputs])
        # A function's types are exactly those that its file declared.
        encoder = Encoder(self._place)
        # In a function, `onnx.load` reads external data neither for initializers nor for defaults.
        encoder._place_initializer = None
        for attribute in function.attributes.values():
            if attribute.value is None:
                proto.attribute.append(attribute.name)
            else:
                Encoder().attribute(proto.attribute_proto.add(), attribute)
        for node in function:
            encoder.node(proto.node.add(), node)
        made = [value for node in function for value in node.outputs]
        encoder._inner_value_infos(proto.value_info, [*function.inputs, *made])
