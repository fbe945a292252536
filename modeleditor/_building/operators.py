"""`model.op` and `model.domain(...)`. The stub beside this file lists each operator's signature."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from modeleditor._graph.schemas import default_version, find_signature, operator_names

if TYPE_CHECKING:
    from modeleditor._building.building import Builder


class Domain:
    """The operators of one domain, as methods that add a checked node and return its outputs."""

    def __init__(self, builder: Builder, domain: str) -> None:
        self._builder = builder
        self._domain = domain

    def __getattr__(self, op_type: str) -> Operator:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        operator = vars(self)[op_type] = Operator(self._builder, self._domain, op_type)
        return operator

    def __dir__(self) -> list[str]:
        return operator_names(self._domain)

    def __repr__(self) -> str:
        return f"<operators of {self._domain or 'ai.onnx'}>"


class Operator:
    def __init__(self, builder: Builder, domain: str, op_type: str) -> None:
        self._builder = builder
        self._domain = domain
        self.__name__ = op_type

    def __call__(
        self, /, *inputs: Any, outputs: Any = None, name: str | None = None, **attributes: Any
    ) -> Any:
        return self._builder.call(self._domain, self.__name__, inputs, attributes, outputs, name)

    def _signature(self) -> Any:
        opsets = self._builder.state.model.opset_imports
        version = opsets.get(self._domain) or default_version(self.__name__, self._domain)
        return find_signature(self.__name__, self._domain, version)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        signature = self._signature()
        return signature and inspect.cleandoc(signature.schema.doc or "")

    @property
    def __signature__(self) -> inspect.Signature:
        signature, make = self._signature(), inspect.Parameter
        if signature is None:
            return inspect.signature(self.__call__)
        last_required = signature.min_inputs
        parameters = [
            make(p.name, make.VAR_POSITIONAL)
            if p.variadic
            else make(
                p.name, make.POSITIONAL_OR_KEYWORD, default=make.empty if index < last_required else None
            )
            for index, p in enumerate(signature.inputs)
        ]
        for key in dict.fromkeys([*sorted(signature.attribute_types), "outputs", "name"]):
            if all(parameter.name != key for parameter in parameters):
                default = make.empty if key in signature.required_attributes else None
                parameters.append(make(key, make.KEYWORD_ONLY, default=default))
        return inspect.Signature(parameters)

    def __repr__(self) -> str:
        return f"<operator {self.__name__}{self.__signature__}>"


# The stub gives each of these its own methods.
OnnxOperators = MlOperators = MicrosoftOperators = Domain
