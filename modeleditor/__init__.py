"""Build, edit, load and save ONNX models."""

from modeleditor._errors import ModelError, ModelFileError, UnsafePathError
from modeleditor._handles import Node, Subgraph, Value
from modeleditor._model import Model, load
from modeleditor._safetensors import load_safetensors
from modeleditor._types import MapType, OptionalType, SequenceType, SparseTensorType, TensorType

__all__ = [
    "MapType",
    "Model",
    "ModelError",
    "ModelFileError",
    "Node",
    "OptionalType",
    "SequenceType",
    "SparseTensorType",
    "Subgraph",
    "TensorType",
    "UnsafePathError",
    "Value",
    "load",
    "load_safetensors",
]
