"""Activation functions."""

from __future__ import annotations

import math

import numpy as np

from ..._operators.operands import choose, require_shape
from ..kernels.activations import ACTIVATIONS, Activation
from ..kernels.map import Operand, elementwise
from ..kernels.typed import converted, is_float, limits, typed
from ..shaders.elements import F32, FLOATS, NUMBERS, REALS
from ..tracing import Builder, Node, Tensor, View, operator

_MICROSOFT = "com.microsoft"
_GELU = {"none": "gelu", "tanh": "gelu_tanh"}


def _declare(op_type: str, activation: Activation, domain: str = "") -> None:
    formula = activation.formula.format_map({name: f"u.{name}" for name in activation.defaults})

    def unknown_attribute(node: Node) -> str | None:
        unknown = node.attributes.keys() - activation.defaults.keys()
        return f"attribute {min(unknown)!r} is not supported" if unknown else None

    @operator(op_type, domain=domain, types=FLOATS, declines=unknown_attribute)
    def apply(b: Builder, x: View, **attributes: float) -> Tensor:
        uniforms = {name: float(attributes.get(name, value)) for name, value in activation.defaults.items()}
        return elementwise(b, formula, x.dtype, {"x": x}, uniforms)


for _name, _activation in ACTIVATIONS.items():
    _declare(_name, _activation)
_declare("QuickGelu", ACTIVATIONS["Swish"]._replace(defaults={"alpha": 1.702}), _MICROSOFT)


@operator("Relu", types=REALS)
def relu(b: Builder, x: View) -> Tensor:
    return elementwise(b, typed("max_T(x, zero_T())", x.dtype), x.dtype, {"x": x})


@operator("PRelu", since=7, types=NUMBERS)
def parametric_relu(b: Builder, x: View, slope: View) -> Tensor:
    formula = typed("select(x, mul_T(x, slope), less_T(x, zero_T()))", x.dtype)
    return elementwise(b, formula, x.dtype, {"x": x, "slope": slope}, shape=x.shape)


def _fractional_shift_of_integers(node: Node) -> str | None:
    value_type = node.input_types[0]
    whole = float(node.attributes.get("bias", 0)).is_integer()
    if whole or value_type is None or value_type.dtype in FLOATS:
        return None
    return "shifting integers by a fractional bias needs float64"


@operator("Shrink", types=NUMBERS, declines=_fractional_shift_of_integers)
def shrink(b: Builder, x: View, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    below, above = "less_T(x, low)", "less_T(high, x)"
    if is_float(x.dtype):
        values = np.array([-lambd, lambd, bias], F32)
    else:
        least, most = limits(x.dtype)
        lambd = min(max(lambd, -(2.0**65)), 2.0**65)
        low, high = math.ceil(-lambd), math.floor(lambd)
        below, above = "true" if low > most else below, "true" if high < least else above
        edges = [min(max(edge, least), most) for edge in (low, high)]
        values = np.array([int(value) % 2**64 for value in (*edges, bias)], np.uint64).astype(x.dtype)
    table = b.constant(values)
    operands = {name: View(table, (), (), index) for index, name in enumerate(("low", "high", "bias"))}
    formula = f"select(select(zero_T(), sub_T(x, bias), {above}), add_T(x, bias), {below})"
    return elementwise(b, typed(formula, x.dtype), x.dtype, {"x": x, **operands})


@operator("Erf", types=NUMBERS)
def erf(b: Builder, x: View) -> Tensor:
    return elementwise(b, converted(f"erf({converted('x', x.dtype, F32)})", F32, x.dtype), x.dtype, {"x": x})


@operator("Gelu", types=FLOATS)
def gelu(b: Builder, x: View, *, approximate: str = "none") -> Tensor:
    return elementwise(b, f"{choose('approximate', approximate, _GELU)}(x)", x.dtype, {"x": x})


@operator("Gelu", domain=_MICROSOFT, types=FLOATS)
def microsoft_gelu(b: Builder, x: View) -> Tensor:
    return gelu(b, x)


@operator("BiasGelu", domain=_MICROSOFT, types=FLOATS)
def bias_gelu(b: Builder, x: View, bias: View) -> Tensor:
    require_shape(bias, "bias", x.shape[-1:])
    return elementwise(b, "gelu(x + bias)", x.dtype, {"x": x, "bias": bias})


@operator("FastGelu", domain=_MICROSOFT, types=FLOATS)
def fast_gelu(b: Builder, x: View, bias: View | None = None) -> Tensor:
    if bias is None:
        return gelu(b, x, approximate="tanh")
    require_shape(bias, "bias", x.shape[-1:])
    return elementwise(b, "gelu_tanh(x + bias)", x.dtype, {"x": x, "bias": bias})


def _gated(b: Builder, activation: str, gate: View, x: View, alpha: float = 1.0) -> Tensor:
    require_shape(x, "B", gate.shape)
    operands: dict[str, Operand] = {"gate": gate, "x": x}
    statements = f"let opened = {activation};"
    return elementwise(b, "opened * x", x.dtype, operands, {"alpha": float(alpha)}, statements=statements)


@operator("GeGLU", types=FLOATS)
def gelu_gate(b: Builder, gate: View, x: View, *, approximate: str = "none") -> Tensor:
    return _gated(b, f"{choose('approximate', approximate, _GELU)}(gate)", gate, x)


@operator("SwiGLU", types=FLOATS)
def swish_gate(b: Builder, gate: View, x: View, *, alpha: float = 1.0) -> Tensor:
    return _gated(b, "gate * sigmoid(bounded_product(u.alpha, gate))", gate, x, alpha)
