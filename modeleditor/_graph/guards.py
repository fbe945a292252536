"""Keeping shared weights as they were given, without copying them.

An array is made read-only for as long as it is a weight. Its memory can be written by other routes too: an
earlier view, a torch tensor, a mapped file. So a guard remembers enough to notice that before it is used.
"""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from modeleditor._graph.mapping import FileWatch, MappedFile

_SAMPLES_IF_LOCKED, _SAMPLES_IF_WRITABLE = 64, 1024

# By id: an array that we made read-only, and a token for each seal that needs it so. A seal can be collected
# at any moment and on any thread, so this is changed in single steps, with no lock.
_locked: dict[int, tuple[np.ndarray, set[object]]] = {}
_waiting: list[np.ndarray] = []  # views, which NumPy makes writable only after their base


def _lock(array: np.ndarray, token: object) -> bool:
    if id(array) not in _locked:
        if not array.flags.writeable:
            return False
        try:
            # NumPy never makes an array over a torch tensor writable again, and refuses this for those.
            array.flags.writeable = True
        except ValueError:
            return False
    _locked.setdefault(id(array), (array, set()))[1].add(token)
    array.flags.writeable = False
    return True


def _unlock(keys: list[int], token: object) -> None:
    for key in keys:
        array, tokens = _locked.get(key) or (None, set())
        tokens.discard(token)
        if array is None or tokens:
            continue
        _locked.pop(key, None)
        try:
            array.flags.writeable = True
        except ValueError:
            _waiting.append(array)
    for view in [_waiting.pop() for _ in range(len(_waiting))]:
        if id(view.base) in _locked:
            _waiting.append(view)
        else:
            with contextlib.suppress(ValueError):
                view.flags.writeable = True


@functools.lru_cache(256)
def _sampled_bytes(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, count: int) -> np.ndarray:
    """Offsets of all elements, or of a diagonal that meets every row and column of up to `count`."""
    steps = np.arange(min(count, math.prod(shape)))
    if len(steps) < count:
        indices: Iterable[np.ndarray] = np.unravel_index(steps, shape) if shape else ()
    else:
        indices = (steps % size if size <= count else steps * (size - 1) // (count - 1) for size in shape)
    starts = sum((index * stride for index, stride in zip(indices, strides, strict=True)), 0 * steps)
    return (starts[:, None] + np.arange(itemsize)).ravel()


class _Probe:
    """Reads scattered bytes of live arrays in one step, so that a run does not pay a call for each."""

    def __init__(self, addresses: np.ndarray) -> None:
        low, high = int(addresses.min()), int(addresses.max())
        span = {"version": 3, "typestr": "|u1", "shape": (high - low + 1,), "data": (low, True)}
        self._span, self._offsets = np.asarray(SimpleNamespace(__array_interface__=span)), addresses - low

    def read(self) -> bytes:
        return self._span[self._offsets].tobytes()


class Seal:
    """Locks arrays while it lives, and remembers a sample of the first one's elements."""

    alive: ClassVar[weakref.WeakValueDictionary[int, Seal]] = weakref.WeakValueDictionary()

    def __init__(self, array: np.ndarray, bases: list[np.ndarray], owner: object) -> None:
        token = object()
        keys = [id(link) for link in reversed([array, *bases]) if _lock(link, token)]
        if keys:
            weakref.finalize(self, _unlock, keys, token).atexit = False
        count = _SAMPLES_IF_LOCKED if id(owner) in keys else _SAMPLES_IF_WRITABLE
        self._array, self.owner = array, owner
        self.file_size = _file_size(owner)
        self.alive[id(self)] = self
        self._offsets = _sampled_bytes(array.shape, array.strides, array.itemsize, count)
        self.seen = _Probe(self.addresses()).read()

    def addresses(self) -> np.ndarray:
        return self._offsets + self._array.__array_interface__["data"][0]

    def is_cut_short(self) -> bool:
        """To read what a shortened file has lost would end the process."""
        return self.file_size > 0 and _file_size(self.owner) < self.file_size

    def is_broken(self) -> bool:
        return self.is_cut_short() or _Probe(self.addresses()).read() != self.seen

    def complaint(self, weight: str) -> str:
        return (
            f"The memory of {weight} was written to after it was given. Give a copy of an array that will "
            "change, and change a weight with set_initializer() or update_initializer()"
        )


def _file_size(owner: object) -> int:
    try:
        return owner.size() if isinstance(owner, mmap.mmap) else 0
    except (OSError, ValueError):  # no file backs it
        return 0


def in_users_memory(arrays: Mapping[str, Any]) -> set[str]:
    """The names of those that a write could reach without a guard's noticing."""
    seals = (reference() for reference in Seal.alive.valuerefs())
    owners = {id(seal.owner) for seal in seals if seal is not None}
    return {name for name, array in arrays.items() if owners and id(_chain(array)[-1]) in owners}


Guard = FileWatch | Seal


def guard_for(array: np.ndarray, *, lock_all: bool = False) -> Guard | None:
    """What keeps the array's contents as they are, or None if nothing can change them.

    Its bases are locked too if it is all of them, or with `lock_all`: the rest may be the user's to fill.
    """
    chain = _chain(array)
    owner, arrays = chain[-1], [link for link in chain if isinstance(link, np.ndarray)]
    if isinstance(owner, MappedFile):
        return owner.watch
    if not array.size or isinstance(owner, bytes):
        return None
    if isinstance(owner, np.ndarray) and not any(a.flags.writeable or id(a) in _locked for a in arrays):
        return None
    for link in arrays:
        if isinstance(link, np.memmap) and link.mode == "r" and link.filename:
            with contextlib.suppress(OSError), Path(link.filename).open("rb") as file:
                return FileWatch(Path(link.filename), file.fileno())
    return Seal(array, [base for base in arrays[1:] if lock_all or base.nbytes <= array.nbytes], owner)


def _chain(array: object) -> list[Any]:
    """From an array to what owns its memory."""
    chain = [array]
    while (base := _base(chain[-1])) is not None:
        chain.append(base)
    return chain


def _base(link: object) -> object:
    if isinstance(link, memoryview):
        return link.obj
    return link.base if isinstance(link, np.ndarray) else None


class Watch:
    """Checks many guards at once. Each comes with words for its weight."""

    def __init__(self, guards: dict[Guard, str]) -> None:
        self._guards = guards
        self._files = [guard for guard in guards if isinstance(guard, FileWatch)]
        self.has_files = bool(self._files)
        self.is_needed = bool(guards)
        seals = [guard for guard in guards if isinstance(guard, Seal)]
        self._probe = _Probe(np.concatenate([seal.addresses() for seal in seals])) if seals else None
        self._mapped = [seal for seal in seals if seal.file_size]
        self._seen = b"".join(seal.seen for seal in seals)

    def complaint(self) -> str | None:
        suspects: Iterable[Guard] = self._files
        if self._probe and (any(map(Seal.is_cut_short, self._mapped)) or self._probe.read() != self._seen):
            suspects = self._guards
        for guard in suspects:
            if guard.is_broken():
                return guard.complaint(self._guards[guard])
        return None
