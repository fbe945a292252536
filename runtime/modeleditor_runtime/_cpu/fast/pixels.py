"""Cuts the work on pixels into tasks and tiles, for the planners of convolutions, products and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._interface.fused import decode_steps
from ..._operators.operands import Array, ceil_div
from ..._operators.windows import Windows
from .chains import Chain, type_name
from .layout import Layout, collapse
from .memory import FLOAT32, INT32
from .native.pixels import channels, filters, frame
from .native.windows import SPATIAL_AXES
from .pool import Launch
from .site import MULTIPLY_ADDS_PER_UNIT, Site
from .tiling import Tiling

POINTWISE = Windows((), (), (), (), (), (), ())
"""Those of a product."""
_PANEL_BLOCK_BYTES = 1 << 16
_IMAGE_BLOCK_BYTES = 1 << 17
_CACHED_WEIGHT_BYTES = 1 << 18  # up to here, each thread may as well read them all
_FEWEST_ROWS, _MOST_ROWS = 48, 256  # of a task


def by_tap(w: Array, group: int) -> Array:
    """A convolution's filters as [group, column, tap, channel]."""
    return w.reshape(group, len(w) // group, w.shape[1], -1).swapaxes(2, 3)


def depthwise_weights(w: Array) -> Array:
    return w.reshape(len(w), -1).T.astype(FLOAT32, "C")


def _float_bits(number: float) -> int:
    return int(np.float32(number).view(INT32))


@dataclass
class Pixels:
    """All layouts are [image, *spatial, channel], with contiguous channels.

    A launch takes the arrays that `frame` lists. `steps` start from the sums, and then the operands.
    """

    site: Site
    y: Layout
    x: Layout
    windows: Windows
    has_bias: bool = False
    has_zero: bool = False
    steps: str = "[]"
    operands: Sequence[Layout] = ()

    def __post_init__(self) -> None:
        results = [self.y, *(operand.broadcast_to(self.y.shape) for operand in self.operands)]
        try:
            results = [x.split_axis(0, 1) for x in collapse(results, 0, self.y.ndim - 1, 1)]
        except ValueError:
            results = collapse(results, 1, self.y.ndim - 1, 1)
        self._results = [x.split_axis(1, 1) for x in results]
        self._outer, _, self._rows, _ = self._results[0].shape
        self._taps = math.prod(self.windows.kernel)

    def filtered(self, tiling: Tiling, groups: int = 1) -> Launch:
        site, is_float = self.site, tiling.arithmetic.image == "float32"
        columns, inputs = self.y.shape[-1] // groups, self.x.shape[-1] // groups
        depth, panels = inputs if is_float else ceil_div(inputs, 4), ceil_div(columns, tiling.width)
        steps_at_once = _PANEL_BLOCK_BYTES // (4 * tiling.width) if is_float else self._taps * depth
        depth_block = ceil_div(depth, ceil_div(depth, steps_at_once))
        tap_block = ceil_div(self._taps, ceil_div(self._taps, max(steps_at_once // depth, 1)))
        weight_bytes = 4 * self._taps * depth * panels * tiling.width
        work = self._outer * groups * max(self._rows, 4) * weight_bytes // (4 * MULTIPLY_ADDS_PER_UNIT)

        fitting = _IMAGE_BLOCK_BYTES // (4 * depth_block * min(tap_block, 3))
        row_tasks = ceil_div(self._rows, min(max(fitting, _FEWEST_ROWS), _MOST_ROWS))
        wanted, column_tasks = ceil_div(site.task_count(work), self._outer * groups), 1
        if weight_bytes > _CACHED_WEIGHT_BYTES or self._rows < wanted * 2 * tiling.height:
            column_tasks = min(ceil_div(wanted, row_tasks), panels)
            column_tasks = next(count for count in range(column_tasks, panels + 1) if not panels % count)
        row_tasks = max(
            row_tasks, min(ceil_div(wanted, column_tasks), ceil_div(self._rows, 2 * tiling.height))
        )
        span = self._span(row_tasks, self._outer * groups * column_tasks, tiling.height, tiling.width)
        column_span = panels // column_tasks * tiling.width
        sizes = filters.Filters(
            groups, columns, inputs, depth, column_span, column_tasks, tap_block, depth_block
        )
        parameters = [*sizes, *tiling.strips(site, self._rows, columns)]
        kernel = site.kernel(filters.filtered, tiling.arithmetic)
        return self._job(kernel, parameters, span, groups * column_tasks, work, adds=is_float)

    def per_channel(self, *, is_maximum: bool = False, shares_weights: bool = False) -> Launch:
        count, dtype = self.y.shape[-1], self.x.dtype
        work = self.y.size * self._taps // 4
        wanted = ceil_div(self.site.task_count(work), self._outer)
        row_tasks = max(wanted, ceil_div(self._rows, min(_MOST_ROWS, ceil_div(1 << 13, count))))
        span = self._span(row_tasks, self._outer, channels.HEIGHT, count)
        lowest = np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf
        padding = np.full(4 // dtype.itemsize, lowest if is_maximum else 0, dtype).view(INT32).item()
        kernel = self.site.kernel(channels.per_channel, type_name(dtype), is_maximum)
        return self._job(
            kernel, channels.Channels(count, count * (not shares_weights)), span, 1, work, padding
        )

    def _span(self, row_tasks: int, others: int, height: int, width: int) -> int:
        """The rows of a task."""
        if row_tasks > 1 and others % self.site.threads:
            row_tasks = ceil_div(row_tasks, self.site.threads) * self.site.threads
        most = min(frame.MOST_ENTRIES // self._taps - frame.ENTRY_SLACK, frame.MOST_SUMS // width) // height
        if most < 1 or self.x.shape[-1] >= frame.MOST_PADDING:
            raise ValueError("the windows are too large for the table")
        return min(ceil_div(self._rows, row_tasks * height), most) * height

    def _job(
        self,
        kernel: int,
        own: Sequence[int],
        span: int,
        each: int,
        work: int,
        padding: int = 0,
        adds: bool = True,
    ) -> Launch:
        y, *operands = self._results
        steps, addend, bounds = list(decode_steps(self.steps)), None, None
        if (
            adds
            and steps
            and len(operands) == 1
            and (steps[0].op_type, *sorted(steps[0].operands)) == ("Add", 0, 1)
        ):
            addend, steps = operands[0], steps[1:]
        if adds and len(steps) == 1 and steps[0].operands == (2 if addend else 0,):
            limits = {"Relu": {"min": 0.0}, "Clip": steps[0].attributes}.get(steps[0].op_type)
            if limits is not None:
                bounds, steps = (limits.get("min", -np.inf), limits.get("max", np.inf)), []
        is_direct = y.dtype in (FLOAT32, INT32)
        is_dense = not addend or (addend.dtype == FLOAT32 and (addend.strides[3] == 1 or y.shape[3] == 1))
        epilogue, table = 0, list[int]()
        if steps or not is_dense or not is_direct:
            addend = bounds = None
            chain = Chain(self.steps, [0, *range(frame.OPERANDS, frame.OPERANDS + len(operands))])
            epilogue, table = chain.link(self.site, y, [None, *operands])
        row_tasks = ceil_div(self._rows, span)
        outlet = frame.Outlet._make([
            self._rows, span, row_tasks, y.strides[0], y.strides[2], is_direct, self.has_bias,
            *((frame.OPERANDS, addend.strides[0], addend.strides[2]) if addend else (0, 0, 0)),
            bool(bounds), *map(_float_bits, bounds or (0, 0)), epilogue,
        ])  # fmt: skip
        parameters = [*own, *self._geometry(span, padding), *outlet, *table]
        return self.site.job(kernel, self._outer * row_tasks * each, parameters, work)

    def _geometry(self, span: int, padding: int) -> list[int]:
        x, windows, size = self.x, self.windows, self.x.dtype.itemsize
        if windows.output == windows.input == windows.padded and self._taps == 1:
            # One long line costs less than many short ones.
            (lines,) = collapse([x], 0, x.ndim - 1, SPATIAL_AXES)
            axes = [
                frame.Axis(n, 1, 1, 1, 0, n, size * step)
                for n, step, _ in zip(*lines[:2], range(SPATIAL_AXES), strict=False)
            ]
        else:
            axes = [
                frame.Axis(length, kernel, stride, dilation, before, output, size * step)
                for length, kernel, stride, dilation, before, _, output, step in zip(
                    *windows, x.strides[1:-1], strict=True
                )
            ]
        if len(axes) > SPATIAL_AXES:
            raise ValueError("there are too many axes")
        words = ceil_div(size * x.shape[-1], 4) + 1 if windows.padded != windows.input else 0
        head = frame.Geometry(
            self._taps, span + frame.ENTRY_SLACK, size * x.strides[0], words, padding, self.has_zero
        )
        single = frame.Axis(size=1, kernel=1, stride=1, dilation=1, before=0, output=1, step=0)
        return [*head, *single * (SPATIAL_AXES - len(axes)), *(field for axis in axes for field in axis)]
