"""A value's type and shape as one hashable tuple, and its conversions to the IR and to protobuf."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.proto_text import name_in, prose

Dim = int | str | None
Dims = tuple[Dim, ...]
# An element type (for a tensor), None (unknown), or one of ("seq", kind), ("optional", kind),
# ("sparse_tensor", element type), ("map", key type, Spec), ("opaque", domain, name).
Kind = Any


class Spec(NamedTuple):
    """As in the IR, the dimensions of a sequence or optional are those of the tensors inside it."""

    kind: Kind = None
    dims: Dims | None = None

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.kind, ir.DataType)

    def __str__(self) -> str:
        match self.kind:
            case None:
                return "unknown"
            case ("seq" | "optional" | "sparse_tensor" as container, inner):
                return f"{container}({Spec(inner, self.dims)})"
            case ("map", key, value):
                return f"map({Spec(key, ())}, {value})".replace("[],", ",", 1)
            case ("opaque", domain, name):
                return f"opaque({domain}, {name})"
        dims = "..." if self.dims is None else ", ".join("?" if d is None else str(d) for d in self.dims)
        return f"{dtype_name(self.kind)}[{dims}]"


UNKNOWN = Spec()


@dataclasses.dataclass
class IrMapType:
    """The map type that onnx_ir lacks."""

    key_type: ir.DataType
    value: Spec
    denotation: str | None = dataclasses.field(default=None, compare=False)
    dtype: Any = dataclasses.field(default=None, repr=False)
    elem_type: Any = dataclasses.field(default=None, repr=False)

    def __hash__(self) -> int:
        return hash((self.key_type, self.value))


def dtype_name(dtype: ir.DataType) -> str:
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name


def as_data_type(dtype: Any) -> ir.DataType:
    """Read an element type spelled as a NumPy type, a name, or ONNX's number for it."""
    try:
        if isinstance(dtype, int | np.integer):
            found = ir.DataType(int(dtype))
        elif isinstance(dtype, str) and dtype.upper() in ir.DataType.__members__:
            found = ir.DataType[dtype.upper()]
        elif dtype is None:
            found = ir.DataType.UNDEFINED
        elif np.dtype(dtype).kind in "OUST":
            found = ir.DataType.STRING
        else:
            found = ir.DataType.from_numpy(np.dtype(dtype))
    except (TypeError, ValueError):
        found = ir.DataType.UNDEFINED
    if found == ir.DataType.UNDEFINED:
        raise ModelError(f"{dtype!r} is not an ONNX element type")
    return found


def kind_of(type_: Any) -> Kind:
    if type(type_) is ir.TensorType:
        return type_.dtype or None
    match type_:
        case ir.SequenceType():
            return ("seq", kind_of(type_.elem_type))
        case ir.OptionalType():
            return ("optional", kind_of(type_.elem_type))
        case ir.SparseTensorType():
            return ("sparse_tensor", type_.dtype)
        case IrMapType():
            return ("map", type_.key_type, type_.value)
        case ir.OpaqueType():
            return ("opaque", type_.domain, type_.name)
    return None


def spec_of(value: ir.Value | ir.TypeAndShape) -> Spec:
    shape = value.shape
    dims = None if shape is None else tuple([d if isinstance(d, int) else d.value for d in shape])
    return Spec(kind_of(value.type), dims)


def spec_of_tensor(tensor: ir.TensorProtocol) -> Spec:
    return Spec(tensor.dtype, tuple(tensor.shape.numpy()))


def ir_type(kind: Kind) -> Any:
    """Types are never shared between values, because setting `Value.dtype` changes one in place."""
    if isinstance(kind, ir.DataType):
        return ir.TensorType(kind)
    match kind:
        case ("seq", inner):
            return ir.SequenceType(ir_type(inner))
        case ("optional", inner):
            return ir.OptionalType(ir_type(inner))
        case ("sparse_tensor", dtype):
            return ir.SparseTensorType(dtype)
        case ("map", key, value):
            return IrMapType(key, value)
        case ("opaque", domain, name):
            return ir.OpaqueType(domain, name)
    return None


@functools.lru_cache(maxsize=4096)
def ir_shape(dims: Dims | None) -> ir.Shape | None:
    return None if dims is None else ir.Shape(dims, frozen=True)


def set_spec(value: ir.Value, spec: Spec) -> None:
    value.type = ir_type(spec.kind)
    value.shape = ir_shape(spec.dims)


