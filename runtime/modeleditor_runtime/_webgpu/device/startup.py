"""Shortens wgpu's start-up."""

from __future__ import annotations

import re
from typing import Any

_NAMED_TYPE = re.compile(r"(\w+) ?(\*|\[\])? ?")


def look_up_c_types_directly() -> None:
    """cffi runs a C parser over every typedef of wgpu's header for each type name that it first meets.

    A first run meets about fifty, which would take over half of its time. Plain names need no parser, and
    the others need only the typedefs that they mention.
    """
    from cffi import model
    from wgpu.backends.wgpu_native._ffi import ffi

    parser = ffi._parser
    parse_any_type, parse_source = parser.parse_type, parser._parse

    def parse_type(text: str) -> Any:
        named = _NAMED_TYPE.fullmatch(text)
        if named is None or f"typedef {named[1]}" not in parser._declarations:
            return parse_any_type(text)
        base, _ = parser._declarations[f"typedef {named[1]}"]
        if named[2] == "*":
            return model.PointerType(base)
        return model.ArrayType(base, None) if named[2] else base

    def parse(source: str) -> Any:
        # cffi holds its lock around this.
        everything, mentioned = (
            parser._declarations,
            {f"typedef {name}" for name in re.findall(r"\w+", source)},
        )
        parser._declarations = {name: everything[name] for name in mentioned & everything.keys()}
        try:
            return parse_source(source)
        finally:
            parser._declarations = everything

    parser.parse_type, parser._parse = parse_type, parse
