"""Lays out the plot of each value's magnitudes against those that its type holds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import groupby

from .._results.format import Check

# The least normal number, and the largest.
_LIMITS = {
    "float16": (2.0**-14, 65504.0),
    "bfloat16": (2.0**-126, 3.39e38),
    "float32": (2.0**-126, 3.4e38),
    "float64": (2.0**-1022, 1.79e308),
}
_MARGIN_DECADES, _MOST_DECADES, _TICKS = 2, 40, 6


@dataclass
class RangePlot:
    """Heights are percentages from the top."""

    ticks: list[tuple[float, str]]
    bands: list[tuple[int, int, float, float, str]]
    """Stretches of nodes of one type: the first, their count, the top, the bottom and the type."""
    bars: list[tuple[int, float, float, bool]]
    """A node, its top, its bottom, and whether it leaves its type's range."""


def range_plot(check: Check) -> RangePlot | None:
    measured = [
        (index, node.dtype, node.low, node.high)
        for index, node in enumerate(check.nodes)
        if node.dtype in _LIMITS and node.low and node.high and 0 < node.low <= node.high
    ]
    if not measured:
        return None
    sizes = [size for _, _, low, high in measured for size in (low, high)]
    sizes += _LIMITS["float16"] if any(dtype == "float16" for _, dtype, _, _ in measured) else ()
    bottom = max(math.floor(math.log10(min(sizes))), -_MOST_DECADES) - _MARGIN_DECADES
    top = max(min(math.ceil(math.log10(max(sizes))), _MOST_DECADES) + _MARGIN_DECADES, bottom + 1)

    def height(size: float) -> float:
        return round(100 * (top - min(max(math.log10(size), bottom), top)) / (top - bottom), 2)

    decades = range(bottom, top + 1)
    step = -(-len(decades) // _TICKS)
    plot = RangePlot([(height(10.0**d), f"1e{d}" if d else "1") for d in decades if d % step == 0], [], [])
    for dtype, group in groupby(measured, lambda entry: entry[1]):
        (least, largest), entries = _LIMITS[dtype], list(group)
        first, last = entries[0][0], entries[-1][0]
        plot.bands.append((first, last - first + 1, height(largest), height(least), dtype))
        plot.bars += (
            (i, height(high), height(low), high > largest or low < least) for i, _, low, high in entries
        )
    return plot
