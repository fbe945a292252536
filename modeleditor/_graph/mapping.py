"""Mapping files into memory, and noticing when a mapped file is rewritten."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import time
import weakref
from pathlib import Path
from typing import ClassVar

import numpy as np

from modeleditor._errors import ModelFileError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_SMALLEST_MAPPED = 1 << 16  # a process has only so many mappings, and a model may have a file for each weight
_MOST_DESCRIPTORS = 64
_SAMPLES, _SAMPLE_BYTES = 16, 256
_COARSEST_CLOCK_NS = 2 * 10**9  # FAT's


def refuse_lfs_pointer(start: bytes, label: object) -> None:
    if start.startswith(_LFS_POINTER):
        raise ModelFileError(f"{label} is a Git LFS pointer, not the file itself; run `git lfs pull`")


class FileWatch:
    """Tells whether a file was written in place. To replace, rename or delete it harms no mapping."""

    _with_descriptor: ClassVar[weakref.WeakSet[FileWatch]] = weakref.WeakSet()

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path.absolute()
        self._first = os.fstat(descriptor)
        self._samples = self._sample(descriptor)
        self._verified = _settled_ctime(self._first)
        # A descriptor follows the file when it is renamed, but a process has only so many.
        self._descriptor = None
        if len(self._with_descriptor) < _MOST_DESCRIPTORS:
            self._descriptor = os.dup(descriptor)
            self._with_descriptor.add(self)
            weakref.finalize(self, os.close, self._descriptor).atexit = False

    def _sample(self, descriptor: int) -> int:
        if sys.platform == "win32":
            return 0
        last = max(self._first.st_size - _SAMPLE_BYTES, 0)
        offsets = (last * number // (_SAMPLES - 1) for number in range(_SAMPLES))
        return hash(tuple(os.pread(descriptor, _SAMPLE_BYTES, offset) for offset in offsets))

    def is_broken(self) -> bool:
        first = self._first
        try:
            now = os.stat(self.path if self._descriptor is None else self._descriptor)  # noqa: PTH116
        except OSError:
            return False
        if not os.path.samestat(now, first):
            return False
        if now.st_size != first.st_size or now.st_mtime_ns != first.st_mtime_ns:
            return True
        if now.st_ctime_ns == self._verified:
            return False
        # A rename or a new mode looks just like a write whose time was set back, as `cp -p` does.
        if self._resample() != self._samples:
            return True
        self._verified = _settled_ctime(now)
        return False

    def _resample(self) -> int:
        if self._descriptor is not None:
            return self._sample(self._descriptor)
        try:
            with self.path.open("rb") as file:
                is_same = os.path.samestat(os.fstat(file.fileno()), self._first)
                return self._sample(file.fileno()) if is_same else self._samples
        except OSError:
            return self._samples

    def complaint(self, weight: str) -> str:
        return (
            f"{self.path}, from which {weight} is mapped, was rewritten in place or shortened; load "
            "the model again. To update a file that is in use, write a new one and rename it over the old"
        )


def _settled_ctime(status: os.stat_result) -> int | None:
    """None while another write could still get the same time stamp."""
    return status.st_ctime_ns if abs(time.time_ns() - status.st_ctime_ns) > _COARSEST_CLOCK_NS else None


if sys.platform != "win32":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    _libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


class MappedFile:
    """The base of every array over a mapped file. The last of them to go unmaps it."""

    def __init__(self, path: Path, descriptor: int, size: int) -> None:
        if sys.platform == "win32":
            self._memory = np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
            address = self._memory.ctypes.data
        else:
            # Python's own mmap keeps a descriptor open for each mapping.
            address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
            if address == -1:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
            weakref.finalize(self, _libc.munmap, address, size).atexit = False
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, True)}
        self.watch = FileWatch(path, descriptor)


def map_file(path: Path) -> np.ndarray:
    """A file's bytes, read-only: mapped, or read if it is small. They outlast its replacement or deletion."""
    if path.exists() and not path.is_file():
        raise ModelFileError(f"{path} is not a regular file")
    with path.open("rb") as file:
        start = file.read(_SMALLEST_MAPPED)
        refuse_lfs_pointer(start, path)
        if len(start) < _SMALLEST_MAPPED:
            return np.frombuffer(start, np.uint8)
        return np.asarray(MappedFile(path, file.fileno(), os.fstat(file.fileno()).st_size))
