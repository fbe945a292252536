"""onnxruntime's descriptions of devices and their memory."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ..._environment import package_name, version
from ..._errors import InvalidArgument
from ..._interface.catalogue import list_devices
from ..._interface.provider import Provider
from ..._refusals import refused
from .locations import CPU, GPU_BUFFER


class OrtDeviceVendorId(enum.IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


_Kind = OrtMemoryInfoDeviceType
_KINDS = {
    **{kind.name.lower(): kind for kind in _Kind},
    **dict.fromkeys(("webgpu", "cuda", "dml"), _Kind.GPU),
    "cann": _Kind.NPU,
}
_VENDORS = {
    "webgpu": OrtDeviceVendorId.NONE,
    "cuda": OrtDeviceVendorId.NVIDIA,
    "dml": OrtDeviceVendorId.MICROSOFT,
    "cann": OrtDeviceVendorId.HUAWEI,
}
_WEBGPU_MEMORY = "WebGPU_Buf"
_MEMORY_NAMES = {"Cpu": CPU, _WEBGPU_MEMORY: "webgpu", "WebGPU_Buffer": "webgpu", "Cuda": "cuda"}


def get_ort_device_type(device_type: str) -> int:
    if device_type not in _KINDS:
        raise InvalidArgument(f"{device_type!r} is no device type; use one of {', '.join(_KINDS)}")
    return _KINDS[device_type]


def get_vendor_id_for_device_type(device_type: str) -> OrtDeviceVendorId | None:
    return _VENDORS.get(device_type)


class Place(NamedTuple):
    """The arguments by which an `OrtValue` is put on a device."""

    device_type: str
    device_id: int
    vendor_id: int


class OrtDevice:
    """Made by `make`, or as in `capi` from a device type, a memory type, perhaps a vendor, and an index."""

    cpu, gpu, npu, fpga, webgpu, cuda, dml, cann = (
        staticmethod(functools.partial(get_ort_device_type, name))
        for name in ("cpu", "gpu", "npu", "fpga", "webgpu", "cuda", "dml", "cann")
    )

    def __init__(self, c_ort_device: OrtDevice | int, *numbers: int) -> None:
        self._memory_type: int
        self._place: Place
        if isinstance(c_ort_device, OrtDevice):
            self._memory_type, self._place = c_ort_device._memory_type, c_ort_device._place
        else:
            self._memory_type, *vendor, index = numbers
            self._place = Place(_Kind(c_ort_device).name.lower(), index, vendor[0] if vendor else 0)

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        vendor = _VENDORS.get(ort_device_name, 0) if vendor_id < 0 else vendor_id
        return OrtDevice(get_ort_device_type(ort_device_name), OrtDevice.default_memory(), vendor, device_id)

    @staticmethod
    def default_memory() -> int:
        return OrtDeviceMemoryType.DEFAULT

    def device_type(self) -> int:
        return _KINDS[self._place.device_type]

    def device_id(self) -> int:
        return self._place.device_id

    def device_vendor_id(self) -> int:
        return self._place.vendor_id

    def device_mem_type(self) -> int:
        return self._memory_type

    def _get_c_device(self) -> Self:
        return self

    vendor_id, mem_type = device_vendor_id, device_mem_type


@dataclass(init=False)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType
    device_vendor_id: int

    def __init__(self, name: str, allocator_type: int, device_id: int, mem_type: int) -> None:
        if name not in _MEMORY_NAMES:
            raise InvalidArgument(
                f"no memory is named {name!r}: use one of {list(_MEMORY_NAMES)}, or create_v2"
            )
        self._device_type = _MEMORY_NAMES[name]
        self.name = _WEBGPU_MEMORY if self._device_type == "webgpu" else name
        self.allocator_type, self.mem_type = OrtAllocatorType(allocator_type), OrtMemType(mem_type)
        self.device_id, self.device_vendor_id = device_id, _VENDORS.get(self._device_type, 0)
        self.device_mem_type = OrtDeviceMemoryType.DEFAULT

    @classmethod
    def create_v2(
        cls,
        name: str,
        device_type: int,
        vendor_id: int,
        device_id: int,
        device_mem_type: int,
        alignment: int,
        allocator_type: int,
    ) -> Self:
        info = cls("Cpu", allocator_type, device_id, OrtMemType.DEFAULT)
        info.name, info._device_type, info.device_vendor_id = name, _Kind(device_type).name.lower(), vendor_id
        info.device_mem_type = OrtDeviceMemoryType(device_mem_type)
        return info

    @classmethod
    def _of(cls, location: str | None, device_id: int = 0) -> Self:
        info = cls("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, device_id, OrtMemType.DEFAULT)
        if location is not None:
            info.name, info._device_type = _WEBGPU_MEMORY if location == GPU_BUFFER else location, location
            info.allocator_type = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
        return info

    @property
    def _place(self) -> Place:
        if self.mem_type or self.device_mem_type:  # Both say that the host can read it.
            return Place(CPU, 0, 0)
        return Place(self._device_type, self.device_id, self.device_vendor_id)


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor_id: int
    vendor: str
    device_id: int
    metadata: dict[str, str]


@dataclass(frozen=True)
class OrtEpDevice:
    """A provider on one device. `ep_options` are those that start it there."""

    ep_name: str
    ep_vendor: str
    ep_metadata: dict[str, str]
    ep_options: dict[str, str]
    device: OrtHardwareDevice
    _location: str | None

    create_sync_stream = refused("create_sync_stream")

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        if self._location is None or memory_type != OrtDeviceMemoryType.DEFAULT:
            return None
        return OrtMemoryInfo._of(self._location, self.device.device_id)


def ep_device(provider: type[Provider], facts: dict[str, Any]) -> OrtEpDevice:
    vendor_id, index = facts.get("vendor_id", 0), facts.get("index")
    hardware = OrtHardwareDevice(
        OrtHardwareDeviceType.CPU if facts["software"] else OrtHardwareDeviceType.GPU,
        vendor_id,
        next((vendor.name for vendor in OrtDeviceVendorId if vendor and vendor == vendor_id), ""),
        index or 0,
        {key: str(value) for key, value in facts.items()},
    )
    options = {} if index is None else {"device_id": str(index)}
    return OrtEpDevice(
        provider.onnxruntime_name, package_name, {"version": version}, options, hardware, provider.location
    )


def get_ep_devices() -> list[OrtEpDevice]:
    return [ep_device(provider, facts) for provider, facts in list_devices()]


def get_hardware_devices() -> list[OrtHardwareDevice]:
    return [entry.device for entry in get_ep_devices()]
