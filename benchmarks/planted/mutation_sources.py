"""Every small slip that can be made mechanically in the runtime's source: one operator, number or name."""

from __future__ import annotations

import ast
import copy
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import modeleditor
import modeleditor_runtime

PACKAGE = Path(modeleditor_runtime.__file__).parent
EDITOR = Path(modeleditor.__file__).parent  # whose `_rewrites` sessions share
_SHARED_REWRITES = (
    *("budget", "folding", "matching", "rewriter", "shapes", "values"),
    *(f"rules/{name}" for name in ("duplicates", "gelu", "normalisation", "transposes", "weights")),
)
AREAS = {
    "shared": (
        "_operators/numpy/*.py",
        "_operators/attention.py",
        "_operators/kernels.py",
        "_operators/movement.py",
        "_operators/recurrent.py",
        "_operators/requirements.py",
        "_operators/windows.py",
        "_operators/resampling.py",
        "_operators/operands.py",
    ),
    "passes": ("_passes/**/*.py", *(f"_rewrites/{name}.py" for name in _SHARED_REWRITES)),
    "wgsl": ("_webgpu/shaders/templates/**/*.wgsl",),
}


def package_of(path: str) -> Path:
    return EDITOR if path.startswith("_rewrites/") else PACKAGE


def _both_ways(*pairs: tuple[object, object]) -> dict:
    return dict(pairs) | {second: first for first, second in pairs}


_OPERATORS = _both_ways(
    (ast.Add, ast.Sub),
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.In, ast.NotIn),
    (ast.And, ast.Or),
    (ast.BitAnd, ast.BitOr),
    (ast.LShift, ast.RShift),
) | {ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mod, ast.Mod: ast.FloorDiv}
_NAMES = _both_ways(
    ("min", "max"),
    ("minimum", "maximum"),
    ("floor", "ceil"),
    ("sin", "cos"),
    ("any", "all"),
    ("zeros", "ones"),
)
_WGSL_OPERATORS = _both_ways(
    ("+", "-"), ("<", "<="), (">", ">="), ("==", "!="), ("&&", "||"), ("&", "|"), ("<<", ">>"), ("+=", "-=")
) | {"*": "+", "/": "*", "%": "/"}
_JINJA_OR_COMMENT = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}|//[^\n]*", re.DOTALL)
_WGSL_TOKEN = re.compile(r"(?<= )[-+*/%<>=!&|]+(?= )|(?<![\w.])\d+(?:u|\.\d+)\b|\b[a-z]+(?=\()")


@dataclass(frozen=True)
class Mutant:
    path: str
    """Within the package."""
    line: int
    start: int
    old: str
    new: str

    @property
    def is_wgsl(self) -> bool:
        return self.path.endswith(".wgsl")

    def __str__(self) -> str:
        old, new = (" ".join(text.split())[:70] for text in (self.old, self.new))
        return f"{self.path}:{self.line}: {old} -> {new}"

    def plant(self, folder: Path) -> None:
        """Put a copy of the package, with this slip, into a folder."""
        package = package_of(self.path)
        path = shutil.copytree(package, folder / package.name) / self.path
        text = path.read_text("utf-8")
        path.write_text(text[: self.start] + self.new + text[self.start + len(self.old) :], "utf-8")

    def wgsl_fragment(self) -> str:
        """The longest piece of its line that a rendered shader has as it stands."""
        masked = _masked((PACKAGE / self.path).read_text("utf-8"))
        return max(map(str.strip, masked.splitlines()[self.line - 1].split("\0")), key=len)


def mutants(area: str) -> list[Mutant]:
    paths = sorted((path, package_of(p)) for p in AREAS[area] for path in package_of(p).glob(p))
    found = []
    for path, package in paths:
        text = path.read_text("utf-8")
        for start, end, new in _in_wgsl(text) if path.suffix == ".wgsl" else _in_python(text):
            line = text.count("\n", 0, start) + 1
            found.append(Mutant(path.relative_to(package).as_posix(), line, start, text[start:end], new))
    return found


def _masked(template: str) -> str:
    return _JINJA_OR_COMMENT.sub(lambda found: re.sub(r"[^\n]", "\0", found[0]), template)


def _in_wgsl(template: str) -> Iterator[tuple[int, int, str]]:
    for found in _WGSL_TOKEN.finditer(_masked(template)):
        token = found[0]
        if token[0].isdigit():
            yield *found.span(), f"{int(token[:-1]) + 1}u" if token.endswith("u") else _other(float(token))
        elif new := _WGSL_OPERATORS.get(token) or _NAMES.get(token):
            yield *found.span(), new


def _other(number: float) -> str:
    return repr(number * 2 or 1.0)


def _in_python(source: str) -> Iterator[tuple[int, int, str]]:
    lines = source.splitlines(keepends=True)

    def offset(line: int, column: int) -> int:
        return sum(map(len, lines[: line - 1])) + len(lines[line - 1].encode()[:column].decode())

    for node in _computing(ast.parse(source)):
        for changed, new in _slips(node):
            start = offset(changed.lineno, changed.col_offset)
            yield start, offset(changed.end_lineno, changed.end_col_offset), new


def _computing(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that take part in a result, which messages and declarations do not."""
    if not isinstance(node, ast.Raise | ast.Assert | ast.JoinedStr | ast.arguments | ast.pattern):
        yield node
        for name, value in ast.iter_fields(node):
            if name not in ("annotation", "returns", "decorator_list"):
                for child in value if isinstance(value, list) else [value]:
                    if isinstance(child, ast.AST):
                        yield from _computing(child)


def _slips(node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    def changed(**fields: object) -> tuple[ast.AST, str]:
        other = copy.copy(node)
        vars(other).update(fields)
        return node, ast.unparse(other) if isinstance(node, ast.stmt) else f"({ast.unparse(other)})"

    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op) if type(op) in _OPERATORS:
            yield changed(op=_OPERATORS[type(op)]())
        case ast.Compare(ops=[op, *others]) if type(op) in _OPERATORS:
            yield changed(ops=[_OPERATORS[type(op)](), *others])
        case ast.UnaryOp(operand=operand):
            yield node, f"({ast.unparse(operand)})"
        case ast.Constant(value=bool(value)):
            yield node, repr(not value)
        case ast.Constant(value=int(value)):
            yield node, repr(value + 1)
        case ast.Constant(value=float(value)):
            yield node, _other(value)
        case ast.Call(func=ast.Name(id=name) as function) if name in _NAMES:
            yield function, _NAMES[name]
        case ast.Attribute(attr=name) if name in _NAMES:
            yield changed(attr=_NAMES[name])
        case ast.If(test=test) | ast.IfExp(test=test):
            yield test, "False"
