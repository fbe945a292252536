"""Small pieces of the sentences that every output uses."""

from __future__ import annotations

from pathlib import PureWindowsPath


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def file_name(path: str) -> str:
    """The last part of a path from any system."""
    return PureWindowsPath(path).name or "(unnamed)"


def first_line(message: str) -> str:
    return message.strip().partition("\n")[0][:300]


def words(verdict: str) -> str:
    return verdict.replace("_", " ")
