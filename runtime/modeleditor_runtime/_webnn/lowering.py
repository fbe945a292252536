"""From ONNX nodes to operands. A node is claimed by lowering it on trial."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from .._errors import InvalidArgument, Unsupported
from ..providers import Node, Partition, ValueType, evaluate
from .graph import Declined, Graph, Operand, Support, storage_refusal, type_name
from .ops import OPERATORS, value

# For sizes that are not known yet: one that always broadcasts, and ones that windows fit.
_SAMPLE_SIZES = (1, 8, 64)
_SAMPLE_RANKS = (2, 3, 4, 1)


def lower_partition(graph: Graph, partition: Partition) -> list[Operand]:
    values = {name: graph.weight(array) for name, array in partition.constants.items()}
    for node in partition.nodes:
        for name, known in zip(node.inputs, node.input_types, strict=True):
            if name and name not in values:
                values[name] = _input(graph, name, known)
        inputs, checked = [values.get(name) for name in node.inputs], len(graph.checks)
        try:
            values.update(
                (name, x) for name, x in zip(node.outputs, _lower(node, inputs), strict=False) if name
            )
        except Declined as reason:
            raise Unsupported(f"provider 'webnn' declines {node} for these inputs: {reason}") from None
        except (ValueError, IndexError) as error:
            shapes = ", ".join("none" if x is None else f"{x.dtype}{list(x.shape)}" for x in inputs)
            raise InvalidArgument(f"{node} with inputs ({shapes}): {error}") from None
        graph.checks[checked:] = [(flag, f"{node}: {message}") for flag, message in graph.checks[checked:]]
    return [values[name] for name in partition.outputs]


def refusal(support: Support, node: Node, read_by_host: Collection[int]) -> str | None:
    if reason := OPERATORS.decline(node):
        return reason
    on_device = [known for at, known in enumerate(node.input_types) if at not in read_by_host]
    for known in filter(None, (*on_device, *node.output_types)):
        if known.kind != "tensor" or known.dtype is None:
            return f"WebNN has only tensors of known types, and this is a value of kind {known.kind}"
        if reason := storage_refusal(support.limits, known.dtype, known.shape):
            return reason
    for inputs in _samples(Graph(support), node, read_by_host):
        try:
            _lower(node, inputs)
        except Declined as reason:
            return str(reason)
        except (ValueError, IndexError, InvalidArgument):
            continue  # Either the sample does not fit, or the run will say what is wrong.
        return None
    dtype = next(known.dtype for known in (*on_device, *node.output_types) if known and known.dtype)
    if type_name(dtype) not in support.limits["expand"]["input"]["dataTypes"]:
        return f"this WebNN context does not compute on {dtype}"
    return None


def _input(graph: Graph, name: str, known: Any) -> Operand:
    return graph.input(name, known.dtype, known.shape)


def _lower(node: Node, inputs: Sequence[Operand | None]) -> Sequence[Operand]:
    given = [x for x in inputs if x is not None]
    if any(not x.size for x in given[:1]) and all(not x.size or x.array is not None for x in given):
        # No element is read, so the result follows from shapes and constants.
        return list(map(given[0].graph.constant, evaluate(node, list(map(value, inputs)))))
    kernel = OPERATORS.find(node)
    assert kernel is not None
    result = kernel.bind(node)(*inputs)
    return [result] if isinstance(result, Operand) else result


def _samples(graph: Graph, node: Node, read_by_host: Collection[int]) -> Iterator[list[Operand | None]]:
    """The node's inputs, with stand-ins for what is not known before a run."""
    kernel = OPERATORS.find(node)
    assert kernel is not None
    unread = [
        at
        for at, name in enumerate(node.inputs)
        if at in read_by_host and name and name not in node.constants
    ]
    if unread and "sample" not in kernel.traits:
        return
    shapes = [known.shape for known in node.input_types if known]
    sizes = dict.fromkeys([*_SAMPLE_SIZES, *(size for shape in shapes for size in shape or () if size)])
    is_open = any(shape is None or None in shape for shape in shapes)

    def stand_in(at: int, name: str, known: Any) -> Operand | None:
        if name in node.constants:
            return graph.constant(node.constants[name])
        if at in unread:
            return graph.constant(np.full(known.shape, kernel.traits["sample"], known.dtype))
        return known and _input(graph, name, known)

    for rank in _SAMPLE_RANKS if None in shapes else (0,):
        for size in sizes if is_open else (0,):
            types = [known and _filled(known, rank, size) for known in node.input_types]
            yield list(map(stand_in, range(len(types)), node.inputs, types))


def _filled(known: ValueType, rank: int, size: int) -> Any:
    shape = (None,) * rank if known.shape is None else known.shape
    return dataclasses.replace(known, shape=tuple(size if given is None else given for given in shape))
