"""Checking a call against its operator's signature."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.schemas import (
    Parameter,
    Signature,
    find_signature,
    latest_version,
    signatures,
    usable_versions,
)
from modeleditor._graph.specs import Spec, dtype_name, type_string
from modeleditor._graph.spelling import KNOWN_DOMAINS, known_operators, misspelt_operator
from modeleditor._inference.call import Call

_MAX_CHOICES = 5000  # close matching is slow, and an error should be quick
# Runtimes differ on whether another number is true, and so on the shape.
_SHAPE_FLAGS = frozenset({"keepdims"})
_TYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype", "output_datatype"})
_TYPE_NUMBERS = frozenset(int(dtype) for dtype in ir.DataType if dtype)
_READABLE = {type_string(dtype): dtype_name(dtype) for dtype in ir.DataType if dtype}


def suggestion(name: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in itertools.islice(choices, _MAX_CHOICES)}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]!r}?" if close else ""


def missing_operator(op_type: str, domain: str, version: int) -> str:
    title = f"{domain} opset" if domain else "opset"
    if latest_version(domain) and (versions := usable_versions(op_type, domain)):
        later = [v for v in versions if v > version]
        advice = f"it needs {title} {later[0]}" if later else f"it was withdrawn after {title} {versions[-1]}"
        return f"{op_type} is not in this model's {title} {version}: {advice}"
    if meant := misspelt_operator(op_type, domain):
        hint = f"; did you mean {meant!r}?"
    elif (home := next((d for d in KNOWN_DOMAINS if op_type in known_operators(d)), None)) is not None:
        hint = f"; the domain {home or 'ai.onnx'!r} has one"
    else:
        hint = suggestion(op_type, known_operators(domain))
    return f"There is no operator {op_type!r} in {domain or 'ai.onnx'}{hint}"


def operator_fault(op_type: str, domain: str, version: int) -> str | None:
    """Why a model cannot hold this operator. Outside ONNX's own domains, only a plain misspelling says so."""
    signature = find_signature(op_type, domain, version)
    if signature is not None and not signature.deprecated:
        return None
    if not (latest_version(domain) or misspelt_operator(op_type, domain)):
        return None
    later = [v for v in usable_versions(op_type, domain) if v > version]
    return missing_operator(op_type, domain, version) + (_conversion(later[0], domain) if later else "")


def _conversion(version: int, domain: str) -> str:
    return f"; see convert_opset({version}{f', {domain!r}' if domain else ''})"


def other_opset(signature: Signature, allows: Callable[[Signature], bool]) -> str:
    """The end of a message, which names the next opset whose form of the operator `allows` the call."""
    schema = signature.schema
    forms = signatures(schema.name, schema.domain)
    title = f"{schema.domain} opset" if schema.domain else "opset"
    fitting = [version for version, form in forms.items() if not form.deprecated and allows(form)]
    if later := [version for version in fitting if version > schema.since_version]:
        return f"; that needs {title} {later[0]}{_conversion(later[0], schema.domain)}"
    if ended := [version for version in forms if fitting and version > fitting[-1]]:
        return f"; that ended with {title} {ended[0] - 1}"
    return ""


def keyword_hint(signature: Signature, name: str, choices: Iterable[str]) -> str:
    """What to try in the place of an attribute or an input that the operator lacks."""

    def has_it(form: Signature) -> bool:
        return name in form.attribute_types or form.keyword_input(name) is not None

    if name in signature.attribute_types:
        return "; in this opset it is an attribute"
    if signature.keyword_input(name) is not None:
        return "; in this opset it is an input"
    elsewhere, close = other_opset(signature, has_it), suggestion(name, choices)
    return elsewhere if "needs" in elsewhere else elsewhere + close


def _count(low: int, high: int, noun: str) -> str:
    amount = f"{low}" if low == high else f"at least {low}" if high > 2**30 else f"{low} to {high}"
    return f"{amount} {noun}{'' if amount in ('1', 'at least 1') else 's'}"


class SignatureError(ModelError):
    """A fault that no choice of shapes would mend."""


