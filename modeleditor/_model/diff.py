"""What differs between two models, one line for each difference."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._graph.graphs import header_of, operator_name, sources
from modeleditor._graph.specs import spec_of, spec_of_tensor
from modeleditor._graph.storage import SparseTensor
from modeleditor._model.model import Model

_BLOCK = 2**20


def diff(first: Model, second: Model) -> list[str]:
    """Lines that start with - (only in `first`), + (only in `second`) or ~ (changed). Equal models give none.

    Nodes pair up by name, by their outputs' names, or by their inputs. Weights compare bit for bit.
    """
    a, b = first._state.arrange(), second._state.arrange()
    headers = [{key: field or None for key, field in header_of(model).items()} for model in (a, b)]
    opsets = [{domain or "ai.onnx": v for domain, v in model.opset_imports.items()} for model in (a, b)]
    lines = [
        *_entries("model", headers[0], headers[1]),
        *_entries("opset", opsets[0], opsets[1]),
        *_entries("metadata", a.metadata_props, b.metadata_props),
        *_GraphDiff("", {}).lines(a.graph, b.graph),
    ]
    functions = [{".".join(filter(None, key)): f for key, f in model.functions.items()} for model in (a, b)]
    lines += _entries(
        "function", functions[0], functions[1], show=lambda f: f"{len(f)} nodes", compare=lambda *_: None
    )
    for name in functions[0]:
        if name in functions[1]:
            old, new = functions[0][name], functions[1][name]
            lines += _entries(
                f"function {name} attribute", old.attributes, new.attributes, _show, _attribute_change
            )
            lines += _GraphDiff(f"function {name}: ", {}).lines(old.graph, new.graph)
    return lines


def _entries(
    what: str,
    old: Mapping[Any, Any],
    new: Mapping[Any, Any],
    show: Callable[[Any], str] = repr,
    compare: Callable[[Any, Any], str | None] | None = None,
) -> Iterator[str]:
    for key in dict.fromkeys([*old, *new]):
        if key not in new:
            yield f"- {what} {key}: {show(old[key])}"
        elif key not in old:
            yield f"+ {what} {key}: {show(new[key])}"
        elif compare is None and show(old[key]) != show(new[key]):
            yield f"~ {what} {key}: {show(old[key])} -> {show(new[key])}"
        elif compare is not None and (change := compare(old[key], new[key])):
            yield f"~ {what} {key}: {change}"


def _tensor_change(old: ir.TensorProtocol, new: ir.TensorProtocol) -> str | None:
    if spec_of_tensor(old) != spec_of_tensor(new):
        return f"{spec_of_tensor(old)} -> {spec_of_tensor(new)}"
    if old is new or (
        isinstance(old, SparseTensor)
        and isinstance(new, SparseTensor)
        and not (_tensor_change(old.indices, new.indices) or _tensor_change(old.values, new.values))
    ):
        return None
    first, second = (
        array.reshape(-1) if array.flags.c_contiguous else array.flat for array in (old.numpy(), new.numpy())
    )
    count, largest = 0, 0.0
    for start in range(0, old.size, _BLOCK):
        x, y = first[start : start + _BLOCK], second[start : start + _BLOCK]
        if x.dtype == object:
            count += int((x != y).sum())
        elif not np.array_equal(x.view(np.uint8), y.view(np.uint8)):
            unequal = (x.view(np.uint8) != y.view(np.uint8)).reshape(len(x), -1).any(axis=1)
            wide = np.complex128 if x.dtype.kind == "c" else np.float64
            with np.errstate(all="ignore"):
                largest = np.maximum(largest, np.abs(x[unequal].astype(wide) - y[unequal].astype(wide)).max())
            count += int(unequal.sum())
    amount = f", by at most {largest:.3g}" if largest else ""
    return f"{count} of {old.size} elements differ{amount}" if count else None


def _show(attribute: ir.Attr) -> str:
    text = f"@{attribute.ref_attr_name}" if attribute.ref_attr_name else _content(attribute.value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _content(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_content, value))}]"
    if isinstance(value, float):
        return str(np.float32(value))
    if isinstance(value, ir.Graph):
        return "a subgraph"
    if isinstance(value, ir.TypeAndShape):
        return str(spec_of(value))
    return str(spec_of_tensor(value)) if hasattr(value, "numpy") else repr(value)


def _parts(attribute: ir.Attr) -> tuple[Any, ...]:
    return attribute.value if isinstance(attribute.value, tuple) else (attribute.value,)


def _attribute_change(old: ir.Attr, new: ir.Attr) -> str | None:
    if old.ref_attr_name != new.ref_attr_name or _content(old.value) != _content(new.value):
        return f"{_show(old)} -> {_show(new)}"
    tensors = [(x, y) for x, y in zip(_parts(old), _parts(new), strict=True) if hasattr(x, "numpy")]
    return next(filter(None, (_tensor_change(*pair) for pair in tensors)), None)


def _names(values: Any) -> str:
    return ", ".join("None" if value is None else value.name for value in values)


def _label(node: ir.Node) -> str:
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def _line(node: ir.Node) -> str:
    return f"{_names(node.outputs)} = {operator_name(node)}({_names(node.inputs)})"


class _GraphDiff:
    def __init__(self, where: str, partners: dict[Any, ir.Value]) -> None:
        self._where = where
        self._partners = partners  # a value of the first model -> the same value in the second

    def lines(self, a: ir.Graph, b: ir.Graph) -> Iterator[str]:
        where = self._where
        for role, old, new in (("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs)):
            tables = [{value.name: str(spec_of(value)) for value in values} for values in (old, new)]
            yield from _entries(where + role, tables[0], tables[1], str)
            if [name for name in tables[0] if name in tables[1]] != [
                name for name in tables[1] if name in tables[0]
            ]:
                yield f"~ {where}{role} order: {_names(old)} -> {_names(new)}"
        weights = [dict(graph.initializers.tensor_items()) for graph in (a, b)]
        yield from _entries(f"{where}weight", weights[0], weights[1], _content, _tensor_change)
        yield from _entries(f"{where}graph metadata", a.metadata_props, b.metadata_props)
        named = {value.name: value for value in sources(b)}
        self._partners.update({value: named[value.name] for value in sources(a) if value.name in named})
        pairs = self._pair_nodes(a, b)
        for node in a:
            if node in pairs:
                yield from self._node_lines(node, pairs[node])
            else:
                yield f"- {where}node {_label(node)}: {_line(node)}"
        paired = set(pairs.values())
        yield from (f"+ {where}node {_label(node)}: {_line(node)}" for node in b if node not in paired)

    def _pair_nodes(self, a: ir.Graph, b: ir.Graph) -> dict[ir.Node, ir.Node]:
        pairs: dict[ir.Node, ir.Node] = {}

        def pair_by(key: Callable[[ir.Node], Any]) -> None:
            taken = set(pairs.values())
            waiting: defaultdict[Any, deque[ir.Node]] = defaultdict(deque)
            for node in b:
                if node not in taken:
                    waiting[node.op_identifier(), key(node)].append(node)
            for node in a:
                if (
                    node not in pairs
                    and key(node)
                    and (queue := waiting.get((node.op_identifier(), key(node))))
                ):
                    pairs[node] = queue.popleft()
                    self._partners.update(zip(node.outputs, pairs[node].outputs, strict=False))

        pair_by(lambda node: node.name)
        pair_by(lambda node: _names(node.outputs))
        pair_by(lambda node: (*(self._partners.get(value, value) for value in node.inputs), None))
        return pairs

    def _node_lines(self, old: ir.Node, new: ir.Node) -> Iterator[str]:
        what = f"{self._where}node {_label(old)}"
        if (old.name or "") != (new.name or ""):
            yield f"~ {what} name: {old.name!r} -> {new.name!r}"
        if [self._partners.get(value, value) for value in old.inputs] != list(new.inputs):
            # Equal names of unpaired values are no news: their producers are listed as removed and added.
            rewired = any(
                x in self._partners and self._partners[x] is not y
                for x, y in zip(old.inputs, new.inputs, strict=False)
            )
            if rewired or _names(old.inputs) != _names(new.inputs):
                yield f"~ {what} inputs: {_names(old.inputs)} -> {_names(new.inputs)}"
        if _names(old.outputs) != _names(new.outputs):
            yield f"~ {what} outputs: {_names(old.outputs)} -> {_names(new.outputs)}"
        yield from _entries(f"{what} attribute", old.attributes, new.attributes, _show, _attribute_change)
        yield from _entries(f"{what} metadata", old.metadata_props, new.metadata_props)
        for name, attribute in old.attributes.items():
            if name in new.attributes:
                for x, y in zip(_parts(attribute), _parts(new.attributes[name]), strict=False):
                    if isinstance(x, ir.Graph) and isinstance(y, ir.Graph):
                        yield from _GraphDiff(f"{self._where}{_label(old)}.{name}: ", self._partners).lines(
                            x, y
                        )
