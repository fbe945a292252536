"""From what a target did with some cases to a first draft of its claims."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from .claims import FEATURES, Claims, Limits, Precision
from .traits import TYPE_NAMES

_FINEST: Precision = "float32"
_SHARE_AMISS, _SHARE_OF_TYPE = 0.3, 0.2
_FEWEST_OPERATORS, _FEWEST_REFUSALS, _MOST_TYPES_LEFT_OUT, _UNBOUNDED = 4, 3, 2, 99


class Observation(NamedTuple):
    traits: frozenset[str]
    result: Literal["right", "faulty", "raised", "declined"]
    """A case is "faulty" if it is wrong, crashes or hangs. No limit of an operator is drawn round those."""
    message: str = ""
    precision: Precision | None = _FINEST
    """The finest at which it is right."""

    @property
    def is_refused(self) -> bool:
        return self.result in ("raised", "declined")


Observed = Mapping[str, Sequence[Observation]]


def draft_claims(observed: Observed) -> tuple[Claims, dict[str, str]]:
    """With notes on what is left out, by feature and operator."""
    working = {name: seen for name, seen in observed.items() if not all(o.is_refused for o in seen)}
    notes: dict[str, str] = {}
    features = {}
    for feature in FEATURES:
        amiss, tried = _amiss(working, feature)
        features[feature] = len(amiss) < max(_SHARE_AMISS * tried, _FEWEST_OPERATORS)
        if not features[feature]:
            notes[feature] = f"{len(amiss)} of {tried} operators fail with it, such as {', '.join(amiss[:3])}"
    ran = Counter(
        trait
        for name, seen in working.items()
        for trait in {trait for o in seen if not o.is_refused for trait in o.traits}
        if "." not in name or not trait.startswith("opset")
    )
    tried_by = Counter(trait for seen in working.values() for trait in {t for o in seen for t in o.traits})
    types = [
        name
        for name in TYPE_NAMES.values()
        if ran[f"type {name}"] > _SHARE_OF_TYPE * tried_by[f"type {name}"]
    ]
    claims = Claims(
        precision=_precision(working),
        types=tuple(types) if len(types) < len(TYPE_NAMES) else None,
        opsets=_span(ran, tried_by, "opset"),
        ranks=_span(ran, tried_by, "rank"),
        features=features,
        operators=dict.fromkeys(observed, True),
    )
    operators: dict[str, bool | Limits] = {}
    for name, seen in sorted(observed.items()):
        general = claims.limits_of(name)
        assert general is not None
        inside = [o for o in seen if all(map(general.allows, o.traits))]
        refused = [o for o in inside or seen if o.is_refused]
        if refused:
            notes[name] = Counter(o.message for o in refused).most_common(1)[0][0]
        operators[name] = len(refused) < len(inside) and _limits(inside, general)
    return msgspec.structs.replace(claims, operators=operators), notes


def _amiss(working: Observed, trait: str) -> tuple[list[str], int]:
    """The operators that do far worse with the trait than without it, and how many met it."""
    amiss, tried = [], 0
    for name, seen in sorted(working.items()):
        right = {
            has: [o.result == "right" for o in seen if (trait in o.traits) == has] for has in (False, True)
        }
        if right[True] and (any(right[False]) or not right[False]):
            tried += 1
            usual = sum(right[False]) / len(right[False]) if right[False] else 1
            amiss += [name] * (sum(right[True]) / len(right[True]) < usual / 2)
    return amiss, tried


def _numbers(traits: Iterable[str], kind: str) -> list[int]:
    return sorted(int(trait.removeprefix(f"{kind} ")) for trait in traits if trait.startswith(f"{kind} "))


def _span(ran: Iterable[str], tried: Iterable[str], kind: str) -> tuple[int, int] | None:
    """None if both ends of what was tried work."""
    good, every = _numbers(ran, kind), _numbers(tried, kind)
    return (good[0], good[-1]) if good and (good[0], good[-1]) != (every[0], every[-1]) else None


def _precision(working: Observed) -> Precision:
    """One imprecise operator is a fault. Several that are so in most of their inexact cases are a policy."""
    needing: dict[Precision | None, int] = defaultdict(int)
    for seen in working.values():
        singles = [o.precision for o in seen if not o.is_refused and "type float32" in o.traits]
        for precision, count in Counter(singles).items():
            needing[precision] += count >= max(2, _SHARE_AMISS * len(singles))
    return [_FINEST, *(p for p in get_args(Precision) if needing[p] >= _FEWEST_OPERATORS - 1)][-1]


def _limits(seen: Sequence[Observation], general: Limits) -> Limits:
    """Leaves out the fewest traits that cover the refusals, of those that never ran."""
    ran = {trait for o in seen if not o.is_refused for trait in o.traits}
    left, without = [o for o in seen if o.is_refused], []
    while left:
        counts = Counter(trait for o in left for trait in o.traits - ran)
        # Any one case has some trait that no other had, so one refusal says little.
        likely = [
            t for t, count in counts.items() if count >= (1 if t.startswith("type ") else _FEWEST_REFUSALS)
        ]
        if not likely:
            break
        without.append(min(likely, key=lambda trait: (-counts[trait], _narrowness(trait), trait)))
        left = [o for o in left if without[-1] not in o.traits]
    fields: dict[str, Any] = {}
    if sum(trait.startswith("type ") for trait in without) > _MOST_TYPES_LEFT_OUT:
        fields["types"] = tuple(name for name in TYPE_NAMES.values() if f"type {name}" in ran)
        without = [trait for trait in without if not trait.startswith("type ")]
    for kind in ("opset", "rank"):
        good, bad = _numbers(ran, kind), _numbers(without, kind)
        if good and (beyond := [number for number in bad if not good[0] <= number <= good[-1]]):
            low, high = getattr(general, f"{kind}s") or (0, _UNBOUNDED)
            fields[f"{kind}s"] = (
                good[0] if beyond[0] < good[0] else low,
                good[-1] if beyond[-1] > good[-1] else high,
            )
            without = [trait for trait in without if trait not in map(f"{kind} {{}}".format, beyond)]
    return Limits(**fields, without=tuple(sorted(without)), partial=any(o.result == "declined" for o in left))


def _narrowness(trait: str) -> int:
    """Of traits that cover the same cases, the one that runtimes most often lack comes first."""
    marks = ("type ", "fed ", "_tensors", "=", "<", ">", "opset ", "rank ", "no ")
    return next((position for position, mark in enumerate(marks) if mark in trait), 3)
