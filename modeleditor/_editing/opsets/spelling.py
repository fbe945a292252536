"""Replacing each node that uses something which the older opset lacks with nodes that do not."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from modeleditor._building.handles import Value
from modeleditor._editing import grafting
from modeleditor._editing.opsets.evaluation import Evaluation
from modeleditor._editing.opsets.families import element_types
from modeleditor._editing.opsets.node_draft import Conversion, NodeDraft
from modeleditor._editing.opsets.rules import SPELLINGS
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import walk
from modeleditor._graph.schemas import find_signature
from modeleditor._inference.bodies import schema_function


def spell_out(conversion: Conversion) -> None:
    state = conversion.builder.state
    # So that sizes can still be changed, they are built in only where the opset can hardly compute with them.
    reads_sizes = conversion.target < 11
    pending = list(walk(state.arrange().graph))[::-1]
    while pending:
        node = pending.pop()
        if node not in state.ranks or (conversion.domain and node.domain != conversion.domain):
            continue
        origin = conversion.origins.get(node, node)
        try:
            with state.journal, conversion.builder.setting(graph=node.graph, prefix=_prefix(origin)):
                if node is not origin and _fold(conversion, node, reads_sizes and origin.op_type != "Shape"):
                    continue
                made = _replace(conversion, node)
        except ModelError as error:
            conversion.refusals[node] = str(error)
            continue
        conversion.origins.update(dict.fromkeys(made, origin))
        pending += reversed(made)


def _prefix(node: ir.Node) -> str:
    return f"{node.name or node.op_type}/"


def _fold(conversion: Conversion, node: ir.Node, reads_sizes: bool) -> bool:
    """Drop a new node that changes nothing, or whose result is known."""
    result = node.outputs[0]
    if len(node.outputs) > 1 or result.is_graph_output():
        return False
    same = node.inputs[0] if node.op_type in ("Identity", "Cast", "CastLike") else None
    if same is None or same.type is None or same.type != result.type:
        array = Evaluation(reads_sizes=reads_sizes).of(result)
        if array is None:
            return False
        same = conversion.builder.operand(array.copy())
    conversion.substitute(node, [same], None)
    conversion.changes.settle()
    return True


def _replace(conversion: Conversion, node: ir.Node) -> list[ir.Node]:
    """The nodes that now stand in its place, if any."""
    source, target = conversion.source, conversion.target
    if node.domain != conversion.domain:
        return _inline_newer_body(conversion, node)
    here, there = (find_signature(node.op_type, node.domain, version) for version in (source, target))
    if here is None:
        return []
    is_missing = there is None or there.deprecated
    spellings = [
        spelling
        for version, spelling in SPELLINGS.get(node.op_type, ())
        if target < version and not node.domain
    ]
    if not is_missing and not node.domain:
        spellings.append(element_types.in_a_wider_type)
    for spelling in spellings:
        if (made := apply_spelling(conversion, node, spelling)) is not None:
            return made
    function = schema_function(node, source) if is_missing else None
    return [] if function is None else grafting.inline(conversion.builder, conversion.changes, node, function)


def _inline_newer_body(conversion: Conversion, node: ir.Node) -> list[ir.Node]:
    """An operator of another of ONNX's domains may be defined by nodes that the target opset lacks."""
    function = schema_function(node, conversion.builder.state.model.opset_imports.get(node.domain, 0))
    if function is None or function.opset_imports.get("", 0) <= conversion.target:
        return []
    return grafting.inline(conversion.builder, conversion.changes, node, function)


def apply_spelling(
    conversion: Conversion, node: ir.Node, spelling: Callable[..., Any]
) -> list[ir.Node] | None:
    graph = conversion.builder.graph
    last = next(reversed(graph))
    results = spelling(NodeDraft.of(conversion, node))
    if results is None:
        return None
    if isinstance(results, ir.Function):
        return grafting.inline(conversion.builder, conversion.changes, node, results)
    made = list(itertools.takewhile(lambda other: other is not last, reversed(graph)))[::-1]
    results = [results] if isinstance(results, Value) else results
    values = [old if new is None else new._ir for old, new in zip(node.outputs, results, strict=False)]
    heirs = [other for other in made if other.op_type == node.op_type and node.op_type != "Shape"]
    heirs = heirs or [other for other in made if not set(other.outputs).isdisjoint(values)]
    conversion.substitute(node, values, heirs[-1] if heirs else None)
    conversion.changes.settle()
    return list(walk(made))
