"""What another package needs to write a provider. See docs/extending.md."""

from ._node import Node, ValueType
from ._provider import DeviceTensor, Executable, Partition, Provider, RunContext, on_host
from ._providers import register_provider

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
