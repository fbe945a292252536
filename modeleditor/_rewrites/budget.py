"""How much rewrites may compute and hold. What does not fit is left for the run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from modeleditor._graph.storage import SparseTensor
from modeleditor._rewrites.values import numpy_type, static_shape

_BYTES, _BYTES_PER_STORED_BYTE = 32 << 20, 16
_WORK, _WORK_PER_STORED_BYTE = 1 << 26, 64
_FREE_WORK = 256  # shape arithmetic is folded whatever has been spent
_GROWTH, _GROWTH_ELEMENTS = 8, 1 << 20
_STRING_BYTES = 80

# Their time or memory does not follow from the sizes of their operands.
_UNBOUNDED = frozenset(
    """Attention AveragePool CausalConvWithState Col2Im Conv ConvInteger ConvTranspose DeformConv Det GRU
    GridSample GroupedMatMul ImageDecoder LRN LSTM LinearAttention LpPool MaxPool MaxRoiPool NonMaxSuppression
    QLinearConv RNN RoiAlign TfIdfVectorizer""".split()  # noqa: SIM905
)
_SELECTIONS = frozenset({"Compress", "NonZero", "Unique"})


class Cost(NamedTuple):
    bytes: int
    work: int = 0
    """Elements read and written, and multiplications."""


class Budget:
    """Grows with the weights that the model stores, so that all of them can be dequantised or rearranged."""

    def __init__(self, tensors: list[ir.TensorProtocol]) -> None:
        stored = sum(_stored_bytes(tensor) for tensor in {id(tensor): tensor for tensor in tensors}.values())
        self._bytes = _BYTES + _BYTES_PER_STORED_BYTE * stored
        self._work = _WORK + _WORK_PER_STORED_BYTE * stored

    def spend(self, cost: Cost) -> bool:
        """False, with nothing spent, if there is not enough left."""
        if not 0 < cost.work <= _FREE_WORK and (cost.bytes > self._bytes or cost.work > self._work):
            return False
        self._bytes -= cost.bytes
        self._work -= cost.work
        return True

    def release(self, size: int) -> None:
        self._bytes += size


def _stored_bytes(tensor: ir.TensorProtocol) -> int:
    tensor = tensor.values if isinstance(tensor, SparseTensor) else tensor
    return 0 if tensor.dtype == ir.DataType.STRING else tensor.nbytes


def _extents(value: ir.Value) -> list[int] | None:
    """An empty axis counts as 1, as a kernel may still work along the others."""
    shape = static_shape(value)
    if shape is None or None in shape or not isinstance(value.type, ir.TensorType):
        return None
    return [size or 1 for size in shape]


def element_count(value: ir.Value) -> int | None:
    extents = _extents(value)
    return None if extents is None else math.prod(extents)


def cost_of(node: ir.Node) -> Cost | None:
    """A bound on computing a node, from its types alone. None if there is none, or folding does not pay."""
    inputs = [value for value in node.inputs if value is not None]
    # The lengths of strings are not in their shapes.
    if node.domain or node.op_type in _UNBOUNDED or any(v.dtype == ir.DataType.STRING for v in inputs):
        return None
    shapes = [extents for value in inputs if (extents := _extents(value)) is not None]
    if len(shapes) < len(inputs):
        return None
    sizes = list(map(math.prod, shapes))
    size = written = 0
    for output in (value for value in node.outputs if value.name):
        count, dtype = element_count(output), numpy_type(output.dtype)
        if count is None and node.op_type in _SELECTIONS:
            count = sizes[0] * (max(len(shapes[0]), 1) if node.op_type == "NonZero" else 1)
        # A large ConstantOfShape or Expand costs less to recompute than to keep.
        if count is None or dtype is None or count > _GROWTH * sum(sizes) + _GROWTH_ELEMENTS:
            return None
        written += count
        size += count * (_STRING_BYTES if dtype.hasobject else dtype.itemsize)
    between = 0
    match node.op_type:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            written *= 1 + math.prod(shapes[0][-1:]) // 8
        case "Gemm":
            written *= 1 + max(shapes[0], default=1) // 8
        case "Sum" | "Mean" | "Max" | "Min":
            written *= len(inputs)
        case "Einsum":
            between = math.prod(sizes)
        case "Resize" | "Upsample":  # one axis at a time, in either direction
            between = math.prod(map(max, shapes[0], _extents(node.outputs[0]) or ()))
    return Cost(size + 8 * between, sum(sizes) + written + between)


def cost_of_windows(node: ir.Node) -> Cost | None:
    """As `cost_of`, for a Conv or a pool. Its padding may be far larger than its input and its result."""
    shapes: list[Any] = [
        _extents(value) for value in (*node.inputs[:2], node.outputs[0]) if value is not None
    ]
    if not all(shapes) or len(node.outputs) > 1:
        return None
    data, result = shapes[0], shapes[-1]
    kernel: Sequence[int] = node.attributes.get_ints("kernel_shape") or shapes[1][2:]
    reach = max(kernel, default=1) * max(node.attributes.get_ints("dilations") or (1,))
    margin = 2 * max((reach, *(node.attributes.get_ints("pads") or ())))
    padded = math.prod(data[:2]) * math.prod(size + margin for size in data[2:])
    gathered = math.prod((*data[:2], *result[2:], *kernel))
    written = math.prod(result)
    multiplied = written * math.prod(shapes[1][1:]) // 8 if node.op_type == "Conv" else 0
    return Cost(8 * (padded + gathered + written), padded + gathered + written + multiplied)
