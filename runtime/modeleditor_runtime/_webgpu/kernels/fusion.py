"""Fused chains of elementwise steps, as WGSL statements."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._interface.fused import decode_steps
from ..shaders.elements import DType
from ..tracing import Builder, Shape, Tensor, View
from ..tracing.tensors import broadcast_shape
from .map import Operand, map_into, reshape

# Each formula takes its operands by position and its float attributes, with their defaults, by name.
_FORMULAS: dict[str, tuple[str, dict[str, float]]] = {
    "Abs": ("abs({0})", {}),
    "Add": ("{0} + {1}", {}),
    "Clip": ("clip({0}, {min}, {max})", {"min": -math.inf, "max": math.inf}),
    "Div": ("divide_exactly({0}, {1})", {}),
    "Erf": ("erf({0})", {}),
    "Exp": ("exponential({0})", {}),
    "Gelu": ("gelu({0})", {}),
    "Gelu:tanh": ("gelu_tanh({0})", {}),
    "HardSigmoid": ("clip(bounded_product({alpha}, {0}) + {beta}, 0.0, 1.0)", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("{0} * clip(({0} + 3.0) / 6.0, 0.0, 1.0)", {}),
    "LeakyRelu": ("select({0}, {alpha} * {0}, {0} < 0.0)", {"alpha": 0.01}),
    "Mul": ("{0} * {1}", {}),
    "Neg": ("-{0}", {}),
    "Reciprocal": ("divide_exactly(1.0, {0})", {}),
    "Relu": ("relu({0})", {}),
    "Sigmoid": ("sigmoid({0})", {}),
    "Sqrt": ("square_root({0})", {}),
    "Sub": ("{0} - {1}", {}),
    "Tanh": ("stable_tanh({0})", {}),
}


class Epilogue(NamedTuple):
    """What becomes of each element of a product, named `product` in WGSL, before it is stored."""

    formula: str = "product"
    statements: str = ""
    operands: Mapping[str, View] = {}
    uniforms: Mapping[str, Any] = {}

    def result_shape(self, shape: Shape) -> Shape:
        return broadcast_shape(shape, *(operand.shape for operand in self.operands.values()))

    def arranged(self, b: Builder, shape: Shape, new_shape: Shape) -> Epilogue:
        """For a result of `shape` that the kernel sees as `new_shape`."""
        operands = {name: reshape(b, x.broadcast_to(shape), new_shape) for name, x in self.operands.items()}
        return self._replace(operands=operands)

    def apply(self, b: Builder, product: Operand, dtype: DType) -> Tensor:
        """Run it as a kernel of its own."""
        result = b.result(dtype, self.result_shape(product.shape))
        self.apply_into(b, product, result)
        return result

    def apply_into(self, b: Builder, product: Operand, target: Operand) -> None:
        operands = {"product": product, **self.operands}
        map_into(b, target, self.formula, operands, self.uniforms, statements=self.statements)


PLAIN = Epilogue()


def chain(steps: str, operands: Sequence[View], bias: View | None = None) -> Epilogue:
    """Register 0 is the product plus any bias, and the operands follow."""
    named = {f"r{index}": operand for index, operand in enumerate(operands, 1)}
    statements, last, uniforms = _translate(steps, 1 + len(operands))
    if bias is None:
        return Epilogue(last, f"let r0 = product;{statements}", named, uniforms)
    return Epilogue(last, f"let r0 = product + bias;{statements}", {**named, "bias": bias}, uniforms)


@functools.lru_cache(maxsize=4096)
def _translate(steps: str, registers: int) -> tuple[str, str, dict[str, float]]:
    statements, uniforms = "", {}
    for step in decode_steps(steps):
        tanh = step.attributes.get("approximate") == "tanh"
        formula, defaults = _FORMULAS["Gelu:tanh" if tanh else step.op_type]
        names = {name: f"step{registers}_{name}" for name in defaults}
        for name, default in defaults.items():
            given = step.attributes.get(name)
            uniforms[names[name]] = float(default if given is None else given)
        operands = (f"r{int(register)}" for register in step.operands)
        expression = formula.format(*operands, **{name: f"u.{field}" for name, field in names.items()})
        statements += f"\n  let r{registers} = {expression};"
        registers += 1
    return statements, f"r{registers - 1}", uniforms
