"""Quantisation, and products and convolutions of 8-bit operands, which sum exactly in int32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ...._interface.fused import DOMAIN, ChainStep, decode_steps, encode_steps, result_type
from ...._operators.kernels import attributes_of
from ...._operators.operands import Array, ceil_div, require_shape
from ...._operators.requirements import quantization_axis
from ...._operators.windows import Windows, conv_windows
from ..chains import launch_copy
from ..compiler import host_has, is_x86
from ..layout import Layout
from ..memory import BYTES, FLOAT32, INT32
from ..native import rows
from ..pixels import POINTWISE, Pixels, by_tap, depthwise_weights
from ..site import Plan, Site, planner, replayable
from ..tiling import Tiling
from .convolution import is_worthwhile
from .elementwise import plan_steps

_CODES = (BYTES, np.dtype(np.int8))
_INTEGER: dict[str, Any] = {"mixed_types": True, "widens": False}
_DEEPEST_FLOAT_SUM = 256  # products of two differences of bytes that float32 adds exactly


def _tamed(steps: str) -> str:
    """The fusion that writes these steps takes only scales far from float32's limits."""
    mark = {"is_tame": not is_x86() or host_has("fma")}
    return encode_steps(
        step._replace(attributes={**step.attributes, **mark}) if step.op_type == "QuantizeLinear" else step
        for step in decode_steps(steps)
    )


@planner("QuantizedElementwise", domain=DOMAIN, **_INTEGER)
def plan_quantized_chain(site: Site, *operands: Layout, steps: str) -> Plan | None:
    return plan_steps(site, _tamed(steps), operands, result_type(steps))


@planner("QuantizeLinear", **_INTEGER)
@planner("DequantizeLinear", **_INTEGER)
def plan_conversion(
    site: Site, x: Layout, scale: Layout, zero: Layout | None = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: int = 0, saturate: int = 1,
) -> Plan | None:  # fmt: skip
    if not zero or block_size or output_dtype or scale.dtype != FLOAT32 or zero.dtype not in _CODES:
        return None
    quantizes = site.node.op_type == "QuantizeLinear"
    operands = [x]
    for given in (scale, zero):
        varying = quantization_axis(given, "a parameter", x.shape, axis, 0)
        operands.append(
            given.reshape(*() if varying is None else (given.size, *(1,) * (x.ndim - varying - 1)))
        )
    codes = {"output_dtype": helper.np_dtype_to_tensor_dtype(zero.dtype)} if quantizes else {}
    steps = encode_steps([ChainStep(site.node.op_type, (0, 1, 2), codes)])
    is_plain = x.dtype == (FLOAT32 if quantizes else zero.dtype)
    return plan_steps(site, steps, operands, result_type(steps)) if is_plain else None


