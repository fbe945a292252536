"""Which elements of an input go with an element of an output, judging by their shapes alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence


def coordinates(index: int, shape: Sequence[int]) -> list[int]:
    found = []
    for size in reversed(shape):
        index, coordinate = divmod(index, size)
        found.append(coordinate)
    return found[::-1]


def places_behind(index: int, output: Sequence[int], shape: Sequence[int], most: int) -> list[int]:
    """At most `most` flat indices. An axis that both have gives its coordinate, and any other a stretch.

    That is one element of a broadcast operand, a slice of a reduced one, a factor's row or column, or the
    surroundings of a window.
    """
    if math.prod(shape) == math.prod(output):
        return [index]
    axes = list(zip(output, coordinates(index, output), strict=True))
    ranges: dict[int, range] = {}
    centres: dict[int, int] = {}
    for axis, size in reversed(list(enumerate(shape))):
        length, coordinate = axes[-1] if axes else (1, 0)
        if length == size:
            ranges[axis] = range(coordinate, coordinate + 1)
        else:
            centres[axis] = (2 * coordinate + 1) * size // (2 * length)
        if axes and (length == size or len(axes) > axis):  # Otherwise the output has dropped this axis.
            axes.pop()
    for done, axis in enumerate(sorted(centres, key=shape.__getitem__)):
        width = min(shape[axis], int(most ** (1 / (len(centres) - done))))
        start = min(max(centres[axis] - width // 2, 0), shape[axis] - width)
        ranges[axis] = range(start, start + width)
        most //= width
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    places = itertools.product(*(ranges[axis] for axis in range(len(shape))))
    return [sum(c * stride for c, stride in zip(place, strides, strict=True)) for place in places]
