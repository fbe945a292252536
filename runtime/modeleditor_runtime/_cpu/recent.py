"""A bounded cache for values that cannot be made from their keys alone."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

Places: TypeAlias = "functools._lru_cache_wrapper[list[Any]]"


def recent_places(limit: int) -> Places:
    """Gives each of the keys used last a list, empty at first, in which to keep its value.

    Runs on several threads look up a plan for every node, so this must be quick and need no lock.
    """
    return functools.lru_cache(limit)(lambda key: [])
