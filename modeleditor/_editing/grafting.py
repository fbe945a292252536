"""Copying a graph's nodes into a model: the common step of splicing, inlining and converting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.propagation import Propagation
from modeleditor._building.state import Names
from modeleditor._editing import wiring
from modeleditor._errors import ModelError
from modeleditor._files.loading import MAX_NESTING
from modeleditor._graph.expansion import require_expandable
from modeleditor._graph.graphs import FIXED, QUANTIZATION, all_values, called_body, subgraphs, walk
from modeleditor._graph.specs import UNKNOWN, refine, set_spec, spec_of
from modeleditor._inference.engine import MAX_CALL_DEPTH


def _depth(graph: ir.Graph) -> int:
    return max((1 + _depth(body) for node in graph for body in subgraphs(node)), default=0)


def graft(
    builder: Builder,
    changes: Propagation,
    source: ir.Graph,
    arguments: Sequence[ir.Value | None],
    prefix: str,
) -> list[ir.Value]:
    """Move the nodes and weights of a graph that nobody else holds into the model, and return its results."""
    state = builder.state
    target = builder.graph_for(arguments)
    if len(state.scopes(target)) - 1 + _depth(source) > MAX_NESTING:
        raise ModelError(f"Subgraphs would be nested deeper than the limit of {MAX_NESTING}")
    bound = dict(zip(source.inputs, arguments, strict=True))
    _rename([value for value in all_values(source) if value not in bound], state.values, prefix)
    _rename(list(walk(source)), state.nodes, prefix)
    results = [bound.get(value, value) for value in source.outputs]
    if None in results:
        raise ModelError("An omitted input is passed straight on as an output")
    source.outputs.clear()
    source.inputs.clear()
    for value in all_values(source):
        value.meta.pop(FIXED, None)
        value.meta.pop(QUANTIZATION, None)
    for name in list(source.initializers):
        weight = source.initializers.pop(name)
        if weight in bound:
            continue
        if builder.function_graph is None:
            state.add_initializer(weight, state.graph)
        else:
            assert weight.const_value is not None
            bound[weight] = builder.constant(weight.const_value)
    for parameter, argument in bound.items():
        for user, index in parameter.uses():
            user.replace_input_with(index, argument)
            state.journal.record(user.replace_input_with, index, None)
    nodes = list(source)
    source.remove(nodes)
    for node in nodes:
        state.add_node(node, target)
    for node in walk(nodes):
        if any(body.initializers for body in subgraphs(node)):
            state.require_ir_version(4)
        changes.node_changed(node, stale=False)
    changes.settle()
    return [bound.get(value) or value for value in results if value is not None]


def _rename(items: Sequence[Any], names: Names[Any], prefix: str) -> None:
    """Prefix every name, and number those that are taken."""
    taken: set[str] = set()
    counts: dict[str, int] = {}
    # An initializer cannot take a name that another still has, so those are ruled out too.
    present = {item.name for item in items}
    for item in items:
        if not item.name:
            continue
        name = stem = prefix + item.name
        while name in names.items or name in taken or (name != item.name and name in present):
            counts[stem] = counts.get(stem, 0) + 1
            name = f"{stem}_{counts[stem]}"
        taken.add(name)
        item.name = name


def inline(builder: Builder, changes: Propagation, node: ir.Node, function: ir.Function) -> list[ir.Node]:
    """Put a function's body in the place of a call to it, and return the new nodes."""
    state = builder.state
    copy = called_body(node, function)
    for value in all_values(copy):
        if value.const_value is None:
            set_spec(value, UNKNOWN)
    for domain, version in function.opset_imports.items():
        if domain not in state.model.opset_imports:
            state.journal.put(state.model.opset_imports, domain, version)
    nodes = list(walk(copy))
    arguments = [*node.inputs, *[None] * (len(copy.inputs) - len(node.inputs))]
    with builder.setting(graph=node.graph):
        results = graft(builder, changes, copy, arguments, f"{node.name or node.op_type}/")
    substitute(builder, changes, node, results)
    changes.settle()
    return nodes


def substitute(builder: Builder, changes: Propagation, node: ir.Node, results: Sequence[ir.Value]) -> None:
    """Let other values stand for a node's outputs, under the same names, and remove the node."""
    state = builder.state
    pairs = [(old, old.name, new) for old, new in zip(node.outputs, results, strict=False) if old.name]
    inputs = set(node.inputs)
    for old, _, new in pairs:
        if new not in inputs:
            changes.retype(new, refine(spec_of(new), spec_of(old)), stale=False)
        wiring.redirect(builder, changes, old, new, old.uses(), equivalent=True)
    wiring.remove_unused(state, node)
    for _, name, new in pairs:
        if new not in inputs and name not in state.values.items and not new.is_graph_output():
            state.rename(new, name)


def inline_functions(builder: Builder, changes: Propagation) -> None:
    state = builder.state
    functions = state.arrange().functions
    require_expandable(state.model)
    calls = list(walk(state.graph))
    for _ in range(MAX_CALL_DEPTH + 1):
        made = []
        for node in calls:
            function = functions.get(node.op_identifier())
            if function is not None and node in state.ranks:
                made += inline(builder, changes, node, function)
        if not (calls := made):
            break
    else:
        raise ModelError(
            f"Functions call themselves, or are nested deeper than the limit of {MAX_CALL_DEPTH}"
        )
    for identifier in list(functions):
        state.journal.delete_in_order(functions, identifier)
