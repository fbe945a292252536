"""Runs ONNX models on the CPU and on WebGPU, through onnxruntime's Python interface."""

import importlib.metadata

from . import capi as capi
from ._errors import (
    AmbiguousContextSource,
    ContextError,
    ContextNotSupported,
    CorruptContext,
    DanglingContext,
    DeviceLost,
    EPFail,
    Error,
    Fail,
    FallbackDisabled,
    FallbackWarning,
    IncompatibleContext,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    MissingContext,
    NoSuchFile,
    OutOfMemory,
    ProviderUnavailable,
    RuntimeException,
    UnclaimedContext,
    UnsafeContextPath,
    Unsupported,
    VerificationFailed,
)
from ._graph.placement import NodePlacement
from ._interface.catalogue import get_available_providers, get_device
from ._log import set_default_logger_severity
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._session.binding import IOBinding
from ._session.session import InferenceSession
from ._session.signature import ModelMetadata, NodeArg
from ._session.stand_in import stand_in_for_onnxruntime
from ._session.values import OrtValue
from .capi import onnxruntime_pybind11_state as _exceptions  # noqa: F401 - reachable as an attribute, as in onnxruntime

__version__ = importlib.metadata.version("modeleditor")

__all__ = [
    "AmbiguousContextSource",
    "ContextError",
    "ContextNotSupported",
    "CorruptContext",
    "DanglingContext",
    "DeviceLost",
    "EPFail",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "FallbackDisabled",
    "FallbackWarning",
    "GraphOptimizationLevel",
    "IOBinding",
    "IncompatibleContext",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "MissingContext",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NodePlacement",
    "OrtValue",
    "OutOfMemory",
    "ProviderUnavailable",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "UnclaimedContext",
    "UnsafeContextPath",
    "Unsupported",
    "VerificationFailed",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "stand_in_for_onnxruntime",
]
