"""Reading a model from a file, bytes or a ModelProto."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from modeleditor._errors import ModelError, ModelFileError
from modeleditor._files import text_formats
from modeleditor._files.decoding import Decoder
from modeleditor._files.files import StrPath
from modeleditor._files.tensor_reader import TensorReader
from modeleditor._files.wire import MAX_PROTO_BYTES, Weights, detach_weights, starts_like_a_model
from modeleditor._graph.graphs import densify_constants
from modeleditor._graph.mapping import map_file, refuse_lfs_pointer
from modeleditor._graph.storage import own_copy

Source = StrPath | bytes | bytearray | memoryview | onnx.ModelProto

MAX_NESTING = 30  # protobuf parses 100 levels of messages, and a subgraph takes three
_ATTEMPTS = 8

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"\x1f\x8b": "gzip-compressed",
    b"GGUF": "a GGUF file",
    b"<": "a web page",
}


def read_ir(source: Source, **options: Any) -> ir.Model:
    """`read_exact` for running: sorted, with every tensor readable as a dense array, and no inference."""
    return densify_constants(read_exact(source, **options)[0])


def read_exact(
    source: Source,
    *,
    base_dir: StrPath | None = None,
    mounts: Mapping[str, Any] | None = None,
    replacements: Mapping[str, Any] | None = None,
) -> tuple[ir.Model, bool]:
    """Read a model as it is stored, and tell whether it has external data files."""
    folder = None if base_dir is None else Path(base_dir)
    if folder is not None and not folder.is_dir():
        raise FileNotFoundError(f"The data folder {folder} does not exist")

    def decode(proto: onnx.ModelProto, weights: Weights, path: Path | None = None) -> tuple[ir.Model, bool]:
        prefix = "" if path is None else f"{path}: "
        tensors = TensorReader(folder or path, proto is source, mounts or {}, replacements or {})
        try:
            model = Decoder(tensors).model(proto, weights)
        except ModelError as error:
            raise type(error)(f"{prefix}{error}") from None
        if unknown := sorted(tensors.replacements.keys() - tensors.replaced):
            raise ModelError(f"{prefix}There is no initializer {unknown[0]!r} to replace")
        if unused := tensors.misplaced_mounts():
            warnings.warn(
                f"{prefix}No tensor reads the mounted {unused}; the data is in {sorted(tensors.files)}",
                stacklevel=2,
            )
        return model, bool(tensors.files)

    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ModelError("The ModelProto has no graph")
        return decode(source, {})
    if isinstance(source, bytes | bytearray | memoryview):
        return decode(*_parse(memoryview(source).cast("B")))
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"A model comes from a path, bytes or a ModelProto, not {type(source).__name__}")
    path = Path(source)
    # A save replaces the model file before it touches the old data. So if that file stands, both match.
    for _ in range(_ATTEMPTS):
        edition = _edition(path)
        try:
            loaded = decode(*_parse(_read_file(path), path), path)
        except ModelError:
            if _edition(path) == edition:
                raise
        else:
            if _edition(path) == edition:
                return loaded
    raise ModelFileError(f"{path} was saved again each of the {_ATTEMPTS} times that it was read")


def _edition(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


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


def _parse(data: memoryview, path: Path | None = None) -> tuple[onnx.ModelProto, Weights]:
    label = str(path or "The model's data")
    if not data:
        raise ModelFileError(f"{label} is empty")
    refuse_lfs_pointer(bytes(data[:64]), label)
    if data[4:8] == b"ORTM":
        raise ModelFileError(
            f"{label} is in onnxruntime's own .ort format; use the ONNX file it was made from"
        )
    weights: Weights = {}
    if path is not None and text_formats.format_of(path) and not starts_like_a_model(data):
        proto = text_formats.parse(data, path)
    else:
        rest, views = detach_weights(data)
        try:
            proto = onnx.ModelProto.FromString(rest)
        except DecodeError as error:
            raise ModelFileError(f"{label} {_diagnose(data, error)}") from None
        weights = {position: own_copy(view) for position, view in views.items()}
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
    if text_formats.format_begun_by(data):
        return "is ONNX in a text format; load it from a file that ends in .onnxtxt, .txtpb or .json, as fits"
    for start, description in _OTHER_FORMATS.items():
        if data[: len(start)] == start:
            return f"is {description}, not an ONNX model"
    return f"cannot be parsed ({len(data)} bytes): it is truncated, damaged or not an ONNX model"
