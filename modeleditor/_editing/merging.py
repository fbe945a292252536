"""Splicing one model into another, reconciling opsets, functions and the names of dimensions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.functions import register
from modeleditor._building.propagation import Propagation
from modeleditor._building.state import State
from modeleditor._editing import interface, wiring
from modeleditor._editing.grafting import graft
from modeleditor._editing.opsets.conversion import convert_opset
from modeleditor._editing.sizes.search import effect_of_feeding
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import Copier, all_values, fed_inputs, model_nodes, walk
from modeleditor._graph.schemas import latest_version
from modeleditor._graph.specs import UNKNOWN, Dim, Spec, conflicts, set_spec, spec_of, spec_of_tensor
from modeleditor._inference.validation import suggestion


def _required_inputs(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in graph.inputs if value.const_value is None]


def _reconciled(builder: Builder, changes: Propagation, other: State) -> State:
    """A copy of the other model at the same opsets as this one. The older of the two is converted."""
    state = builder.state
    guest = Builder(State(Copier().model(other.arrange())))
    used = {node.domain for node in model_nodes(guest.state.model)}
    local = {domain for domain, _, _ in guest.state.model.functions}
    for domain, theirs in list(guest.state.model.opset_imports.items()):
        ours = state.model.opset_imports.get(domain)
        if domain not in used or ours == theirs or (ours is not None and domain in local):
            continue
        if ours is None:
            state.journal.put(state.model.opset_imports, domain, theirs)
        elif latest_version(domain) is None:
            raise ModelError(
                f"The models import {domain!r} at versions {ours} and {theirs}, which cannot be converted"
            )
        elif theirs < ours:
            with guest.editing() as guest_changes:
                convert_opset(guest, guest_changes, domain, ours)
        elif (builder.graph in state.parents and builder.graph not in state.owners) or builder.function_graph:
            raise ModelError(
                f"The other model needs opset {theirs}; call convert_opset() before building this body"
            )
        else:
            convert_opset(builder, changes, domain, theirs)
    state.require_ir_version(guest.state.arrange().ir_version)
    return guest.state


def _operators(model: ir.Model) -> set[ir.OperatorIdentifier]:
    """What the model uses without defining it."""
    return {node.op_identifier() for node in model_nodes(model)} - model.functions.keys()


def _import_functions(state: State, model: ir.Model) -> None:
    """Callees go first, since a function that has to be renamed changes its callers."""
    names: dict[ir.OperatorIdentifier, str | None] = {}
    operators = _operators(model)
    if captured := operators & state.model.functions.keys():
        domain, name, _ = min(captured)
        raise ModelError(f"{domain}.{name} is an operator in the other model, but a function in this one")
    if model.functions:
        operators |= _operators(state.model)

    def visit(nodes: Any) -> None:
        for node in walk(nodes):
            identifier = node.op_identifier()
            if identifier not in model.functions:
                continue
            if identifier not in names:
                names[identifier] = None
                function = model.functions[identifier]
                visit(function)
                for domain in function.opset_imports.keys() & state.model.opset_imports.keys():
                    if latest_version(domain) is None:
                        function.opset_imports[domain] = state.model.opset_imports[domain]
                names[identifier] = register(state, function, operators)
            node.op_type = names[identifier] or node.op_type

    visit(model.graph)


def _bind(
    builder: Builder, graph: ir.Graph, inputs: Mapping[str, Any] | Sequence[Any]
) -> dict[ir.Value, ir.Value]:
    by_name = {value.name or "": value for value in graph.inputs}
    if not isinstance(inputs, Mapping):
        required = [value.name or "" for value in _required_inputs(graph)]
        if len(inputs) != len(required):
            raise ModelError(f"The other model takes {len(required)} inputs {required}, not {len(inputs)}")
        inputs = dict(zip(required, inputs, strict=True))
    bound = {}
    for name, given in inputs.items():
        if name not in by_name:
            raise ModelError(f"The other model has no input {name!r}{suggestion(name, by_name)}")
        parameter = by_name[name]
        argument = bound[parameter] = wiring.one_value(builder, given, parameter)
        if conflicts(spec_of(parameter), spec_of(argument)):
            raise ModelError(
                f"The other model's input {name!r} is {spec_of(parameter)}, "
                f"but {argument.name!r} is {spec_of(argument)}"
            )
    return bound


def _dimension_names(bound: Mapping[ir.Value, ir.Value]) -> dict[str, Dim]:
    """What the other model's dimension names stand for here."""
    meanings: dict[str, Dim] = {}
    for parameter, argument in bound.items():
        for theirs, ours in zip(spec_of(parameter).dims or (), spec_of(argument).dims or (), strict=False):
            if not isinstance(theirs, str):
                continue
            known = meanings.get(theirs)
            if isinstance(known, int) and isinstance(ours, int) and known != ours:
                raise ModelError(f"The other model's dimension {theirs!r} would be both {known} and {ours}")
            meanings[theirs] = ours if known is None or isinstance(ours, int) else known
    return meanings


