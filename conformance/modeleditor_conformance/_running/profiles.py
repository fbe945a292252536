"""How much a run draws, and how hard it shrinks."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    cases: int
    """For each label, and in "deep" for each round."""
    large: int
    """How many of a label's cases may pass a device limit. Each takes as long as hundreds of others."""
    network_period: int
    """One in so many has the sizes of a real model, and takes as long as tens of others."""
    effort: int
    """Runs that may go into shrinking one finding."""
    most: int
    """For each label of a narrow selection, which gets the cases of those left out."""


PROFILES = {
    "quick": Profile(10, 0, 32, 150, 1000),
    "ci": Profile(200, 2, 8, 400, 5000),
    "deep": Profile(200, 2, 8, 1000, 200),
}
