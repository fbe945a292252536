"""The methods of `Model` that find things and change them."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Callable, Iterator
from typing import Any

from modeleditor._building.building import Builder
from modeleditor._building.handles import Node, Subgraph, Value
from modeleditor._building.state import State
from modeleditor._editing import grafting, interface, plain, wiring
from modeleditor._editing.opsets import conversion
from modeleditor._editing.patterns import rewriting
from modeleditor._editing.patterns.matches import Match, MatchedNode, Matcher
from modeleditor._editing.patterns.pattern import Pattern
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import all_values, node_label, walk
from modeleditor._graph.specs import UNKNOWN, Spec, spec_of
from modeleditor._graph.spelling import misspelt_operator
from modeleditor._graph.types import ShapeLike, as_dims, to_spec


def _named_like(name: str | None, pattern: str | None) -> bool:
    return pattern is None or name == pattern or fnmatch.fnmatchcase(name or "", pattern)


class Editable:
    """Every edit is checked at the call, updates the types downstream, and changes nothing if it fails."""

    _state: State
    _builder: Builder

    def value(self, name: str) -> Value:
        """The value with this name, in any graph of the model."""
        return Value(self._builder, self._builder.value(name))

    def node(self, name: str) -> Node:
        """The node with this name, in any graph of the model."""
        return Node(self._builder, self._builder.node(name))

    def find(
        self, op_type: str | None = None, *, name: str | None = None, domain: str | None = None
    ) -> list[Node]:
        """Nodes in execution order, those in subgraphs too. `op_type` and `name` may hold wildcards."""
        domain = "" if domain == "ai.onnx" else domain
        if op_type and set("*?[").isdisjoint(op_type):
            held = {held for _, held in self._state.operators} | {
                key[1] for key in self._state.model.functions
            }
            if op_type not in held and (meant := misspelt_operator(op_type, domain)):
                raise ModelError(f"There is no operator {op_type!r}; did you mean {meant!r}?")
        return [
            Node(self._builder, node)
            for node in walk(self._state.arrange().graph)
            if _named_like(node.op_type, op_type)
            and _named_like(node.name, name)
            and domain in (None, node.domain)
        ]

    def find_values(self, name: str = "*") -> list[Value]:
        """The values whose names match a wildcard pattern."""
        values = all_values(self._state.arrange().graph)
        return [Value(self._builder, value) for value in values if _named_like(value.name, name)]

    def match(self, pattern: Pattern | tuple[Pattern, ...]) -> list[Match]:
        """Every place where a pattern, or one of a tuple, fits, in execution order. Matches may overlap.

        They follow later edits, and a loop over the list passes over those that no longer fit.
        """
        return Matcher(self._builder, pattern).all()

    def explain(self, pattern: Pattern | tuple[Pattern, ...], node: Node | Value | str) -> str:
        """Why a pattern does not fit at a node, or at a value's producer: the deepest mismatch."""
        found = self._node_or_value(node)
        root = found if isinstance(found, Node) else found.producer
        if root is None:
            raise ModelError(f"{found.name!r} is an input or an initializer, so no pattern ends there")
        reason = Matcher(self._builder, pattern).mismatch(root._ir)
        return f"No match: {reason}" if reason else f"The pattern matches at {node_label(root._ir)}"

    def rewrite(self, pattern: Pattern | tuple[Pattern, ...], build: Callable[[Match], Any]) -> int:
        """Replace each match's result with `build(match)`, unless that is None, and return how many.

        Matched nodes and constants that nothing needs any more are removed. A match may reach back into an
        earlier replacement, but never ends at a node that `build` made. An exception undoes everything.
        """
        if self._builder.is_in_body:
            raise ModelError("rewrite() cannot run while a body is being built")
        with self._builder.editing() as changes:
            return rewriting.rewrite(Matcher(self._builder, pattern), changes, build)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo every change made in the block if an exception leaves it. Transactions nest."""
        with self._state.journal:
            yield

    @contextlib.contextmanager
    def inside(self, subgraph: Subgraph) -> Iterator[None]:
        """Put the block's new nodes in a subgraph, and look names up there first."""
        if not isinstance(subgraph, Subgraph) or subgraph._ir not in self._state.parents:
            raise ModelError(
                f"{subgraph!r} is not a subgraph of this model; take one from a node's attributes"
            )
        with self._builder.setting(graph=subgraph._ir):
            yield

    def _node_or_value(self, reference: Node | Value | str) -> Any:
        """A name means the value, if both a value and a node have it."""
        named_node = (
            isinstance(reference, str)
            and reference in self._state.nodes.items
            and reference not in self._state.values.items
        )
        if isinstance(reference, Node) or named_node:
            return Node(self._builder, self._builder.node(reference))  # type: ignore[arg-type]
        return Value(self._builder, self._builder.value(reference))

    def insert_after(self, target: Value | Node | str, build: Callable[[Value], Value]) -> Value:
        """Pass a value (or a node's first output) through `build` on its way to all of its users."""
        found = self._node_or_value(target)
        value = found.output if isinstance(found, Node) else found
        with self._builder.editing() as changes:
            return Value(self._builder, wiring.insert_after(self._builder, changes, value._ir, build))

    def insert_before(
        self, node: Node | str, build: Callable[[Value], Value], *, input: int | str = 0
    ) -> Value:
        """Pass one input of one node through `build`. `input` is a position, or a name from the schema."""
        item = self._builder.node(node)
        with self._builder.editing() as changes:
            index = wiring.input_index(changes, item, input)
            source = item.inputs[index] if index < len(item.inputs) else None
            if source is None:
                raise ModelError(f"{node_label(item)} omits the input {input!r}; give it one with rewire()")
            new = wiring.one_value(
                self._builder, wiring.apply(self._builder, build, [source], item.graph), source
            )
            wiring.set_input(self._state, changes, item, index, new)
            return Value(self._builder, new)

    def replace(self, old: Value | Node | str, new: Any) -> None:
        """Put a value or an array in the place of a value, or others in the place of a node.

        A value loses all its uses except those that compute `new`. A node is removed; `new` is then one value
        for each output, or a function that makes them from the node's inputs. Outputs of the model keep
        their names. Nodes that are left without a use stay until `prune()`.
        """
        found, builder = self._node_or_value(old), self._builder
        if isinstance(old, MatchedNode):
            old.require_current()
        with builder.editing() as changes:
            if isinstance(found, Node):
                wiring.replace_node(builder, changes, found._ir, new)
            elif callable(new):
                raise ModelError(f"{found.name!r} is a value: replace its producer, or use insert_after()")
            else:
                wiring.replace_value(builder, changes, found._ir, wiring.one_value(builder, new, found._ir))

    def remove(self, node: Node | str, *, through: int | str = 0) -> None:
        """Remove a node. What read its first output now reads its input `through`."""
        with self._builder.editing() as changes:
            wiring.bypass(self._builder, changes, self._builder.node(node), through)

    def rewire(self, node: Node | str, input: int | str, value: Any) -> None:
        """Connect one input of a node to a value or an array, or omit it with None."""
        item = self._builder.node(node)
        with self._builder.editing() as changes:
            index = wiring.input_index(changes, item, input)
            previous = item.inputs[index] if index < len(item.inputs) else None
            like = previous or wiring.peer(changes, item, index)
            new = None if value is None else wiring.one_value(self._builder, value, like)
            wiring.set_input(self._state, changes, item, index, new)

    def rename(self, target: Value | Node | str, name: str) -> None:
        """Rename a value, with all its uses, or a node."""
        found = self._node_or_value(target)
        with self._state.journal:
            if isinstance(found, Node):
                wiring.rename_node(self._state, found._ir, name)
            else:
                wiring.rename_value(self._state, found._ir, name)

    def set_attributes(self, node: Node | str, /, **attributes: Any) -> None:
        """Change a node's attributes. None returns one to its default."""
        with self._builder.editing() as changes:
            wiring.set_attributes(self._state, changes, self._builder.node(node), attributes)

    def set_initializer(self, weight: Value | str, data: Any) -> None:
        """Swap the array behind an initializer or a Constant. Its type and shape may change."""
        with self._builder.editing() as changes:
            interface.set_initializer(self._builder, changes, self._builder.value(weight), data)

    def expose(self, value: Value | str, name: str | None = None) -> Value:
        """Add an intermediate value to the outputs, leaving its own name as it is.

        A value in a loop's body comes out stacked over the iterations, and one in a branch as an optional.
        """
        item = self._builder.value(value)
        with self._builder.editing() as changes:
            nested = item.graph is not self._state.graph
            while item.graph is not self._state.graph:
                item = interface.lift(self._builder, changes, item)
            return Value(
                self._builder,
                interface.add_output(self._builder, changes, item, name, UNKNOWN, rename=nested),
            )

    def remove_input(self, value: Value | str) -> None:
        """Drop an input that nothing reads. One that has a default stays, as a constant."""
        item = self._builder.value(value)
        interface.position_among(self._state.graph.inputs, item, "inputs")
        with self._builder.editing() as changes:
            interface.remove_input(self._state, changes, item)

    def remove_output(self, value: Value | str) -> None:
        """Drop an output. The nodes that compute it stay until `prune()`."""
        position = interface.position_among(self._state.graph.outputs, self._builder.value(value), "outputs")
        self._state.journal.pop(self._state.graph.outputs, position)

    def retype_input(
        self, value: Value | str, dtype: Any = None, shape: ShapeLike = None, *, cast: bool = False
    ) -> None:
        """Change an input's type or shape. With `cast=True`, a Cast keeps the arithmetic as it was."""
        item = self._builder.value(value)
        current = spec_of(item)
        spec = Spec(current.kind, as_dims(shape)) if dtype is None else to_spec(dtype, shape)
        if shape is None and (dtype is None or (spec.is_tensor and spec.dims is None)):
            spec = Spec(spec.kind, current.dims)
        with self._builder.editing() as changes:
            interface.retype_input(self._builder, changes, item, spec, cast=cast)

    def retype_output(self, value: Value | str, dtype: Any) -> Value:
        """Cast an output to another element type. It keeps its name and position."""
        item = self._builder.value(value)
        position = interface.position_among(self._state.graph.outputs, item, "outputs")
        with self._builder.editing() as changes:
            wiring.redirect(
                self._builder, changes, item, Value(self._builder, item).astype(dtype)._ir, uses=()
            )
        return Value(self._builder, self._state.graph.outputs[position])

    def convert_opset(self, version: int, domain: str = "") -> None:
        """Move to a newer or older opset. A node that cannot keep its meaning there is an error.

        An older one also lowers the IR version as far as the model allows.
        """
        with self._builder.editing() as changes:
            conversion.convert_opset(self._builder, changes, "" if domain == "ai.onnx" else domain, version)

    def inline_functions(self) -> None:
        """Put each function's nodes in the place of the calls to it, where they can be edited."""
        with self._builder.editing() as changes:
            grafting.inline_functions(self._builder, changes)

    def inline_operators(self) -> None:
        """Put standard nodes of the model's opset in the place of onnxruntime's own operators.

        If any cannot be written so, the error lists them, and nothing changes.
        """
        with self._builder.editing() as changes:
            plain.inline_operators(self._builder, changes)

    def prune(self, *, inputs: bool = False) -> int:
        """Remove the nodes, weights and functions that no output needs, and return the number of nodes.

        With `inputs=True`, unused inputs go too.
        """
        if self._builder.is_in_body:
            raise ModelError("prune() cannot run while a body is being built")
        with self._state.journal:
            return wiring.prune(self._state, inputs=inputs)
