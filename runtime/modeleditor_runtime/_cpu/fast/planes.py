"""Convolution and pooling with vectors along an image's lines, for those with few channels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._operators.operands import ceil_div
from ..._operators.windows import Windows
from .chains import Chain, with_bias
from .layout import Layout, collapse
from .native import sources
from .native import windows as native
from .pool import Launch
from .products import MatrixProduct
from .site import Plan, Site, replayable


def _table_parameters(windows: Windows) -> list[int]:
    taps, missing = math.prod(windows.kernel), native.SPATIAL_AXES - len(windows.input)
    if missing < 0 or taps > native.MOST_TAPS or math.prod(windows.padded) >= 1 << 30:
        raise ValueError("the windows are too large for the table")
    parameters = [taps, *native.Axis(size=1, kernel=1, stride=1, dilation=1, before=0, output=1) * missing]
    for size, kernel, stride, dilation, before, _, output in zip(*windows, strict=True):
        parameters += native.Axis(size, kernel, stride, dilation, before, output)
    return parameters


def per_plane(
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


def convolve_planes(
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
        launch = per_plane(
            site, "weighted", x, windows, epilogue.link(site, c, [c, *added]) if epilogue else (0, ())
        )
    elif windows.output == windows.input and {*windows.kernel, *windows.strides} == {1}:
        launch = MatrixProduct(site, c, filters, planes, epilogue, added).of_floats()
    else:
        product = MatrixProduct(site, c, filters, planes, epilogue, added)
        launch = product.blocked(sources.unfolded, parameters=_table_parameters(windows))
    allocate = site.allocator(y)

    @replayable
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
