"""Re-inferring what an edit has touched, in order, and no further than types keep changing."""

from __future__ import annotations

import heapq
from typing import Any

import onnx_ir as ir

from modeleditor._inference import Inference
from modeleditor._inference._call import FIRST_DECIDING_INPUT
from modeleditor._inference._constants import MAX_DEPTH, carries_elements, is_shape_like
from modeleditor._specs import Spec, conflicts, either, refine, spec_of
from modeleditor._state import State


class Propagation(Inference):
    """A node is *stale* if its inputs changed in a way that voids what its outputs declared."""

    def __init__(self, state: State) -> None:
        super().__init__(state.model.opset_imports, state.model.functions)
        self.only_refines = False  # set by an edit that adds knowledge and takes none away
        self.visited: list[ir.Node] = []
        self._state = state
        self._queues: dict[ir.Graph, list[tuple[Any, int, ir.Node]]] = {}
        self._queued: dict[ir.Node, bool] = {}  # node -> stale
        self._changed: set[ir.Value] = set()
        self._depths: dict[ir.Node, int] = {}  # how far changed elements have travelled to reach a node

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
        """Note that a node is new, or has other attributes."""
        self.mark(node, stale=stale)
        self._depths[node] = 0

    def input_replaced(self, node: ir.Node, index: int, previous: Spec | None) -> None:
        """Note that an input is another value, or has other elements."""
        value = node.inputs[index]
        retyped = value is None or spec_of(value) != previous
        if retyped and value is not None:
            self._changed.add(value)
        self.mark(node, stale=retyped or index >= FIRST_DECIDING_INPUT.get(node.op_type, index + 1))
        self._depths[node] = 0

    def retype(self, value: ir.Value, spec: Spec, *, stale: bool = True) -> None:
        if spec == spec_of(value):
            return
        self._state.set_spec(value, spec)
        self._changed.add(value)
        for user, _ in value.uses():
            self.mark(user, stale=stale)
            self._depths[user] = 0
        if value.is_graph_output():
            self.output_changed(value.graph, stale=stale)

    def output_changed(self, graph: Any, *, stale: bool = True) -> None:
        if (owner := self._state.owners.get(graph)) is not None:
            self.mark(owner, stale=stale)

    def settle(self) -> None:
        """Work off every mark. Ranks may have moved since the marks were made."""
        queues, self._queues = self._queues, {}
        for graph, queue in queues.items():
            live = [node for _, _, node in queue if node in self._state.ranks]
            self._queues[graph] = sorted((self._state.ranks[node], id(node), node) for node in live)
        self.graph(self._state.graph)
        # What is left lies in bodies that are still being built, and so have no node to lead there.
        for graph in list(self._queues):
            self.graph(graph)
        self._queues.clear()
        self._changed.clear()

    def graph(self, graph: ir.Graph) -> None:
        queue = self._queues.get(graph)
        while queue:
            node = heapq.heappop(queue)[2]
            specs = self.outputs(node)
            stale = self._queued.pop(node)
            self.visited.append(node)
            for index, value in enumerate(node.outputs):
                self._update(value, None if specs is None else specs[index], stale)
            self._pass_on_elements(node)

    def _update(self, value: ir.Value, inferred: Spec | None, stale: bool) -> None:
        current = spec_of(value)
        if inferred is None:
            # Nothing describes the operator: trust its element type and rank, but not its sizes.
            if stale and current.dims:
                self.retype(value, Spec(current.kind, (None,) * len(current.dims)))
        elif stale or conflicts(current, inferred):
            self.retype(value, refine(inferred, Spec(current.kind)))
        else:
            self.retype(value, refine(current, inferred), stale=False)

    def _pass_on_elements(self, node: ir.Node) -> None:
        """Shape arithmetic can give other numbers while keeping its type."""
        depth = self._depths.pop(node, MAX_DEPTH)
        if depth >= MAX_DEPTH or not carries_elements(node) or not is_shape_like(node.outputs[0]):
            return
        for user, index in node.outputs[0].uses():
            deciding = index >= FIRST_DECIDING_INPUT.get(user.op_type, index + 1)
            if deciding or carries_elements(user) or user.op_identifier() in self.functions:
                self.mark(user, stale=deciding and not self.only_refines)
                self._depths[user] = min(depth + 1, self._depths.get(user, MAX_DEPTH))

    def bind(self, node: ir.Node, body: ir.Graph, arguments: list[Spec]) -> None:
        if node.op_type != "Loop":
            for value, spec in zip(body.inputs, arguments, strict=False):
                self._update(value, spec, self._queued.get(node, False))
            self.graph(body)
            return
        for value, spec in zip(body.inputs, arguments[:2], strict=False):
            if value.type is None:
                self.retype(value, spec)
        for value, initial, spec in list(zip(body.inputs, node.inputs, arguments, strict=False))[2:]:
            if initial in self._changed or value.type is None:
                self.retype(value, spec)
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
