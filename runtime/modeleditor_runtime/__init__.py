"""Runs ONNX models on the CPU and on WebGPU, through onnxruntime's Python interface."""

from . import _api, capi
from ._api import *
from ._api import version as __version__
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
    ModelLoadCanceled,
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
from ._stand_in.modules import stand_in_for_onnxruntime

__all__ = [
    "AmbiguousContextSource", "ContextError", "ContextNotSupported", "CorruptContext", "DanglingContext",
    "DeviceLost", "EPFail", "Error", "Fail", "FallbackDisabled", "FallbackWarning", "IncompatibleContext",
    "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "MissingContext", "ModelLoadCanceled", "NoSuchFile",
    "NodePlacement", "OutOfMemory", "ProviderUnavailable", "RuntimeException", "UnclaimedContext",
    "UnsafeContextPath", "Unsupported", "VerificationFailed", "stand_in_for_onnxruntime",
]  # fmt: skip
__all__ += _api.__all__