def validate(call: Call) -> None:
    signature = call.signature
    if not signature.min_inputs <= len(call.inputs) <= signature.max_inputs:
        names = ", ".join(parameter.name for parameter in signature.inputs)
        expected = _count(signature.min_inputs, signature.max_inputs, "input")
        hint = other_opset(signature, lambda form: form.min_inputs <= len(call.inputs) <= form.max_inputs)
        raise SignatureError(f"it takes {expected} ({names}), not {len(call.inputs)}{hint}")
    if not signature.min_outputs <= len(call.outputs) <= signature.max_outputs:
        expected = _count(signature.min_outputs, signature.max_outputs, "output")
        hint = other_opset(signature, lambda form: form.min_outputs <= len(call.outputs) <= form.max_outputs)
        raise SignatureError(f"it has {expected}, not {len(call.outputs)}{hint}")
    for parameter, present in zip(signature.outputs, call.outputs, strict=False):
        if not (present or parameter.optional or parameter.variadic):
            raise SignatureError(f"the output {parameter.name!r} is required")
    _validate_attributes(call)
    if call.op_type == "Split" and call.attribute("num_outputs", len(call.outputs)) != len(call.outputs):
        raise SignatureError(
            f"num_outputs is {call.attribute('num_outputs')}, but it has {len(call.outputs)}"
        )
    bound: dict[str, tuple[Parameter, str]] = {}
    for index, spec in enumerate(call.inputs):
        parameter = signature.input(index)
        if spec is None:
            if not parameter.optional and (parameter.homogeneous or not parameter.variadic):
                hint = _where_input(signature, index, lambda other: other.optional)
                raise SignatureError(f"the input {parameter.name!r} is required{hint}")
        elif spec.kind is not None:
            _validate_type(signature, index, spec, bound)


def validate_outputs(call: Call, outputs: Sequence[Spec]) -> tuple[Spec, ...]:
    """For the operators whose output types come from a tensor or a subgraph."""
    parameter = call.signature.outputs[0]
    for spec in outputs:
        if spec.kind is not None and type_string(spec.kind) not in parameter.types:
            hint = output_type_hint(call.signature, type_string(spec.kind))
            raise SignatureError(f"its output cannot be {spec} in this opset{hint}")
    return tuple(outputs)


def output_type_hint(signature: Signature, given: str) -> str:
    return other_opset(signature, lambda form: given in form.outputs[0].types)


def _where_input(signature: Signature, index: int, allows: Callable[[Parameter], bool]) -> str:
    return other_opset(signature, lambda form: index < form.max_inputs and allows(form.input(index)))


def _validate_attributes(call: Call) -> None:
    expected = call.signature.attribute_types
    for name, kind, value in call.attributes:
        if name in expected and kind != expected[name]:
            raise SignatureError(
                f"the attribute {name!r} is {ir.AttributeType(expected[name]).name}, not {kind.name}"
            )
        if name in _SHAPE_FLAGS and call.signature.is_onnx and value not in (0, 1):
            raise SignatureError(f"the attribute {name!r} must be 0 or 1, not {value}")
        # onnxruntime's operators gain attributes without a new version.
        if name not in expected and call.signature.is_onnx and not name.startswith("__"):
            raise SignatureError(
                f"it has no attribute {name!r}{keyword_hint(call.signature, name, expected)}"
            )
    if missing := call.signature.required_attributes - {name for name, _, _ in call.attributes}:
        raise SignatureError(f"the attribute {min(missing)!r} is required")
    _validate_chosen_type(call)


def _validate_chosen_type(call: Call) -> None:
    """An output type that an attribute chooses, and that only a later opset allows."""
    for name, kind, value in call.attributes:
        if name in _TYPE_ATTRIBUTES and kind == ir.AttributeType.INT and value in _TYPE_NUMBERS:
            given = type_string(ir.DataType(value))
            if given not in call.signature.outputs[0].types and (
                hint := output_type_hint(call.signature, given)
            ):
                raise SignatureError(f"its output cannot be {_READABLE[given]} in this opset{hint}")


def _validate_type(
    signature: Signature, index: int, spec: Spec, bound: dict[str, tuple[Parameter, str]]
) -> None:
    parameter = signature.input(index)
    given = type_string(spec.kind)
    readable = _READABLE.get(given, given)
    # The schemas spell a map's scalar values without "tensor(...)".
    if (
        given not in parameter.types
        and given.replace(",tensor(", ",").removesuffix(")") not in parameter.types
    ):
        allowed = sorted(_READABLE.get(name, name) for name in parameter.types)
        listed = ", ".join(allowed[:16]) + (", ..." if len(allowed) > 16 else "")
        hint = _where_input(signature, index, lambda other: given in other.types)
        raise SignatureError(f"the input {parameter.name!r} cannot be {readable}; it takes {listed}{hint}")
    if parameter.homogeneous:
        first, first_type = bound.setdefault(parameter.variable, (parameter, readable))
        if first_type != readable:
            names = repr(first.name) if first is parameter else f"{first.name!r} and {parameter.name!r}"
            position = signature.inputs.index(first)
            hint = other_opset(
                signature,
                lambda form: (
                    index < form.max_inputs
                    and given in form.input(index).types
                    and form.input(index).variable != form.input(position).variable
                ),
            )
            raise SignatureError(f"{names} must have one type, but have {first_type} and {readable}{hint}")
