"""A report's folder. A manifest says which of its files are ours, and no other is replaced or removed."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .._results.storage import ResultsError, write_atomically

_MANIFEST = ".report-files"
_FORMAT, _VERSION = "modeleditor-report-files", 2
_ANY = "any"
_AT_THE_TOP = (
    *("results.json", "history.json", "junit.xml", "summary.md", "badge.svg", "report.css", "report.js"),
    *("index.html", "findings.html", "compare.html", "accuracy.html", "coverage.html"),
)
_SIGNATURES = {
    "results.json": rb'^\{\s*"format":\s*"modeleditor-results"',
    "history.json": rb'^\{\s*"format":\s*"modeleditor-history"',
    "index.html": rb'modeleditor</title>\s*<link rel="icon" href="data:,">\s*<link [^>]*"report.css">',
}

Listing = set[tuple[str, str]]
"""Digests and names. While a report is being written, a name has its old digest and its new one."""


def prepare_folder(folder: Path) -> None:
    """Find out before a long run that its report could not be written."""
    _require_ours(folder, _AT_THE_TOP, _read_manifest(folder))
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def replace_report(folder: Path, results: bytes, pages: Iterable[tuple[str, bytes]]) -> None:
    earlier = _read_manifest(folder)
    _require_ours(folder, _AT_THE_TOP, earlier)
    # First, so that a run's results outlast any trouble with its pages.
    write_atomically(folder / "results.json", results)
    contents = dict(pages)
    written = {(_digest(content), name) for name, content in contents.items()}
    _require_ours(folder, contents, earlier)
    _write_manifest(folder, earlier | written)
    for name, content in contents.items():
        write_atomically(folder / name, content)
    for name in {name for _, name in earlier} - contents.keys():
        if _is_listed(folder, name, earlier):
            _remove(folder.resolve(), name)
    _write_manifest(folder, written)


def _digest(content: bytes) -> str:
    # Git may change the line ends of a published report.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _is_listed(folder: Path, name: str, listing: Listing) -> bool:
    path = folder / name
    return path.is_file() and ((_ANY, name) in listing or (_digest(path.read_bytes()), name) in listing)


def _says_it_is_ours(path: Path) -> bool:
    if path.name not in _SIGNATURES or not path.is_file():
        return False
    with path.open("rb") as file:
        return re.search(_SIGNATURES[path.name], file.read(1024)) is not None


def _require_ours(folder: Path, names: Iterable[str], listing: Listing) -> None:
    # CI artifacts drop hidden files, so a whole report may come without its manifest.
    if not listing and _says_it_is_ours(folder / "index.html"):
        return
    found = [name for name in names if os.path.lexists(folder / name)]
    others = [n for n in found if not (_is_listed(folder, n, listing) or _says_it_is_ours(folder / n))]
    if others:
        more = f" and {len(others) - 5} more" if len(others) > 5 else ""
        raise ResultsError(
            f"The report would replace {', '.join(others[:5])}{more} in {folder}, which no earlier report "
            "left there as they are now. Choose another folder, or remove them"
        )


def _read_manifest(folder: Path) -> Listing:
    manifest = folder / _MANIFEST
    if not manifest.is_file():
        return set()
    header, *lines = manifest.read_text("utf-8", errors="replace").splitlines() or [""]
    if header == f"{_FORMAT} 1":  # names alone
        return {(_ANY, name) for name in lines}
    if header != f"{_FORMAT} {_VERSION}":
        raise ResultsError(f"{manifest} is damaged, or was written by a later release")
    return {line.partition(" ")[::2] for line in lines}


def _write_manifest(folder: Path, listing: Listing) -> None:
    lines = [f"{digest} {name}" for digest, name in sorted(listing, key=lambda entry: entry[::-1])]
    write_atomically(folder / _MANIFEST, "\n".join([f"{_FORMAT} {_VERSION}", *lines]).encode())


def _remove(folder: Path, name: str) -> None:
    path = (folder / name).resolve()
    if path.is_relative_to(folder):
        path.unlink()
        with suppress(OSError):  # Stops at the first folder that still holds something.
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()
