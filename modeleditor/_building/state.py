"""A model's graph with its indexes. Every change goes through here, and can be undone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableMapping, MutableSequence, Sequence
from fractions import Fraction
from typing import Any, Generic, TypeVar

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.graphs import FIXED, QUANTIZATION, node_label, sources, subgraphs
from modeleditor._graph.schemas import ir_version_for, ir_version_for_tensor, ir_version_for_value
from modeleditor._graph.specs import Spec, ir_shape, ir_type, spec_of

_Item = TypeVar("_Item")
_Rank = int | Fraction
_RANK_STEP = 2**32
_ABSENT = object()


def require_text(text: str) -> str:
    """Refuse now what protobuf would refuse only when the model is saved."""
    if not isinstance(text, str):
        raise ModelError(f"Expected a string, not {text!r}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ModelError(f"{text!r} cannot be stored as UTF-8") from None
    return text


class Journal:
    """Steps that undo the changes made since the outermost `with` began. An exception runs its block's."""

    def __init__(self) -> None:
        self.revision = 0  # rises with every change, and with every undoing
        self._steps: list[tuple[Any, ...]] = []
        self._starts: list[int] = []

    @property
    def active(self) -> bool:
        return bool(self._starts)

    def __enter__(self) -> None:
        self._starts.append(len(self._steps))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        start = self._starts.pop()
        while kind is not None and len(self._steps) > start:
            undo, *arguments = self._steps.pop()
            undo(*arguments)
            self.revision += 1
        if not self._starts:
            self._steps.clear()

    def record(self, undo: Callable[..., Any], *arguments: Any) -> None:
        self.revision += 1
        if self._starts:
            self._steps.append((undo, *arguments))

    def set(self, target: object, name: str, value: Any) -> None:
        previous = getattr(target, name)
        setattr(target, name, value)
        self.record(setattr, target, name, previous)

    def put(self, mapping: MutableMapping[Any, Any], key: Any, value: Any) -> None:
        previous = mapping.get(key, _ABSENT)
        mapping[key] = value
        if previous is _ABSENT:
            self.record(mapping.pop, key)
        else:
            self.record(mapping.__setitem__, key, previous)

    def delete(self, mapping: MutableMapping[Any, Any], key: Any) -> None:
        if key in mapping:
            self.record(mapping.__setitem__, key, mapping.pop(key))

    def delete_in_order(self, mapping: MutableMapping[Any, Any], key: Any) -> None:
        """Like `delete`, for a small mapping whose order shows in the saved file."""
        self.record(_refill, mapping, list(mapping.items()))
        del mapping[key]

    def insert(self, values: MutableSequence[Any], index: int, value: Any) -> None:
        values.insert(index, value)
        self.record(values.pop, index)

    def pop(self, values: MutableSequence[Any], index: int) -> None:
        self.record(values.insert, index, values.pop(index))

    def replace(self, values: MutableSequence[Any], index: int, value: Any) -> None:
        previous = values[index]
        values[index] = value
        self.record(values.__setitem__, index, previous)


def _refill(mapping: MutableMapping[Any, Any], items: list[tuple[Any, Any]]) -> None:
    mapping.clear()
    mapping.update(items)


class Names(Generic[_Item]):
    """New names are unique in the whole model, but a loaded one may repeat a name in sibling subgraphs."""

    def __init__(self, journal: Journal) -> None:
        self.items: dict[str, tuple[_Item, ...]] = {}
        self._journal = journal

    def add(self, name: str | None, item: _Item) -> None:
        if name:
            self._journal.put(self.items, name, (*self.items.get(name, ()), item))

    def remove(self, name: str | None, item: _Item) -> None:
        if not name:
            return
        if rest := tuple(other for other in self.items[name] if other is not item):
            self._journal.put(self.items, name, rest)
        else:
            self._journal.delete(self.items, name)


