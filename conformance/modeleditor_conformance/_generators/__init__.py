"""Valid-by-construction cases: `labels()` says which kinds there are, `cases(label)` draws them."""

from __future__ import annotations

import functools
import random
from typing import TYPE_CHECKING

from .._cases.case import Case
from .assembly import assemble
from .choices import Emphasis
from .registry import find_generator, labels

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

__all__ = ["cases", "labels", "sample"]

_KINDS, _TURNS = 32, 24


@functools.cache
def cases(label: str, *, large: bool = True) -> SearchStrategy[Case]:
    """The Hypothesis strategy for one label. With `large`, a few pass device limits or have real sizes."""
    from hypothesis import strategies

    generator = find_generator(label)
    below = functools.cache(lambda count: strategies.integers(0, count - 1))

    @strategies.composite
    def case(draw: DrawFn) -> Case:
        kind, turn = divmod(draw(below(_KINDS * _TURNS)), _TURNS)
        emphasis = Emphasis(large, turn if large and kind == 1 else None, turn if kind % 6 == 4 else None)
        return assemble(generator, lambda count: draw(below(count)), emphasis)

    return case()


def sample(label: str, seed: int, *, large: bool = True) -> Case:
    """One case from the same generator, fixed by `seed` alone. It cannot be shrunk."""
    return assemble(find_generator(label), random.Random(f"{label}/{seed}").randrange, Emphasis(large))
