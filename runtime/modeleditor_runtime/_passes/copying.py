"""Copies graphs into the form that passes work on.

Every value gets a name of its own, as sibling subgraphs and function calls reuse names, and every node gets
a name. A Constant node becomes a value with `const_value` and no producer. The main graph lists no
initializers, so a weight that a pass replaces is released with its last use.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import onnx_ir as ir

from modeleditor.internal import OPSET, Copier, UniqueNames, constant_attribute, with_header

from .._errors import InvalidGraph


def node_name(node: ir.Node, index: int) -> str:
    return node.name or f"{node.op_type}_{index}"


def working_copy(source: ir.Model, overridden: Collection[str], names: UniqueNames) -> ir.Model:
    """Initializers become constants, apart from the `overridden` ones, which become plain inputs."""
    copier, graph = WorkingCopier(names), source.graph
    # These come first, so that they keep their names.
    for value in dict.fromkeys((*graph.inputs, *graph.outputs, *graph.initializers.values())):
        copier.value(value)
    inputs = [
        copier.variable(v) for v in graph.inputs if v.name not in graph.initializers or v.name in overridden
    ]
    nodes = copier.nodes(graph)
    outputs = [copier.value(value) for value in graph.outputs]
    copy = ir.Graph(inputs, outputs, nodes=nodes, name=graph.name, doc_string=graph.doc_string)
    copy.opset_imports.update(source.opset_imports)
    return with_header(source, copy, list(source.functions.values()))


class WorkingCopier(Copier):
    """The copies go on reading whatever the originals take from outside, unless `values` maps it."""

    values: dict[ir.Value, Any]  # None for an omitted argument

    def __init__(
        self, names: UniqueNames, prefix: str = "", arguments: Mapping[str, ir.Attr] | None = None
    ) -> None:
        """`prefix` goes before node names."""
        super().__init__(arguments or {})
        self._names, self._prefix = names, prefix
        self._indices = itertools.count()

    def value(self, value: ir.Value) -> ir.Value:
        if self.values.get(value) is None:
            name, tensor = self._names.unique(value.name) if value.name else "", value.const_value
            shape: Any = value.shape if tensor is None else tensor.shape
            self.values[value] = ir.Value(name=name, type=value.type, shape=shape, const_value=tensor)
        return self.values[value]

    def variable(self, value: ir.Value) -> ir.Value:
        copy = self.value(value)
        copy.const_value, copy.shape = None, value.shape
        return copy

    def operand(self, value: ir.Value) -> ir.Value | None:
        return self.values.get(value, value)

    def annotations(self, node: ir.Node) -> dict[str, Any]:
        return {}

    def nodes(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        copies = []
        for node in nodes:
            name = self._prefix + node_name(node, next(self._indices))
            if node.op_type == "Constant" and not node.domain:
                if len(node.outputs) != 1:
                    raise InvalidGraph(f"Constant node {name!r} has {len(node.outputs)} outputs, not 1")
                filled_in = Copier(self.arguments).node(node) if self.arguments else node
                _define(self.value(node.outputs[0]), name, filled_in)
                continue
            copies.append(copy := self.node(node))
            copy.name = name
            if opset := node.metadata_props.get(OPSET):
                if not (opset.isdecimal() and len(opset) < 10):
                    raise InvalidGraph(f"the {OPSET} of node {name!r} is not a version: {opset[:20]!r}")
                copy.meta[OPSET] = int(opset)
        return copies

    def graph(self, graph: ir.Graph) -> ir.Graph:
        constants = [self.value(v) for v in graph.initializers.values() if not v.is_graph_input()]
        inputs = [self.variable(value) for value in graph.inputs]
        nodes = self.nodes(graph)
        outputs = [self.value(value) for value in graph.outputs]
        # A body lists its own constants, as a schema's function may take it for an argument.
        produced = (self.value(value) for node in graph for value in node.outputs)
        constants += (value for value in produced if value.const_value is not None)
        return ir.Graph(inputs, outputs, nodes=nodes, initializers=constants, name=graph.name)


def _define(value: ir.Value, name: str, constant: ir.Node) -> None:
    tensor = constant_attribute(constant)
    if tensor is None:
        raise InvalidGraph(f"Constant node {name!r} has no value")
    value.const_value, value.type, value.shape = tensor, ir.TensorType(tensor.dtype), tensor.shape  # type: ignore[assignment]
