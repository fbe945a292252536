"""Redirecting, replacing and removing nodes and values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.literals import make_attribute
from modeleditor._building.propagation import Propagation
from modeleditor._building.state import State
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import FIXED, QUANTIZATION, is_used, node_label, subgraphs, walk
from modeleditor._graph.specs import Spec, conflicts, refine, spec_of
from modeleditor._inference.validation import keyword_hint, other_opset

_SUCCESSOR = "modeleditor.successor"  # in `meta`: the value that last took over this one's uses


def require_visible(state: State, value: ir.Value, graph: ir.Graph | None) -> None:
    if value.graph not in state.scopes(graph):
        raise ModelError(
            f"{value.name!r} is defined in a subgraph, and cannot be used outside it; see expose()"
        )


def set_input(state: State, changes: Propagation, node: ir.Node, index: int, value: ir.Value | None) -> None:
    previous = node.inputs[index] if index < len(node.inputs) else None
    if value is not None:
        require_visible(state, value, node.graph)
    state.set_input(node, index, value)
    changes.input_replaced(node, index, differs=changes.differs(previous, value))


def input_index(changes: Propagation, node: ir.Node, key: int | str) -> int:
    """An input's position, from its position or its name in the schema."""
    signature = changes.signature(node)
    if isinstance(key, str):
        names = [] if signature is None else [parameter.name for parameter in signature.inputs]
        if key not in names:
            hint = "" if signature is None else keyword_hint(signature, key, names)
            raise ModelError(f"{node_label(node)} has no input {key!r}{hint}")
        return names.index(key)
    count = len(node.inputs)
    if not -count <= key < max(count + 1, 0 if signature is None else len(signature.inputs)):
        hint = other_opset(signature, lambda form: 0 <= key < len(form.inputs)) if signature else ""
        raise ModelError(f"{node_label(node)} has {count} inputs, so there is no input {key}{hint}")
    return key + count if key < 0 else key


def redirect(
    builder: Builder,
    changes: Propagation,
    old: ir.Value,
    new: ir.Value,
    uses: Iterable[Any] | None = None,
    *,
    equivalent: bool = False,
) -> None:
    """Give `new` the uses of `old`, except those that compute `new`. A model's outputs keep their names."""
    state = builder.state
    if new is old:
        return
    if uses is None:
        feeding = state.computing(new, old.consumers())
        uses = [use for use in old.uses() if use.node not in feeding]
    state.journal.put(old.meta, _SUCCESSOR, new)
    differs = not equivalent and changes.differs(old, new)
    for node, index in uses:
        require_visible(state, new, node.graph)
        state.set_input(node, index, new)
        if equivalent:
            changes.mark(node, stale=False)
        else:
            changes.input_replaced(node, index, differs=differs)
    if not old.is_graph_output():
        return
    graph = old.graph
    assert graph is not None
    require_visible(state, new, graph)
    if needs_identity(new, graph):
        with builder.setting(graph=graph):
            new = builder.identity(new)
    if not differs:
        changes.retype(new, refine(spec_of(new), spec_of(old)), stale=False)
    changes.require_rank_kept(old, spec_of(new))
    if graph is state.graph:
        _take_over_name(builder, old, new)
    while old.is_graph_output():
        state.journal.replace(graph.outputs, graph.outputs.index(old), new)
    state.journal.put(state.declared, new, None)
    changes.output_changed(graph, stale=differs)


def needs_identity(value: ir.Value, graph: ir.Graph | None) -> bool:
    """Whether a value cannot itself become one more output of `graph`."""
    return value.producer() is None or value.is_graph_output() or value.graph is not graph


def successors(value: ir.Value) -> Iterator[ir.Value]:
    """The value that replaced this one, the one that replaced that, and so on."""
    seen = {value}
    while (value := value.meta.get(_SUCCESSOR, value)) not in seen:
        seen.add(value)
        yield value


