"""What a trial knows of a value, and how one node passes that on."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._files.encoding import Encoder
from modeleditor._graph.specs import UNKNOWN, Spec, conflicts, either, spec_of_tensor
from modeleditor._graph.storage import as_tensor
from modeleditor._inference.call import FIRST_DECIDING_INPUT, Call
from modeleditor._inference.constants import MAX_CONSTANT_SIZE, all_known
from modeleditor._inference.engine import infer_call

# What exporters compute sizes and indices with.
_ARITHMETIC = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape CumSum Div Equal Expand Flatten Floor Gather
    Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Not Or Pad Pow Range Reciprocal ReduceMax
    ReduceMin ReduceProd ReduceSum Reshape Round ScatterElements ScatterND Slice Split Sqrt Squeeze Sub Sum
    Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905
)


@dataclasses.dataclass(frozen=True, eq=False)
class Fact:
    spec: Spec = UNKNOWN
    tensor: ir.TensorProtocol | None = None  # the elements, if they are known
    items: tuple[Fact, ...] | None = None  # those of a sequence, if they are known
    lost: bool = False  # its unknown sizes may depend on the resized axis
    unsure: bool = False  # its unknown elements may depend on the resized axis' size
    random: bool = False  # computed from random numbers
    rounds: int | None = None  # on a loop's counter: how often the loop runs

    @classmethod
    def of(cls, tensor: ir.TensorProtocol) -> Fact:
        return cls(spec_of_tensor(tensor), tensor)

    @property
    def dims(self) -> tuple[Any, ...]:
        return self.spec.dims or ()

    @property
    def is_small(self) -> bool:
        return all_known(self.spec.dims) and math.prod(self.dims) <= MAX_CONSTANT_SIZE

    @functools.cached_property
    def elements(self) -> tuple[Any, ...] | None:
        if self.tensor is None or not self.is_small:
            return None
        return tuple(self.tensor.numpy().ravel().tolist())

    def equals(self, other: Fact) -> bool:
        if self is other:
            return True
        ours, theirs = ([(f.spec, f.lost, f.unsure) for f in (x, *(x.items or ()))] for x in (self, other))
        return ours == theirs and self.rounds == other.rounds and self.elements == other.elements


Facts = Sequence[Fact | None]


def specs_of(facts: Facts) -> tuple[Spec | None, ...]:
    return tuple(None if fact is None else fact.spec for fact in facts)


def one_of(first: Fact, second: Fact) -> Fact:
    if first.equals(second):
        return first
    return Fact(
        either(first.spec, second.spec), lost=first.lost or second.lost, unsure=first.unsure or second.unsure
    )


def sequence_of(items: Sequence[Fact], kind: Any) -> Fact:
    specs = [item.spec for item in items] or [UNKNOWN]
    return Fact(Spec(kind, functools.reduce(either, specs).dims), items=tuple(items))


def results(node: ir.Node, call: Call, inputs: Facts, opsets: Mapping[str, int]) -> list[Fact]:
    """The outputs of a node without subgraphs. `call` is the node's, for any inputs."""
    first = FIRST_DECIDING_INPUT.get(node.op_type, len(inputs))
    call = call._replace(
        inputs=specs_of(inputs),
        elements=tuple(
            (index, fact.elements)
            for index, fact in enumerate(inputs)
            if index >= first and fact and len(fact.dims) <= 1 and fact.elements is not None
        ),
    )
    outputs = [Fact(spec) for spec in infer_call(call) or [UNKNOWN] * len(node.outputs)]
    source = inputs[0] if inputs else None
    if node.domain:
        return outputs
    if node.op_type == "SequenceEmpty":
        return [sequence_of([], outputs[0].spec.kind)]
    if source is None:
        return outputs
    if node.op_type == "Identity":
        return [source]
    if node.op_type in ("Shape", "Size") and source.spec.dims is not None:
        dims = source.dims[call.attribute("start") : call.attribute("end")]
        if all_known(dims) and math.prod(dims) < 2**63:
            return [integers(dims if node.op_type == "Shape" else math.prod(dims))]
    is_strict = node.op_type in ("Sum", "Mean", "Max", "Min") and call.signature.schema.since_version < 8
    if is_strict and any(fact and conflicts(fact.spec, source.spec) for fact in inputs):
        raise ModelError("its inputs do not broadcast before opset 8")
    if node.op_type in ("Gather", "GatherElements") and source.dims and inputs[1] and inputs[1].elements:
        size = source.dims[call.axis("axis", 0, len(source.dims))]
        if size is not None and not -size <= min(inputs[1].elements) <= max(inputs[1].elements) < size:
            raise ModelError(f"an index is out of range for the size {size}")
    if "Sequence" in node.op_type and node.op_type != "ReverseSequence":
        return [_on_sequence(call, inputs, outputs[0]) or outputs[0]]
    if source.rounds is not None and node.op_type in ("Cast", "Reshape", "Unsqueeze"):
        return [dataclasses.replace(outputs[0], rounds=source.rounds)]
    if (
        node.op_type in _ARITHMETIC
        and all(fact is None or (fact.tensor is not None and fact.is_small) for fact in inputs)
        and all(fact.is_small for fact in outputs)
    ):
        return _computed(node, inputs, opsets[""]) or outputs
    return outputs


