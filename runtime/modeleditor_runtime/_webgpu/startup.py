"""Shortens wgpu's start-up."""

from __future__ import annotations

import re
from typing import Any

_NAMED_TYPE = re.compile(r"(\w+) ?(\*|\[\])?")


def look_up_c_types_directly() -> None:
    """cffi runs a C parser over every typedef of wgpu's header for each type name that it first meets.

    A first run meets about forty, which took over half of its time. Plain names need no parser.
    """
    from cffi import model
    from wgpu.backends.wgpu_native._ffi import ffi

    parser = ffi._parser
    parse = parser.parse_type

    def parse_type(text: str) -> Any:
        named = _NAMED_TYPE.fullmatch(text)
        if named is None or f"typedef {named[1]}" not in parser._declarations:
            return parse(text)
        base, _ = parser._declarations[f"typedef {named[1]}"]
        if named[2] == "*":
            return model.PointerType(base)
        return model.ArrayType(base, None) if named[2] else base

    parser.parse_type = parse_type
