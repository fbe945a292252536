"""Numbers and tensors as the pages show them."""

from __future__ import annotations

import math
import sys
from itertools import groupby

from .._results.format import RATIO_EDGES, Check, CheckedNode
from .._results.places import coordinates
from .._results.previews import Tensor
from .._summary.wording import clipped

_LOWEST_DECADE, _HIGHEST_DECADE = -4, 2


def number(value: float) -> str:
    return "∞" if value >= sys.float_info.max or math.isnan(value) else f"{value:.3g}"


def share(ratio: float) -> str:
    """An error as a share of its bound."""
    if ratio == 0:
        return "exact"
    if ratio <= 1:
        return "<0.1%" if ratio < 0.001 else f"{ratio * 100:.{1 if ratio < 0.1 else 0}f}%"
    text = f"{ratio:,.0f}" if 100 <= ratio < 1e7 else number(ratio)
    return text if text == "∞" else f"{text}\N{MULTIPLICATION SIGN}"


def log_position(ratio: float) -> float:
    """Where a ratio lies on the plots' logarithmic axis, from 0 to 100."""
    decade = (
        min(math.log10(max(ratio, 10.0**_LOWEST_DECADE)), _HIGHEST_DECADE)
        if ratio < math.inf
        else _HIGHEST_DECADE
    )
    return round(100 * (decade - _LOWEST_DECADE) / (_HIGHEST_DECADE - _LOWEST_DECADE), 2)


BIN_NAMES = [
    "exact",
    *(
        f"≤ {edge * 100:g}%" if edge <= 1 else f"≤ {edge:g}\N{MULTIPLICATION SIGN}"
        for edge in RATIO_EDGES[1:]
    ),
    f"> {RATIO_EDGES[-1]:g}\N{MULTIPLICATION SIGN}",
]
LAST_PASSING_BIN = RATIO_EDGES.index(1.0)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def tensor_type(tensor: Tensor) -> str:
    return tensor.dtype if tensor.shape is None else f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]"


def position(index: int, tensor: Tensor) -> str:
    """A flat index as coordinates."""
    if tensor.shape is None or 0 in tensor.shape:
        return f"[{index}]"
    return f"[{','.join(map(str, coordinates(index, tensor.shape)))}]"


def tensor_rows(tensor: Tensor) -> list[tuple[str, list[str]]]:
    """The recorded elements in gapless rows along the last axis above 1, each with its first's position."""
    width = next((size for size in reversed(tensor.shape or []) if size > 1), 1)
    per_row = 8 if max(map(len, tensor.values.values()), default=0) <= 6 else 4
    indices: list[list[int]] = []
    for index in sorted(tensor.values):
        if index - 1 not in tensor.values or index % width % per_row == 0:
            indices.append([])
        indices[-1].append(index)
    return [(position(row[0], tensor), [tensor.values[index] for index in row]) for row in indices]


def placement_runs(check: Check) -> list[tuple[str, bool, int, int]]:
    """Stretches of nodes on one provider: its name, whether they fell back, the first index and the count."""
    runs, start = [], 0
    for (provider, fell_back), nodes in groupby(check.nodes, lambda node: (node.provider, node.fell_back)):
        count = len(list(nodes))
        if provider:
            runs.append((provider, fell_back, start, count))
        start += count
    return runs


def with_short_names(message: str, nodes: list[CheckedNode]) -> str:
    for node in nodes:
        if (short := clipped(node.name)) != node.name:
            message = message.replace(node.name, short)
    return message
