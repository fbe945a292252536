"""The one part of `onnxruntime.transformers` that libraries need to run a model."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
import onnx_ir as ir

from .._session.session import InferenceSession

_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _found({argument.name: argument.type for argument in ort_session.get_inputs()}, name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _found({argument.name: argument.type for argument in ort_session.get_outputs()}, name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return int(_found(_TYPES, ort_type))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _found(_TYPES, ort_type).numpy().type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return _found(vars(importlib.import_module("torch")), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        arguments = ort_session.get_inputs() + ort_session.get_outputs()
        return {argument.name: TypeHelper.ort_type_to_onnx_type(argument.type) for argument in arguments}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        arguments = ort_session.get_inputs() + ort_session.get_outputs()
        return {argument.name: TypeHelper.ort_type_to_numpy_type(argument.type) for argument in arguments}


def _found(table: dict[str, Any], key: str) -> Any:
    if key not in table:
        raise ValueError(f"{key!r} has no known type")
    return table[key]
