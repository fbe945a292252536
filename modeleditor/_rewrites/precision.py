"""Moves chosen nodes to another float type, with casts wherever the two types meet."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from modeleditor._graph.graphs import Copier, all_graphs, all_values, subgraphs, walk
from modeleditor._graph.schemas import find_signature
from modeleditor._graph.storage import as_tensor
from modeleditor._inference.call import FIRST_DECIDING_INPUT
from modeleditor._rewrites.rewriter import UniqueNames, detach, rename

_TYPE_ATTRIBUTES = {
    "Cast": "to",
    **dict.fromkeys(("Bernoulli", "EyeLike", "RandomNormal", "RandomNormalLike"), "dtype"),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), "dtype"),
}
_READING_ANY_TYPE = ("Cast", "CastLike", "Shape", "Size")
_CONTROL_FLOW = ("If", "Loop", "Scan")


class Retyping(NamedTuple):
    """The positions of a node's inputs and outputs that change type with it."""

    inputs: frozenset[int]
    outputs: frozenset[int]


def reads_any_type(node: ir.Node, index: int) -> bool:
    return index == 0 and node.op_type in _READING_ANY_TYPE and not node.domain


def _is_tensor_of(value: ir.Value | None, dtype: ir.DataType) -> bool:
    return value is not None and isinstance(value.type, ir.TensorType) and value.dtype == dtype


def retyping(
    node: ir.Node, opsets: Mapping[str, int], source: ir.DataType, target: ir.DataType
) -> Retyping | str | None:
    """How a node moves from one type to the other, or why it cannot. None if it has nothing to move."""
    inputs = {i for i, value in enumerate(node.inputs) if value and value.dtype == source}
    inputs -= {i for i in inputs if reads_any_type(node, i)}
    outputs = {i for i, value in enumerate(node.outputs) if value.name and value.dtype == source}
    if not (inputs or outputs):
        return None
    signature = find_signature(node.op_type, node.domain, opsets.get(node.domain, 1))
    if signature is None:
        return "its operator is unknown"
    if node.op_type in _CONTROL_FLOW and not node.domain:
        return Retyping(
            frozenset(i for i in inputs if _is_tensor_of(node.inputs[i], source)),
            frozenset(i for i in outputs if _is_tensor_of(node.outputs[i], source)),
        )
    values = [*(node.inputs[i] for i in inputs), *(node.outputs[i] for i in outputs)]
    if subgraphs(node) or not all(_is_tensor_of(value, source) for value in values):
        return "it works on a sequence or an optional"
    tables = (a.value for a in node.attributes.values() if a.type == ir.AttributeType.TENSOR)
    if node.op_type != "ConstantOfShape" and any(table.dtype == source for table in tables):
        return "its attributes hold tables of that type"
    if node.op_type == "BitCast" or "Quantize" in node.op_type or node.op_type.startswith("QLinear"):
        return "its scales or bits would change their meaning"

    wanted, deciding = (
        f"tensor({target.name.lower()})",
        FIRST_DECIDING_INPUT.get(node.op_type, len(node.inputs)),
    )
    formals = {i: signature.input(i) for i in inputs}
    variables = {formal.variable for i, formal in formals.items() if wanted in formal.types and i < deciding}
    is_declared = not node.domain and (node.op_type in _TYPE_ATTRIBUTES or node.op_type == "ConstantOfShape")
    results = {i: signature.outputs[min(i, len(signature.outputs) - 1)] for i in outputs}
    moved = Retyping(
        frozenset(i for i, formal in formals.items() if formal.variable in variables),
        frozenset(
            i
            for i, formal in results.items()
            if formal.variable in variables or (is_declared and wanted in formal.types)
        ),
    )
    # An output whose type no input decides may still follow them.
    is_doubtful = any(i == 0 or wanted in results[i].types for i in outputs - moved.outputs)
    if is_doubtful or not (moved.inputs or moved.outputs):
        return (
            "it decides a size"
            if deciding == 0
            else f"its operator has no such form for {target.name.lower()}"
        )
    return moved


def retyped(
    model: ir.Model,
    nodes: Mapping[ir.Node, Retyping],
    weights: Mapping[ir.Value, np.ndarray],
    source: ir.DataType,
    target: ir.DataType,
) -> ir.Model:
    """A copy of a typed model, with its interface. `weights` have new contents, of the target's type."""
    copier = Copier()
    copy = copier.model(model)
    twins = dict(zip(walk(model.graph), walk(copy.graph), strict=True))
    editor = _Retyper(copy, source, target)
    for node, positions in nodes.items():
        editor.move(twins[node], positions)
    for weight, array in weights.items():
        editor.store(copier.values[weight], array)
    editor.add_casts({twins[node] for node in nodes})
    return copy


