"""The model: building, reading and saving."""

from __future__ import annotations

from typing import Any

import onnx
import onnx_ir as ir

from modeleditor._building import Builder
from modeleditor._graphs import Copier, densify_constants
from modeleditor._handles import Value
from modeleditor._inference import infer_graph
from modeleditor._literals import make_tensor
from modeleditor._loading import read_exact
from modeleditor._operators import Domain
from modeleditor._saving import ir_to_proto, write_ir
from modeleditor._schemas import DEFAULT_OPSET, ir_version_for
from modeleditor._specs import refine, spec_of
from modeleditor._state import State
from modeleditor._types import as_dims, to_spec


class Model:
    def __init__(self, opset: int = DEFAULT_OPSET, *, name: str = "main", opsets: Any = None) -> None:
        graph = ir.Graph([], [], nodes=[], name=name, opset_imports={"": opset, **(opsets or {})})
        self._adopt(ir.Model(graph, ir_version=max(10, ir_version_for(opset)), producer_name="modeleditor"))

    def _adopt(self, model: ir.Model) -> None:
        self._state = State(model)
        self._builder = Builder(self._state)
        self.op = Domain(self._builder, "")

    def domain(self, name: str, version: int | None = None) -> Any:
        if version is not None:
            self._state.model.opset_imports.setdefault(name, version)
        return Domain(self._builder, name)

    def input(self, name: str, dtype: Any, shape: Any = None, *, default: Any = None) -> Value:
        value = self._builder.new_value(
            self._state.require_free(name, self._state.values), to_spec(dtype, shape)
        )
        self._state.add_input(value, self._state.graph)
        if default is not None:
            value.const_value = make_tensor(default)
            self._state.add_initializer(value, self._state.graph)
        return Value(self._builder, value)

    def initializer(self, data: Any, name: str | None = None) -> Value:
        return Value(self._builder, self._builder.constant(make_tensor(data), name))

    def output(self, value: Value, name: str | None = None, *, dtype: Any = None, shape: Any = None) -> Value:
        item = self._builder.own(value)
        if name not in (None, item.name):
            self._state.require_free(name, self._state.values)
            if item.producer() is None or item.is_graph_output():
                item = self._builder.identity(item)
            self._state.rename(item, name)
        spec = spec_of(item)
        wanted = spec._replace(dims=as_dims(shape)) if dtype is None else to_spec(dtype, shape)
        self._state.set_spec(item, refine(wanted, spec))
        self._state.graph.outputs.append(item)
        return Value(self._builder, item)

    def _snapshot(self) -> ir.Model:
        return densify_constants(Copier().model(self._state.arrange()))

    def to_proto(self, *, by_reference: bool = False) -> onnx.ModelProto:
        return ir_to_proto(self._state.arrange(), by_reference=by_reference, describe=lambda v: None)

    def save(self, path: Any, *, external_data: Any = None) -> None:
        write_ir(self._state.arrange(), path, external_data=external_data, describe=lambda v: None)


def load(source: Any, **options: Any) -> Model:
    model = Model.__new__(Model)
    model._adopt(read_exact(source, **options)[0])
    infer_graph(model._state.graph, model._state.model.opset_imports, strict=False)
    return model
