"""Every node of three published models, computed from onnxruntime's own values for its inputs.

Whole runs say less: a quantised value on a rounding edge, or the phase of a silent frequency bin, turns a
last-bit difference into a large one, even between two optimisation levels of onnxruntime.
"""

import numpy as np
import onnx
import pytest

from modeleditor._files.loading import read_ir
from modeleditor_runtime._cpu.provider import CpuProvider
from modeleditor_runtime._graph.lowering import lower_node
from modeleditor_runtime._interface.provider import Partition, RunContext

ort = pytest.importorskip("onnxruntime")
hub = pytest.importorskip("huggingface_hub")

TOKENS = np.array([[0, 50, 83, 54, 156, 57, 0]])
MODELS = {
    "Xenova/all-MiniLM-L6-v2": (
        "onnx/model_quantized.onnx",
        {"input_ids": TOKENS + 2000, "attention_mask": TOKENS * 0 + 1, "token_type_ids": TOKENS * 0},
    ),
    "rhasspy/piper-voices": (
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        {"input": TOKENS, "input_lengths": np.array([7]), "scales": np.float32([0, 1, 0])},
    ),
    "onnx-community/Kokoro-82M-v1.0-ONNX": (
        "onnx/model.onnx",
        {"input_ids": TOKENS, "style": np.full((1, 256), 0.02, np.float32), "speed": np.float32([1.5])},
    ),
}


def every_value(path, feeds):
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options)
    return feeds | dict(zip(names, session.run(None, feeds), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("repository", MODELS)
def test_each_node_agrees_with_onnxruntime(repository):
    name, feeds = MODELS[repository]
    path = hub.hf_hub_download(repository, name)
    model, values = read_ir(path), every_value(path, feeds)
    values |= {name: value.const_value.numpy() for name, value in model.graph.initializers.items()}
    provider = CpuProvider({"compiled_kernels": "always"})
    for source in model.graph:
        if source.op_type in ("Constant", "RandomNormalLike", "RandomUniformLike"):
            continue
        node = lower_node(source, model.opset_imports)
        inputs, outputs = (tuple(filter(None, dict.fromkeys(names))) for names in (node.inputs, node.outputs))
        executable = provider.compile(Partition("node", (node,), inputs, outputs, {}))
        results = executable.run([values[name] for name in inputs], (), RunContext())
        for result, expected in zip(results, map(values.get, outputs), strict=True):
            largest = (
                np.abs(expected[np.isfinite(expected)]).max(initial=0) if expected.dtype.kind == "f" else 0
            )
            np.testing.assert_allclose(result, expected, 0, 2e-5 * largest, err_msg=str(node), strict=True)
