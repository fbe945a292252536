"""The strings of a ModelProto. Protobuf hands over one that is not UTF-8 as bytes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

import onnx
from google.protobuf.message import Message

from modeleditor._errors import ModelFileError

_Message = TypeVar("_Message", bound=Message)


def name_in(text: str | bytes, role: str) -> str:
    """A name is matched with others, so a guess at its encoding could change the model."""
    if isinstance(text, bytes):
        raise ModelFileError(
            f"The {role} {text!r} is not UTF-8, as ONNX requires: it is damaged, or in another encoding"
        )
    return text


def prose(text: str | bytes) -> str:
    """Text that only describes must not keep a model from running, so its stray bytes become escapes."""
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


def prose_pairs(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {prose(entry.key): prose(entry.value) for entry in entries}


def name_pairs(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {name_in(entry.key, "key"): name_in(entry.value, "value name") for entry in entries}


def with_valid_text(message: _Message) -> _Message:
    """For small messages that a library goes on to read: every string is taken for a name."""
    for field, content in message.ListFields():
        for part in content if field.is_repeated else [content]:
            if isinstance(part, Message):
                with_valid_text(part)
            elif field.type == field.TYPE_STRING:
                name_in(part, field.name)
    return message
