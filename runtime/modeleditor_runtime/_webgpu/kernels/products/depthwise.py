"""Convolutions in which each channel has one small filter of its own."""

from __future__ import annotations

import math

from ...._operators.windows import Windows
from ...shaders.elements import FLOATS, DType
from ...tracing import Builder, Tensor, View, ceil_div
from ..fusion import Epilogue
from ..map import reshape
from .heads import bases, view_uniforms

_LONGEST_SIDE, _LONGEST_STRIDE = 7, 2


def is_depthwise(x: View, weight: View, group: int, windows: Windows, dtype: DType) -> bool:
    """Whether `convolve_depthwise` takes it."""
    is_small = max(windows.kernel) <= _LONGEST_SIDE and max(windows.strides) <= _LONGEST_STRIDE
    is_plain = len(windows.kernel) <= 2 and max(windows.dilations) == 1 and dtype in FLOATS and x.size > 0
    return 1 < group == x.shape[1] == weight.shape[0] and is_small and is_plain


def convolve_depthwise(
    b: Builder, x: View, weight: View, windows: Windows, dtype: DType, epilogue: Epilogue
) -> Tensor:
    missing = 2 - len(windows.kernel)
    sizes, kernel, steps, outputs = (
        (1,) * missing + part for part in (windows.input, windows.kernel, windows.strides, windows.output)
    )
    shape, seen = (*x.shape[:2], *windows.output), (*x.shape[:2], *outputs)
    result, epilogue = b.result(dtype, shape), epilogue.arranged(b, shape, seen)
    views = {"x": reshape(b, x, [*x.shape[:2], *sizes]), "w": reshape(b, weight, [x.shape[1], *kernel])}
    views |= epilogue.operands
    rows, lanes = 1 if missing else 2, 32 if b.hardware else 8
    across = ceil_div(outputs[1], 4)
    grid = [*x.shape[:2], ceil_div(ceil_div(outputs[0], rows) * across, lanes)]
    b.dispatch(
        "product/depthwise",
        bases(views),
        {"y": result},
        {**view_uniforms(views), **epilogue.uniforms, "grid": grid, "across": across, "image_sizes": sizes}
        | {"height": outputs[0], "width": outputs[1], "pads": (0,) * missing + windows.before},
        groups=math.prod(grid),
        workgroup_size=lanes,
        vec4=("y",) * result.packed,
        work=16 * result.size * math.prod(kernel),
        operations=2 * result.size * math.prod(kernel),
        rows=rows,
        kernel=kernel,
        steps=steps,
        operands=tuple(epilogue.operands),
        statements=epilogue.statements,
        formula=epilogue.formula,
    )
    return result
