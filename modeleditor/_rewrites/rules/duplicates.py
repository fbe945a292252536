"""Computes once what several nodes compute alike."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from modeleditor._rewrites.rewriter import Rewriter, remove_if_unused
from modeleditor._rewrites.values import constant_array, is_random

_COMPARED_ELEMENTS = 16
_PLAIN = frozenset(ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS"))


def merge_duplicates(rewriter: Rewriter, graph: ir.Graph) -> int:
    """Standard nodes with equal attributes and inputs, unless they are random or give a graph output."""
    merged = 0
    seen: dict[Hashable, ir.Node] = {}
    for node in graph:
        attributes = node.attributes.values()
        if (
            node.domain
            or is_random(node)
            or not rewriter.may_change(node)
            or any(a.type not in _PLAIN for a in attributes)
        ):
            continue
        # By their text, as 0.0 and -0.0 compare equal.
        settings = frozenset((attribute.name, repr(attribute.value)) for attribute in attributes)
        key = (
            node.op_type,
            settings,
            tuple(map(_identity, node.inputs)),
            tuple(bool(v.name) for v in node.outputs),
        )
        first = seen.setdefault(key, node)
        if first is not node and not any(value.is_graph_output() for value in node.outputs):
            for old, new in zip(node.outputs, first.outputs, strict=True):
                rewriter.redirect(old, new)
            remove_if_unused(node)
            merged += 1
    return merged


def _identity(value: ir.Value | None) -> Hashable:
    """Exporters write each small constant afresh for each use."""
    if value is None or value.const_value is None or value.const_value.size > _COMPARED_ELEMENTS:
        return value
    array = constant_array(value)
    return value if array is None or array.dtype.hasobject else (array.dtype, array.shape, array.tobytes())
