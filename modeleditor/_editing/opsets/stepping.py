"""Taking each node through the versions of its operator, in place."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.literals import make_attribute
from modeleditor._building.propagation import Propagation
from modeleditor._editing.opsets.node_draft import Conversion, NodeDraft, require
from modeleditor._editing.opsets.rules import DOWN, UP
from modeleditor._errors import ModelError
from modeleditor._formulas.registry import formulas
from modeleditor._graph.graphs import subgraphs, walk
from modeleditor._graph.schemas import find_signature
from modeleditor._inference.bodies import default_attributes
from modeleditor._inference.validation import missing_operator

OLDEST_OPSET = 7  # before it, broadcasting and many attributes followed other rules
_LAST_EXPERIMENTAL_OPSET = 9  # in which onnxruntime takes ImageScaler and its like


def _since(op_type: str, domain: str, version: int) -> int | None:
    signature = find_signature(op_type, domain, version)
    return None if signature is None else signature.schema.since_version


def _is_withdrawn(conversion: Conversion, node: ir.Node) -> bool:
    is_experimental = not node.domain and not conversion.domain and ("", node.op_type) in formulas()
    return is_experimental and conversion.source <= _LAST_EXPERIMENTAL_OPSET < conversion.target


def is_affected(conversion: Conversion, node: ir.Node) -> bool:
    op_type, domain = node.op_type, node.domain
    if _is_withdrawn(conversion, node):
        return True
    return domain == conversion.domain and _since(op_type, domain, conversion.source) != _since(
        op_type, domain, conversion.target
    )


def step_nodes(conversion: Conversion) -> None:
    builder = conversion.builder
    for node in list(walk(builder.state.arrange().graph)):
        if is_affected(conversion, node) and node not in conversion.refusals:
            try:
                with builder.state.journal, builder.setting(graph=node.graph):
                    _convert(conversion, node)
            except ModelError as error:
                conversion.refusals[node] = str(error)


def _stepped(conversion: Conversion, node: ir.Node) -> NodeDraft:
    draft = NodeDraft.of(conversion, node)
    direction = 1 if conversion.target > conversion.source else -1
    for version in range(conversion.source, conversion.target, direction):
        op_type, newer = draft.op_type, max(version, version + direction)
        if _since(op_type, node.domain, version) == _since(op_type, node.domain, version + direction):
            continue
        for change in (UP if direction > 0 else DOWN).get((op_type, newer), ()):
            change(draft)
        if direction < 0 and newer == 11:
            _count_axes_from_the_front(draft)
        _drop_withdrawn_attributes(draft, op_type, version, version + direction)
    return draft


def _convert(conversion: Conversion, node: ir.Node) -> None:
    builder, target = conversion.builder, conversion.target
    require(
        node.domain or min(conversion.source, target) >= OLDEST_OPSET,
        f"opsets before {OLDEST_OPSET} are not supported",
    )
    require(
        not _is_withdrawn(conversion, node),
        f"it ends with opset {_LAST_EXPERIMENTAL_OPSET}; inline_operators() or simplify --plain replaces it",
    )
    draft = _stepped(conversion, node)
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
        _rewrite(builder, conversion.changes, node, draft.op_type, operands, attributes)
        if not subgraphs(node):
            conversion.changes.outputs(node)  # finds its faults now, so that all can be listed
        return
    require(not draft.uses_output(1), "it has fewer outputs there")
    made = builder.add(node.domain, draft.op_type, operands, attributes, 1)
    result = Value(builder, made.outputs[0])
    conversion.substitute(node, [(draft.finish(result) if draft.finish else result)._ir], made)


def _count_axes_from_the_front(draft: NodeDraft) -> None:
    """Negative axes arrived with opset 11."""
    for name in {"axis", "axes"} & draft.attributes.keys():
        axes = np.array(draft.attributes[name], np.int64)
        if (axes < 0).any():
            added = {"Unsqueeze": axes.size, "OneHot": 1}.get(draft.op_type, 0)
            counted = np.where(axes < 0, axes + draft.rank + added, axes)
            draft.attributes[name] = tuple(counted.tolist()) if axes.ndim else counted.item()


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
