"""Moving a model to another opset, in place.

The whole model is never one protobuf, so size is no limit, and values and nodes keep their handles.
"""

from __future__ import annotations

import bisect
import contextlib

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.propagation import Propagation
from modeleditor._building.state import State
from modeleditor._editing import wiring
from modeleditor._editing.opsets import ir_versions
from modeleditor._editing.opsets.node_draft import Conversion
from modeleditor._editing.opsets.spelling import spell_out
from modeleditor._editing.opsets.stepping import OLDEST_OPSET, is_affected, step_nodes
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import FIXED, QUANTIZATION, all_values, is_used, node_label, root_graphs, walk
from modeleditor._graph.schemas import ir_version_for, latest_version, require_version
from modeleditor._inference.checking import check
from modeleditor._inference.engine import NodeError

_MAX_KINDS_LISTED = 10


class _Refused(Exception):
    """Rolls back a conversion, and says why."""


class _Invalid(_Refused):
    """ONNX's checker refuses the result."""


def convert_opset(builder: Builder, changes: Propagation, domain: str, target: int) -> None:
    model, target = builder.state.model, require_version(domain, target)
    source = model.opset_imports.get(domain, target)
    if source != target and latest_version(domain) is None:
        raise ModelError(f"The versions of {domain!r} are not ONNX's, so they cannot be converted")
    changes.settle()  # each attempt has a queue of its own, which goes with it if it fails
    try:
        _convert_validly(builder, domain, source, target)
    except _Refused as refused:
        advice = ""
        if target < source:
            candidates = range(max(target + 1, 1 if domain else OLDEST_OPSET), source)
            index = bisect.bisect(
                candidates, False, key=lambda other: _reaches(builder, domain, source, other)
            )
            advice = f"\nThe lowest opset that this model reaches is {[*candidates, source][index]}."
        raise ModelError(f"Cannot convert from opset {source} to {target}: {refused}{advice}") from None


def _reaches(builder: Builder, domain: str, source: int, target: int) -> bool:
    reached = False
    with contextlib.suppress(_Refused), builder.state.journal:
        _convert_validly(builder, domain, source, target)
        reached = True
        raise _Refused  # to undo it
    return reached


def _convert_validly(builder: Builder, domain: str, source: int, target: int) -> None:
    """Convert, unless that turns a valid model into one that ONNX's checker refuses."""
    try:
        with builder.state.journal:
            _convert(Conversion(builder, Propagation(builder.state), domain, source, target))
            if source != target and (fault := _fault(builder)):
                raise _Invalid(fault)
    except _Invalid:
        if not _fault(builder):
            raise
        _convert(Conversion(builder, Propagation(builder.state), domain, source, target))


def _fault(builder: Builder) -> str | None:
    if builder.is_in_body:
        return None
    try:
        check(builder.state.arrange(), builder.describe)
    except ModelError as error:
        return str(error)
    return None


def _convert(conversion: Conversion) -> None:
    builder, changes, domain = conversion.builder, conversion.changes, conversion.domain
    state, model = builder.state, builder.state.model
    is_older = conversion.target < conversion.source
    try:
        if any(is_affected(conversion, node) for body in model.functions.values() for node in walk(body)):
            ir_versions.inline_functions(builder, changes)
        unread = {value.name for value in all_values(model.graph) if not is_used(value)}
        if is_older:
            spell_out(conversion)
        for graph in root_graphs(model):
            if domain in graph.opset_imports or graph is model.graph:
                state.journal.put(graph.opset_imports, domain, conversion.target)
        if conversion.target > conversion.source:
            state.require_ir_version(ir_version_for(conversion.target, domain))
        step_nodes(conversion)
        if is_older:
            _remove_leftovers(state, unread)
        if refusals := _listed_refusals(conversion):
            raise _Refused(refusals)
        changes.settle()
        state.keep_names_apart()
        if is_older and not builder.is_in_body:
            ir_versions.lower_ir_version(builder, changes)
    except NodeError as error:
        raise _Refused(error) from None


def _remove_leftovers(state: State, unread: set[str | None]) -> None:
    """Remove what has lost its last reader, such as the nodes that computed what is now an attribute."""
    annotations = (value.meta[QUANTIZATION] for value in state.annotated if state.is_live(value))
    kept = unread | {name for annotation in annotations for name in annotation.values()}

    def is_leftover(value: ir.Value) -> bool:
        return not is_used(value) and value.name not in kept

    for node in reversed(list(walk(state.arrange().graph))):
        if node in state.ranks and all(is_leftover(value) for value in node.outputs if value.name):
            state.remove_node(node)
    for graph in (state.graph, *state.parents):
        for weight in list(filter(is_leftover, graph.initializers.values())):
            if not weight.is_graph_input() or FIXED in weight.meta:
                wiring.remove_source(state, weight)


def _listed_refusals(conversion: Conversion) -> str:
    """The first of the user's nodes of each operator, with its reason and the number of the others."""
    kinds: dict[str, dict[ir.Node, str]] = {}
    for node, reason in conversion.refusals.items():
        if node in conversion.builder.state.ranks:
            origin = conversion.origins.get(node, node)
            reason = reason.removeprefix(node_label(node))
            reason = reason if reason.startswith(" with inputs") else f": {reason}"
            detour = "" if node.op_type == origin.op_type else f": spelling it out takes {node.op_type}"
            kinds.setdefault(origin.op_type, {}).setdefault(origin, node_label(origin) + detour + reason)
    total = sum(map(len, kinds.values()))
    if total <= 1:
        return "".join(reason for nodes in kinds.values() for reason in nodes.values())
    ranked = sorted(kinds.items(), key=lambda item: -len(item[1]))
    lines = [f"  {len(nodes)} {name}, such as {next(iter(nodes.values()))}" for name, nodes in ranked]
    if rest := [f"{len(nodes)} {name}" for name, nodes in ranked[_MAX_KINDS_LISTED:]]:
        lines[_MAX_KINDS_LISTED:] = [f"  {', '.join(rest)}"]
    return "\n".join([f"{total} nodes cannot be expressed there:", *lines])
