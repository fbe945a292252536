"""The kernel family and tile sizes in use on an adapter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .adapters import is_software


@dataclass(frozen=True)
class Tiles:
    family: str


def tiles_for(adapter: Any, family: str) -> Tiles:
    if family == "auto":
        family = "software" if is_software(adapter) else "hardware"
    return Tiles(family)
