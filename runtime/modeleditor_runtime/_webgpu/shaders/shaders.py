"""From a template and its static parameters to WGSL source."""

from __future__ import annotations

import functools
import hashlib
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2

from .elements import Element

UNIFORM_BYTES = 4096
"""The most that one dispatch's uniforms may take."""

TEMPLATES = Path(__file__).parent / "templates"


class Binding(NamedTuple):
    name: str
    element: Element
    access: Literal["read", "write", "atomic"]
    packed: bool
    aligned: bool
    """`load4` and `store4` get multiples of 4 only."""
    vec4: bool
    parts: int
    """How many bindings it takes; 0 if it was copied into the `bundle` for want of bindings."""

    @property
    def type(self) -> str:
        return self.element.wgsl


class ShaderKey(NamedTuple):
    """All that a shader's source depends on. Sizes are not among it."""

    template: str
    bindings: tuple[Binding, ...]
    uniforms: tuple[tuple[str, str | int], ...]
    """Each name with its WGSL type, or with its length if it is a list of u32."""
    workgroup_size: int
    per_thread: bool
    part_size: int
    parameters: tuple[tuple[str, Any], ...]


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


@functools.cache
def _library() -> dict[str, str]:
    """Every function in templates/library, by name. Each starts a line with `fn` and ends at a lone `}`."""
    functions: dict[str, str] = {}
    for path in sorted((TEMPLATES / "library").glob("*.wgsl")):
        for found in re.finditer(r"^fn (\w+)(?:[^\n]*\}$|.*?^\})", path.read_text("utf-8"), re.M | re.S):
            if functions.setdefault(found[1], found[0]) != found[0]:
                raise ValueError(f"WGSL function {found[1]} is defined twice")
    return functions


def _link(source: str) -> str:
    """Append the library functions that the source calls, and those that they call."""
    defined = set(re.findall(r"\bfn (\w+)", source))
    pieces = [source]
    for piece in pieces:
        for name in sorted(set(re.findall(r"\b(\w+)\(", piece)) - defined):
            if name in _library():
                defined.add(name)
                pieces.append(_library()[name])
    return "\n".join(pieces)


@functools.cache
def templates_digest() -> str:
    """Changes whenever the same key could render differently."""
    paths = [Path(__file__), *sorted(TEMPLATES.rglob("*.wgsl"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def key_digest(key: ShaderKey) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()


def render(key: ShaderKey) -> str:
    lists = {
        name: [f"u.{name}_{index}" for index in range(kind)]
        for name, kind in key.uniforms
        if isinstance(kind, int)
    }
    tensors = {binding.name: binding for binding in key.bindings}
    environment = _environment()
    kernel = environment.get_template(f"{key.template}.wgsl").render(
        {**lists, **tensors, **dict(key.parameters)},
        lists=lists,
        tensors=tensors,
        workgroup_size=key.workgroup_size,
    )
    return _link(environment.get_template("frame.wgsl").render(key=key, kernel=kernel))
