"""TensorProto to tensor: inline data, external files, mounted buffers and live addresses."""

from __future__ import annotations

import dataclasses
import math
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from modeleditor._errors import ModelError, ModelFileError
from modeleditor._files import markers
from modeleditor._files.files import resolve_inside
from modeleditor._graph.guards import guard_for
from modeleditor._graph.mapping import map_file
from modeleditor._graph.proto_text import name_in, prose, prose_pairs
from modeleditor._graph.specs import as_data_type, spec_of_tensor
from modeleditor._graph.storage import (
    MAX_RANK,
    SparseTensor,
    as_tensor,
    shared_tensor,
    stored_size,
    tensor_over,
)


@dataclasses.dataclass
class TensorReader:
    anchor: Path | None = None  # the model's file or folder
    resolve_markers: bool = False
    mounts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    replacements: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    replaced: set[str] = dataclasses.field(default_factory=set)
    files: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.mounts = {posixpath.normpath(location): source for location, source in self.mounts.items()}

    def read(
        self, proto: onnx.TensorProto, *, initializer: bool = False, raw: np.ndarray | None = None
    ) -> ir.TensorProtocol:
        """`raw` stands for the `raw_data`, if that was taken out before parsing."""
        try:
            tensor = self._read(proto, initializer and proto.name in self.replacements, raw)
        except ModelError as error:
            kind = type(error) if isinstance(error, ModelFileError) else ModelFileError
            raise kind(f"Tensor {proto.name!r}: {error}") from None
        tensor.name = name_in(proto.name, "tensor name") or None
        if proto.doc_string:
            tensor.doc_string = prose(proto.doc_string)
        if proto.metadata_props:
            tensor.metadata_props.update(prose_pairs(proto.metadata_props))
            tensor.metadata_props.pop(markers.STAMP, None)
        return tensor

    def read_sparse(self, proto: onnx.SparseTensorProto) -> ir.TensorProtocol:
        indices = self.read(proto.indices) if proto.HasField("indices") else as_tensor(np.zeros(0, np.int64))
        return SparseTensor(self.read(proto.values), indices, list(proto.dims))

    def _read(self, proto: onnx.TensorProto, replace: bool, raw: np.ndarray | None) -> ir.TensorProtocol:
        dtype, dims = as_data_type(proto.data_type), list(proto.dims)
        if len(dims) > MAX_RANK:
            raise ModelError(f"its rank of {len(dims)} is over the limit of {MAX_RANK}")
        if any(size < 0 for size in dims) or math.prod(size or 1 for size in dims) >= 2**59:
            raise ModelError(f"its shape {dims} is impossible")
        marked = any(entry.value in markers.MARKERS for entry in proto.external_data)
        if marked and not self.resolve_markers:
            raise ModelError(
                f"it holds an in-memory address marker ({markers.MARKER}), which is forbidden in a file or "
                "in bytes; write the model with Model.save() or to_proto()"
            )
        if replace:
            return self._replacement(proto.name, dtype, dims)
        external = marked or proto.data_location == onnx.TensorProto.EXTERNAL
        if dtype == ir.DataType.STRING:
            if external or len(proto.string_data) != math.prod(dims):
                raise ModelError(f"its shape is {dims}, but it holds {len(proto.string_data)} inline strings")
            return as_tensor(np.array(list(proto.string_data), object).reshape(dims))
        if external:
            return self._external(proto, dtype, dims)
        if proto.HasField("raw_data"):
            data = np.frombuffer(proto.raw_data, np.uint8) if raw is None else raw
            _require_size(dtype, dims, data.size, "it holds")
            return tensor_over(data, dtype, dims)
        count = len(getattr(proto, onnx.helper.tensor_dtype_to_field(dtype)))
        try:
            return as_tensor(onnx.numpy_helper.to_array(proto))
        except (IndexError, ValueError):
            raise ModelError(f"its shape is {dims}, but it holds {count} numbers") from None

    def _replacement(self, name: str, dtype: ir.DataType, dims: list[int]) -> ir.TensorProtocol:
        tensor = shared_tensor(self.replacements[name])
        if spec_of_tensor(tensor) != (dtype, tuple(dims)):
            declared = spec_of_tensor(tensor)._replace(kind=dtype, dims=tuple(dims))
            raise ModelError(f"it is {declared}, but its replacement is {spec_of_tensor(tensor)}")
        self.replaced.add(name)
        return tensor

    def _external(self, proto: onnx.TensorProto, dtype: ir.DataType, dims: list[int]) -> ir.TensorProtocol:
        entries = {
            name_in(entry.key, "external data key"): name_in(entry.value, f"external data {entry.key}")
            for entry in proto.external_data
        }
        location = entries.get("location", "")
        offset, length = _count(entries, "offset"), _count(entries, "length")
        size = stored_size(dtype, dims)
        if location in markers.MARKERS:
            live = markers.find(offset, length, prose_pairs(proto.metadata_props).get(markers.STAMP))
            if live is None:
                raise ModelError(
                    f"its in-memory address marker (address {offset}, length {length}) matches no live "
                    "buffer; keep the Model that made this proto alive, in the same process"
                )
            _require_size(dtype, dims, length, "its address marker has a length of")
            tensor = tensor_over(live.data, dtype, dims, live.guard)
            markers.hold(tensor, live)
            return tensor
        if length:
            _require_size(dtype, dims, length, "its external data has a length of")
        data = self._file(location)
        if offset + size > data.size:
            raise ModelError(
                f"it needs bytes {offset} to {offset + size} of {location!r}, which has only {data.size}; "
                "the data file is truncated or belongs to another model"
            )
        data = data[offset : offset + size]
        return tensor_over(data, dtype, dims, guard_for(data, lock_all=True))

    def misplaced_mounts(self) -> list[str]:
        """Unread mounts, if a file on disk was read: perhaps the one that they were to stand for."""
        read = set(map(posixpath.normpath, self.files))
        return sorted(self.mounts.keys() - read) if read - self.mounts.keys() else []

    def _file(self, location: str) -> np.ndarray:
        if location not in self.files:
            self.files[location] = self._open(location)
        return self.files[location]

    def _open(self, location: str) -> np.ndarray:
        source = self.mounts.get(posixpath.normpath(location))
        if isinstance(source, np.ndarray):
            return np.ascontiguousarray(source).reshape(-1).view(np.uint8)
        if source is not None and not isinstance(source, str | os.PathLike):
            return np.frombuffer(source, np.uint8)
        if source is None:
            if self.anchor is None:
                raise ModelError(
                    f"its data is in the file {location!r}, but the model did not come from a file; "
                    "name the folder that holds the data"
                )
            source = resolve_inside(self.anchor, location)
        try:
            return map_file(Path(source))
        except FileNotFoundError:
            raise ModelError(f"its data file {location!r} is missing (looked for {source})") from None
        except OSError as error:
            raise ModelError(f"its data file {location!r} cannot be read: {error.strerror}") from None


def _count(entries: dict[str, str], key: str) -> int:
    text = entries.get(key, "0").strip() or "0"
    if not text.isdecimal() or len(text) > 20:
        raise ModelError(f"its external data has the {key} {text[:40]!r}, which is not a count of bytes")
    return int(text)


def _require_size(dtype: ir.DataType, dims: list[int], found: int, subject: str) -> None:
    if found != (needed := stored_size(dtype, dims)):
        raise ModelError(f"its shape {dims} needs {needed} bytes, but {subject} {found}")
