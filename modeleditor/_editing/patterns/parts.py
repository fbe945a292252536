"""The parts of a pattern. Each yields every way in which it fits a value, so that a search can go back."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from modeleditor._building.handles import Node, Value
from modeleditor._editing.patterns.search import Fit, Search, Site, Tolerance, equal, shown
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import node_label
from modeleditor._graph.schemas import Signature, find_signature, signatures
from modeleditor._inference.bodies import default_attributes
from modeleditor._inference.constants import constant_of

_COMMUTATIVE = frozenset(
    {"Add", "Mul", "And", "Or", "Xor", "Equal", "Sum", "Max", "Min", "Mean"}
    | {"BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)


class Part(Protocol):
    def fits(self, site: Site, fit: Fit, search: Search) -> Iterator[Fit]: ...


class Anything:
    def fits(self, site: Site, fit: Fit, search: Search) -> Iterator[Fit]:
        yield fit


@dataclasses.dataclass(frozen=True)
class Exactly:
    """One value, or None for an omitted input."""

    value: ir.Value | None

    def fits(self, site: Site, fit: Fit, search: Search) -> Iterator[Fit]:
        if site.value is self.value:
            yield fit.advanced()
        else:
            search.miss(fit, lambda: f"{site} is not {repr(self.value.name) if self.value else 'omitted'}")


@dataclasses.dataclass(frozen=True, eq=False)
class Numbers:
    """A constant. A lone number fits one element of any rank."""

    wanted: np.ndarray

    def fits(self, site: Site, fit: Fit, search: Search) -> Iterator[Fit]:
        tensor = None if site.value is None else constant_of(site.value)
        if tensor is None:
            search.miss(fit, lambda: f"{site} is not a constant, so not {shown(self.wanted)}")
        elif tensor.size != self.wanted.size or (self.wanted.ndim and len(tensor.shape) != self.wanted.ndim):
            search.miss(fit, lambda: f"{site} has the shape {tensor.shape}, so is not {shown(self.wanted)}")
        elif equal(
            tensor.numpy() if self.wanted.ndim else tensor.numpy().reshape(()), self.wanted, site.tolerance
        ):
            yield fit.advanced()
        else:
            search.miss(
                fit, lambda: f"{site} is {shown(tensor.numpy())}, not {shown(self.wanted)}", narrowly=True
            )


@dataclasses.dataclass(frozen=True)
class Capture:
    """In a `Pattern`, captures an input or an attribute as `name`, if `where` accepts it.

    With `constant=True`, an input must be a Constant, or an initializer that cannot be fed.
    """

    name: str | None = None
    _: dataclasses.KW_ONLY
    where: Callable[[Any], Any] | None = None
    constant: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None) or not (self.where is None or callable(self.where)):
            raise ModelError(f"A Capture takes a name, and a function as where=; got {self!r}")


def _bind(name: str | None, content: Any, subject: object, fit: Fit, search: Search) -> Iterator[Fit]:
    if name is None:
        yield fit.advanced()
    elif name not in fit.captures:
        yield fit._replace(captures={**fit.captures, name: content}, steps=fit.steps + 1)
    elif isinstance(content, Node) != isinstance(fit.captures[name], Node):
        raise ModelError(f"The pattern gives the name {name!r} to a node, and to something else too")
    elif _same(fit.captures[name], content):
        yield fit.advanced()
    else:
        earlier = fit.captures[name]
        search.miss(fit, lambda: f"{subject} differs from {name!r}, which has captured {shown(earlier)}")


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Value | Node) or isinstance(second, Value | Node):
        return type(first) is type(second) and first == second
    return np.array_equal(first, second)


def _capture(capture: Capture, content: Any, subject: object, fit: Fit, search: Search) -> Iterator[Fit]:
    if capture.where is None or (content is not None and capture.where(content)):
        yield from _bind(capture.name, content, subject, fit, search)
    else:
        condition = _condition_name(capture.where)
        search.miss(fit, lambda: f"{subject} is {shown(content)}, which fails {condition}", narrowly=True)


def _condition_name(condition: Any) -> str:
    name = getattr(condition, "__name__", "")
    if name.isidentifier():
        return f"the condition {name}"
    code = getattr(condition, "__code__", None)
    return f"the condition on line {code.co_firstlineno}" if code else "its condition"


@dataclasses.dataclass(frozen=True)
class Captured:
    capture: Capture

    def fits(self, site: Site, fit: Fit, search: Search) -> Iterator[Fit]:
        if site.value is None:
            search.miss(fit, lambda: f"{site} is omitted")
        elif self.capture.constant and constant_of(site.value) is None:
            search.miss(fit, lambda: f"{site} is not a constant")
        else:
            yield from _capture(self.capture, Value(search.builder, site.value), site, fit, search)


@dataclasses.dataclass(frozen=True)
class Choice:
    options: tuple[Part, ...]

    def fits(self, site: Site, fit: Fit, search: Search) -> Iterator[Fit]:
        for option in self.options:
            yield from option.fits(site, fit, search)


class Optional(Choice):
    """A node, or else its first input."""


@dataclasses.dataclass(frozen=True)
class Qualified:
    """A part with what `Pattern`'s methods add to it."""

    part: Part
    name: str | None = None
    condition: Callable[[Any], Any] | None = None
    unshared: bool = False
    tolerance: Tolerance | None = None

    def fits(self, site: Site, fit: Fit, search: Search) -> Iterator[Fit]:
        inner_site = site._replace(tolerance=self.tolerance or site.tolerance)
        for found in self.part.fits(inner_site, fit, search):
            own = found.nodes[len(fit.nodes) :]
            if self.unshared:
                found = found._replace(unshared=found.unshared + own)
            if not own:  # an optional node that is absent
                yield found
            elif self.condition is not None and not self.condition(
                search.as_match(found._replace(nodes=own))
            ):
                search.miss(found, functools.partial(self._failure, own[0]), narrowly=True)
            elif self.name is not None:
                node = Node(search.builder, own[0])
                yield from _bind(self.name, node, node_label(own[0]), found, search)
            else:
                yield found

    def _failure(self, node: ir.Node) -> str:
        return f"{node_label(node)} fails {_condition_name(self.condition)}"


