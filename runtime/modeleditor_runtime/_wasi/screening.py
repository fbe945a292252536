"""Refuses a guest's model if it names anything of the host's, before any provider has seen it."""

from __future__ import annotations

import math

import onnx
from google.protobuf.message import DecodeError, Message

from modeleditor import ModelError
from modeleditor.internal import Inference, read_ir, static_shape

from .failures import Failure


def screen(data: bytes, most_bytes: int) -> None:
    try:
        _require_self_contained(onnx.ModelProto.FromString(data))
    except DecodeError as error:
        raise Failure("invalid-encoding", f"the bytes are no ONNX model: {error}") from None
    _require_modest_values(data, most_bytes)


def _require_self_contained(model: onnx.ModelProto) -> None:
    """Every field is walked, as tensors also stand in bodies, functions, attributes and training graphs."""
    if not model.HasField("graph"):
        raise Failure("invalid-encoding", "the bytes are no ONNX model: they hold no graph")
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            if message.data_location == onnx.TensorProto.EXTERNAL or message.external_data:
                raise Failure(
                    "security", f"tensor {message.name!r} has external data, which a guest's cannot"
                )
        elif isinstance(message, onnx.NodeProto) and message.op_type == "EPContext":
            raise Failure(
                "security", f"node {message.name!r} is a compiled context, which a guest cannot load"
            )
        else:
            for field, value in message.ListFields():
                if field.message_type is not None:
                    pending += [value] if isinstance(value, Message) else value


def _require_modest_values(data: bytes, most_bytes: int) -> None:
    """A few bytes can ask for a constant that fills the machine. What else is wrong, the session will say."""
    try:
        model = read_ir(data)
        inference = Inference(model.opset_imports, model.functions, strict=False)
        for node in model.graph:
            inference.node(node)
    except ModelError:
        return
    nodes = list(model.graph.all_nodes())
    last_read = {value: node for node in nodes for value in (*node.outputs, *node.inputs)}
    alive: dict[object, int] = {}
    total = 0
    for node in nodes:
        for value in node.outputs:
            size = math.prod(size or 0 for size in static_shape(value) or ())
            alive[value] = size * value.dtype.numpy().itemsize if value.dtype else 0
            if (total := total + alive[value]) > most_bytes:
                message = (
                    f"with {value.name!r}, its values take {total:,} bytes, and the limit is {most_bytes:,}"
                )
                raise Failure("too-large", message)
        ended = (
            x for x in (*node.inputs, *node.outputs) if x and last_read[x] is node and not x.is_graph_output()
        )
        total -= sum(alive.pop(value, 0) for value in ended)
