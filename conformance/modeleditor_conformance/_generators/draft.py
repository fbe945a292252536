"""A case while it is being drawn: what a generator function is given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

import modeleditor as me
from modeleditor.internal import find_schema

from .._claims.traits import signature_of
from . import types as _types
from .choices import Choices, Emphasis, Source

# onnxruntime-web 1.31 loads nothing newer. Only operator versions that need more get more.
WIDELY_LOADED_OPSET = 26
_NEWEST = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
_GRAPH_OPSETS = (21, 21, 17, 17, 18, 20, 23, 14, 13, 12, 11, 25)


Operand = Any  # an editor value, an array, a list of integers, or None for an omitted input


@dataclass(frozen=True)
class Generator:
    label: str
    body: Callable[[Draft], object]
    op_type: str | None = None  # None where the case has many nodes
    domain: str = ""
    since: int = 7  # the lowest ai.onnx opset that the body can write
    until: int | None = None  # and the highest


class Draft(Choices):
    """Choices, and the model that they build.

    An array given to a node is drawn as fed or as an initializer; `fed` and `constant` fix that.
    A keyword names an input or an attribute, whichever this version of the operator has.
    """

    OPSET_BESIDE_OTHER_DOMAINS = 21

    def __init__(
        self, generator: Generator, source: Source, emphasis: Emphasis, grown: frozenset[int] = frozenset()
    ) -> None:
        super().__init__(source, emphasis, grown)
        self.op_type = generator.op_type or ""
        self.domain = generator.domain
        opsets = emphasis.claimed(_opset_table(generator, emphasis.limits.opsets), "opset {}".format)
        # Old versions have fewer integer types, and a type would miss its turn.
        is_for_integers = emphasis.integer_turn is not None and _takes_integers(generator, opsets[0])
        self.opset = opsets[0] if is_for_integers else self.pick(opsets)
        self.model = me.Model(opset=self.OPSET_BESIDE_OTHER_DOMAINS if self.domain else self.opset)
        self.feeds: dict[str, Any] = {}
        self.constants: list[np.ndarray] = []
        self.dtype: np.dtype | None = None
        self.attributes: dict[str, Any] = {}

    @property
    def _signature(self) -> _Signature:
        return _signature(self.op_type, self.domain, self.opset)

    @property
    def version(self) -> int:
        """The opset in which this version of the operator appeared."""
        return self._signature.version

    def has(self, name: str) -> bool:
        """Whether this version has an attribute, input or output of that name."""
        return name in self._signature.names

    def optional(self, name: str) -> bool:
        """Whether to give an optional input or output."""
        return self.has(name) and self.flag()

    def allowed_types(self, parameter: str = "T") -> tuple[np.dtype, ...]:
        return self._signature.types[parameter]

    def type(self, parameter: str = "T", only: Callable[[np.dtype], bool] | None = None) -> np.dtype:
        """An element type that the schema allows for a type parameter."""
        allowed = self.allowed_types(parameter)
        return self.type_among(tuple(filter(only, allowed)) if only else allowed)

    def claimed_types(self, types: Sequence[np.dtype]) -> tuple[np.dtype, ...]:
        return tuple(self.emphasis.claimed(types, lambda dtype: f"type {_types.type_name(dtype)}"))

    def type_among(self, allowed: tuple[np.dtype, ...]) -> np.dtype:
        allowed = self.claimed_types(allowed)
        turn, integers = self.emphasis.integer_turn, list(filter(_types.is_integer, allowed))
        if turn is not None and integers and not self._on_edges:
            dtype, self._on_edges = integers[turn % len(integers)], True
        else:
            dtype = self.pick(_types.of_networks(allowed) if self._is_network else _types.weighted(allowed))
        if self.dtype is None:
            self.dtype = dtype
        return dtype

    def attribute(self, name: str, *options: Any) -> Any:
        """Leave an attribute out or set it to one of `options`. Returns its value in effect."""
        if name not in self._signature.defaults:
            return None
        value = self.attributes[name] = self.pick((None, *options))
        return self._signature.defaults[name] if value is None else value

    def fed(self, array: np.ndarray) -> Any:
        return self.feed(array, array.dtype, array.shape)

    def feed(
        self, content: Any, declared_type: Any, shape: Sequence[Any] | None = None, default: Any = None
    ) -> Any:
        """Add a graph input of any kind: a tensor, a sequence, an optional or a map.

        A `default` becomes its initializer, which the fed `content` overrides.
        """
        name = f"x{len(self.feeds)}"
        self.feeds[name] = content
        return self.model.input(name, declared_type, shape, default=default)

    def constant(self, content: Any, dtype: np.dtype | None = None) -> Any:
        array = np.asarray(content, dtype)
        self.constants.append(array)
        return self.model.initializer(array, name=f"w{len(self.constants) - 1}")

    def op(self, op_type: str, *inputs: Operand, outputs: int | None = None, **named: Any) -> Any:
        """Add a node of the default domain."""
        return self._node(op_type, "", inputs, outputs, named)

    def node(self, *inputs: Operand, outputs: int | Sequence[bool] = 1, **named: Any) -> Any:
        """Add the label's own node, with the drawn attributes."""
        return self._node(self.op_type, self.domain, inputs, outputs, self.attributes | named)

    def emit(
        self, *inputs: Operand, outputs: int | Sequence[bool] = 1, rank: int | None = None, **named: Any
    ) -> None:
        """Add the label's own node and make its results the graph's.

        `outputs` is a count, or a flag for each optional output. `rank` is the results' rank, for where
        inference cannot know it.
        """
        wanted = [True] * outputs if isinstance(outputs, int) else list(outputs)
        while not wanted[-1]:
            wanted.pop()
        results = self.node(*inputs, outputs=wanted, **named)
        for value in results if isinstance(results, tuple) else [results]:
            if value is not None:
                self.output(value, rank)

    def output(self, value: Any, rank: int | None = None) -> None:
        shape = [None] * rank if rank is not None and value.shape is None else None
        self.model.output(value, name=f"y{len(self.model.outputs)}", shape=shape)

    def _node(
        self, op_type: str, domain: str, inputs: Sequence[Operand], outputs: Any, named: dict[str, Any]
    ) -> Any:
        signature = _signature(op_type, domain, self.opset)
        operands, attributes = list(inputs), {}
        for name, value in named.items():
            if value is not None and name in signature.inputs:
                position = signature.inputs.index(name)
                operands += [None] * (position + 1 - len(operands))
                operands[position] = value
            elif value is not None:
                attributes[name] = value
        while operands and operands[-1] is None:
            operands.pop()
        if outputs is not None:
            attributes["outputs"] = outputs
        operators = self.model.domain(domain, self.opset) if domain else self.model.op
        return getattr(operators, op_type)(*self._store(operands, op_type, domain), **attributes)

    def _may_feed(self, op_type: str, domain: str, position: int) -> bool:
        limits = self.emphasis.limits
        if not (position and limits.without and (signature := signature_of(op_type, domain, self.opset))):
            return True
        formal = signature.input(position)
        return limits.allows(f"fed {formal.name}") and (not formal.is_weight or limits.allows("fed_weights"))

    def _store(self, operands: list[Operand], op_type: str, domain: str) -> list[Any]:
        """Turn arrays and lists into inputs or initializers, so that the node is never all constant."""
        plain = [index for index, operand in enumerate(operands) if isinstance(operand, np.ndarray | list)]
        alone = len(plain) == sum(operand is not None for operand in operands)
        if alone and len(plain) == 1:
            fed = plain
        else:
            feedable = [index for index in plain if self._may_feed(op_type, domain, index)]
            fed = [index for index in feedable if self._draws_as_fed(index, operands[index])]
            fed = fed or (feedable[-1:] if alone else [])
        for index in plain:
            operand = operands[index]
            array = np.array(operand, np.int64) if isinstance(operand, list) else operand
            operands[index] = self.fed(array) if index in fed else self.constant(array)
        return operands

    def _draws_as_fed(self, position: int, operand: Operand) -> bool:
        if isinstance(operand, list):
            # In a graph, a fed shape or axis would hide the shapes that later nodes are drawn for.
            return bool(self.op_type) and self.one_in(4)
        return not self.one_in(2 if position else 6)


