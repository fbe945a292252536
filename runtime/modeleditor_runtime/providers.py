"""What another package needs to write a provider. See docs/extending.md."""

from ._interface.catalogue import register_provider
from ._interface.node import Node, ValueType
from ._interface.provider import DeviceTensor, Executable, Partition, Provider, RunContext, on_host

__all__ = [
    "DeviceTensor",
    "Executable",
    "Node",
    "Partition",
    "Provider",
    "RunContext",
    "ValueType",
    "on_host",
    "register_provider",
]
