"""Reading a model from a file, bytes or a ModelProto."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from modeleditor._decoding import Decoder
from modeleditor._errors import ModelError, ModelFileError
from modeleditor._files import StrPath, map_file, refuse_lfs_pointer
from modeleditor._graphs import densify_constants
from modeleditor._tensor_reader import TensorReader
from modeleditor._wire import Weights, detach_weights

Source = StrPath | bytes | bytearray | memoryview | onnx.ModelProto

MAX_PROTO_BYTES = 2**31 - 1
MAX_NESTING = 30  # protobuf parses 100 levels of messages, and a subgraph takes three

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"\x1f\x8b": "gzip-compressed",
    b"GGUF": "a GGUF file",
    b"<": "a web page",
}


def read_ir(
    source: Source,
    *,
    base_dir: StrPath | None = None,
    mounts: Mapping[str, Any] | None = None,
    replacements: Mapping[str, Any] | None = None,
) -> ir.Model:
    """Read a model for running: sorted, with every tensor readable as a dense array, and no inference."""
    return densify_constants(
        read_exact(source, base_dir=base_dir, mounts=mounts, replacements=replacements)[0]
    )


def read_exact(
    source: Source,
    *,
    base_dir: StrPath | None = None,
    mounts: Mapping[str, Any] | None = None,
    replacements: Mapping[str, Any] | None = None,
) -> tuple[ir.Model, bool]:
    """Read a model as it is stored, and tell whether it has external data files."""
    anchor = None if base_dir is None else Path(base_dir)
    if anchor is not None and not anchor.is_dir():
        raise FileNotFoundError(f"The data folder {anchor} does not exist")
    prefix = ""
    weights: Weights = {}
    if isinstance(source, onnx.ModelProto):
        proto = source
        if not proto.HasField("graph"):
            raise ModelError("The ModelProto has no graph")
    elif isinstance(source, bytes | bytearray | memoryview):
        proto, weights = _parse(memoryview(source).cast("B"), "The model's data")
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        (proto, weights), anchor, prefix = _parse(_read_file(path), str(path)), anchor or path, f"{path}: "
    else:
        raise TypeError(f"A model comes from a path, bytes or a ModelProto, not {type(source).__name__}")
    tensors = TensorReader(anchor, proto is source, mounts or {}, replacements or {})
    try:
        model = Decoder(tensors).model(proto, weights)
    except ModelError as error:
        raise type(error)(f"{prefix}{error}") from None
    if unknown := sorted(tensors.replacements.keys() - tensors.replaced):
        raise ModelError(f"{prefix}There is no initializer {unknown[0]!r} to replace")
    return model, bool(tensors.files)


def _read_file(path: Path) -> memoryview:
    size = path.stat().st_size
    if not path.is_file():
        raise ModelFileError(
            f"{path} is {'a folder' if path.is_dir() else 'a device or pipe'}, not a model file"
        )
    if size > MAX_PROTO_BYTES:
        raise ModelFileError(
            f"{path} has {size} bytes, but an ONNX file holds at most 2 GB; is it the data file?"
        )
    return map_file(path).data


def _parse(data: memoryview, label: str) -> tuple[onnx.ModelProto, Weights]:
    if not data:
        raise ModelFileError(f"{label} is empty")
    refuse_lfs_pointer(bytes(data[:64]), label)
    rest, weights = detach_weights(data)
    try:
        proto = onnx.ModelProto.FromString(rest)
    except DecodeError as error:
        raise ModelFileError(f"{label} {_diagnose(data, error)}") from None
    if not proto.HasField("graph"):
        raise ModelFileError(f"{label} holds no graph: it is truncated, or not an ONNX model")
    if not proto.opset_import and proto.ir_version >= 3:
        raise ModelFileError(f"{label} imports no opset: it is truncated, or was written without one")
    return proto, weights


def _diagnose(data: memoryview, error: DecodeError) -> str:
    if "depth" in str(error).lower():
        return f"nests subgraphs or types too deeply; the limit is {MAX_NESTING} levels"
    if data[8:10] == b'{"':
        return "is a safetensors file, not an ONNX model; read it with load_safetensors()"
    for start, description in _OTHER_FORMATS.items():
        if data[: len(start)] == start:
            return f"is {description}, not an ONNX model"
    return f"cannot be parsed ({len(data)} bytes): it is truncated, damaged or not an ONNX model"
