"""ModelProto to IR. onnx_ir's own reader drops or refuses maps and sparse tensors, and only logs faults."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from modeleditor._errors import ModelError
from modeleditor._files.encoding import write_tensor
from modeleditor._files.tensor_reader import TensorReader
from modeleditor._files.wire import Weights
from modeleditor._graph.graphs import DESCRIBED, FIXED, QUANTIZATION, TRAINING, sort_graph
from modeleditor._graph.proto_text import name_in, name_pairs, prose, prose_pairs, with_valid_text
from modeleditor._graph.specs import read_type, set_spec, spec_of_tensor

_Type = ir.AttributeType
_Scope = ChainMap[str, ir.Value]
_PLAIN_FIELDS = {_Type.INT: "i", _Type.FLOAT: "f", _Type.INTS: "ints", _Type.FLOATS: "floats"}


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if e.domain == "ai.onnx" else name_in(e.domain, "opset domain"): e.version for e in imports}


def _text(data: bytes) -> str | bytes:
    # Compiled models keep binary payloads in string attributes.
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _describe(value: ir.Value, info: onnx.ValueInfoProto) -> None:
    declared = read_type(info.type)
    if declared.type is not None:
        value.type = declared.type
    if declared.shape is not None:
        value.shape = declared.shape
    if info.doc_string:
        value.doc_string = prose(info.doc_string)
    if info.metadata_props:
        value.metadata_props.update(prose_pairs(info.metadata_props))


def _tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, content in message.ListFields():
        if field.message_type is not None:
            for part in [content] if isinstance(content, Message) else content:
                yield from _tensors_in(part)


class Decoder:
    def __init__(self, tensors: TensorReader) -> None:
        self._tensors = tensors
        self._awaited: set[ir.Value] = set()  # outputs of nodes that are not decoded yet
        self._unsorted = False
        self._ir_version = 0

    def model(self, proto: onnx.ModelProto, weights: Weights) -> ir.Model:
        self._ir_version = proto.ir_version
        graph = self._sorted(self._graph(proto.graph, ChainMap(), weights))
        graph.opset_imports.update(_opsets(proto.opset_import))
        if not graph.opset_imports:
            if not 0 < proto.ir_version < 3:
                raise ModelError("The model imports no opset, so its operators have no meaning")
            graph.opset_imports[""] = 1
        model = ir.Model(
            graph,
            ir_version=proto.ir_version,
            producer_name=prose(proto.producer_name) or None,
            producer_version=prose(proto.producer_version) or None,
            domain=prose(proto.domain) or None,
            model_version=proto.model_version or None,
            doc_string=prose(proto.doc_string) or None,
            functions=[self.function(function) for function in proto.functions],
            metadata_props=prose_pairs(proto.metadata_props),
            device_configurations=tuple(
                ir.serde.deserialize_model_configuration(with_valid_text(entry))
                for entry in proto.configuration
            ),
        )
        if proto.training_info:
            model.meta[TRAINING] = [self._self_contained(info) for info in proto.training_info]
        return model

    def _self_contained(self, info: onnx.TrainingInfoProto) -> bytes:
        info = onnx.TrainingInfoProto.FromString(info.SerializeToString())
        for proto in _tensors_in(info):
            tensor = self._tensors.read(proto)
            proto.Clear()
            write_tensor(proto, tensor, tensor.name)
        return info.SerializeToString()

    def _sorted(self, graph: ir.Graph) -> ir.Graph:
        if self._unsorted:
            sort_graph(graph)
            self._unsorted = False
        return graph

    @staticmethod
    def _define(scope: _Scope, name: str) -> ir.Value:
        if name_in(name, "value name") in scope.maps[0]:
            raise ModelError(f"The value {name!r} is defined more than once")
        value = ir.Value(name=name)
        if name:
            scope[name] = value
        return value

    def _graph(self, proto: onnx.GraphProto, outer: _Scope, weights: Weights | None = None) -> ir.Graph:
        scope = outer.new_child()
        own = scope.maps[0]
        inputs = [self._define(scope, info.name) for info in proto.input]
        for value, info in zip(inputs, proto.input, strict=True):
            _describe(value, info)
        tensors = [
            self._tensors.read(tensor, initializer=True, raw=(weights or {}).get(position))
            for position, tensor in enumerate(proto.initializer)
        ]
        tensors += [self._tensors.read_sparse(tensor) for tensor in proto.sparse_initializer]
        initializers = [self._initializer(tensor, scope) for tensor in tensors]
        nodes = self._nodes(proto.node, scope)
        for info in proto.value_info:
            described = own.get(info.name)
            if described is not None and described.const_value is not None:
                described.meta[DESCRIBED] = True
                described.metadata_props.update(prose_pairs(info.metadata_props))
                described.doc_string = prose(info.doc_string) or described.doc_string
            elif described is not None and described.type is None:
                _describe(described, info)
        outputs = [self._output(info.name, scope, nodes) for info in proto.output]
        for value, info in zip(outputs, proto.output, strict=True):
            if value.producer() is not None or value.type is None:
                _describe(value, info)
        for annotation in proto.quantization_annotation:
            if annotation.tensor_name in own:
                own[annotation.tensor_name].meta[QUANTIZATION] = name_pairs(
                    annotation.quant_parameter_tensor_names
                )
        return ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            initializers=initializers,
            name=prose(proto.name),
            doc_string=prose(proto.doc_string) or None,
            metadata_props=prose_pairs(proto.metadata_props),
        )

    def _initializer(self, tensor: ir.TensorProtocol, scope: _Scope) -> ir.Value:
        if not tensor.name:
            raise ModelError(f"An initializer of type {spec_of_tensor(tensor)} has no name")
        value = scope.maps[0].get(tensor.name)
        if value is None or value.const_value is not None:
            value = self._define(scope, tensor.name)
        elif self._ir_version < 4:
            value.meta[FIXED] = True
        if value.type is None:
            set_spec(value, spec_of_tensor(tensor))
        value.const_value = tensor
        return value

    def _output(self, name: str, scope: _Scope, nodes: list[ir.Node]) -> ir.Value:
        if name_in(name, "output name") in scope.maps[0]:
            return scope[name]
        if name not in scope:
            raise ModelError(f"The output {name!r} is not made by any node, input or initializer")
        # A subgraph hands on an outer value, which the IR can only express through a node.
        self._unsorted |= scope[name] in self._awaited
        alias = name
        while alias in scope:
            alias += "_passed"
        nodes.append(ir.Node("", "Identity", [scope[name]], outputs=[self._define(scope, alias)], name=""))
        return scope[alias]

    def _nodes(self, protos: Iterable[onnx.NodeProto], scope: _Scope) -> list[ir.Node]:
        declared = [(proto, [self._define(scope, name) for name in proto.output]) for proto in protos]
        self._awaited.update(value for _, outputs in declared for value in outputs)
        return [self._node(proto, outputs, scope) for proto, outputs in declared]

    def _node(self, proto: onnx.NodeProto, outputs: list[ir.Value], scope: _Scope) -> ir.Node:
        try:
            inputs = [scope[name] if name else None for name in proto.input]
        except KeyError as error:
            name_in(error.args[0], "value name")
            raise ModelError(
                f"{proto.op_type} node {proto.name!r} reads {error.args[0]!r}, which no node, input or "
                "initializer defines"
            ) from None
        self._unsorted |= not self._awaited.isdisjoint(inputs)
        node = ir.Node(
            name_in(proto.domain, "domain"),
            name_in(proto.op_type, "operator name"),
            inputs,
            [self.attribute(attribute, scope) for attribute in proto.attribute],
            overload=name_in(proto.overload, "overload"),
            outputs=outputs,
            name=name_in(proto.name, "node name"),
            doc_string=prose(proto.doc_string) or None,
            metadata_props=prose_pairs(proto.metadata_props) or None,
            device_configurations=tuple(
                ir.serde.deserialize_node_device_configuration(with_valid_text(configuration), values=scope)
                for configuration in proto.device_configurations
            ),
        )
        self._awaited.difference_update(outputs)
        return node

    def attribute(self, proto: onnx.AttributeProto, scope: _Scope | None = None) -> ir.Attr:
        kind = _Type(proto.type)
        value = (
            None
            if proto.ref_attr_name
            else self._attribute_value(proto, kind, ChainMap() if scope is None else scope)
        )
        return ir.Attr(
            name_in(proto.name, "attribute name"),
            kind,
            value,
            name_in(proto.ref_attr_name, "attribute name") or None,
            doc_string=prose(proto.doc_string) or None,
        )

    def _attribute_value(self, proto: onnx.AttributeProto, kind: ir.AttributeType, scope: _Scope) -> Any:
        if kind in _PLAIN_FIELDS:
            return getattr(proto, _PLAIN_FIELDS[kind])
        match kind:
            case _Type.STRING:
                return _text(proto.s)
            case _Type.STRINGS:
                return map(_text, proto.strings)
            case _Type.TENSOR:
                return self._tensors.read(proto.t)
            case _Type.TENSORS:
                return map(self._tensors.read, proto.tensors)
            case _Type.SPARSE_TENSOR:
                return self._tensors.read_sparse(proto.sparse_tensor)
            case _Type.SPARSE_TENSORS:
                return tuple(map(self._tensors.read_sparse, proto.sparse_tensors))
            case _Type.GRAPH:
                return self._graph(proto.g, scope)
            case _Type.GRAPHS:
                return [self._graph(graph, scope) for graph in proto.graphs]
            case _Type.TYPE_PROTO:
                return read_type(proto.tp)
            case _Type.TYPE_PROTOS:
                return map(read_type, proto.type_protos)
        raise ModelError(f"The attribute {proto.name!r} does not say what type it has")

    def function(self, proto: onnx.FunctionProto) -> ir.Function:
        scope: _Scope = ChainMap()
        inputs = [self._define(scope, name) for name in proto.input]
        nodes = self._nodes(proto.node, scope)
        for info in proto.value_info:
            if info.name in scope:
                _describe(scope[info.name], info)
        graph = ir.Graph(
            inputs,
            [self._output(name, scope, nodes) for name in proto.output],
            nodes=nodes,
            name=proto.name,
            doc_string=prose(proto.doc_string) or None,
            opset_imports=_opsets(proto.opset_import),
            metadata_props=prose_pairs(proto.metadata_props),
        )
        attributes = [self.attribute(attribute) for attribute in proto.attribute_proto]
        attributes += [
            ir.Attr(name_in(name, "attribute name"), _Type.UNDEFINED, None) for name in proto.attribute
        ]
        domain, name = name_in(proto.domain, "domain"), name_in(proto.name, "function name")
        overload = name_in(proto.overload, "overload")
        return ir.Function(domain, name, overload, graph=self._sorted(graph), attributes=attributes)
