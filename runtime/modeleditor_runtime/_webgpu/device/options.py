"""The provider's options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from ..._errors import InvalidArgument

FAMILIES = ("software", "hardware")

SPELLINGS = {
    "powerPreference": "power_preference",
    "forceFallbackAdapter": "force_fallback_adapter",
    "deviceId": "adapter_index",
    "device_id": "adapter_index",
    # These tune onnxruntime's internals, and change no result here.
    **dict.fromkeys([
        "preferredLayout", "enableInt64", "validationMode", "storageBufferCacheMode",
        "uniformBufferCacheMode", "queryResolveBufferCacheMode", "defaultBufferCacheMode",
        "maxStorageBufferBindingSize", "maxNumPendingDispatches", "enableRobustness", "preserveDevice",
    ]),
}  # fmt: skip


@dataclass(frozen=True)
class Options:
    power_preference: Literal["high-performance", "low-power"] = "high-performance"
    force_fallback_adapter: bool = False
    adapter_index: int | None = None
    adapter: Any = None
    device: Any = None
    core_only: bool = False
    kernel_family: Literal["auto", "software", "hardware"] = "auto"

    def __post_init__(self) -> None:
        for name, kind in (("adapter", "GPUAdapter"), ("device", "GPUDevice")):
            if (given := getattr(self, name)) is not None:
                import wgpu

                if not isinstance(given, getattr(wgpu, kind)):
                    raise InvalidArgument(f"webgpu option {name!r} must be a wgpu.{kind}, not {given!r}")
        choices = [name for name in ("device", "adapter", "adapter_index") if getattr(self, name) is not None]
        if len(choices) > 1:
            raise InvalidArgument(f"webgpu options {' and '.join(choices)} each choose the adapter: give one")