class State:
    """Order is kept as ranks that rise along every edge, and reaches the IR's lists only in `arrange`.

    A node ranks above its inputs' producers and above every node of its subgraphs.
    """

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.graph = model.graph
        self.journal = Journal()
        self.values: Names[ir.Value] = Names(self.journal)
        self.nodes: Names[ir.Node] = Names(self.journal)
        self.ranks: dict[ir.Node | ir.Value, _Rank] = {}  # of all live nodes, inputs and initializers
        self.owners: dict[ir.Graph, ir.Node] = {}
        self.parents: dict[ir.Graph, ir.Graph] = {}
        # The types to save: as the file gave them, or None once the value's own type is the one to write.
        self.declared: dict[ir.Value, ir.TypeAndShape | None] = {}
        self.annotated: list[ir.Value] = []  # values whose quantisation annotations name other values
        self.operators: set[tuple[str, str]] = set()  # each domain and operator that the model has ever held
        self.match_in_hand: object = None  # stands for the match of a pattern that was read last
        self.serial = 0
        self._last_rank = 0
        self._weight_ranks: dict[ir.Value, int] = {}  # apart, since a default also has its input's rank
        self._disordered: set[ir.Graph] = set()
        self.index_graph(self.graph)
        self._shadowed: dict[ir.Value, None] = {}  # values that have a namesake in a subgraph
        for holders in (holders for holders in self.values.items.values() if len(holders) > 1):
            around = {graph for value in holders for graph in self.scopes(value.graph)[1:]}
            self._shadowed.update((value, None) for value in holders if value.graph in around)

    def index_graph(self, graph: ir.Graph) -> None:
        for value in sources(graph):
            self._index_source(value)
        for value in graph.initializers.values():
            self._rank_weight(value)
        for node in graph:
            self._index_node(node, graph)

    def _rank_last(self, item: ir.Node | ir.Value) -> None:
        self._last_rank += _RANK_STEP
        self.journal.put(self.ranks, item, self._last_rank)

    def _rank_weight(self, value: ir.Value) -> None:
        self._last_rank += _RANK_STEP
        self.journal.put(self._weight_ranks, value, self._last_rank)

    def _index_source(self, value: ir.Value) -> None:
        if value not in self.ranks:
            self._rank_last(value)
            self.values.add(value.name, value)

    def _index_node(self, node: ir.Node, graph: ir.Graph) -> None:
        for body in subgraphs(node):
            self.journal.put(self.owners, body, node)
            if body not in self.parents:
                self.index_graph(body)
            self.journal.put(self.parents, body, graph)
        self._rank_last(node)
        self.nodes.add(node.name, node)
        self.operators.add((node.domain, node.op_type))
        for value in node.outputs:
            self.values.add(value.name, value)

    def is_live(self, value: ir.Value) -> bool:
        return (value.producer() or value) in self.ranks

    def scopes(self, graph: ir.Graph | None) -> list[ir.Graph]:
        """A graph, then each graph around it."""
        found = []
        while graph is not None:
            found.append(graph)
            graph = self.parents.get(graph)
        return found

    def fresh_name(self, stem: str, names: Names[Any], *, numbered: bool = False) -> str:
        name = stem
        while numbered or name in names.items:
            name, numbered = f"{stem}_{self.serial}", False
            self.journal.set(self, "serial", self.serial + 1)
        return name

    def require_free(self, name: str, names: Names[Any]) -> str:
        if not isinstance(name, str) or not name:
            raise ModelError(f"A name is a non-empty string, not {name!r}")
        require_text(name)
        if name in names.items:
            raise ModelError(
                f"The model already has a {'node' if names is self.nodes else 'value'} named {name!r}"
            )
        return name

    def add_node(self, node: ir.Node, graph: ir.Graph) -> None:
        self.journal.record(_disconnect, node)
        graph.append(node)
        self.journal.record(graph.remove, node)
        self._index_node(node, graph)
        if (owner := self.owners.get(graph)) is not None:
            self._rank_before(node, owner)
        if self._shadowed and graph is not self.graph:
            self.keep_names_apart()

    def add_node_output(self, node: ir.Node, name: str) -> ir.Value:
        self.journal.record(node.resize_outputs, len(node.outputs))
        node.resize_outputs(len(node.outputs) + 1)
        value = node.outputs[-1]
        value.name = name
        self.values.add(name, value)
        return value

    def remove_node(self, node: ir.Node) -> None:
        graph = node.graph
        assert graph is not None
        for body in subgraphs(node):
            self.remove_graph(body)
        for index in range(len(node.inputs)):
            self.set_input(node, index, None)
        graph.remove(node)
        self.journal.record(self._restore_node, node, graph)
        self.journal.delete(self.ranks, node)
        self.nodes.remove(node.name, node)
        for value in node.outputs:
            self.values.remove(value.name, value)
            self.journal.delete(self.declared, value)

    def _restore_node(self, node: ir.Node, graph: ir.Graph) -> None:
        graph.append(node)
        self._disordered.add(graph)

    def remove_graph(self, body: ir.Graph) -> None:
        for node in list(body):
            self.remove_node(node)
        for value in sources(body):
            self._forget(value)
        self.journal.record(self._disordered.add, body)
        self.journal.delete(self.owners, body)
        self.journal.delete(self.parents, body)

    def _forget(self, value: ir.Value) -> None:
        self.values.remove(value.name, value)
        self.journal.delete(self.ranks, value)
        self.journal.delete(self._weight_ranks, value)
        self.journal.delete(self.declared, value)

    def add_input(self, value: ir.Value, graph: ir.Graph, index: int | None = None) -> None:
        self.journal.insert(graph.inputs, len(graph.inputs) if index is None else index, value)
        self.require_ir_version(ir_version_for_value(value))
        self._index_source(value)

    def remove_input(self, value: ir.Value) -> None:
        assert value.graph is not None
        inputs = value.graph.inputs
        self.journal.pop(inputs, inputs.index(value))
        if not value.is_initializer():
            self._forget(value)

    def add_initializer(self, value: ir.Value, graph: ir.Graph) -> None:
        assert value.const_value is not None
        self.require_ir_version(max(4, ir_version_for_tensor(value.const_value)))
        self.journal.put(graph.initializers, value.name, value)
        self._index_source(value)
        self._rank_weight(value)

    def remove_initializer(self, value: ir.Value) -> None:
        graph = value.graph
        assert graph is not None
        self.journal.record(self._disordered.add, graph)
        self.journal.delete(graph.initializers, value.name)
        if not value.is_graph_input():
            self._forget(value)

    def import_domain(self, domain: str, version: int) -> None:
        if domain not in self.model.opset_imports:
            self.journal.put(self.model.opset_imports, domain, version)
            self.require_ir_version(ir_version_for(version, domain))

    def require_ir_version(self, version: int) -> None:
        if self.model.ir_version >= version:
            return
        if self.model.ir_version < 4:
            # From version 4 on, listing an initializer as an input would let it be fed.
            for graph in (self.graph, *self.parents):
                for value in [value for value in graph.inputs if FIXED in value.meta]:
                    self.remove_input(value)
                    self.journal.delete(value.meta, FIXED)
        self.journal.set(self.model, "ir_version", version)

    def rename(self, value: ir.Value, name: str) -> None:
        self.values.remove(value.name, value)
        if value.is_initializer() and value.graph is not None:
            self._disordered.add(value.graph)
            self.journal.record(self._disordered.add, value.graph)
        for annotated in self.annotated:
            parameters = annotated.meta[QUANTIZATION]
            if value.name in parameters.values() and value.graph in self.scopes(annotated.graph):
                renamed = {key: name if old == value.name else old for key, old in parameters.items()}
                self.journal.put(annotated.meta, QUANTIZATION, renamed)
        self.journal.set(value, "name", name)
        self.values.add(name, value)
        if len(self.values.items[name]) > 1:
            self.journal.put(self._shadowed, value, None)

    def keep_names_apart(self) -> None:
        """Number each name in a subgraph that a reader of the file could take for an outer value's."""
        for value in list(self._shadowed):
            namesakes = list(self._namesakes(value)) if self.is_live(value) else []
            if not namesakes:
                self.journal.delete(self._shadowed, value)
            for other, owner in namesakes:
                if owner is None or self._confusable(value, other, owner):
                    self.rename(other, self.fresh_name(value.name or "", self.values))

    def _namesakes(self, value: ir.Value) -> Iterator[tuple[ir.Value, ir.Node | None]]:
        """Those in subgraphs, each with the node beside `value` that holds it."""
        for other in self.values.items.get(value.name or "", ()):
            scopes = self.scopes(other.graph)
            if value.graph in scopes[1:]:
                yield other, self.owners.get(scopes[scopes.index(value.graph) - 1])

    def _confusable(self, value: ir.Value, other: ir.Value, owner: ir.Node) -> bool:
        # onnxruntime confuses them even if it is another branch that reads the outer one.
        bodies = set(subgraphs(owner))
        if any(not bodies.isdisjoint(self.scopes(user.graph)) for user in value.consumers()):
            return True
        if other.is_graph_input():
            return False
        # ONNX's inference gives both one type. A result must also come first, in any order of the nodes.
        return spec_of(value) != spec_of(other) or (
            other.producer() is not None and owner not in self.computing(value, [owner])
        )

    def computing(self, value: ir.Value, candidates: Sequence[ir.Node]) -> set[ir.Node]:
        """The nodes that `value` depends on, as far back as the earliest candidate."""
        producer = value.producer()
        if producer is None or not candidates:
            return set()
        earliest = min(self.ranks[node] for node in candidates)
        found, pending = {producer}, [producer]
        while pending:
            for node in self.predecessors(pending.pop()):
                if node not in found and self.ranks[node] >= earliest:
                    found.add(node)
                    pending.append(node)
        return found

    def set_spec(self, value: ir.Value, spec: Spec) -> None:
        self.journal.set(value, "type", ir_type(spec.kind))
        self.journal.set(value, "shape", ir_shape(spec.dims))
        self.require_ir_version(ir_version_for_value(value))
        if value in self.declared:
            self.journal.put(self.declared, value, None)

    def set_input(self, node: ir.Node, index: int, value: ir.Value | None) -> None:
        if index >= len(node.inputs):
            self.journal.record(node.resize_inputs, len(node.inputs))
            node.resize_inputs(index + 1)
        if node.device_configurations:
            self.journal.record(setattr, node, "device_configurations", node.device_configurations)
        self.journal.record(node.replace_input_with, index, node.inputs[index])
        node.replace_input_with(index, value)
        if value is not None and (producer := value.producer()) is not None:
            self._rank_before(producer, node)

    def predecessors(self, node: ir.Node) -> Iterable[ir.Node]:
        for value in node.inputs:
            if value is not None and (producer := value.producer()) is not None:
                yield producer
        for body in subgraphs(node):
            yield from body

    def _rank_before(self, first: ir.Node, second: ir.Node) -> None:
        """Move `first` ahead of `second`, with just those of its ancestors that are in the way."""
        ceiling = self.ranks[second]
        if self.ranks[first] < ceiling:
            return
        floor = ceiling - _RANK_STEP
        moving, pending = {first: None}, [first]
        while pending:
            node = pending.pop()
            if node is second:
                raise ModelError(
                    f"That would make a cycle: {node_label(second)} would depend on its own result"
                )
            for predecessor in self.predecessors(node):
                if self.ranks[predecessor] < ceiling:
                    floor = max(floor, self.ranks[predecessor])
                elif predecessor not in moving:
                    moving[predecessor] = None
                    pending.append(predecessor)
        step = (ceiling - floor) // (len(moving) + 1) or Fraction(ceiling - floor, len(moving) + 1)
        for position, node in enumerate(sorted(moving, key=self.ranks.__getitem__), 1):
            assert node.graph is not None
            self._disordered.add(node.graph)
            self.journal.record(self._disordered.add, node.graph)
            self.journal.put(self.ranks, node, floor + position * step)

    def order_key(self, node: ir.Node) -> tuple[_Rank, str]:
        # Unrelated nodes can share a rank; a name settles it whatever the history of edits and rollbacks.
        return self.ranks[node], next((value.name for value in node.outputs if value.name), "")

    def arrange(self) -> ir.Model:
        """Bring the IR's node and initializer lists into rank order."""
        while self._disordered:
            graph = self._disordered.pop()
            if graph is self.graph or graph in self.parents:
                graph.extend(sorted(graph, key=self.order_key))
                table = graph.initializers.data
                _refill(table, sorted(table.items(), key=lambda item: self._weight_ranks[item[1]]))
        return self.model


def _disconnect(node: ir.Node) -> None:
    """Take a node that was never kept off its inputs' lists of users."""
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
