"""What onnxruntime's CPU kernels of the model builder's operators refuse, or get wrong."""

import onnx

import modeleditor as me


def windowed_state(case):
    (node,) = me.load(case.model).nodes
    return node.attributes.get("state_window") and "its CPU kernel keeps only the last state"


def implied_heads(case):
    (node,) = me.load(case.model).nodes
    return len(node.inputs[0].shape) == 3 and not node.attributes.get("num_heads") and "it needs num_heads"


def ragged_batch(case):
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer}
    lengths = (arrays | case.feeds)[case.model.graph.node[0].input[8]]
    return len(set(lengths)) > 1 and "it is wrong for all but the longest sequences of a batch"


DEPARTURES = {
    "SparseAttention": ragged_batch,
    "CausalConvWithState": windowed_state,
    "LinearAttention": windowed_state,
    "MRotaryEmbedding": implied_heads,
}
