"""Reads sets of inputs: .npz and .npy files, and ONNX's test data."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ..._errors import ConformanceError

InputSet = Mapping[str, Any] | str | os.PathLike[str]
Inputs = InputSet | Sequence[InputSet]

_NUMBERED = re.compile(r"input_(\d+)\.pb", re.IGNORECASE)
_READ_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    KeyError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    DecodeError,
)


def read_sets(graph: ir.Graph, inputs: Inputs | None) -> list[tuple[str, dict[str, Any]]]:
    """Each set, with what to call it. Without any there is one, which is empty."""
    if inputs is None or isinstance(inputs, Mapping):
        return [("", dict(inputs or {}))]
    required = [value for value in graph.inputs if value.const_value is None]
    found: list[tuple[str, dict[str, Any]]] = []
    for number, item in enumerate([inputs] if isinstance(inputs, str | os.PathLike) else inputs, 1):
        if isinstance(item, Mapping):
            found.append((f"set {number}", dict(item)))
        elif isinstance(item, str | os.PathLike):
            found += ((str(path), _read(path, required)) for path in _sets_at(Path(item)))
        else:
            raise ConformanceError(
                f"a set of inputs is a mapping by name or a path, not {type(item).__name__}"
            )
    return found or [("", {})]


def files_of(inputs: Sequence[Path]) -> set[Path]:
    """Every file that `read_sets` reads."""
    places = (place for path in inputs for place in _sets_at(path))
    return {file for place in places for file in (_tensor_files(place) if place.is_dir() else [place])}


def _in_order(paths: Iterator[Path]) -> list[Path]:
    visible = (path for path in paths if not path.name.startswith("."))
    return sorted(visible, key=lambda path: (len(path.name), path.name))


def _tensor_files(folder: Path) -> list[Path]:
    return [path for path in _in_order(folder.iterdir()) if _NUMBERED.fullmatch(path.name)]


def _sets_at(path: Path) -> list[Path]:
    if not path.is_dir() or _tensor_files(path):
        return [path]
    entries = _in_order(path.iterdir())
    found = [entry for entry in entries if entry.is_dir() and _tensor_files(entry)]
    found += [entry for entry in entries if entry.suffix.lower() == ".npz"]
    if not found:
        raise ConformanceError(f"{path} has no .npz files, input_N.pb files or test_data_set_N folders")
    return found


def _read(path: Path, required: list[ir.Value]) -> dict[str, Any]:
    if path.is_dir():
        return {key: x for file in _tensor_files(path) for key, x in _read(file, required).items()}
    is_tensor = path.suffix.lower() == ".pb"
    try:
        return _read_proto(path, required) if is_tensor else _read_arrays(path, required)
    except _READ_ERRORS as error:
        # NumPy would advise unpickling whatever it does not recognise.
        cause = "it is no such file, or holds Python objects" if "pickle" in str(error) else error
        form = "one of ONNX's tensors" if is_tensor else "a .npz or .npy file"
        raise ConformanceError(f"cannot read {path} as {form}: {cause}") from None


def _read_arrays(path: Path, required: list[ir.Value]) -> dict[str, Any]:
    with path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        arrays = {"arr_0": stored} if isinstance(stored, np.ndarray) else dict(stored)
    # np.savez numbers the arrays that it is given without names.
    names = [value.name for value in required]
    by_position = {f"arr_{position}": name or "" for position, name in enumerate(names)}
    return {key if key in names else by_position.get(key, key): array for key, array in arrays.items()}


def _read_proto(path: Path, required: list[ir.Value]) -> dict[str, Any]:
    """A tensor's own name decides, or else the file's number."""
    data, position = path.read_bytes(), int(match[1]) if (match := _NUMBERED.fullmatch(path.name)) else 0
    if position >= len(required):
        raise ValueError(f"the model has only {len(required)} inputs")
    value = required[position]
    if isinstance(value.type, ir.SequenceType):
        return {value.name or "": onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(data))}
    if isinstance(value.type, ir.OptionalType):
        return {value.name or "": onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(data))}
    tensor = onnx.TensorProto.FromString(data)
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("it holds no elements of its own")
    is_named = any(other.name == tensor.name for other in required)
    return {tensor.name if is_named else value.name or "": onnx.numpy_helper.to_array(tensor)}
