"""Adding checked nodes, constants and subgraphs to a model."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor._building.handles import Node, Value
from modeleditor._building.literals import is_literal, literal_array, make_attribute, make_tensor
from modeleditor._building.propagation import Propagation
from modeleditor._building.state import Names, State
from modeleditor._errors import ModelError
from modeleditor._files.loading import MAX_NESTING
from modeleditor._graph.graphs import subgraphs
from modeleditor._graph.schemas import (
    Signature,
    default_version,
    find_signature,
)
from modeleditor._graph.specs import Spec, conflicts, refine, set_spec, spec_of, spec_of_tensor
from modeleditor._graph.storage import as_tensor
from modeleditor._graph.types import to_spec
from modeleditor._inference import control_flow
from modeleditor._inference.call import Call, input_spec
from modeleditor._inference.engine import NodeError
from modeleditor._inference.validation import keyword_hint, operator_fault, suggestion


class Builder:
    def __init__(self, state: State) -> None:
        self.state = state
        self.graph = state.graph  # where new nodes go, unless an input lies deeper
        self.prefix = ""
        self.function_graph: ir.Graph | None = None
        self.inference = Propagation(state)

    @property
    def is_in_body(self) -> bool:
        """Whether a subgraph or a function is being built, so that the model is not whole."""
        return len(self.state.parents) != len(self.state.owners) or self.function_graph is not None

    def own(self, value: Value) -> ir.Value:
        if value._builder is not self:
            raise ModelError(f"{value.name!r} belongs to another model; use Model.splice() to combine models")
        if not self.state.is_live(value._ir):
            raise ModelError(f"{value.name!r} is no longer in the model: it was removed or rolled back")
        return value._ir

    def value(self, reference: Value | str) -> ir.Value:
        if isinstance(reference, Value):
            return self.own(reference)
        return self._named(reference, self.state.values, "value")

    def node(self, reference: Node | str) -> ir.Node:
        if not isinstance(reference, Node):
            return self._named(reference, self.state.nodes, "node")
        if reference._builder is not self or reference._ir not in self.state.ranks:
            raise ModelError(
                f"The node {reference.name!r} is not in this model: it was removed, or is another's"
            )
        return reference._ir

    def _named(self, name: str, names: Names[Any], noun: str) -> Any:
        if not isinstance(name, str):
            raise ModelError(f"Expected a {noun} or its name, not {name!r}")
        found = names.items.get(name)
        if found is None:
            raise ModelError(f"The model has no {noun} named {name!r}{suggestion(name, names.items)}")
        for graph in self.state.scopes(self.graph):
            if len(found) > 1 and (visible := tuple(item for item in found if item.graph is graph)):
                found = visible
                break
        if len(found) > 1:
            raise ModelError(f"{len(found)} {noun}s are named {name!r}; choose with find() or Model.inside()")
        return found[0]

    @contextlib.contextmanager
    def editing(self) -> Iterator[Propagation]:
        """One edit: types follow it, and it leaves no trace if that fails."""
        with self.state.journal:
            changes = Propagation(self.state)
            try:
                yield changes
                changes.settle()
                self.state.keep_names_apart()
            except NodeError as error:
                raise ModelError(str(error)) from None

    @contextlib.contextmanager
    def setting(self, **fields: Any) -> Iterator[None]:
        previous = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        try:
            yield
        finally:
            vars(self).update(previous)

    def new_value(self, name: str, spec: Spec) -> ir.Value:
        value = ir.Value(name=name)
        set_spec(value, spec)
        return value

    def constant(
        self, tensor: ir.TensorProtocol, name: str | None = None, graph: ir.Graph | None = None
    ) -> ir.Value:
        state = self.state
        if self.function_graph is not None:
            # A function can neither hold initializers nor see the model's.
            node = self.add("", "Constant", [], [ir.Attr("value", ir.AttributeType.TENSOR, tensor)], 1)
            return node.outputs[0]
        if name is None:
            name = state.fresh_name(f"{self.prefix}constant", state.values, numbered=True)
        value = self.new_value(state.require_free(name, state.values), spec_of_tensor(tensor))
        value.const_value = tensor
        state.add_initializer(value, state.graph if graph is None else graph)
        return value

    def operand(self, data: Any, like: ir.Value | None = None) -> ir.Value:
        """A value of this model as it is, or anything else as a new constant."""
        if isinstance(data, Value):
            return self.own(data)
        return self.constant(make_tensor(data, like.dtype if like is not None and is_literal(data) else None))

    def call(
        self,
        domain: str,
        op_type: str,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        outputs: Any = None,
        name: str | None = None,
    ) -> Any:
        with self.state.journal:
            try:
                node = self._call(domain, op_type, list(arguments), keywords, outputs, name)
            except NodeError as error:
                # The traceback should end near the user's line.
                raise ModelError(str(error)) from None
        values = tuple([Value(self, value) if value.name else None for value in node.outputs])
        return values[0] if len(values) == 1 else values

    def op(self, op_type: str, /, *inputs: Any, **attributes: Any) -> Any:
        """Add a node of the default domain."""
        return self.call("", op_type, inputs, attributes)

    def _call(
        self,
        domain: str,
        op_type: str,
        arguments: list[Any],
        keywords: Mapping[str, Any],
        outputs: Any,
        name: Any,
    ) -> ir.Node:
        signature = self._signature(domain, op_type)
        if name is not None:
            name = self.state.require_free(
                self.prefix + name if isinstance(name, str) else name, self.state.nodes
            )
        bodies: dict[str, Callable[..., Any]] = {}
        try:
            attributes = self._keywords(signature, keywords, arguments, bodies) if keywords else []
            inputs = self._inputs(signature, arguments)
            parameters = self._body_parameters(signature, op_type, inputs, attributes) if bodies else []
        except ModelError as error:
            given = ", ".join(
                f"{a.name}: {spec_of(a._ir)}" if isinstance(a, Value) else type(a).__name__ for a in arguments
            )
            raise NodeError(f"{op_type} with inputs ({given}): {error}") from None
        if bodies:
            with self.setting(graph=self.graph_for(inputs)):
                for key, build in bodies.items():
                    attributes.append(ir.AttrGraph(key, self.trace(build, parameters, key)))
        if outputs is None:
            outputs = self._default_outputs(signature, (domain, op_type), inputs, attributes)
        return self.add(domain, op_type, inputs, attributes, outputs, name)

    def _signature(self, domain: str, op_type: str) -> Signature | None:
        model = self.state.model
        if domain not in model.opset_imports:
            self.state.import_domain(domain, default_version(op_type, domain))
        version = model.opset_imports[domain]
        signature = find_signature(op_type, domain, version)
        if signature is None or signature.deprecated:
            is_function = (domain, op_type, "") in model.functions
            if not is_function and (fault := operator_fault(op_type, domain, version)):
                raise NodeError(fault)
            return None
        return signature

    def _keywords(
        self,
        signature: Signature | None,
        keywords: Mapping[str, Any],
        arguments: list[Any],
        bodies: dict[str, Any],
    ) -> list[ir.Attr]:
        """Sort keywords into attributes, bodies, and inputs given by name."""
        types = {} if signature is None else signature.attribute_types
        attributes = []
        positional = len(arguments)
        for key, value in keywords.items():
            if value is None:
                continue
            if signature is not None and key not in types:
                names = [parameter.name for parameter in signature.inputs if not parameter.variadic]
                if key not in names:
                    hint = keyword_hint(signature, key, [*types, *names])
                    raise ModelError(f"it has no attribute or input {key!r}{hint}")
                if names.index(key) < positional:
                    raise ModelError(f"the input {key!r} is given twice")
                arguments += [None] * (names.index(key) + 1 - len(arguments))
                arguments[names.index(key)] = value
            elif isinstance(value, Value):
                raise ModelError(f"{key!r} is an attribute, so it cannot be a value of the graph")
            elif inspect.isroutine(value) or (callable(value) and types.get(key) == ir.AttributeType.GRAPH):
                bodies[key] = value
            else:
                attributes.append(make_attribute(key, value, types.get(key)))
        return attributes

    def _inputs(self, signature: Signature | None, arguments: list[Any]) -> list[ir.Value | None]:
        if (
            arguments
            and isinstance(last := arguments[-1], list | tuple)
            and any(isinstance(a, Value) for a in last)
        ):
            if signature is None or not signature.inputs or not signature.input(len(arguments) - 1).variadic:
                raise ModelError("a list cannot hold values of the graph; join them with Concat")
            arguments[-1:] = last
        while (
            arguments
            and arguments[-1] is None
            and (signature is None or len(arguments) > signature.min_inputs)
        ):
            arguments.pop()
        inputs = [None if a is None or is_literal(a) else self.operand(a) for a in arguments]
        for index, argument in enumerate(arguments):
            if inputs[index] is None and argument is not None:
                parameter = signature.input(index) if signature and signature.inputs else None
                dtype = None
                if signature is not None and parameter is not None and parameter.homogeneous:
                    dtype = _type_of_peers(signature, parameter.variable, inputs, arguments)
                inputs[index] = self.constant(as_tensor(literal_array(argument, dtype, parameter)))
        return inputs

    def _body_parameters(
        self,
        signature: Signature | None,
        op_type: str,
        inputs: list[ir.Value | None],
        attributes: list[ir.Attr],
    ) -> list[Spec]:
        if signature is not None and op_type == "FlexAttention" and inputs and inputs[0] is not None:
            double = inputs[0].dtype == ir.DataType.DOUBLE
            precision = {a.name: a.value for a in attributes}.get("softmax_precision", 11 if double else 1)
            return [Spec(ir.DataType(precision), (None,) * 4)]
        if signature is None or op_type not in control_flow.OPERATORS:
            return []
        specs = tuple(None if value is None else input_spec(value) for value in inputs)
        keys = tuple((attribute.name, attribute.type, attribute.value) for attribute in attributes)
        return control_flow.body_inputs(Call(signature, op_type, keys, specs, (), ()))

    def _default_outputs(
        self,
        signature: Signature | None,
        operator: tuple[str, str],
        inputs: list[Any],
        attributes: list[ir.Attr],
    ) -> int:
        if signature is None:
            function = self.state.model.functions.get((*operator, ""))
            return 1 if function is None else len(function.outputs)
        given = {attribute.name: attribute.value for attribute in attributes}
        body = given.get("body", given.get("then_branch"))
        if body is not None:
            return len(body.outputs) - (operator[1] == "Loop")
        if operator[1] == "Split":
            sizes = spec_of(inputs[1]).dims if len(inputs) > 1 and inputs[1] is not None else None
            count = given.get("num_outputs") or len(given.get("split", ())) or (sizes and sizes[0])
            if not isinstance(count, int):
                raise NodeError("Split: say how many parts it makes, with outputs=")
            return count
        return max(signature.min_outputs, 1)

    def graph_for(self, inputs: Sequence[ir.Value | None]) -> ir.Graph:
        """The outermost graph, from the current one inwards, that sees all of these values."""
        graph = self.graph
        for value in inputs:
            home = graph if value is None else value.graph
            if home is graph or home in self.state.scopes(graph):
                continue
            assert value is not None and home is not None
            if graph not in self.state.scopes(home):
                where = (
                    "outside this function"
                    if self.function_graph is not None
                    else f"in the subgraph {home.name!r}"
                )
                raise ModelError(f"{value.name!r} cannot be used here: it is defined {where}")
            graph = home
        return graph

    def add(
        self,
        domain: str,
        op_type: str,
        inputs: list[ir.Value | None],
        attributes: list[ir.Attr],
        outputs: Any,
        name: str | None = None,
    ) -> ir.Node:
        state = self.state
        graph = self.graph_for(inputs)
        wanted = _wanted_outputs(outputs)
        splits_evenly = op_type == "Split" and not domain and len(inputs) == 1
        if (
            splits_evenly
            and state.model.opset_imports[""] >= 18
            and all(a.name != "num_outputs" for a in attributes)
        ):
            attributes.append(ir.AttrInt64("num_outputs", len(wanted)))
        name = name or state.fresh_name(self.prefix + op_type, state.nodes, numbered=True)
        stems = [f"{name}_out{index or ''}" for index in range(len(wanted))]
        values = [
            ir.Value(name=state.fresh_name(stem, state.values) if want else "")
            for stem, want in zip(stems, wanted, strict=True)
        ]
        node = ir.Node(domain, op_type, inputs, attributes, outputs=values, name=name)
        state.add_node(node, graph)
        # A loop's body may be inferred anew, which needs a queue of its own.
        inferred = (Propagation(state) if attributes and subgraphs(node) else self.inference).outputs(node)
        for index, (value, want) in enumerate(zip(values, wanted, strict=True)):
            spec = Spec() if inferred is None else inferred[index]
            if isinstance(want, Spec):
                if conflicts(spec, want):
                    raise NodeError(f"{op_type}: output {index} is {spec}, so it cannot be declared {want}")
                spec = refine(want, spec)
                state.journal.put(state.declared, value, None)
            set_spec(value, spec)
        return node

    def describe(self, value: ir.Value) -> ir.Value | ir.TypeAndShape | None:
        """Save the types that were declared, and those that ONNX's own inference could not find again."""
        if value in self.state.declared:
            return self.state.declared[value] or value
        node = value.producer()
        if node is None or node.op_identifier() in self.state.model.functions:
            return None
        signature = self.inference.signature(node)
        return None if signature is not None and signature.is_onnx else value

    def identity(self, value: ir.Value) -> ir.Value:
        return self.add("", "Identity", [value], [], 1).outputs[0]

    def trace(
        self, build: Callable[..., Any], parameters: Sequence[Spec], label: str, *, nested: bool = True
    ) -> ir.Graph:
        """Make a graph from what `build` returns for arguments of the given types."""
        state = self.state
        if len(state.scopes(self.graph)) > MAX_NESTING:
            raise ModelError(f"Subgraphs are nested deeper than the limit of {MAX_NESTING}")
        body = ir.Graph([], [], nodes=[], name=label)
        if nested:
            state.journal.put(state.parents, body, self.graph)
        for spec in parameters:
            name = state.fresh_name(f"{self.prefix}{label}_in", state.values, numbered=True)
            state.add_input(self.new_value(name, spec), body)
        try:
            inspect.signature(build).bind(*parameters)
        except TypeError as error:
            listed = ", ".join(map(str, parameters))
            raise ModelError(f"{label} must take {len(parameters)} arguments ({listed}): {error}") from None
        with self.setting(graph=body, **({} if nested else {"function_graph": body})):
            results = build(*(Value(self, value) for value in body.inputs))
            for result in results if isinstance(results, list | tuple) else [results]:
                if result is None:
                    raise ModelError(f"{label} must return its results, but gave None")
                value = self.operand(result)
                if self.graph_for([value]) is not body:
                    raise ModelError(f"{label} returns {value.name!r}, which is defined in a subgraph of it")
                if value.graph is not body or value.producer() is None or value.is_graph_output():
                    value = self.identity(value)
                body.outputs.append(value)
        return body


def _type_of_peers(
    signature: Signature, variable: str, inputs: list[ir.Value | None], arguments: list[Any]
) -> ir.DataType | None:
    """The type that other operands give to a type variable. Among literals alone, a float decides."""
    peers = [index for index in range(len(inputs)) if signature.input(index).variable == variable]
    for index in peers:
        if (value := inputs[index]) is not None and isinstance(value.type, ir.TensorType):
            return value.dtype
    return ir.DataType.FLOAT if any(isinstance(arguments[index], float) for index in peers) else None


def _wanted_outputs(outputs: Any) -> list[bool | Spec]:
    """Read `outputs=`: a count, or for each output True, False (omitted) or a type to declare."""
    if isinstance(outputs, list | tuple) and outputs:
        return [bool(item) if item is None or isinstance(item, bool) else to_spec(item) for item in outputs]
    if not hasattr(outputs, "__index__") or not 1 <= outputs <= 2**20:
        raise NodeError(
            f"outputs= takes a positive count, or a list of types, True and False; not {outputs!r}"
        )
    return [True] * outputs
