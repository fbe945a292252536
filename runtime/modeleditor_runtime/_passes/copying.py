"""Copies graphs into the form that passes work on.

Every value gets a name of its own, as sibling subgraphs and function calls reuse names, and every node gets
a name. A Constant node becomes a value with `const_value` and no producer. The main graph lists no
initializers, so a weight that a pass replaces is released with its last use.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir

from modeleditor.internal import all_values, constant_attribute

from .._errors import InvalidGraph


class Names:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counter = itertools.count()

    def unique(self, wanted: str | None) -> str:
        name = wanted
        while not name or name in self._taken:
            name = f"{wanted}_{next(self._counter)}"
        self._taken.add(name)
        return name


def node_name(node: ir.Node, index: int) -> str:
    return node.name or f"{node.op_type}_{index}"


def working_copy(source: ir.Model, overridden: Collection[str], names: Names) -> ir.Model:
    """Initializers become constants, apart from the `overridden` ones, which become plain inputs."""
    copier, graph = Copier(names), source.graph
    # These come first, so that they keep their names.
    for value in dict.fromkeys((*graph.inputs, *graph.outputs, *graph.initializers.values())):
        copier.value(value)
    inputs = [
        copier.variable(v) for v in graph.inputs if v.name not in graph.initializers or v.name in overridden
    ]
    nodes = copier.nodes(graph)
    outputs = [copier.value(value) for value in graph.outputs]
    return ir.Model(
        ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            name=graph.name,
            doc_string=graph.doc_string,
            opset_imports=dict(source.opset_imports),
        ),
        ir_version=source.ir_version,
        producer_name=source.producer_name,
        domain=source.domain,
        model_version=source.model_version,
        doc_string=source.doc_string,
        functions=list(source.functions.values()),
        metadata_props=dict(source.metadata_props),
    )


class Copier:
    def __init__(
        self, names: Names, prefix: str = "", arguments: Mapping[str, ir.Attr] | None = None
    ) -> None:
        """`prefix` goes before node names, and `arguments` replace references to a function's attributes."""
        self._names, self._prefix, self._arguments = names, prefix, arguments or {}
        self._indices = itertools.count()
        self.values: dict[ir.Value, ir.Value | None] = {}

    def value(self, value: ir.Value) -> ir.Value:
        copy = self.values.get(value)
        if copy is None:
            name = self._names.unique(value.name) if value.name else ""
            copy = self.values[value] = ir.Value(
                name=name, type=value.type, shape=value.shape, const_value=value.const_value
            )
            if value.const_value is not None:
                copy.shape = value.const_value.shape  # type: ignore[assignment]
        return copy

    def variable(self, value: ir.Value) -> ir.Value:
        copy = self.value(value)
        copy.const_value, copy.shape = None, value.shape
        return copy

    def nodes(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        copies = []
        for node in nodes:
            name = self._prefix + node_name(node, next(self._indices))
            attributes = [copy for given in node.attributes.values() if (copy := self._attribute(given))]
            outputs = [self.variable(value) for value in node.outputs]
            if node.op_type == "Constant" and not node.domain:
                _define(
                    outputs[0], name, ir.Node("", "Constant", [], attributes) if self._arguments else node
                )
                continue
            inputs = [value and self.values.get(value, value) for value in node.inputs]
            copies.append(
                ir.Node(
                    node.domain,
                    node.op_type,
                    inputs,
                    attributes,
                    overload=node.overload,
                    outputs=outputs,
                    name=name,
                )
            )
        return copies

    def _attribute(self, attribute: ir.Attr) -> ir.Attr | None:
        if attribute.ref_attr_name is not None:
            given = self._arguments.get(attribute.ref_attr_name)
            for own in all_values(given.value) if given and given.type == ir.AttributeType.GRAPH else ():
                self.values.pop(own, None)  # each use of the argument is a copy of its own
            return given and self._attribute(ir.Attr(attribute.name, given.type, given.value))
        if attribute.type != ir.AttributeType.GRAPH:
            return attribute
        body = attribute.value
        constants = [self.value(v) for v in body.initializers.values() if not v.is_graph_input()]
        inputs = [self.variable(value) for value in body.inputs]
        nodes = self.nodes(body)
        outputs = [self.value(value) for value in body.outputs]
        # A body lists its own constants, as a schema's function may take it for an argument.
        produced = (self.value(value) for node in body for value in node.outputs)
        constants += (value for value in produced if value.const_value is not None)
        return ir.AttrGraph(
            attribute.name, ir.Graph(inputs, outputs, nodes=nodes, initializers=constants, name=body.name)
        )


def _define(value: ir.Value, name: str, constant: ir.Node) -> None:
    tensor = constant_attribute(constant)
    if tensor is None:
        raise InvalidGraph(f"Constant node {name!r} has no value")
    value.const_value, value.type, value.shape = tensor, ir.TensorType(tensor.dtype), tensor.shape  # type: ignore[assignment]