def _take_over_name(builder: Builder, old: ir.Value, new: ir.Value) -> None:
    state = builder.state
    if spec_of(new).kind is None:
        raise ModelError(
            f"The type of {new.name!r} is unknown, so it cannot be an output; declare it with outputs="
        )
    if not old.is_graph_input():
        name = old.name or ""
        state.rename(old, state.fresh_name(f"{name}_before", state.values))
        state.rename(new, name)


def apply(builder: Builder, build: Any, arguments: Sequence[ir.Value | None], graph: ir.Graph | None) -> Any:
    """Call a user's function with its new nodes going into `graph`."""
    if not callable(build):
        raise ModelError(
            f"Expected a function that builds the new nodes, such as model.op.Relu; got {build!r}"
        )
    with builder.setting(graph=graph):
        result = build(*(None if value is None else Value(builder, value) for value in arguments))
    if result is None:
        raise ModelError("The function must return the new value, but gave None")
    return result


def one_value(builder: Builder, result: Any, like: ir.Value | None) -> ir.Value:
    if isinstance(result, list | tuple) and any(isinstance(item, Value) for item in result):
        raise ModelError(f"Expected one value, but got {len(result)}")
    return builder.value(result) if isinstance(result, str) else builder.operand(result, like)


def insert_after(
    builder: Builder, changes: Propagation, value: ir.Value, build: Callable[..., Any]
) -> ir.Value:
    uses = value.uses()
    new = one_value(builder, apply(builder, build, [value], value.graph), value)
    redirect(builder, changes, value, new, [use for use in uses if use.node in builder.state.ranks])
    return new


def replace_value(builder: Builder, changes: Propagation, old: ir.Value, new: ir.Value) -> None:
    before = len(old.uses())
    was_output = old.is_graph_output()
    redirect(builder, changes, old, new)
    if new is not old and before and len(old.uses()) == before and not was_output:
        raise ModelError(f"That would make a cycle: {new.name!r} is computed from every use of {old.name!r}")


def replace_node(builder: Builder, changes: Propagation, node: ir.Node, new: Any) -> None:
    if callable(new):
        new = apply(builder, new, node.inputs, node.graph)
    for old, value in replacements(builder, node, new):
        redirect(builder, changes, old, value)
    remove_unused(builder.state, node)


def replacements(
    builder: Builder, node: ir.Node, new: Any, lone: ir.Value | None = None
) -> list[tuple[ir.Value, ir.Value]]:
    """Pair a node's outputs with what is to replace them. One value alone replaces `lone`, or the first."""
    several = isinstance(new, tuple | list) and any(isinstance(item, Value | str) for item in new)
    results = list(new) if several else [new]
    if len(results) > len(node.outputs):
        raise ModelError(
            f"{node_label(node)} has {len(node.outputs)} outputs, but got {len(results)} replacements"
        )
    pairs = zip(node.outputs if several or lone is None else [lone], results, strict=False)
    return [(old, one_value(builder, result, old)) for old, result in pairs if result is not None]


def remove_unused(state: State, node: ir.Node) -> None:
    for value in node.outputs:
        require_unused(value, f"remove {node_label(node)}")
    state.remove_node(node)


def require_unused(value: ir.Value, action: str) -> None:
    if value.is_graph_output():
        raise ModelError(f"Cannot {action}: {value.name!r} is an output")
    if users := value.consumers():
        raise ModelError(f"Cannot {action}: {value.name!r} is still read by {node_label(users[0])}")


def bypass(builder: Builder, changes: Propagation, node: ir.Node, through: int | str) -> None:
    """Remove a node. Whatever read its first output reads one of its inputs instead."""
    first = node.outputs[0] if node.outputs else None
    if first is not None and is_used(first):
        index = input_index(changes, node, through) if node.inputs else 0
        source = node.inputs[index] if index < len(node.inputs) else None
        if source is None:
            require_unused(first, f"remove {node_label(node)}, which has no input {through!r} to pass on")
        assert source is not None
        redirect(builder, changes, first, source, first.uses())
    remove_unused(builder.state, node)


def rename_value(state: State, value: ir.Value, name: str) -> None:
    if name != value.name:
        state.rename(value, state.require_free(name, state.values))


