"""Into the form that rules work on, and back into a valid graph.

In between, a constant is a value that no graph lists, and only a constant has a `const_value`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import onnx_ir as ir

from modeleditor._graph.graphs import FIXED, QUANTIZATION, all_graphs, all_values, is_used, sources, subgraphs
from modeleditor._graph.specs import set_spec, spec_of_tensor
from modeleditor._graph.storage import SparseTensor
from modeleditor._inference.constants import constant_attribute
from modeleditor._rewrites.rewriter import rename, take_over


class WorkingForm:
    """Of the main graph or of a function's, with all that is nested in it."""

    def __init__(self, root: ir.Graph, *, is_function: bool, ir_version: int) -> None:
        self.root = root
        self._is_function = is_function
        self._lists_weights_as_inputs = ir_version < 4
        self.unread = 0  # how many initializers nothing reads
        self._set_aside: dict[ir.Value, ir.TensorProtocol] = {}
        notes = (value.meta.data.get(QUANTIZATION, {}) for value in all_values(root))
        self._annotating = {name for note in notes for name in note.values()}
        self._order = {value: index for index, value in enumerate(root.initializers.values())}
        root.inputs[:] = [v for v in root.inputs if FIXED not in v.meta or v.name in self._annotating]
        self._originals = set(all_values(root))
        for graph in all_graphs(root):
            self._open(graph)

    def _open(self, graph: ir.Graph) -> None:
        for name, value in list(graph.initializers.items()):
            tensor = value.const_value
            assert tensor is not None
            if not value.is_graph_input():
                set_spec(value, spec_of_tensor(tensor))
            # A default may be overridden, a sparse weight would be made dense, and annotations go by name.
            if value.is_graph_input() or isinstance(tensor, SparseTensor) or name in self._annotating:
                self._set_aside[value], value.const_value = tensor, None
            else:
                del graph.initializers[name]
                self.unread += not is_used(value)
        for node in graph:
            if node.op_type == "Constant" and not node.domain and len(node.outputs) == 1:
                tensor = constant_attribute(node)
                if tensor is not None and not isinstance(tensor, SparseTensor):
                    constant = ir.Value(const_value=tensor)
                    set_spec(constant, spec_of_tensor(tensor))
                    take_over(constant, node.outputs[0])
                    node.outputs[0].replace_all_uses_with(constant, replace_graph_outputs=True)
                    graph.remove(node)
                    self._originals.add(constant)

    def close(self) -> None:
        for value, tensor in self._set_aside.items():
            value.const_value = tensor
        homes = self._homes()
        _Namer(self._originals).graph(self.root, homes)
        for graph, constants in homes.items():
            for value in constants:
                self._store(graph, value)
        # The tables go by name, and names may have changed.
        for graph in homes:
            kept = [
                value
                for value in graph.initializers.values()
                if is_used(value) or value.is_graph_input() or value.name in self._annotating
            ]
            graph.initializers.clear()
            for value in sorted(kept, key=lambda value: self._order.get(value, len(self._order))):
                graph.initializers.add(value)

    def _homes(self) -> dict[ir.Graph, list[ir.Value]]:
        """A constant goes to the one graph that reads it, or else to the root."""
        graphs = all_graphs(self.root)
        home: dict[ir.Value, ir.Graph] = {}
        for graph in graphs:
            for value in (*(value for node in graph for value in node.inputs), *graph.outputs):
                if value is not None and value.const_value is not None and value not in self._set_aside:
                    is_local = home.get(value, graph) is graph and not self._lists_weights_as_inputs
                    home[value] = graph if is_local else self.root
        homes: dict[ir.Graph, list[ir.Value]] = {graph: [] for graph in graphs}
        for value, graph in home.items():
            homes[value.graph if value.is_graph_output() else graph].append(value)  # type: ignore[index]
        return homes

    def _store(self, graph: ir.Graph, value: ir.Value) -> None:
        if self._is_function if graph is self.root else value.is_graph_output():
            node = ir.node("Constant", [], {"value": value.const_value})
            (made,) = node.outputs
            made.type, made.shape = value.type, value.shape
            take_over(made, value)
            graph.insert_before(graph[0], node) if len(graph) else graph.append(node)
            node.name = None  # the one that the IR gives it may be taken
            value.replace_all_uses_with(made, replace_graph_outputs=True)
            return
        graph.initializers.add(value)
        if self._lists_weights_as_inputs:
            value.meta[FIXED] = True
            graph.inputs.append(value)


class _Namer:
    """Numbers the names that clash. The interface chooses first, and new values last."""

    def __init__(self, originals: set[ir.Value]) -> None:
        self._originals = originals
        self._visible: set[str] = set()
        self._counter = itertools.count(1)

    def graph(self, graph: ir.Graph, homes: dict[ir.Graph, list[ir.Value]]) -> None:
        made = (value for node in graph for value in node.outputs if value.name)
        inner = sorted((*homes[graph], *made), key=lambda value: value not in self._originals)
        own = dict.fromkeys((*graph.inputs, *graph.outputs, *sources(graph), *inner))
        self._distinguish(own, self._visible)
        self._distinguish((node for node in graph if node.name), set())
        for node in graph:
            for body in subgraphs(node):
                self.graph(body, homes)
        self._visible.difference_update(value.name for value in own)

    def _distinguish(self, items: Iterable[ir.Value | ir.Node], taken: set[str]) -> None:
        clashing = []
        for item in items:
            if item.name in taken:
                clashing.append(item)
            taken.add(item.name or "")
        for item in clashing:
            while (name := f"{item.name}_{next(self._counter)}") in taken:
                pass
            rename(item, name)
            taken.add(name)
