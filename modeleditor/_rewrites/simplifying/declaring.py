"""The types that a simplified model declares: its interface as it was, and inner shapes for viewers."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor._files.encoding import Describer
from modeleditor._graph.graphs import FIXED, all_graphs, all_values, fed_inputs
from modeleditor._graph.specs import UNKNOWN, Dim, Spec, conflicts, ir_shape, set_spec, spec_of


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

    def forget_types(self) -> None:
        """For a function, whose calls may each bring other types and shapes."""
        self._inputs.clear()
        for value in all_values(self._root):
            set_spec(value, UNKNOWN)

    def reset_inputs(self) -> None:
        for value, shape in self._inputs.items():
            value.shape = shape

    def write(self) -> None:
        names = self._names()
        for graph in all_graphs(self._root):
            for node in graph:
                for value in node.outputs:
                    if (dims := spec_of(value).dims) is not None:
                        value.shape = ir_shape(tuple(d if isinstance(d, int) else names.get(d) for d in dims))
                    elif node.domain and value in self._declared:
                        value.shape = self._declared[value].shape  # nothing else tells a runtime
            for value, declared in zip(graph.outputs, self._outputs[graph], strict=True):
                if not value.is_graph_input() or FIXED in value.meta:
                    _write_output(value, declared)
        for value, declared in self._inputs_of_bodies.items():
            value.type, value.shape = declared.type, declared.shape
        self.reset_inputs()

    def _names(self) -> dict[Dim, str]:
        """The inputs' names for the symbols. onnxruntime shares buffers by name, so none stands for two."""
        bearers: dict[str, dict[Dim, str]] = {}
        for value, shape in self._inputs.items():
            given = spec_of(ir.TypeAndShape(None, shape)).dims or ()
            for axis, (name, symbol) in enumerate(zip(given, spec_of(value).dims or (), strict=False)):
                if isinstance(name, str):
                    bearers.setdefault(name, {}).setdefault(symbol, f"{value.name}.shape[{axis}]")
        return {
            symbol: name if len(symbols) == 1 else place
            for name, symbols in reversed(bearers.items())
            for symbol, place in symbols.items()
        }


def _write_output(value: ir.Value, declared: ir.TypeAndShape) -> None:
    """A wrong size would now be found by ONNX's checker, so the right one takes its place."""
    found, wanted = spec_of(value).dims, spec_of(declared).dims
    value.type = declared.type or value.type
    if wanted is not None and not conflicts(Spec(None, found), Spec(None, wanted)):
        value.shape = declared.shape
    elif wanted is not None and found is not None and len(found) == len(wanted):
        pairs = zip(found, wanted, strict=True)
        value.shape = ir_shape(tuple(a if isinstance(a, int) and isinstance(b, int) else b for a, b in pairs))
