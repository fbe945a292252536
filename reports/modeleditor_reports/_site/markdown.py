"""Markdown in which text from results stays text."""

from __future__ import annotations

import re
from collections.abc import Sequence

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#@]|:(?=//|[\w+-]+:)|(?<=www)\.|^[-+](?=[ -]|$)")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)]( |$))")


def escaped(text: object) -> str:
    """On one line."""
    return _LIST_NUMBER.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split())))


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def bullets(entries: Sequence[str]) -> str:
    return "\n".join(f"- {escaped(entry)}" for entry in entries)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], numeric: bool = False) -> str:
    rule = ["---", *["--:" if numeric else "---"] * (len(header) - 1)]
    lines = [header, rule, *([escaped(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
