"""Reductions over sliding windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._operators.windows import Windows
from ..shaders.elements import F32, U32, DType
from ..tracing import Builder, Tensor, View
from .map import elementwise, filled, zeros
from .padding import pad_constant
from .reduce import Reduction, reduce
from .reductions import largest
from .typed import computing_type, limits


def window_maxima(b: Builder, x: View, windows: Windows) -> Tensor:
    dtype, rule = x.dtype, largest(x.dtype)
    if computing_type(dtype) != F32:
        return reduce_windows(b, x, windows, rule, dtype, limits(dtype)[0])
    if tuple(windows.padded) != x.shape[2:]:  # ranks can be padded without an infinity
        x, rule = elementwise(b, rule.lift, U32, {"x": x}).view(), rule._replace(lift="x")
    return reduce_windows(b, x, windows, rule, dtype)


def reduce_windows(
    b: Builder, x: View, windows: Windows, rule: Reduction, dtype: DType, fill: float = 0, **options: Any
) -> Tensor:
    """`x` is [batch, channel, *spatial], and is padded with `fill`. The options are those of `reduce`."""
    padding = filled(b, np.array(fill, x.dtype), ()) if fill else zeros(b, x.dtype, ())
    x = pad_constant(b, x, (0, 0, *windows.before), (*x.shape[:2], *windows.padded), padding)
    between, within = (
        [stride * step for stride, step in zip(x.strides[2:], steps, strict=True)]
        for steps in (windows.strides, windows.dilations)
    )
    shape = (*x.shape[:2], *windows.output, *windows.kernel)
    every_window = View(x.base, shape, (*x.strides[:2], *between, *within), x.offset)
    return reduce(b, every_window, range(x.ndim, len(shape)), rule, dtype, **options)
