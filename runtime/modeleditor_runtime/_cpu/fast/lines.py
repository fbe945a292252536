"""Launches the kernels that go along an array's rows or columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from ..._operators.operands import ceil_div
from .layout import Layout, collapse
from .native.columns import Columns, along_rows
from .native.rows import Rows
from .pool import Launch
from .site import Site, double_bits


def launch_rows(
    site: Site, rows: int, length: int, parameters: Sequence[int], write: Any, *variant: Hashable
) -> Launch:
    work = 2 * rows * length
    block = ceil_div(rows, site.task_count(work))
    return site.job(
        site.kernel(write, *variant),
        ceil_div(rows, block),
        [*Rows(rows, length, block), *parameters],
        work,
    )


def launch_columns(
    site: Site, operation: str, y: Layout, x: Layout, row_axes: int, column_axes: int, epsilon: float = 0
) -> Launch:
    """The last axes are the columns, and those before them the rows."""
    first_row, first_column = x.ndim - column_axes - row_axes, x.ndim - column_axes
    y, x = collapse(collapse([y, x], first_column, x.ndim, 1), 0, first_row, 1)
    (y,), (x,) = (collapse([z], 1, 1 + row_axes, 1) for z in (y, x))
    outer, rows, columns = x.shape
    if operation == "mean" and columns == 1 and (x.strides[1] == 1 or rows == 1):
        operation = "mean of one"
    if columns > 1 and not x.strides[2] == y.strides[2] == 1:
        raise ValueError("the columns are not contiguous")
    units, work = outer * ceil_div(columns, site.lanes), x.size * (1 if "mean" in operation else 3)
    block = ceil_div(units, site.task_count(work))
    parameters = Columns._make(
        [units, block, rows, columns, *x.strides[:2], *y.strides[:2], double_bits(epsilon)]
    )
    return site.job(site.kernel(along_rows, operation), ceil_div(units, block), parameters, work)
