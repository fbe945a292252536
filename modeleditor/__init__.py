"""Build, edit, load and save ONNX models."""

from modeleditor._building.handles import Node, Subgraph, Value
from modeleditor._editing.patterns.matches import Match
from modeleditor._editing.patterns.parts import Capture
from modeleditor._editing.patterns.pattern import Pattern
from modeleditor._errors import ModelError, ModelFileError, UnsafePathError
from modeleditor._files.safetensors import load_safetensors
from modeleditor._graph.types import MapType, OptionalType, SequenceType, SparseTensorType, TensorType
from modeleditor._model.diff import diff
from modeleditor._model.model import Model, from_ir, load

__all__ = [
    "Capture",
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
