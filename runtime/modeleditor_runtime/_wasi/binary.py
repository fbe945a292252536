"""As much of a component's binary format as it takes to put one inside another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

HEADER = b"\0asm\x0d\0\x01\0"
CUSTOM, CORE_MODULE, CORE_TYPE, COMPONENT, INSTANCE, ALIAS, TYPE, IMPORT, EXPORT = 0, 1, 3, 4, 5, 6, 7, 10, 11
TYPE_SORT, COMPONENT_SORT, INSTANCE_SORT = b"\x03", b"\x04", b"\x05"


class Unusual(Exception):
    """The component is laid out as no toolchain does it, or is none."""


class Item(NamedTuple):
    sort: bytes
    position: int
    """Among the component's items of that sort."""

    def __bytes__(self) -> bytes:
        return self.sort + number(self.position)


def number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def sized(content: bytes | memoryview) -> bytes:
    return number(len(content)) + content


def vector(entries: Sequence[bytes]) -> bytes:
    return number(len(entries)) + b"".join(entries)


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.data = data

    def take(self, count: int) -> memoryview:
        if count > len(self.data):
            raise Unusual("it is cut short")
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def byte(self) -> int:
        return self.take(1)[0]

    def number(self) -> int:
        value = 0
        for shift in range(0, 35, 7):
            value |= ((byte := self.byte()) & 127) << shift
            if byte < 128:
                return value
        raise Unusual("a number is too long")

    def name(self) -> bytes:
        return bytes(self.take(self.number()))

    def external_name(self) -> bytes:
        if self.byte() > 1:
            raise Unusual("a name has options")
        return self.name()

    def sort(self) -> bytes:
        first = self.byte()
        return bytes([first, self.byte()] if first == 0 else [first])

    def description(self) -> bytes:
        """The sort of what is described."""
        sort = self.sort()
        if sort in (b"\x02", COMPONENT_SORT) or sort[0] == 0:
            raise Unusual("it imports or exports a value, a module or a component")
        if sort != TYPE_SORT or self.byte() == 0:
            self.number()
        return sort


def sections(component: bytes) -> Iterator[tuple[int, memoryview]]:
    reader = _Reader(memoryview(component)[len(HEADER) :])
    while reader.data:
        yield reader.byte(), reader.take(reader.number())


def exports_of(component: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Names and sorts."""
    for reader in (_Reader(content) for kind, content in sections(component) if kind == EXPORT):
        for _ in range(reader.number()):
            name, sort, _ = reader.external_name(), reader.sort(), reader.number()
            if reader.byte():
                reader.description()
            yield name, sort


@dataclass
class Wrapper:
    """A component in the making."""

    parts: list[bytes] = field(default_factory=lambda: [HEADER])
    imports: dict[bytes, Item] = field(default_factory=dict)
    _counts: Counter[bytes] = field(default_factory=Counter)

    @classmethod
    def importing_as(cls, component: bytes) -> Wrapper:
        wrapper, listed = cls(), [section for section in sections(component) if section[0] > CORE_MODULE]
        while listed and listed[-1][0] != IMPORT:
            listed.pop()
        for kind, content in listed:
            if kind not in (CORE_TYPE, TYPE, ALIAS, IMPORT):
                raise Unusual("an import comes after a definition")
            wrapper._repeat(kind, content)
        return wrapper

    def _repeat(self, kind: int, content: memoryview) -> None:
        self._add(kind, content)
        reader = _Reader(content)
        count = reader.number()
        self._counts[TYPE_SORT] += count * (kind == TYPE)
        for _ in range(count * (kind == IMPORT)):
            name = reader.external_name()
            self.imports[name] = self._next(reader.description())
        for _ in range(count * (kind == ALIAS)):
            self._next(reader.sort())
            is_outer, _ = reader.byte() == 2, reader.number()
            reader.number() if is_outer else reader.name()

    def _add(self, kind: int, content: bytes | memoryview) -> None:
        self.parts.append(bytes([kind]) + sized(content))

    def _next(self, sort: bytes) -> Item:
        self._counts[sort] += 1
        return Item(sort, self._counts[sort] - 1)

    def import_instance(self, name: bytes, type_section: memoryview) -> Item:
        """The section holds the instance's type alone."""
        self._add(TYPE, type_section)
        self._add(
            IMPORT, vector([b"\0" + sized(name) + INSTANCE_SORT + number(self._next(TYPE_SORT).position)])
        )
        return self._next(INSTANCE_SORT)

    def instantiate(self, component: bytes, arguments: dict[bytes, Item]) -> Item:
        self._add(COMPONENT, component)
        given = vector([sized(name) + bytes(item) for name, item in arguments.items()])
        self._add(INSTANCE, vector([b"\0" + number(self._next(COMPONENT_SORT).position) + given]))
        return self._next(INSTANCE_SORT)

    def export_from(self, instance: Item, name: bytes, sort: bytes) -> None:
        self._add(ALIAS, vector([sort + b"\0" + number(instance.position) + sized(name)]))
        self._add(EXPORT, vector([b"\0" + sized(name) + bytes(self._next(sort)) + b"\0"]))
        self._next(sort)

    def __bytes__(self) -> bytes:
        return b"".join(self.parts)
