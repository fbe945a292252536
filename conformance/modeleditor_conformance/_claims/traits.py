"""What a node asks of a target, in the words of a claims file.

A trait is a feature, "type float16", "opset 13", "rank 5", an attribute ("pads", "mode=edge", "axis<0"), an
optional input or output ("B"), one of those left out ("no B"), or an operand that is no constant ("fed W").
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, TypeProto

from modeleditor.internal import find_schema

from .._cases.trial import Trial
from .._cases.variants import all_nodes, is_float, operator_of, subgraphs, tensors_of, with_weights_fed
from .claims import Claims

TYPE_NAMES = {
    code: "string"
    if code == TensorProto.STRING
    else np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)).name
    for code in TensorProto.DataType.values()
    if code
}
INDEX_TYPES = {"tensor(int32)", "tensor(int64)"}
# Beyond the first operand, these take activations where the others take weights, sizes or indices.
_OF_ACTIVATIONS = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "And", "Or", "Xor", "Where", "MatMul", "Attention", "BitShift"}
    | {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)


class Formal(NamedTuple):
    name: str
    is_optional: bool
    is_weight: bool
    is_typed: bool
    """A claim of types is about it. Indices, and results that have but one type, go with any."""


class Signature(NamedTuple):
    inputs: list[Formal]
    outputs: list[Formal]
    attributes: list[str]

    def input(self, position: int) -> Formal:
        return self.inputs[min(position, len(self.inputs) - 1)]


@functools.cache
def signature_of(op_type: str, domain: str, opset: int) -> Signature | None:
    if (schema := find_schema(op_type, domain, opset)) is None:
        return None
    first = next(iter([*schema.inputs, *schema.outputs]))

    def formal(position: int, parameter: Any) -> Formal:
        is_variadic = parameter.option.name == "Variadic"
        is_data = parameter.type_str == first.type_str
        has_choice = len(parameter.types) > 1 and not parameter.types <= INDEX_TYPES
        is_weight = position > 0 and not is_variadic and op_type not in _OF_ACTIVATIONS
        is_optional = parameter.option.name == "Optional"
        return Formal(parameter.name, is_optional, is_weight, is_data or has_choice)

    inputs, outputs = ([formal(*pair) for pair in enumerate(of)] for of in (schema.inputs, schema.outputs))
    return Signature(inputs, outputs, list(schema.attributes))


def attribute_traits(name: str, value: Any) -> set[str]:
    """`value` is None where the attribute is left out."""
    if value is None:
        return {f"no {name}"}
    items = value if isinstance(value, list | tuple) else [value]
    traits = {name, *(f"{name}={item}" for item in items if isinstance(item, str))}
    if isinstance(value, int):
        traits.add(f"{name}={value}")
    if any(isinstance(item, int) and item < 0 for item in items):
        traits.add(f"{name}<0")
    if isinstance(value, list | tuple | int) and any(isinstance(item, int) and item > 1 for item in items):
        traits.add(f"{name}>1")
    return traits


def plain_attribute(attribute: AttributeProto) -> Any:
    def plain(item: Any) -> Any:
        return item.decode(errors="replace") if isinstance(item, bytes) else item

    value = onnx.helper.get_attribute_value(attribute)
    return list(map(plain, value)) if isinstance(value, list) else plain(value)


@functools.lru_cache(2)  # Drawing a trial asks, and then running it.
def traits_of(trial: Trial) -> list[tuple[str, set[str]]]:
    """Each node's operator and traits, in subgraphs too."""
    model, feeds = trial.model, trial.feeds
    if trial.variation.storage == "fed":
        model, (feeds,) = with_weights_fed(model, feeds)
    values = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer} | feeds
    if len(model.graph.node) > 1 or any(any(subgraphs(node)) for node in model.graph.node):
        with contextlib.suppress(onnx.shape_inference.InferenceError):
            model = onnx.shape_inference.infer_shapes(model)
    sizes = (size for value in model.graph.input for size in value.type.tensor_type.shape.dim)
    shared = {"dynamic_shapes"} if any(not size.HasField("dim_value") for size in sizes) else set()
    if any(tensor.name in feeds for tensor in model.graph.initializer):
        shared.add("input_defaults")
    reader = _Reader({entry.domain: entry.version for entry in model.opset_import}, values, set(feeds))
    return [(operator_of(node), traits | shared) for node, traits in reader.nodes(model.graph)]


