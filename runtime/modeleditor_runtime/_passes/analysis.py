"""One walk, in order, that infers types and shapes, folds what is known, and expands functions.

These go together because each feeds the others. Declared shapes of inner values are set aside: exporters
often get them wrong, and passes must rely only on what the checked inputs imply.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import onnx_ir as ir

from modeleditor import ModelError
from modeleditor.internal import (
    FORMULA_OPSETS,
    OPSET,
    Copier,
    Declined,
    Folder,
    Inference,
    ShapeTracker,
    constant_array,
    drop_identity,
    either,
    find_schema,
    has_body,
    has_formula,
    ir_shape,
    node_label,
    remove_if_unused,
    schema_function,
    spec_of,
    static_shape,
    subgraphs,
)

from .._errors import InvalidGraph, Unsupported
from .._graph.placement import DECLINED, is_context, is_control_flow, place
from . import functions
from .rewriter import SessionRewriter

BODY_SHAPES = "body_shapes"
"""Key in `ir.Graph.meta` of a Loop's or Scan's body: the shapes of its inputs and of its outputs, as the
editor finds them. They give the rank of a counter, and the shape of what no iteration collects."""

_REQUIRED_ATTRIBUTES = {"If": ("then_branch", "else_branch"), "Scan": ("body", "num_scan_inputs")}


class _InferenceInOwnOpsets(Inference):
    def opset(self, node: ir.Node) -> int | None:
        return node.meta.get(OPSET) or super().opset(node)


class Analysis:
    def __init__(self, rewriter: SessionRewriter, passes: Collection[str]) -> None:
        self._rewriter = rewriter
        self._folds = "constant_folding" in passes
        self._drops_identities = "identity_removal" in passes
        self._shapes = ShapeTracker(rewriter)
        self._folder = Folder(rewriter)
        self._inference = _InferenceInOwnOpsets(rewriter.opsets)
        self._editor = _InferenceInOwnOpsets(rewriter.opsets, rewriter.model.functions, strict=False)

    def run(self) -> None:
        graph = self._rewriter.model.graph
        for value in graph.inputs:
            self._shapes.name_input_dimensions(value)
        self._walk(graph, certain=True)
        self._folder.finish(graph)

    def _walk(self, graph: ir.Graph, *, certain: bool) -> None:
        """`certain` says that the graph runs whenever the model does."""
        for node in graph:
            local = self._rewriter.model.functions.get(node.op_identifier())
            if local is not None:
                functions.inline(self._rewriter, node, local)
            elif is_control_flow(node):
                self._visit_control_flow(node, certain)
            else:
                self._visit(node, certain)
        for node in reversed(graph):
            remove_if_unused(node)

    def _visit(self, node: ir.Node, certain: bool) -> None:
        rewriter = self._rewriter
        for output in node.outputs:
            output.shape = None
        schema = find_schema(node.op_type, node.domain, self._inference.opset(node) or 1)
        if schema is None or is_context(node):
            return
        if node.op_type not in ("Shape", "Size"):
            self._folder.supply(node)
        self._infer(node, certain)
        if self._drops_identities and drop_identity(rewriter, node):
            return
        if node.op_type == "Reshape" and not node.domain:
            self._shapes.refine_reshape(node, rewrite=self._folds)
        for output in node.outputs:
            self._shapes.name_unknown_dimensions(output)
        known = self._shapes.follow(node)
        if self._folds and known is not None:
            rewriter.become_constants(node, [known])
            return
        # A function body must take the node's place during the walk, so such a node cannot wait.
        expands = has_body(schema) and self._is_declined(node)
        if not (self._folds and self._folder.offer(node, may_wait=not expands)) and expands:
            self._expand(node, schema)

    def _infer(self, node: ir.Node, certain: bool) -> None:
        try:
            self._inference.node(node)
        except ModelError as error:
            if certain:
                raise InvalidGraph(str(error)) from None
            # Shapes that do not fit may be the very reason why this branch is not taken.
            blind = Copier().node(node)
            blind.meta.update(node.meta)
            for value in filter(None, blind.inputs):
                value.shape = value.const_value = None
            self._infer(blind, certain=True)
            for output, inferred in zip(node.outputs, blind.outputs, strict=True):
                output.type = inferred.type

    def _is_declined(self, node: ir.Node) -> bool:
        rewriter = self._rewriter
        providers = rewriter.providers
        first = providers.preferred if rewriter.may_change(node) else providers.host
        return bool(first.decline(rewriter.lower(node)))

    def _expand(self, node: ir.Node, schema: Any) -> None:
        """Use the function body if it keeps the node on the first provider, or nothing else runs it."""
        rewriter = self._rewriter
        lowered = rewriter.lower(node)
        opset = self._inference.opset(node) or 1
        function = self._formula(node) if has_formula(schema) else schema_function(node, opset)
        if function is None:
            return
        nobody_claims = all(provider.decline(lowered) for provider in rewriter.providers)
        is_forced = not rewriter.may_change(node)
        if is_forced or nobody_claims or self._body_stays_on_first_provider(node, function):
            nodes, results = functions.instantiate(rewriter, node, function, node.inputs)
            if is_forced:
                rewriter.forced_to_cpu.update(inner.name or "" for inner in nodes)
            functions.splice(rewriter, node, nodes, results)

    def _formula(self, node: ir.Node) -> ir.Function | None:
        try:
            function = self._inference.formula_body(node)
        except (Declined, ModelError) as reason:  # the latter in a branch that may never be taken
            node.meta[DECLINED] = str(reason)
            return None
        for inner in function:
            inner.metadata_props[OPSET] = str(FORMULA_OPSETS[inner.domain])
        return function

    def _body_stays_on_first_provider(self, node: ir.Node, function: ir.Function) -> bool:
        copier = Copier()
        stand_ins = [value and copier.value(value) for value in node.inputs]
        nodes, results = functions.instantiate(self._rewriter, node, function, stand_ins)
        wanted = [
            result for result, output in zip(results, node.outputs, strict=False) if result and output.name
        ]
        trial = ir.Graph([], wanted, nodes=nodes)
        try:
            self._walk(trial, certain=True)
            self._folder.finish(trial)
            placed = place(trial, self._rewriter.providers, self._rewriter.opsets, ())
        except (InvalidGraph, Unsupported):
            return False
        return not any(entry.fell_back for entry in placed.values())

    def _visit_control_flow(self, node: ir.Node, certain: bool) -> None:
        for name in _REQUIRED_ATTRIBUTES.get(node.op_type, ("body",)):
            if name not in node.attributes:
                raise InvalidGraph(f"{node_label(node)} has no {name}")
        self._folder.supply(node)
        condition = constant_array(node.inputs[0]) if node.op_type == "If" and self._folds else None
        if condition is not None and condition.size == 1:
            branch = node.attributes["then_branch" if condition.item() else "else_branch"].value
            functions.inline_branch(self._rewriter, node, branch)
            return
        for body in subgraphs(node):
            if node.op_type in ("Loop", "Scan"):
                self._note_body_shapes(node, body, certain)
            self._type_body_inputs(node, body)
            self._walk(body, certain=False)
        self._type_outputs(node)

    def _note_body_shapes(self, node: ir.Node, body: ir.Graph, certain: bool) -> None:
        if node.op_type == "Scan" or len(node.outputs) > len(node.inputs[2:]):
            try:
                self._editor.outputs(node)
            except ModelError as error:
                if certain and node.op_type == "Scan":
                    raise InvalidGraph(str(error)) from None
        body.meta[BODY_SHAPES] = [
            [None if (shape := static_shape(value)) is None else ir.Shape(shape) for value in values]
            for values in (body.inputs, body.outputs)
        ]

    def _type_body_inputs(self, node: ir.Node, body: ir.Graph) -> None:
        given = [] if node.op_type == "If" else list(node.inputs)
        if node.op_type == "Scan" and self._rewriter.opsets[""] < 9:
            given = given[1:]
        if node.op_type == "Loop":
            given += [None] * (2 - len(given))
        if len(given) != len(body.inputs):
            raise InvalidGraph(
                f"{node_label(node)} gives {len(given)} values to a body that takes {len(body.inputs)}"
            )
        for formal, actual in zip(body.inputs, given, strict=True):
            formal.shape = None
            if formal.type is None and actual is not None and actual.type is not None:
                sliced = node.op_type == "SequenceMap" and isinstance(actual.type, ir.SequenceType)
                formal.type = actual.type.elem_type if sliced else actual.type  # type: ignore[assignment]
        if node.op_type == "Loop":
            body.inputs[0].type = ir.TensorType(ir.DataType.INT64)
            body.inputs[1].type = ir.TensorType(ir.DataType.BOOL)

    def _type_outputs(self, node: ir.Node) -> None:
        results = [list(body.outputs)[node.op_type == "Loop" :] for body in subgraphs(node)]
        if any(len(values) != len(node.outputs) for values in results):
            counts = " and ".join(str(len(values)) for values in results)
            raise InvalidGraph(
                f"{node_label(node)} has {len(node.outputs)} outputs, but its bodies give {counts}"
            )
        for output, *sources in zip(node.outputs, *results, strict=True):
            kind = sources[0].type or output.type
            output.type = ir.SequenceType(kind) if node.op_type == "SequenceMap" and sources[0].type else kind
            output.shape = ir_shape(either(*map(spec_of, sources)).dims) if node.op_type == "If" else None
            self._shapes.name_unknown_dimensions(output)
