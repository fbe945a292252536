"""What another package needs to write a provider. See docs/providers.md."""

from ._interface.catalogue import find_provider, register_provider
from ._interface.node import Node, ValueType
from ._interface.provider import DeviceTensor, Executable, Partition, Provider, RunContext, on_host
from ._interface.raw import from_bytes, to_bytes
from ._interface.registry import Registry
from ._operators.kernels import attributes_of, evaluate
from ._operators.movement import (
    depth_to_space,
    padding,
    padding_sources,
    permutation,
    reshaped,
    slices,
    space_to_depth,
    split_parts,
)
from ._operators.operands import (
    axis_index,
    axis_indices,
    checked_indices,
    require_broadcast,
    require_one_of,
    require_rank,
    require_shape,
)
from ._operators.recurrent import recurrent_layer
from ._operators.requirements import element_axis, indexed_depth, product_shape, quantization_axis
from ._operators.resampling import affine_lines, corner_passes, resamplings
from ._operators.windows import Windows, conv_transpose_windows, conv_windows, sliding_windows

__all__ = [
    "DeviceTensor", "Executable", "Node", "Partition", "Provider", "Registry", "RunContext", "ValueType",
    "Windows", "affine_lines", "attributes_of", "axis_index", "axis_indices", "checked_indices",
    "conv_transpose_windows", "conv_windows", "corner_passes", "depth_to_space", "element_axis", "evaluate",
    "find_provider",
    "from_bytes", "indexed_depth", "on_host", "padding", "padding_sources", "permutation", "product_shape",
    "quantization_axis", "recurrent_layer", "register_provider", "require_broadcast", "require_one_of",
    "require_rank", "require_shape", "resamplings", "reshaped", "slices", "sliding_windows", "space_to_depth",
    "split_parts", "to_bytes",
]  # fmt: skip
