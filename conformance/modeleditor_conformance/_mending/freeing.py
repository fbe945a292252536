"""Verifies a freed dimension: a batch must give what its samples give one by one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._cases.trial import Feeds
from .._errors import ResultsChanged
from .closeness import difference, layout_of
from .original import RUN_ERRORS, Runner, Sample, Undecided, some_outputs
from .sampling import Sampler

_BATCH_NAME = re.compile(r"batch|^(b|n|bs)$", re.IGNORECASE)
_OTHER_NAME = re.compile(r"seq|len|time|step|frame|token|height|width|^[tslhw]$", re.IGNORECASE)


@dataclass(frozen=True)
class Freed:
    name: str
    old_size: int
    axes: list[tuple[str, int]]
    """Where it stands: an input's name, and an axis."""


class FreedCheck:
    def __init__(self, freed: Freed, sampler: Sampler, first: Sample) -> None:
        self._freed, self._original = freed, sampler.original
        self._axes = dict(freed.axes)
        shared = {name: feed for name, feed in first.feeds.items() if name not in self._axes}
        others = [sampler.attempt(sampler.sizes_of(first), shared) for _ in range(2)]
        self._samples = [first, *filter(None, others)]
        self._names = [name for name in self._original.names if name in self._original.variable]
        self._mixed: list[str] = []
        """The outputs in which the original itself mixes the slices, such as a mean over the batch."""
        self._is_batch = self._is_independent()

    def _is_independent(self) -> bool:
        """The original shows it if it takes two slices. Otherwise the name and the place must tell."""
        freed = self._freed
        if len(self._axes) < len(freed.axes):  # A square mask pairs the slices with each other.
            return False
        if freed.old_size > 1 and len(self._samples) > 1:
            return self._keeps_slices_apart()
        is_first = 0 in self._axes.values() and not _OTHER_NAME.search(freed.name)
        return is_first or bool(_BATCH_NAME.search(freed.name))

    def _keeps_slices_apart(self) -> bool:
        """Whether one sample's first slice and another's rest give just those parts of their outputs.

        Unless it is named a batch, the slices must also be treated alike, which positions are not.
        """
        one, other, size = *self._samples[:2], self._freed.old_size

        def spliced(head: np.ndarray, rest: np.ndarray, axis: int) -> np.ndarray:
            cut = [head.shape[axis] // size]
            return np.concatenate([np.split(head, cut, axis)[0], np.split(rest, cut, axis)[1]], axis)

        feeds = {name: spliced(one.feeds[name], other.feeds[name], axis) for name, axis in self._axes.items()}
        try:
            mixed = self._original.sample(one.feeds | feeds)
            rolled = self._original.sample(
                one.feeds | {name: np.roll(one.feeds[name], 1, axis) for name, axis in self._axes.items()}
            )
        except RUN_ERRORS:
            return False

        def is_apart(name: str) -> bool:
            head, rest, both, turned = (sample.outputs[name] for sample in (one, other, mixed, rolled))
            if not isinstance(both, np.ndarray) or not both.shape == head.shape == rest.shape:
                return False
            axes = [axis for axis, length in enumerate(both.shape) if length % size == 0]
            if not _BATCH_NAME.search(self._freed.name):
                axes = [
                    a
                    for a in axes
                    if not difference(np.roll(head, head.shape[a] // size, a), turned, nodes=1)
                ]
            return any(difference(spliced(head, rest, axis), both, nodes=1) is None for axis in axes)

        apart = list(filter(is_apart, self._names))
        self._mixed = [name for name in self._names if name not in apart]
        return bool(apart)

    def check(self, result: Runner, telling: list[str]) -> tuple[list[str], list[str]]:
        """What was verified, of the `telling` outputs, and what was not. Raises `ResultsChanged`."""
        name, old = self._freed.name, self._freed.old_size
        if len(self._samples) < 3:
            return [], [f"other sizes of {name!r}: the original refuses made-up inputs"]
        gaps: dict[str, str] = dict.fromkeys(self._mixed, "the original mixes its slices")
        if self._is_batch or old == 1:
            try:
                for members in (self._samples[:0:-1], self._samples):
                    gaps |= self._check_batch(result, members)
            except ResultsChanged:
                if self._is_batch:
                    raise
            else:
                good = [output for output in self._names if output in telling and output not in gaps]
                sizes = f"{name} = {2 * old} and {3 * old}"
                verified = f"{some_outputs(good)} with {sizes}, as for the samples one by one"
                return [verified] if good else [], [
                    f"output {k!r} at other sizes of {name!r}: {v}" for k, v in gaps.items()
                ]
        size = self._size_that_runs(result)
        return [], [
            f"values at other sizes of {name!r}: it is not a batch axis, and the original takes only {old}. "
            f"The result does run with {name} = {size}"
        ]

    def _joined(self, members: list[Sample]) -> Feeds:
        joined = {n: np.concatenate([m.feeds[n] for m in members], axis) for n, axis in self._axes.items()}
        return members[0].feeds | joined

    def _check_batch(self, result: Runner, members: list[Sample]) -> dict[str, str]:
        """Why some outputs could not be judged."""
        subject = f"with {self._freed.name} = {len(members) * self._freed.old_size}"
        try:
            outputs = result.run(self._joined(members))
        except RUN_ERRORS as error:
            raise ResultsChanged(f"{subject}, the result does not run: {error}") from None
        gaps = {}
        for name in (name for name in self._names if name not in self._mixed):
            try:
                found = self._difference(members, name, outputs[name])
            except Undecided as doubt:
                gaps[name] = str(doubt)
                continue
            if found and self._has_no_batch_axis(name, outputs[name]):
                gaps[name] = "it is a list of findings or a sequence, with no batch axis"
            elif found:
                raise ResultsChanged(
                    f"{subject}, output {name!r} is not what the samples give one by one: {found}. If the "
                    "axis is no batch, give it a name such as 'length'"
                )
        return gaps

    def _has_no_batch_axis(self, name: str, batched: Any) -> bool:
        listing = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
        listed = self._original.specimen.downstream(lambda node: node.op_type in listing)
        return name in listed or not isinstance(batched, np.ndarray)

    def _difference(self, members: list[Sample], name: str, batched: Any) -> str | None:
        singles = [member.outputs[name] for member in members]
        found: str | None = f"it is {layout_of(batched)}, and one sample's is {layout_of(singles[0])}"
        for parts in _ways_to_part(batched, singles):
            differences = (self._original.difference(m, name, p) for m, p in zip(members, parts, strict=True))
            if (first := next(filter(None, differences), None)) is None:
                return None
            found = f"a sample's part {first}"
        return found

    def _size_that_runs(self, result: Runner) -> int:
        old, first = self._freed.old_size, self._samples[0]
        errors = []
        for size in dict.fromkeys(size for size in (2 * old, old // 2, old - 1) if size):
            feeds = dict(first.feeds)
            for name, axis in self._freed.axes:
                feeds[name] = np.take(feeds[name], range(size), axis, mode="wrap")
            try:
                result.run(feeds)
            except RUN_ERRORS as error:
                errors.append(f"with {self._freed.name} = {size}, the result does not run: {error}")
            else:
                return size
        raise ResultsChanged(errors[0])


def _ways_to_part(batched: Any, singles: list[Any]) -> list[list[Any]]:
    """Each way in which a batch's output may hold its samples': shared, joined, by turns, or stacked."""
    if isinstance(batched, list):  # of one item for each sample
        return [[[item] for item in batched]] if len(batched) == len(singles) else []
    if not isinstance(batched, np.ndarray):
        return []
    ways = [[batched] * len(singles)]
    for axis, length in enumerate(batched.shape):
        if batched.ndim == singles[0].ndim:
            ends = np.cumsum([single.shape[axis] for single in singles])
            if ends[-1] == length:
                turns = (range(first, length, len(singles)) for first in range(len(singles)))
                ways += [np.split(batched, ends[:-1], axis), [batched.take(turn, axis) for turn in turns]]
        elif length == len(singles):
            ways.append([np.asarray(part) for part in np.moveaxis(batched, axis, 0)])
    return [way for way in ways if [part.shape for part in way] == [single.shape for single in singles]]
