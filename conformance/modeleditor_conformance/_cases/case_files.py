"""Trials as JSON that a person can review: ONNX's text syntax and plain numbers wherever those are exact."""

from __future__ import annotations

import base64
import contextlib
import json
import lzma
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper, numpy_helper

from .._errors import ConformanceError
from .trial import Feeds, Trial, Variation
from .variants import identical, is_float, is_native

CASE_FORMAT = "modeleditor-case"
CASE_FILE = "case.json"
READABLE_ELEMENTS = 300
_READABLE_MODEL_BYTES = 6000
_MAX_UNPACKED_BYTES = 2**31


def model_text(model: ModelProto) -> list[str] | None:
    """The model in ONNX's text syntax, if it is small and parses back to the same thing."""
    if model.ByteSize() > _READABLE_MODEL_BYTES:
        return None
    with contextlib.suppress(onnx.parser.ParseError, ValueError, RuntimeError, IndexError):
        text = onnx.printer.to_text(model)
        if canonical(onnx.parser.parse_model(text)) == canonical(model):
            return text.strip().split("\n")
    return None


def canonical(message: Any) -> Any:
    """A message's content, whichever field holds a tensor's data, and without empty strings."""
    if isinstance(message, TensorProto):
        return numpy_helper.from_array(numpy_helper.to_array(message)).SerializeToString()
    if not hasattr(message, "ListFields"):
        return (
            repr(message) if isinstance(message, str | bytes | int | float) else list(map(canonical, message))
        )
    return {field.name: canonical(value) for field, value in message.ListFields() if value != ""}


def with_raw_weights(model: ModelProto) -> ModelProto:
    """The parser fills typed fields, but only raw data can move to an external file."""
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return model


def plain_numbers(array: np.ndarray) -> list[Any]:
    """The elements as Python values, floats with as few digits as their type needs."""
    if not is_float(array.dtype):
        return array.reshape(-1).tolist()
    return [float(str(x)) if is_native(array.dtype) else float(x) for x in array.flat]


def _pack(data: bytes) -> str:
    return base64.b64encode(lzma.compress(data, preset=1)).decode()


def _unpack(text: str) -> bytes:
    unpacker = lzma.LZMADecompressor()
    data = unpacker.decompress(base64.b64decode(text), _MAX_UNPACKED_BYTES)
    if not unpacker.eof:
        raise ValueError("packed data is cut short, or larger than 2 GiB")
    return data


def _encode_value(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return {"sequence": [_encode_value(item) for item in value]}
    if isinstance(value, dict):
        return {"map": [[np.asarray(key).item(), np.asarray(item).item()] for key, item in value.items()]}
    element_type = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(value.dtype)).lower()
    head = {"type": element_type, "shape": list(value.shape)}
    if value.dtype == object:
        return head | {"values": value.reshape(-1).tolist()}
    if value.size <= READABLE_ELEMENTS and value.dtype.kind != "c":
        # JSON has no NaN or infinity.
        values = [x if not isinstance(x, float) or np.isfinite(x) else str(x) for x in plain_numbers(value)]
        if identical(_decode_value(head | {"values": values}), value):
            return head | {"values": values}
    return head | {"packed": _pack(numpy_helper.from_array(value).SerializeToString())}


def _decode_value(stored: Any) -> Any:
    if stored is None:
        return None
    if "sequence" in stored:
        return [_decode_value(item) for item in stored["sequence"]]
    if "map" in stored:
        return dict(stored["map"])
    if "packed" in stored:
        return numpy_helper.to_array(_inline(TensorProto.FromString(_unpack(stored["packed"]))))
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(stored["type"].upper()))
    values = [float(x) for x in stored["values"]] if is_float(dtype) else stored["values"]
    return np.array(values, dtype).reshape(stored["shape"])


def _inline(tensor: TensorProto) -> TensorProto:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise ValueError("a stored case cannot refer to external data")
    return tensor


def _encode_run(model: ModelProto, feeds: Feeds) -> dict[str, Any]:
    return {
        "model": model_text(model) or _pack(model.SerializeToString()),
        "inputs": {name: _encode_value(value) for name, value in feeds.items()},
    }


def _decode_run(stored: dict[str, Any]) -> tuple[ModelProto, Feeds]:
    if isinstance(stored["model"], str):
        model = ModelProto.FromString(_unpack(stored["model"]))
    else:
        model = onnx.parser.parse_model("\n".join(stored["model"]))
    for tensor in model.graph.initializer:
        _inline(tensor)
    return with_raw_weights(model), {name: _decode_value(value) for name, value in stored["inputs"].items()}


def encode_trial(trial: Trial) -> dict[str, Any]:
    optional = {
        "variation": msgspec.json.decode(msgspec.json.encode(trial.variation.changes())),
        "warmup_inputs": {name: _encode_value(value) for name, value in (trial.warmup_feeds or {}).items()},
        "earlier": [_encode_run(*run) for run in trial.earlier],
    }
    return _encode_run(trial.model, trial.feeds) | {name: value for name, value in optional.items() if value}


def decode_trial(stored: dict[str, Any]) -> Trial:
    """Call this inside `reading`."""
    return Trial(
        *_decode_run(stored),
        msgspec.convert(stored.get("variation", {}), Variation),
        {name: _decode_value(value) for name, value in stored.get("warmup_inputs", {}).items()} or None,
        tuple(_decode_run(run) for run in stored.get("earlier", ())),
    )


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """Turns whatever is wrong with a stored file into one error that names it."""
    try:
        yield
    except OSError as error:
        raise ConformanceError(f"cannot read {what}: {error.strerror}") from None
    except KeyError as error:
        raise ConformanceError(f"{what} lacks the field {error}") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        DecodeError,
        lzma.LZMAError,
        msgspec.MsgspecError,
        onnx.parser.ParseError,
    ) as error:
        raise ConformanceError(f"{what} is damaged: {error}") from None


def read_document(path: Path, kind: str, newest: int = 1) -> dict[str, Any]:
    with reading(path):
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != kind:
            raise ConformanceError(f"{path} is not a {kind} file")
        if document["version"] > newest:
            raise ConformanceError(
                f"{path} has format version {document['version']}, and this modeleditor reads up to {newest}"
            )
    return document


def document_bytes(kind: str, content: dict[str, Any], version: int = 1) -> bytes:
    return (_layout({"format": kind, "version": version} | content) + "\n").encode()


def _layout(value: Any, indent: str = "") -> str:
    """JSON with one line for each tensor and each line of a model, so that a diff is readable."""
    inner = indent + " "
    if isinstance(value, dict) and value and "shape" not in value:
        items = (f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], str | dict):
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value)
