"""The shape of the tiles in which products are computed, and weights laid out for them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..._operators.operands import Array, ceil_div
from .chains import type_name
from .compiler import host_has
from .memory import FLOAT32, INT32, aligned
from .native.pixels import filters
from .site import Site

# A tile's height for each number of vectors: with 32 registers, with 16, and for bytes without a dot product.
_HEIGHTS_OF_MANY, _HEIGHTS, _HEIGHTS_OF_PAIRS = {4: 6, 3: 8, 2: 10, 1: 10}, {2: 6, 1: 10}, {2: 3, 1: 6}


class Tiling(NamedTuple):
    arithmetic: filters.Arithmetic
    height: int
    vectors: int
    width: int

    @classmethod
    def of(
        cls,
        site: Site,
        columns: int,
        image: np.dtype[Any] = FLOAT32,
        gives_floats: bool = True,
        *,
        is_binary: bool = False,
    ) -> Tiling:
        """With `is_binary`, the width is a power of two."""
        has_dots = image != FLOAT32 and (
            host_has("avx512vnni", "avx512vl") or (site.lanes < 16 and host_has("avxvnni"))
        )
        heights = _HEIGHTS_OF_MANY if site.lanes == 16 else _HEIGHTS
        heights = heights if image == FLOAT32 or has_dots else _HEIGHTS_OF_PAIRS
        needed = ceil_div(columns, site.lanes)

        def cost(count: int) -> float:
            """Narrow tiles load more for each product, and one of under eight sums waits for them."""
            whole, left = divmod(needed, count)
            return whole * (count + 0.4 / count) + (left and max(left + 0.3, 10 / heights[count]))

        vectors = min((count for count in heights if not is_binary or count.bit_count() == 1), key=cost)
        arithmetic = filters.Arithmetic(type_name(image), has_dots, gives_floats)
        return cls(arithmetic, heights[vectors], vectors, vectors * site.lanes)

    def strips(self, site: Site, rows: int, columns: int) -> filters.Strips:
        """With 0 for a kernel that is not needed."""
        whole, left = divmod(columns, self.width)
        kernels = (
            site.kernel(filters.strip, self.arithmetic, height, self.vectors, ragged)
            if height and count
            else 0
            for height in (self.height * (rows >= self.height), rows % self.height)
            for ragged, count in ((0, whole), (ceil_div(left, site.lanes), left))
        )
        return filters.Strips(self.height, self.width, *kernels)

    def pack(self, w: Array) -> Array:
        """From [group, column, tap, channel]."""
        groups, columns, taps, depth = w.shape
        per_word, dtype = (1, FLOAT32) if self.arithmetic.image == "float32" else (4, w.dtype)
        if depth % per_word:
            w = np.pad(w, [(0, 0)] * 3 + [(0, -depth % per_word)])
        words = w.shape[3] // per_word
        panels = aligned((groups, ceil_div(columns, self.width), taps, words, self.width, per_word), dtype)
        whole, left = divmod(columns, self.width)
        split = w[:, : columns - left].reshape(groups, whole, self.width, taps, words, per_word)
        panels[:, :whole] = split.transpose(0, 1, 3, 4, 2, 5)
        if left:
            panels[:, -1] = 0
            rest = w[:, -left:].reshape(groups, left, taps, words, per_word)
            panels[:, -1, :, :, :left] = rest.transpose(0, 2, 3, 1, 4)
        return panels

    def pack_bytes(self, w: Array, zero_points: Array | None) -> tuple[Array, Array]:
        """The panels and their corrections."""
        groups, columns, taps, depth = w.shape
        zeros = np.broadcast_to(0 if zero_points is None else zero_points.ravel(), groups * columns)
        zeros = zeros.astype(np.int64).reshape(groups, columns)
        sums = w.sum((2, 3), np.int64) - taps * depth * zeros
        if type_name(w.dtype) == self.arithmetic.image:
            w, zeros = w.view(np.uint8) ^ 128, zeros + (128 if w.dtype == np.int8 else -128)
        both = np.pad(np.stack([sums, zeros]), [(0, 0), (0, 0), (0, -columns % self.width)])
        by_panel = both.reshape(2, -1, self.width).swapaxes(0, 1)
        return self.pack(w), np.append(zeros.any(), by_panel).astype(INT32)
