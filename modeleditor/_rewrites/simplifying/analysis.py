"""One walk, in order, that infers types and sizes, folds what is known and inlines known branches."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.graphs import all_values, subgraphs
from modeleditor._graph.specs import either, ir_shape, spec_of
from modeleditor._inference.engine import Inference
from modeleditor._rewrites.folding import Folder, drop_identity
from modeleditor._rewrites.rewriter import detach, remove_if_unused
from modeleditor._rewrites.simplifying.rewriter import Simplifier
from modeleditor._rewrites.sizes.tracker import SizeTracker
from modeleditor._rewrites.values import constant_array


class Analysis:
    """As in a session, only the inputs' ranks and fixed sizes are trusted."""

    def __init__(self, rewriter: Simplifier, inference: Inference) -> None:
        self._rewriter, self._inference = rewriter, inference
        self._folder = Folder(rewriter)
        self.shapes = SizeTracker(rewriter)

    def run(self, root: ir.Graph) -> None:
        self._rewriter.faulty.clear()
        for value in root.inputs:
            self.shapes.name_input_dimensions(value)
        self._walk(root, certain=True)
        for value in all_values(root):
            self.shapes.update(value)
        self._folder.finish(root)

    def _walk(self, graph: ir.Graph, *, certain: bool) -> None:
        """`certain` says that the graph runs whenever the root does."""
        for node in graph:
            for output in node.outputs:
                output.shape = None
            for value in node.inputs:
                self.shapes.update(value)
            if node.op_type not in ("Shape", "Size"):
                self._folder.supply(node)
            if bodies := subgraphs(node):
                self._visit_bodies(node, bodies)
            else:
                self._visit(node, certain)

    def _visit(self, node: ir.Node, certain: bool) -> None:
        rewriter = self._rewriter
        if not self._infer(node) or node.domain or node.op_identifier() in self._inference.functions:
            rewriter.faulty.add(node)
        elif "identity_removal" not in rewriter.skip and drop_identity(rewriter, node):
            rewriter.fired["identity_removal"] += 1
            return
        else:
            self.shapes.refine(node, certain=certain)
        for output in node.outputs:
            self.shapes.name_unknown_dimensions(output)
        if node in rewriter.faulty:
            return
        known = self.shapes.follow(node)
        if "constant_folding" in rewriter.skip:
            return
        if known is not None:
            rewriter.become_constants(node, [known])
        else:
            self._folder.offer(node, may_wait=True)

    def _infer(self, node: ir.Node) -> bool:
        try:
            specs = self._inference.outputs(node)
        except ModelError:
            return False
        for value, spec in zip(node.outputs, specs or (), strict=False):
            self._inference.assign(value, spec)
        return specs is not None

    def _visit_bodies(self, node: ir.Node, bodies: list[ir.Graph]) -> None:
        is_branching = node.op_type == "If" and not node.domain and len(bodies) == 2
        if is_branching and "branch_inlining" not in self._rewriter.skip and self._inline(node):
            self._rewriter.fired["branch_inlining"] += 1
            return
        self._rewriter.faulty.add(node)
        for body in bodies:
            for value in body.inputs:
                value.shape = None
            self._walk(body, certain=False)
        if is_branching:
            for output, *results in zip(node.outputs, *(body.outputs for body in bodies), strict=False):
                output.shape = ir_shape(either(*map(spec_of, results)).dims)
                self.shapes.name_unknown_dimensions(output)

    def _inline(self, node: ir.Node) -> bool:
        """Move the branch that a constant condition takes to after the If, where the walk meets it next."""
        condition = constant_array(node.inputs[0]) if node.inputs else None
        if condition is None or condition.size != 1 or node.graph is None:
            return False
        attribute = node.attributes.get("then_branch" if condition.item() else "else_branch")
        if attribute is None or len(attribute.value.outputs) != len(node.outputs):
            return False
        branch, graph = attribute.value, node.graph
        if branch.initializers or branch.inputs:
            return False
        nodes, results = list(branch), list(branch.outputs)
        branch.outputs.clear()
        branch.remove(nodes)
        graph.insert_after(node, nodes)
        for output, result in zip(node.outputs, results, strict=True):
            if output.name and not self._rewriter.redirect(output, result):
                copy = self._rewriter.node("Identity", [result], like=[output], name=node.name)
                graph.insert_after(nodes[-1] if nodes else node, copy)
                self._rewriter.redirect(output, copy.outputs[0])
        detach(node)
        remove_if_unused(node)
        return True
