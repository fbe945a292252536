"""How types pass between a node and its subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.specs import UNKNOWN, Dim, Spec, either, same_kind, spec_of
from modeleditor._inference.call import Call, require_equal
from modeleditor._inference.constants import Elements
from modeleditor._inference.validation import SignatureError

OPERATORS = frozenset({"If", "Loop", "Scan", "SequenceMap"})


def _batched(call: Call) -> bool:
    """Scan-8 has a leading `sequence_lens` input, and a batch axis on everything."""
    return call.signature.inputs[0].name == "sequence_lens"


def _scan_parts(call: Call) -> tuple[list[Spec], list[Spec]]:
    operands = [spec or UNKNOWN for spec in call.inputs[_batched(call) :]]
    count = call.attribute("num_scan_inputs")
    if count is None or not 0 < count <= len(operands):
        raise ModelError(f"num_scan_inputs must be from 1 to {len(operands)}, not {count}")
    return operands[:-count], operands[-count:]


def _axes(call: Call, name: str, count: int) -> Sequence[int]:
    axes = call.attribute(name, (0,) * count)
    if len(axes) != count:
        raise ModelError(f"{name} has {len(axes)} entries for {count} values")
    return axes


def _position(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"the scan axis {axis} is out of range for rank {rank}")
    return axis % rank


def _without(spec: Spec, axis: int) -> Spec:
    if spec.dims is None:
        return spec
    axis = _position(axis, len(spec.dims))
    return Spec(spec.kind, spec.dims[:axis] + spec.dims[axis + 1 :])


def _stacked(spec: Spec, axis: int, size: Dim) -> Spec:
    if spec.kind is not None and not spec.is_tensor:
        raise ModelError(f"a scan output must be a tensor, not {spec}")
    if spec.dims is None:
        return spec
    axis = _position(axis, len(spec.dims) + 1)
    return Spec(spec.kind, (*spec.dims[:axis], size, *spec.dims[axis:]))


def body_inputs(call: Call) -> list[Spec]:
    """The types of a body's arguments in its first iteration."""
    specs = [spec or UNKNOWN for spec in call.inputs]
    if call.op_type == "Loop":
        condition = Spec(ir.DataType.BOOL, call.dims(1) if call.input(1) else ())
        return [Spec(ir.DataType.INT64, ()), condition, *specs[2:]]
    if call.op_type == "SequenceMap":
        return [Spec(s.kind[1], s.dims) if isinstance(s.kind, tuple) else s for s in specs]
    if call.op_type == "Scan":
        states, scanned = _scan_parts(call)
        if _batched(call):
            states, scanned = [_without(s, 0) for s in states], [_without(s, 0) for s in scanned]
        return [*states, *map(_without, scanned, _axes(call, "scan_input_axes", len(scanned)))]
    return []


def is_never_taken(node: ir.Node, body: ir.Graph) -> bool:
    if node.op_type != "If":
        return False
    return Elements().of(node.inputs[0]) == ((0,) if body is node.attributes["then_branch"].value else (1,))


def _require_same(first: Spec, second: Spec, what: str) -> None:
    if first.kind is None or second.kind is None or same_kind(first.kind, second.kind):
        return
    # A loop may start from an optional and carry on with its content.
    if ("optional", second.kind) != first.kind and ("optional", first.kind) != second.kind:
        raise SignatureError(f"{what} differ in type: {first} and {second}")


def node_outputs(call: Call, node: ir.Node) -> list[Spec]:
    def results(name: str) -> list[Spec]:
        return [spec_of(value) for value in node.attributes[name].value.outputs]

    if call.op_type == "If":
        found = _if(call, results("then_branch"), results("else_branch"))
    elif call.op_type == "Loop":
        found = _loop(call, results("body"), _always_iterates(node))
    elif call.op_type == "Scan":
        found = _scan(call, results("body"))
    else:
        found = [Spec(spec.kind and ("seq", spec.kind), spec.dims) for spec in results("body")]
    if len(found) != len(call.outputs):
        raise ModelError(f"it has {len(call.outputs)} outputs, but its body gives {len(found)}")
    return found


def _if(call: Call, then: list[Spec], otherwise: list[Spec]) -> list[Spec]:
    if any(isinstance(size, int) and size != 1 for size in call.dims(0) or ()):
        raise ModelError("the condition must have one element")
    if len(then) != len(otherwise):
        raise ModelError(f"then_branch gives {len(then)} values and else_branch gives {len(otherwise)}")
    for index, (first, second) in enumerate(zip(then, otherwise, strict=True)):
        _require_same(first, second, f"the branches' results at position {index}")
    return list(map(either, then, otherwise))


def _always_iterates(loop: ir.Node) -> bool:
    """Whether the trip count and the condition are each absent, or known to be above 0."""
    starts = [Elements().of(value) or (None,) for value in loop.inputs[:2] if value is not None]
    return all(isinstance(start[0], int) and start[0] > 0 for start in starts)


def _loop(call: Call, results: list[Spec], iterates: bool) -> list[Spec]:
    states = [spec or UNKNOWN for spec in call.inputs[2:]]
    if len(results) < 1 + len(states):
        raise ModelError(
            f"the body must give a condition and {len(states)} carried values, not {len(results)} values"
        )
    _require_same(results[0], Spec(ir.DataType.BOOL, ()), "the body's first result and a condition")
    for index, (initial, result) in enumerate(zip(states, results[1:], strict=False)):
        _require_same(initial, result, f"the initial and next carried values at position {index}")
    finals = list(map(either, results[1:], states))
    steps = results[1 + len(states) :]
    if not iterates:
        # What no iteration collects has 0 for each size that is not fixed, as in onnxruntime.
        steps = [
            Spec(kind, dims and tuple(d if isinstance(d, int) else None for d in dims))
            for kind, dims in steps
        ]
    return [*finals, *(_stacked(spec, 0, None) for spec in steps)]


def _scan(call: Call, results: list[Spec]) -> list[Spec]:
    states, scanned = _scan_parts(call)
    if len(results) < len(states):
        raise ModelError(f"the body must give {len(states)} states, not {len(results)} values")
    for index, (initial, result) in enumerate(zip(states, results, strict=False)):
        _require_same(initial, result, f"the initial and next states at position {index}")
    batched = _batched(call)
    length: Dim = None
    for spec, axis in zip(scanned, _axes(call, "scan_input_axes", len(scanned)), strict=True):
        if spec.dims is not None:
            size = spec.dims[_position(axis + batched, len(spec.dims))]
            require_equal(length, size, "the lengths of the scanned inputs")
            length = length if isinstance(length, int) or size is None else size
    steps = results[len(states) :]
    axes = _axes(call, "scan_output_axes", len(steps))
    stacks = [_stacked(spec, axis, length) for spec, axis in zip(steps, axes, strict=True)]
    if batched:
        stacks = [_stacked(spec, 0, (scanned[0].dims or (None,))[0]) for spec in stacks]
    return [*states, *stacks]
