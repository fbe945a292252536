"""Reductions and running totals along axes."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ..._operators.operands import Ints, axis_index, axis_indices, int_list, scalar
from ..._operators.requirements import choosing_axis
from ..kernels import reductions
from ..kernels.reduce import Reduction, reduce
from ..kernels.scan import scan
from ..shaders.elements import F32, FLOATS, I64, NUMBERS, REALS, DType
from ..tracing import Builder, Host, Tensor, View, operator

Rule = Callable[[DType], Reduction]


def _reduction(op_type: str, rule: Rule, types: Collection[DType]) -> None:
    @operator(op_type, types=types)
    def apply(
        b: Builder,
        x: View,
        axes_input: Host | None = None,
        *,
        axes: Ints = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        named = int_list(axes if axes_input is None else axes_input)
        chosen = axis_indices(named or range(0 if noop_with_empty_axes else x.ndim), x.ndim)
        return reduce(b, x, chosen, rule(x.dtype), x.dtype, keepdims=bool(keepdims))


_reduction("ReduceSum", reductions.total, NUMBERS)
_reduction("ReduceProd", reductions.product, NUMBERS)
_reduction("ReduceMean", reductions.mean, NUMBERS)
_reduction("ReduceMax", reductions.largest, REALS)
_reduction("ReduceMin", reductions.smallest, REALS)
_reduction("ReduceL1", lambda dtype: reductions.total(dtype, "abs_T(x)"), NUMBERS)
_reduction("ReduceSumSquare", lambda dtype: reductions.total(dtype, "mul_T(x, x)"), NUMBERS)
# On integers these three would need more digits than an f32 has.
_reduction("ReduceL2", lambda dtype: reductions.norm(2), FLOATS)
_reduction("ReduceLogSumExp", lambda dtype: reductions.LOG_SUM_EXP, FLOATS)
_reduction("ReduceLogSum", lambda dtype: reductions.mean(F32)._replace(finish="log_of_sum(a)"), FLOATS)


def _position(op_type: str, lowest: bool) -> None:
    @operator(op_type, types=REALS)
    def apply(b: Builder, x: View, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = choosing_axis(x, axis)
        return reductions.position_of_extreme(
            b, x, axis, I64, lowest=lowest, last=bool(select_last_index), keepdims=bool(keepdims)
        )


_position("ArgMax", lowest=False)
_position("ArgMin", lowest=True)


def _running(op_type: str, rule: Rule) -> None:
    @operator(op_type, types=NUMBERS)
    def apply(b: Builder, x: View, axis: Host, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = axis_index(scalar(axis, "axis"), x.ndim)
        return scan(b, x, along, rule(x.dtype), x.dtype, exclusive=bool(exclusive), reverse=bool(reverse))


_running("CumSum", reductions.total)
_running("CumProd", reductions.product)


@operator("LogCumSumExp", types=FLOATS)
def running_log_sum_exp(b: Builder, x: View, *, axis: int = 0) -> Tensor:
    return scan(b, x, axis_index(axis, x.ndim), reductions.LOG_SUM_EXP, x.dtype)
