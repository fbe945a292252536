"""A guest's tensors, and how they become a session's inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from .failures import Failure

# wasi-nn's name: NumPy's type, and onnxruntime's name.
TYPES: dict[str, tuple[Any, str]] = {
    "FP16": (np.float16, "float16"),
    "FP32": (np.float32, "float"),
    "FP64": (np.float64, "double"),
    "BF16": (ml_dtypes.bfloat16, "bfloat16"),
    "U8": (np.uint8, "uint8"),
    "I32": (np.int32, "int32"),
    "I64": (np.int64, "int64"),
}
MOST_AXES = 64
_BY_DTYPE = {np.dtype(dtype): name for name, (dtype, _) in TYPES.items()} | {np.dtype(bool): "U8"}
_BY_DECLARED = {f"tensor({declared})": name for name, (_, declared) in TYPES.items()} | {"tensor(bool)": "U8"}


@dataclass(eq=False)
class Tensor:
    dimensions: Sequence[int]
    type: str
    data: np.ndarray
    """Bytes."""
    failure: Failure | None = None
    """Why it has no data. A constructor cannot fail, so that is said where the tensor is used."""

    @classmethod
    def from_output(cls, name: str, value: Any) -> Tensor:
        if not isinstance(value, np.ndarray) or value.dtype not in _BY_DTYPE:
            dtype = getattr(value, "dtype", None)
            kind = "no tensor" if dtype is None else f"a tensor of {'strings' if dtype.hasobject else dtype}"
            raise Failure("unsupported-operation", f"output {name!r} is {kind}, which wasi-nn cannot pass")
        if max(value.shape, default=0) >= 1 << 32:
            raise Failure("too-large", f"output {name!r} has shape {list(value.shape)}")
        return cls(
            value.shape, _BY_DTYPE[value.dtype], np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        )

    def as_input(self, declared: Any) -> np.ndarray:
        """`declared` is one of a session's `get_inputs()`."""
        label, shape = f"input {declared.name!r}", list(self.dimensions)
        if self.failure is not None:
            raise Failure(self.failure.code, f"{label}: {self.failure.message}")
        if declared.type not in _BY_DECLARED:
            raise Failure("unsupported-operation", f"{label} is a {declared.type}, which wasi-nn cannot pass")
        if self.type != _BY_DECLARED[declared.type]:
            raise Failure(
                "invalid-argument", f"{label} must be {_BY_DECLARED[declared.type]}, not {self.type}"
            )
        dtype = np.dtype(TYPES[self.type][0])
        if len(self.data) != (needed := math.prod(shape) * dtype.itemsize):
            message = f"{label} has {len(self.data):,} bytes, but {self.type}{shape} takes {needed:,}"
            raise Failure("invalid-argument", message)
        # A scalar and an unknown rank both have no sizes here. The run tells them apart.
        if declared.shape and (
            len(shape) != len(declared.shape)
            or any(
                isinstance(size, int) and size != given
                for size, given in zip(declared.shape, shape, strict=True)
            )
        ):
            raise Failure("invalid-argument", f"{label} must have shape {declared.shape}, not {shape}")
        try:
            array = self.data.view(dtype).reshape(shape)
        except ValueError:
            raise Failure("too-large", f"{label} has shape {shape}") from None
        return array != 0 if declared.type == "tensor(bool)" else array
