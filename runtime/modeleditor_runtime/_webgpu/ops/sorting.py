"""TopK and Unique."""

from __future__ import annotations

import math

from ..._operators.operands import axis_index, scalar
from ..._operators.requirements import choosing_axis
from ..kernels import reductions
from ..kernels.indexed import scatter_rows, take
from ..kernels.map import Operand, Ramp, copy, dense, elementwise, line_start, move_axis, reshape, zeros
from ..kernels.scan import scan
from ..kernels.sort import count_below, sort
from ..kernels.typed import typed
from ..shaders.elements import I64, REALS, U32, U64
from ..tracing import Builder, Host, Tensor, View, ceil_div, operator


@operator("TopK", types=REALS)
def top_k_by_attribute(
    b: Builder, x: View, *, k: int, axis: int = -1, largest: int = 1
) -> tuple[Tensor, Tensor]:
    axis, last = choosing_axis(x, axis, k), x.ndim - 1
    key = typed("~key_T(x)" if largest else "key_T(x)", x.dtype)
    items = {"item": move_axis(sort(b, move_axis(x, axis, last), key, k), last, axis)}
    values = elementwise(
        b,
        "load_x(line + item.z * u.stride)",
        x.dtype,
        items,
        {"stride": x.strides[axis]},
        tables={"x": x.base},
        ramps={"line": line_start(x, axis)},
    )
    return values, elementwise(b, "vec2(item.z, 0u)", I64, items)


@operator("TopK", since=10, types=REALS)
def top_k(
    b: Builder, x: View, k: Host, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return top_k_by_attribute(b, x, k=scalar(k, "K"), axis=axis, largest=largest)


def _rank(b: Builder, x: Operand) -> tuple[Tensor, Tensor, Tensor]:
    """How many distinct values lie below each element; the same in sorted order; and that order."""
    items = dense(b, sort(b, reshape(b, x, [x.size]), typed("key_T(x)", x.dtype)))
    is_new = "u32(any(load_items(index).xy != load_items(max(index, 1u) - 1u).xy))"
    steps = elementwise(b, is_new, U32, {}, shape=[x.size], tables={"items": items})
    ascending, order = (
        scan(b, steps, 0, reductions.total(U32), U32),
        elementwise(b, "item.z", U32, {"item": items}),
    )
    return _placed(b, ascending, order).reshape(x.shape), ascending, order


def _placed(b: Builder, values: Tensor, permutation: Tensor) -> Tensor:
    return scatter_rows(b, zeros(b, U32, [values.size, 1]), permutation, values).reshape([values.size])


def _row_keys(b: Builder, rows: Operand) -> Operand:
    """One value for each row, in the rows' lexicographic order. Each round pairs up neighbouring columns."""
    count, columns = rows.shape
    while columns > 1:
        rows = elementwise(
            b,
            "vec2(load_ranks(line + min(column + 1u, u.columns - 1u)), load_ranks(line + column))",
            U64,
            {},
            {"columns": columns},
            shape=[count, ceil_div(columns, 2)],
            tables={"ranks": _rank(b, rows)[0]},
            ramps={"line": Ramp([columns, 0]), "column": Ramp([2])},
        )
        columns = rows.shape[1]
    return reshape(b, rows, [count]) if columns else zeros(b, U32, [count])


@operator("Unique", types=REALS, reads_back=True)
def unique(b: Builder, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, axis_index(axis, x.ndim))
    slices = move_axis(x, axis, 0)
    length = slices.shape[0]
    inverse, ascending, order = _rank(
        b, _row_keys(b, reshape(b, slices, [length, math.prod(slices.shape[1:])]))
    )
    distinct = int(b.read(copy(b, ascending.view().slice(0, length - 1, 1)))[0]) + 1 if length else 0
    bounds = count_below(b, ascending, distinct + 1).view()
    starts, ends = (bounds.slice(0, offset, distinct) for offset in (0, 1))
    first = take(b, order, dense(b, starts), 0)
    counts = elementwise(b, "end - start", U32, {"start": starts, "end": ends})
    if not sorted:
        numbers, _, by_appearance = _rank(b, first)
        first, counts = (take(b, vector, by_appearance, 0) for vector in (first, counts))
        inverse = take(b, numbers, inverse, 0)
    return take(b, x, first, axis), *(
        elementwise(b, "vec2(x, 0u)", I64, {"x": v}) for v in (first, inverse, counts)
    )
