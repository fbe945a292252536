"""The cases of a run. Each depends on the seed, its label and its index, and on nothing else."""

from __future__ import annotations

import dataclasses
import random
from dataclasses import dataclass
from typing import Any

from .._cases.case import Case
from .._cases.trial import Storage, Trial, Variation
from .._claims.claims import UNLIMITED, Claims, Limits
from .._claims.traits import is_claimed
from .assembly import assemble
from .choices import Choices, Emphasis, Source
from .registry import find_generator

_STORAGES: tuple[Storage, ...] = ("inline", "inline", "fed", "memory", "reference", "external", "mounted")
_PLAIN_CASES = 10
_INTEGER_PERIOD = 6
_ATTEMPTS = 200


@dataclass(frozen=True)
class Origin:
    """Where a case comes from: enough to draw it again on any machine."""

    seed: int
    label: str
    index: int
    large: bool
    network_period: int = 0
    """One in so many cases is like a real network's; with 0, none."""
    claims: Claims | None = None

    @property
    def emphasis(self) -> Emphasis:
        """By the index and not by chance, so that a run reaches each real shape and each integer type."""
        start = random.Random(f"{self.seed}/{self.label}").randrange(2**16)

        def turn(period: int, place: int) -> int | None:
            is_due = period and self.index >= _PLAIN_CASES and self.index % period == place
            return start + self.index // period if is_due else None

        # Periods are even, so an odd and an even place never meet.
        return Emphasis(self.large, turn(self.network_period, 3), turn(_INTEGER_PERIOD, 4), self.limits)

    @property
    def limits(self) -> Limits:
        if self.claims is None:
            return UNLIMITED
        is_operator = find_generator(self.label).op_type
        return (self.claims.limits_of(self.label) if is_operator else None) or self.claims.general


class NoClaimedCase(Exception):
    """The label has no case within the claims, or next to none."""


@dataclass(frozen=True)
class Drawn:
    origin: Origin
    case: Case
    choices: tuple[int, ...]
    trial: Trial


def draw(origin: Origin) -> Drawn:
    """Choices follow the claims' types, opsets, ranks and features. A case that still leaves them, as by an
    attribute, is drawn again, so that every index has one."""
    numbers = random.Random(f"{origin.seed}/{origin.label}/{origin.index}")
    if (claims := origin.claims) is None:
        return _draw(origin, numbers)
    attempts = _ATTEMPTS if find_generator(origin.label).op_type else _ATTEMPTS // 5
    for attempt in range(attempts):
        # What is claimed may have none of a real model's sizes.
        drawn = _draw(
            origin if attempt < attempts // 8 else dataclasses.replace(origin, large=False, network_period=0),
            numbers,
        )
        variation = claims.restricted(drawn.trial.variation)
        for fitting in dict.fromkeys((variation, variation.without("storage"))):
            if is_claimed(claims, trial := trial_of(drawn.case, fitting)):
                return dataclasses.replace(drawn, trial=trial)
    raise NoClaimedCase


def _draw(origin: Origin, numbers: random.Random) -> Drawn:
    """Draw uniformly and record the choices, which is all that Hypothesis's shrinker needs.

    Hypothesis's own generation would tie a seed to its version and to the modules that a worker has imported.
    """
    choices: list[int] = []

    def recorded(count: int) -> int:
        choices.append(numbers.randrange(count))
        return choices[-1]

    case = build_case(origin, recorded)
    variation = draw_variation(numbers.randrange, case)
    return Drawn(origin, case, tuple(choices), trial_of(case, variation))


def build_case(origin: Origin, source: Source) -> Case:
    return assemble(find_generator(origin.label), source, origin.emphasis)


def trial_of(case: Case, variation: Variation) -> Trial:
    return Trial(case.model, case.feeds, variation, case.warmup_feeds)


def draw_variation(below: Source, case: Case) -> Variation:
    """Cheap properties are drawn often, and those that cost another session or files more rarely."""
    choices = Choices(below, Emphasis())
    pick, one_in = choices.pick, choices.one_in

    def with_kernels(variation: Variation, compiled: Any) -> Variation:
        # "auto" is one of the families, and which one depends on the adapter.
        family: Any = pick(("auto", "hardware", "software", "hardware"))
        return dataclasses.replace(variation, kernel_family=family, compiled_kernels=pick(compiled))

    storage = pick(_STORAGES)
    if "large" in case.features:
        return with_kernels(Variation(storage=storage), ("auto", "always", "never"))
    nodes = len(case.model.graph.node)
    split = nodes > 1 and one_in(4)
    variation = Variation(
        storage=storage,
        optimization=pick(("all", "all", "all", "all", "basic", "none")),
        cpu_nodes=tuple(position for position in range(nodes) if split and one_in(3)),
        reload=one_in(16),
        warmup=not one_in(8) if case.warmup_feeds else one_in(6),
        neighbour=one_in(10),
        location=pick(("device", "captured")) if one_in(8) else "host",
        context=pick(("embedded", "file")) if one_in(20) else "none",
    )
    return with_kernels(variation, ("auto", "always"))
