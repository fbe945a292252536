"""Lets programs written for onnxruntime run on this runtime, unmodified."""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
import types
from typing import Any

from .. import _errors
from .._errors import Fail
from .._interface.lineup import ProviderRequest
from . import session

_API_VERSION = "1.32.0"
"""The release of onnxruntime whose interface this follows. Libraries parse it to choose their calls."""


def stand_in_for_onnxruntime(provider: ProviderRequest | None = None) -> None:
    """Make `import onnxruntime` give this runtime. Call it before importing the libraries that use it.

    With a `provider`, every session runs there, whichever providers the library asks for.
    """
    existing = sys.modules.get("onnxruntime")
    if existing is not None and not hasattr(existing, "stand_in_for_onnxruntime"):
        raise Fail(
            "onnxruntime is already imported; call stand_in_for_onnxruntime() before anything imports it"
        )
    runtime = importlib.import_module("modeleditor_runtime")
    names = {name: getattr(runtime, name) for name in runtime.__all__}
    if provider is not None:
        names["InferenceSession"] = _session_on(provider)
    state = _module(
        "onnxruntime.capi.onnxruntime_pybind11_state", **names, NotImplemented=_errors.Unsupported
    )
    collection = _module("onnxruntime.capi.onnxruntime_inference_collection", **names)
    capi = _module(
        "onnxruntime.capi", onnxruntime_pybind11_state=state, onnxruntime_inference_collection=collection
    )
    _module("onnxruntime", **names, capi=capi, __version__=_API_VERSION, preload_dlls=_preload_dlls)


def _module(name: str, **members: Any) -> types.ModuleType:
    module = sys.modules.setdefault(name, types.ModuleType(name))
    vars(module).update(
        members, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None, is_package=True)
    )
    return module


def _preload_dlls(*_: object, **__: object) -> None:
    """onnxruntime loads CUDA's libraries here. This runtime needs none."""


def _session_on(provider: ProviderRequest) -> type[session.InferenceSession]:
    class InferenceSession(session.InferenceSession):
        def _start(self, requests: object, options: object) -> Any:
            return super()._start([provider], None)

    return InferenceSession
