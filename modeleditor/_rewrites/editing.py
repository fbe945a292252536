"""What the simplifier's own rules ask and do, beyond matching."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from modeleditor._graph.specs import Dims, ir_shape
from modeleditor._rewrites.matching import Matcher
from modeleditor._rewrites.rewriter import Rewriter, remove_if_unused
from modeleditor._rewrites.sizes.tracker import SizeTracker

MAIN = "modeleditor.main"
"""Key in the `meta` of a model's main graph."""

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


class Step(NamedTuple):
    """A node that is yet to be made, and that reads the result of the step before."""

    op_type: str
    operands: Sequence[ir.Value | Sequence[int]] = ()
    attributes: Mapping[str, Any] = {}
    dims: Dims | None = None
    """Of its result. The last step needs none."""


class Editor(Matcher):
    def __init__(self, rewriter: Rewriter, graph: ir.Graph, tracker: SizeTracker) -> None:
        super().__init__(rewriter, graph)
        self.tracker, self.sizes = tracker, tracker.sizes
        self.opset = rewriter.opsets.get("", 0)
        self.positions = {node: index for index, node in enumerate(graph)}  # of those that no rule has made

    def bypass(self, node: ir.Node, value: ir.Value) -> bool:
        """Let the node's users read `value` instead."""
        done = self.rewriter.redirect(node.outputs[0], value)
        remove_if_unused(node)
        return done

    def replace(
        self, node: ir.Node, source: ir.Value, steps: Sequence[Step], name: str | None = None
    ) -> bool:
        """Compute the node's result from `source` by other steps."""
        if not steps:
            return self.bypass(node, source)
        result, nodes = node.outputs[0], []
        for position, step in enumerate(steps, 1):
            like, label = result, name or node.name
            if position < len(steps):
                like = ir.Value(
                    name=f"{result.name}/{step.op_type}", type=source.type, shape=ir_shape(step.dims)
                )
                label = node.name and f"{node.name}/{step.op_type}"
            operands = [
                self.operand(operand, f"{like.name}/{step.op_type}_input") for operand in step.operands
            ]
            nodes.append(
                self.rewriter.node(
                    step.op_type, [source, *operands], step.attributes, like=[like], name=label
                )
            )
            source = nodes[-1].outputs[0]
        return self.rewriter.substitute([result], nodes, before=node)

    def operand(self, given: ir.Value | Sequence[int] | int, name: str) -> ir.Value:
        return (
            given if isinstance(given, ir.Value) else self.rewriter.constant(np.array(given, np.int64), name)
        )
