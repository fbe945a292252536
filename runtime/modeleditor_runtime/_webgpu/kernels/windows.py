"""Reductions over sliding windows."""

from __future__ import annotations

from typing import Any

from ..._cpu.windows import Windows
from ..builder import Builder
from ..elements import DType
from ..tensors import Tensor, View
from .padding import pad_constant
from .reduce import Reduction, reduce


def reduce_windows(
    b: Builder, x: View, windows: Windows, rule: Reduction, dtype: DType, padding: View, **options: Any
) -> Tensor:
    """`x` is [batch, channel, *spatial]. The options are those of `reduce`."""
    x = pad_constant(b, x, (0, 0, *windows.before), (*x.shape[:2], *windows.padded), padding)
    between, within = (
        [stride * step for stride, step in zip(x.strides[2:], steps, strict=True)]
        for steps in (windows.strides, windows.dilations)
    )
    shape = (*x.shape[:2], *windows.output, *windows.kernel)
    every_window = View(x.base, shape, (*x.strides[:2], *between, *within), x.offset)
    return reduce(b, every_window, range(x.ndim, len(shape)), rule, dtype, **options)
