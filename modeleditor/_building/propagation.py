"""Re-inferring what an edit has touched, in order, and no further than types can change."""

from __future__ import annotations

import heapq
import math
from typing import Any

import onnx_ir as ir

from modeleditor._building.state import State
from modeleditor._errors import ModelError
from modeleditor._graph.specs import Spec, conflicts, either, refine, spec_of
from modeleditor._inference.call import FIRST_DECIDING_INPUT
from modeleditor._inference.constants import MAX_DEPTH, carries_elements, is_shape_like
from modeleditor._inference.engine import Inference
from modeleditor._inference.provenance import is_vague, same_shape


def _decides_shape(node: ir.Node, index: int) -> bool:
    if node.op_type == "Loop":  # whether it iterates decides the shape of what it stacks
        return index < 2 and len(node.outputs) > len(node.inputs[2:])
    return index >= FIRST_DECIDING_INPUT.get(node.op_type, index + 1)


class Propagation(Inference):
    """A node is *stale* if its inputs changed in a way that voids what was declared about its outputs."""

    def __init__(self, state: State) -> None:
        super().__init__(state.model.opset_imports, state.model.functions)
        self.only_refines = False  # set by an edit that adds knowledge and takes none away
        self._state = state
        self._queues: dict[ir.Graph, list[tuple[Any, int, ir.Node]]] = {}
        self._queued: dict[ir.Node, bool] = {}  # node -> stale
        self._changed: set[ir.Value] = set()
        self._depths: dict[ir.Node, int] = {}  # how far changed elements have travelled to reach a node
        self._ranks_changed = False
        self._last_settled: ir.Graph | None = None
        self._restarted: set[ir.Value] = set()  # a loop's arguments that have taken their initial type anew

    def outputs(self, node: ir.Node) -> tuple[Spec, ...] | None:
        if not self._queued:
            self._calls.work = 0  # each node that is built has the whole allowance
        return super().outputs(node)

    def mark(self, node: ir.Node, *, stale: bool = True) -> None:
        graph = node.graph
        if graph is None:
            return
        if node not in self._queued:
            heapq.heappush(self._queues.setdefault(graph, []), (self._state.ranks[node], id(node), node))
            if (owner := self._state.owners.get(graph)) is not None:
                self.mark(owner, stale=False)
        self._queued[node] = stale or self._queued.get(node, False)

    def node_changed(self, node: ir.Node, *, stale: bool = True) -> None:
        """Note that a node is new, or has other attributes or inputs."""
        self.mark(node, stale=stale)
        self._depths[node] = 0

    def differs(self, old: ir.Value | None, new: ir.Value | None) -> bool:
        """Whether putting `new` in the place of `old` can change a type or a size."""
        if old is None or new is None:
            return old is not new
        self._note_rank(spec_of(old), spec_of(new))
        return not same_shape(self, old, new, self._state.ranks.__getitem__)

    def input_replaced(self, node: ir.Node, index: int, *, differs: bool) -> None:
        """Note that an input is another value, or has other elements."""
        if differs and (value := node.inputs[index]) is not None:
            self._changed.add(value)
        self.node_changed(node, stale=differs or _decides_shape(node, index))

    def retype(self, value: ir.Value, spec: Spec, *, stale: bool = True) -> None:
        current = spec_of(value)
        if spec != current:
            self._note_rank(current, spec)
            self.require_rank_kept(value, spec)
            self._state.set_spec(value, spec)
        elif not (stale and is_vague(spec)):
            # Unknown sizes look the same before and after, yet may be others.
            return
        self._changed.add(value)
        for user, _ in value.uses():
            self.node_changed(user, stale=stale)
        if value.is_graph_output():
            self.output_changed(value.graph, stale=stale)

    def require_rank_kept(self, value: ir.Value, spec: Spec) -> None:
        """ONNX's checker wants a rank for each output, so no edit may take one away."""
        is_output = value.is_graph_output() and value.graph is self._state.graph
        if is_output and value.shape is not None and spec.is_tensor and spec.dims is None:
            raise ModelError(
                f"The rank of the output {value.name!r} would become unknown; remove the output first, "
                "and add it again with shape="
            )

    def _note_rank(self, before: Spec, after: Spec) -> None:
        if before.dims is not None and (after.dims is None or len(before.dims) != len(after.dims)):
            self._ranks_changed = True

    def output_changed(self, graph: Any, *, stale: bool = True) -> None:
        if (owner := self._state.owners.get(graph)) is not None:
            self.mark(owner, stale=stale)

    def settle(self) -> None:
        """Work off every mark. Nodes may have moved or gone since the marks were made."""
        ranks = self._state.ranks
        for queue in self._queues.values():
            queue[:] = sorted((ranks[node], id(node), node) for _, _, node in queue if node in ranks)
        self.graph(self._state.graph)
        # What is left lies in bodies that are still being built, and so have no node to lead there.
        for graph in list(self._queues):
            self.graph(graph)
        self._changed.clear()
        self._restarted.clear()

    def settle_through(self, node: ir.Node) -> None:
        """Work off the marks as far as `node`. Edits made in order then infer each later node just once."""
        state = self._state
        scopes = state.scopes(node.graph)
        if len(scopes) > 1 and node.graph is not self._last_settled:
            # A body's arguments take their types from the node that holds it.
            self.graph(state.graph, state.ranks[state.owners[scopes[-2]]])
        self._last_settled = node.graph
        for graph in reversed(scopes):
            self.graph(graph, state.ranks[node])

    def graph(self, graph: ir.Graph, last_rank: Any = math.inf) -> None:
        queue = self._queues.get(graph)
        while queue and queue[0][0] <= last_rank:
            node = heapq.heappop(queue)[2]
            if node not in self._state.ranks:
                continue
            specs = self.outputs(node)
            stale = self._queued.pop(node)
            for index, value in enumerate(node.outputs):
                self._update(value, None if specs is None else specs[index], stale)
            self._pass_on_elements(node)

    def _update(self, value: ir.Value, inferred: Spec | None, stale: bool) -> None:
        current = spec_of(value)
        if inferred is not None and not stale and not conflicts(current, inferred):
            self.retype(value, refine(current, inferred), stale=False)
        elif inferred is not None or stale:
            # Where inference says nothing, the element type holds, and so does the rank if none changed.
            keeps_rank = current.dims is not None and not self._ranks_changed
            lasting = Spec(current.kind, (None,) * len(current.dims or ()) if keeps_rank else None)
            self.retype(value, refine(inferred or Spec(), lasting))

    def _pass_on_elements(self, node: ir.Node) -> None:
        """Shape arithmetic can give other numbers while keeping its type."""
        depth = self._depths.pop(node, MAX_DEPTH)
        if depth >= MAX_DEPTH or not carries_elements(node) or not is_shape_like(node.outputs[0]):
            return
        for user, index in node.outputs[0].uses():
            deciding = _decides_shape(user, index) or user.op_identifier() in self.functions
            if deciding or carries_elements(user) or user.op_type == "If":
                self.mark(user, stale=deciding and not self.only_refines)
                self._depths[user] = min(depth + 1, self._depths.get(user, MAX_DEPTH))

    def bind(self, node: ir.Node, body: ir.Graph, arguments: list[Spec]) -> None:
        if node.op_type != "Loop":
            stale = not self._changed.isdisjoint(node.inputs) and self._queued.get(node, False)
            for value, spec in zip(body.inputs, arguments, strict=False):
                self._update(value, spec, stale)
            self.graph(body)
            return
        for index, (value, spec) in enumerate(zip(body.inputs, arguments, strict=False)):
            if value.type is None or (index >= 2 and node.inputs[index] in self._changed):
                # Starting over in each round of an outer loop would double the work with every level.
                self.retype(value, either(spec_of(value), spec) if value in self._restarted else spec)
                self._restarted.add(value)
        self.graph(body)
        # Each round makes a size or a rank unknown, so this ends.
        while self._widen(body, len(arguments)):
            self.graph(body)

    def _widen(self, body: ir.Graph, count: int) -> bool:
        """Make a loop's arguments cover what the body hands to the next iteration."""
        widened = False
        for argument, result in zip(body.inputs[2:count], body.outputs[1:], strict=False):
            covering = either(spec_of(argument), spec_of(result))
            if covering != spec_of(argument):
                self.retype(argument, covering)
                widened = True
        return widened
