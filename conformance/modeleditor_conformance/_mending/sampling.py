"""Inputs on which to compare two models, at sizes that the original accepts."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from .._cases.trial import Feeds
from .._check.feeding.inputs import DEFAULT_SIZES, Role, make_feeds, role_of
from .._errors import ConformanceError
from .original import RUN_ERRORS, Original, Sample

Sizes = dict[str, int]

# For models that take only their usual image, need many audio samples, or decode one token at a time.
_STARTS: tuple[dict[Role, int], ...] = (
    DEFAULT_SIZES,
    DEFAULT_SIZES | {"side": 224, "length": 128},
    DEFAULT_SIZES | {"side": 256, "length": 1024},
    DEFAULT_SIZES | {"side": 1, "length": 1},
    DEFAULT_SIZES | {"channels": 1},
    DEFAULT_SIZES | {"batch": 2},
)
# What is added to a role's first dimension, its second and so on. Most networks halve a side five times.
_CHANGES: dict[Role, tuple[int, ...]] = {
    "batch": (1, 2),
    "channels": (1,),
    "side": (32, -32),
    "length": (7, 3, 5),
}
_MOST_GUESSES, _LONGEST_GUESS = 5, 512


class Sampler:
    """`graph` has the inputs that both models take. Its unnamed dimensions are given names."""

    def __init__(self, original: Original, graph: ir.Graph, seed: int) -> None:
        self.original, self.graph = original, graph
        self.refusal = ""
        """Why the first inputs that the original did not take were refused."""
        self.roles: dict[str, Role] = {}
        self._seed = seed
        self._draws = itertools.count()
        for value in graph.inputs:
            if value.const_value is not None or value.shape is None:
                continue
            dims = [
                d if isinstance(d, int) else d.value or f"{value.name}:{i}" for i, d in enumerate(value.shape)
            ]
            value.shape = ir.Shape(dims)
            for axis, dim in enumerate(dims):
                if isinstance(dim, str) and "+" not in dim:  # A sum follows from its terms.
                    self.roles.setdefault(dim, role_of(dim, axis, len(dims)))

    def samples(self, given: Feeds) -> list[Sample]:
        """Two where the original allows, at different sizes if it has any. The first has what is `given`."""
        first = self.given(given) if given else None
        for sizes in () if first else self._starts():
            if first := self.attempt(sizes):
                break
        if first is None:
            return []
        found, start = [first], self.sizes_of(first)
        waiting = set(self.roles)
        for sizes in self._variations(start):
            changed = {name for name in waiting if sizes[name] != start[name]}
            if changed and (other := self.attempt(sizes)):
                found.append(other)
                waiting -= changed
        if len(found) == 1 and (again := self.attempt(start)):
            found.append(again)
        return found

    def sizes_of(self, sample: Sample) -> Sizes:
        return {
            dim.value: size
            for value in self.graph.inputs
            if value.shape is not None and isinstance(feed := sample.feeds.get(value.name or ""), np.ndarray)
            for dim, size in zip(value.shape, feed.shape, strict=True)
            if not isinstance(dim, int) and dim.value in self.roles and dim.value
        }

    def attempt(self, sizes: Mapping[str, int], kept: Feeds | None = None) -> Sample | None:
        """A run on the `kept` inputs and newly made-up ones, or None if the original refuses them."""
        draw = next(self._draws)
        try:
            feeds = make_feeds(self.graph, kept, {**sizes, **self._totals(sizes)}, self._seed + draw)
            made_up = (name for name in feeds if name not in (kept or ()))
            if varied := {
                name: new for name in made_up if (new := _varied(name, feeds[name], draw)) is not None
            }:
                with contextlib.suppress(*RUN_ERRORS):
                    return self.original.sample(feeds | varied)
            return self.original.sample(feeds)
        except (ConformanceError, *RUN_ERRORS) as error:
            self.refusal = self.refusal or str(error)
            return None

    def _totals(self, sizes: Mapping[str, int]) -> Sizes:
        """A decoder's mask covers its cache and the new tokens, whatever the exporter calls that size."""

        def dim_of(words: str, axis: int, rank: int) -> int | str | None:
            inputs = (value for value in self.graph.inputs if re.search(words, value.name or ""))
            dim = next((v.shape[axis] for v in inputs if v.shape is not None and len(v.shape) >= rank), None)
            return dim.value if isinstance(dim, ir.SymbolicDim) else dim

        total = dim_of("^attention_mask", -1, 2)
        parts = [dim_of("^past", -2, 3), dim_of("input_ids|inputs_embeds", 1, 2)]
        known = [size for part in parts if isinstance(size := sizes.get(str(part), part), int)]
        return (
            {total: sum(known)} if isinstance(total, str) and total not in parts and len(known) == 2 else {}
        )

    def given(self, given: Feeds) -> Sample:
        feeds = make_feeds(self.graph, given, {}, self._seed + next(self._draws))
        try:
            return self.original.sample(feeds)
        except RUN_ERRORS as error:
            raise ConformanceError(f"the original model refuses the given inputs: {error}") from None

    def _starts(self) -> Iterator[Sizes]:
        built_in: Iterator[dict[Role, int]] = (
            {**DEFAULT_SIZES, "length": length} for length in _built_in_lengths(self.graph)
        )
        tried = []
        for start in itertools.chain(_STARTS, built_in):
            if (sizes := {name: start[role] for name, role in self.roles.items()}) not in tried:
                tried.append(sizes)
                yield sizes

    def _variations(self, start: Sizes) -> Iterator[Sizes]:
        """Unequal sizes first, which tell dimensions apart. But two names may have to be equal."""

        def changed(roles: tuple[Role, ...], *, unequal: bool) -> Sizes:
            steps = {role: itertools.cycle(_CHANGES[role][: None if unequal else 1]) for role in roles}
            return {
                name: abs(start[name] + next(steps[role])) or 1 if role in roles else start[name]
                for name, role in self.roles.items()
                if name in start
            }

        groups: list[tuple[Role, ...]] = [("batch", "side", "length"), *((role,) for role in _CHANGES)]
        options = [changed(roles, unequal=unequal) for roles in groups for unequal in (True, False)]
        options.append({name: size * (1 + (self.roles[name] != "batch")) for name, size in start.items()})
        return (sizes for position, sizes in enumerate(options) if sizes not in options[:position])


def _built_in_lengths(graph: ir.Graph) -> Iterator[int]:
    """A traced export often takes only the length that it saw, which its reshapes hold, or one more."""
    targets = (node.inputs[1] for node in graph if node.op_type == "Reshape" and len(node.inputs) > 1)
    sizes: Counter[int] = Counter()
    for target in filter(None, targets):
        maker = target.producer()
        for part in filter(None, maker.inputs if maker and maker.op_type == "Concat" else [target]):
            if (tensor := ir.convenience.get_const_tensor(part)) is not None:
                sizes.update(size for size in tensor.numpy().ravel().tolist() if 1 < size <= _LONGEST_GUESS)
    for size, _ in sizes.most_common(_MOST_GUESSES):
        yield from (size, size - 1)


def _varied(name: str, feed: object, draw: int) -> np.ndarray | None:
    """After the first draw, a mask of ones gets padding. A switch is off and on by turns."""
    if not isinstance(feed, np.ndarray):
        return None
    if "mask" not in name.lower():
        return np.full_like(feed, draw % 2) if feed.dtype == bool and feed.size == 1 else None
    if feed.size < 2 or not (padding := min(draw, feed.shape[-1] // 2)):
        return None
    padded = feed.copy()
    padded[..., -padding:] = 0
    return padded
