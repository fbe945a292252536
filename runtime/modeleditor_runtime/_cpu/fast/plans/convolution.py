"""Convolutions and max pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._interface.fused import DOMAIN
from ...._operators.kernels import attributes_of
from ...._operators.operands import Sizes, ceil_div, require_shape
from ...._operators.windows import Windows, conv_transpose_windows, conv_windows, sliding_windows
from ..layout import Layout, collapse
from ..native import sources
from ..native import windows as native
from ..pool import Launch
from ..products import MatrixProduct
from ..site import MULTIPLY_ADDS_PER_UNIT, Plan, Site, planner
from .elementwise import Chain, plan_copy, with_bias
from .matmul import with_epilogue


def _table_parameters(windows: Windows) -> list[int]:
    taps, missing = math.prod(windows.kernel), native.SPATIAL_AXES - len(windows.input)
    if missing < 0 or taps > native.MOST_TAPS or math.prod(windows.padded) >= 1 << 30:
        raise ValueError("the windows are too large for the table")
    parameters = [taps, *native.Axis(size=1, kernel=1, stride=1, dilation=1, before=0, output=1) * missing]
    for size, kernel, stride, dilation, before, _, output in zip(*windows, strict=True):
        parameters += native.Axis(size, kernel, stride, dilation, before, output)
    return parameters


def _per_channel(
    site: Site, operation: str, x: Layout, windows: Windows, epilogue: tuple[int, Sequence[int]] = (0, ())
) -> Launch:
    (images, channels), positions = x.dense().shape[:2], math.prod(windows.output)
    work = images * channels * positions * math.prod(windows.kernel) // 2
    position_tasks = ceil_div(positions, native.MOST_POSITIONS)
    block = ceil_div(channels, ceil_div(site.task_count(work), images * position_tasks))
    counts = (ceil_div(channels, block), position_tasks)
    planes = native.Planes(epilogue[0], channels, math.prod(windows.input), positions, block, *counts)
    parameters = [*planes, *_table_parameters(windows), *epilogue[1]]
    return site.job(site.kernel(native.per_channel, operation), images * math.prod(counts), parameters, work)


def _convolve(
    site: Site, x: Layout, w: Layout, bias: Layout | None, group: int, windows: Windows, steps: str,
    operands: Sequence[Layout],
) -> Plan:  # fmt: skip
    """The plan takes x, w, the bias if there is one, and the operands."""
    y = Layout.row_major((x.shape[0], w.shape[0], *windows.output))
    if bias:
        steps = with_bias(steps, len(operands))
        operands = [bias.reshape(y.shape[1], *(1,) * len(windows.output)), *operands]
    is_depthwise = group == y.shape[1] == x.shape[1]
    results = collapse([y, *(operand.broadcast_to(y.shape) for operand in operands)], 2, y.ndim, 1)
    c, *added = (layout.split_axis(1, 1 if is_depthwise else group) for layout in results)
    epilogue = None if steps == "[]" else Chain(steps, [0, *range(3, 3 + len(added))])
    filters = w.reshape(group, w.shape[0] // group, w.size // w.shape[0]).broadcast_to(
        (*c.shape[:1], group, w.shape[0] // group, w.size // w.shape[0])
    )
    planes = x.reshape(x.shape[0], group, w.shape[1], math.prod(windows.input))._replace(position=-1)
    if is_depthwise:
        launch = _per_channel(
            site, "weighted", x, windows, epilogue.link(site, c, [c, *added]) if epilogue else (0, ())
        )
    elif windows.output == windows.input and {*windows.kernel, *windows.strides} == {1}:
        launch = MatrixProduct(site, c, filters, planes, epilogue, added).of_floats()
    else:
        product = MatrixProduct(site, c, filters, planes, epilogue, added)
        launch = product.blocked(sources.unfolded, parameters=_table_parameters(windows))
    allocate = site.allocator(y.shape)

    def run(
        x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None, *operands: np.ndarray
    ) -> np.ndarray:
        y = allocate()
        if is_depthwise:
            launch(y, x, w, *(() if bias is None else (bias,)), *operands)
        else:
            launch(y, w, x, *(() if bias is None else (bias,)), *operands)
        return y

    return run


@planner("Conv")
@planner("FusedConv", domain=DOMAIN)
@attributes_of(conv_windows)
def plan_conv(
    site: Site, x: Layout, w: Layout, bias: Layout | None = None, *operands: Layout, steps: str = "[]",
    group: int = 1, **attributes: Any,
) -> Plan | None:  # fmt: skip
    windows = conv_windows(x.shape, w.shape, group=group, **attributes)
    require_shape(bias, "B", w.shape[:1])
    positions = x.shape[0] * math.prod(windows.output)
    if not site.is_worthwhile(
        positions * max(w.size // MULTIPLY_ADDS_PER_UNIT, w.size // w.shape[0] * group)
    ):
        return None
    return with_epilogue(
        lambda *epilogue: _convolve(site, x, w, bias, group, windows, *epilogue), steps, operands
    )


def _phase_filters(w: np.ndarray, group: int, strides: Sizes) -> np.ndarray:
    """The filters of a convolution that has an output channel for each phase of the stride."""
    rank = len(strides)
    taps = [size // stride for size, stride in zip(w.shape[2:], strides, strict=True)]
    split = w.reshape(
        group, -1, w.shape[1], *(size for pair in zip(taps, strides, strict=True) for size in pair)
    )
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    ordered = np.flip(split, tuple(tap_axes)).transpose(0, 2, *phase_axes, 1, *tap_axes)
    return np.ascontiguousarray(ordered.reshape(-1, len(w) // group, *taps))


@planner("ConvTranspose")
@attributes_of(conv_transpose_windows)
def plan_conv_transpose(
    site: Site, x: Layout, w: Layout, bias: Layout | None = None, *, group: int = 1, **attributes: Any
) -> Plan | None:
    whole = conv_transpose_windows(x.shape, w.shape, group=group, **attributes)
    strides, rank, channels = whole.strides, x.ndim - 2, w.shape[1] * group
    require_shape(bias, "B", [channels])
    if not site.is_worthwhile(x.size * w.size // w.shape[0] // 8):
        return None
    # Filling filters up with zeros would spread an infinite input further than its window.
    if set(whole.dilations) != {1} or any(
        size % step for size, step in zip(whole.kernel, strides, strict=True)
    ):
        return None
    if any(
        before + size > (length - 1) * step + span
        for size, span, step, _, before, _, length in zip(*whole, strict=True)
    ):
        return None
    taps = tuple(size // step for size, step in zip(whole.kernel, strides, strict=True))
    windows = sliding_windows(x.shape[2:], kernel_shape=taps, pads=tuple(count - 1 for count in taps) * 2)
    filters = Layout.row_major((channels * math.prod(strides), w.shape[0] // group, *taps))
    convolve = _convolve(
        site, x, filters, bias and Layout.row_major(filters.shape[:1]), group, windows, "[]", ()
    )
    phases = Layout.row_major((x.shape[0], channels, *strides, *windows.output))
    order = [0, 1, *(2 + axis + offset for axis in range(rank) for offset in (rank, 0))]
    interleave = plan_copy(site, phases.transpose(order))
    shape = (
        x.shape[0],
        channels,
        *(count * step for count, step in zip(windows.output, strides, strict=True)),
    )
    keep = site.keeper("phases", w)

    def run(x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        biases = None if bias is None else bias.repeat(math.prod(strides))
        y = convolve(x, keep(lambda: _phase_filters(w, group, strides)), biases)
        return interleave(y.reshape(phases.shape).transpose(order)).reshape(shape)[whole.interior]

    return run


@planner("MaxPool")
@attributes_of(sliding_windows)
def plan_max_pool(site: Site, x: Layout, *, storage_order: int = 0, **attributes: Any) -> Plan | None:
    windows = sliding_windows(x.shape[2:], **attributes)
    if len(site.node.outputs) > 1 or not site.is_worthwhile(x.size):
        return None
    return site.filling(x.shape[:2] + windows.output, _per_channel(site, "max", x, windows))
