"""Checking a call against its operator's signature."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.schemas import Parameter, latest_version, operator_names, usable_versions
from modeleditor._graph.specs import Spec, dtype_name, type_string
from modeleditor._inference.call import Call

_MAX_CHOICES = 5000  # close matching is slow, and an error should be quick
# Runtimes differ on whether another number is true, and so on the shape.
_SHAPE_FLAGS = frozenset({"keepdims"})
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
    return f"There is no operator {op_type!r} in {domain or 'ai.onnx'}" + suggestion(
        op_type, operator_names(domain)
    )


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
        raise SignatureError(f"it takes {expected} ({names}), not {len(call.inputs)}")
    if not signature.min_outputs <= len(call.outputs) <= signature.max_outputs:
        expected = _count(signature.min_outputs, signature.max_outputs, "output")
        raise SignatureError(f"it has {expected}, not {len(call.outputs)}")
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
                raise SignatureError(f"the input {parameter.name!r} is required")
        elif spec.kind is not None:
            _validate_type(parameter, spec, bound)


def validate_outputs(call: Call, outputs: Sequence[Spec]) -> tuple[Spec, ...]:
    """For the operators whose output types come from a tensor or a subgraph."""
    parameter = call.signature.outputs[0]
    for spec in outputs:
        if spec.kind is not None and type_string(spec.kind) not in parameter.types:
            raise SignatureError(f"its output cannot be {spec} in this opset")
    return tuple(outputs)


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
            raise SignatureError(f"it has no attribute {name!r}{suggestion(name, expected)}")
    if missing := call.signature.required_attributes - {name for name, _, _ in call.attributes}:
        raise SignatureError(f"the attribute {min(missing)!r} is required")


def _validate_type(parameter: Parameter, spec: Spec, bound: dict[str, tuple[Parameter, str]]) -> None:
    given = type_string(spec.kind)
    readable = _READABLE.get(given, given)
    # The schemas spell a map's scalar values without "tensor(...)".
    if (
        given not in parameter.types
        and given.replace(",tensor(", ",").removesuffix(")") not in parameter.types
    ):
        allowed = sorted(_READABLE.get(name, name) for name in parameter.types)
        listed = ", ".join(allowed[:16]) + (", ..." if len(allowed) > 16 else "")
        raise SignatureError(f"the input {parameter.name!r} cannot be {readable}; it takes {listed}")
    if parameter.homogeneous:
        first, first_type = bound.setdefault(parameter.variable, (parameter, readable))
        if first_type != readable:
            names = repr(first.name) if first is parameter else f"{first.name!r} and {parameter.name!r}"
            raise SignatureError(f"{names} must have one type, but have {first_type} and {readable}")
