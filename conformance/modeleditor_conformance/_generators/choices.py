"""Drawing numbers, shapes and arrays. Every draw is an integer, and 0 is always the simplest choice."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from .._claims.claims import UNLIMITED, Limits
from .arrays import ANY, MODERATE, ON_EDGES, TAME, make_array, style_for
from .types import is_integer

T = TypeVar("T")
Shape = tuple[int, ...]
Source = Callable[[int], int]  # count -> an integer in [0, count), where 0 is the simplest choice

SEEDS = 250
ELEMENT_BUDGET = 1500
# 65,535 workgroups of 64 threads, and of 256.
PAST_DISPATCH_LIMIT = (65_535 * 64 + 69, 65_535 * 256 + 261)
PAST_LOOP_LIMIT = 65_535 + 4_468

_SMALL_SIZES = (1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5, 6, 6, 7, 7, 8, 8, 8, 9, 9)
_SIZES = (*_SMALL_SIZES, 11, 12, 13, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257)
_RANKS = (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 6)

_TRAITS = dict.fromkeys(("nan", "infinite"), "nan_and_infinity")
# Room for each of a type's edge values.
_EDGE_ROWS = (33, 24, 31, 64, 47)


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return tuple(size if index == axis % len(shape) else old for index, old in enumerate(shape))


@dataclass(frozen=True)
class Emphasis:
    """What a case is for, beyond what chance gives. A turn says which row of a table is next."""

    large: bool = False
    """Whether it may pass a device limit."""
    network_turn: int | None = None
    """For the types and sizes of real networks."""
    integer_turn: int | None = None
    """For one integer type, with its own edge values."""
    limits: Limits = UNLIMITED
    """What the target claims for the label. Choices keep to it where they can tell."""

    def claimed(self, options: Sequence[T], trait: Callable[[T], str]) -> Sequence[T]:
        if self.limits is UNLIMITED:
            return options
        return tuple(option for option in options if self.limits.allows(trait(option))) or options


class Choices:
    def __init__(self, source: Source, emphasis: Emphasis, grown: frozenset[int] = frozenset()) -> None:
        self.features: set[str] = set()
        self.history: list[int] = []
        self.sizes: list[int] = []  # each result of `size`, in order
        self._source = source
        self._detail_source: Source | None = None
        self.emphasis = emphasis
        self._streams = 0
        self._grown = grown  # positions in `sizes` to change, for the warm-up feeds
        self._on_edges = False
        # A draw, so that the shrinker can try the case without it.
        self._is_network = emphasis.network_turn is not None and self.below(SEEDS) > 0

    def below(self, count: int) -> int:
        if count <= 1:
            return 0
        if self._detail_source is not None:
            return self._detail_source(count)
        choice = self._source(count)
        self.history.append(choice)
        return choice

    @contextmanager
    def details(self) -> Iterator[None]:
        """Take all the choices inside from one draw.

        A graph step then costs a fixed few draws, so the shrinker can drop it and leave the others as
        they were. Lower draws give simpler choices.
        """
        seed, outer = self.below(SEEDS), self._detail_source
        numbers = random.Random(seed * 1009 + sum(self.history[-2:]))
        reach = min(seed / 16, 1)
        self._streams = seed * 31
        self._detail_source = lambda count: int(numbers.random() * reach * count)
        try:
            yield
        finally:
            self._detail_source = outer

    def between(self, low: int, high: int) -> int:
        return low + self.below(high - low + 1)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def flag(self) -> bool:
        return self.below(2) == 1

    def rng(self) -> np.random.Generator:
        self._streams += 1  # so that two arrays with one seed still differ
        return np.random.default_rng(self.below(SEEDS) * 1009 + self._streams)

    def is_large(self, one_in: int = 60) -> bool:
        """Whether this is one of the few cases that pass a device limit."""
        # Not the last choice: Hypothesis favours the ends of a range.
        if self.emphasis.large and not self._is_network and self.below(one_in + 1) == one_in - 1:
            self.features.add("large")
            return True
        return False

    def real(self, table: Sequence[T]) -> T | None:
        """A row of a table in `networks`, if this case has the sizes of a real model. Only one is given."""
        if not (self._is_network and table) or self.is_real:
            return None
        self.features |= {"large", "real-size"}
        return table[(self.emphasis.network_turn or 0) % len(table)]

    @property
    def is_real(self) -> bool:
        return "real-size" in self.features

    def size(self, limit: int = 257) -> int:
        """A dimension that may become symbolic: mostly 1 to 9, else near a multiple of a tile."""
        size = self.pick(_SIZES)
        if size > limit:
            size = size % min(max(limit, 1), 9) + 1
        self.sizes.append(size)
        if len(self.sizes) - 1 in self._grown:
            return size - 3 if size > 5 else size + 1
        return size

    def rank(self, low: int = 0, high: int = 6) -> int:
        return self.pick(
            self.emphasis.claimed([r for r in _RANKS if low <= r <= high] or [low], "rank {}".format)
        )

    def shape(
        self,
        low: int = 0,
        high: int = 6,
        *,
        empty: bool = True,
        budget: int = ELEMENT_BUDGET,
        real: Sequence[Shape] = (),
    ) -> Shape:
        """A shape whose rank is in [low, high]. With `empty`, one dimension is sometimes 0."""
        if shape := self.real([shape for shape in real if low <= len(shape) <= high]):
            return shape
        if self._on_edges and high and budget >= max(_EDGE_ROWS):
            row = self.pick(_EDGE_ROWS)
            return (*(self.between(1, 3) for _ in range(max(low - 1, self.below(min(high, 3))))), row)
        rank = self.rank(low, high)
        flavour = self.below(16)
        dims: list[int] = []
        if flavour in (8, 9, 11) and rank > 2 and math.factorial(rank) <= budget:
            first = 2 if math.factorial(rank + 1) <= budget else 1
            dims = [first + index for index in self.permutation(rank)]
        while len(dims) < rank:
            # Innermost first, since its size decides the lanes and tails. The rest keep room for 2 each.
            dims.insert(0, self.size(budget >> (rank - len(dims) - 1)))
            budget //= self.sizes[-1]
        if flavour in (7, 10) and empty and rank and self.emphasis.limits.allows("empty_tensors"):
            dims[self.below(rank)] = 0
        return tuple(dims)

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        form = self.below(5) if shape else 0
        if form < 2:
            return shape
        if form == 2:
            return shape[self.between(1, len(shape)) :]
        ones = self.between(1, 2 ** len(shape) - 1)
        dims = tuple(1 if ones >> axis & 1 else size for axis, size in enumerate(shape))
        return dims if form == 3 else dims[self.below(len(shape)) :]

    def broadcast_shapes(
        self, count: int, *, budget: int = ELEMENT_BUDGET, real: Sequence[Shape] = ()
    ) -> list[Shape]:
        shape = self.shape(budget=budget, real=real)
        shapes = [self.broadcastable(shape) for _ in range(count)]
        if self.is_real or self._on_edges:
            shapes[self.below(count)] = shape
        return shapes

    def permutation(self, count: int) -> list[int]:
        remaining = list(range(count))
        number = self.below(math.factorial(count)) if count <= 5 else self.below(SEEDS) * 2_654_435_761
        order = []
        while remaining:
            number, index = divmod(number, len(remaining))
            order.append(remaining.pop(index))
        return order

    def axis(self, rank: int, *, negative: bool = True) -> int:
        if self.is_real and not self.one_in(4):  # the features or, in an image, the channels
            return 1 if rank > 3 and self.one_in(3) else -1 if negative and self.flag() else rank - 1
        axis = self.below(rank * (2 if negative else 1))
        return axis if axis < rank else axis - 2 * rank

    def axes(self, rank: int, *, negative: bool = True, at_least: int = 1) -> list[int]:
        """Distinct axes in any order, some counted from the back."""
        chosen = self.permutation(rank)[: self.between(min(at_least, rank), rank)]
        signs = self.below(2 ** len(chosen)) if negative else 0
        return [axis - rank if signs >> position & 1 else axis for position, axis in enumerate(chosen)]

    def array(
        self,
        shape: Sequence[int],
        dtype: np.dtype,
        styles: Sequence[str] = ANY,
        *,
        low: float | None = None,
        high: float | None = None,
    ) -> np.ndarray:
        if self._on_edges and is_integer(dtype) and styles is not TAME:
            styles = ON_EDGES
        elif self.is_real:  # a result that overflow leaves open would waste a slow case
            styles = [style for style in styles if style in MODERATE] or styles
        style = self.pick(self.emphasis.claimed(styles, lambda style: _TRAITS.get(style, "")))
        self.features.add(f"values:{style_for(dtype, style)}")
        return make_array(self.rng(), tuple(shape), dtype, style, low, high)

    def weights(self, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
        """Values of about unit size."""
        return self.array(shape, dtype, TAME)

    def integers(
        self, shape: Sequence[int], low: int, high: int, dtype: np.dtype | type = np.int64
    ) -> np.ndarray:
        """Uniform in [low, high]."""
        return np.asarray(self.rng().integers(low, high, tuple(shape), endpoint=True)).astype(dtype)

    def uniform(self, shape: Sequence[int], low: float, high: float, dtype: np.dtype) -> np.ndarray:
        return np.asarray(self.rng().uniform(low, high, tuple(shape))).astype(dtype)
