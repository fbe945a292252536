"""Linear quantisation, and products of quantised tensors."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from ..._operators.kernels import attributes_of
from ..._operators.microsoft import gathered_blocks
from ..._operators.operands import Sizes, choose, with_axis
from ..._operators.requirements import quantization_axis
from ..._operators.windows import conv_windows
from ..kernels.map import Operand, Ramp, coordinate, elementwise, line_start, on_axis, reshape, single
from ..kernels.products.conv import convolve
from ..kernels.products.matmul import matmul
from ..kernels.reduce import Reduction, reduce
from ..kernels.typed import converted, is_float, limits, output_type, suffix, typed
from ..shaders.elements import BF16, F16, F32, F32_PAIR, F64, I32, I64, REALS, U2, U4, U8, DType
from ..tracing import Builder, Node, Tensor, View, operator

_TYPES = REALS - {F64}
_ROUNDINGS = {F16: "decode_f16(encode_f16({}))", BF16: "bitcast<f32>(encode_bf16({}) << 16u)"}
SPAN = Reduction(F32_PAIR, "vec2(0.0)", "vec2(min_f32(a.x, b.x), max_f32(a.y, b.y))", "vec2(x)")
DYNAMIC_SCALE = "select(divide_exactly(span.y - span.x, 255.0), 1.0, equal_f32(span.x, span.y))"


def _spread(b: Builder, values: View, name: str, shape: Sizes, axis: int, block_size: int = 0) -> View:
    """A scale or zero point, shaped to broadcast over the tensor."""
    varying = quantization_axis(values, name, shape, axis, block_size)
    if varying is None:
        return single(values, name)
    if not block_size:
        return on_axis(b, values, varying, len(shape))
    axis, blocks, repeats = varying, values.shape[varying], min(block_size, shape[varying])
    repeated = reshape(b, values, with_axis(shape, axis, blocks, 1)).broadcast_to(
        with_axis(shape, axis, blocks, repeats)
    )
    return reshape(b, repeated, with_axis(shape, axis, blocks * repeats)).slice(axis, 0, shape[axis])


def _stored(quotient: str, dtype: DType, has_zero_point: bool, saturate: int = 1) -> str:
    """Round a quotient, add the operand `zero`, and saturate."""
    offset = " + f32(zero)" if has_zero_point else ""
    if is_float(dtype):
        return converted(quotient + offset, F32, dtype, saturate)
    low, high = limits(dtype)
    return f"{suffix(dtype)}(saturated(round({quotient}){offset}, {low}.0, {high}.0))"


def _working_type(node: Node) -> DType | None:
    precision, scale = node.attributes.get("precision"), node.input_types[1]
    return ir.DataType(precision).numpy() if precision else None if scale is None else scale.dtype


def _divides_in_float64(node: Node) -> str | None:
    working = _working_type(node)
    return f"division in {working} is not supported" if working in (F64, I32, I64) else None


@operator("QuantizeLinear", types=_TYPES, declines=_divides_in_float64)
def quantize(
    b: Builder, x: View, scale: View, zero_point: View | None = None, *, node: Node,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0, precision: int = 0, saturate: int = 1,
) -> Tensor:  # fmt: skip
    operands = {"x": x, "scale": _spread(b, scale, "y_scale", x.shape, axis, block_size)}
    if zero_point is not None:
        operands["zero"] = _spread(b, zero_point, "y_zero_point", x.shape, axis, block_size)
    working = _working_type(node)
    working = working if working in _ROUNDINGS else F32
    rounded = _ROUNDINGS.get(working, "{}").format
    top, bottom = (converted(name, operands[name].dtype, working) for name in ("x", "scale"))
    overflows = " | overflows_f16(given) | overflows_f16(exact)" if working == F16 else ""
    statements = f"""let given = {top};
      let top = {rounded("given")};
      let bottom = {rounded(bottom)};
      let exact = divide_exactly(top, bottom);
      let quotient = bounded({rounded("exact")}, is_far_quotient(top, bottom){overflows}, given, bottom);"""
    formula = _stored("quotient", output_type(node), "zero" in operands, saturate)
    return elementwise(b, formula, output_type(node), operands, statements=statements)


@operator("DequantizeLinear", types=_TYPES)
def dequantize(
    b: Builder, x: View, scale: View, zero_point: View | None = None, *, node: Node,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0,
) -> Tensor:  # fmt: skip
    operands = {"x": x, "scale": _spread(b, scale, "x_scale", x.shape, axis, block_size)}
    steps = converted("x", x.dtype, F32)
    if zero_point is not None:
        operands["zero"] = _spread(b, zero_point, "x_zero_point", x.shape, axis, block_size)
        steps = "(f32(x) - f32(zero))"
        if x.element.bits == 32:
            steps = converted(
                f"sub64({converted('x', x.dtype, I64)}, {converted('zero', x.dtype, I64)})", I64, F32
            )
    return elementwise(b, f"{steps} * scale", output_type(node), operands)


@operator("DynamicQuantizeLinear", types={F32, U8})
def dynamic_quantize(b: Builder, x: View) -> tuple[Tensor, Tensor, Tensor]:
    span = reduce(b, x, range(x.ndim), SPAN, F32_PAIR)
    scale = elementwise(b, DYNAMIC_SCALE, F32, {"span": span})
    zero = elementwise(
        b, _stored("divide_exactly(-span.x, scale)", U8, False), U8, {"span": span, "scale": scale}
    )
    y = elementwise(
        b, _stored("divide_exactly(x, scale)", U8, True), U8, {"x": x, "scale": scale, "zero": zero}
    )
    return y, scale, zero


def _centred(b: Builder, x: View, zero_point: View | None, dtype: DType = I32) -> Operand:
    if zero_point is None or (zero_point.base.value is not None and not zero_point.base.value.any()):
        return x
    formula = "f32(x) - f32(zero)" if is_float(dtype) else "i32(x) - i32(zero)"
    return elementwise(b, formula, dtype, {"x": x, "zero": zero_point}, shape=x.shape)


def _per_row(b: Builder, values: View) -> View:
    return (
        single(values, "") if values.size == 1 else on_axis(b, values, 0, 2) if values.ndim == 1 else values
    )


def _per_column(values: View) -> View:
    return single(values, "") if values.size == 1 else values


@operator("MatMulInteger", types=_TYPES)
def matmul_integer(
    b: Builder, left: View, right: View, left_zero: View | None = None, right_zero: View | None = None
) -> Tensor:
    dtype = F32 if is_float(left.dtype) or is_float(right.dtype) else I32
    return matmul(
        b,
        _centred(b, left, left_zero and _per_row(b, left_zero), dtype),
        _centred(b, right, right_zero and _per_column(right_zero), dtype),
        dtype=dtype,
    )


def _requantize(b: Builder, sums: Tensor, first: View, second: View, scale: View, zero: View) -> Tensor:
    formula = _stored("bounded_product(f32(sums), divide_exactly(first * second, scale))", zero.dtype, True)
    operands: dict[str, Operand] = {
        "sums": sums,
        "first": first,
        "second": second,
        "scale": scale,
        "zero": zero,
    }
    return elementwise(b, formula, zero.dtype, operands)


@operator("QLinearMatMul", types=_TYPES)
def quantized_matmul(
    b: Builder, left: View, left_scale: View, left_zero: View, right: View, right_scale: View,
    right_zero: View, y_scale: View, y_zero: View,
) -> Tensor:  # fmt: skip
    sums = matmul_integer(b, left, right, left_zero, right_zero)
    scales = _per_row(b, left_scale), _per_column(right_scale), _per_row(b, y_scale)
    return _requantize(b, sums, *scales, _per_row(b, y_zero))


def _convolve_integers(
    b: Builder,
    x: View,
    w: View,
    x_zero: View | None,
    w_zero: View | None,
    bias: View | None,
    **attributes: Any,
) -> Tensor:
    image = _centred(b, x, x_zero and single(x_zero, "x_zero_point"))
    weight = _centred(b, w, w_zero and _spread(b, w_zero, "w_zero_point", w.shape, 0))
    return convolve(b, image, weight, bias, dtype=I32, **attributes)


@operator("ConvInteger", types=_TYPES)
@attributes_of(conv_windows)
def conv_integer(
    b: Builder, x: View, w: View, x_zero: View | None = None, w_zero: View | None = None, **attributes: Any
) -> Tensor:
    return _convolve_integers(b, x, w, x_zero, w_zero, None, **attributes)


@operator("QLinearConv", types=_TYPES)
@attributes_of(conv_windows)
def quantized_conv(
    b: Builder, x: View, x_scale: View, x_zero: View, w: View, w_scale: View, w_zero: View,
    y_scale: View, y_zero: View, bias: View | None = None, **attributes: Any,
) -> Tensor:  # fmt: skip
    sums = _convolve_integers(b, x, w, x_zero, w_zero, bias, **attributes)
    scales = (
        single(x_scale, "x_scale"),
        _spread(b, w_scale, "w_scale", sums.shape, 1),
        single(y_scale, "y_scale"),
    )
    return _requantize(b, sums, *scales, single(y_zero, "y_zero_point"))


def _fields(b: Builder, x: Tensor, bits: int) -> Tensor:
    """Bytes as the codes that they hold along the last axis."""
    dtype = choose("bits", bits, {2: U2, 4: U4, 8: U8})
    return b.reinterpret(x, dtype, (*x.shape[:-1], x.shape[-1] * 8 // bits))


@operator("GatherBlockQuantized", domain="com.microsoft", types=_TYPES)
@attributes_of(gathered_blocks)
def gather_block_quantized(
    b: Builder, data: Tensor, indices: Tensor, scales: Tensor, zero_points: Tensor | None = None, *,
    bits: int = 4, **attributes: Any,
) -> Tensor:  # fmt: skip
    axis, blocked, block_size, blocks = gathered_blocks(data, scales, zero_points, bits=bits, **attributes)
    in_bytes = data.dtype == U8
    if in_bytes:
        data, zero_points = _fields(b, data, bits), zero_points and _fields(b, zero_points, bits)
    per_block = {"scales": scales.view().broadcast_to(blocks)}
    if zero_points is not None:
        per_block["zeros"] = zero_points.view()

    uniforms = {"length": data.shape[axis], "block": block_size, "code_step": data.view().strides[axis]}
    ramps = {"codes_line": line_start(data.view(), axis), "along": coordinate(blocked, data.ndim)}
    statements = f"""
      let row = u32(from_end_if_negative({typed("index_T(given)", indices.dtype)}, u.length));
      if (row >= u.length) {{ return 0.0; }}
      let block = {"row" if axis == blocked else "along"} / u.block;"""
    loads = {"zeros": f"{1 << bits - 1 if in_bytes else 0}.0"}
    for name, view in per_block.items():
        ramps[f"{name}_line"] = Ramp(
            [0 if i in (axis, blocked) else step for i, step in enumerate(view.strides)]
        )
        uniforms |= {
            f"{name}_row": view.strides[axis] * (axis != blocked),
            f"{name}_block": view.strides[blocked],
        }
        loads[name] = f"f32(load_{name}({name}_line + row * u.{name}_row + block * u.{name}_block))"
    y = elementwise(
        b,
        f"(f32(load_codes(codes_line + row * u.code_step)) - {loads['zeros']}) * {loads['scales']}",
        scales.dtype,
        {"given": on_axis(b, indices, axis, data.ndim)},
        uniforms,
        shape=with_axis(data.shape, axis, indices.size),
        statements=statements,
        tables={"codes": data, **{name: view.base for name, view in per_block.items()}},
        ramps=ramps,
    )
    return y.reshape(with_axis(data.shape, axis, *indices.shape))
