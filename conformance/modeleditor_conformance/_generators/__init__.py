"""Valid-by-construction cases: `labels()` says which kinds there are, `cases(label)` draws them."""

from __future__ import annotations

import functools
import random
from typing import TYPE_CHECKING

from .._case import Case
from ._assembly import assemble
from ._registry import find_generator, labels

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

__all__ = ["cases", "labels", "sample"]


@functools.cache
def cases(label: str, *, large: bool = True) -> SearchStrategy[Case]:
    """The Hypothesis strategy for one label. With `large`, a few cases pass device limits."""
    from hypothesis import strategies

    generator = find_generator(label)
    below = functools.cache(lambda count: strategies.integers(0, count - 1))

    @strategies.composite
    def case(draw: DrawFn) -> Case:
        return assemble(generator, lambda count: draw(below(count)), large=large)

    return case()


def sample(label: str, seed: int, *, large: bool = True) -> Case:
    """One case from the same generator, fixed by `seed` alone. It cannot be shrunk."""
    return assemble(find_generator(label), random.Random(f"{label}/{seed}").randrange, large=large)
