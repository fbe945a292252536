"""What onnxruntime's CPU kernels of the optimiser's operators refuse, or crash on."""

import modeleditor as me


def attention(case):
    (node,) = me.load(case.model).nodes
    mask = [*node.inputs, *[None] * 5][3 if node.op_type == "Attention" else 5]
    if node.attributes.get("do_rotary"):
        return "only its CUDA kernel rotates"
    if mask is not None and len(mask.shape) == 4:
        return "only its CUDA kernel takes a mask of rank 4"
    if len(node.inputs) < 3 or node.inputs[2] is None:
        return "it needs the optional bias"
    if node.op_type == "Attention" and len(node.inputs) > 5 and node.inputs[4] is not None:
        return "it refuses a past beside an attention_bias"
    return None


def embedding(case):
    (node,) = me.load(case.model).nodes
    if not all(isinstance(size, int) for x in node.inputs[2:7] if x is not None for size in x.shape):
        return "its inference needs tables of fixed sizes"
    if node.op_type == "EmbedLayerNormalization" and len(node.outputs) == 1:
        return "it needs the optional mask_index"
    return None


DEPARTURES = {
    "QEmbedLayerNormalization": embedding,
    "EmbedLayerNormalization": embedding,
    "Attention": attention,
    "QAttention": attention,
}
