"""Writing a model together with the files that it names, so that no model ever meets another's data.

Several files cannot be swapped in one step, so no file that a model names is ever overwritten. New data goes
under a free name, and replacing the model file is the one step that commits. Only then is the old data
removed, if no other model names it. If that frees the wanted name, the data moves there in the same way.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from modeleditor._errors import ModelFileError, UnsafePathError
from modeleditor._files import markers, text_formats
from modeleditor._files.files import (
    atomic_write,
    is_temporary,
    real_place,
    require_relative,
    require_writable_place,
    temporary_beside,
)
from modeleditor._files.journal import SaveJournal, journal_of
from modeleditor._files.wire import MAX_PROTO_BYTES, locations_in, starts_like_a_model
from modeleditor._graph.mapping import map_file

_FOLDERS_ABOVE = 2


class Companion(NamedTuple):
    """A file that the model names."""

    location: str
    write: Callable[[BinaryIO], object]
    is_exact: bool = False
    """Whether the user chose the name. If not, a taken one is numbered."""

    @property
    def numbering(self) -> str:
        """What precedes a number. Beside a name of their choice, `w.1.bin` may be the user's own."""
        return ".saving-" if self.is_exact else "."


def default_location(model: Path) -> str:
    return f"{model.name}.data"


def write_set(path: Path, companions: Sequence[Companion], encode: Callable[..., bytes]) -> None:
    """`encode` takes a location for each companion, and gives the model file's bytes."""
    wanted = [companion.location for companion in companions]
    for location in wanted:
        _require_place(path, location)
    if path.suffix.lower() != ".onnx" and path.exists():  # looking at every neighbour is slow
        _require_unneeded(path, path, f"Cannot write {path}")
    with journal_of(path, functools.partial(_needed, path)) as journal:
        old = files_named_by(path)
        for companion in companions:
            if companion.is_exact:
                _require_replaceable(path, companion.location, old)
        for file in old:
            if os.path.lexists(file) and _is_replaced(file, path, companions):
                journal.note(file, file)
        locations = [_first_free(path, companion, old) for companion in companions]
        encoded = encode(*locations)
        for companion, location in zip(companions, locations, strict=True):
            like = path.parent / companion.location
            _add(journal, path.parent / location, companion.write, like if like.is_file() else path)
        _commit(journal, path, encoded)
        if locations != wanted:
            journal.sweep()
            _move_to_wanted(journal, path, companions, locations, encode)


def _move_to_wanted(
    journal: SaveJournal,
    path: Path,
    companions: Sequence[Companion],
    locations: list[str],
    encode: Callable[..., bytes],
) -> None:
    moved = list(locations)
    for position, (companion, location) in enumerate(zip(companions, locations, strict=True)):
        source, target = path.parent / location, path.parent / companion.location
        if not os.path.lexists(target):
            # A hard link would be quicker, but onnx refuses a data file that has two.
            with source.open("rb") as data:
                _add(journal, target, functools.partial(shutil.copyfileobj, data, length=1 << 22), source)
            moved[position] = companion.location
        elif companion.is_exact and source != target:
            raise ModelFileError(
                f"{path} was saved, but with its data in {source}: the old {target} could not be removed"
            )
    if moved != locations:
        _commit(journal, path, encode(*moved))


