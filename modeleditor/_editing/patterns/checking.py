"""Refusing a pattern that can match nothing: when it is written, or else when it meets a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.literals import make_attribute
from modeleditor._editing.patterns import parts
from modeleditor._errors import ModelError
from modeleditor._graph.schemas import Signature, find_signature, latest_version, signatures
from modeleditor._graph.spelling import KNOWN_DOMAINS, misspelt_operator, plain_misspelling
from modeleditor._inference.validation import missing_operator, operator_fault, other_opset, suggestion

_Type = ir.AttributeType
_LISTS = (_Type.INTS, _Type.FLOATS, _Type.STRINGS)
_SCALARS = (_Type.INT, _Type.FLOAT, _Type.STRING)


def checked(operator: parts.Operator) -> parts.Operator:
    """Hold a pattern against every version of its operators, and give element types as their numbers."""
    for op_type in operator.op_types:
        if misspelt_operator(op_type, operator.domain):
            raise ModelError(missing_operator(op_type, operator.domain, 1))
    versions = [signatures(op_type, operator.domain).values() for op_type in operator.op_types]
    if not all(versions):
        return operator
    known = [signature for each in versions for signature in each]
    if fault := _fault(operator, known):
        raise ModelError(f"In the pattern, {' or '.join(operator.op_types)} {fault}")
    keywords = {name: _typed(name, keyword, known) for name, keyword in operator.keywords.items()}
    return dataclasses.replace(operator, keywords=keywords)


def _keywords(signature: Signature) -> list[str]:
    return [*signature.attribute_types, *(p.name for p in signature.inputs if not p.variadic)]


def _fault(operator: parts.Operator, known: list[Signature]) -> str | None:
    """What none of these signatures allows."""
    count = len(operator.inputs)
    while count and operator.inputs[count - 1] == parts.Exactly(None):
        count -= 1
    widest = max(reversed(known), key=lambda signature: signature.max_inputs)
    if count > widest.max_inputs:
        names = ", ".join(parameter.name for parameter in widest.inputs)
        return (
            f"takes at most {widest.max_inputs} input{'s' * (widest.max_inputs != 1)} ({names}), not {count}"
        )
    if (operator.output or 0) >= max(signature.max_outputs for signature in known):
        return f"has no output {operator.output}"
    choices = [name for signature in known for name in _keywords(signature)]
    for name in operator.keywords:
        # onnxruntime's operators gain attributes without a new version.
        if name not in choices and (all(s.is_onnx for s in known) or plain_misspelling(name, choices)):
            hint = suggestion(name, choices) or f"; it has {', '.join(dict.fromkeys(choices))}"
            return f"has no attribute or input {name!r}{hint}"
    return None


def _typed(name: str, keyword: parts.Keyword, known: list[Signature]) -> parts.Keyword:
    content = keyword.as_attribute
    if content is None or content is ... or isinstance(content, parts.Capture):
        return keyword
    is_input = any(signature.keyword_input(name) is not None for signature in known)
    if is_input and keyword.as_input is not None and not isinstance(keyword.as_input, parts.Numbers):
        return keyword
    kinds = dict.fromkeys(
        _Type(s.attribute_types[name]) for s in reversed(known) if name in s.attribute_types
    )
    refusal = f"the input {name!r} cannot be {content!r}" if is_input and not keyword.as_input else None
    for kind in kinds:
        try:
            return dataclasses.replace(keyword, as_attribute=_as_attribute(name, content, kind))
        except ModelError as error:
            refusal = refusal or str(error)
    is_array = isinstance(keyword.as_input, parts.Numbers) and keyword.as_input.wanted.ndim > 0
    if refusal and not (is_input and is_array):
        hint = f"; Capture({content!r}) captures it" if isinstance(content, str) else ""
        raise ModelError(f"In the pattern of {known[-1].schema.name}, {refusal}{hint}")
    return keyword


def _as_attribute(name: str, content: Any, kind: ir.AttributeType) -> Any:
    if kind not in (*_SCALARS, *_LISTS):
        return content
    if parts.is_attribute_choice(content, of_lists=kind in _LISTS):
        return tuple(_as_attribute(name, item, kind) for item in content)
    if kind is _Type.INT and isinstance(content, float) and content.is_integer():
        return int(content)
    converted = make_attribute(name, content, kind).value
    return converted if kind is _Type.INT else content  # floats keep their digits


def require_possible(part: parts.Part, builder: Builder) -> None:
    if fault := _fault_in_model(part, builder):
        raise ModelError(fault)


def _unless_any_passes(faults: Iterable[str | None]) -> str | None:
    """Alternatives may be there for other opsets, so one that suits this model is enough."""
    found = list(faults)
    return found[0] if all(found) else None


def _fault_in_model(part: parts.Part, builder: Builder) -> str | None:
    if isinstance(part, parts.Qualified):
        return _fault_in_model(part.part, builder)
    if isinstance(part, parts.Choice):
        return _unless_any_passes(_fault_in_model(option, builder) for option in part.options)
    if isinstance(part, parts.Exactly) and part.value is not None:
        if not builder.state.is_live(part.value):
            return f"The pattern holds {Value(builder, part.value)!r}, which is not in this model"
    elif isinstance(part, parts.Operator):
        inputs = [*part.inputs, *(k.as_input for k in part.keywords.values() if k.as_input is not None)]
        faults = [_unless_any_passes(_operator_fault(part, name, builder) for name in part.op_types)]
        faults += [_fault_in_model(inner, builder) for inner in inputs]
        return next(filter(None, faults), None)
    return None


def _operator_fault(operator: parts.Operator, op_type: str, builder: Builder) -> str | None:
    state, domain = builder.state, operator.domain
    version = state.model.opset_imports.get(domain)
    signature = None if version is None else find_signature(op_type, domain, version)
    if signature is None or signature.deprecated:
        # Files hold plugins and withdrawn operators even in ONNX's own domains.
        if (domain, op_type) in state.operators or (domain, op_type, "") in state.model.functions:
            return None
        if not signatures(op_type, domain) and latest_version(domain):
            raise ModelError(missing_operator(op_type, domain, version or 1))  # no opset would mend it
        if version is not None:
            return operator_fault(op_type, domain, version)
        meant = plain_misspelling(domain, [*KNOWN_DOMAINS, *state.model.opset_imports])
        return meant and f"The model does not import the domain {domain!r}; did you mean {meant!r}?"
    subject = f"In the pattern, {op_type} of opset {version}"
    if fault := _fault(operator, [signature]):
        newer = signatures(op_type, domain).values()
        moved = [p.name for s in newer for p in s.inputs[signature.max_inputs : len(operator.inputs)]]
        if name := next((name for name in moved if name in signature.attribute_types), None):
            return f"{subject} {fault}; give {name}= as a keyword, which suits every opset"
        elsewhere = other_opset(signature, lambda other: not _fault(operator, [other]))
        return f"{subject} {fault.split(';')[0] if elsewhere else fault}{elsewhere}"
    for name, keyword in operator.keywords.items():
        kind = signature.attribute_types.get(name)
        if kind in (*_SCALARS, *_LISTS) and _needs_a_value(keyword, kind):
            return f"{subject} has {name!r} as an attribute; give its content, or a Capture"
    return None


def _needs_a_value(keyword: parts.Keyword, kind: int | None) -> bool:
    if isinstance(keyword.as_attribute, str):
        return kind != _Type.STRING
    return isinstance(keyword.as_attribute, Value) or isinstance(
        keyword.as_input, parts.Operator | parts.Qualified | parts.Optional
    )
