"""Build, edit, load and save ONNX models."""

from modeleditor._diff import diff
from modeleditor._editing._patterns import Match, Pattern
from modeleditor._errors import ModelError, ModelFileError, UnsafePathError
from modeleditor._handles import Node, Subgraph, Value
from modeleditor._model import Model, from_ir, load
from modeleditor._safetensors import load_safetensors
from modeleditor._types import MapType, OptionalType, SequenceType, SparseTensorType, TensorType

__all__ = [
    "MapType",
    "Match",
    "Model",
    "ModelError",
    "ModelFileError",
    "Node",
    "OptionalType",
    "Pattern",
    "SequenceType",
    "SparseTensorType",
    "Subgraph",
    "TensorType",
    "UnsafePathError",
    "Value",
    "diff",
    "from_ir",
    "load",
    "load_safetensors",
]
