"""A bounded view of a model's graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from .previews import MAX_TEXT, Comparison, Tensor, clip

if TYPE_CHECKING:
    import onnx

MAX_NODES = 200


@dataclass(kw_only=True)
class Node:
    op_type: str
    name: str = ""
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    captures: list[str] = field(default_factory=list)
    """The outer values that its subgraphs read."""


@dataclass(kw_only=True)
class Graph:
    """The first nodes of a model, in order. `types` describes values by name, as in "float32[2,3]"."""

    nodes: list[Node] = field(default_factory=list)
    node_count: int = 0
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    initializers: list[Tensor] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    opsets: dict[str, int] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    subgraphs: dict[str, Graph] = field(default_factory=dict)
    """Branches and bodies of every depth, by a title such as "then_branch of y = If"."""

    @classmethod
    def of(cls, model: onnx.ModelProto, outputs: Sequence[Comparison] = ()) -> Graph:
        """Preview a model, and its weights as `Tensor.behind` does. External data is never read."""
        main = _graph(model.graph, MAX_NODES, {}, outputs)
        main.opsets = {entry.domain: entry.version for entry in model.opset_import}
        main.metadata = {entry.key: clip(entry.value) for entry in model.metadata_props}
        room = MAX_NODES - len(main.nodes)
        parents = [("", model.graph, main)]
        for within, parent, shown in parents:
            for node in parent.node[: len(shown.nodes)]:
                for name, body in _bodies(node):
                    if room > 0:
                        title = f"{name} of {', '.join(node.output)} = {node.op_type}{within}"
                        inner = main.subgraphs[title] = _graph(body, room, shown.types, outputs)
                        parents.append((f", in {title}", body, inner))
                        room -= max(len(inner.nodes), 1)
        return main


def _graph(graph: onnx.GraphProto, most: int, outer: dict[str, str], outputs: Sequence[Comparison]) -> Graph:
    nodes = [_node(node) for node in graph.node[:most]]
    used = {name for node in nodes for name in (*node.inputs, *node.captures, *node.outputs)}
    used.update(value.name for value in graph.output)
    initializers = [_initializer(tensor, outputs) for tensor in graph.initializer if tensor.name in used]
    types = {name: text for name, text in outer.items() if name in used}
    types |= {t.name: f"{t.dtype}[{','.join(map(str, t.shape or ()))}]" for t in initializers}
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.name in used:
            types[value.name] = _type_text(value.type)
    return Graph(
        nodes=nodes,
        node_count=len(graph.node),
        inputs=[value.name for value in graph.input if value.name in used],
        outputs=[value.name for value in graph.output],
        initializers=initializers,
        types=types,
    )


def _bodies(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        yield from ((f"{attribute.name}[{index}]", body) for index, body in enumerate(attribute.graphs))


def _captures(node: onnx.NodeProto) -> list[str]:
    names = []
    for _, body in _bodies(node):
        own = {"", *(value.name for value in body.input), *(tensor.name for tensor in body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        read = [name for inner in body.node for name in (*inner.input, *_captures(inner))]
        names += [name for name in (*read, *(value.name for value in body.output)) if name not in own]
    return list(dict.fromkeys(names))


def _node(node: onnx.NodeProto) -> Node:
    return Node(
        op_type=f"{node.domain}.{node.op_type}" if node.domain else node.op_type,
        name=node.name,
        inputs=list(node.input),
        outputs=list(node.output),
        attributes={attribute.name: _attribute_text(attribute) for attribute in node.attribute},
        captures=_captures(node),
    )


def _attribute_text(attribute: onnx.AttributeProto) -> str:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        return clip(f"graph of {', '.join(node.op_type for node in value.node) or 'no nodes'}")
    if isinstance(value, onnx.TensorProto):
        tensor = _initializer(value)
        return clip(f"{tensor.dtype}{tensor.shape} {' '.join(tensor.values.values())}")
    if isinstance(value, list):
        return clip(f"[{', '.join(map(_scalar_text, value[:MAX_TEXT]))}]")
    return clip(_scalar_text(value))


def _scalar_text(value: object) -> str:
    if isinstance(value, bytes):
        return repr(value.decode(errors="replace"))
    return str(np.float32(value) if isinstance(value, float) else value)


def _initializer(tensor: onnx.TensorProto, outputs: Sequence[Comparison] = ()) -> Tensor:
    import onnx

    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return Tensor(name=tensor.name, dtype=_dtype_name(tensor.data_type), shape=list(tensor.dims))
    return Tensor.behind(tensor.name, onnx.numpy_helper.to_array(tensor), outputs)


def _dtype_name(element_type: int) -> str:
    import onnx

    if element_type == onnx.TensorProto.UNDEFINED:
        return "?"
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    return "string" if dtype.kind == "O" else dtype.name


def _type_text(declared: onnx.TypeProto) -> str:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({_type_text(getattr(declared, kind).elem_type)})"
    if kind != "tensor_type":
        return (kind or "").removesuffix("_type")
    tensor = declared.tensor_type
    dims = (str(d.dim_value) if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim)
    return _dtype_name(tensor.elem_type) + (f"[{','.join(dims)}]" if tensor.HasField("shape") else "")
