"""One model with symbolic dimensions, from two that differ only in their shapes."""

from __future__ import annotations

from collections.abc import Iterator

import onnx


def make_symbolic(model: onnx.ModelProto, other: onnx.ModelProto) -> bool:
    """Name the dimensions of `model` that differ in `other`, if nothing else differs. Changes `other`."""
    ours, theirs = list(_dimensions(model.graph)), list(_dimensions(other.graph))
    if len(ours) != len(theirs):
        return False
    changes = [
        # A size that is unknown in either is that of a sequence's unequal items, which no name stands for.
        (dimension, counterpart.dim_value, is_input and all(map(_is_fixed, (dimension, counterpart))))
        for (dimension, is_input), (counterpart, _) in zip(ours, theirs, strict=True)
        if dimension != counterpart
    ]
    for (dimension, _), (counterpart, _) in zip(ours, theirs, strict=True):
        counterpart.CopyFrom(dimension)
    if not any(is_input for _, _, is_input in changes) or model.graph != other.graph:
        return False
    names: dict[tuple[int, int], str] = {}
    for dimension, other_size, is_input in changes:
        sizes = (dimension.dim_value, other_size)
        if is_input:
            names.setdefault(sizes, f"d{len(names)}")
        dimension.Clear()
        if sizes in names:
            dimension.dim_param = names[sizes]
    return True


def _is_fixed(dimension: onnx.TensorShapeProto.Dimension) -> bool:
    return dimension.HasField("dim_value")


def _dimensions(
    graph: onnx.GraphProto, *, main: bool = True
) -> Iterator[tuple[onnx.TensorShapeProto.Dimension, bool]]:
    """Every declared dimension, and whether it belongs to an input of the main graph (those come first)."""
    for values, is_input in ((graph.input, main), (graph.output, False), (graph.value_info, False)):
        for value in values:
            declared = value.type
            while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
                declared = getattr(declared, kind).elem_type
            for dimension in declared.tensor_type.shape.dim:
                yield dimension, is_input
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from _dimensions(attribute.g, main=False)
