"""Running the inference function that ONNX ships with a schema."""

from __future__ import annotations

import re

import numpy as np
import onnx
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._files.encoding import Encoder
from modeleditor._graph.specs import UNKNOWN, Spec, ir_shape, ir_type, read_type, spec_of, write_type
from modeleditor._inference.call import Call, TensorAttribute


def _type_proto(spec: Spec) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    write_type(proto, ir_type(spec.kind), ir_shape(spec.dims))
    return proto


def _node_proto(call: Call) -> onnx.NodeProto:
    node = onnx.NodeProto(
        op_type=call.op_type,
        domain=call.signature.schema.domain,
        input=["" if spec is None else f"input{index}" for index, spec in enumerate(call.inputs)],
        output=[f"output{index}" if present else "" for index, present in enumerate(call.outputs)],
    )
    for name, kind, value in call.attributes:
        if isinstance(value, TensorAttribute):
            tensor = onnx.TensorProto(data_type=value.spec.kind, dims=value.spec.dims)  # type: ignore[arg-type]
            node.attribute.add(name=name, type=onnx.AttributeProto.TENSOR, t=tensor)
        elif kind is ir.AttributeType.TYPE_PROTO:
            node.attribute.add(name=name, type=onnx.AttributeProto.TYPE_PROTO, tp=_type_proto(value))
        elif value is not None:
            Encoder().attribute(node.attribute.add(), ir.Attr(name, kind, value))
    return node


def _may_be_single(spec: Spec) -> bool:
    return (
        spec.dims is not None
        and len(spec.dims) == 1
        and (spec.dims[0] == 1 or not isinstance(spec.dims[0], int))
    )


def infer_with_onnx(call: Call) -> list[Spec]:
    if call.op_type == "STFT" and (signal := call.dims(0)) and len(signal) == 2:
        # PyTorch exports a real signal without its last axis of 1, and runtimes accept that.
        call = call._replace(inputs=(Spec(call.kind(0), (*signal, 1)), *call.inputs[1:]))
    if call.op_type == "Pad" and call.kind(3) == ir.DataType.INT32:
        # The schema allows int32 axes, but its inference reads them only as int64.
        call = call._replace(inputs=(*call.inputs[:3], Spec(ir.DataType.INT64, call.dims(3))))
    if call.op_type == "Range":
        # ONNX's own function bodies pass vectors of one element for scalars, and runtimes accept that.
        inputs = [spec and (Spec(spec.kind, ()) if _may_be_single(spec) else spec) for spec in call.inputs]
        call = call._replace(inputs=tuple(inputs))
    types = {f"input{index}": _type_proto(spec) for index, spec in enumerate(call.inputs) if spec is not None}
    data = {}
    for index, elements in call.elements:
        if not any(element is None or isinstance(element, str) for element in elements):
            array = np.array(elements, call.kind(index).numpy())
            data[f"input{index}"] = onnx.numpy_helper.from_array(
                array if call.dims(index) else array.reshape(())
            )
    try:
        found = onnx.shape_inference.infer_node_outputs(call.signature.schema, _node_proto(call), types, data)
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        IndexError,
        RuntimeError,
        ValueError,
    ) as error:
        raise ModelError(re.sub(r"^\[\w+\] ", "", str(error)).strip()) from None
    outputs = [found.get(f"output{index}") for index in range(len(call.outputs))]
    for proto in outputs:
        if proto is not None and any(dim.dim_value < 0 for dim in proto.tensor_type.shape.dim):
            dims = [dim.dim_value for dim in proto.tensor_type.shape.dim]
            raise ModelError(f"an output would have the negative size {min(dims)}")
    return [UNKNOWN if proto is None else spec_of(read_type(proto)) for proto in outputs]
