"""Moving a model to another opset, node by node and in place.

The whole model is never one protobuf, so size is no limit, and values and nodes keep their handles.
"""

from __future__ import annotations

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.literals import make_attribute
from modeleditor._building.propagation import Propagation
from modeleditor._editing import grafting, wiring
from modeleditor._editing.opsets.changes import DOWN, UP, count_axes_from_the_front
from modeleditor._editing.opsets.definitions import DEFINITIONS
from modeleditor._editing.opsets.node_draft import NodeDraft, require
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import node_label, root_graphs, walk
from modeleditor._graph.schemas import (
    find_schema,
    find_signature,
    ir_version_for,
    latest_version,
    require_version,
)
from modeleditor._inference.bodies import default_attributes, schema_function
from modeleditor._inference.checking import check
from modeleditor._inference.engine import NodeError
from modeleditor._inference.validation import missing_operator

OLDEST_OPSET = 7  # before it, broadcasting and many attributes followed other rules


class _Invalid(Exception):
    """Rolls back a conversion whose result ONNX's checker refuses."""


def convert_opset(builder: Builder, changes: Propagation, domain: str, target: int) -> None:
    """Convert, unless that turns a valid model into one that ONNX's checker refuses."""
    state = builder.state
    source = state.model.opset_imports.get(domain, target)
    try:
        with state.journal:
            _convert_model(builder, changes, domain, target)
            if source != target and (fault := _fault(builder)):
                raise _Invalid(fault)
    except _Invalid as invalid:
        if not _fault(builder):
            raise ModelError(f"Cannot convert from opset {source} to {target}: {invalid}") from None
        _convert_model(builder, changes, domain, target)


def _fault(builder: Builder) -> str | None:
    if builder.is_in_body:
        return None
    try:
        check(builder.state.arrange(), builder.describe)
    except ModelError as error:
        return str(error)
    return None


def _convert_model(builder: Builder, changes: Propagation, domain: str, target: int) -> None:
    state = builder.state
    model, target = state.model, require_version(domain, target)
    source = model.opset_imports.get(domain, target)
    if source != target and latest_version(domain) is None:
        raise ModelError(f"The versions of {domain!r} are not ONNX's, so they cannot be converted")

    def affected(node: ir.Node) -> bool:
        return node.domain == domain and _since(node.op_type, domain, source) != _since(
            node.op_type, domain, target
        )

    if any(affected(node) for function in model.functions.values() for node in walk(function)):
        grafting.inline_functions(builder, changes)
    try:
        if target < source:
            _expand_missing(builder, changes, domain, source, target)
        for graph in root_graphs(model):
            if domain in graph.opset_imports or graph is model.graph:
                state.journal.put(graph.opset_imports, domain, target)
        if not domain and target > source:
            state.require_ir_version(ir_version_for(target))
        for node in list(filter(affected, walk(state.arrange().graph))):
            try:
                with builder.setting(graph=node.graph):
                    _convert(builder, changes, node, source, target)
            except ModelError as error:
                raise NodeError(f"{node_label(node)}: {error}") from None
        changes.settle()
    except NodeError as error:
        raise ModelError(f"Cannot convert from opset {source} to {target}: {error}") from None


def _since(op_type: str, domain: str, version: int) -> int | None:
    signature = find_signature(op_type, domain, version)
    return None if signature is None else signature.schema.since_version


def _expand_missing(builder: Builder, changes: Propagation, domain: str, source: int, target: int) -> None:
    """An operator that the older opset lacks gives way to its definition in terms of others."""
    state = builder.state
    seen: set[ir.Node] = set()
    while nodes := [node for node in walk(state.arrange().graph) if node not in seen]:
        seen.update(nodes)
        for node in nodes:
            there = find_signature(node.op_type, node.domain, target)
            schema = find_schema(node.op_type, node.domain, source)
            missing = node.domain == domain and schema is not None and (there is None or there.deprecated)
            if missing and node in state.ranks:
                try:
                    _expand(builder, changes, node, source)
                except ModelError as error:
                    raise NodeError(f"{node_label(node)}: {error}") from None


