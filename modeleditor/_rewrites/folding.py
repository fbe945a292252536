"""Computes nodes whose inputs are all constant, and drops those that change nothing."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor._graph.graphs import is_used, walk
from modeleditor._inference.call import FIRST_DECIDING_INPUT
from modeleditor._inference.constants import MAX_CONSTANT_SIZE
from modeleditor._rewrites.budget import Cost, element_count
from modeleditor._rewrites.rewriter import Rewriter, remove_if_unused
from modeleditor._rewrites.values import constant_array, is_random


class Folder:
    """Small nodes are computed at once. The others wait until it is known that something reads them."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._waiting: dict[ir.Node | None, Cost] = {}
        self._held: dict[ir.Value, int] = {}  # the bytes of each result, which count until its last use

    def offer(self, node: ir.Node, *, may_wait: bool) -> bool:
        """Whether the node has been folded, or waits to be."""
        if not self._is_constant(node) or is_random(node):
            return False
        cost = self._rewriter.cost_of(node)
        if cost is None:
            return False
        earlier = self._waits_for(node)
        if may_wait and (earlier or cost.work > MAX_CONSTANT_SIZE):
            self._waiting[node] = cost
            return True
        self._compute(earlier)
        return self._fold(node, cost)

    def supply(self, node: ir.Node) -> None:
        """Compute the waiting inputs that may tell something about shapes or branches."""
        for index, value in enumerate(node.inputs if self._waiting else ()):
            if value is None or value.producer() not in self._waiting:
                continue
            count = element_count(value)
            decides = node.op_type == "If" or index >= FIRST_DECIDING_INPUT.get(node.op_type, index + 1)
            if count is None or (count <= MAX_CONSTANT_SIZE and (decides or not self._is_constant(node))):
                self._compute([value.producer()])

    def finish(self, graph: ir.Graph) -> None:
        """Compute what waits in a graph whose dead nodes are gone."""
        if self._waiting:
            self._compute([node for node in reversed(list(walk(graph))) if node in self._waiting])

    def _is_constant(self, node: ir.Node) -> bool:
        for value in node.inputs:
            if value is not None and value.const_value is None and value.producer() not in self._waiting:
                return False
        return True

    def _waits_for(self, node: ir.Node) -> list[ir.Node | None]:
        return [v.producer() for v in node.inputs if v is not None and v.producer() in self._waiting]

    def _compute(self, stack: list[ir.Node | None]) -> None:
        while stack:
            node = stack.pop()
            if node is None or node not in self._waiting:
                continue
            if earlier := self._waits_for(node):
                stack += [node, *earlier]
                continue
            cost = self._waiting.pop(node)
            if node.graph is not None:
                self._fold(node, cost)

    def _fold(self, node: ir.Node, cost: Cost) -> bool:
        budget, operands = self._rewriter.budget, [value for value in node.inputs if value is not None]
        if any(value.const_value is None for value in operands):
            return False
        kernel = self._rewriter.may_fold(node) and self._rewriter.evaluator(node, self._rewriter.opsets)
        if not kernel or not budget.spend(cost):
            return False
        try:
            results = kernel(list(map(constant_array, node.inputs)))
        except Exception:
            # It may stand in a branch that is never taken. If it is, the run reports the error.
            return False
        finally:
            budget.release(cost.bytes)
        largest = max((self._held.get(value, 0) for value in operands), default=0)
        # A small view would keep all of its base.
        results = [
            r.copy() if r is not None and r.base is not None and r.nbytes < largest else r for r in results
        ]
        for value, array in self._rewriter.become_constants(node, results).items():
            if is_used(value) and budget.spend(Cost(array.nbytes)):
                self._held[value] = array.nbytes
        for value in operands:
            if not is_used(value):
                budget.release(self._held.pop(value, 0))
        return True


def drop_identity(rewriter: Rewriter, node: ir.Node) -> bool:
    source = node.inputs[0] if node.inputs else None
    if node.domain or source is None or not _changes_nothing(node, source):
        return False
    dropped = rewriter.redirect(node.outputs[0], source)
    remove_if_unused(node)
    return dropped


def _changes_nothing(node: ir.Node, source: ir.Value) -> bool:
    match node.op_type:
        case "Identity":
            return True
        case "Cast" | "CastLike":
            # A saturating cast clamps the infinities of an 8-bit float.
            return (
                source.dtype is not None
                and source.dtype == node.outputs[0].dtype
                and "FLOAT8" not in source.dtype.name
            )
        case "Dropout":
            return not any(map(is_used, node.outputs[1:])) and not is_random(node)
    return False
