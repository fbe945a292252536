"""The model under examination, and the runnable pieces that can be cut from it."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

import modeleditor
from modeleditor.internal import read_ir, reads, snapshot
from modeleditor_reports import Check, CheckedNode, Tensor
from modeleditor_runtime.internal import array_of

from .._cases.trial import Trial
from .._oracle.expectation import prepare

Source = str | os.PathLike[str] | bytes | onnx.ModelProto | modeleditor.Model

# A ModelProto cannot pass 2 GiB, so weights beyond this many bytes travel as inputs.
MOST_EMBEDDED_BYTES = 3 * 2**29


def name_of(value: ir.Value) -> str:
    return value.name or ""


def results_of(nodes: Iterable[ir.Node]) -> list[ir.Value]:
    return [value for node in nodes for value in node.outputs if value.name]


class Specimen:
    def __init__(self, source: Source) -> None:
        self.title = os.fspath(source) if isinstance(source, str | os.PathLike) else "model"
        self.model = prepare(snapshot(source) if isinstance(source, modeleditor.Model) else read_ir(source))
        self.opsets = self.model.opset_imports
        self.feeds: dict[str, Any] = {}
        listed = _named_nodes(self.model.graph)
        self.listed = {node: index for index, node in enumerate(n for n in listed if not is_constant(n))}
        """The whole model's nodes as a report lists them: each before those of its subgraphs."""
        self._take(self.model.graph, list(self.model.graph.inputs))

    def _take(self, graph: ir.Graph, inputs: list[ir.Value]) -> None:
        self.graph, self._inputs = graph, inputs
        self.nodes = [node for node in graph if not is_constant(node)]
        """All but the Constant nodes, which count as weights."""
        self.position = {node: position for position, node in enumerate(self.nodes)}
        self.reads = {node: list(dict.fromkeys(reads(node))) for node in self.nodes}
        """Each node's inputs, with those of its subgraphs."""
        self.last_use = {value: self.position[node] for node in self.nodes for value in self.reads[node]}
        self.last_use.update(dict.fromkeys(graph.outputs, len(self.nodes)))

    def given(self, feeds: Mapping[str, Any]) -> Specimen:
        other = copy.copy(self)
        other.feeds = dict(feeds)
        return other

    def inside(self, body: ir.Graph, feeds: Mapping[ir.Value, Any]) -> Specimen:
        """A subgraph as a model, fed with its inputs and what it reads from outside."""
        inner = self.given({name_of(value): feed for value, feed in feeds.items()})
        inner._take(body, list(feeds))
        return inner

    def fed(self) -> dict[ir.Value, Any]:
        return {value: self.feeds[value.name] for value in self._inputs if value.name in self.feeds}

    def blank_check(self, target: str) -> Check:
        scopes = {
            attribute.value: f"{attribute.name} of {node.name}"
            for node in self.listed
            for attribute in node.attributes.values()
            if attribute.type == ir.AttributeType.GRAPH
        }
        nodes = [
            CheckedNode(name=node.name or "", op_type=node.op_type, scope=scopes.get(node.graph, ""))
            for node in self.listed
        ]
        return Check(model=self.title, target=target, verdict="pass", nodes=nodes)

    def previews(self) -> list[Tensor]:
        return [Tensor.of(*feed) for feed in self.feeds.items()]

    def is_computed(self, value: ir.Value) -> bool:
        return value.producer() in self.position

    def is_weight(self, value: ir.Value) -> bool:
        return not self.is_computed(value) and value.name not in self.feeds

    def needs(self, nodes: Sequence[ir.Node]) -> list[ir.Value]:
        """What these nodes read and do not compute themselves, weights aside."""
        inside = set(nodes)
        read = dict.fromkeys(value for node in nodes for value in self.reads[node])
        return [value for value in read if value.producer() not in inside and not self.is_weight(value)]

    def live_after(self, count: int) -> list[ir.Value]:
        """The results of the first `count` nodes that the rest of the model needs, and the last node's."""
        live = [value for value in results_of(self.nodes[:count]) if self.last_use.get(value, -1) >= count]
        return live or results_of(self.nodes[count - 1 : count])

    def downstream(self, is_source: Callable[[ir.Node], bool], apart_from: Container[str] = ()) -> set[str]:
        """The names of the values that such nodes give or reach, though not through these operators."""
        names: set[str] = set()
        for node in self.nodes:
            is_reached = any(value.name in names for value in self.reads[node])
            if node.op_type not in apart_from and (is_reached or is_source(node)):
                names.update(map(name_of, results_of([node])))
        return names

    def ancestry(self, node: ir.Node, most: int, stop_at: Container[str] = ()) -> list[ir.Node]:
        """The node and those it depends on, latest first, so that no leading part has a gap."""
        found: list[ir.Node] = []
        waiting = {node}
        while waiting and len(found) < most:
            found.append(max(waiting, key=self.position.__getitem__))
            waiting.remove(found[-1])
            producers = (value.producer() for value in self.reads[found[-1]])
            waiting.update(p for p in producers if p and p in self.position and p.op_type not in stop_at)
        return found

    def piece(
        self,
        nodes: Sequence[ir.Node],
        outputs: Sequence[ir.Value],
        value_of: Callable[[ir.Value], Any],
        layouts: Mapping[Hashable, tuple[np.dtype[Any], tuple[int, ...]]],
    ) -> Trial:
        """A self-contained model of these nodes. `value_of` supplies what earlier nodes would."""
        proto = onnx.ModelProto(ir_version=max(self.model.ir_version, 4))
        proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in self.opsets.items())
        graph = proto.graph
        graph.name = self.graph.name or "graph"
        inside = set(nodes)
        read = dict.fromkeys([*(value for node in nodes for value in self.reads[node]), *outputs])
        feeds, embedded = {}, 0
        for value in (value for value in read if value.producer() not in inside):
            name, producer = name_of(value), value.producer()
            if name in self.feeds:
                feeds[name] = self.feeds[name]
                graph.input.append(self._input(value))
            elif self.is_computed(value):
                feeds[name] = value_of(value)
                graph.input.append(_declaration(value, _layout(feeds[name]), fixed=True))
            elif producer is not None:
                graph.node.append(ir.serde.serialize_node(producer))
            else:
                assert value.const_value is not None
                weight = array_of(value.const_value)
                if embedded + weight.nbytes <= MOST_EMBEDDED_BYTES or weight.nbytes < 4096:
                    embedded += weight.nbytes
                    graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
                else:
                    feeds[name] = weight
                    graph.input.append(_declaration(value, _layout(weight), fixed=True))
        graph.node.extend(ir.serde.serialize_node(node) for node in nodes)
        graph.output.extend(
            _declaration(value, layouts.get(name_of(value)), fixed=False) for value in outputs
        )
        if len(nodes) == len(self.nodes):  # The whole model keeps the inputs that it ignores.
            for value, feed in self.fed().items():
                if value.name not in feeds:
                    feeds[name_of(value)] = feed
                    graph.input.append(self._input(value))
        return Trial(proto, feeds)

    def _input(self, value: ir.Value) -> onnx.ValueInfoProto:
        """A subgraph need not declare its shapes."""
        is_main = self.graph is self.model.graph
        return _declaration(value, None if is_main else _layout(self.feeds[name_of(value)]), fixed=True)


def is_constant(node: ir.Node) -> bool:
    return node.op_type == "Constant" and node.domain == ""


def _named_nodes(graph: ir.Graph) -> list[ir.Node]:
    """Every node. The unnamed, and all but the first of those that share a name, get one of their own."""
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    taken = {node.name for node in nodes}
    seen = set()
    for position, node in enumerate(sorted(nodes, key=lambda node: node.graph is not graph)):
        if not node.name or node.name in seen:
            name = f"{node.name or node.op_type}_{position}"
            while name in taken:
                name += "_"
            node.name = name
            taken.add(name)
        seen.add(node.name)
    return nodes


def _layout(value: Any) -> tuple[np.dtype[Any], tuple[int, ...]] | None:
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else None


def _declaration(
    value: ir.Value, layout: tuple[np.dtype[Any], tuple[int, ...]] | None, *, fixed: bool
) -> onnx.ValueInfoProto:
    if layout is None or isinstance(value.type, ir.OptionalType):
        return ir.serde.serialize_value(value)
    dtype, shape = layout
    element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.helper.make_tensor_value_info(
        name_of(value), element, shape if fixed else [None] * len(shape)
    )
