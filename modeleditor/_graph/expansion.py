"""Limits on what a small file may stand for. Each is checked by counting, before anything is made."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.graphs import held_tensors, is_used, model_nodes, subgraphs, walk
from modeleditor._graph.storage import MAX_DENSE_BYTES, SparseTensor

MAX_EXPANDED_NESTING = 64
_NODES, _NODES_PER_STORED_NODE = 100_000, 100
_DENSE_BYTES, _DENSE_BYTES_PER_STORED_BYTE = 2**28, 4096


class _Extent(NamedTuple):
    """What some nodes become. A function's body also holds `copies` of the graphs that its caller passes."""

    nodes: int = 0
    copies: int = 0
    nesting: int = 0


def _together(parts: Iterable[_Extent]) -> _Extent:
    nodes, copies, nestings = zip(_Extent(), *parts, strict=True)
    # The cap keeps the numbers short, and is far over every limit.
    return _Extent(min(sum(nodes), 10**18), min(sum(copies), 10**18), max(nestings))


def _weight(node: ir.Node) -> int:
    """A node counts as several if its copies are as costly."""
    text = len(node.name or "") + sum(len(value.name or "") for value in node.outputs)
    return 1 + (len(node.inputs) + len(node.outputs)) // 16 + text // 1024


def _graph_extents(
    attributes: Iterable[ir.Attr], known: dict[ir.OperatorIdentifier, _Extent]
) -> Iterator[_Extent]:
    for attribute in attributes:
        if attribute.type is ir.AttributeType.GRAPH:
            yield _Extent(copies=1) if attribute.value is None else _extent(attribute.value, known)


def _called(body: _Extent, arguments: _Extent) -> _Extent:
    return _Extent(
        body.nodes + body.copies * arguments.nodes,
        body.copies * arguments.copies,
        body.nesting + arguments.nesting,
    )


def _extent(graph: ir.Graph, known: dict[ir.OperatorIdentifier, _Extent]) -> _Extent:
    parts = [_Extent(len(graph.inputs) // 4 + len(graph.outputs) // 4 + len(graph.initializers))]
    for node in graph:
        bodies = list(_graph_extents(node.attributes.values(), known))
        inner = _together(bodies)
        parts.append(_Extent(_weight(node) + inner.nodes, inner.copies, inner.nesting + bool(bodies)))
        if (function := known.get(node.op_identifier())) is not None:
            parts.append(_called(function, inner))
    return _together(parts)


def require_expandable(model: ir.Model) -> None:
    """Refuse functions that call themselves, or whose calls multiply or nest beyond the limits."""
    functions = model.functions
    if not functions:
        return
    calls = {
        key: [node.op_identifier() for graph in (f.graph, *subgraphs(f)) for node in walk(graph)]
        for key, f in functions.items()
    }
    known: dict[ir.OperatorIdentifier, _Extent] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            if key in functions:
                body = _extent(functions[key].graph, known)
                defaults = _together(_extent(graph, known) for graph in subgraphs(functions[key]))
                known[key] = _called(body, defaults)._replace(copies=body.copies)
    except graphlib.CycleError as error:
        cycle = " -> ".join(name for _, name, _ in reversed(error.args[1]))
        raise ModelError(f"Functions call themselves, in the cycle {cycle}") from None
    total = _extent(model.graph, known)
    limit = _NODES + _NODES_PER_STORED_NODE * sum(1 for _ in model_nodes(model))
    if total.nodes > limit:
        name = max(known, key=known.__getitem__)[1]
        raise ModelError(
            f"The functions, of which {name!r} is the largest, expand to {total.nodes:,} nodes or more; "
            f"the limit for a model of this size is {limit:,}"
        )
    if total.nesting > MAX_EXPANDED_NESTING:
        raise ModelError(
            f"The functions expand to subgraphs nested {total.nesting} deep; "
            f"the limit is {MAX_EXPANDED_NESTING}"
        )


def tensors_in_use(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """The initializers that something reads, and the tensors in attributes."""
    return (
        tensor for value, tensor in held_tensors(model) if not value or value.producer() or is_used(value)
    )


def require_densifiable(tensors: Iterable[object]) -> None:
    """Refuse sparse tensors that are, together, too large when dense. Other items are passed over."""
    sparse = {id(tensor): tensor for tensor in tensors if isinstance(tensor, SparseTensor)}.values()
    total = sum(map(_dense_bytes, sparse))
    stored = sum(tensor.values.nbytes + tensor.indices.nbytes for tensor in sparse)
    limit = min(_DENSE_BYTES + _DENSE_BYTES_PER_STORED_BYTE * stored, MAX_DENSE_BYTES)
    if total > limit:
        largest = max(sparse, key=_dense_bytes)
        raise ModelError(
            f"The sparse tensors, of which {largest.name!r} of shape {list(largest.shape)} is the largest, "
            f"take {total:,} bytes when made dense; the limit for {stored:,} stored bytes is {limit:,}"
        )


def _dense_bytes(tensor: SparseTensor) -> int:
    return tensor.size * tensor.values.numpy().itemsize
