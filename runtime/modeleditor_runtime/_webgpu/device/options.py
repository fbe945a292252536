"""The provider's options, typed, from Python values or from onnxruntime's strings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._config_keys import WEBGPU_PREFIX
from ..._errors import InvalidArgument

FAMILIES = ("software", "hardware")


@dataclass(frozen=True)
class Options:
    power_preference: str = "high-performance"
    force_fallback_adapter: bool = False
    adapter_index: int | None = None
    adapter: Any = None
    device: Any = None
    core_only: bool = False
    kernel_family: str = "auto"


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value)

    return parse


def _flag(value: Any) -> bool:
    return _one_of("0", "1", "false", "true")(str(value).lower()) in ("1", "true")


def _index(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError("a whole number from 0")
    return int(value)


def _wgpu_object(class_name: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        import wgpu

        if not isinstance(value, getattr(wgpu, class_name)):
            raise ValueError(f"a wgpu.{class_name}")
        return value

    return parse


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "power_preference": _one_of("high-performance", "low-power"),
    "force_fallback_adapter": _flag,
    "adapter_index": _index,
    "adapter": _wgpu_object("GPUAdapter"),
    "device": _wgpu_object("GPUDevice"),
    "core_only": _flag,
    "kernel_family": _one_of("auto", *FAMILIES),
}
_ONNXRUNTIME_SPELLINGS = {
    "powerPreference": "power_preference",
    "forceFallbackAdapter": "force_fallback_adapter",
    "deviceId": "adapter_index",
    "device_id": "adapter_index",
}
# These tune onnxruntime's internals, and change no result here.
_WITHOUT_EFFECT = {
    "preferredLayout", "enableInt64", "validationMode", "storageBufferCacheMode", "uniformBufferCacheMode",
    "queryResolveBufferCacheMode", "defaultBufferCacheMode", "maxStorageBufferBindingSize",
    "maxNumPendingDispatches", "enableRobustness", "preserveDevice",
}  # fmt: skip


def parse_options(given: Mapping[str, Any]) -> Options:
    parsed = {}
    for key, value in given.items():
        name = str(key).removeprefix(WEBGPU_PREFIX)
        name = _ONNXRUNTIME_SPELLINGS.get(name, name)
        if value is None or name in _WITHOUT_EFFECT:
            continue
        if name not in _PARSERS:
            raise InvalidArgument(f"unknown WebGPU option {key!r}; the options are {', '.join(_PARSERS)}")
        try:
            parsed[name] = _PARSERS[name](value)
        except ValueError as expected:
            raise InvalidArgument(f"WebGPU option {key!r} must be {expected}, not {value!r}") from None
    choices = [name for name in ("device", "adapter", "adapter_index") if name in parsed]
    if len(choices) > 1:
        raise InvalidArgument(f"WebGPU options {' and '.join(choices)} each choose the adapter: give one")
    return Options(**parsed)
