"""Real architectures as onnxruntime's quantisers and sessions rewrite them, on both providers."""

import functools

import exports
import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from modeleditor_conformance import check

ort = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.exports,
    pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning"),
]

Type = quantization.QuantType
STATIC = {
    "qoperator": {"quant_format": quantization.QuantFormat.QOperator, "activation_type": Type.QUInt8},
    "qdq": {},
    "qdq16": {"activation_type": Type.QUInt16, "extra_options": {"UseQDQContribOps": True}},
}
FORMS = [(form, saved) for form in ("float", "dynamic", *STATIC) for saved in (False, True)][1:]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, name):
        self.samples = (exports.feeds(name, seed=seed) for seed in range(2))

    def get_next(self):
        return next(self.samples, None)


def by_onnxruntime(model, feeds, level="ORT_DISABLE_ALL", save_to=""):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(save_to), 3
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, feeds)


@pytest.fixture(scope="module")
def rewritten(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rewritten")

    @functools.cache
    def rewrite(name, form, saved):
        source, path = exports.export(name, "script", dynamic=True), folder / f"{name}-{form}-{saved}.onnx"
        # With 7-bit weights, onnxruntime's sums do not saturate on any x86.
        if saved:
            by_onnxruntime(rewrite(name, form, False), exports.feeds(name), "ORT_ENABLE_EXTENDED", path)
        elif form == "dynamic":
            weights = Type.QUInt8 if name == "resnet" else Type.QInt8
            quantization.quantize_dynamic(source, path, weight_type=weights, reduce_range=True)
        elif form in STATIC:
            quantization.quantize_static(source, path, Samples(name), reduce_range=True, **STATIC[form])
        return source if form == "float" and not saved else path

    return rewrite


def gap(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("form", "saved"), FORMS)
@pytest.mark.parametrize("name", ["lstm", "gpt2", "minilm", "resnet"])
def test_a_rewritten_model_agrees_and_passes_check(name, form, saved, rewritten, open_session):
    path, feeds = rewritten(name, form, saved), exports.feeds(name)
    expected, unquantised = (by_onnxruntime(p, feeds) for p in (path, rewritten(name, "float", False)))
    for provider in ("cpu", "webgpu"):
        with open_session(path, provider) as session:
            for ours, theirs, exact in zip(session.run(None, feeds), expected, unquantised, strict=True):
                # After one code rounds the other way, later ones round afresh. `check` is strict.
                assert gap(ours, theirs) < min(1.5 * gap(theirs, exact), 0.05) + 1e-5, provider
    checks = check(path, ["cpu", "webgpu"], inputs=feeds).checks
    assert [(one.verdict, one.message) for one in checks if one.verdict != "pass"] == []


def test_quantised_minilm_is_as_near_to_onnxruntime_as_that_is_to_itself(open_session):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    samples = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        for ids in np.random.default_rng(0).integers(1000, 30000, (16, 1, 32))
    ]

    def outputs(session):
        return [session.run(None, feeds)[0] for feeds in samples]

    nudged = onnx.load(path)
    for tensor in nudged.graph.initializer:
        if tensor.name.endswith("LayerNorm.weight"):
            tensor.raw_data = np.nextafter(onnx.numpy_helper.to_array(tensor), np.inf).tobytes()
    expected = outputs(ort.InferenceSession(path))
    sessions = {provider: open_session(path, provider) for provider in ("cpu", "webgpu")}
    sessions["one ulp"] = ort.InferenceSession(nudged.SerializeToString())
    gaps = {name: list(map(gap, outputs(session), expected)) for name, session in sessions.items()}
    print({name: f"mean {np.mean(found):.1%}, most {max(found):.1%}" for name, found in gaps.items()})
    assert max(gaps["cpu"] + gaps["webgpu"]) < 1.5 * max(gaps["one ulp"])
    assert [one.verdict for one in check(path, ["cpu", "webgpu"], inputs=samples[0]).checks] == ["pass"] * 2
