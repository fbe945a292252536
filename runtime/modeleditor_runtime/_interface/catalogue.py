"""Finds providers by name, by device and by location. No other module knows which there are."""

from __future__ import annotations

import contextlib
import importlib.metadata
import pkgutil
import warnings
from collections.abc import Iterator
from typing import Any

from .._errors import FallbackWarning, InvalidArgument, ProviderUnavailable
from .provider import Provider

AUTO, HOST = "auto", "cpu"
_ENTRY_POINTS = "modeleditor.providers"
# Imported when first needed. Each is also known by its name + "ExecutionProvider".
_BUILT_IN = {
    HOST: "modeleditor_runtime._cpu.provider:CpuProvider",
    "webgpu": "modeleditor_runtime._webgpu.provider:WebGpuProvider",
    "webnn": "modeleditor_runtime._webnn.provider:WebNnProvider",
}
_registered: dict[str, type[Provider]] = {}


def register_provider(provider: type[Provider]) -> type[Provider]:
    """Make a provider class available under its `name` and `onnxruntime_name`."""
    names = (provider.name.lower(), provider.onnxruntime_name.lower())
    if any(name.removesuffix("executionprovider") in _BUILT_IN or name == AUTO for name in names):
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


def automatic_providers() -> list[type[Provider]]:
    """What `auto` chooses from. A browser is started only by name."""
    return [find_provider(HOST), find_provider("webgpu")]


def known_providers() -> Iterator[type[Provider]]:
    yield from map(find_provider, _BUILT_IN)
    yield from dict.fromkeys(_plugins().values())


def find_provider(name: str) -> type[Provider]:
    """The class that a session would start for this name."""
    key = name.strip().lower()
    if key == AUTO:
        return _with_hardware(warns=True) or find_provider(HOST)
    if path := _BUILT_IN.get(key.removesuffix("executionprovider")):
        return pkgutil.resolve_name(path)
    found = _registered.get(key) or _plugins().get(key)
    if found is None:
        known = dict.fromkeys([*_BUILT_IN, AUTO, *(cls.name for cls in _registered.values())])
        raise ProviderUnavailable(f"there is no provider named {name!r}; there are: {', '.join(known)}")
    return found


def _with_hardware(*, warns: bool = False) -> type[Provider] | None:
    for provider in automatic_providers():
        try:
            if not all(device["software"] for device in provider.devices()):
                return provider
        except ProviderUnavailable as error:
            if warns:
                warnings.warn(f"falling back: {error}", FallbackWarning, stacklevel=6)
    return None


def list_devices() -> list[tuple[type[Provider], dict[str, Any]]]:
    """Each provider that can start here, with the facts of each of its devices."""
    found = []
    for provider in known_providers():
        with contextlib.suppress(ProviderUnavailable):
            found += [(provider, facts) for facts in provider.devices()]
    return found


def get_all_providers() -> list[str]:
    """Under onnxruntime's names, whether or not they can start here. As there, the CPU is last."""
    host, *others = (provider.onnxruntime_name for provider in known_providers())
    return [*others, host]


def get_available_providers() -> list[str]:
    """The providers that can start here, under onnxruntime's names, the fastest first."""
    # Applications pass this list straight to a session, and a software adapter is slower than the CPU.
    available = [*filter(None, [_with_hardware()]), *(provider for provider, _ in list_devices())]
    return list(dict.fromkeys(provider.onnxruntime_name for provider in available))


def get_device() -> str:
    """ "GPU" if there is a hardware adapter, else "CPU"."""
    return "GPU" if _with_hardware() else "CPU"