@dataclasses.dataclass(frozen=True)
class Keyword:
    """An operator may have it as an attribute in one opset and as an input in another."""

    as_attribute: Any
    as_input: Part | None


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    domain: str
    op_types: tuple[str, ...]
    inputs: tuple[Part, ...]
    keywords: Mapping[str, Keyword]
    output: int | None = None  # None for the first that is not omitted

    def fits(self, site: Site, fit: Fit, search: Search) -> Iterator[Fit]:
        node = None if site.value is None else site.value.producer()
        if node is None or node.op_type not in self.op_types or node.domain != self.domain:
            search.miss(fit, lambda: self._other_origin(site))
            return
        wanted = self.output
        if wanted is None:
            wanted = next(index for index, value in enumerate(node.outputs) if value.name)
        if wanted >= len(node.outputs) or node.outputs[wanted] is not site.value:
            search.miss(fit, lambda: f"{site} is not output {wanted} of {node_label(node)}", narrowly=True)
            return
        fit = fit._replace(nodes=(*fit.nodes, node), steps=fit.steps + 1)
        keywords = [functools.partial(self._keyword, name, node, site.tolerance) for name in self.keywords]
        orders: list[Sequence[int]] = [range(len(self.inputs))]
        if node.op_type in _COMMUTATIVE and not node.domain and len(node.inputs) == 2 and self.inputs:
            orders.append([1, 0, *range(2, len(self.inputs))])
        for order in orders:
            inputs = [
                functools.partial(part.fits, _input_site(node, index, site.tolerance))
                for part, index in zip(self.inputs, order, strict=False)
            ]
            yield from _all_of([*inputs, *keywords], fit, search)

    def _other_origin(self, site: Site) -> str:
        wanted = " or ".join(f"{self.domain}.{name}" if self.domain else name for name in self.op_types)
        node = None if site.value is None else site.value.producer()
        if node is None:
            kind = "omitted" if site.value is None else "an input or an initializer"
            return f"{site} is {kind}, not the result of {wanted}"
        if site.reader is None:
            return f"{node_label(node)} is not {wanted}"
        return f"{site} comes from {node_label(node)}, not from {wanted}"

    def _keyword(
        self, name: str, node: ir.Node, tolerance: Tolerance | None, fit: Fit, search: Search
    ) -> Iterator[Fit]:
        version = search.builder.state.model.opset_imports.get(node.domain, 1)
        signature = find_signature(node.op_type, node.domain, version)
        keyword, subject = self.keywords[name], f"{name!r} of {node_label(node)}"
        wanted = keyword.as_attribute
        if signature is not None and (index := signature.keyword_input(name)) is not None:
            site = _input_site(node, index, tolerance)
            was_attribute = any(
                name in s.attribute_types for s in signatures(node.op_type, node.domain).values()
            )
            if not (was_attribute and isinstance(wanted, Capture)):
                yield from keyword.as_input.fits(site, fit, search) if keyword.as_input else ()
            elif site.value is None:
                yield from _capture(wanted, None, subject, fit, search)
            elif (tensor := constant_of(site.value)) is None:
                search.miss(fit, lambda: f"{subject} is not a constant")
            else:
                content = tensor.numpy().tolist()
                content = tuple(content) if isinstance(content, list) else content
                yield from _capture(wanted, content, subject, fit, search)
            return
        attribute = node.attributes.get(name) or (signature and _defaults(signature).get(name))
        actual = Node(search.builder, node)._show(attribute.value) if attribute else None
        if isinstance(wanted, Capture):
            yield from _capture(wanted, actual, subject, fit, search)
            return
        if isinstance(actual, np.ndarray) and actual.size == 1 and isinstance(wanted, int | float):
            actual = actual.reshape(())
        is_choice = is_attribute_choice(wanted, of_lists=isinstance(actual, tuple | np.ndarray))
        if wanted is ... or any(
            equal(actual, item, tolerance) for item in (wanted if is_choice else [wanted])
        ):
            yield fit.advanced()
        else:
            state = "unset" if actual is None else shown(actual)
            search.miss(fit, lambda: f"{subject} is {state}, not {shown(wanted)}", narrowly=True)


def is_attribute_choice(wanted: Any, *, of_lists: bool) -> bool:
    """A tuple holds alternatives, unless it could be the attribute's own list."""
    return isinstance(wanted, tuple) and (not of_lists or any(isinstance(i, list | tuple) for i in wanted))


@functools.cache
def _defaults(signature: Signature) -> dict[str, ir.Attr]:
    return default_attributes(signature.schema)


def _input_site(node: ir.Node, index: int, tolerance: Tolerance | None) -> Site:
    return Site(node.inputs[index] if index < len(node.inputs) else None, node, index, tolerance)


def _all_of(
    steps: Sequence[Callable[[Fit, Search], Iterator[Fit]]], fit: Fit, search: Search
) -> Iterator[Fit]:
    if not steps:
        yield fit
        return
    for extended in steps[0](fit, search):
        yield from _all_of(steps[1:], extended, search)


def outermost(part: Part) -> Iterator[Part]:
    """The parts that can meet the value which `part` meets, itself among them."""
    yield part
    if isinstance(part, Qualified):
        yield from outermost(part.part)
    elif isinstance(part, Choice):
        for option in part.options:
            yield from outermost(option)
