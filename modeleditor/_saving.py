"""Writing a model as a ModelProto or as files."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from modeleditor import _markers
from modeleditor._encoding import Describer, Encoder
from modeleditor._errors import ModelError, ModelFileError, UnsafePathError
from modeleditor._files import (
    StrPath,
    atomic_write,
    require_relative,
    require_writable_place,
    temporary_beside,
)
from modeleditor._graphs import all_graphs, model_nodes
from modeleditor._loading import MAX_PROTO_BYTES
from modeleditor._storage import SparseTensor, stored_chunks

MIN_EXTERNAL_BYTES = 1024
_PAGE = 4096
_TOO_BIG = "The model is over protobuf's limit of 2 GB"


def _as_known(value: ir.Value) -> ir.Value:
    return value


def stored_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Every tensor that saving writes."""
    for graph in all_graphs(model.graph):
        for tensor in graph.initializers.tensors():
            yield from (tensor.values, tensor.indices) if isinstance(tensor, SparseTensor) else (tensor,)
    for node in model_nodes(model):
        for attribute in node.attributes.data.values():
            if attribute.value is None:
                continue
            if attribute.type is ir.AttributeType.TENSOR:
                yield attribute.value
            elif attribute.type is ir.AttributeType.TENSORS:
                yield from attribute.value
            elif attribute.type is ir.AttributeType.SPARSE_TENSOR:
                yield from (attribute.value.values, attribute.value.indices)


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in stored_tensors(model))


def stays_inline(tensor: ir.TensorProtocol) -> bool:
    # Shape inference cannot read external data, and a Split's sizes can pass the usual threshold.
    sizes = tensor.dtype == ir.DataType.INT64 and len(tensor.shape) == 1 and tensor.size <= 4096
    return sizes or tensor.nbytes < MIN_EXTERNAL_BYTES


def _place_in_memory(tensor: ir.TensorProtocol) -> tuple[str, int, int] | None:
    if tensor.nbytes < _markers.MIN_REFERENCE_BYTES:
        return None
    return (_markers.MARKER, *_markers.publish(tensor))


def ir_to_proto(
    model: ir.Model, *, by_reference: bool = False, describe: Describer = _as_known
) -> onnx.ModelProto:
    """A self-contained ModelProto, or one whose larger tensors are address markers."""
    if by_reference:
        return Encoder(_place_in_memory, describe).model(model)
    if weight_bytes(model) > MAX_PROTO_BYTES:
        raise ModelError(f"{_TOO_BIG}; use save(), or to_proto(by_reference=True)")
    return Encoder(None, describe).model(model)


def _serialize(proto: onnx.ModelProto) -> bytes | None:
    try:
        data = proto.SerializeToString()
    except EncodeError:
        return None
    return data if len(data) <= MAX_PROTO_BYTES else None


def write_ir(
    model: ir.Model,
    path: StrPath,
    *,
    external_data: bool | StrPath | None = None,
    describe: Describer = _as_known,
) -> None:
    """Save atomically. `external_data`: True, a file name, False for never, None for when it is needed."""
    path = Path(path)
    require_writable_place(path)
    if external_data is None or external_data is False:
        fits = weight_bytes(model) <= MAX_PROTO_BYTES
        data = _serialize(Encoder(None, describe).model(model)) if fits else None
        if data is not None:
            with atomic_write(path) as file:
                file.write(data)
            return
        if external_data is False:
            raise ModelFileError(f"{_TOO_BIG}, so {path} cannot be saved with external_data=False")
    named = isinstance(external_data, str | os.PathLike)
    location = Path(external_data).as_posix() if named else f"{path.name}.data"  # type: ignore[arg-type]
    _write_with_data(model, path, location, describe)


def _data_path(path: Path, location: str) -> Path:
    require_relative(location)
    data_path = path.parent / location
    if not data_path.parent.resolve().is_relative_to(path.parent.resolve()):
        raise UnsafePathError(f"The data location {location!r} leads outside the model's folder")
    if data_path.parent.resolve() / data_path.name == path.parent.resolve() / path.name:
        raise ModelFileError(f"The data file {location!r} cannot be the model file itself")
    if any(marker in location for marker in _markers.MARKERS):
        raise ModelFileError(f"{location!r} is an address marker, not a file name")
    data_path.parent.mkdir(parents=True, exist_ok=True)
    require_writable_place(data_path)
    return data_path


class _DataFile:
    """Appends each tensor once, and remembers where."""

    def __init__(self, file: BinaryIO, location: str) -> None:
        self.location = location
        self.extents: dict[int, tuple[int, int]] = {}
        self._file = file

    def place(self, tensor: ir.TensorProtocol) -> tuple[str, int, int] | None:
        if stays_inline(tensor):
            return None
        if id(tensor) not in self.extents:
            self._file.write(bytes(-self._file.tell() % (_PAGE if tensor.nbytes >= 16 * _PAGE else 64)))
            offset = self._file.tell()
            for chunk in stored_chunks(tensor):
                self._file.write(chunk.data)
            self.extents[id(tensor)] = (offset, self._file.tell() - offset)
        return (self.location, *self.extents[id(tensor)])


def _write_with_data(model: ir.Model, path: Path, location: str, describe: Describer) -> None:
    data_path = _data_path(path, location)
    staged = temporary_beside(data_path)

    def encode() -> bytes:
        encoded = _serialize(Encoder(data.place, describe).model(model))
        if encoded is None:
            raise ModelFileError(f"{_TOO_BIG} even without its weights, so {path} cannot be saved")
        return encoded

    def write_model(encoded: bytes) -> None:
        with atomic_write(path) as model_file:
            model_file.write(encoded)

    try:
        with atomic_write(staged) as file:
            if data_path.exists():
                shutil.copymode(data_path, file.name)
            data = _DataFile(file, location)
            final = encode()
        if not data.extents:
            write_model(final)
        elif not (path.exists() and data_path.exists()):
            with atomic_write(path) as model_file:
                model_file.write(final)
                staged.replace(data_path)
        else:
            # Two files cannot be swapped in one step. So the model first moves to the staged data,
            # and whenever the process stops, the model on disk matches the data that it names.
            data.location = Path(location).with_name(staged.name).as_posix()
            write_model(encode())
            in_use, staged = staged, temporary_beside(data_path)
            _duplicate(in_use, staged)
            staged.replace(data_path)
            write_model(final)
            in_use.unlink()
    finally:
        staged.unlink(missing_ok=True)


def _duplicate(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # FAT and some network file systems have no hard links
        shutil.copy(source, target)
