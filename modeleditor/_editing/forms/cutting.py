"""Cutting nodes out as a small model, and putting such a model in a node's place."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._editing import grafting, wiring
from modeleditor._editing.opsets.evaluation import Evaluation
from modeleditor._editing.opsets.node_draft import Conversion
from modeleditor._graph.graphs import FIXED, Copier, reads, sources, subgraphs, walk
from modeleditor._graph.specs import set_spec, spec_of_tensor
from modeleditor._graph.storage import as_tensor
from modeleditor._inference.constants import constant_of
from modeleditor._inference.engine import infer_graph

# For a model of other domains only: it needs no newer IR version than they do, and has what forms use.
_OPSET_IF_NONE = 16


def operand_name(index: int) -> str:
    return f"<operand {index}>"


def operands(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What these nodes and their bodies read from outside."""
    inside = set(nodes)
    read = dict.fromkeys(value for node in nodes for value in reads(node))
    return [value for value in read if value.producer() not in inside]


def distrust_sizes(model: ir.Model) -> None:
    """Keep only the sizes that follow from the inputs. Exporters declare those of one sample."""
    for node in walk(model.graph):
        for value in (*node.outputs, *(value for body in subgraphs(node) for value in body.inputs)):
            if value.shape is not None and value.const_value is None:
                value.shape = ir.Shape([None] * len(value.shape))
    infer_graph(model.graph, model.opset_imports, model.functions, strict=False)


def cut(model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> ir.Model:
    """Sorted nodes of one graph as a model. The constants that they read are its weights."""
    copier = Copier()
    outer = operands(nodes)
    for value in outer:
        _hold(copier.value(value), constant_of(value))
    given = [copier.value(value) for value in outer]
    graph = ir.Graph(
        [value for value in given if value.const_value is None],
        [copier.value(value) for value in outputs],
        nodes=[copier.node(node) for node in nodes],
        initializers=[value for value in given if value.const_value is not None],
        name="excerpt",
        opset_imports={"": _OPSET_IF_NONE, **model.opset_imports},
    )
    return ir.Model(graph, ir_version=max(model.ir_version, 4))


def _hold(value: ir.Value, tensor: ir.TensorProtocol | None) -> None:
    value.meta.pop(FIXED, None)
    value.const_value = tensor
    if tensor is not None:
        set_spec(value, spec_of_tensor(tensor))


def cut_alone(model: ir.Model, node: ir.Node) -> ir.Model:
    """With operands named by position, and as constants if they follow from constants and fixed sizes."""
    alone = cut(model, [node], [value for value in node.outputs if value.name])
    graph = alone.graph
    for index, (value, copy) in enumerate(zip(operands([node]), operands([graph[0]]), strict=True)):
        tensor, copy.const_value = copy.const_value, None  # a value passes its name on to its tensor
        copy.name = operand_name(index)
        copy.const_value = tensor
        if tensor is None and (array := Evaluation(reads_sizes=True).of(value)) is not None:
            graph.inputs.remove(copy)
            _hold(copy, as_tensor(array))
            graph.register_initializer(copy)
    for index, value in enumerate(graph.outputs):
        value.name = f"<result {index}>"
    return alone


def put(builder: Builder, node: ir.Node, patch: ir.Model) -> list[ir.Node]:
    """Put a copy of what was once `cut_alone` in a node's place, and return the new nodes.

    The outputs keep their names, types and notes, and the node's pass to the new node most like it.
    """
    state, body = builder.state, Copier().graph(patch.graph)
    given = {operand_name(index): value for index, value in enumerate(operands([node]))}
    body.inputs[:] = [value for value in sources(body) if value.name in given]
    made, old = list(body), [value for value in node.outputs if value.name]
    declared = {value: state.declared[value] for value in old if value in state.declared}
    with builder.editing() as changes, builder.setting(graph=node.graph):
        if "" not in state.model.opset_imports:
            state.import_domain("", patch.opset_imports[""])
        arguments = [given[value.name or ""] for value in body.inputs]
        new = grafting.graft(builder, changes, body, arguments, f"{node.name}/")
        heirs = [other for other in made if other.op_type == node.op_type]
        results = iter(new)
        Conversion(builder, changes, "", 0, 0).substitute(
            node,
            [next(results) if value.name else value for value in node.outputs],
            heirs[0] if len(heirs) == 1 else new[0].producer(),
        )
        changes.settle()
        for before, after in zip(old, new, strict=True):
            after.type, after.shape, after.doc_string = before.type, before.shape, before.doc_string
            after.metadata_props.update(before.metadata_props)
            if before in declared:
                state.journal.put(state.declared, after, declared[before])
        wiring.remove_unused_constants(state, [v for v in given.values() if constant_of(v) is not None])
    return made
