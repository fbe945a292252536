"""Reads and writes claims files. Every name in one must mean something."""

from __future__ import annotations

import difflib
import json
import re
import textwrap
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from modeleditor.internal import latest_version, printable

from .._cases.case_files import reading
from .._errors import ConformanceError
from .claims import EVERY_OPERATOR, FEATURES, UNLIMITED, VARIATIONS, Claims, Limits
from .traits import TYPE_NAMES, signature_of

_TRAIT = re.compile(r"(?:no |fed )?(\w+)(?:=.+|<0|>1)?")
_NOTE_WIDTH = 150


def read_claims(path: Path, operators: Collection[str]) -> Claims:
    with reading(path):
        return parse_claims(path.read_text("utf-8-sig"), str(path), operators)


def parse_claims(text: str, source: str, operators: Collection[str]) -> Claims:
    try:
        document = tomllib.loads(text)
        if isinstance(version := document.get("version", 1), int) and version > 1:
            raise ConformanceError(f"it has format version {version}, and this modeleditor reads up to 1")
        require_known(document, Claims.__struct_fields__, "setting")
        if isinstance(listed := document.get("operators"), dict):
            document["operators"] = dict(_joined(listed, operators))
        claims = msgspec.convert(document, Claims)
        require_known(claims.features, FEATURES, "feature")
        require_known(claims.variations, VARIATIONS, "variation")
        _require_valid(claims.general, EVERY_OPERATOR)
        for operator, limits in claims.operators.items():
            if isinstance(limits, Limits):
                _require_valid(limits, operator)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, ConformanceError) as error:
        raise ConformanceError(f"{source}: {error}") from None
    return claims


def _joined(table: dict[str, Any], operators: Collection[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Without quotes, TOML takes `ai.onnx.ml.Scaler` for tables in tables."""
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, dict) and any(known.startswith(f"{name}.") for known in operators):
            yield from _joined(value, operators, f"{name}.")
            continue
        require_known([name], [*operators, EVERY_OPERATOR], "operator")
        require_known(value if isinstance(value, dict) else (), Limits.__struct_fields__, f"limit of {name}")
        try:
            yield name, msgspec.convert(value, bool | Limits)
        except msgspec.ValidationError as error:
            raise ConformanceError(f"{name}: {error}") from None


def require_known(names: Collection[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            similar = [other for other in known if other.lower() == name.lower()]
            similar = similar or difflib.get_close_matches(name, known)
            hint = f"Did you mean {' or '.join(similar)}?" if similar else ""
            hint = hint or (f"Choose from {', '.join(known)}." if len(known) < 40 else "")
            raise ConformanceError(f"{name!r} is no {kind}. {hint}".strip())


def _require_valid(limits: Limits, operator: str) -> None:
    require_known(limits.types or (), list(TYPE_NAMES.values()), "type")
    for name, span in (("opsets", limits.opsets), ("ranks", limits.ranks)):
        if span and span[0] > span[1]:
            raise ConformanceError(f"{name} = {list(span)} is not [lowest, highest]")
    domain, _, op_type = operator.rpartition(".")
    names = dict.fromkeys(FEATURES)
    for opset in range(1, (latest_version(domain) or 1) + 1):
        if signature := signature_of(op_type, domain, opset):
            names |= dict.fromkeys(
                [*signature.attributes, *(x.name for x in signature.inputs + signature.outputs)]
            )
    for trait in limits.without:
        kind, _, rest = trait.partition(" ")
        if kind == "type":
            require_known([rest], list(TYPE_NAMES.values()), "type")
        elif not (kind in ("opset", "rank") and rest.isdecimal()):
            match = _TRAIT.fullmatch(trait)
            require_known(
                [match[1] if match else trait], names, f"feature, attribute or operand of {operator}"
            )


def claims_text(claims: Claims, heading: str = "", notes: Mapping[str, str] | None = None) -> str:
    """`notes` become comments beside the settings and operators that they name."""

    def comment(text: str) -> str:
        return "# " + textwrap.shorten(printable(" ".join(text.split())), _NOTE_WIDTH, placeholder=" ...")

    def line(name: str, value: Any) -> str:
        key = name if name.isidentifier() else json.dumps(name)
        note = (notes or {}).get(name)
        return f"{key} = {_toml(value)}" + (f"  {comment(note)}" if note else "")

    lines = [comment(text) for text in heading.splitlines()]
    fields = {name: value for name, value in msgspec.structs.asdict(claims).items() if value is not None}
    lines += (line(name, value) for name, value in fields.items() if not isinstance(value, dict))
    for title, table in fields.items():
        if isinstance(table, dict):
            lines += ["", f"[{title}]", *(line(*item) for item in table.items())]
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    if not isinstance(value, Limits):
        return json.dumps(value, ensure_ascii=False)
    given = [item for item in msgspec.structs.asdict(value).items() if item[1] != getattr(UNLIMITED, item[0])]
    return "{ " + ", ".join(f"{name} = {_toml(item)}" for name, item in given) + " }" if given else "true"
