"""Declaring types in a file so that ONNX's own inference, where it has a wrong size, does not refuse them."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._files.encoding import Describer
from modeleditor._graph.graphs import Copier, node_label, release_graph, walk
from modeleditor._graph.specs import Spec, conflicts, ir_shape, spec_of
from modeleditor._inference.call import call_of
from modeleditor._inference.corrections import CORRECTED, correction
from modeleditor._inference.engine import Inference, infer_call


class Declarations(NamedTuple):
    describe: Describer
    objection: str | None = None
    """Why ONNX's inference refuses the model whatever it declares."""


class _OnnxView(Inference):
    """Leaves out our corrections. Where a value's size is then another, that one replaces it."""

    corrects = False

    def bind(self, node: ir.Node, body: ir.Graph, arguments: list[Spec]) -> None:
        for value, spec in zip(body.inputs, arguments, strict=False):
            if conflicts(spec_of(value), spec):
                self.assign(value, spec)
        self.graph(body)


def _is_disputed(node: ir.Node, inference: Inference) -> bool:
    # Files hold many Slices, whose correction only takes a name away.
    signature = inference.signature(node) if node.op_type in CORRECTED and node.op_type != "Slice" else None
    if signature is None or correction(node.op_type, signature) is None:
        return False
    if any(attribute.value is None for attribute in node.attributes.values()):
        return False
    call = call_of(node, signature)
    try:
        ours, theirs = infer_call(call), infer_call(call, corrects=False)
    except ModelError:
        return False
    return any(map(conflicts, ours or (), theirs or ()))


def declarations(model: ir.Model, describe: Describer) -> Declarations:
    """As `describe`, but without the sizes that ONNX's inference would contradict."""
    view = _OnnxView(model.opset_imports, model.functions, strict=False)
    # The nodes of a function have no types by which to tell.
    untyped = (node for function in model.functions.values() for node in walk(function.graph))
    suspects = (node for node in untyped if correction(node.op_type, view.signature(node)))
    disputed = next((node for node in walk(model.graph) if _is_disputed(node, view)), None)
    disputed = disputed or next(suspects, None)
    if disputed is None:
        return Declarations(describe)
    copier = Copier()
    view.graph(graph := copier.graph(model.graph))
    release_graph(graph)
    vaguer = {}
    for value, copy in copier.values.items():
        ours, theirs = spec_of(value).dims, spec_of(copy).dims
        listed = value if value.is_graph_input() or value.is_graph_output() else None
        # What a loaded file declared is written back as it was.
        if ours is None or theirs is None or ours == theirs or (describe(value) or listed) is not value:
            continue
        if len(ours) != len(theirs):
            view.objection = view.objection or f"it gives {value.name!r} the rank {len(theirs)}"
            continue
        pairs = zip(ours, theirs, strict=True)
        dims = tuple(None if isinstance(a, int) and isinstance(b, int) and a != b else a for a, b in pairs)
        vaguer[value] = ir.TypeAndShape(value.type, ir_shape(dims))
    objection = view.objection and (
        f"ONNX's inference has another shape for {node_label(disputed)} than the node computes, "
        f"and fails on it: {view.objection}"
    )
    return Declarations(lambda value: vaguer.get(value) or describe(value), objection)
