"""Inference for one node, or for a whole graph."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._formulas.registry import MICROSOFT
from modeleditor._formulas.terms import Declined
from modeleditor._graph.expansion import MAX_EXPANDED_NESTING
from modeleditor._graph.graphs import called_body, node_label, subgraphs, walk
from modeleditor._graph.schemas import Signature, find_signature
from modeleditor._graph.specs import (
    UNKNOWN,
    Spec,
    conflicts,
    either,
    refine,
    set_spec,
    spec_of,
    spec_of_tensor,
)
from modeleditor._graph.storage import MAX_RANK
from modeleditor._inference import control_flow
from modeleditor._inference.bodies import has_formula
from modeleditor._inference.call import Call, call_of, input_spec
from modeleditor._inference.constants import MAX_CONSTANT_SIZE, constant_attribute, constant_of
from modeleditor._inference.contrib_rules import CONTRIB_RULES
from modeleditor._inference.corrections import corrected
from modeleditor._inference.onnx_rules import infer_with_onnx
from modeleditor._inference.refinements import refined
from modeleditor._inference.tracing import FORMULA_OPSETS, trace
from modeleditor._inference.validation import SignatureError, operator_fault, validate, validate_outputs

Functions = Mapping[ir.OperatorIdentifier, ir.Function]

MAX_CALL_DEPTH = 64
_BODY_VALUES, _BODY_VALUES_PER_STORED_NODE, _BODY_VALUES_PER_CALL = 5_000, 10, 50
_ELEMENT_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}


class NodeError(ModelError):
    """An error that already names its node."""


def _kinds_from_signature(call: Call) -> list[Spec]:
    """The output types that follow from type variables alone."""
    signature = call.signature
    bound = {
        signature.input(index).variable: spec.kind
        for index, spec in enumerate(call.inputs)
        if spec is not None and spec.kind is not None and signature.input(index).homogeneous
    }
    specs = []
    for index in range(len(call.outputs)):
        parameter = signature.outputs[min(index, len(signature.outputs) - 1)]
        only = _ELEMENT_TYPES.get(next(iter(parameter.types))) if len(parameter.types) == 1 else None
        specs.append(Spec(bound.get(parameter.variable, only) if parameter.homogeneous else None))
    return specs


def _outputs_of_formula(call: Call) -> tuple[Spec, ...]:
    try:
        results = trace(call, Inference(FORMULA_OPSETS).node).outputs
    except Declined:
        return tuple(_kinds_from_signature(call))
    return tuple(
        spec_of(value) if wanted else UNKNOWN for value, wanted in zip(results, call.outputs, strict=True)
    )


@functools.lru_cache(maxsize=16384)
def infer_call(call: Call, corrects: bool = True) -> tuple[Spec, ...] | None:
    validate(call)
    if not call.signature.is_onnx:
        rule = CONTRIB_RULES.get(call.op_type)
        if rule is None and has_formula(call.signature.schema):
            return _outputs_of_formula(call)
        return tuple(rule(call)[: len(call.outputs)]) if rule else None
    outputs = _kinds_from_signature(call)
    if any(spec is not None and spec.kind is None for spec in call.inputs):
        return tuple(outputs)
    if call.signature.schema.has_type_and_shape_inference_function:
        outputs = list(map(refine, infer_with_onnx(call), outputs))
    outputs = refined(call, corrected(call, outputs) if corrects else outputs)
    # A Gather of a tensor by itself all but doubles the rank, and a chain of them would fill the memory.
    if (rank := max(len(spec.dims or ()) for spec in outputs)) > MAX_RANK:
        raise ModelError(f"an output would have rank {rank}; the limit is {MAX_RANK}")
    return tuple(outputs)


@dataclasses.dataclass
class _Calls:
    """The calls of functions that one inference has followed, at any depth."""

    results: dict[tuple, tuple[ir.Function, tuple[Spec, ...]]] = dataclasses.field(default_factory=dict)
    work: int = 0
    limit: int | None = None

    def is_spent(self, functions: Functions) -> bool:
        """Each call may have other shapes, so remembering results does not keep their number down."""
        if self.work <= _BODY_VALUES:
            return False
        if self.limit is None:
            stored = sum(1 for function in functions.values() for _ in walk(function.graph))
            self.limit = _BODY_VALUES + _BODY_VALUES_PER_STORED_NODE * stored
        return self.work > self.limit


def node_error(node: ir.Node, error: ModelError) -> NodeError:
    if isinstance(error, NodeError):
        return error
    inputs = ", ".join("None" if v is None else f"{v.name}: {input_spec(v)}" for v in node.inputs[:24])
    return NodeError(f"{node_label(node)} with inputs ({inputs}): {error}")


class Inference:
    """Infers whole subgraphs, and keeps what values declare where it finds out less.

    The editor overrides `assign`, `bind` and `graph` to infer only what an edit has touched.
    """

    corrects = True

    def __init__(self, opsets: Mapping[str, int], functions: Functions | None = None, *, strict: bool = True):
        self.opsets = opsets
        self.functions = {} if functions is None else functions
        self.strict = strict  # if not, a node that fails keeps what it declares
        self.objection: str | None = None  # the first such failure
        self._never_runs = False
        self._calls = _Calls()
        self._nesting = 0
        self._stack: tuple[ir.OperatorIdentifier, ...] = ()

    def graph(self, graph: ir.Graph) -> None:
        for node in graph:
            try:
                self.node(node)
            except ModelError as error:
                if self.strict:
                    raise
                self.objection = self.objection or str(error)

    def node(self, node: ir.Node) -> None:
        for value, spec in zip(node.outputs, self.outputs(node) or (), strict=False):
            self.assign(value, spec)

    def assign(self, value: ir.Value, spec: Spec) -> None:
        if value.type is not None:
            declared = spec_of(value)
            spec = spec if conflicts(declared, spec) else refine(declared, spec)
            if spec == declared:
                return
        set_spec(value, spec)

    def opset(self, node: ir.Node) -> int | None:
        # onnxruntime takes its own domain, which has one version, whether a model imports it or not.
        return self.opsets.get(node.domain, 1 if node.domain == MICROSOFT else None)

    def signature(self, node: ir.Node) -> Signature | None:
        version = self.opset(node)
        return None if version is None else find_signature(node.op_type, node.domain, version)

    def outputs(self, node: ir.Node) -> tuple[Spec, ...] | None:
        """Check a node, and return its outputs' types, or None if nothing describes the operator."""
        try:
            return self._outputs(node)
        except ModelError as error:
            if self._never_runs and not isinstance(error, SignatureError | NodeError):
                return None
            raise node_error(node, error) from None

    def _outputs(self, node: ir.Node) -> tuple[Spec, ...] | None:
        if any(attribute.value is None for attribute in node.attributes.data.values()):
            return None
        signature = self.signature(node)
        function = self.functions.get(node.op_identifier())
        if function is not None and (signature is None or not signature.is_onnx):
            return self._call_function(node, function)
        if signature is not None and node.op_type in control_flow.OPERATORS:
            call = call_of(node, signature)
            validate(call)
            for body in subgraphs(node):
                arguments = control_flow.body_inputs(call)
                if len(body.inputs) < len(arguments) or any(
                    value.const_value is None for value in body.inputs[len(arguments) :]
                ):
                    raise ModelError(f"its body must take {len(arguments)} inputs, not {len(body.inputs)}")
                if self._nesting >= MAX_EXPANDED_NESTING:
                    raise ModelError(f"subgraphs are nested deeper than the limit of {MAX_EXPANDED_NESTING}")
                outer = self._never_runs
                # Exporters branch on a rank or size, and the branch not taken need not fit the shapes.
                self._never_runs = outer or control_flow.is_never_taken(node, body)
                self._nesting += 1
                try:
                    self.bind(node, body, arguments)
                finally:
                    self._nesting -= 1
                    self._never_runs = outer
            return validate_outputs(call, control_flow.node_outputs(call, node))
        bodies = subgraphs(node)
        for body in bodies:
            self.graph(body)
        if signature is None:
            return None
        call = call_of(node, signature)
        if node.op_type == "Constant":
            validate(call)
            tensor = constant_attribute(node)
            if tensor is None or len(node.attributes) != 1:
                raise ModelError("it needs exactly one of its value attributes")
            return validate_outputs(call, [spec_of_tensor(tensor)])
        return infer_call(call) if self.corrects else infer_call(call, corrects=False)

    def formula_body(self, node: ir.Node) -> ir.Function:
        """The nodes that define a checked node, in `FORMULA_OPSETS`. It raises `Declined` with a reason."""
        signature = self.signature(node)
        assert signature is not None
        return trace(call_of(node, signature), Inference(FORMULA_OPSETS).node)

    def bind(self, node: ir.Node, body: ir.Graph, arguments: list[Spec]) -> None:
        """Give a body its arguments' types, and infer it."""
        for index, (value, spec) in enumerate(zip(body.inputs, arguments, strict=False)):
            # What a loop carries may change shape, so only its declared shape can be trusted.
            if node.op_type == "Loop" and (index > 0 or value.shape is not None):
                spec = Spec(spec.kind)
            self.assign(value, spec)
        self.graph(body)
        while node.op_type == "Loop" and _widen_contradicted(body, arguments):
            self.graph(body)

    def _call_function(self, node: ir.Node, function: ir.Function) -> tuple[Spec, ...] | None:
        if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
            raise ModelError(
                f"the function has {len(function.inputs)} inputs and {len(function.outputs)} outputs"
            )
        if function.identifier() in self._stack:
            raise ModelError("the function calls itself")
        if len(self._stack) >= MAX_CALL_DEPTH:
            raise ModelError(f"functions are nested deeper than the limit of {MAX_CALL_DEPTH}")
        constants = [None if value is None else _small_constant(value) for value in node.inputs]
        key = (
            id(function),
            tuple(None if value is None else input_spec(value) for value in node.inputs),
            tuple(None if tensor is None else tuple(tensor.numpy().ravel().tolist()) for tensor in constants),
            tuple((name, _argument_key(attribute)) for name, attribute in node.attributes.items()),
        )
        calls = self._calls
        if key in calls.results:
            return calls.results[key][1][: len(node.outputs)]
        if not self._stack:
            calls.work -= _BODY_VALUES_PER_CALL
        if calls.is_spent(self.functions):
            return None
        results = self._infer_body(node, function, constants)
        if not calls.is_spent(self.functions):
            calls.results[key] = (function, results)
        return results[: len(node.outputs)]

    def _infer_body(
        self, node: ir.Node, function: ir.Function, constants: list[ir.TensorProtocol | None]
    ) -> tuple[Spec, ...]:
        body = called_body(node, function)
        made = [value for inner in walk(body) for value in inner.outputs]
        self._calls.work += len(made) + sum(t.size for t in constants if t is not None) // 64
        for value in made:
            set_spec(value, UNKNOWN)
        parameters = list(body.inputs)
        body.inputs.clear()
        for index, parameter in enumerate(parameters):
            argument = node.inputs[index] if index < len(node.inputs) else None
            if argument is None:
                for user, position in parameter.uses():
                    user.replace_input_with(position, None)
            else:
                set_spec(parameter, input_spec(argument))
                parameter.const_value = constants[index]
        inner = Inference({**self.opsets, **function.opset_imports}, self.functions)
        inner._calls, inner._stack = self._calls, (*self._stack, function.identifier())
        inner.corrects, inner._nesting = self.corrects, self._nesting
        try:
            inner.graph(body)
        except NodeError as error:
            raise ModelError(f"in the function, {error}") from None
        return tuple(map(spec_of, body.outputs))

    def require_known(self, node: ir.Node) -> None:
        """Refuse an operator that one of ONNX's domains lacks at the imported version, or a misspelt one."""
        if node.op_identifier() in self.functions:
            return
        if node.domain not in self.opsets:
            raise NodeError(f"{node_label(node)}: the model does not import the domain {node.domain!r}")
        if fault := operator_fault(node.op_type, node.domain, self.opsets[node.domain]):
            raise NodeError(f"{node_label(node)}: {fault}")