def _add(journal: SaveJournal, path: Path, write: Callable[[BinaryIO], object], like: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = temporary_beside(path)
    journal.note(staged)
    with staged.open("xb") as file:
        if like.exists():
            shutil.copymode(like, staged)
        write(file)
        file.flush()
        os.fsync(file.fileno())
    journal.note(path, staged)
    if os.path.lexists(path):
        raise ModelFileError(f"Cannot write {path}: another program has just made it")
    staged.replace(path)
    _sync_folder(path.parent)


def _commit(journal: SaveJournal, path: Path, encoded: bytes) -> None:
    staged = temporary_beside(path)
    journal.note(staged)
    with atomic_write(path, staged) as file:
        file.write(encoded)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """After a power cut, a later rename or removal must not stand without this one."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # Windows cannot open a folder
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        os.fsync(descriptor)


def _require_place(path: Path, location: str) -> None:
    require_relative(location)
    place = real_place(path.parent / location)
    if not place.is_relative_to(path.parent.resolve()):
        raise UnsafePathError(f"The data location {location!r} leads outside the model's folder")
    if place == real_place(path):
        raise ModelFileError(f"The data file {location!r} cannot be the model file itself")
    if location.endswith("\\") or any(part != ".." and not part.strip(". ") for part in Path(location).parts):
        raise ModelFileError(f"The data location {location!r} is not a file name on every system")
    if any(marker in location for marker in markers.MARKERS):
        raise ModelFileError(f"{location!r} is an address marker, not a file name")


def _require_unneeded(path: Path, file: Path, refusal: str) -> None:
    for other in _neighbours(path, [real_place(file)]):
        if real_place(file) in _reached_by(other):
            raise ModelFileError(f"{refusal}: {other.name} keeps its data there. Choose another name")


def _require_replaceable(path: Path, location: str, old: Collection[Path]) -> None:
    file = path.parent / location
    if not os.path.lexists(file):
        return
    require_writable_place(file)
    refusal = f"Cannot save the data of {path} in {file}"
    _require_unneeded(path, file, refusal)
    if real_place(file) not in old:
        raise ModelFileError(
            f"{refusal}: it exists, and is not this model's. Remove it, or choose another name"
        )
    try:
        file.replace(file)
    except PermissionError:  # Windows
        raise ModelFileError(f"{refusal}: it is in use. Close what maps it, or choose another name") from None


def _first_free(path: Path, companion: Companion, old: Collection[Path]) -> str:
    name = PurePosixPath(location := companion.location)
    stem = name.stem + companion.numbering
    numbered = (str(name.with_name(f"{stem}{number}{name.suffix}")) for number in itertools.count(1))
    places = ((name, real_place(path.parent / name)) for name in itertools.chain([location], numbered))
    return next(name for name, place in places if place not in old and not os.path.lexists(place))


def _is_replaced(file: Path, path: Path, companions: Sequence[Companion]) -> bool:
    """Whether the old model's file has a name that this save may write. One of another name stays."""
    for location, numbering in [
        (default_location(path), "."),
        *((c.location, c.numbering) for c in companions),
    ]:
        place = real_place(path.parent / location)
        pattern = rf"{re.escape(place.stem)}({re.escape(numbering)}\d+)?{re.escape(place.suffix)}"
        if file.parent == place.parent and re.fullmatch(pattern, file.name):
            return True
    return is_temporary(file)


def _needed(path: Path, files: Collection[Path]) -> set[Path]:
    needed = _reached_by(path)
    for other in _neighbours(path, files) if not needed.issuperset(files) else ():
        needed |= _reached_by(other)
    return needed


def _neighbours(path: Path, files: Collection[Path]) -> Iterator[Path]:
    """The other files from these files' folders up to above the model's. A backup has any name."""
    model = real_place(path)
    top = model.parents[min(_FOLDERS_ABOVE, len(model.parents) - 1)]
    for folder in {up for file in files for up in file.parents if up.is_relative_to(top)}:
        for other in folder.iterdir() if os.access(folder, os.R_OK) else ():
            is_other = model not in (other, Path(os.path.realpath(other)) if other.is_symlink() else other)
            if is_other and not is_temporary(other) and os.access(other, os.R_OK):
                yield other


def _reached_by(model: Path) -> set[Path]:
    named = files_named_by(model)
    return named | {Path(os.path.realpath(file)) for file in named}


def files_named_by(model: Path) -> set[Path]:
    """The data files and payloads of a model. None for a file of any other kind."""
    try:
        if not model.is_file() or model.stat().st_size > MAX_PROTO_BYTES:
            return set()
        with model.open("rb") as file:
            start = file.read(4096)
        if starts_like_a_model(start):
            locations = locations_in(map_file(model).data)
        elif text_formats.format_begun_by(start):
            locations = text_formats.locations_in(map_file(model).data, model)
        else:
            return set()
    except (FileNotFoundError, ModelFileError):
        return set()
    return {real_place(model.parent / location) for location in locations}
