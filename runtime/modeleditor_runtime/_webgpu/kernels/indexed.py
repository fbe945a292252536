"""Reading and writing at positions that a tensor gives."""

from __future__ import annotations

import math

from ..._operators.operands import choose, with_axis
from ..shaders.elements import BOOL, U32
from ..tracing import Builder, Tensor, View
from . import reductions
from .map import Operand, coordinate, copy, dense, elementwise
from .scan import scan
from .sort import count_below, sort
from .typed import typed


def out_of_range(size: int) -> str:
    return f"an index is out of range for an axis of size {size}"


def checked_positions(b: Builder, x: Operand, size: int, fault: str, *, from_end: bool = False) -> Tensor:
    """As u32. Each must lie below `size` and, unless it may count `from_end`, not be negative."""
    formula = typed(f"{'checked_index' if from_end else 'checked_position'}(index_T(x), u.size)", x.dtype)
    return elementwise(b, formula, U32, {"x": x}, {"size": size}, fault=fault)


def take(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take`."""
    y = b.empty(x.dtype, with_axis(x.shape, axis, *indices.shape))
    inner = math.prod(x.shape[axis + 1 :])
    width = 4 if inner % 4 == 0 and x.element.words == 1 else 1
    b.dispatch(
        "gather",
        {"x": x, "indices": indices},
        {"y": y},
        {"length": x.shape[axis], "picks": indices.size, "inner": inner},
        threads=y.size // width,
        vec4=("x", "y") if width == 4 else (),
        fault=out_of_range(x.shape[axis]),
        width=width,
        position=typed("checked_index(index_T(given), u.length)", indices.dtype),
    )
    return y


def scatter_rows(b: Builder, x: Operand, rows: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """A copy of the matrix `x` in which `updates[i]` is combined into row `rows[i]`, a valid u32."""
    if reduction == "none" or not updates.size:
        y = copy(b, x)
        uniforms = {"inner": x.shape[1]}
        b.dispatch("scatter", {"x": updates, "rows": rows}, {"y": y}, uniforms, threads=updates.size)
        return y
    if reduction == "mean" and x.dtype == BOOL:
        raise ValueError("reduction 'mean' needs real numbers")
    makers = {
        "add": reductions.total,
        "mul": reductions.product,
        "max": reductions.largest,
        "min": reductions.smallest,
        "mean": lambda dtype: reductions.mean(dtype, "end - start + 1u", floors=True),
    }
    rule = choose("reduction", reduction, makers)(x.dtype)

    # Atomics would serve only 32-bit types, and add floats in a new order each run. So sort, then scan.
    items = sort(b, rows.reshape([rows.size]), "key_u32(x)")
    labels, order = (elementwise(b, field, U32, {"item": items}) for field in ("item.x", "item.z"))
    ordered = take(b, updates.reshape([rows.size, x.shape[1]]), order, 0)
    totals = scan(b, ordered, 0, rule._replace(finish="a"), rule.state, segments=labels.view())
    bounds = count_below(b, labels, x.shape[0] + 1)
    start, end = (View(bounds, (x.shape[0], 1), (1, 0), offset) for offset in (0, 1))
    statements = f"""
      if (start == end) {{ return x; }}
      var a = {rule.lift};
      let b = load_totals((end - 1u) * u.inner + column);
      a = {rule.combine};"""
    return elementwise(
        b,
        rule.finish,
        x.dtype,
        {"x": x, "start": start, "end": end},
        {"inner": x.shape[1]},
        statements=statements,
        tables={"totals": totals},
        ramps={"column": coordinate(1, 2)},
    )


def nonzero_positions(b: Builder, x: Operand) -> Tensor:
    """The row-major positions of the elements that are not zero, as u32. It reads their number back."""
    if not x.size:
        return b.empty(U32, [0])
    counting = reductions.total(U32)._replace(lift=typed("u32(nonzero_T(x))", x.dtype))
    counts = scan(b, dense(b, x).reshape([x.size]), 0, counting, U32)
    found = int(b.read(copy(b, counts.view().slice(0, x.size - 1, 1)))[0])
    return dense(b, count_below(b, counts, found + 1).view().slice(0, 1, found))
