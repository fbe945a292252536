"""Cuts a matrix product into tasks and blocks, for the planners of every operator that has one."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._operators.operands import ceil_div
from .chains import Chain
from .layout import Layout, collapse
from .memory import aligned
from .native import matvec, product, sources
from .native.pixels.filters import Strips
from .pool import Launch
from .site import MULTIPLY_ADDS_PER_UNIT, Site
from .tiling import Tiling

FEW_ROWS = 2  # up to here B is streamed, and never copied into panels
_DEPTH_BLOCK = 384
_COLUMN_BLOCK = 128  # with the depth, 192 KiB of panels, which stay in the second-level cache
_ROW_BLOCK = 48
_MOST_ROWS_TO_PACK = 512  # beyond, copying B in each run costs too little to be worth the memory
# What copying a row of B, reading a column of A and starting a task cost, in rows, columns and results of C.
_COPY_ROWS, _READ_COLUMNS, _TASK_MULTIPLY_ADDS = 12, 4, 1 << 14
_ROUNDS_SIMULATED = 8


@dataclass
class MatrixProduct:
    """C = A B over [outer, inner, row, column] layouts. The epilogue starts from C and then `operands`."""

    site: Site
    c: Layout
    a: Layout
    b: Layout
    epilogue: Chain | None = None
    operands: Sequence[Layout] = field(default_factory=list)

    @classmethod
    def batched(
        cls, site: Site, c: Layout, a: Layout, b: Layout, steps: str = "[]", operands: Sequence[Layout] = ()
    ) -> MatrixProduct:
        """From layouts that broadcast as in MatMul. The launch takes C, A, B and the operands."""
        batch = c.shape[:-2]
        a, b = a.dense_rows().broadcast_to(batch + a.shape[-2:]), b.broadcast_to(batch + b.shape[-2:])
        if a.shape[-1] != b.shape[-2] or c.shape[-2:] != (a.shape[-2], b.shape[-1]):
            raise ValueError("the matrices do not fit together")
        by_row = [c, a, *(operand.broadcast_to(c.shape) for operand in operands)]
        if any(b.strides[:-2]):
            *by_row, b = collapse([*by_row, b], 0, len(batch), 2)
        else:
            # Batch entries that share B are just more rows.
            by_row = collapse(by_row, 0, len(batch) + 1, 3)
            b = b._replace(shape=by_row[0].shape[:2] + b.shape[-2:], strides=(0, 0, *b.strides[-2:]))
        epilogue = None if steps == "[]" else Chain(steps, [0, *range(3, 3 + len(operands))])
        return cls(site, by_row[0], by_row[1], b, epilogue, by_row[2:])

    @property
    def work(self) -> int:
        streamed_rows = max(self.c.shape[2], 8)
        return self.c.size // self.c.shape[2] * streamed_rows * self.a.shape[3] // MULTIPLY_ADDS_PER_UNIT

    @functools.cached_property
    def _tiling(self) -> Tiling:
        return Tiling.of(self.site, self.c.shape[3], is_binary=True)

    def of_floats(self) -> Launch:
        _, _, row_stride, column_stride = self.b.strides
        if self.c.shape[2] <= FEW_ROWS or self.c.shape[3] == 1:
            if row_stride == 1:
                return self.streamed(matvec.dot_products)
            if column_stride == 1:
                return self.streamed(matvec.sum_of_rows, pieces=self.site.threads)
        source = sources.rows if column_stride == (self.c.shape[3] > 1) else sources.strided
        copying = self.blocked(source)
        is_shared = not any(self.b.strides[:2])
        if is_shared and self.site.may_pack(self.b) and self.c.shape[2] <= _MOST_ROWS_TO_PACK:
            return self._packing_when_reused(copying, source)
        return copying

    def streamed(self, write: Any, *variant: Hashable, pieces: int = 0) -> Launch:
        outer, inner, rows, columns = self.c.shape
        pieces = ceil_div(min(pieces or 1 << 30, self.site.task_count(self.work)), outer * inner)
        spans = (ceil_div(rows, pieces), 1) if columns == 1 else (rows, ceil_div(columns, 16 * pieces) * 16)
        return self._job(self.site.kernel(write, *variant), *spans)

    def blocked(
        self, source: Any, *variant: Hashable, parameters: Sequence[int] = (), depth_unit: int = 4
    ) -> Launch:  # fmt: skip
        outer, inner, rows, columns = self.c.shape
        is_packed, depth = source is product.packed, self.a.shape[3]
        widest = columns if is_packed else _COLUMN_BLOCK
        threads = min(self.site.threads, self.site.task_count(self.work))
        spans = _spans(outer * inner, rows, columns, depth, threads, self._tiling, widest, not is_packed)
        kernel, strips = (
            self.site.kernel(product.blocked, source, *variant),
            self._tiling.strips(self.site, rows, columns),
        )
        return self._job(kernel, *spans, self._depth_block(depth_unit), strips, parameters)

    def _depth_block(self, unit: int = 4) -> int:
        depth = self.a.shape[3]
        return ceil_div(depth, unit * ceil_div(depth, _DEPTH_BLOCK)) * unit

    def _packing_when_reused(self, copying: Launch, source: Any) -> Launch:
        site, key, width = self.site, ("panels", self.b.shape[2:], self.b.strides[2:]), self._tiling.width
        size = self.a.shape[3] * ceil_div(self.c.shape[3], width) * width
        streaming = functools.cache(lambda: self.blocked(product.packed))

        def pack(b: np.ndarray) -> np.ndarray:
            whole = MatrixProduct(site, self.c._replace(shape=(1, 1, *self.c.shape[2:])), self.a, self.b)
            panels, kernel = aligned((size,)), site.kernel(product.pack, source)
            whole._job(kernel, self.c.shape[2], _COLUMN_BLOCK, self._depth_block())(panels, b, b)
            return panels

        def launch(c: np.ndarray, a: np.ndarray, b: np.ndarray, *operands: np.ndarray) -> None:
            if site.is_reused:
                streaming()(c, a, site.derived(key, lambda: pack(b)), *operands)
            else:
                copying(c, a, b, *operands)

        return launch

    def _job(
        self, kernel: int, row_span: int, column_span: int, depth_block: int = 0,
        strips: Strips | None = None, source_parameters: Sequence[int] = (),
    ) -> Launch:  # fmt: skip
        outer, inner, rows, columns = self.c.shape
        counts = (ceil_div(rows, row_span), ceil_div(columns, column_span))
        epilogue, table = (
            self.epilogue.link(self.site, self.c, [self.c, *self.operands]) if self.epilogue else (0, [])
        )
        height, width = self._tiling.height, self._tiling.width
        parameters = product.Product(
            epilogue, inner, rows, columns, self.a.shape[3], row_span, column_span, *counts,
            ceil_div(_ROW_BLOCK, height) * height, _COLUMN_BLOCK, depth_block,
            *self.c.strides[:3], *self.a.strides[:3], *self.b.strides,
        )  # fmt: skip
        strips = strips or Strips(height, width, 0, 0, 0, 0)
        tasks = outer * inner * counts[0] * counts[1]
        return self.site.job(kernel, tasks, [*parameters, *strips, *source_parameters, *table], self.work)


@functools.lru_cache(maxsize=4096)
def _spans(
    batch: int, rows: int, columns: int, depth: int, threads: int, tiling: Tiling, widest: int, copies: bool
) -> tuple[int, int]:
    """The rows and columns of a task, such that the last thread finishes soonest."""

    def pieces(total: int, span: int) -> list[int]:
        return [min(span, total - start) for start in range(0, total, span)]

    def time(height: float, breadth: float) -> float:
        read = (height + (_COPY_ROWS if copies else 4)) * (breadth + _READ_COLUMNS)
        return read * depth + _TASK_MULTIPLY_ADDS

    def cost(spans: tuple[int, int]) -> float:
        down, across = ceil_div(rows, spans[0]), ceil_div(columns, spans[1])
        longest = time(spans[0], min(spans[1], columns))
        if batch * down * across > _ROUNDS_SIMULATED * threads:
            return batch * down * across * time(rows / down, columns / across) / threads + longest / 2
        finishes = [0.0] * threads
        for _, breadth, height in itertools.product(
            range(batch), pieces(columns, spans[1]), pieces(rows, spans[0])
        ):
            heapq.heapreplace(finishes, finishes[0] + time(height, breadth))
        # Threads never run quite level, and long tasks make that worse.
        return max(finishes) + 0.1 * longest * (threads > 1)

    fewest = ceil_div(columns, widest)
    counts = {
        *range(fewest, fewest + 4),
        *(ceil_div(fewest, threads) * threads + more * threads for more in range(4)),
    }
    column_spans = {ceil_div(columns, count * tiling.width) * tiling.width for count in counts}
    parts = {1, 2, 3, 4, threads, 2 * threads}
    row_spans = {min(ceil_div(rows, part * tiling.height) * tiling.height, rows) for part in parts}
    return min(itertools.product(row_spans, column_spans), key=cost)
