"""LoRA adapters: named tensors that a run feeds, in onnxruntime's `.onnx_adapter` files.

A file is a FlatBuffer. Its root has format_version, adapter_version, model_version and parameters, and a
parameter has name, dims, data_type and raw_data.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from pathlib import Path

import flatbuffers
import numpy as np
from flatbuffers.number_types import Int32Flags, Int64Flags, Uint8Flags, UOffsetTFlags
from flatbuffers.table import Table

from modeleditor.internal import atomic_write

from ..._errors import InvalidArgument, NoSuchFile
from . import host_memory as host
from .ort_value import OrtValue

_IDENTIFIER, _FORMAT_VERSION = b"TORT", 1
_FIELDS = (4, 6, 8, 10)  # where a vtable has the offsets of the first four


class AdapterFormat:
    def __init__(self, adapter: AdapterFormat | None = None) -> None:
        self._adapter_version: int = adapter._adapter_version if adapter else 0
        self._model_version: int = adapter._model_version if adapter else 0
        self._parameters: dict[str, OrtValue] = adapter.get_parameters() if adapter else {}

    @staticmethod
    def read_adapter(file_path: str | os.PathLike[str]) -> AdapterFormat:
        try:
            return _decode(Path(file_path).read_bytes())
        except FileNotFoundError:
            raise NoSuchFile(f"the adapter {file_path} does not exist") from None
        except (InvalidArgument, OSError, TypeError, ValueError, struct.error) as error:
            raise InvalidArgument(f"{file_path} cannot be read as an adapter: {error}") from None

    def export_adapter(self, file_path: str | os.PathLike[str]) -> None:
        builder = flatbuffers.Builder()
        parameters = [_encode(builder, name, value) for name, value in self._parameters.items()]
        builder.StartVector(4, len(parameters), 4)
        for parameter in reversed(parameters):
            builder.PrependUOffsetTRelative(parameter)
        vector = builder.EndVector()
        builder.StartObject(4)
        for slot, number in enumerate((_FORMAT_VERSION, self._adapter_version, self._model_version)):
            builder.PrependInt32Slot(slot, number, 0)
        builder.PrependUOffsetTRelativeSlot(3, vector, 0)
        builder.Finish(builder.EndObject(), _IDENTIFIER)
        with atomic_write(Path(file_path)) as file:
            file.write(builder.Output())

    def get_format_version(self) -> int:
        return _FORMAT_VERSION

    def get_adapter_version(self) -> int:
        return self._adapter_version

    def set_adapter_version(self, adapter_version: int) -> None:
        self._adapter_version = adapter_version

    def get_model_version(self) -> int:
        return self._model_version

    def set_model_version(self, model_version: int) -> None:
        self._model_version = model_version

    def get_parameters(self) -> dict[str, OrtValue]:
        return dict(self._parameters)

    def set_parameters(self, params: Mapping[str, OrtValue]) -> None:
        self._parameters = dict(params)


class LoraAdapter:
    """For `RunOptions.add_active_adapter`."""

    def __init__(self) -> None:
        self._parameters: dict[str, OrtValue] = {}

    def Load(self, file_path: str | os.PathLike[str]) -> None:
        self._parameters = AdapterFormat.read_adapter(file_path).get_parameters()


def _encode(builder: flatbuffers.Builder, name: str, value: OrtValue) -> int:
    data = host.memory_of(host.in_raw_form(value.numpy())).tobytes()
    builder.Prep(8, len(data))  # onnxruntime uses the elements in place
    offsets = {
        3: builder.CreateByteVector(data),
        1: builder.CreateNumpyVector(np.array(value.shape(), np.int64)),
        0: builder.CreateString(name),
    }
    builder.StartObject(4)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    builder.PrependInt32Slot(2, value.element_type(), 0)
    return builder.EndObject()


def _decode(data: bytes) -> AdapterFormat:
    if data[4:8] != _IDENTIFIER:
        raise ValueError("it does not begin as one")
    root, adapter = Table(data, Table(data, 0).Get(UOffsetTFlags, 0)), AdapterFormat()
    version, adapter._adapter_version, adapter._model_version = (
        root.GetSlot(field, 0, Int32Flags) for field in _FIELDS[:3]
    )
    if version != _FORMAT_VERSION:
        raise ValueError(f"its format is version {version}, and only {_FORMAT_VERSION} is known")
    listed = root.Offset(_FIELDS[3])
    for index in range(root.VectorLen(listed) if listed else 0):
        table = Table(data, root.Indirect(root.Vector(listed) + 4 * index))
        name_at, dims_at, _, raw_at = map(table.Offset, _FIELDS)
        if not (name_at and dims_at and raw_at):
            raise ValueError(f"parameter {index} is incomplete")
        name = table.String(table.Pos + name_at).decode()
        shape = host.shape_of(table.GetVectorAsNumpy(Int64Flags, dims_at))
        dtype = host.element_type_of(table.GetSlot(_FIELDS[2], 0, Int32Flags))
        raw = table.GetVectorAsNumpy(Uint8Flags, raw_at)
        if raw.size != host.byte_size(dtype, shape):
            raise ValueError(f"{name!r} is {dtype}{list(shape)}, but has {raw.size} bytes")
        adapter._parameters[name] = OrtValue(host.over_buffer(raw, dtype, shape))
    return adapter
