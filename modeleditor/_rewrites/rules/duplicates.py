"""Computes once what several nodes compute alike, and stores equal weights once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable

import onnx_ir as ir

from modeleditor._graph.graphs import walk
from modeleditor._graph.storage import PackedTensor, stored_bytes, stored_chunks
from modeleditor._rewrites.rewriter import OPSET, Rewriter, remove_if_unused
from modeleditor._rewrites.values import is_random

COMPARED_ELEMENTS = 16
_SAMPLES = 8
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
            or None in (settings := frozenset(map(_setting, attributes)))
        ):
            continue
        key = (
            node.op_type,
            node.meta.get(OPSET) or rewriter.opsets.get(""),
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


def _setting(attribute: ir.Attr) -> Hashable:
    if attribute.type is ir.AttributeType.TENSOR and (contents := _contents(attribute.value)):
        return attribute.name, contents
    # By their text, as 0.0 and -0.0 compare equal.
    return (attribute.name, repr(attribute.value)) if attribute.type in _PLAIN else None


def _identity(value: ir.Value | None) -> Hashable:
    """Exporters write each small constant afresh for each use."""
    return value and (_contents(value.const_value) or value)


def _contents(tensor: ir.TensorProtocol | None) -> Hashable:
    if tensor is None or tensor.size > COMPARED_ELEMENTS or tensor.dtype == ir.DataType.STRING:
        return None
    array = tensor.numpy()
    return array.dtype, array.shape, array.tobytes()


class WeightMerger:
    """Constants of one type, shape and content. Only those that agree in a few samples are read whole."""

    def __init__(self) -> None:
        self._digests: dict[ir.Value, bytes] = {}

    def merge(self, root: ir.Graph, *, least: int) -> int:
        """Those of `least` elements or more."""
        read = dict.fromkeys(value for node in walk(root) for value in node.inputs if value is not None)
        groups = [
            [
                value
                for value in read
                if (tensor := value.const_value) is not None
                and tensor.size >= least
                and tensor.dtype != ir.DataType.STRING
                and not value.is_graph_output()
            ]
        ]
        for key in (lambda value: (value.dtype, value.shape.dims), _sample, self._digest):
            groups = [part for group in groups for part in _alike(group, key)]
        for first, *others in groups:
            for value in others:
                value.replace_all_uses_with(first)
        return sum(len(group) - 1 for group in groups)

    def _digest(self, value: ir.Value) -> bytes:
        if value not in self._digests:
            digest = hashlib.sha256()
            for chunk in stored_chunks(value.const_value):  # type: ignore[arg-type]
                digest.update(chunk.data)
            self._digests[value] = digest.digest()
        return self._digests[value]


def _alike(values: Iterable[ir.Value], key: Callable[[ir.Value], Hashable]) -> list[list[ir.Value]]:
    groups: dict[Hashable, list[ir.Value]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return [group for group in groups.values() if len(group) > 1]


def _sample(value: ir.Value) -> bytes:
    tensor = value.const_value
    assert tensor is not None
    if tensor.dtype.bitwidth < 8:
        array = stored_bytes(tensor)
    else:
        array = (
            tensor.packed.view(tensor.dtype.numpy()) if isinstance(tensor, PackedTensor) else tensor.numpy()
        )
    return array.flat[:: array.size // _SAMPLES + 1].tobytes()