def rename_node(state: State, node: ir.Node, name: str) -> None:
    if name != node.name:
        state.require_free(name, state.nodes)
        state.nodes.remove(node.name, node)
        state.journal.set(node, "name", name)
        state.nodes.add(name, node)


def set_attributes(state: State, changes: Propagation, node: ir.Node, attributes: Mapping[str, Any]) -> None:
    signature = changes.signature(node)
    types = {} if signature is None else signature.attribute_types
    for name, content in attributes.items():
        present = node.attributes.get(name)
        if present is not None and present.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            raise ModelError(f"{name!r} is a subgraph: edit its nodes, or replace {node_label(node)}")
        if signature is not None and name not in types and present is None:
            raise ModelError(
                f"{node_label(node)} has no attribute {name!r}{keyword_hint(signature, name, types)}"
            )
        if content is not None:
            try:
                state.journal.put(node.attributes, name, make_attribute(name, content, types.get(name)))
            except ModelError as error:
                raise ModelError(f"{node_label(node)}: {error}") from None
        elif present is not None:
            state.journal.delete_in_order(node.attributes, name)
    changes.node_changed(node)


def declare(state: State, changes: Propagation, value: ir.Value, spec: Spec) -> None:
    """Add the user's knowledge of a value to what was inferred."""
    current = spec_of(value)
    if conflicts(current, spec):
        raise ModelError(
            f"{value.name!r} is {current}, so it cannot be declared {refine(spec, Spec(current.kind))}"
        )
    changes.retype(value, refine(spec, current), stale=False)


def prune(state: State, *, inputs: bool) -> int:
    model = state.arrange()
    count = _prune_nodes(state, state.graph)
    parameters = _quantization_parameters(state)

    def unused(value: ir.Value) -> bool:
        return not is_used(value) and value.name not in parameters

    if inputs:
        for value in list(filter(unused, state.graph.inputs)):
            state.remove_input(value)
    for graph in (state.graph, *state.parents):
        for value in list(filter(unused, graph.initializers.values())):
            if not value.is_graph_input() or FIXED in value.meta:
                remove_source(state, value)
    called = called_functions(model, state.graph)
    for identifier in [identifier for identifier in model.functions if identifier not in called]:
        state.journal.delete_in_order(model.functions, identifier)
    return count


def _quantization_parameters(state: State) -> set[str]:
    return {name for v in state.annotated if state.is_live(v) for name in v.meta[QUANTIZATION].values()}


def remove_unused_constants(state: State, constants: Iterable[ir.Value]) -> None:
    parameters = _quantization_parameters(state)
    for value in constants:
        if state.is_live(value) and not is_used(value) and value.name not in parameters:
            if (node := value.producer()) is not None:
                state.remove_node(node)
            else:
                remove_source(state, value)


def _prune_nodes(state: State, graph: ir.Graph) -> int:
    count = 0
    for node in reversed(graph):
        if any(map(is_used, node.outputs)):
            count += sum(_prune_nodes(state, body) for body in subgraphs(node))
        else:
            count += sum(1 for _ in walk([node]))
            state.remove_node(node)
    return count


def remove_source(state: State, value: ir.Value) -> None:
    if value.is_graph_input():
        state.remove_input(value)
    if value.is_initializer():
        state.remove_initializer(value)


def called_functions(model: ir.Model, nodes: Iterable[ir.Node]) -> dict[ir.OperatorIdentifier, ir.Function]:
    called = {}
    pending = [nodes]
    while pending:
        for node in walk(pending.pop()):
            identifier = node.op_identifier()
            if identifier in model.functions and identifier not in called:
                called[identifier] = model.functions[identifier]
                pending.append(called[identifier])
    return called


def peer(changes: Propagation, node: ir.Node, index: int) -> ir.Value | None:
    """An input that must have the same type as the one at `index`."""
    signature = changes.signature(node)
    if signature is None or not signature.inputs:
        return None
    variable = signature.input(index).variable
    return next((v for i, v in enumerate(node.inputs) if v and signature.input(i).variable == variable), None)
