"""ONNX's text formats, which a file's extension chooses as it does in `onnx`."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message

from modeleditor._errors import ModelFileError
from modeleditor._files import wire

_FAULTS = (
    json_format.ParseError,
    text_format.ParseError,
    onnx.parser.ParseError,
    DecodeError,
    RecursionError,
)
_DESCRIPTIONS = {"doc_string", "metadata_props", "denotation"}
_PREAMBLE = rb"(\xef\xbb\xbf)?\s*(#[^\n]*\n\s*)*"
_STARTS = {
    "json": rb'\{\s*"(ir_?[vV]ersion|doc_?[sS]tring|domain|functions|graph)"',  # the keys may be sorted
    "onnxtxt": rb"<\s*ir_version",
    "textproto": rb"ir_version",
}
_MAY_NAME_FILES = re.compile(rb'external_?[dD]ata|ep_cache_context|\[ ?"location"')


def format_of(path: Path) -> str | None:
    name = onnx.serialization.registry.get_format_from_file_extension(path.suffix)
    return None if name == "protobuf" else name


def parse(data: bytes | memoryview, path: Path, name: str | None = None) -> onnx.ModelProto:
    name = name or format_of(path) or ""
    try:
        text = str(data, "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelFileError(f"{path} is not UTF-8 text (at byte {error.start}); save it as UTF-8") from None
    try:
        if name == "onnxtxt":  # the registry's reader only adds a warning
            return onnx.parser.parse_model(text)
        return onnx.serialization.registry.get(name).deserialize_proto(text, onnx.ModelProto())
    except (*_FAULTS, ValueError, IndexError, RuntimeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        cause = cause if len(cause) < 400 else f"{cause[:200]} ... {cause[-200:]}"
        raise ModelFileError(f"{path} is not a model in ONNX's {name} format: {cause}") from None


def render(proto: onnx.ModelProto, path: Path) -> bytes:
    """The text, if it reads back as the same model. ONNX's own syntax has no place for some of one."""
    name = format_of(path) or ""
    try:
        text = onnx.serialization.registry.get(name).serialize_proto(proto)
        lost = set(_differences(proto, parse(text, path)))
    except (ModelFileError, ValueError, RuntimeError) as error:
        raise ModelFileError(f"This model cannot be written as {name}; save it as .onnx. {error}") from None
    if essential := sorted(lost - _DESCRIPTIONS):
        raise ModelFileError(
            f"As {name}, {path} would lose or change {', '.join(essential)}; save it as .onnx"
        )
    if lost:
        warnings.warn(f"As {name}, {path} lacks some {', '.join(sorted(lost))}", stacklevel=2)
    return text


def _differences(written: Message, read: Message) -> Iterator[str]:
    if written == read:
        return
    fields = {field.name: field for field, _ in (*written.ListFields(), *read.ListFields())}
    if (
        isinstance(written, onnx.TensorProto)
        and isinstance(read, onnx.TensorProto)
        and not written.external_data
    ):
        fields = {name: field for name, field in fields.items() if not name.endswith("_data")}
        if not _same_elements(written, read):
            yield f"the elements of {written.name!r}"
    for name, field in fields.items():
        ours, theirs = getattr(written, name), getattr(read, name)
        if (
            field.message_type is None
            or name in _DESCRIPTIONS
            or (field.is_repeated and len(ours) != len(theirs))
        ):
            # NaN is equal to nothing, but reads alike.
            yield from () if ours == theirs or repr(ours) == repr(theirs) else (name,)
        elif field.is_repeated:
            for pair in zip(ours, theirs, strict=True):
                yield from _differences(*pair)
        elif written.HasField(name) != read.HasField(name) and name == "shape":
            yield name
        else:
            yield from _differences(ours, theirs)


def _same_elements(written: onnx.TensorProto, read: onnx.TensorProto) -> bool:
    if written.data_type == onnx.TensorProto.STRING:
        return written.string_data == read.string_data
    ours, theirs = map(onnx.numpy_helper.to_array, (written, read))
    return ours.shape == theirs.shape and bool(
        ((ours == theirs) | ((ours != ours) & (theirs != theirs))).all()
    )


def format_begun_by(start: bytes | memoryview) -> str | None:
    """The format in which a text that starts so is a model, whatever its file's name."""
    return next((name for name, pattern in _STARTS.items() if re.match(_PREAMBLE + pattern, start)), None)


def locations_in(data: memoryview, path: Path) -> set[str]:
    if not _MAY_NAME_FILES.search(data):
        return set()
    return wire.locations_in(memoryview(parse(data, path, format_begun_by(data)).SerializeToString()))
