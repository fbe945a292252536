"""What the host holds for a guest, and the limits on it."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, TypeVar

from .failures import Failure

Held = TypeVar("Held")


@dataclass(frozen=True)
class Limits:
    """What a guest may have in the host at one time. Beyond them it gets `too-large`."""

    memory: int = 4 << 30
    """Bytes of tensors, and of models that were loaded from bytes. A run's known values must fit too."""
    handles: int = 65_536
    """Graphs, execution contexts, tensors and errors."""
    graphs: int = 256
    """Models that were loaded from bytes."""


class Holdings:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.bytes = 0
        self._by_handle: dict[int, Any] = {}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._by_handle)

    def require_room(self, size: int = 0, handles: int = 0) -> None:
        if self.bytes + size > self.limits.memory:
            raise Failure(
                "too-large",
                f"{size:,} bytes, beside the {self.bytes:,} that the guest holds, "
                f"pass the limit of {self.limits.memory:,}",
            )
        if len(self) + handles > self.limits.handles:
            raise Failure("too-large", f"the guest would hold more than {self.limits.handles:,} handles")

    def charge(self, owner: object, size: int) -> None:
        """For as long as `owner` lives. A context may keep a tensor or a graph whose handle is gone."""
        self.require_room(size)
        self.bytes += size
        weakref.finalize(owner, self._refund, size).atexit = False

    def _refund(self, size: int) -> None:
        self.bytes -= size

    def add(self, held: object) -> int:
        self.require_room(handles=1)
        handle = self._free.pop() if self._free else len(self)
        self._by_handle[handle] = held
        return handle

    def get(self, handle: int, kind: type[Held]) -> Held:
        if not isinstance(held := self._by_handle.get(handle), kind):
            raise Failure("invalid-argument", f"{handle} is no handle of a {kind.__name__.lower()}")
        return held

    def drop(self, handle: int) -> None:
        if self._by_handle.pop(handle, None) is not None:
            self._free.append(handle)

    def clear(self) -> None:
        self._by_handle.clear()
        self._free.clear()
