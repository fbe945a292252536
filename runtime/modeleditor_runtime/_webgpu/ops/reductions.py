"""Reductions along axes."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder
from ..elements import F32, I32, NUMBERS, U32, U64
from ..kernels.reduce import Reduction, reduce
from ..registry import operator
from ..tensors import Host, Tensor, View, normalize_axis

_SUM = {
    "float": Reduction(F32, "0.0", "a + b"),
    "signed": Reduction(I32, "0", "a + b"),
    "unsigned": Reduction(U32, "0u", "a + b"),
    "int64": Reduction(U64, "vec2(0u)", "add64(a, b)"),
    "uint64": Reduction(U64, "vec2(0u)", "add64(a, b)"),
}


@operator("ReduceSum", types=NUMBERS)
def reduce_sum(
    b: Builder,
    x: View,
    axes_input: Host | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    named = axes if axes_input is None else axes_input.reshape(-1).tolist()
    chosen = {normalize_axis(axis, x.ndim) for axis in named or range(0 if noop_with_empty_axes else x.ndim)}
    return reduce(b, x, chosen, _SUM[x.element.category], x.dtype, keepdims=bool(keepdims))
