"""The types that a simplified model declares: its interface as it was, and inner shapes for viewers."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor._files.encoding import Describer
from modeleditor._graph.graphs import FIXED, all_graphs, fed_inputs
from modeleditor._graph.specs import Spec, conflicts, ir_shape, spec_of
from modeleditor._rewrites.shapes import user_dimension


class Declarations:
    """Remembers what a copy's values were declared to be, before the analysis sets that aside."""

    def __init__(self, root: ir.Graph, copies: dict[ir.Value, ir.Value], describe: Describer) -> None:
        self._root = root
        self._declared = {
            copy: ir.TypeAndShape(found.type, found.shape)
            for value, copy in copies.items()
            if (found := describe(value)) is not None
        }
        self._inputs = {value: value.shape for value in fed_inputs(root)}
        self._outputs = {graph: list(map(self._of, graph.outputs)) for graph in all_graphs(root)}
        self._inputs_of_bodies = {v: self._of(v) for graph in all_graphs(root)[1:] for v in graph.inputs}

    def _of(self, value: ir.Value) -> ir.TypeAndShape:
        return self._declared.get(value) or ir.TypeAndShape(value.type, value.shape)

    def reset_inputs(self) -> None:
        for value, shape in self._inputs.items():
            value.shape = shape

    def write(self) -> None:
        for graph in all_graphs(self._root):
            for node in graph:
                for value in node.outputs:
                    self._write_inner(value, node)
            for value, declared in zip(graph.outputs, self._outputs[graph], strict=True):
                if not value.is_graph_input() or FIXED in value.meta:
                    _write_output(value, declared)
        for value, declared in self._inputs_of_bodies.items():
            value.type, value.shape = declared.type, declared.shape
        self.reset_inputs()

    def _write_inner(self, value: ir.Value, node: ir.Node) -> None:
        dims = spec_of(value).dims
        if dims is not None:
            value.shape = ir_shape(tuple(map(user_dimension, dims)))
        elif node.domain and value in self._declared:
            value.shape = self._declared[value].shape  # nothing else tells a runtime


def _write_output(value: ir.Value, declared: ir.TypeAndShape) -> None:
    """A wrong size would now be found by ONNX's checker, so the right one takes its place."""
    found, wanted = spec_of(value).dims, spec_of(declared).dims
    value.type = declared.type or value.type
    if wanted is not None and not conflicts(Spec(None, found), Spec(None, wanted)):
        value.shape = declared.shape
    elif wanted is not None and found is not None and len(found) == len(wanted):
        pairs = zip(found, wanted, strict=True)
        value.shape = ir_shape(tuple(a if isinstance(a, int) and isinstance(b, int) else b for a, b in pairs))
