"""Operator schemas: ONNX's own, and ours for onnxruntime's extensions."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from typing import Any

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from modeleditor._errors import ModelError
from modeleditor._graph.contrib import contrib_schemas
from modeleditor._graph.storage import SparseTensor

DEFAULT_OPSET = 23
_IR_VERSIONS_OF_TYPES = {
    "BFLOAT16": 4,
    **dict.fromkeys(("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"), 9),
    "UINT4": 10,
    "INT4": 10,
    "FLOAT4E2M1": 11,
    "FLOAT8E8M0": 12,
    "UINT2": 13,
    "INT2": 13,
    "FLOAT6E2M3": 14,
    "FLOAT6E3M2": 14,
}
# Version 5 of ai.onnx.ml withdraws the tree ensembles that most exporters write.
_DEFAULT_VERSIONS = {"ai.onnx.ml": 3}

Option = OpSchema.FormalParameterOption


@functools.lru_cache(maxsize=8192)
def find_schema(op_type: str, domain: str, opset: int) -> OpSchema | None:
    domain = "" if domain == "ai.onnx" else domain
    if 0 < opset < 2**31 and onnx.defs.has(op_type, opset, domain):
        return onnx.defs.get_schema(op_type, opset, domain)
    return contrib_schemas().get((domain, op_type))


@functools.cache
def operator_names(domain: str) -> list[str]:
    schemas = [*onnx.defs.get_all_schemas(), *contrib_schemas().values()]
    return sorted({schema.name for schema in schemas if schema.domain == domain})


def latest_version(domain: str) -> int | None:
    """The newest version of a domain that ONNX defines in full, or None for any other domain."""
    versions = onnx.defs.C.schema_version_map().get(domain)
    return versions[1] if versions else None


def usable_versions(op_type: str, domain: str) -> list[int]:
    versions = range(1, (latest_version(domain) or 1) + 1)
    return [v for v in versions if (schema := find_schema(op_type, domain, v)) and not schema.deprecated]


def default_version(op_type: str, domain: str) -> int:
    """The version at which a domain is imported when `op_type` is its first operator in a model."""
    preferred = _DEFAULT_VERSIONS.get(domain, 1) if domain else DEFAULT_OPSET
    return min(usable_versions(op_type, domain) or [preferred], key=lambda v: abs(v - preferred))


def ir_version_for_value(value: ir.Value) -> int:
    container = 8 if isinstance(value.type, ir.OptionalType | ir.SparseTensorType) else 0
    return max(container, _IR_VERSIONS_OF_TYPES.get(value.dtype.name if value.dtype else "", 0))


def ir_version_for_tensor(tensor: ir.TensorProtocol) -> int:
    return max(6 if isinstance(tensor, SparseTensor) else 0, _IR_VERSIONS_OF_TYPES.get(tensor.dtype.name, 0))


def ir_version_for(opset: int, domain: str = "") -> int:
    """The oldest IR version with this opset: runtimes refuse versions newer than they know."""
    column = {"": 2, "ai.onnx.ml": 3}.get(domain)
    rows: list[Any] = onnx.helper.VERSION_TABLE
    return min((row[1] for row in rows if column is None or row[column] >= opset), default=onnx.IR_VERSION)


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    variable: str  # "T", or the type itself where there is only one
    types: frozenset[str]
    optional: bool
    variadic: bool
    homogeneous: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Signature:
    """A schema's facts as plain Python objects, since each access to a schema copies them out of C++."""

    schema: OpSchema
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attribute_types: dict[str, int]
    required_attributes: frozenset[str]
    min_inputs: int
    max_inputs: int
    min_outputs: int
    max_outputs: int
    deprecated: bool
    is_onnx: bool

    def input(self, index: int) -> Parameter:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def keyword_input(self, name: str) -> int | None:
        """The position of the input that a keyword stands for, unless it is an attribute."""
        names = [parameter.name for parameter in self.inputs if not parameter.variadic]
        return names.index(name) if name in names and name not in self.attribute_types else None


@functools.lru_cache(maxsize=8192)
def find_signature(op_type: str, domain: str, opset: int) -> Signature | None:
    schema = find_schema(op_type, domain, opset)
    if schema is None:
        return None
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}

    def parameter(formal: OpSchema.FormalParameter) -> Parameter:
        return Parameter(
            formal.name,
            formal.type_str,
            frozenset(text.replace(" ", "") for text in allowed.get(formal.type_str, [formal.type_str])),
            formal.option == Option.Optional,
            formal.option == Option.Variadic,
            formal.is_homogeneous,
        )

    attributes = schema.attributes
    return Signature(
        schema,
        tuple(map(parameter, schema.inputs)),
        tuple(map(parameter, schema.outputs)),
        {name: attribute.type.value for name, attribute in attributes.items()},  # type: ignore[attr-defined]
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        schema.min_input,
        schema.max_input,
        schema.min_output,
        schema.max_output,
        schema.deprecated,
        onnx.defs.has(op_type, opset, domain),
    )


@functools.lru_cache(maxsize=1024)
def signatures(op_type: str, domain: str) -> dict[int, Signature]:
    """Each form of an operator, by the first opset that has it."""
    found = (find_signature(op_type, domain, v) for v in range(1, (latest_version(domain) or 1) + 1))
    return {signature.schema.since_version: signature for signature in found if signature is not None}


def require_version(domain: str, version: int) -> int:
    newest = latest_version(domain) or 2**31 - 1
    if not isinstance(version, numbers.Integral) or not 1 <= version <= newest:
        raise ModelError(f"The opset of {domain or 'ai.onnx'} must be from 1 to {newest}, not {version!r}")
    return int(version)
