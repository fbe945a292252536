"""Writing a model as a ModelProto or as files."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from modeleditor._errors import ModelError, ModelFileError
from modeleditor._files import markers, text_formats
from modeleditor._files.encoding import Describer, Encoder, Place
from modeleditor._files.file_sets import Companion, default_location, write_set
from modeleditor._files.files import StrPath, require_writable_place
from modeleditor._files.wire import MAX_PROTO_BYTES
from modeleditor._graph.graphs import held_tensors, model_nodes
from modeleditor._graph.storage import SparseTensor, require_unchanged, stored_chunks, stored_size

MIN_EXTERNAL_BYTES = 1024
_PAGE = 4096
_TOO_BIG = "The model is over protobuf's limit of 2 GB"
# The inputs that shape inference reads although they can be of any length.
_READ_BY_INFERENCE = {"Split": 1, "SplitToSequence": 1, "OneHot": 0}


def _as_known(value: ir.Value) -> ir.Value:
    return value


def named_tensors(model: ir.Model) -> Iterator[tuple[str | None, ir.TensorProtocol]]:
    """Every tensor that saving writes, with the name of the value that it makes."""
    for value, tensor in held_tensors(model):
        for part in (tensor.values, tensor.indices) if isinstance(tensor, SparseTensor) else (tensor,):
            yield None if value is None else value.name, part


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for _, tensor in named_tensors(model))


def inline_rule(model: ir.Model) -> Callable[[ir.TensorProtocol], bool]:
    """Which tensors stay in the model file. Shape inference fails on one that it reads from elsewhere."""
    read = set(map(id, _read_by_inference(model)))

    def stays_inline(tensor: ir.TensorProtocol) -> bool:
        sizes = tensor.dtype == ir.DataType.INT64 and len(tensor.shape) == 1 and tensor.size <= 4096
        return sizes or tensor.nbytes < MIN_EXTERNAL_BYTES or id(tensor) in read

    return stays_inline


def _read_by_inference(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    pending: list[ir.Value | None] = []
    arguments: dict[ir.Value, list[ir.Value | None]] = {}
    for node in model_nodes(model):
        if function := model.functions.get(node.op_identifier()):
            for parameter, argument in zip(function.inputs, node.inputs, strict=False):
                arguments.setdefault(parameter, []).append(argument)
        elif not node.domain and (position := _READ_BY_INFERENCE.get(node.op_type)) is not None:
            pending += node.inputs[position : position + 1]
    while pending:
        if (value := pending.pop()) is None:
            continue
        pending += arguments.pop(value, ())
        maker = value.producer()
        if maker is not None and maker.op_type == "Constant" and "value" in maker.attributes:
            yield maker.attributes["value"].value
        elif value.const_value is not None:
            yield value.const_value


def _place_in_memory(tensor: ir.TensorProtocol) -> Place | None:
    if tensor.nbytes < markers.MIN_REFERENCE_BYTES:
        return None
    live = markers.publish(tensor)
    return Place(markers.MARKER, live.data.ctypes.data, live.data.size, live.stamp)


def ir_to_proto(
    model: ir.Model, *, by_reference: bool = False, describe: Describer = _as_known
) -> onnx.ModelProto:
    """A self-contained ModelProto, or one whose larger tensors are address markers."""
    if by_reference:
        return Encoder(_place_in_memory, describe).model(model)
    if weight_bytes(model) > MAX_PROTO_BYTES:
        raise ModelError(f"{_TOO_BIG}; use save(), or to_proto(by_reference=True)")
    return Encoder(None, describe).model(model)


class _TooBig(ModelFileError):
    pass


def write_ir(
    model: ir.Model,
    path: StrPath,
    *,
    external_data: bool | StrPath | None = None,
    describe: Describer = _as_known,
    payloads: Sequence[tuple[Companion, Callable[[str], None]]] = (),
) -> None:
    """Save atomically. `external_data`: True, a file name, False for never, None for when it is needed.

    `payloads` are further files, each with a call that enters its location in the model.
    """
    path = Path(path)
    require_writable_place(path)
    if path.suffix.lower() == ".ort":
        raise ModelFileError(
            f"Cannot write {path}: onnxruntime takes a .ort file for its own format; use .onnx"
        )
    for name, tensor in named_tensors(model):
        require_unchanged(tensor, name)

    def write(data: _DataFile | None) -> None:
        @functools.cache
        def encode(*locations: str) -> bytes:
            for (_, enter), location in zip(payloads, locations, strict=False):
                enter(location)
            place = None if data is None else functools.partial(data.place, locations[-1])
            return _serialize(Encoder(place, describe).model(model), path)

        companions = [companion for companion, _ in payloads] + ([] if data is None else [data.companion])
        # This lays the data out, and finds what cannot be saved before any file is touched.
        encoded = encode(*(companion.location for companion in companions))
        if data is not None and not data.tensors:
            data = None
            companions.pop()
        write_set(path, companions, encode if companions else lambda: encoded)

    if external_data is None or external_data is False:
        if weight_bytes(model) <= MAX_PROTO_BYTES:
            with contextlib.suppress(_TooBig):
                return write(None)
        if external_data is False:
            raise ModelFileError(f"{_TOO_BIG}, so {path} cannot be saved with external_data=False")
    named = isinstance(external_data, str | os.PathLike)
    location = Path(external_data).as_posix() if named else default_location(path)  # type: ignore[arg-type]
    if re.search("[\ud800-\udfff]", location):
        raise ModelFileError(f"The data file's name {location!r} is not UTF-8, so a model cannot hold it")
    write(_DataFile(model, location, named))


def _serialize(proto: onnx.ModelProto, path: Path) -> bytes:
    try:
        data = text_formats.render(proto, path) if text_formats.format_of(path) else proto.SerializeToString()
    except EncodeError:
        data = None
    if data is None or len(data) > MAX_PROTO_BYTES:
        raise _TooBig(f"{_TOO_BIG} even without its weights, so {path} cannot be saved")
    return data


class _DataFile:
    """Gives each tensor one place, and then streams them there."""

    def __init__(self, model: ir.Model, location: str, is_exact: bool) -> None:
        self._location, self._is_exact = location, is_exact
        self.tensors: dict[int, tuple[ir.TensorProtocol, int]] = {}
        self._stays_inline = inline_rule(model)
        self._size = 0

    @property
    def companion(self) -> Companion:
        return Companion(self._location, self._write, self._is_exact)

    def place(self, location: str, tensor: ir.TensorProtocol) -> Place | None:
        if self._stays_inline(tensor):
            return None
        length = stored_size(tensor.dtype, tensor.shape.numpy())
        if id(tensor) not in self.tensors:
            offset = self._size + -self._size % (_PAGE if length >= 16 * _PAGE else 64)
            self.tensors[id(tensor)], self._size = (tensor, offset), offset + length
        return Place(location, self.tensors[id(tensor)][1], length)

    def _write(self, file: BinaryIO) -> None:
        for tensor, offset in self.tensors.values():
            file.write(bytes(offset - file.tell()))
            for chunk in stored_chunks(tensor):
                file.write(chunk.data)
            require_unchanged(tensor)
