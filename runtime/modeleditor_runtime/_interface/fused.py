"""The operators that fusion passes write. They exist only inside sessions and context payloads.

Each carries a chain of float elementwise `steps` over numbered registers. Every step appends its result as
the next register, and the last register is the output.

| Operator | Registers at the start |
|---|---|
| `Elementwise(*operands)` | the operands |
| `FusedMatMul(a, b, *operands; trans_a, trans_b)` | the product, then the operands |
| `FusedConv(x, w, bias, *operands; Conv's attributes)` | the convolution, then the operands |
| `QuantizedElementwise(*operands)` | the operands |
| `IntegerMatMul(a, b, a_zero, b_zero, *operands)` | MatMulInteger's result as float32, then the operands |
| `IntegerConv(x, w, x_zero, w_zero, *operands; Conv's attributes)` | likewise ConvInteger's |

In the last three, registers are float32 or 8-bit codes, and a step may also be a DequantizeLinear, or a
QuantizeLinear with an `output_dtype`, of one scale and one zero point.

`trans_a` and `trans_b` swap the last two axes. In the first three, all registers have one float type.
Registers broadcast as in ONNX, so an operand may, rarely, be larger than the product.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

DOMAIN = "ai.modeleditor"

FUSIBLE = frozenset(
    {
        "Abs", "Add", "Clip", "Div", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mul",
        "Neg", "Reciprocal", "Relu", "Sigmoid", "Sqrt", "Sub", "Tanh",
    }
)  # fmt: skip


class ChainStep(NamedTuple):
    """A `FUSIBLE` operator at its newest version. Clip alone differs: `min` and `max` are attributes."""

    op_type: str
    operands: tuple[int, ...]
    attributes: Mapping[str, Any]


def encode_steps(steps: Iterable[ChainStep]) -> str:
    return json.dumps(list(steps))


@functools.lru_cache(maxsize=4096)
def decode_steps(text: str) -> tuple[ChainStep, ...]:
    return tuple(
        ChainStep(op_type, tuple(operands), attributes) for op_type, operands, attributes in json.loads(text)
    )


def result_type(steps: str) -> np.dtype[Any]:
    """Of an operator whose registers may be codes."""
    attributes = next((step.attributes for step in decode_steps(steps)[-1:]), {})
    return np.dtype(helper.tensor_dtype_to_np_dtype(attributes.get("output_dtype", TensorProto.FLOAT)))
