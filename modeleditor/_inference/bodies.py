"""The function bodies by which ONNX's schemas define operators in terms of others."""

from __future__ import annotations

from typing import Any

import onnx
import onnx_ir as ir

from modeleditor._files.decoding import Decoder
from modeleditor._files.encoding import Encoder
from modeleditor._files.tensor_reader import TensorReader
from modeleditor._formulas.registry import formulas
from modeleditor._graph.schemas import find_schema
from modeleditor._graph.specs import write_type

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
# These bodies store sums on the way, which a half type rounds, or overflows although the result fits.
_TAKEN_IN_FLOAT32 = ("Attention", "CausalConvWithState", "GroupedMatMul")


def default_attributes(schema: Any) -> dict[str, ir.Attr]:
    decoder, formals = Decoder(TensorReader()), schema.attributes.items()
    return {name: decoder.attribute(f.default_value) for name, f in formals if f.default_value.type}


def has_formula(schema: Any) -> bool:
    """Whether the body is one of ours, which `Inference.formula_body` gives."""
    return (schema.domain, schema.name) in formulas()


def has_body(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function or has_formula(schema)


def schema_function(node: ir.Node, opset: int) -> ir.Function | None:
    """The body that defines this typed node in this opset, if any, with the schema's default attributes."""
    schema = find_schema(node.op_type, node.domain, opset)
    widens = not node.domain and node.op_type in _TAKEN_IN_FLOAT32
    if schema is None or not (data := _serialized_body(schema, node, opset, widens)):
        return None
    body = onnx.FunctionProto.FromString(data)
    # A body lists every output of the schema, but computes only those that the node asks for.
    computed = {name for inner in body.node for name in inner.output}
    if any(
        value.name and name not in computed for value, name in zip(node.outputs, body.output, strict=False)
    ):
        return None
    body.output[:] = [name if name in computed else body.input[0] for name in body.output]
    if widens:
        _cast_halves_around(body, node)
    function = Decoder(TensorReader()).function(body)
    function.attributes.update(default_attributes(schema))
    return function


def _serialized_body(schema: Any, node: ir.Node, opset: int, widens: bool) -> bytes | None:
    if fixed := [v for v in schema.function_opset_versions if v <= opset]:
        return schema.get_function_with_opset_version(max(fixed))
    dependent = [v for v in schema.context_dependent_function_opset_versions if v <= opset]
    if not dependent:
        return None
    call, types = onnx.NodeProto(), [onnx.TypeProto() for _ in node.inputs]
    Encoder().node(call, node)
    for given, value in zip(types, node.inputs, strict=True):
        if value is not None:
            write_type(given, value.type, value.shape)
        if widens and given.tensor_type.elem_type in _HALVES:
            given.tensor_type.elem_type = onnx.TensorProto.FLOAT
    try:
        return schema.get_context_dependent_function_with_opset_version(
            max(dependent), call.SerializeToString(), [given.SerializeToString() for given in types]
        )
    except (RuntimeError, ValueError, onnx.checker.ValidationError):
        return None


def _cast_halves_around(body: onnx.FunctionProto, node: ir.Node) -> None:
    def cast(source: str, target: str, to: int) -> onnx.NodeProto:
        return onnx.helper.make_node("Cast", [source], [target], to=to)

    for position, value in enumerate(node.inputs):
        if value and value.dtype in _HALVES:
            inner = body.input[position]
            body.input[position] = f"{inner}_as_given"
            body.node.insert(0, cast(body.input[position], inner, onnx.TensorProto.FLOAT))
    for position, value in enumerate(node.outputs):
        if value.name and value.dtype in _HALVES:
            inner = body.output[position]
            body.output[position] = f"{inner}_as_stored"
            body.node.append(cast(inner, body.output[position], int(value.dtype)))
