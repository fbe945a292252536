"""What another package needs to write a provider. See docs/providers.md."""

from ._interface.catalogue import find_provider, register_provider
from ._interface.node import Node, ValueType
from ._interface.provider import DeviceTensor, Executable, Partition, Provider, RunContext, on_host
from ._interface.raw import from_bytes, to_bytes
from ._interface.registry import Registry
from ._operators.kernels import evaluate
from ._operators.movement import padding, permutation, reshaped, slices, split_parts
from ._operators.operands import axis_index, axis_indices, require_one_of, require_rank, require_shape
from ._operators.resampling import resamplings
from ._operators.windows import Windows, conv_transpose_windows, conv_windows, sliding_windows

__all__ = [
    "DeviceTensor", "Executable", "Node", "Partition", "Provider", "Registry", "RunContext", "ValueType",
    "Windows", "axis_index", "axis_indices", "conv_transpose_windows", "conv_windows", "evaluate",
    "find_provider", "from_bytes", "on_host", "padding", "permutation", "register_provider", "require_one_of",
    "require_rank", "require_shape", "resamplings", "reshaped", "slices", "sliding_windows", "split_parts",
    "to_bytes",
]  # fmt: skip