@planner("DynamicQuantizeLinear", widens=False)
def plan_dynamic_quantize(site: Site, x: Layout) -> Plan | None:
    x.require(x.alike(x.shape))
    steps = encode_steps([ChainStep("QuantizeLinear", (0, 1, 2), {"output_dtype": TensorProto.UINT8})])
    scale, zero = Layout((), ()), Layout((), (), BYTES)
    if (quantize := plan_steps(site, steps, [x, scale, zero], BYTES)) is None:
        return None
    block = ceil_div(x.size, site.task_count(x.size // 2))
    count = ceil_div(x.size, block)
    measure = site.job(site.kernel(rows.extremes), count, [x.size, block], x.size // 2)
    find_range = site.job(site.kernel(rows.byte_range), 1, [count], 0)
    new_extremes, new_scale, new_zero = map(site.allocator, (Layout.row_major((count, 2)), scale, zero))

    @replayable
    def run(x: Array) -> tuple[Array, Array, Array]:
        extremes, scale, zero = new_extremes(), new_scale(), new_zero()
        measure(extremes, x)
        find_range(scale, zero, extremes)
        return quantize(x, scale, zero), scale, zero

    return run


def _plan_sums(
    site: Site, y: Layout, x: Layout, w: Layout, x_zero: Layout | None, w_zero: Layout | None,
    windows: Windows, group: int, has_bias: bool, steps: str, operands: Sequence[Layout],
) -> Plan | None:  # fmt: skip
    """The plan takes x, w, their zero points, an int32 bias and the operands."""
    is_product = windows is POINTWISE
    arranged: Callable[[Layout], Layout] = (lambda z: z) if is_product else lambda z: z.by_pixel
    columns = arranged(y).shape[-1]
    if not y.size or any(z and z.dtype != of.dtype for z, of in ((x_zero, x), (w_zero, w))):
        return None
    if x.dtype not in _CODES or w.dtype not in _CODES or (x_zero and x_zero.shape not in ((), (1,))):
        return None
    if w_zero and w_zero.shape not in ((), (1,), (columns,)):
        return None
    image = x.dense_rows() if is_product else x.in_pixels()
    operands = [arranged(operand.broadcast_to(y.shape)) for operand in operands]
    is_depthwise = 1 < group == columns == image.shape[-1] and y.dtype != INT32
    is_depthwise &= math.prod(windows.kernel) <= _DEEPEST_FLOAT_SUM
    copy = None
    if image.shape[-1] // group % 4 and not is_depthwise:
        # The last word of the last pixel would reach past the end.
        dense = Layout.row_major(image.shape, image.dtype)
        copy, image = launch_copy(site, dense, image), dense
    pixels = Pixels(site, arranged(y), image, windows, has_bias, bool(x_zero), steps, operands)
    tiling = Tiling.of(site, columns // group, x.dtype, y.dtype != INT32)
    launch = pixels.per_channel() if is_depthwise else pixels.filtered(tiling, group)
    keep, allocate = site.keeper(("bytes", tiling, is_depthwise), w, w_zero), site.allocator(y)

    def pack(w: Array, zeros: Array | None) -> tuple[Array, Array | None]:
        if is_depthwise:
            return depthwise_weights(w) - (0 if zeros is None else zeros.astype(FLOAT32)), None
        return tiling.pack_bytes(w.T[None, :, None] if is_product else by_tap(w, group), zeros)

    @replayable
    def run(x: Array, w: Array, x_zero: Any, w_zero: Any, bias: Any, *operands: Array) -> Array:
        if copy:
            copy(roomy := site.empty((x.size + 3,), BYTES), x)
            x = roomy
        (panels, corrections), y = keep(lambda: pack(w, w_zero)), allocate()
        launch(y, x, panels, bias, x_zero, corrections, *operands)
        return y

    return run


def _plan_integers(
    site: Site, shape: tuple[int, ...], inputs: Sequence[Any], windows: Windows, group: int, steps: str
) -> Plan | None:
    """For the inputs of MatMulInteger, ConvInteger and their fused forms."""
    x, w, operands, (x_zero, w_zero) = *inputs[:2], inputs[4:], [*inputs[2:], None, None][:2]
    make = Layout.row_major if windows is POINTWISE else Layout.channels_last
    y = make(shape, result_type(steps) if site.node.domain else INT32)
    plan = _plan_sums(site, y, x, w, x_zero, w_zero, windows, group, False, _tamed(steps), operands)
    return plan and replayable(lambda x, w, xz=None, wz=None, *rest: plan(x, w, xz, wz, None, *rest))


def _product_shape(site: Site, a: Layout, b: Layout) -> tuple[int, ...]:
    if (
        a.ndim < 2
        or b.ndim != 2
        or a.shape[-1] != b.shape[0]
        or not site.is_worthwhile(a.size * b.shape[1] // 64)
    ):
        raise ValueError("it is left to NumPy")
    return *a.shape[:-1], b.shape[1]


@planner("MatMulInteger", **_INTEGER)
@planner("IntegerMatMul", domain=DOMAIN, **_INTEGER)
def plan_integer_product(site: Site, a: Layout, b: Layout, *others: Any, steps: str = "[]") -> Plan | None:
    return _plan_integers(site, _product_shape(site, a, b), [a, b, *others], POINTWISE, 1, steps)


@planner("ConvInteger", **_INTEGER)
@planner("IntegerConv", domain=DOMAIN, **_INTEGER)
@attributes_of(conv_windows)
def plan_integer_conv(
    site: Site, x: Layout, w: Layout, *others: Any, steps: str = "[]", group: int = 1, **attributes: Any
) -> Plan | None:
    windows = conv_windows(x.shape, w.shape, group=group, **attributes)
    if not is_worthwhile(site, x, w, group, windows):
        return None
    return _plan_integers(
        site, (x.shape[0], w.shape[0], *windows.output), [x, w, *others], windows, group, steps
    )


def _plan_requantized(
    site: Site, y: Layout, inputs: Sequence[Layout], bias: Layout | None, windows: Windows, group: int
) -> Plan | None:
    """For the inputs of QLinearMatMul and QLinearConv."""
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = inputs
    columns, spatial = y.shape[-1 if windows is POINTWISE else 1], (1,) * len(windows.kernel)
    if any(z.shape not in ((), (1,)) for z in (x_scale, y_scale, y_zero)) or y.dtype not in _CODES:
        return None
    if w_scale.shape not in ((), (1,), (columns,)) or (bias and bias.dense().dtype != INT32):
        return None
    codes = {"output_dtype": helper.np_dtype_to_tensor_dtype(y.dtype)}
    steps = encode_steps([ChainStep("Mul", (0, 1), {}), ChainStep("Saturate", (3, 2), codes)])
    operands = [Layout.row_major((w_scale.size, *spatial)), y_zero.reshape()]
    plan = _plan_sums(site, y, x, w, x_zero, w_zero, windows, group, bool(bias), steps, operands)
    keep = site.keeper("factors", x_scale, w_scale, y_scale)

    def run(
        x: Array, xs: Array, xz: Array, w: Array, ws: Array, wz: Array, ys: Array, yz: Array, bias: Any = None
    ) -> Any:
        def factors() -> Array:
            exact = xs.astype(float) * ws.astype(float).ravel() / ys.astype(float)
            # A sum of 0 stays 0, however large the factor.
            return np.where(np.isinf(exact), exact, exact.clip(-1e30, 1e30)).astype(FLOAT32)

        return plan and plan(x, w, xz, wz, bias, keep(factors), yz)

    return plan and replayable(run)


@planner("QLinearMatMul", **_INTEGER)
def plan_quantized_product(site: Site, *inputs: Layout) -> Plan | None:
    y = Layout.row_major(_product_shape(site, inputs[0], inputs[3]), inputs[7].dtype)
    return _plan_requantized(site, y, inputs, None, POINTWISE, 1)


@planner("QLinearConv", **_INTEGER)
@attributes_of(conv_windows)
def plan_quantized_conv(site: Site, *inputs: Layout, group: int = 1, **attributes: Any) -> Plan | None:
    x, w, bias = inputs[0], inputs[3], next(iter(inputs[8:]), None)
    windows = conv_windows(x.shape, w.shape, group=group, **attributes)
    require_shape(bias, "B", w.shape[:1])
    y = Layout.channels_last((x.shape[0], w.shape[0], *windows.output), inputs[7].dtype)
    return (
        _plan_requantized(site, y, inputs[:8], bias, windows, group)
        if is_worthwhile(site, x, w, group, windows)
        else None
    )
