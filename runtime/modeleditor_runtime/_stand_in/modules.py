"""Puts this runtime's modules under onnxruntime's names."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import backend, datasets
from .._environment import API_VERSION, real_onnxruntime_folder
from .._errors import Fail
from .._interface.lineup import ProviderRequest
from .._refusals import NATIVE
from .._session.compiler import ModelCompiler
from .._session.session import InferenceSession
from ..capi import onnxruntime_inference_collection, onnxruntime_pybind11_state
from .type_helper import TypeHelper

_NAME, _LIBRARY = "onnxruntime", "onnxruntime_pybind11_state"


def stand_in_for_onnxruntime(provider: ProviderRequest | None = None) -> None:
    """Make `import onnxruntime` give this runtime. Call it before importing the libraries that use it.

    With a `provider`, every session runs there, whichever providers the library asks for.
    """
    existing = sys.modules.get(_NAME)
    if existing is not None and not hasattr(existing, "stand_in_for_onnxruntime"):
        raise Fail(
            "onnxruntime is already imported; call stand_in_for_onnxruntime() before anything imports it"
        )
    forced = {
        cls.__name__: type(cls.__name__, (cls,), {"_forced_provider": provider})
        for cls in ((InferenceSession, ModelCompiler) if provider is not None else ())
    }
    real = real_onnxruntime_folder()
    versions = {"__version__": API_VERSION, "version": API_VERSION, "package_name": _NAME}
    _module("", _public(sys.modules["modeleditor_runtime"]) | forced | versions, real)
    _module(".capi", {}, real and real / "capi")
    _module(".capi.onnxruntime_inference_collection", _public(onnxruntime_inference_collection) | forced)
    state = _public(onnxruntime_pybind11_state) | forced
    if real is not None:
        state = {name: member for name, member in state.items() if name not in NATIVE}
        state["__getattr__"] = functools.partial(_native_member, real / "capi")
    _module(f".capi.{_LIBRARY}", state)
    _module(".capi._pybind_state", state)
    _module(".datasets", _public(datasets))
    _module(".backend", _public(backend))
    _module(".backend.backend", _public(backend) | {"OnnxRuntimeBackend": backend.Backend})
    _module(".backend.backend_rep", {"OnnxRuntimeBackendRep": backend.BackendRep})
    if real is None:
        _module(".transformers", {})
        _module(".transformers.io_binding_helper", {"TypeHelper": TypeHelper})
    if not any(importlib.metadata.distributions(name=_NAME)):
        sys.meta_path.append(_DistributionFinder())


def _public(module: types.ModuleType) -> dict[str, Any]:
    return {
        name: member
        for name, member in vars(module).items()
        if not name.startswith("_") and not isinstance(member, types.ModuleType)
    }


def _module(suffix: str, members: Mapping[str, Any], folder: Path | None = None) -> None:
    """Submodules that are not put here, such as onnxruntime's tools, are imported from `folder`."""
    name = _NAME + suffix
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)] if folder else []
    module = sys.modules[name] = sys.modules.get(name) or importlib.util.module_from_spec(spec)
    vars(module).update(members, __file__=str(folder / "__init__.py") if folder else __file__)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _native_member(folder: Path, name: str) -> Any:
    if name not in NATIVE:
        raise AttributeError(f"the stand-in for onnxruntime.capi has no {name!r}")
    return getattr(_native_library(folder), name)


@functools.cache
def _native_library(folder: Path) -> types.ModuleType:
    """Under a name of its own, so that it does not take the stand-in's place."""
    spec = importlib.machinery.PathFinder.find_spec(f"_real_onnxruntime.{_LIBRARY}", [str(folder)])
    if spec is None or spec.loader is None:
        raise ImportError(f"{folder} has no {_LIBRARY} for this Python")
    library = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(library)
    return library


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {API_VERSION}\n"
        return {"METADATA": metadata, "top_level.txt": _NAME}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    """Libraries ask `importlib.metadata` whether onnxruntime is installed."""

    def find_spec(self, *_: Any, **__: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        if (getattr(context, "name", None) or _NAME).lower() == _NAME:
            yield _Distribution()