class _Signature:
    """The parts of a schema that drawing reads, copied out once because each access is slow."""

    def __init__(self, schema: onnx.defs.OpSchema) -> None:
        self.version = schema.since_version
        self.inputs = [parameter.name for parameter in schema.inputs]
        self.defaults = {name: _default(attribute) for name, attribute in schema.attributes.items()}
        self.names = {*self.inputs, *self.defaults, *(parameter.name for parameter in schema.outputs)}
        self.types = {
            constraint.type_param_str: _types.from_schema(constraint.allowed_type_strs)
            for constraint in schema.type_constraints
        }


def _default(attribute: onnx.defs.OpSchema.Attribute) -> Any:
    if not attribute.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(attribute.default_value)
    return value.decode() if isinstance(value, bytes) else value


@functools.cache
def _signature(op_type: str, domain: str, opset: int) -> _Signature:
    schema = find_schema(op_type, domain, opset)
    if schema is None:
        raise LookupError(f"Opset {opset} has no operator {op_type}")
    return _Signature(schema)


def _takes_integers(generator: Generator, opset: int) -> bool:
    types = _signature(generator.op_type, generator.domain, opset).types if generator.op_type else {}
    return any(_types.is_integer(dtype) for allowed in types.values() for dtype in allowed)


@functools.cache
def _opset_table(generator: Generator, within: tuple[int, int] | None = None) -> tuple[int, ...]:
    """The first and last opset of each version, newest first, with extra weight on that one."""
    low, high = within or (1, 2**31)
    if generator.op_type is None:
        opsets = (min(max(opset, low), high, _NEWEST[""]) for opset in _GRAPH_OPSETS)
        return tuple(opset for opset in opsets if opset >= generator.since) or _opset_table(generator)
    spans: dict[int, list[int]] = {}
    last = generator.until or _NEWEST.get(generator.domain, 1)
    for opset in range(1 if generator.domain else generator.since, last + 1):
        schema = find_schema(generator.op_type, generator.domain, opset)
        if schema is None or schema.deprecated or not low <= opset <= high:
            continue
        if opset <= WIDELY_LOADED_OPSET or opset == schema.since_version:
            spans.setdefault(schema.since_version, []).append(opset)
    if within and not spans:
        return _opset_table(generator)
    order = sorted(spans, key=lambda version: (version > WIDELY_LOADED_OPSET, -version))
    ends = [opset for version in order for opset in (spans[version][0], spans[version][-1])]
    return tuple([ends[0]] * (len(order) - 1) + ends)
