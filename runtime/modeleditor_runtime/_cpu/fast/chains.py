"""Launches chains of elementwise steps, alone or as the end of another kernel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._interface.fused import ChainStep, decode_steps, encode_steps
from ..._operators.operands import ceil_div
from .compiler import host_has, is_x86
from .layout import Layout, collapse
from .native import chain
from .native.elements import STORED
from .pool import Launch
from .recording import spoil
from .site import Plan, Site

COPY = encode_steps([ChainStep("Identity", (0,), {})])
_SHORTEST_ROW = 4


def type_name(dtype: np.dtype[Any]) -> str:
    """Raises `ValueError` if kernels cannot read it."""
    name = _name(dtype)
    if name not in STORED or (name == "float16" and is_x86() and not host_has("f16c")):
        raise ValueError(f"no kernel reads {name}")
    return name


@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # which NumPy works out slowly each time


class Chain(NamedTuple):
    """Steps, and the position in the launch's arrays of each register that they start from."""

    steps: str
    positions: Sequence[int]

    def link(self, site: Site, result: Layout, operands: Sequence[Layout | None]) -> tuple[int, list[int]]:
        """The native function and its table. All the layouts have four axes, and the result is array 0.

        None stands for a block of sums that the caller passes.
        """
        accesses, table = [], []
        for position, x in zip([0, *self.positions], [result, *operands], strict=True):
            kind = chain.SUMS if x is None else _kind(x.strides)
            accesses.append(chain.Access(kind, "float32" if x is None else type_name(x.dtype)))
            table += [position, *(x or result).strides]
        return site.kernel(chain.chain, self.steps, tuple(accesses)), table


def _kind(strides: Sequence[int]) -> str:
    if strides[3]:
        return chain.CONTIGUOUS if strides[3] == 1 else chain.STRIDED
    return chain.REPEATED if strides[2] else chain.UNIFORM


@functools.lru_cache(maxsize=1024)
def with_bias(steps: str, operands: int) -> str:
    """Steps from (x, *operands) as steps from (x, bias, *operands), which first add the bias to x."""

    def moved(register: int) -> int:
        return operands + 2 if register == 0 else register + 1 + (register > operands)

    rest = (step._replace(operands=tuple(map(moved, step.operands))) for step in decode_steps(steps))
    return encode_steps([ChainStep("Add", (0, 1), {}), *rest])


def launch_chain(site: Site, steps: str, result: Layout, operands: Sequence[Layout]) -> Launch:
    """Takes the result and then the operands."""
    layouts = [x.broadcast_to(result.shape).transpose(result.order) for x in (result, *operands)]
    layouts = collapse(layouts, 0, result.ndim, 4)
    shape = layouts[0].shape
    if shape[3] < _SHORTEST_ROW and shape[2] > shape[3]:
        layouts = [x.swap() for x in layouts]
    result, *stretched = layouts
    outer, inner, rows, columns = result.shape
    function, table = Chain(steps, range(1, len(operands) + 1)).link(site, result, stretched)
    work = result.size * min(len(decode_steps(steps)), 4) // 2
    pieces = ceil_div(site.task_count(work), outer * inner)
    row_block = ceil_div(rows, pieces) if result.strides[3] < 2 else rows
    column_block = ceil_div(columns, 16 * ceil_div(pieces * row_block, rows)) * 16
    if any(abs(x.strides[3]) > 1 for x in layouts):
        column_block = min(column_block, 256)  # so that the next row finds the same lines in the cache
    counts = (ceil_div(rows, row_block), ceil_div(columns, column_block))
    blocks = chain.Blocks(function, inner, rows, columns, row_block, column_block, *counts)
    return site.job(
        site.kernel(chain.map_blocks), outer * inner * counts[0] * counts[1], [*blocks, *table], work
    )


def as_bits(x: Layout) -> Layout:
    if x.dtype.hasobject:
        raise ValueError("strings are left to NumPy")
    return x._replace(dtype=np.dtype(f"V{x.dtype.itemsize}"))


def launch_copy(site: Site, result: Layout, x: Layout) -> Launch:
    """It converts only among the float types."""
    if x.dtype == result.dtype:
        result, x = as_bits(result), as_bits(x)
    return launch_chain(site, COPY, result, [x])


def plan_copy(site: Site, x: Layout, result: Layout) -> Plan:
    with contextlib.suppress(ValueError):
        if site.is_worthwhile(x.size):
            return site.filling(result, launch_copy(site, result, x))
    allocate = site.allocator(result)

    def copy(x: np.ndarray) -> np.ndarray:
        spoil()
        (y := allocate())[...] = x
        return y

    return copy
