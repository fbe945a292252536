"""The sums, products, extremes and norms that reductions, scans, pooling and scatters share."""

from __future__ import annotations

from ..shaders.elements import BOOL, F32, F32_PAIR, I64, U32, U32_QUAD, U64, DType
from ..tracing import Builder, Tensor, View
from .reduce import Reduction, reduce
from .typed import computing_type, converted, is_float, limits, literal, suffix, typed


def total(dtype: DType, lift: str = "x") -> Reduction:
    if dtype == BOOL:
        return largest(dtype)
    return Reduction(computing_type(dtype), *(typed(f, dtype) for f in ("zero_T()", "add_T(a, b)", lift)))


def product(dtype: DType) -> Reduction:
    if is_float(dtype):
        return Reduction(
            F32_PAIR, "vec2(1.0, 0.0)", "merge_products(a, b)", "product_state(x)", "value_of_product(a)"
        )
    return Reduction(computing_type(dtype), typed("one_T()", dtype), typed("mul_T(a, b)", dtype))


def _float_extreme(flip: str) -> Reduction:
    rank_of_minus_infinity = "0x007fffffu"
    return Reduction(
        U32, rank_of_minus_infinity, "max(a, b)", f"rank_state(x, {flip})", f"value_of_rank(a, {flip})"
    )


def largest(dtype: DType) -> Reduction:
    if computing_type(dtype) == F32:
        return _float_extreme("0u")
    return Reduction(computing_type(dtype), literal(limits(dtype)[0], dtype), typed("max_T(a, b)", dtype))


def smallest(dtype: DType) -> Reduction:
    if computing_type(dtype) == F32:
        return _float_extreme("0x80000000u")
    return Reduction(computing_type(dtype), literal(limits(dtype)[1], dtype), typed("min_T(a, b)", dtype))


def mean(dtype: DType, count: str = "u.count", *, floors: bool = False) -> Reduction:
    """A mean of integers truncates, unless it `floors`."""
    if is_float(dtype):
        return Reduction(F32_PAIR, "vec2(0.0)", "a + b", "sum_state(x)", f"mean_of_sum(a, f32({count}))")
    wide = I64 if suffix(dtype).startswith("i") else U64
    lift = f"wide_state({converted('x', dtype, wide)}, {str(wide == I64).lower()})"
    finish = converted(f"mean_of_wide(a, {count}, {str(floors).lower()})", wide, dtype)
    return Reduction(U32_QUAD, "vec4(0u)", "add96(a, b)", lift, finish)


def norm(p: float) -> Reduction:
    """For any `p` but 1 and 2, the uniform `p` must hold it."""
    if p <= 0:
        raise ValueError(f"p must be positive, not {p}")
    if p == 1:
        return total(F32, "abs(x)")
    if p == 2:
        return Reduction(
            F32_PAIR, "vec2(0.0, -200.0)", "merge_squares(a, b)", "square_state(x)", "root_of_squares(a)"
        )
    return Reduction(
        F32_PAIR, "vec2(0.0)", "merge_powers(a, b, u.p)", "vec2(abs(x), 1.0)", "a.x * power(a.y, 1.0 / u.p)"
    )


LOG_SUM_EXP = Reduction(
    F32_PAIR,
    "vec2(lowest_float(), 0.0)",
    "merge_exponentials(a, b)",
    "vec2(x, 1.0)",
    "log_of_exponentials(a)",
)


def position_of_extreme(
    b: Builder,
    x: View,
    axis: int,
    dtype: DType,
    *,
    of: str = "x",
    lowest: bool = False,
    last: bool = False,
    keepdims: bool = True,
) -> Tensor:
    """Where the formula `of` is largest, or lowest. A NaN counts as the extreme, either way."""
    key = typed(
        f"select(~key_T({of}), vec2(0xffffffffu), is_nan_T(x))" if lowest else f"key_T({of})", x.dtype
    )
    order = "" if last else "~"
    finish = converted(f"vec2({order}a.z, 0u)", I64, dtype)
    best = Reduction(
        U32_QUAD, "vec4(0u)", "better_candidate(a, b)", f"vec4({key}, {order}position, 0u)", finish
    )
    return reduce(b, x, [axis], best, dtype, keepdims=keepdims)
