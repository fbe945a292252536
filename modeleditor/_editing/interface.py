"""A model's inputs, outputs, dimensions and weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.literals import is_literal, make_tensor
from modeleditor._building.propagation import Propagation
from modeleditor._building.state import State
from modeleditor._editing import wiring
from modeleditor._editing.sizes.search import Effect, changes_between_rounds, effect_of_resizing
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import all_values, subgraphs
from modeleditor._graph.specs import Spec, conflicts, ir_shape, ir_type, spec_of, spec_of_tensor
from modeleditor._inference.constants import constant_of
from modeleditor._inference.provenance import is_vague


def position_among(values: Sequence[ir.Value], value: ir.Value, role: str) -> int:
    """`values` are the model's inputs or outputs, as `role` says."""
    if value not in values:
        names = [other.name for other in values[:20]]
        raise ModelError(f"{value.name!r} is not one of the model's {role}, which are {names}")
    return values.index(value)


def add_output(
    builder: Builder, changes: Propagation, value: ir.Value, name: str | None, declared: Spec, *, rename: bool
) -> ir.Value:
    state = builder.state
    wiring.require_visible(state, value, state.graph)
    if name is not None and name != value.name:
        state.require_free(name, state.values)
        if not rename or value.producer() is None or value.is_graph_output():
            with builder.setting(graph=state.graph):
                value = builder.identity(value)
        state.rename(value, name)
    elif value.is_graph_output():
        raise ModelError(f"{value.name!r} is already an output; give it another name= to add it again")
    wiring.declare(state, changes, value, declared)
    if value.type is None:
        raise ModelError(
            f"The type of {value.name!r} cannot be inferred; give the output a dtype= and shape="
        )
    state.journal.put(state.declared, value, None)
    state.journal.insert(state.graph.outputs, len(state.graph.outputs), value)
    return value


def lift(builder: Builder, changes: Propagation, value: ir.Value) -> ir.Value:
    """Hand a subgraph's value to the graph around it, as one more output of the subgraph's node."""
    state, body = builder.state, value.graph
    assert body is not None
    node = state.owners.get(body)
    if node is None or node.domain or node.op_type not in ("If", "Loop", "Scan", "SequenceMap"):
        raise ModelError(f"{value.name!r} is in a subgraph that cannot be given another output")
    for graph in subgraphs(node):
        with builder.setting(graph=graph):
            if node.op_type != "If":
                result = builder.identity(value)
            elif graph is body:
                wrap = "Identity" if isinstance(value.type, ir.OptionalType) else "Optional"
                result = builder.op(wrap, Value(builder, value))._ir
            else:
                kind, dims = spec_of(value)
                content = kind[1] if isinstance(value.type, ir.OptionalType) else kind
                absent = ir.AttrTypeProto("type", ir.TypeAndShape(ir_type(content), ir_shape(dims)))
                result = builder.add("", "Optional", [], [absent], 1).outputs[0]
        state.journal.insert(graph.outputs, len(graph.outputs), result)
    for key in ("scan_output_axes", "scan_output_directions"):
        if key in node.attributes:
            state.journal.put(node.attributes, key, ir.AttrInt64s(key, [*node.attributes[key].value, 0]))
    lifted = state.add_node_output(node, state.fresh_name(f"{value.name}_exposed", state.values))
    changes.mark(node, stale=False)
    changes.settle()
    if (
        node.op_type == "Loop"
        and is_vague(spec_of(value))
        and changes_between_rounds(state.arrange(), result)
    ):
        raise ModelError(
            f"{value.name!r} cannot be stacked: its shape changes from one iteration to the next"
        )
    return lifted


def require_default_fits(value: ir.Value, spec: Spec) -> None:
    if value.const_value is not None and conflicts(spec, default := spec_of_tensor(value.const_value)):
        raise ModelError(f"{value.name!r} cannot be {spec}: its default is {default}")


def retype_input(builder: Builder, changes: Propagation, value: ir.Value, spec: Spec, *, cast: bool) -> None:
    state, before = builder.state, spec_of(value)
    position_among(state.graph.inputs, value, "inputs")
    require_default_fits(value, spec)
    effect = Effect()
    if before.dims is not None and spec.dims != before.dims:
        dims = (None,) * len(before.dims) if spec.dims is None else spec.dims
        if len(dims) == len(before.dims):
            effect = effect_of_resizing(state.arrange(), value, dims)
    if effect.obstacle is not None:
        raise ModelError(
            f"{value.name!r} cannot be {spec}, since its old size is built in: {effect.obstacle}"
        )
    forget_sizes(state, changes, effect)
    if cast and spec.kind != before.kind:
        wiring.insert_after(builder, changes, value, lambda given: given.astype(before.kind))
    changes.retype(value, spec)


def forget_sizes(state: State, changes: Propagation, effect: Effect) -> None:
    """Drop the old sizes that values declare, also where inference would not see them change."""
    for value, axes in effect.axes.items():
        if not state.is_live(value) or (value.is_graph_input() and value.graph is state.graph):
            continue
        kind, dims = spec_of(value)
        loose = dims and tuple(None if at in axes and isinstance(d, int) else d for at, d in enumerate(dims))
        changes.retype(value, Spec(kind, loose), stale=False)
        if (node := value.producer() or state.owners.get(value.graph)) is not None:  # type: ignore[arg-type]
            changes.mark(node, stale=False)
    for identifier in effect.functions:
        for value in all_values(state.model.functions[identifier].graph):
            if value.const_value is None and value.shape is not None:
                state.set_spec(value, Spec(spec_of(value).kind, (None,) * len(value.shape)))


def set_initializer(builder: Builder, changes: Propagation, value: ir.Value, data: Any) -> None:
    state, before = builder.state, spec_of(value)
    if value.const_value is None and constant_of(value) is None:
        raise ModelError(
            f"{value.name!r} is not an initializer or a Constant; replace() can put an array in its place"
        )
    if isinstance(data, Value):
        raise ModelError(
            "set_initializer() takes an array; to put a value in a weight's place, use replace()"
        )
    tensor = make_tensor(data, value.dtype if is_literal(data) else None)
    spec = spec_of_tensor(tensor)
    if (node := value.producer()) is not None:
        for name in list(node.attributes):
            state.journal.delete_in_order(node.attributes, name)
        state.journal.put(node.attributes, "value", ir.Attr("value", ir.AttributeType.TENSOR, tensor))
        changes.node_changed(node)
        return
    state.journal.set(value, "const_value", tensor)
    if constant_of(value) is not None or conflicts(before, spec):
        changes.retype(value, spec)
    for user, index in value.uses():
        changes.input_replaced(user, index, differs=spec_of(value) != before)


def remove_input(state: State, changes: Propagation, value: ir.Value) -> None:
    if value.const_value is None:
        wiring.require_unused(value, "remove the input")
        state.remove_input(value)
        return
    changes.only_refines = True
    state.require_ir_version(4)
    if value.is_graph_input():
        state.remove_input(value)
    changes.retype(value, spec_of_tensor(value.const_value), stale=False)
    for user in value.consumers():
        changes.node_changed(user, stale=False)