def _widen_contradicted(body: ir.Graph, arguments: list[Spec]) -> bool:
    """Give up the declared sizes of what a loop carries, where its start or its body has others."""
    widened = False
    for value, initial, result in zip(body.inputs[2:], arguments[2:], body.outputs[1:], strict=False):
        for other in (initial, spec_of(result)):
            declared = spec_of(value)
            if conflicts(Spec(None, declared.dims), Spec(None, other.dims)):
                set_spec(value, either(declared, other))
                widened = True
    if widened:
        # What the body's values have was found from those sizes. An inner loop keeps what it has given up.
        for node in walk(body):
            passed = [value for inner in subgraphs(node) if node.op_type != "Loop" for value in inner.inputs]
            for value in (*node.outputs, *passed):
                value.shape = None
    return widened


def _is_small(tensor: ir.TensorProtocol) -> bool:
    return len(tensor.shape) <= 1 and tensor.size <= (
        MAX_CONSTANT_SIZE if tensor.dtype.is_integer() else MAX_RANK
    )


def _small_constant(value: ir.Value) -> ir.TensorProtocol | None:
    tensor = constant_of(value)
    return tensor if tensor is not None and _is_small(tensor) else None


def _argument_key(attribute: ir.Attr) -> object:
    if attribute.type is ir.AttributeType.TENSOR:
        tensor = attribute.value
        return spec_of_tensor(tensor), _is_small(tensor) and tuple(tensor.numpy().ravel().tolist())
    plain = attribute.type.name.removesuffix("S") in ("INT", "FLOAT", "STRING")
    return attribute.value if plain else object()  # which no other call has


def infer_graph(
    graph: ir.Graph, opsets: Mapping[str, int], functions: Functions | None = None, *, strict: bool = True
) -> None:
    """Infer every node of a sorted graph, nested ones too."""
    Inference(opsets, functions, strict=strict).graph(graph)
