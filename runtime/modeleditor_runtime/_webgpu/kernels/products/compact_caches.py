"""GroupQueryAttention's caches that keep only a window of tokens, or hold quantised codes."""

from __future__ import annotations

from typing import NamedTuple

from ...._operators import microsoft
from ...shaders.elements import F32, I8, I32, U4, U8, DType
from ...tracing import Builder, Tensor, View
from ..map import Operand, coordinate, dense, elementwise, line_start, reshape


def evicted_tokens(
    b: Builder, step: microsoft.CacheStep, stride: int, last: Tensor, valid: Tensor | None
) -> View:
    """For each sequence, the tokens that a sliding_window_cache has dropped before and after this step."""
    return elementwise(
        b,
        "(max(tokens - i32(u.capacity), 0) + i32(u.stride) - 1) / i32(u.stride) * i32(u.stride)",
        I32,
        {"last": last.reshape([last.size, 1])} | ({"valid": valid.reshape([valid.size, 1])} if valid else {}),
        {"queries": step.queries, "capacity": step.past, "stride": stride, "total": step.total},
        shape=[last.size, 2],
        statements=f"""let count = {"valid" if valid else "min(i32(u.queries), last + 1)"};
            let tokens = last + 1 - select(0, count, index % 2u == 0u);
            if (last >= i32(u.total)) {{ fault(); }}""",
        fault=step.misfit,
    ).view()


def window_of(b: Builder, staged: Tensor, evicted: View, capacity: int) -> Tensor:
    batch, heads, rows, size = staged.shape
    before, after = (reshape(b, evicted.slice(1, at, 1), [batch, 1, 1, 1]) for at in (0, 1))
    return elementwise(
        b,
        "load_staged(start + min(row + u32(after - before), u.last_row) * u.size)",
        staged.dtype,
        {"before": before, "after": after},
        {"last_row": rows - 1, "size": size},
        shape=[batch, heads, capacity, size],
        tables={"staged": staged},
        ramps={"start": line_start(staged.view(), 2), "row": coordinate(2, 4)},
    )


class CacheCodes(NamedTuple):
    """How a quantised cache is stored. Codes of 4 bits lie two to a byte, with 8 added."""

    b: Builder
    bits: int
    scale: Tensor

    def _map(self, formula: str, dtype: DType, x: Operand) -> Tensor:
        return elementwise(self.b, formula, dtype, {"x": x, "scale": self.scale})

    @property
    def _nearest(self) -> str:
        reach = 2.0 ** (self.bits - 1)
        return f"clamp(round(bounded_quotient(x, scale)), {-reach}, {reach - 1})"

    def decoded(self, cache: View) -> View:
        if self.bits == 8:
            return self._map("f32(x) * scale", F32, cache).view()
        halves = self.b.reinterpret(dense(self.b, cache), U4, [*cache.shape[:-1], 2 * cache.shape[-1]])
        return self._map("(f32(x) - 8.0) * scale", F32, halves).view()

    def rounded(self, x: View) -> View:
        return self._map(f"{self._nearest} * scale", F32, x).view()

    def encoded(self, x: Tensor) -> Tensor:
        if self.bits == 8:
            return self._map(f"i32({self._nearest})", I8, x)
        halves = self._map(f"u32({self._nearest} + 8.0)", U4, x)
        return self.b.reinterpret(halves, U8, [*x.shape[:-1], x.shape[-1] // 2])
