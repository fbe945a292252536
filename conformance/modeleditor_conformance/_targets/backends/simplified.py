"""The simplifier as a target: each case is simplified, checked as a file, and run unoptimised on the CPU."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path
from typing import Any

import onnx

from ..._cases.trial import Variation
from ..._errors import TargetUnavailable
from ..backend import Backend, Script

_SIZES = ("declared", "named", "alike")


class SimplifiedBackend(Backend):
    def __init__(self, argument: str, options: dict[str, str]) -> None:
        super().__init__(argument, options)
        self.sizes = options.get("sizes", "declared")
        if options.keys() - {"sizes"} or self.sizes not in _SIZES:
            raise TargetUnavailable(f"the one option of simplified is sizes, which is one of {list(_SIZES)}")

    def describe(self) -> dict[str, str]:
        return {"modeleditor": metadata.version("modeleditor")}

    def applicable(self, model: onnx.ModelProto, variation: Variation) -> Variation:
        # Fed weights would leave the rules nothing to do, and a neighbour shares nothing with them.
        return super().applicable(model, variation).without("storage", "neighbour")

    def open(self, model: onnx.ModelProto, variation: Variation, folder: Path) -> Any:
        return simplified_session(with_sizes(model, self.sizes))

    def close(self, session: Any) -> None:
        session.close()

    def script(self, model: onnx.ModelProto, variation: Variation) -> Script:
        return Script(
            [f"session = simplified_session(with_sizes(model, {self.sizes!r}))"],
            helpers=[with_sizes, simplified_session, require_same_kind_of_file],
        )


# Reproducers hold the source of these, so each imports what it needs.


def with_sizes(model: onnx.ModelProto, sizes: str) -> onnx.ModelProto:
    """Hide the inputs' sizes behind names: one for each size, or one for all, which nothing holds equal."""
    if sizes == "declared":
        return model
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    for value in changed.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = "n" if sizes == "alike" else dim.dim_param or f"n{dim.dim_value}"
    for value in changed.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return changed


def simplified_session(model: onnx.ModelProto) -> Any:
    import modeleditor as me
    import modeleditor_runtime as rt
    from modeleditor_runtime.internal import simplified

    options = rt.SessionOptions()
    options.graph_optimization_level = rt.GraphOptimizationLevel.ORT_DISABLE_ALL
    result = simplified(me.load(model))[0].to_proto()
    require_same_kind_of_file(model, result)
    try:
        return rt.InferenceSession(result, options, ["cpu"])
    except rt.Unsupported as error:
        rt.InferenceSession(model, options, ["cpu"]).close()
        raise RuntimeError(f"only the simplified model is declined: {error}") from error


def require_same_kind_of_file(model: onnx.ModelProto, result: onnx.ModelProto) -> None:
    """As valid as the original, at its opsets, with its interface, and with no new operator outside ONNX."""

    def foreign(nodes: Any) -> set[tuple[str, str]]:
        found = {
            (node.domain, node.op_type) for node in nodes if not onnx.defs.has(node.op_type, node.domain)
        }
        return found.union(*(foreign(attribute.g.node) for node in nodes for attribute in node.attribute))

    def operators(proto: onnx.ModelProto) -> set[tuple[str, str]]:
        return foreign([*proto.graph.node, *(node for function in proto.functions for node in function.node)])

    def interface(graph: onnx.GraphProto) -> list[Any]:
        stored = {tensor.name for tensor in graph.initializer}
        inputs = [(value.name, str(value.type), value.name in stored) for value in graph.input]
        return [inputs, [(value.name, value.type.tensor_type.elem_type) for value in graph.output]]

    def fault(proto: onnx.ModelProto) -> Exception | None:
        try:
            onnx.checker.check_model(proto, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            return error
        return None

    opsets = {entry.domain: entry.version for entry in model.opset_import}
    if any(opsets.get(entry.domain, entry.version) != entry.version for entry in result.opset_import):
        raise RuntimeError("the simplified model has another opset")
    if added := operators(result) - operators(model):
        raise RuntimeError(f"the simplified model has operators that are not standard: {sorted(added)}")
    if interface(result.graph) != interface(model.graph):
        raise RuntimeError(
            f"the interface changed from {interface(model.graph)} to {interface(result.graph)}"
        )
    if (error := fault(result)) and not fault(model):
        raise RuntimeError(f"the simplified model is not valid: {error}")
