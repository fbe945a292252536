"""Finds providers by name and starts a session's list of them."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import pkgutil
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from .._config_keys import WEBGPU_PREFIX
from .._errors import FallbackWarning, InvalidArgument, ProviderUnavailable
from .._webgpu.device import forks
from .._webgpu.device.options import parse_options
from .provider import Provider

ProviderRequest = str | tuple[str, Mapping[str, Any]] | Provider

_ENTRY_POINTS = "modeleditor.providers"
_CPU = "modeleditor_runtime._cpu.provider:CpuProvider"
_WEBGPU = "modeleditor_runtime._webgpu.provider:WebGpuProvider"
_BUILT_IN = {"cpu": _CPU, "cpuexecutionprovider": _CPU, "webgpu": _WEBGPU, "webgpuexecutionprovider": _WEBGPU}
_registered: dict[str, type[Provider]] = {}

# Options that are written beside a provider's own but that the session acts on.
_SESSION_OPTIONS = {
    "force_cpu_nodes": "force_cpu_nodes",
    "forceCpuNodeNames": "force_cpu_nodes",
    "enable_graph_capture": "enable_graph_capture",
    "enableGraphCapture": "enable_graph_capture",
    "verify": "verify",
}


def register_provider(provider: type[Provider]) -> type[Provider]:
    """Make a provider class available under its `name` and `onnxruntime_name`."""
    names = (provider.name.lower(), provider.onnxruntime_name.lower())
    if any(name in _BUILT_IN or name == "auto" for name in names):
        raise InvalidArgument(f"the provider name {provider.name!r} is taken")
    _registered.update(dict.fromkeys(names, provider))
    return provider


def _plugins() -> dict[str, type[Provider]]:
    for entry in importlib.metadata.entry_points(group=_ENTRY_POINTS):
        try:
            register_provider(entry.load())
        except Exception as error:
            warnings.warn(f"the provider plugin {entry.value!r} did not load: {error}", stacklevel=2)
    return _registered


def provider_class(name: str) -> type[Provider]:
    key = name.strip().lower()
    if key == "auto":
        if forks.inherited and forks.found_hardware:
            warnings.warn(f"falling back: {forks.ADVICE}", FallbackWarning, stacklevel=5)
        key = "webgpu" if _has_hardware_adapter() else "cpu"
    if key in _BUILT_IN:
        return pkgutil.resolve_name(_BUILT_IN[key])
    found = _registered.get(key) or _plugins().get(key)
    if found is None:
        known = ", ".join(
            dict.fromkeys(["cpu", "webgpu", "auto", *(cls.name for cls in _registered.values())])
        )
        raise ProviderUnavailable(f"there is no provider named {name!r}; there are: {known}")
    return found


def _adapters() -> list[dict[str, Any]]:
    from .._webgpu.device.adapters import list_adapters

    return list_adapters()


def _has_hardware_adapter() -> bool:
    return any("gpu" in str(adapter["adapter_type"]).lower() for adapter in _adapters())


def get_available_providers() -> list[str]:
    """The providers that can start here, under onnxruntime's names, the fastest first."""
    names = ["WebGpuExecutionProvider"] * bool(_adapters()) + ["CPUExecutionProvider"]
    # Applications pass this list straight to a session, and a software adapter is slower than the CPU.
    ordered = names if _has_hardware_adapter() else names[::-1]
    return list(dict.fromkeys([*ordered, *(cls.onnxruntime_name for cls in _plugins().values())]))


def get_device() -> str:
    """ "GPU" if there is a hardware adapter, else "CPU"."""
    return "GPU" if _has_hardware_adapter() else "CPU"


class ProviderList:
    """Started providers in order of preference, the CPU last. They are closed with the last reference."""

    def __init__(
        self,
        requests: Sequence[ProviderRequest] | None,
        options: Sequence[Mapping[str, Any]] | None,
        *,
        threads: int,
        may_fall_back: bool,
        webgpu_options: Mapping[str, Any] | None = None,
    ) -> None:
        """`webgpu_options` go to WebGPU if it is among the providers, and yield to those beside its name."""
        self._webgpu_options = webgpu_options or {}
        self.session_options: dict[str, Any] = {}
        self.started: list[Provider] = []
        self._threads = {"threads": threads} if threads else {}
        cpu = provider_class("cpu")
        with contextlib.ExitStack() as self._owned:
            listed = _with_options(requests, options)
            for position, request in enumerate(listed):
                try:
                    self.started.append(request if isinstance(request, Provider) else self._start(*request))
                except ProviderUnavailable as error:
                    if not may_fall_back:
                        raise
                    warnings.warn(f"falling back: {error}", FallbackWarning, stacklevel=4)
                # The CPU claims all that any provider can, so nothing after it would be asked.
                if self.started and isinstance(self.started[-1], cpu):
                    if len(self.started) > 1 and not may_fall_back:
                        raise InvalidArgument("the CPU is listed as a fallback, but fallback is disabled")
                    _warn_of_unreached(listed[position + 1 :])
                    break
            else:
                self.started.append(self._start("cpu", {}))
            weakref.finalize(self, self._owned.pop_all().close).atexit = False

    def _start(self, name: str, options: Mapping[str, Any]) -> Provider:
        cls = provider_class(name)
        is_cpu = cls is provider_class("cpu")
        own = dict(self._threads) if is_cpu else {}
        if cls.name == "webgpu":
            options = {**self._webgpu_options, **options}
        shared, given = _sorted_out(options)
        if is_cpu and name.strip().lower() == "auto":
            # These are for the GPU that it may choose, and a mistake must not wait for a machine with one.
            parse_options(given)
            shared.pop("enable_graph_capture", None)
        else:
            own.update(given)
        self.session_options.update(shared)
        provider = cls(own)
        self._owned.callback(provider.close)
        return provider


def _warn_of_unreached(requests: Sequence[tuple[str, Mapping[str, Any]] | Provider]) -> None:
    """A bare name is no mistake: applications pass the list of all that are available."""
    for request in requests:
        if not isinstance(request, Provider) and request[1]:
            warnings.warn(
                f"{request[0]!r} comes after the CPU, so it and its options are unused", stacklevel=5
            )


def _sorted_out(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that the session acts on, and the provider's own."""
    names = {key: _SESSION_OPTIONS.get(str(key).removeprefix(WEBGPU_PREFIX)) for key in options}
    shared = {name: options[key] for key, name in names.items() if name and options[key] is not None}
    return shared, {key: options[key] for key, name in names.items() if not name}


def _with_options(
    requests: Sequence[ProviderRequest] | None, options: Sequence[Mapping[str, Any]] | None
) -> list[tuple[str, Mapping[str, Any]] | Provider]:
    if isinstance(requests, str):
        requests = [requests]
    if options and len(options) != len(requests or ()):
        raise InvalidArgument("providers and provider_options must have the same length")
    requests = requests or [os.environ.get("MODELEDITOR_PROVIDER") or "cpu"]
    paired: list[tuple[str, Mapping[str, Any]] | Provider] = []
    for request, given in zip(requests, options or [{}] * len(requests), strict=True):
        match request:
            case str():
                paired.append((request, given or {}))
            case Provider() if given:
                raise InvalidArgument(
                    f"provider {request.name!r} is started, and cannot take {sorted(given)}"
                )
            case Provider():
                paired.append(request)
            case (str() as name, Mapping() as own):
                paired.append((name, {**own, **(given or {})}))
            case _:
                raise InvalidArgument(f"a provider is a name or a (name, options) pair, not {request!r}")
    return paired
