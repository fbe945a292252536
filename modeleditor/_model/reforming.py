"""What `repair` needs of a model: small excerpts to try, and patches that stand for one node each."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence

import onnx_ir as ir

from modeleditor._editing import grafting, wiring
from modeleditor._editing.forms import cutting
from modeleditor._editing.forms.registry import Form, forms_for
from modeleditor._errors import ModelError
from modeleditor._formulas.terms import Declined
from modeleditor._graph.graphs import is_used, reads, root_graphs, subgraphs, walk
from modeleditor._inference.constants import MAX_CONSTANT_SIZE, constant_of
from modeleditor._inference.tracing import FORMULA_OPSETS
from modeleditor._model.model import Model


def name_nodes(model: Model) -> dict[str, str]:
    """Give every node a name of its own, and return what those that got a new one had."""
    state, former = model._state, {}
    nodes = [node for graph in root_graphs(state.arrange()) for node in walk(graph)]
    taken, seen = {node.name for node in nodes}, set()
    for position, node in enumerate(nodes):
        if not node.name or node.name in seen:
            names = (f"{node.name or node.op_type}_{number}" for number in itertools.count(position))
            taken.add(name := next(name for name in names if name not in taken))
            former[name] = node.name or ""
            _rename(model, node, name)
        seen.add(node.name)
    return former


def restore_names(model: Model, former: Mapping[str, str]) -> None:
    for graph in root_graphs(model._state.arrange()):
        for node in walk(graph):
            if node.name and node.name in former:
                _rename(model, node, former[node.name])


def _rename(model: Model, node: ir.Node, name: str) -> None:
    state = model._state
    if node in state.ranks:
        state.nodes.remove(node.name, node)
        state.nodes.add(name, node)
    node.name = name


class Survey:
    """A model with uniquely named nodes, as it is now. Later edits do not reach it."""

    def __init__(self, model: Model) -> None:
        self.model = model.copy()
        """With its functions inlined."""
        if model._state.model.functions:
            self.model.inline_functions()
        self._trusted = self.model.copy()
        self._ir = self._trusted._state.arrange()
        cutting.distrust_sizes(self._ir)
        self.graph = self._ir.graph
        self.nodes = {node.name or "": node for node in walk(self.graph)}
        self.owners = {body: node for node in self.nodes.values() for body in subgraphs(node)}

    def excerpt(self, nodes: Sequence[ir.Node]) -> Model:
        """Sorted nodes of one graph. What they alone read is no output, so it may be fused away."""
        inside = set(walk(nodes))

        def is_hidden(value: ir.Value) -> bool:
            return bool(value.uses()) and inside.issuperset(value.consumers()) and not value.is_graph_output()

        outputs = [value for node in nodes for value in node.outputs if value.name and not is_hidden(value)]
        return Model._around(cutting.cut(self._ir, nodes, outputs))

    def patch(self, node: ir.Node) -> Patch:
        return Patch(Model._around(cutting.cut_alone(self._ir, node)))

    @staticmethod
    def operands(node: ir.Node) -> dict[str, ir.Value]:
        """By the names that they have in the node's patches."""
        return {cutting.operand_name(index): value for index, value in enumerate(cutting.operands([node]))}


class Patch:
    """A small model that computes what one node does, in the opset of that node's model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @functools.cached_property
    def _lifted(self) -> tuple[Model, ir.Node] | None:
        """In the opset that forms are written for, where the node may have gained neighbours."""
        lifted = self.model.copy()
        name = lifted._state.graph[0].name or ""
        try:
            lifted.convert_opset(max(lifted.opsets[""], FORMULA_OPSETS[""]))
            return lifted, lifted._builder.node(name)
        except ModelError:
            return None

    @functools.cached_property
    def _is_valid(self) -> bool:
        try:
            self.model.check()
        except ModelError:
            return False
        return True

    def forms(self) -> list[Form]:
        """Those to try on a patch that is still the node itself."""
        return forms_for(self._lifted[1]) if self._lifted else []

    def in_form(self, form: Form) -> Patch | None:
        """None if the form declines, changes nothing, or cannot be written in this opset."""
        assert self._lifted is not None
        lifted, node = self._lifted
        model = lifted.copy()
        try:
            form.apply(model._builder, model._builder.node(node.name or ""))
            model.convert_opset(self.model.opsets[""])
            model.prune()
            if self._is_valid:
                model.check()
        except (Declined, ModelError):
            return None
        name_nodes(model)
        made = Patch(model)
        return None if made.structure == self.structure else made

    def put(self, model: Model, name: str) -> list[str]:
        """Replace the node that a `Survey` knows by this name, and return the new nodes' names."""
        _inline_calls_around(model, name)
        made = cutting.put(model._builder, model._builder.node(name), self.model._state.arrange())
        return [node.name or "" for node in walk(made)]

    @functools.cached_property
    def cost(self) -> int:
        """How many nodes work on more than shapes and constants."""
        graph = self.model._state.arrange().graph
        varying = {value for value in graph.inputs if value.const_value is None}
        count = 0
        for node in graph:
            if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(reads(node)):
                varying.update(node.outputs)
                count += 1
        return count

    @functools.cached_property
    def structure(self) -> Hashable:
        """Equal for patches that differ only in names."""
        graph = self.model._state.arrange().graph
        made: dict[ir.Value, Hashable] = {}

        def key(value: ir.Value | None) -> Hashable:
            if value is None or value in made:
                return value and made[value]
            tensor = constant_of(value)
            is_small = tensor is not None and tensor.size <= MAX_CONSTANT_SIZE
            return (tensor.dtype, repr(tensor.numpy().tolist())) if tensor and is_small else value.name

        nodes = [node for node in walk(graph) if node.op_type != "Constant"]
        listed = []
        for position, node in enumerate(nodes):
            attributes = sorted((name, str(attribute.value)) for name, attribute in node.attributes.items())
            listed.append((node.op_type, tuple(attributes), tuple(map(key, node.inputs))))
            made.update((value, (position, at)) for at, value in enumerate(node.outputs) if is_used(value))
        return tuple(listed)


def _inline_calls_around(model: Model, name: str) -> None:
    """A node of a function is changed for one call only. An inlined node's name starts with its call's."""
    state, functions = model._state, model._state.model.functions
    while name not in state.nodes.items:
        prefixes = (name[:at] for at in range(len(name), 0, -1) if name[at - 1 : at + 1].endswith("/"))
        around = (node for prefix in prefixes for node in state.nodes.items.get(prefix, ()))
        call = next((node for node in around if node.op_identifier() in functions), None)
        if call is None:
            raise ModelError(f"The model has no node named {name!r}")
        identifier = call.op_identifier()
        with model._builder.editing() as changes:
            grafting.inline(model._builder, changes, call, functions[identifier])
            if identifier not in wiring.called_functions(state.model, walk(state.graph)):
                state.journal.delete_in_order(functions, identifier)
