"""Reading and writing files safely."""

from __future__ import annotations

import contextlib
import mmap
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np

from modeleditor._errors import ModelFileError, UnsafePathError

StrPath = str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def temporary_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(6)}.tmp")


@contextlib.contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only if the block succeeds."""
    path = Path(path)
    require_writable_place(path)
    temporary = temporary_beside(path)
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def require_writable_place(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder")
    if path.exists() and not path.is_file():
        raise ModelFileError(f"Cannot write {path}: it is not a regular file")


def require_relative(location: str) -> None:
    """Refuse a location whose spelling alone leaves the model's folder, on any platform."""
    if not location or "\0" in location:
        raise UnsafePathError(f"The data location {location!r} is not a file name")
    spelled = PureWindowsPath(location)
    if spelled.anchor:
        raise UnsafePathError(f"The data location {location!r} is absolute; it must be relative to the model")
    depth = 0
    for part in spelled.parts:
        depth += -1 if part == ".." else 1
        if depth < 0:
            raise UnsafePathError(f"The data location {location!r} is outside the model's folder")


def resolve_inside(model_path_or_folder: StrPath, location: str) -> Path:
    """Return the real path of a model's data file, which has to lie in the model's folder.

    A model that is itself a symbolic link also owns the folder of its target. That is the layout of the
    Hugging Face cache, where the model and its data are links into one folder of blobs.
    """
    require_relative(location)
    anchor = Path(model_path_or_folder)
    folder = anchor if anchor.is_dir() else anchor.parent
    roots = [folder.resolve()]
    if anchor.is_symlink() and anchor.is_file():
        roots.append(anchor.resolve().parent)
    target = Path(os.path.realpath(folder / location))
    if not any(target.is_relative_to(root) for root in roots):
        raise UnsafePathError(
            f"The data location {location!r} leads to {target}, outside the model's folder {roots[0]}"
        )
    return target


def refuse_lfs_pointer(start: bytes, label: object) -> None:
    if start.startswith(_LFS_POINTER):
        raise ModelFileError(f"{label} is a Git LFS pointer, not the file itself; run `git lfs pull`")


def map_file(path: Path) -> np.ndarray:
    """Map a file read-only, as bytes. The mapping outlives the file being replaced or deleted."""
    if path.exists() and not path.is_file():
        raise ModelFileError(f"{path} is not a regular file")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
        refuse_lfs_pointer(start, path)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if start else b"", np.uint8)