def _expand(builder: Builder, changes: Propagation, node: ir.Node, opset: int) -> None:
    if node.op_type in DEFINITIONS:
        with builder.setting(graph=node.graph, prefix=f"{node.name or node.op_type}/"):
            results = DEFINITIONS[node.op_type](NodeDraft.of(builder, node))
        grafting.substitute(builder, changes, node, [value._ir for value in results])
        changes.settle()
    elif (function := schema_function(node, opset)) is not None:
        grafting.inline(builder, changes, node, function)


def _convert(builder: Builder, changes: Propagation, node: ir.Node, source: int, target: int) -> None:
    require(
        node.domain or min(source, target) >= OLDEST_OPSET, f"opsets before {OLDEST_OPSET} are not supported"
    )
    draft = NodeDraft.of(builder, node)
    step = 1 if target > source else -1
    for version in range(source, target, step):
        op_type, newer = draft.op_type, max(version, version + step)
        if _since(op_type, node.domain, version) == _since(op_type, node.domain, version + step):
            continue
        for change in (UP if step > 0 else DOWN).get((op_type, newer), ()):
            change(draft)
        if step < 0 and newer == 11:
            count_axes_from_the_front(draft)
        _drop_withdrawn_attributes(draft, op_type, version, version + step)
    signature = find_signature(draft.op_type, node.domain, target)
    if signature is None or signature.deprecated:
        raise ModelError(missing_operator(draft.op_type, node.domain, target))
    while draft.inputs and draft.inputs[-1] is None and len(draft.inputs) > signature.min_inputs:
        draft.inputs.pop()
    attributes = [
        node.attributes[name]
        if name in node.attributes and node.attributes[name].value is content
        else make_attribute(name, content, signature.attribute_types.get(name))
        for name, content in draft.attributes.items()
    ]
    operands = [None if item is None else builder.operand(item) for item in draft.inputs]
    surplus = len(node.outputs) > signature.max_outputs or (
        node.op_type == "Dropout" and not draft.uses_output(1)
    )
    if draft.finish is None and not (surplus and len(node.outputs) > 1):
        _rewrite(builder, changes, node, draft.op_type, operands, attributes)
        return
    require(not draft.uses_output(1), "it has fewer outputs there")
    made = builder.add(node.domain, draft.op_type, operands, attributes, 1)
    result = Value(builder, made.outputs[0])
    grafting.substitute(builder, changes, node, [(draft.finish(result) if draft.finish else result)._ir])
    if node.name and node.name not in builder.state.nodes.items:
        wiring.rename_node(builder.state, made, node.name)


def _drop_withdrawn_attributes(draft: NodeDraft, op_type: str, before: int, after: int) -> None:
    old = find_signature(op_type, draft.node.domain, before)
    new = find_signature(draft.op_type, draft.node.domain, after)
    if old is None or new is None:
        return
    for name in draft.attributes.keys() & (old.attribute_types.keys() - new.attribute_types.keys()):
        default = getattr(default_attributes(old.schema).get(name), "value", None)
        content = draft.attributes.pop(name)
        neutral = content == default or (name == "dilations" and set(content) <= {1})
        require(neutral, f"opset {after} has no {name}={content!r}")


def _rewrite(
    builder: Builder,
    changes: Propagation,
    node: ir.Node,
    op_type: str,
    inputs: list[ir.Value | None],
    attributes: list[ir.Attr],
) -> None:
    state = builder.state
    state.journal.set(node, "op_type", op_type)
    for index in range(max(len(inputs), len(node.inputs))):
        value = inputs[index] if index < len(inputs) else None
        if index >= len(node.inputs) or node.inputs[index] is not value:
            state.set_input(node, index, value)
    state.journal.record(node.resize_inputs, len(node.inputs))
    node.resize_inputs(len(inputs))
    for name in list(node.attributes):
        state.journal.delete_in_order(node.attributes, name)
    for attribute in attributes:
        state.journal.put(node.attributes, attribute.name, attribute)
    changes.mark(node, stale=False)
