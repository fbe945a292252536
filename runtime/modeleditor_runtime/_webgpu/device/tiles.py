"""The kernel family and tile sizes in use on an adapter, and the file in which `tune` remembers them."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from .adapters import describe_adapter, is_software

_FORMAT_VERSION = 1
_CORE_WORKGROUP_BYTES = 16384


class Tiles(NamedTuple):
    """In a large product a thread computes `rows` x 4 results, in a workgroup of `stack` x `lanes`."""

    family: str
    rows: int
    lanes: int
    stack: int
    step: int
    """How far along the inner dimension one trip of the loop goes."""

    def __str__(self) -> str:
        return f"{self.rows}x4 per thread, {self.stack}x{self.lanes} threads, step {self.step}"

    def fits(self, limits: Mapping[str, int], element_bytes: int = 4) -> bool:
        """Whether its threads, and the tiles in product/shared.wgsl, are within these limits and core's."""
        staged = self.step * (self.rows * self.stack + 4 * self.lanes) if self.family == "hardware" else 0
        room = min(limits["max-compute-workgroup-storage-size"], _CORE_WORKGROUP_BYTES)
        threads = min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"])
        return staged * element_bytes <= room and self.lanes * self.stack <= threads


# The first of each family is its default.
CANDIDATES = {
    "software": [
        Tiles("software", rows, lanes, 1, step)
        for rows, lanes, step in [(16, 8, 4), (8, 8, 4), (32, 8, 4), (16, 4, 4), (16, 16, 4), (8, 16, 8)]
    ],
    "hardware": [
        Tiles("hardware", *sizes)
        for sizes in [
            (4, 16, 16, 16),
            (8, 16, 16, 16),
            (8, 16, 8, 16),
            (8, 32, 8, 8),
            (4, 8, 8, 32),
            (4, 8, 16, 16),
        ]
    ],
}
_SMALLEST = {"software": Tiles("software", 16, 4, 1, 4), "hardware": Tiles("hardware", 4, 8, 8, 8)}


def fitting(tiles: Tiles, limits: Mapping[str, int], element_bytes: int) -> Tiles:
    """These tiles, or others if they would not fit. They were tuned for 4-byte elements."""
    choices = (tiles, *CANDIDATES[tiles.family])
    return next((choice for choice in choices if choice.fits(limits, element_bytes)), _SMALLEST[tiles.family])


def tuning_file() -> Path:
    return platformdirs.user_cache_path("modeleditor") / "webgpu-tiles.json"


def _entry_name(adapter: Any, family: str) -> str:
    return " | ".join([*describe_adapter(adapter).values(), family])


def _remembered() -> dict[str, Any]:
    try:
        content = json.loads(tuning_file().read_bytes())
        return dict(content["tiles"]) if content["version"] == _FORMAT_VERSION else {}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        warnings.warn(f"ignoring {tuning_file()}; `modeleditor tune` rewrites it ({error!r})", stacklevel=2)
        return {}


def tiles_for(adapter: Any, family: str) -> Tiles:
    if family == "auto":
        family = "software" if is_software(adapter) else "hardware"
    chosen = _remembered().get(_entry_name(adapter, family))
    return next((tiles for tiles in CANDIDATES[family] if tiles._asdict() == chosen), CANDIDATES[family][0])


def remember(adapter: Any, tiles: Tiles) -> None:
    from modeleditor.internal import atomic_write

    entries = {**_remembered(), _entry_name(adapter, tiles.family): tiles._asdict()}
    tuning_file().parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(tuning_file()) as file:
        file.write(json.dumps({"version": _FORMAT_VERSION, "tiles": entries}, indent=2).encode())
