"""Sums the votes of decision trees, in the order of the trees and in float64."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..emit import BOOL, DOUBLE, INT, INT32, Function, Variable
from .tasks import Task

# `outcomes` has a bit for each of below, at and above the threshold, and NaN, which picks the child. A leaf
# is its own child.
NODE = np.dtype([("threshold", "f8"), ("children", "i4", 2), ("feature", "i4"), ("outcomes", "i4")])
_WORDS = NODE.itemsize // 4
_TOGETHER = 8  # walks, so that one goes on while another waits for memory
_LEVELS_UNCHECKED = 2


class Walks(NamedTuple):
    samples: Any
    sample_block: Any
    features: Any
    trees: Any
    branches: Any  # leaves follow them
    seats: Any
    targets: Any  # with one more, which takes the votes that are only padding


def vote(code: Function, kind: str) -> None:
    """Arrays: the scores, the samples, the roots, the nodes, and by leaf and seat the targets and weights."""
    task = Task(code)
    p, nodes = task.read(Walks), task.array(3, INT32)
    first = task.index * p.sample_block
    end = (first + p.sample_block).at_most(p.samples)
    for index in code.range(first * p.targets, end * p.targets):
        task.array(0, DOUBLE)[index] = code.constant(0, DOUBLE)
    for tree in code.range(0, p.trees, _TOGETHER):
        roots = [
            task.array(2, INT32)[(tree + walk).at_most(p.trees - 1)].to(INT) for walk in range(_TOGETHER)
        ]
        for sample in code.range(first, end):
            x, places = task.array(1, kind) + sample * p.features, list(map(Variable, roots))
            is_walking = Variable(code.constant(1, BOOL))
            with code.repeat(lambda is_walking=is_walking: is_walking.value):  # type: ignore[misc]
                for place in places * _LEVELS_UNCHECKED:
                    node = nodes + place.value * _WORDS
                    value, threshold = x[node[4].to(INT)].to(DOUBLE), node.of(DOUBLE)[0]
                    side = (value >= threshold).to(INT32, True) + (value > threshold).to(INT32, True)
                    taken = node[5] >> value.differs(value).select(3, side) & 1
                    place.value = node[2 + taken.to(INT)].to(INT)
                is_walking.value = code.constant(0, BOOL)
                for place in places:
                    is_walking.value |= place.value < p.branches
            scores = task.array(0, DOUBLE) + sample * p.targets
            for walk, place in enumerate(places):
                start = (place.value - p.branches) * p.seats
                for seat in code.range(start, (tree + walk < p.trees).select(start + p.seats, start)):
                    scores[task.array(4, INT32)[seat].to(INT)] += task.array(5, DOUBLE)[seat]
