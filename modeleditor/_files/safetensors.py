"""Mapping a safetensors file as arrays."""

from __future__ import annotations

import json
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx_ir as ir

from modeleditor._errors import ModelFileError
from modeleditor._files.files import StrPath
from modeleditor._graph.mapping import map_file
from modeleditor._graph.storage import own_copy, tensor_over

_DTYPES: dict[str, type] = {
    "BOOL": np.bool_,
    "U8": np.uint8,
    "I8": np.int8,
    "U16": np.uint16,
    "I16": np.int16,
    "U32": np.uint32,
    "I32": np.int32,
    "U64": np.uint64,
    "I64": np.int64,
    "F16": np.float16,
    "F32": np.float32,
    "F64": np.float64,
    "C64": np.complex64,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def load_safetensors(path: StrPath) -> dict[str, np.ndarray]:
    """Map a safetensors file as read-only arrays. Only 4-bit ones, which are unpacked, are read now."""
    import safetensors

    data = map_file(Path(path))
    try:
        # The library validates the header, but its NumPy reader would copy every tensor.
        with safetensors.safe_open(path, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        raise ModelFileError(f"{path} is truncated, damaged or not a safetensors file: {error}") from None
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    arrays: dict[str, np.ndarray] = {}
    for name, entry in header.items():
        first, last = entry["data_offsets"]
        stored = data[start + first : start + last]
        if entry["dtype"] in _DTYPES:
            arrays[name] = stored.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        elif entry["dtype"] == "F4":
            arrays[name] = own_copy(tensor_over(stored, ir.DataType.FLOAT4E2M1, entry["shape"]).numpy())
        else:
            warnings.warn(
                f"{path}: {name!r} is left out, as its type {entry['dtype']} is not supported", stacklevel=2
            )
    return arrays
