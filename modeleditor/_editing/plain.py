"""Writing onnxruntime's operators out as standard ONNX, in the model's own opset."""

from __future__ import annotations

from collections import Counter

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.propagation import Propagation
from modeleditor._building.state import State
from modeleditor._editing import grafting
from modeleditor._editing.opsets.conversion import convert_opset
from modeleditor._errors import ModelError
from modeleditor._formulas.registry import MICROSOFT, plain_forms
from modeleditor._formulas.terms import Declined, cover
from modeleditor._graph.graphs import node_label, root_graphs, walk
from modeleditor._graph.schemas import ir_version_for
from modeleditor._inference.tracing import FORMULA_OPSETS


def _is_onnxruntimes(builder: Builder, node: ir.Node) -> bool:
    if node.op_identifier() in builder.state.model.functions:
        return False
    signature = builder.inference.signature(node)
    return node.domain == MICROSOFT or (signature is not None and not signature.is_onnx)


def inline_operators(builder: Builder, changes: Propagation) -> None:
    state, model = builder.state, builder.state.arrange()
    if any(_is_onnxruntimes(builder, node) for body in model.functions.values() for node in walk(body)):
        grafting.inline_functions(builder, changes)
    counts: Counter[str] = Counter()
    reasons: dict[str, str] = {}
    for node in [node for node in walk(state.arrange().graph) if _is_onnxruntimes(builder, node)]:
        try:
            with state.journal:
                inline_operator(builder, changes, node)
        except (Declined, ModelError) as reason:
            counts[node.op_type] += 1
            reasons.setdefault(node.op_type, f"{node_label(node)}: {reason}")
    if counts:
        lines = (f"  {count} {name}, such as {reasons[name]}" for name, count in counts.most_common())
        raise ModelError("\n".join(["These cannot be written as standard ONNX:", *lines]))
    if all(node.domain != MICROSOFT for graph in root_graphs(model) for node in walk(graph)):
        for graph in root_graphs(model):
            if MICROSOFT in graph.opset_imports:
                state.journal.delete_in_order(graph.opset_imports, MICROSOFT)


def inline_operator(builder: Builder, changes: Propagation, node: ir.Node) -> None:
    """The body is first a model of its own, which is made standard and then converted."""
    cover((node.domain, node.op_type) in plain_forms(), "no formula defines it")
    builder.inference.outputs(node)
    body = builder.inference.formula_body(node).graph
    body.name = node.op_type
    body.opset_imports.update(FORMULA_OPSETS)
    wanted = [result for result, output in zip(body.outputs, node.outputs, strict=True) if output.name]
    given = [(formal, actual) for formal, actual in zip(body.inputs, node.inputs, strict=False) if actual]
    body.outputs[:], body.inputs[:] = wanted, [formal for formal, _ in given]

    inner = Builder(State(ir.Model(body, ir_version=ir_version_for(FORMULA_OPSETS[""]))))
    with inner.editing() as inner_changes:
        for nested in [nested for nested in body if _is_onnxruntimes(inner, nested)]:
            inline_operator(inner, inner_changes, nested)
        convert_opset(inner, inner_changes, "", builder.state.model.opset_imports[""])
    body = inner.state.arrange().graph
    body.inputs[:] = body.inputs[: len(given)]  # the oldest IR version lists the weights there too
    with builder.setting(graph=node.graph):
        prefix, arguments = f"{node.name or node.op_type}/", [actual for _, actual in given]
        results = iter(grafting.graft(builder, changes, body, arguments, prefix))
    grafting.substitute(builder, changes, node, [next(results) if old.name else old for old in node.outputs])
    changes.settle()
