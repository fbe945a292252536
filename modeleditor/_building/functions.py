"""Model-local functions, traced from Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container
from typing import Any

import onnx
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.state import State
from modeleditor._errors import ModelError
from modeleditor._files.encoding import Encoder
from modeleditor._graph.graphs import Copier, all_values, subgraphs, walk
from modeleditor._graph.schemas import latest_version
from modeleditor._graph.specs import UNKNOWN, set_spec, spec_of


def _definition(function: ir.Function) -> bytes:
    proto = onnx.FunctionProto()
    Encoder().function(proto, function)
    proto.ClearField("name")
    return proto.SerializeToString()


def register(state: State, function: ir.Function, operators: Container[ir.OperatorIdentifier] = ()) -> str:
    """Add a function unless an equal one is there, and return its name.

    That is numbered if another function has it, or one of the custom `operators`.
    """
    functions, stem, count = state.model.functions, function.name, 1
    while (present := functions.get(function.identifier())) is not None or function.identifier() in operators:
        if present is not None and _definition(present) == _definition(function):
            return function.name
        count += 1
        function.name = f"{stem}_{count}"
    state.require_ir_version(8)
    if function.domain not in state.model.opset_imports:
        state.journal.put(state.model.opset_imports, function.domain, 1)
    state.journal.put(functions, function.identifier(), function)
    return function.name


def _generic(state: State, traced: ir.Graph) -> ir.Graph:
    """A copy without types, named by structure, so that equal traces compare equal."""
    graph = Copier().graph(traced)
    # onnxruntime needs the shapes of a loop's counter and condition.
    loops = [node for node in walk(graph) if node.op_type == "Loop" and not node.domain]
    typed = {value for node in loops for body in subgraphs(node) for value in body.inputs[:2]}
    for number, value in enumerate(all_values(graph)):
        value.name = f"v{number}"
        if value not in typed:
            set_spec(value, UNKNOWN)
    for number, node in enumerate(walk(graph)):
        node.name = f"{node.op_type}_{number}"
        graph.opset_imports[node.domain] = state.model.opset_imports[node.domain]
    return graph


def define(builder: Builder, build: Callable[..., Any], name: str, domain: str) -> Callable[..., Any]:
    if latest_version(domain) is not None or domain == "ai.onnx":
        raise ModelError(f"A function needs a domain of its own; {domain!r} is ONNX's")
    if not name.isidentifier():
        raise ModelError(f"{name!r} cannot name a function; pass name=")
    state = builder.state

    @functools.wraps(build)
    def call(*arguments: Any, **options: Any) -> Any:
        with state.journal:
            inputs = [builder.operand(argument) for argument in arguments]
            specs = [spec_of(value) for value in inputs]
            traced = builder.trace(functools.partial(build, **options), specs, name, nested=False)
            state.arrange()
            function = ir.Function(domain, name, graph=_generic(state, traced), attributes=[])
            function.doc_string = build.__doc__
            state.remove_graph(traced)
            return builder.call(
                domain, register(state, function), [Value(builder, value) for value in inputs], {}
            )

    return call
