"""Where the random nodes that have no `seed` attribute get their streams."""

from __future__ import annotations

import numpy as np

_seeds: np.random.SeedSequence | None = None


def set_seed(seed: int) -> None:
    """Make such nodes repeatable, in the sessions that are made from now on."""
    global _seeds
    _seeds = np.random.SeedSequence(seed % 2**64)


def unseeded_stream() -> np.random.RandomState:
    return np.random.RandomState(None if _seeds is None else _seeds.spawn(1)[0].generate_state(4))
