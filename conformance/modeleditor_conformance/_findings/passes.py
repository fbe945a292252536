"""A baseline's record of the cases that passed, at one character a case.

A pass is a letter or digit that is also a digest of the case, so a record never speaks of a case that a later
release draws differently. Any other verdict is a dot, and a case that was not run is a dash.
"""

from __future__ import annotations

import hashlib
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from .._cases.trial import Trial

NOT_PASSED, _NOT_RUN = ".", "-"
_MARKS = string.digits + string.ascii_letters
_MOST_CASES = 5000  # of one label and seed
_KEPT_AT_EACH_END = 2
_SEPARATOR = " at seed "


def mark_of(trial: Trial) -> str:
    digest = hashlib.blake2b(trial.model.SerializeToString(deterministic=True), digest_size=8)
    digest.update(repr(trial.variation.changes()).encode())
    for chunk in trial.chunks():
        digest.update(chunk)
    return _MARKS[int.from_bytes(digest.digest()) % len(_MARKS)]


Draw = tuple[str, int]
"""A profile and a seed, which decide the cases."""
CaseName = tuple[Draw, str, int]
"""With a label and an index."""


@dataclass
class Passes:
    marks: dict[Draw, dict[str, str]] = field(default_factory=dict)
    """Each label's, in the order of its cases."""

    @classmethod
    def decode(cls, stored: object) -> Passes:
        passes = cls()
        for name, labels in msgspec.convert(stored, dict[str, dict[str, str]]).items():
            profile, _, seed = name.partition(_SEPARATOR)
            passes.marks[profile, int(seed)] = labels
        return passes

    def encode(self) -> dict[str, dict[str, str]]:
        return {
            f"{draw[0]}{_SEPARATOR}{draw[1]}": dict(sorted(of.items())) for draw, of in self.marks.items()
        }

    def mark(self, case: CaseName) -> str | None:
        """That of a case that passed."""
        draw, label, index = case
        mark = self.marks.get(draw, {}).get(label, "")[index : index + 1]
        return mark if mark.isalnum() else None

    def of_label(self, label: str) -> Iterator[CaseName]:
        """The cases that passed."""
        for draw, labels in self.marks.items():
            yield from ((draw, label, i) for i, mark in enumerate(labels.get(label, "")) if mark.isalnum())

    def record(self, marks: Mapping[CaseName, str]) -> None:
        for (draw, label, index), mark in sorted(marks.items()):
            if index < _MOST_CASES:
                old = self.marks.setdefault(draw, {}).get(label, "")
                self.marks[draw][label] = old[:index].ljust(index, _NOT_RUN) + mark + old[index + 1 :]
        # The first are those that changes are judged on, and a nightly run adds one a day.
        for draw in list(self.marks)[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]:
            del self.marks[draw]
