"""Bounded views of tensors and graphs. Elements are text, so that NaN and 64-bit integers survive JSON."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from msgspec import Meta

if TYPE_CHECKING:
    import onnx

MAX_ELEMENTS = 96
MAX_NODES = 200
MAX_TEXT = 400

Shape = list[Annotated[int, Meta(ge=0, le=2**63 - 1)]]


def _clip(text: str) -> str:
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "…"


def _texts(elements: Iterable[Any]) -> list[str]:
    return [_clip(repr(str(e)) if isinstance(e, str) else str(e)) for e in elements]


def _is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


@dataclass(kw_only=True)
class Tensor:
    """A value's type and some of its elements, by flat index. A sequence, map or optional has no shape."""

    name: str
    dtype: str
    shape: Shape | None = None
    values: dict[Annotated[int, Meta(ge=0)], str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.values) if self.shape is None else math.prod(self.shape)

    @classmethod
    def of(cls, name: str, value: Any, indices: list[int] | None = None) -> Tensor:
        """Preview an array, a list of them, a dict or None: the elements at `indices`, else the first."""
        if value is None:
            return cls(name=name, dtype="empty optional")
        if isinstance(value, list | tuple):
            items = (
                v.tolist() if _is_tensor(v) and v.size <= MAX_ELEMENTS else v for v in value[:MAX_ELEMENTS]
            )
            return cls(name=name, dtype=f"sequence of {len(value)}", values=dict(enumerate(_texts(items))))
        if not _is_tensor(value):
            kind = "map" if isinstance(value, dict) else type(value).__name__
            return cls(name=name, dtype=kind, values={0: _clip(str(value))})
        array = np.asarray(value)
        if indices is None:
            indices = list(range(min(array.size, MAX_ELEMENTS)))
        return cls(
            name=name,
            dtype="string" if array.dtype.kind in "OUST" else array.dtype.name,
            shape=list(array.shape),
            values=dict(zip(indices, _texts(array.flat[index] for index in indices), strict=True)),
        )


@dataclass(kw_only=True)
class Comparison:
    """One output, expected against actual. `bounds`, `errors` and `offending` go by flat index."""

    expected: Tensor
    actual: Tensor | None = None
    bounds: dict[int, str] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    offending: list[int] = field(default_factory=list)
    offending_count: int = 0
    error: float | None = None
    """For a checked model's float output, the largest as a share of its range."""

    @classmethod
    def of(
        cls,
        name: str,
        expected: Any,
        actual: Any = None,
        bounds: Any = None,
        offending: Any = None,
        exact: Any = None,
    ) -> Comparison:
        """Preview an output. `actual` is None if there was none; `bounds` and `offending` are per element.

        Errors are measured from `exact`, the expected floats before they were rounded, if that is given.
        A large tensor is shown by its first offending elements and their neighbours.
        """
        if not (_is_tensor(expected) and _is_tensor(actual) and expected.shape == actual.shape):
            return cls(
                expected=Tensor.of(name, expected), actual=None if actual is None else Tensor.of(name, actual)
            )
        expected, actual = np.asarray(expected), np.asarray(actual)
        wrong = np.flatnonzero(np.broadcast_to(False if offending is None else offending, expected.shape))
        indices = _indices_to_show(wrong[:MAX_ELEMENTS].tolist(), expected.size)
        comparison = cls(
            expected=Tensor.of(name, expected, indices),
            actual=Tensor.of(name, actual, indices),
            offending=np.intersect1d(wrong[:MAX_ELEMENTS], indices).astype(np.int64).tolist(),
            offending_count=wrong.size,
        )
        if bounds is not None and "float" in expected.dtype.name and "float" in actual.dtype.name:
            bounds = np.broadcast_to(bounds, expected.shape)
            for index in indices:
                rounded, got = float(expected.flat[index]), float(actual.flat[index])
                is_exact = _is_tensor(exact) and (math.isfinite(rounded) or index in comparison.offending)
                want = float(exact.flat[index]) if is_exact else rounded
                if want != rounded and math.isfinite(want):
                    comparison.expected.values[index] = f"{want:.{2 * expected.itemsize + 3}g}"
                same = want == got or (math.isnan(want) and math.isnan(got))
                error = 0 if same else math.inf if math.isnan(got - want) else abs(got - want)
                comparison.errors[index], comparison.bounds[index] = _told_apart(
                    error, float(bounds.flat[index])
                )
        return comparison


def _told_apart(first: float, second: float) -> tuple[str, str]:
    """With three digits, or as many more as show which is larger."""
    texts = ((f"{first:.{digits}g}", f"{second:.{digits}g}") for digits in range(3, 18))
    return next(pair for pair in texts if pair[0] != pair[1] or first == second)


def _indices_to_show(offending: list[int], size: int) -> list[int]:
    if size <= MAX_ELEMENTS or not offending:
        return list(range(min(size, MAX_ELEMENTS)))
    around = {index + step for index in offending for step in (-1, 0, 1) if 0 <= index + step < size}
    return sorted(around)[:MAX_ELEMENTS]


@dataclass(kw_only=True)
class Node:
    op_type: str
    name: str = ""
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)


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

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Graph:
        """Preview a model. External data is never read."""
        graph = model.graph
        nodes = [_node(node) for node in graph.node[:MAX_NODES]]
        used = {name for node in nodes for name in (*node.inputs, *node.outputs)}
        used.update(value.name for value in graph.output)
        initializers = [_initializer(tensor) for tensor in graph.initializer if tensor.name in used]
        types = {t.name: f"{t.dtype}[{','.join(map(str, t.shape or ()))}]" for t in initializers}
        for value in (*graph.input, *graph.value_info, *graph.output):
            if value.name in used:
                types[value.name] = _type_text(value.type)
        return cls(
            nodes=nodes,
            node_count=len(graph.node),
            inputs=[value.name for value in graph.input if value.name in used],
            outputs=[value.name for value in graph.output],
            initializers=initializers,
            types=types,
            opsets={entry.domain: entry.version for entry in model.opset_import},
            metadata={entry.key: _clip(entry.value) for entry in model.metadata_props},
        )


def _node(node: onnx.NodeProto) -> Node:
    return Node(
        op_type=f"{node.domain}.{node.op_type}" if node.domain else node.op_type,
        name=node.name,
        inputs=list(node.input),
        outputs=list(node.output),
        attributes={attribute.name: _attribute_text(attribute) for attribute in node.attribute},
    )


def _attribute_text(attribute: onnx.AttributeProto) -> str:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        return _clip(f"graph of {', '.join(node.op_type for node in value.node) or 'no nodes'}")
    if isinstance(value, onnx.TensorProto):
        tensor = _initializer(value)
        return _clip(f"{tensor.dtype}{tensor.shape} {' '.join(tensor.values.values())}")
    if isinstance(value, list):
        return _clip(f"[{', '.join(map(_scalar_text, value[:MAX_TEXT]))}]")
    return _clip(_scalar_text(value))


def _scalar_text(value: object) -> str:
    if isinstance(value, bytes):
        return repr(value.decode(errors="replace"))
    return str(np.float32(value) if isinstance(value, float) else value)


def _initializer(tensor: onnx.TensorProto) -> Tensor:
    import onnx

    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return Tensor(name=tensor.name, dtype=_dtype_name(tensor.data_type), shape=list(tensor.dims))
    return Tensor.of(tensor.name, onnx.numpy_helper.to_array(tensor))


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
