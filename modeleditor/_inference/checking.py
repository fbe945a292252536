"""Checking a whole model, whatever its size."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._files.encoding import Describer, Encoder, Place
from modeleditor._files.saving import inline_rule
from modeleditor._graph.expansion import require_densifiable, require_expandable
from modeleditor._graph.graphs import Copier, model_nodes, release_weights, root_graphs, walk
from modeleditor._graph.storage import SparseTensor
from modeleditor._inference.declaring import declarations
from modeleditor._inference.engine import Inference


def unranked(model: ir.Model) -> list[str]:
    """The inputs and outputs without a rank, which runtimes accept but ONNX's checker does not."""
    values = (*model.graph.inputs, *model.graph.outputs)
    return [
        value.name or "" for value in values if isinstance(value.type, ir.TensorType) and value.shape is None
    ]


def check(model: ir.Model, describe: Describer) -> None:
    if not model.graph.outputs:
        raise ModelError("The model has no outputs")
    # ONNX's checker follows every call.
    require_expandable(model)
    copier = Copier()
    copy = copier.model(model)
    originals = {made: value for value, made in copier.values.items()}
    inference = Inference(copy.opset_imports, copy.functions)
    for node in walk(copy.graph):
        inference.require_known(node)
    inference.graph(copy.graph)
    if names := unranked(model):
        raise ModelError(f"The rank of {names[0]!r} is unknown; declare it with shape=")
    for node in model_nodes(copy):
        signature = inference.signature(node)
        if signature is not None and not signature.is_onnx and not node.domain:
            # ONNX's checker would refuse onnxruntime's one addition to the default domain.
            node.domain = "com.microsoft"
            for graph in root_graphs(copy):
                graph.opset_imports.setdefault(node.domain, 1)

    describe, objection = declarations(model, describe)
    if objection:
        raise ModelError(objection)
    require_densifiable(value.const_value for value in originals if value.dtype == ir.DataType.STRING)
    for value in originals:
        # The checker would give a sparse initializer a sparse type, which no operator takes.
        if isinstance(sparse := value.const_value, SparseTensor):
            value.const_value = sparse.dense()

    stays_inline = inline_rule(copy)

    def place(tensor: ir.TensorProtocol) -> Place | None:
        # The checker takes a location that starts with # for data held in memory, and does not open it.
        return None if stays_inline(tensor) else Place("#weights", 0, tensor.nbytes)

    proto = Encoder(place, lambda value: describe(originals[value])).model(copy)
    release_weights(copy)
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"ONNX's checker refuses the model: {str(error).strip()}") from None
