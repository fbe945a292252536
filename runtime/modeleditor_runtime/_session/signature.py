"""A model's inputs, outputs and metadata, and the checks that feeds must pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import entries_of, kind_of, type_string, user_dimension

from .._errors import InvalidArgument
from .._graph.lowering import value_type
from .._interface.node import ValueType
from .._interface.provider import DeviceTensor
from .._operators.operands import Sizes
from .values.ort_value import OrtValue
from .values.sparse import SparseTensor

_REMEMBERED_SHAPES = 16


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str] = field(default_factory=dict)

    @classmethod
    def _of(cls, model: ir.Model) -> ModelMetadata:
        texts = (
            model.producer_name,
            model.graph.name,
            model.graph.doc_string,
            model.domain,
            model.doc_string,
        )
        producer, graph, graph_description, domain, description = (text or "" for text in texts)
        return cls(
            producer,
            graph,
            graph_description,
            domain,
            description,
            model.model_version or 0,
            dict(model.metadata_props),
        )


def describe(declared: ir.Value, inferred: ir.Value | None = None) -> NodeArg:
    dims = [] if declared.shape is None else entries_of(declared.shape)
    if inferred is not None and inferred.shape is not None:
        found = [user_dimension(entry) for entry in entries_of(inferred.shape)]
        if len(found) != len(dims):
            dims = found
        dims = [
            new if isinstance(new, int) or old is None else old for old, new in zip(dims, found, strict=True)
        ]
    kind = declared.type or (inferred and inferred.type)
    return NodeArg(
        declared.name or "",
        type_string(kind_of(kind)) if kind else "undefined",
        [None if dim == -1 else dim for dim in dims],
    )


class Signature:
    def __init__(self, model: ir.Model) -> None:
        graph = model.graph
        with_default = [value for value in graph.inputs if value.name in graph.initializers]
        required = [value for value in graph.inputs if value.name not in graph.initializers]
        # Before IR version 4 every initializer had to be listed as an input.
        overridable = with_default if model.ir_version >= 4 else []
        self.inputs = [describe(value) for value in required]
        self.overridable = [describe(value) for value in overridable]
        self.output_names = [value.name or "" for value in graph.outputs]
        self._positions = {name: position for position, name in enumerate(self.output_names)}
        self._types = {value.name or "": _feed_type(value) for value in (*required, *overridable)}
        self._required = {v.name or "" for v in required if not isinstance(v.type, ir.OptionalType)}
        self._overridable = frozenset(argument.name for argument in self.overridable)
        self.gives_only_tensors = all(isinstance(value.type, ir.TensorType) for value in graph.outputs)

    def plain_checks(self, names: Sequence[str]) -> list[tuple[str, Any, Callable[[Sizes], bool]]] | None:
        """The type of each of these inputs, and a test of its shape, if they are all the required tensors."""
        types = [self._types.get(name, ValueType()) for name in names]
        if self._required != set(names) or any(x.kind != "tensor" or x.dtype is None for x in types):
            return None
        tests = (functools.lru_cache(_REMEMBERED_SHAPES)(functools.partial(_fits, x.shape)) for x in types)
        return [(name, x.dtype, fits) for name, x, fits in zip(names, types, tests, strict=True)]

    def overridden(self, feeds: Mapping[str, Any]) -> frozenset[str]:
        return self._overridable.intersection(feeds)

    def positions(self, names: Sequence[str] | None) -> Sequence[int]:
        if not names:
            return range(len(self.output_names))
        try:
            return [self._positions[name] for name in names]
        except KeyError as error:
            raise InvalidArgument(f"the model has no output {error}; it has {self.output_names}") from None

    def check(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The feeds as the providers take them."""
        if not self._required <= feeds.keys():
            missing = sorted(self._required - feeds.keys())
            raise ValueError(f"required inputs {missing} are missing from the feeds {list(feeds)}")
        return {name: self.check_one(name, value) for name, value in feeds.items()}

    def check_one(self, name: str, value: Any) -> Any:
        if name not in self._types:
            raise InvalidArgument(f"the model has no input {name!r}; it has {list(self._types)}")
        expected = self._types[name]
        if isinstance(value, OrtValue):
            value = value._content
        elif isinstance(value, SparseTensor):
            value = value._dense()
        if value is None and name not in self._required and name not in self._overridable:
            return None
        if expected.kind == "tensor":
            return _checked_tensor(name, value, expected)
        if expected.kind == "sequence":
            if not isinstance(value, list | tuple):
                raise InvalidArgument(
                    f"input {name!r} is a sequence, so it takes a list, not {type(value).__name__}"
                )
            return [
                item if isinstance(item, dict | list) else _checked_tensor(name, item, expected)
                for item in value
            ]
        if expected.kind == "map" and not isinstance(value, dict):
            raise InvalidArgument(f"input {name!r} is a map, so it takes a dict, not {type(value).__name__}")
        return value


def _feed_type(value: ir.Value) -> ValueType:
    if isinstance(value.type, ir.OptionalType):
        value = ir.Value(type=value.type.elem_type, shape=value.shape)
    return value_type(value)


def _checked_tensor(name: str, value: Any, expected: ValueType) -> np.ndarray | DeviceTensor:
    if not isinstance(value, DeviceTensor):
        is_literal = type(value) in (list, tuple, bool, int, float, str)
        try:
            value = np.asarray(value, expected.dtype if is_literal else None, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgument(f"input {name!r} is not a tensor of {expected.dtype}: {error}") from None
        if value.dtype.kind in "UST":
            value = (np.strings.decode(value) if value.dtype.kind == "S" else value).astype(object)
    if expected.dtype is not None and value.dtype != expected.dtype:
        wanted = "string" if expected.dtype.hasobject else str(expected.dtype)
        raise InvalidArgument(f"input {name!r} must be {wanted}, not {value.dtype}")
    if not _fits(expected.shape, value.shape):
        wanted = ", ".join("?" if d is None or d < 0 else str(d) for d in expected.shape or ())
        raise InvalidArgument(f"input {name!r} must have shape [{wanted}], not {list(value.shape)}")
    return value


def _fits(declared: Sequence[int | None] | None, shape: Sizes) -> bool:
    if declared is None or shape == declared:
        return True
    sizes = zip(declared, shape, strict=True)
    return len(declared) == len(shape) and all(d is None or d < 0 or d == n for d, n in sizes)