class _Retyper:
    def __init__(self, model: ir.Model, source: ir.DataType, target: ir.DataType) -> None:
        self._model, self._source, self._target = model, source, target
        self._graphs = all_graphs(model.graph)
        self._names, self._node_names = UniqueNames(), UniqueNames()
        for value in all_values(model.graph):
            self._names.unique(value.name)
        for node in walk(model.graph):
            self._node_names.unique(node.name)
        # The type that each reader takes, which is at first the one that it has.
        self._wanted = {node: [v.dtype if v else None for v in node.inputs] for node in walk(model.graph)}
        self._promised = {graph: [value.dtype for value in graph.outputs] for graph in self._graphs}
        self._casts: dict[ir.Value, ir.Value] = {}

    def move(self, node: ir.Node, positions: Retyping) -> None:
        for index in positions.inputs:
            self._wanted[node][index] = self._target
        for index in positions.outputs:
            node.outputs[index].dtype = self._target
        for body in subgraphs(node):
            for value in body.inputs:
                if _is_tensor_of(value, self._source):
                    value.dtype = self._target
            for index, value in enumerate(body.outputs):
                if self._promised[body][index] == self._source and isinstance(value.type, ir.TensorType):
                    self._promised[body][index] = self._target
        if positions.outputs and node.op_type in _TYPE_ATTRIBUTES:
            node.attributes.add(ir.AttrInt64(_TYPE_ATTRIBUTES[node.op_type], int(self._target)))
        elif node.op_type == "ConstantOfShape":
            given = node.attributes.get_tensor("value")
            filler = np.zeros(1) if given is None else given.numpy()
            node.attributes.add(ir.AttrTensor("value", ir.tensor(filler.astype(self._target.numpy()))))

    def store(self, weight: ir.Value, array: np.ndarray) -> None:
        tensor, producer = as_tensor(array, weight.name), weight.producer()
        weight.dtype = self._target
        if producer is None or weight.const_value is not None:
            weight.const_value = tensor
        if producer is not None:
            producer.attributes.clear()
            producer.attributes.add(ir.AttrTensor("value", tensor))

    def add_casts(self, moved: Collection[ir.Node]) -> None:
        for node, wanted in self._wanted.items():
            for index, (value, dtype) in enumerate(zip(node.inputs, wanted, strict=True)):
                if value and dtype and value.dtype != dtype and not reads_any_type(node, index):
                    node.replace_input_with(index, self._cast(value, dtype, node))
        for graph, promised in self._promised.items():
            for index, (value, dtype) in enumerate(zip(list(graph.outputs), promised, strict=True)):
                if dtype and value.dtype != dtype:
                    graph.outputs[index] = self._cast_output(graph, value, dtype)
        for node in self._wanted:
            if node.op_type == "Cast" and not node.domain:
                self._drop_if_idle(node, node in moved)

    def _new_cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Node:
        name = f"{value.name}_{dtype.name.lower()}"
        result = ir.Value(name=self._names.unique(name), type=ir.TensorType(dtype), shape=value.shape)
        return ir.node(
            "Cast", [value], {"to": int(dtype)}, outputs=[result], name=self._node_names.unique(name)
        )

    def _cast(self, value: ir.Value, dtype: ir.DataType, reader: ir.Node) -> ir.Value:
        """Once for each value, and in its own graph, so that a loop does not repeat it."""
        if value not in self._casts:
            cast, producer = self._new_cast(value, dtype), value.producer()
            graph: Any = (producer or value).graph
            if producer is not None:
                graph.insert_after(producer, cast)
            else:
                graph.insert_before(reader if reader.graph is graph else graph[0], cast)
            self._casts[value] = cast.outputs[0]
        return self._casts[value]

    def _cast_output(self, graph: ir.Graph, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        is_main, result = graph is self._model.graph, self._casts.get(value)
        if result is None or result.graph is not graph or (result.is_graph_output() and not is_main):
            graph.append(cast := self._new_cast(value, dtype))
            result = cast.outputs[0]
            self._casts.setdefault(value, result)
        if is_main and not result.is_graph_output():
            name = value.name
            rename(value, self._names.unique(f"{name}_{(value.dtype or dtype).name.lower()}"))
            result.name, result.doc_string = name, value.doc_string
            result.metadata_props.update(value.metadata_props)
        return result

    def _drop_if_idle(self, cast: ir.Node, is_moved: bool) -> None:
        (value,), (result,) = cast.inputs, cast.outputs
        is_new = is_moved or (value and value.dtype != self._wanted[cast][0])
        if is_new and value and value.dtype == result.dtype and not result.is_graph_output() and cast.graph:
            result.replace_all_uses_with(value)
            detach(cast)
            cast.graph.remove(cast)