def with_all_selected(call: Call, inputs: Facts, outputs: list[Fact]) -> list[Fact]:
    """For a selection, one of the sizes that the data can give, and one that shows the resized axis."""
    if call.op_type not in ("NonZero", "Compress"):
        return outputs
    counted, (inferred,) = inputs[call.op_type == "Compress"] or Fact(), outputs
    if not all_known(counted.spec.dims) or inferred.dims.count(None) != 1:
        return outputs
    dims = tuple(math.prod(counted.dims) if size is None else size for size in inferred.dims)
    return [Fact(Spec(inferred.spec.kind, dims))]


def integers(content: Any) -> Fact:
    return Fact.of(as_tensor(np.array(content, np.int64)))


@functools.lru_cache(maxsize=1024)
def _evaluator(node: bytes, opset: int) -> Any:
    from onnx.reference import ReferenceEvaluator

    # Given a lone node, it would take the newest opset.
    graph = onnx.GraphProto(node=[onnx.NodeProto.FromString(node)])
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in graph.node[0].output)
    return ReferenceEvaluator(graph, opsets={"": opset})


def _computed(node: ir.Node, inputs: Facts, opset: int) -> list[Fact] | None:
    proto = onnx.NodeProto(
        op_type=node.op_type,
        input=[f"input{index}" if fact else "" for index, fact in enumerate(inputs)],
        output=[f"output{index}" for index in range(len(node.outputs))],
    )
    for attribute in node.attributes.values():
        Encoder().attribute(proto.attribute.add(), attribute)
    feeds = {name: f.tensor.numpy() for name, f in zip(proto.input, inputs, strict=True) if f and f.tensor}
    try:
        with np.errstate(all="ignore"):
            arrays = _evaluator(proto.SerializeToString(), opset).run(None, feeds)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return None  # the reference lacks some types and old versions
    return [Fact.of(as_tensor(np.asarray(array))) for array in arrays]


def _on_sequence(call: Call, inputs: Facts, inferred: Fact) -> Fact | None:
    source, kind = inputs[0], inferred.spec.kind
    assert source is not None
    if call.op_type == "SequenceConstruct":
        return sequence_of([fact for fact in inputs if fact], kind)
    if call.op_type == "SplitToSequence":
        return _split(call, source, inputs[1] if len(inputs) > 1 else None, kind)
    if source.items is None:
        return None
    items = list(source.items)
    if call.op_type == "SequenceLength":
        return integers(len(items))
    if call.op_type == "ConcatFromSequence":
        return _joined(call, items)
    inserts = call.op_type == "SequenceInsert"
    given = inputs[1 + inserts] if len(inputs) > 1 + inserts else None
    if given is not None and given.elements is None:
        return None
    position = given.elements[0] if given and given.elements else len(items) - (not inserts)
    if not -len(items) <= position < len(items) + inserts:
        raise ModelError(f"the position {position} is out of range for {len(items)} tensors")
    if call.op_type == "SequenceAt":
        return items[position]
    if inserts:
        items.insert(position, inputs[1] or Fact())
    else:
        del items[position]
    return sequence_of(items, kind)


def _split(call: Call, source: Fact, split: Fact | None, kind: Any) -> Fact | None:
    lengths = (1,) if split is None else split.elements
    if not source.dims or lengths is None:
        return None
    axis = call.axis("axis", 0, len(source.dims))
    before, size, after = source.dims[:axis], source.dims[axis], source.dims[axis + 1 :]
    if size is None or size > MAX_CONSTANT_SIZE:
        return None
    if split is None or not split.dims:
        lengths = tuple(min(lengths[0], size - start) for start in range(0, size, max(lengths[0], 1)))
    if sum(lengths) != size:
        raise ModelError(f"the lengths {list(lengths)} do not add up to {size}")
    keeps = split is not None or call.attribute("keepdims", 1)
    shapes = [(*before, length, *after) if keeps else (*before, *after) for length in lengths]
    return sequence_of([Fact(Spec(source.spec.kind, shape)) for shape in shapes], kind)


def _joined(call: Call, items: list[Fact]) -> Fact | None:
    if not items or not all(all_known(item.spec.dims) for item in items):
        return None
    stacks = call.attribute("new_axis", 0)
    axis = call.axis("axis", 0, len(items[0].dims) + stacks)
    shapes = [(*item.dims[:axis], 1, *item.dims[axis:]) if stacks else item.dims for item in items]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ModelError("the shapes of its tensors do not fit together")
    total = sum(shape[axis] for shape in shapes)
    return Fact(Spec(items[0].spec.kind, (*shapes[0][:axis], total, *shapes[0][axis + 1 :])))
