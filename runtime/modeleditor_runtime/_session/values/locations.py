"""Where a tensor may live: on the host, or in the location that a provider declares."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from ..._errors import EPFail, InvalidArgument
from ..._graph.lowering import is_text
from ..._interface.catalogue import known_providers
from ..._interface.lineup import Lineup
from ..._interface.provider import DeviceTensor, Provider

CPU, PINNED = ON_HOST = ("cpu", "cpu-pinned")
GPU_BUFFER = "gpu-buffer"


class HasProviders(Protocol):
    @property
    def _providers(self) -> Lineup: ...


def find_owner(device_type: str, started: Iterable[Provider] = ()) -> type[Provider] | None:
    """The kind of provider that a location or a device type stands for, or None for the host."""
    name, locations = str(device_type).lower(), dict.fromkeys(ON_HOST)
    if name in ON_HOST:
        return None
    for provider in itertools.chain((type(provider) for provider in started), known_providers()):
        if provider.location is not None:
            if name in map(str.lower, (provider.location, provider.name, *provider.device_types)):
                return provider
            locations[provider.location] = None
        elif name == provider.name.lower():
            raise InvalidArgument(f"provider {provider.name!r} declares no location for device memory")
    raise InvalidArgument(f"{device_type!r} is no tensor location; use one of {', '.join(locations)}")


def location_of(device_type: str, started: Iterable[Provider] = ()) -> str:
    owner = find_owner(device_type, started)
    return (owner and owner.location) or str(device_type).lower()


def device_for(
    device_type: str, providers: Lineup | None, device_id: int, vendor_id: int = -1
) -> Provider | None:
    """The session's provider for that memory, or without a session a new one. None for the host.

    A `device_id` of 0 and a `vendor_id` of -1 or 0, which callers pass by habit, name no device.
    """
    owner, provider = find_owner(device_type, providers or ()), None
    if owner is not None and owner.location is not None:
        options = {"device_id": device_id} if device_id else {}
        provider = owner(options) if providers is None else providers.owner(owner.location)
    for name, given, unset in (("device_id", device_id, (0,)), ("vendor_id", vendor_id, (-1, 0))):
        if given not in unset and given != (own := provider.device_numbers().get(name, 0) if provider else 0):
            device = "the session's device" if provider else "the CPU"
            raise InvalidArgument(f"{name} is {given!r}, but {device} has {name} {own}")
    return provider


def upload(provider: Provider, array: np.ndarray) -> DeviceTensor:
    if is_text(array.dtype):
        raise InvalidArgument(f"a string tensor cannot live in {provider.location}")
    tensor = provider.upload(array)
    if getattr(tensor, "location", None) != provider.location:
        raise EPFail(f"provider {provider.name!r}: upload must give a DeviceTensor whose location is its own")
    return tensor
