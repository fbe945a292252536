"""The bind groups of a device, kept for as long as the memory that they bind."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import cachetools

from ..shaders.shaders import UNIFORM_BYTES
from .native import Native

_MAX_BIND_GROUPS = 16384

Key = tuple[Any, ...]
"""A layout, then the parts to bind."""


@dataclass(eq=False, slots=True)
class Part:
    """A range of a buffer that fits in one binding."""

    buffer: Any
    offset: int
    size: int
    bind_groups: set[Key] = field(default_factory=set)
    """The cached ones that hold it."""


class BindGroups(cachetools.LRUCache[Key, Any]):
    """Makes those that it lacks."""

    def __init__(self, native: Native) -> None:
        super().__init__(_MAX_BIND_GROUPS)
        self._native = native
        self.uniforms: Any = None
        """The one uniform buffer, which every group holds."""
        self.epoch = 0
        """Changes whenever a buffer is given up. Until then a group is valid, cached or not."""

    def __missing__(self, key: Key) -> Any:
        layout, *parts = key
        ranges = [(self.uniforms, 0, UNIFORM_BYTES), *((p.buffer, p.offset, p.size) for p in parts)]
        group = self[key] = self._native.bind_group(layout, ranges)
        for part in parts:
            part.bind_groups.add(key)
        return group

    def __delitem__(self, key: Key) -> None:
        for part in key[1:]:
            part.bind_groups.discard(key)
        super().__delitem__(key)

    def forget(self, part: Part) -> None:
        self.epoch += 1
        for key in list(part.bind_groups):
            del self[key]

    def replace_uniforms(self, buffer: Any) -> None:
        self.epoch += 1
        self.uniforms = buffer
        while self:
            self.popitem()
