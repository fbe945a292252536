"""Values, nodes and subgraphs as users hold them. They are views: all changes go through the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, TypeVar

import numpy as np
import onnx_ir as ir

from modeleditor._building import arithmetic, indexing
from modeleditor._building.read_only import ListView, MappingView, NodeInputs, NodeOutputs, ReadOnlyError
from modeleditor._building.state import Journal, require_text
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import subgraphs
from modeleditor._graph.specs import Dims, spec_of
from modeleditor._graph.types import Type, from_spec
from modeleditor._inference.constants import constant_of
from modeleditor._terminal import printable

if TYPE_CHECKING:
    from modeleditor._building.building import Builder

_Ir = TypeVar("_Ir", ir.Value, ir.Node, ir.Graph)


class Metadata(MutableMapping[str, str]):
    """Text properties that are saved with the model. Changes take part in transactions."""

    def __init__(self, journal: Journal, entries: dict[str, str]) -> None:
        self._journal = journal
        self._entries = entries

    def __getitem__(self, key: str) -> str:
        return self._entries[key]

    def __setitem__(self, key: str, text: str) -> None:
        self._journal.put(self._entries, require_text(key), require_text(text))

    def __delitem__(self, key: str) -> None:
        self._journal.delete_in_order(self._entries, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)


class _Handle(Generic[_Ir]):
    __slots__ = ("_builder", "_ir")
    _builder: Builder
    _ir: _Ir
    _CHANGED_BY: ClassVar[dict[str, str]]

    def __init__(self, builder: Builder, item: _Ir) -> None:
        object.__setattr__(self, "_builder", builder)
        object.__setattr__(self, "_ir", item)

    if not TYPE_CHECKING:  # a type checker would then accept any assignment

        def __setattr__(self, name: str, content: object) -> None:
            if not name.startswith("_"):
                calls = {"metadata": "metadata[key] = text", **self._CHANGED_BY}
                call = calls.get(name, "the model's methods, through which every change goes")
                raise ReadOnlyError(f"{name!r} of {self.name!r} cannot be assigned; use {call}")
            object.__setattr__(self, name, content)

    @property
    def name(self) -> str:
        return self._ir.name or ""

    @property
    def metadata(self) -> MutableMapping[str, str]:
        return Metadata(self._builder.state.journal, self._ir.metadata_props)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Handle) and self._ir is other._ir

    def __hash__(self) -> int:
        return id(self._ir)


def _binary(op_type: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        left, right = (other, self) if reflected else (self, other)
        return arithmetic.binary(self._builder, op_type, left, right)

    return method


class Value(_Handle[ir.Value]):
    """An input, a weight or a node's output. Arithmetic and indexing add nodes; `==` compares identity."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `array + value` comes to __radd__
    _CHANGED_BY: ClassVar = {
        "name": "model.rename(value, name)",
        "shape": "model.retype_input(value, shape=), fix_dimension() or free_dimension() on an input, "
        "from which the others follow, or model.output(value, shape=) to declare an output's",
        **dict.fromkeys(
            ("dtype", "type"), "model.retype_input(), model.retype_output(), or value.astype() for a Cast"
        ),
        **dict.fromkeys(("values", "const_value", "data", "numpy"), "model.set_initializer(value, array)"),
        **dict.fromkeys(("producer", "is_constant"), "model.replace(value, new)"),
        "consumers": "model.rewire(node, input, value)",
    }

    @property
    def type(self) -> Type | None:
        """The whole type, or None where nothing describes the operator that makes the value."""
        return from_spec(spec_of(self._ir))

    @property
    def dtype(self) -> np.dtype | None:
        """The element type; for a sequence or optional, that of the tensors inside."""
        dtype = self._ir.dtype
        return dtype.numpy() if dtype else None

    @property
    def shape(self) -> Dims | None:
        """Sizes, names and None for unknown sizes; None if even the rank is unknown."""
        return spec_of(self._ir).dims

    @property
    def producer(self) -> Node | None:
        node = self._ir.producer()
        return None if node is None else Node(self._builder, node)

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read this value, in subgraphs too."""
        nodes = sorted(self._ir.consumers(), key=self._builder.state.order_key)
        return [Node(self._builder, node) for node in nodes]

    @property
    def is_constant(self) -> bool:
        return constant_of(self._ir) is not None

    def numpy(self) -> np.ndarray:
        """The elements of an initializer or a Constant, as a read-only view."""
        tensor = self._ir.const_value if self._ir.const_value is not None else constant_of(self._ir)
        if tensor is None:
            raise ModelError(
                f"{self.name!r} is not a constant: its elements are known only when the model runs"
            )
        return _read_only(tensor)

    def astype(self, dtype: Any) -> Value:
        return self._builder.op("Cast", self, to=dtype)

    def __getitem__(self, key: Any) -> Value:
        return indexing.index(self._builder, self, key)

    def __setitem__(self, key: Any, content: Any) -> NoReturn:
        raise ReadOnlyError(
            f"The elements of {self.name!r} cannot be assigned; use model.set_initializer(value, array) "
            "for a weight, or op.Where or op.ScatterND for a new value"
        )

    def __neg__(self) -> Value:
        return self._builder.op("Neg", self)

    def __abs__(self) -> Value:
        return self._builder.op("Abs", self)

    def __invert__(self) -> Value:
        return self._builder.op("Not" if self._ir.dtype == ir.DataType.BOOL else "BitwiseNot", self)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self.name!r} has no truth value until the model runs; use op.If or op.Where")

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self.name!r} is one value; for more of an operator's outputs, pass outputs=")

    def __repr__(self) -> str:
        return printable(f"Value({self.name!r}: {spec_of(self._ir)})")

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _binary("FloorDiv", reflected=True)
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", reflected=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __and__, __rand__ = _binary("And"), _binary("And", reflected=True)
    __or__, __ror__ = _binary("Or"), _binary("Or", reflected=True)
    __xor__, __rxor__ = _binary("Xor"), _binary("Xor", reflected=True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")


def _read_only(tensor: ir.TensorProtocol) -> np.ndarray:
    view = tensor.numpy().view()
    view.flags.writeable = False
    return view


class Node(_Handle[ir.Node]):
    """One use of an operator."""

    __slots__ = ()
    _CHANGED_BY: ClassVar = {
        "name": "model.rename(node, name)",
        **dict.fromkeys(("op_type", "op", "domain"), "model.replace(node, model.op.Other)"),
        "inputs": "model.rewire(node, input, value)",
        **dict.fromkeys(("outputs", "output"), "model.replace(value, new) or model.rename(value, name)"),
        **dict.fromkeys(("attributes", "attrs"), "model.set_attributes(node, name=content)"),
    }

    @property
    def op_type(self) -> str:
        return self._ir.op_type

    @property
    def domain(self) -> str:
        return self._ir.domain

    @property
    def inputs(self) -> tuple[Any, ...]:
        """Values, with None for an omitted input."""
        return NodeInputs(None if value is None else Value(self._builder, value) for value in self._ir.inputs)

    @property
    def outputs(self) -> tuple[Any, ...]:
        """Values, with None for an omitted output."""
        return NodeOutputs(Value(self._builder, value) if value.name else None for value in self._ir.outputs)

    @property
    def output(self) -> Value:
        """The first output that is not omitted."""
        return next(value for value in self.outputs if value is not None)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """Those that the node sets: numbers, strings, arrays, types, `Subgraph`s, and tuples of these."""
        return MappingView(
            {name: self._show(a.value) for name, a in self._ir.attributes.items()},
            "A node's attributes cannot be changed in place; use model.set_attributes(node, name=content), "
            "where None removes one",
        )

    @property
    def parent(self) -> Node | None:
        """The If, Loop or other node in whose subgraph this one lies."""
        graph = self._ir.graph
        owner = None if graph is None else self._builder.state.owners.get(graph)
        return None if owner is None else Node(self._builder, owner)

    def _show(self, content: Any) -> Any:
        if isinstance(content, int | float | str | bytes):
            return content
        if isinstance(content, tuple):
            return tuple(map(self._show, content))
        if isinstance(content, ir.Graph):
            return Subgraph(self._builder, content)
        return from_spec(spec_of(content)) if isinstance(content, ir.TypeAndShape) else _read_only(content)

    def __repr__(self) -> str:
        inputs = ", ".join("None" if value is None else str(value.name) for value in self._ir.inputs)
        outputs = ", ".join(f"{value.name}: {spec_of(value)}" for value in self._ir.outputs if value.name)
        bodies = "".join(f", <{len(body)} nodes>" for body in subgraphs(self._ir))
        return printable(f"Node({self.name!r}: {self.op_type}({inputs}{bodies}) -> {outputs})")


class Subgraph(_Handle[ir.Graph]):
    """A branch or loop body, found in its node's `attributes`."""

    __slots__ = ()
    _CHANGED_BY: ClassVar = {
        "inputs": "model.replace() on the node that holds the subgraph",
        "outputs": "model.replace(value, new)",
        "nodes": "model.inside(subgraph) with model.op, model.replace() or model.remove()",
    }

    @property
    def inputs(self) -> list[Value]:
        return ListView((Value(self._builder, v) for v in self._ir.inputs), self._CHANGED_BY["inputs"])

    @property
    def outputs(self) -> list[Value]:
        return ListView((Value(self._builder, v) for v in self._ir.outputs), self._CHANGED_BY["outputs"])

    @property
    def nodes(self) -> list[Node]:
        self._builder.state.arrange()
        return ListView((Node(self._builder, node) for node in self._ir), self._CHANGED_BY["nodes"])

    def __repr__(self) -> str:
        return f"Subgraph({self.name!r}: {len(self._ir)} nodes)"
