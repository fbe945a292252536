"""Finding the machine's WebGPU adapters and choosing one."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..._errors import ProviderUnavailable
from . import forks
from .options import Options

_ADVICE = {
    "linux": "Install Mesa's Vulkan drivers, which include a software one: "
    "`sudo apt install mesa-vulkan-drivers` (`dnf` has the same package).",
    "win32": "Install the graphics driver, or a software one: `conda install -c conda-forge mesa-lavapipe`.",
    "darwin": "Metal is part of macOS: `softwareupdate --install --all`. A virtual machine needs a GPU.",
}


def is_software(adapter: Any) -> bool:
    return bool(adapter.info["adapter_type"] == "CPU")


def _adapters() -> tuple[Any, ...]:
    """Best first: hardware before software, and OpenGL, the least capable backend, last of each."""
    return () if forks.inherited else _enumerate()


@functools.cache
def _enumerate() -> tuple[Any, ...]:
    forks.started = True
    import wgpu

    def rank(adapter: Any) -> tuple[bool, bool, bool]:
        info = adapter.info
        return is_software(adapter), "GL" in info["backend_type"], info["adapter_type"] != "DiscreteGPU"

    adapters = tuple(sorted(wgpu.gpu.enumerate_adapters_sync(), key=rank))
    forks.found_hardware = not all(map(is_software, adapters))
    return adapters


def describe_adapter(adapter: Any) -> dict[str, str]:
    info = adapter.info
    return {
        "adapter": info["device"],
        "driver": info["description"],
        "backend": info["backend_type"],
        "adapter_type": "software" if is_software(adapter) else info["adapter_type"],
    }


def number_adapter(adapter: Any) -> dict[str, int]:
    """Its place in the list, and its maker's PCI number."""
    listed = _adapters()
    alike = (index for index, other in enumerate(listed) if other.info == adapter.info)
    index = listed.index(adapter) if adapter in listed else next(alike, 0)
    return {"device_id": index, "vendor_id": adapter.info["vendor_id"]}


def list_adapters() -> list[dict[str, Any]]:
    """Every adapter, best first. `index` is what the `adapter_index` option takes."""
    return [
        {
            "index": index,
            **describe_adapter(adapter),
            "vendor_id": adapter.info["vendor_id"],
            "software": is_software(adapter),
        }
        for index, adapter in enumerate(_adapters())
    ]


def choose_adapter(options: Options) -> Any:
    if options.adapter is not None:
        return options.adapter
    adapters = _adapters()
    advice = _ADVICE.get(sys.platform, _ADVICE["linux"])
    if not adapters:
        raise ProviderUnavailable(f"no WebGPU adapter was found. {advice}")
    if options.adapter_index is not None:
        if options.adapter_index >= len(adapters):
            known = "; ".join(f"{index}: {adapter.info['device']}" for index, adapter in enumerate(adapters))
            raise ProviderUnavailable(f"there is no WebGPU adapter {options.adapter_index} ({known})")
        return adapters[options.adapter_index]
    if options.force_fallback_adapter:
        software = [adapter for adapter in adapters if is_software(adapter)]
        if not software:
            raise ProviderUnavailable(f"force_fallback_adapter needs a software adapter. {advice}")
        return software[0]
    if options.power_preference == "low-power":
        return next((a for a in adapters if a.info["adapter_type"] == "IntegratedGPU"), adapters[0])
    return adapters[0]