def type_string(kind: Kind) -> str:
    """The spelling of operator schemas and onnxruntime, such as `seq(tensor(float))`."""
    match kind:
        case None:
            return "undefined"
        case ("seq" | "optional" as container, inner):
            return f"{container}({type_string(inner)})"
        case ("sparse_tensor", dtype):
            return f"sparse_tensor({dtype.name.lower()})"
        case ("map", key, value):
            return f"map({key.name.lower()},{type_string(value.kind)})"
        case ("opaque", domain, name):
            return f"opaque({domain},{name})"
    return f"tensor({kind.name.lower()})"


def read_type(proto: onnx.TypeProto) -> ir.TypeAndShape:
    field = proto.WhichOneof("value")
    type_: Any = None
    shape = None
    if field in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, field)
        if tensor.elem_type:
            make = ir.TensorType if field == "tensor_type" else ir.SparseTensorType
            type_ = make(as_data_type(tensor.elem_type))
        if tensor.HasField("shape"):
            dims = tensor.shape.dim
            shape = ir.Shape(
                [_read_dim(d) for d in dims], [prose(d.denotation) or None for d in dims], frozen=True
            )
    elif field in ("sequence_type", "optional_type"):
        inner = read_type(getattr(proto, field).elem_type)
        if inner.type is not None:
            type_ = (ir.SequenceType if field == "sequence_type" else ir.OptionalType)(inner.type)
            shape = inner.shape
    elif field == "map_type":
        value = spec_of(read_type(proto.map_type.value_type))
        type_ = IrMapType(as_data_type(proto.map_type.key_type), value)
    elif field == "opaque_type":
        type_ = ir.OpaqueType(
            name_in(proto.opaque_type.domain, "domain"), name_in(proto.opaque_type.name, "type name")
        )
    if type_ is not None and proto.denotation:
        type_.denotation = prose(proto.denotation)
    return ir.TypeAndShape(type_, shape)


def _read_dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    # Some exporters write -1 for a free dimension, and runtimes read it so.
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return name_in(dim.dim_param, "dimension name") or None


def write_type(proto: onnx.TypeProto, type_: Any, shape: ir.Shape | None) -> None:
    match type_:
        case None:
            return
        case ir.SequenceType():
            write_type(proto.sequence_type.elem_type, type_.elem_type, shape)
        case ir.OptionalType():
            write_type(proto.optional_type.elem_type, type_.elem_type, shape)
        case IrMapType():
            proto.map_type.key_type = type_.key_type
            write_type(proto.map_type.value_type, ir_type(type_.value.kind), ir_shape(type_.value.dims))
        case ir.OpaqueType():
            proto.opaque_type.domain = type_.domain or ""
            proto.opaque_type.name = type_.name or ""
        case _:
            tensor = proto.sparse_tensor_type if isinstance(type_, ir.SparseTensorType) else proto.tensor_type
            tensor.elem_type = type_.dtype
            if shape is not None:
                _write_shape(tensor.shape, shape)
    if type_.denotation:
        proto.denotation = type_.denotation


def _write_shape(proto: onnx.TensorShapeProto, shape: ir.Shape) -> None:
    proto.SetInParent()
    for axis, size in enumerate(shape):
        dim = proto.dim.add()
        if isinstance(size, int):
            dim.dim_value = size
        elif size.value is not None:
            dim.dim_param = size.value
        if denotation := shape.get_denotation(axis):
            dim.denotation = denotation


def conflicts(first: Spec, second: Spec) -> bool:
    """Whether no value can have both types."""
    if first.kind is not None and second.kind is not None and not same_kind(first.kind, second.kind):
        return True
    if first.dims is None or second.dims is None:
        return False
    return len(first.dims) != len(second.dims) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(first.dims, second.dims, strict=True)
    )


def same_kind(first: Kind, second: Kind) -> bool:
    return first == second or type_string(first) == type_string(second)


def refine(preferred: Spec, other: Spec) -> Spec:
    """Fill the gaps of `preferred` from a description of the same value; a size beats a name."""
    if preferred == other or conflicts(preferred, other):
        return preferred
    kind = other.kind if preferred.kind is None else preferred.kind
    if preferred.dims is None or other.dims is None:
        return Spec(kind, other.dims if preferred.dims is None else preferred.dims)
    pairs = zip(preferred.dims, other.dims, strict=True)
    return Spec(kind, tuple(b if a is None or isinstance(b, int) else a for a, b in pairs))


def either(first: Spec, second: Spec) -> Spec:
    """What is known of a value that has one of two types."""
    kind = second.kind if first.kind is None else first.kind
    if first.dims is None or second.dims is None or len(first.dims) != len(second.dims):
        return Spec(kind)
    return Spec(kind, tuple(a if a == b else None for a, b in zip(first.dims, second.dims, strict=True)))
