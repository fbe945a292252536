"""Safe paths, and replacing a file in one step."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from modeleditor._errors import ModelFileError, UnsafePathError

StrPath = str | os.PathLike[str]


def temporary_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(6)}.tmp")


def is_temporary(path: Path) -> bool:
    return re.fullmatch(r"\..*\.[0-9a-f]{12}\.tmp", path.name, re.DOTALL) is not None


def real_place(path: Path) -> Path:
    """Where the name itself stands: links are followed in its folders, but not at its end."""
    return Path(os.path.realpath(path.parent)) / path.name


@contextlib.contextmanager
def atomic_write(path: StrPath, temporary: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only if the block succeeds."""
    path = Path(path)
    require_writable_place(path)
    temporary = temporary or temporary_beside(path)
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
