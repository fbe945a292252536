"""Walking, sorting and copying IR graphs."""

from __future__ import annotations

import copy
import dataclasses
import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor._errors import ModelError

# Keys in `meta`. The first is onnx_ir's own, so annotations survive conversion.
QUANTIZATION = "quant_parameter_tensor_names"
DESCRIBED = "modeleditor.described"  # on an initializer that has a value_info entry
FIXED = "modeleditor.fixed"  # on an initializer that is an input only because IR version 3 demands it
TRAINING = "modeleditor.training_info"

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS
_ONE_TENSOR = (ir.AttributeType.TENSOR, ir.AttributeType.SPARSE_TENSOR)
_TENSORS = (ir.AttributeType.TENSORS, ir.AttributeType.SPARSE_TENSORS)


def subgraphs(node: ir.Node | ir.Function) -> list[ir.Graph]:
    """Those in its attributes, which for a function are the defaults."""
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():
        if attribute.type is _GRAPH and attribute.value is not None:
            found.append(attribute.value)
        elif attribute.type is _GRAPHS and attribute.value is not None:
            found.extend(attribute.value)
    return found


def walk(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """Every node, nested ones before the node that holds them."""
    for node in nodes:
        for body in subgraphs(node):
            yield from walk(body)
        yield node


def all_graphs(graph: ir.Graph) -> list[ir.Graph]:
    return [graph, *(body for node in walk(graph) for body in subgraphs(node))]


def root_graphs(model: ir.Model) -> list[ir.Graph]:
    return [model.graph, *(function.graph for function in model.functions.values())]


def model_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Every node of the graph and of the functions."""
    for graph in root_graphs(model):
        yield from walk(graph)


def held_tensors(model: ir.Model) -> Iterator[tuple[ir.Value | None, ir.TensorProtocol]]:
    """The initializers and the tensors in attributes, each with the value that it goes to make."""
    holders: list[tuple[ir.Value | None, ir.Node | ir.Function]] = [
        (None, f) for f in model.functions.values()
    ]
    defaults = [graph for _, function in holders for graph in subgraphs(function)]
    for root in (*root_graphs(model), *defaults):
        for graph in all_graphs(root):
            yield from ((v, v.const_value) for v in graph.initializers.values() if v.const_value is not None)
            holders += ((next(iter(node.outputs), None), node) for node in graph if node.attributes.data)
    for made, holder in holders:
        for attribute in holder.attributes.data.values():
            if attribute.type in _ONE_TENSOR and attribute.value is not None:
                yield made, attribute.value
            elif attribute.type in _TENSORS:
                yield from ((made, tensor) for tensor in attribute.value or ())


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    """Those that can be fed, with a default or without."""
    return [value for value in graph.inputs if FIXED not in value.meta]


def sources(graph: ir.Graph) -> list[ir.Value]:
    """The values of a graph that no node produces."""
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values()]))


def all_values(graph: ir.Graph) -> Iterator[ir.Value]:
    for part in all_graphs(graph):
        yield from sources(part)
        for node in part:
            yield from (value for value in node.outputs if value.name)


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and the values that its subgraphs take from outside it."""
    found = [value for value in node.inputs if value is not None]
    for body in subgraphs(node):
        used = (*(value for inner in body for value in reads(inner)), *body.outputs)
        found += [value for value in used if (value.producer() or value).graph is not body]
    return found


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def node_label(node: ir.Node) -> str:
    operator = operator_name(node)
    if node.name:
        return f"{operator} node {node.name!r}"
    output = next((value.name for value in node.outputs if value.name), None)
    return f"the {operator} node that makes {output!r}" if output else operator


def sort_graph(graph: ir.Graph) -> None:
    try:
        graph.sort()
    except ValueError:
        needs = {node: [p for v in reads(node) if (p := v.producer())] for node in walk(graph)}
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            path = " -> ".join(map(node_label, cycle[:8])) + (" -> ..." if len(cycle) > 8 else "")
            raise ModelError(f"The graph has a cycle: {path}") from None
        raise


class Copier:
    """Copies sorted graphs and shares their tensors. `values` maps each original to its copy."""

    def __init__(self, arguments: Mapping[str, ir.Attr] | None = None) -> None:
        self.values: dict[ir.Value, ir.Value] = {}
        self.arguments = arguments  # given, they replace references to a function's attributes

    def value(self, value: ir.Value) -> ir.Value:
        if value not in self.values:
            type_: Any = value.type
            plain = type(type_) is ir.TensorType
            shape = value.shape
            made = self.values[value] = ir.Value(
                name=value.name,
                type=ir.TensorType(type_.dtype, denotation=type_.denotation)
                if plain
                else copy.deepcopy(type_),
                shape=shape if shape is None or shape.frozen else shape.copy(frozen=True),
                doc_string=value.doc_string,
                const_value=value.const_value,
                metadata_props=dict(value.metadata_props) or None,
            )
            for key in (QUANTIZATION, DESCRIBED, FIXED):
                if key in value.meta.data:
                    made.meta[key] = value.meta[key]
        return self.values[value]

    def operand(self, value: ir.Value) -> ir.Value | None:
        """What a copied node reads in the place of `value`."""
        return self.value(value)

    def node(self, node: ir.Node) -> ir.Node:
        attributes = [made for attribute in node.attributes.values() if (made := self._attribute(attribute))]
        return ir.Node(
            node.domain,
            node.op_type,
            [None if value is None else self.operand(value) for value in node.inputs],
            attributes,
            overload=node.overload,
            outputs=[self.value(value) for value in node.outputs],
            name=node.name,
            **self.annotations(node),
        )

    def annotations(self, node: ir.Node) -> dict[str, Any]:
        """The fields of a node's copy that do not affect its results."""
        return {
            "doc_string": node.doc_string,
            "metadata_props": dict(node.metadata_props) or None,
            "device_configurations": tuple(map(self._device_configuration, node.device_configurations)),
        }

    def _device_configuration(self, configuration: Any) -> Any:
        shardings = tuple(
            dataclasses.replace(spec, value=self.values.get(spec.value, spec.value))
            for spec in configuration.sharding_specs
        )
        return dataclasses.replace(configuration, sharding_specs=shardings)

    def _attribute(self, attribute: ir.Attr) -> ir.Attr | None:
        if attribute.ref_attr_name is not None:
            if self.arguments is None:
                return attribute
            argument = self.arguments.get(attribute.ref_attr_name)
            if argument is None or argument.value is None:
                return None
            attribute = ir.Attr(attribute.name, argument.type, argument.value)
            for own in all_values(argument.value) if argument.type is _GRAPH else ():
                self.values.pop(own, None)  # each use of the argument is a copy of its own
        value = attribute.value
        if attribute.type is _GRAPH:
            value = self.graph(value)
        elif attribute.type is _GRAPHS:
            value = [self.graph(body) for body in value]
        else:
            return attribute
        return ir.Attr(attribute.name, attribute.type, value, doc_string=attribute.doc_string)

    def graph(self, graph: ir.Graph) -> ir.Graph:
        inputs = [self.value(value) for value in graph.inputs]
        initializers = [self.value(value) for value in graph.initializers.values()]
        nodes = [self.node(node) for node in graph]
        return ir.Graph(
            inputs,
            [self.value(value) for value in graph.outputs],
            nodes=nodes,
            initializers=initializers,
            name=graph.name,
            doc_string=graph.doc_string,
            opset_imports=dict(graph.opset_imports),
            metadata_props=dict(graph.metadata_props),
        )

    def model(self, model: ir.Model) -> ir.Model:
        copied = with_header(
            model, self.graph(model.graph), [copy_function(f) for f in model.functions.values()]
        )
        if TRAINING in model.meta:
            copied.meta[TRAINING] = model.meta[TRAINING]
        return copied


def called_body(call: ir.Node, function: ir.Function) -> ir.Graph:
    """A copy of the function's graph, with the call's attributes filled in."""
    return Copier({**function.attributes, **call.attributes}).graph(function.graph)


def copy_function(function: ir.Function) -> ir.Function:
    return ir.Function(
        function.domain,
        function.name,
        function.overload,
        graph=Copier().graph(function.graph),
        attributes=list(function.attributes.values()),
    )


def header_of(model: ir.Model) -> dict[str, Any]:
    """The plain fields, which the IR and a ModelProto name alike."""
    names = ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string")
    return {name: getattr(model, name) for name in names}


def with_header(model: ir.Model, graph: ir.Graph, functions: Sequence[ir.Function]) -> ir.Model:
    return ir.Model(
        graph,
        functions=functions,
        **header_of(model),
        metadata_props=dict(model.metadata_props),
        device_configurations=model.device_configurations,
    )


def densify_constants(model: ir.Model) -> ir.Model:
    """Give every sparse Constant a plain `value`, whose elements are made when first read."""
    for node in model_nodes(model):
        if node.op_type == "Constant" and not node.domain:
            sparse = node.attributes.get("sparse_value")
            if sparse is not None and not sparse.is_ref():
                del node.attributes["sparse_value"]
                node.attributes.add(ir.Attr("value", ir.AttributeType.TENSOR, sparse.value))
    return model


def release_weights(model: ir.Model) -> None:
    """A graph is full of reference cycles, and its weights should not have to wait for the collector."""
    for graph in root_graphs(model):
        release_graph(graph)


def release_graph(root: ir.Graph) -> None:
    for graph in all_graphs(root):
        for value in (*graph.initializers.values(), *graph.outputs):
            value.const_value = None
        for node in graph:
            node.attributes.data.clear()
            for operand in filter(None, node.inputs):
                operand.const_value = None