def _translated(spec: Spec, meanings: Mapping[str, Dim]) -> Spec:
    if spec.dims is None:
        return spec
    return Spec(spec.kind, tuple(meanings.get(dim) if isinstance(dim, str) else dim for dim in spec.dims))


def _insert(
    builder: Builder, changes: Propagation, guest: State, bound: dict[ir.Value, ir.Value], prefix: str
) -> list[ir.Value]:
    graph = guest.graph
    if missing := [value.name for value in _required_inputs(graph) if value not in bound]:
        raise ModelError(f"The other model's inputs {missing} are not connected")
    effect = effect_of_feeding(guest.model, {key: spec_of(value).dims for key, value in bound.items()})
    if effect.obstacle is not None:
        raise ModelError(f"The other model has a size built in: {effect.obstacle}. See also fix_dimension()")
    # The marks are dropped: its nodes are inferred once they are here.
    interface.forget_sizes(guest, Propagation(guest), effect)
    _import_functions(builder.state, guest.model)
    meanings = _dimension_names(bound)
    for value in list(graph.inputs):
        if value not in bound and value.const_value is not None:
            graph.inputs.remove(value)
            set_spec(value, spec_of_tensor(value.const_value))
    for value in all_values(graph):
        set_spec(value, _translated(spec_of(value), meanings))
    return graft(builder, changes, graph, [bound[value] for value in graph.inputs], prefix)


def splice(
    builder: Builder,
    changes: Propagation,
    other: State,
    inputs: Mapping[str, Any] | Sequence[Any],
    prefix: str,
) -> dict[str, ir.Value]:
    guest = _reconciled(builder, changes, other)
    graph = guest.graph
    names = [value.name or "" for value in graph.outputs]
    results = _insert(builder, changes, guest, _bind(builder, graph, inputs), builder.prefix + prefix)
    return dict(zip(names, results, strict=True))


def _matching(state: State, graph: ir.Graph) -> dict[str, str]:
    """Connect the inputs that have an output's name; failing that, a lone output to a lone input."""
    outputs = [value.name or "" for value in state.graph.outputs]
    if same := {
        value.name: value.name for value in fed_inputs(graph) if value.name and value.name in outputs
    }:
        return same
    inputs = [value.name or "" for value in _required_inputs(graph) or fed_inputs(graph)]
    if len(inputs) == len(outputs) == 1:
        return {inputs[0]: outputs[0]}
    raise ModelError(
        f"No input of {inputs} is named like an output of {outputs}; pass inputs={{input: value}}"
    )


def chain(
    builder: Builder, changes: Propagation, other: State, inputs: Mapping[str, Any] | None, prefix: str
) -> list[ir.Value]:
    state = builder.state
    guest = _reconciled(builder, changes, other)
    graph = guest.graph
    bound = _bind(builder, graph, _matching(state, graph) if inputs is None else inputs)
    meanings = _dimension_names(bound)
    in_use = {dim for value in state.graph.inputs for dim in spec_of(value).dims or ()}
    for parameter in fed_inputs(graph):
        if parameter in bound:
            continue
        spec = spec_of(parameter)
        for dim in spec.dims or ():
            if isinstance(dim, str) and dim not in meanings:
                name = dim
                while name in in_use:
                    name += "_2"
                meanings[dim] = name
        name = state.fresh_name(prefix + (parameter.name or ""), state.values)
        bound[parameter] = builder.new_value(name, _translated(spec, meanings))
        state.add_input(bound[parameter], state.graph)
        if parameter.const_value is not None:
            bound[parameter].const_value = parameter.const_value
            state.add_initializer(bound[parameter], state.graph)
    names = [prefix + (value.name or "") for value in graph.outputs]
    results = _insert(builder, changes, guest, bound, prefix)
    consumed = set(bound.values())
    for index in reversed(range(len(state.graph.outputs))):
        if state.graph.outputs[index] in consumed:
            state.journal.pop(state.graph.outputs, index)
    outputs = []
    for name, result in zip(names, results, strict=True):
        # The new outputs keep their names unless an input or output has them.
        holders = [value for value in state.values.items.get(name, ()) if value is not result]
        if any(value.is_graph_input() or value.is_graph_output() for value in holders):
            name = state.fresh_name(name, state.values)
        else:
            for holder in holders:
                state.rename(holder, state.fresh_name(f"{name}_before", state.values))
        outputs.append(
            interface.add_output(builder, changes, result, name, UNKNOWN, rename=result not in consumed)
        )
    return outputs
