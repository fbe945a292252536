"""Several `OrtValue`s at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import InvalidArgument
from . import host_memory as host
from .devices import OrtDevice
from .locations import CPU, PINNED
from .ort_value import OrtValue


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Copy each source into its destination, on whichever devices they are."""
    if len(src) != len(dst):
        raise InvalidArgument(f"there are {len(src)} sources and {len(dst)} destinations")
    if stream is not None:
        raise InvalidArgument("stream must be None: a device has one queue")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


class OrtValueVector(list[OrtValue]):
    def push_back(self, dlpack_tensor: Any) -> None:
        """Append an `OrtValue`, or anything that `OrtValue.from_dlpack` takes."""
        is_value = isinstance(dlpack_tensor, OrtValue)
        self.append(dlpack_tensor if is_value else OrtValue.from_dlpack(dlpack_tensor))

    def push_back_batch(
        self,
        tensors: Sequence[Any],
        addresses: Sequence[int],
        element_types: Sequence[Any],
        shapes: Sequence[Sequence[int]],
        devices: Sequence[OrtDevice],
    ) -> None:
        """Append host memory by its addresses, which must stay valid. A type may be torch's."""
        for address, element_type, shape, device in zip(
            addresses, element_types, shapes, devices, strict=True
        ):
            if device._place.device_type != CPU:
                raise InvalidArgument("only host memory has an address")
            name = str(element_type)
            dtype = host.element_type_of(name[6:] if name.startswith("torch.") else element_type)
            self.append(OrtValue(host.at_address(address, dtype, host.shape_of(shape)), PINNED))

    def element_type_at(self, idx: int) -> int:
        return self[idx].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        capsules = [value.to_dlpack() for value in self]
        return capsules if to_tensor is None else list(map(to_tensor, capsules))

    def reserve(self, count: int) -> None:
        """A list manages its own capacity."""

    def shrink_to_fit(self) -> None:
        """A list manages its own capacity."""
