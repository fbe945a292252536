"""Reading and writing results files."""

from __future__ import annotations

import json
import os
import uuid
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .format import Results, finite

RESULTS_FORMAT = "modeleditor-results"
VERSION = 1

T = TypeVar("T")


class ResultsError(ValueError):
    """Results cannot be read, merged or written."""


def read_results(path: str | os.PathLike[str]) -> Results:
    """Read a results file, or the `results.json` of a report folder."""
    file = Path(path, "results.json") if Path(path).is_dir() else Path(path)
    return convert(read_document(file), RESULTS_FORMAT, Results, file)


def write_results(results: Results, path: str | os.PathLike[str]) -> None:
    """Write strict JSON. The file is replaced whole or not at all."""
    write_atomically(Path(path), encode(results, RESULTS_FORMAT))


def read_document(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes(), parse_constant=lambda name: finite(float(name)))
    except OSError as error:
        raise ResultsError(f"Cannot read {file}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise ResultsError(f"{file} is not valid JSON (is it cut short?): {error}") from error


def convert(document: Any, format_name: str, kind: type[T], file: Path) -> T:
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise ResultsError(f'{file} is not a results file: it lacks "format": "{format_name}"')
    if (version := document.get("version")) != VERSION:
        advice = ". Upgrade modeleditor to read it" if isinstance(version, int) and version > VERSION else ""
        raise ResultsError(f"{file} has format version {version!r}, and only {VERSION} is known{advice}")
    try:
        return msgspec.convert(document, kind, str_keys=True)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise ResultsError(f"{file} is damaged: {error}") from error


def encode(content: object, format_name: str) -> bytes:
    fields = _made_finite(msgspec.to_builtins(content, str_keys=True, enc_hook=_plain_scalar))
    document = {"format": format_name, "version": VERSION, **fields}
    # A crash log may hold lone surrogates, which UTF-8 cannot.
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _plain_scalar(value: Any) -> object:
    if hasattr(value, "item"):
        return value.item()
    raise ResultsError(f"Results cannot hold a {type(value).__name__}")


def _made_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _made_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_made_finite(item) for item in value]
    return finite(value) if isinstance(value, float) else value


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