def is_claimed(claims: Claims, trial: Trial) -> bool:
    return all(
        (limits := claims.limits_of(operator)) is not None and all(map(limits.allows, traits))
        for operator, traits in traits_of(trial)
    )


def is_promised(claims: Claims, trial: Trial) -> bool:
    """Whether a target may not decline a trial that it claims."""
    limits = (claims.limits_of(operator_of(node)) for node in all_nodes(trial.model.graph))
    return not any(of is None or of.partial for of in limits)


class _Reader:
    def __init__(self, opsets: dict[str, int], values: dict[str, Any], fed: set[str]) -> None:
        self._opsets, self._values, self._fed = opsets, values, fed
        self._types: dict[str, TypeProto] = {}
        self._constants: set[str] = set()

    def nodes(self, graph: GraphProto) -> Iterator[tuple[NodeProto, set[str]]]:
        self._types |= {
            t.name: onnx.helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer
        }
        self._types |= {value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)}
        self._constants |= {tensor.name for tensor in graph.initializer} - self._fed
        for node in graph.node:
            yield node, set(self._traits(node, is_alone=len(graph.node) == 1))
            for inner in subgraphs(node):
                yield from self.nodes(inner)
            if self._constants.issuperset(filter(None, node.input)) and not any(subgraphs(node)):
                self._constants.update(node.output)

    def _traits(self, node: NodeProto, *, is_alone: bool) -> Iterator[str]:
        opset = self._opsets.get(node.domain, 1)
        yield f"opset {opset}"
        signature = signature_of(node.op_type, node.domain, opset)
        # A constant is judged by the nodes that read it.
        if signature is None or (node.op_type == "Constant" and not is_alone):
            return
        given = {attribute.name: plain_attribute(attribute) for attribute in node.attribute}
        for name in signature.attributes:
            yield from attribute_traits(name, given.get(name))
        ranks = []
        for side, formals in (("input", signature.inputs), ("output", signature.outputs)):
            names = list(getattr(node, side))
            for position, name in enumerate(names + [""] * (len(formals) - len(names))):
                formal = formals[min(position, len(formals) - 1)]
                if formal.is_optional:
                    yield formal.name if name else f"no {formal.name}"
                if name and side == "input" and position and name not in self._constants:
                    yield from [f"fed {formal.name}"] + ["fed_weights"] * formal.is_weight
                if name:
                    yield from self._of_value(name, formal)
                if name in self._types and self._types[name].tensor_type.HasField("shape"):
                    ranks.append(len(self._types[name].tensor_type.shape.dim))
        # Only the first operand is held to the lowest rank, as the others are often scalars by nature.
        yield from (f"rank {rank}" for rank in ([ranks[0], max(ranks)] if ranks else ()))

    def _of_value(self, name: str, formal: Formal) -> Iterator[str]:
        declared = self._types.get(name, TypeProto())
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
            yield "sequences"
            container = getattr(declared, kind)
            declared = container.value_type if kind == "map_type" else container.elem_type
        tensor, arrays = declared.tensor_type, tensors_of(self._values.get(name))
        if tensor.elem_type and formal.is_typed:
            yield f"type {TYPE_NAMES[tensor.elem_type]}"
        sizes = [size.dim_value for size in tensor.shape.dim if size.HasField("dim_value")]
        if formal.is_typed and formal.name != "roi" and (0 in sizes or any(not x.size for x in arrays)):
            yield "empty_tensors"
        if any(is_float(x.dtype) and not np.isfinite(x.astype(np.float64)).all() for x in arrays):
            yield "nan_and_infinity"
