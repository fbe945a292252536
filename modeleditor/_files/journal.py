"""The journal of a save: a hidden file beside the model, which is its lock and lists what it may leave.

A save that ends removes it. One that is killed leaves it to the next, which then clears up.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from modeleditor._errors import ModelFileError
from modeleditor._files.files import is_temporary, real_place

_HEADER = b"modeleditor-save-journal 1\n"
_held: set[tuple[int, Path]] = set()

Needed = Callable[[Collection[Path]], Collection[Path]]
"""Gives those of the files that some model names."""


def _identity(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_ino, status.st_size, status.st_mtime_ns]


class SaveJournal:
    def __init__(self, file: BinaryIO, folder: Path, needed: Needed) -> None:
        self._file, self._folder, self._needed = file, folder, needed

    def note(self, path: Path, contents: Path | None = None) -> None:
        """Have `path` removed: a temporary, or the file now at `contents` once no model names it there."""
        entry = [os.path.relpath(real_place(path), self._folder), contents and _identity(contents)]
        self._file.write(json.dumps(entry).encode() + b"\n")

    def sweep(self) -> bool:
        """Remove the listed files that no model names, and tell whether that was possible."""
        try:
            listed = dict(self._listed())
            nameable = [path for path, is_staged in listed.items() if not is_staged]
            needed = self._needed(nameable) if nameable else ()
        except OSError:
            return False
        is_clean = True
        for path in listed.keys() - needed:
            try:
                path.unlink(missing_ok=True)
            except OSError:  # Windows keeps a file that is mapped
                is_clean = False
        return is_clean

    def _listed(self) -> Iterator[tuple[Path, bool]]:
        self._file.seek(0)
        for line in self._file.read().splitlines():
            # The last line may be cut short, and the file may be gone.
            with contextlib.suppress(ValueError, TypeError, FileNotFoundError, NotADirectoryError):
                name, identity = json.loads(line)
                path = real_place(self._folder / name)
                is_ours = is_temporary(path) if identity is None else _identity(path) == identity
                if is_ours and path.is_relative_to(self._folder) and os.path.lexists(path):
                    yield path, identity is None


@contextlib.contextmanager
def journal_of(model: Path, needed: Needed) -> Iterator[SaveJournal]:
    """Wait for other saves of this model, and clear up before the block and after it."""
    model = real_place(model)
    name = f".{model.name[:40]}.{hashlib.sha256(os.fsencode(model.name)).hexdigest()[:8]}.saving"
    path, holder = model.with_name(name), (threading.get_ident(), model)
    if holder in _held:
        raise ModelFileError(f"{model} cannot be saved from within its own save")
    try:
        _held.add(holder)
        with _locked(path) as file:
            journal = SaveJournal(file, model.parent, needed)
            try:
                file.write(b"\n" if file.seek(0, os.SEEK_END) else _HEADER)
                journal.sweep()
                yield journal
            finally:
                if journal.sweep():
                    if sys.platform == "win32":
                        file.close()
                    with contextlib.suppress(OSError):
                        path.unlink()
    finally:
        _held.discard(holder)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    """Lock libraries leave their file behind, and this one must go with the save."""
    if path.is_symlink():
        path.unlink()
    while True:
        with path.open("a+b", buffering=0) as file:
            if sys.platform == "win32":
                import msvcrt

                file.seek(0)
                msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
                yield file
                return
            import fcntl

            try:
                with contextlib.suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
                # The save that we waited for has removed the file that we locked.
                if os.fstat(file.fileno()).st_nlink:
                    yield file
                    return
            finally:
                # Closing is not enough if the process has forked meanwhile.
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_UN)
