"""Whole models as onnxruntime's transformer optimiser writes them."""

import warnings

import exports
import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import check, simplify

ort = pytest.importorskip("onnxruntime")
pytestmark = [pytest.mark.slow, pytest.mark.exports]

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(0, 100, (2, 20))


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def mask(length):
    return (np.arange(length) < np.array([[length], [length - 6]])).astype(np.int64)


TEXT = {"input_ids": IDS, "attention_mask": mask(20)}
DECODING = {
    "input_ids": IDS,
    "position_ids": IDS % 32,
    "attention_mask": mask(23),
    "past": floats(2, 2, 4, 3, 16),
}
DIFFUSION = {"sample": floats(2, 4, 6, 6), "time": floats(2, 64), "context": floats(2, 5, 64)}
# The recipe, the feeds, and what the optimiser must write for the test to mean something.
FUSABLE = {
    "Gpt2": ("gpt2", DECODING, "Attention EmbedLayerNormalization"),
    "T5": ("t5", TEXT, "RelativePositionBias"),
    "Vit": ("vit", {"pixel_values": floats(2, 3, 16, 16)}, "Attention"),
    "Whisper": ("bart", {"input_features": floats(2, 8, 32)}, "Attention"),
    "UNet": ("unet", DIFFUSION, "NhwcConv GroupNorm SkipGroupNorm BiasSplitGelu BiasAdd MultiHeadAttention"),
}
EXPORTED = {"minilm": "bert", "gpt2": "gpt2", "t5": "t5", "vit": "vit", "unet": "unet"}


def optimised(original, recipe, folder, *sizes, packed=False):
    from onnxruntime.transformers.optimizer import optimize_model

    model, path = optimize_model(str(original), recipe, *sizes, opt_level=0), folder / "optimised.onnx"
    if packed:
        model.convert_to_packing_mode()
    model.save_model_to_file(str(path))
    return path


def typed(path, feeds):
    """The optimiser may narrow the inputs to int32."""
    return {value.name: feeds[value.name].astype(value.dtype) for value in me.load(path).inputs}


def by_onnxruntime(path, feeds):
    return ort.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run(None, typed(path, feeds))


def require_agreement(path, feeds, expected, operators="", tolerance=1e-4):
    model, feeds = me.load(path), typed(path, feeds)
    assert {node.op_type for node in model.find() if node.domain} >= {*operators.split()}
    assert any(node.domain for node in model.find())
    options = rt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    plain = simplify(model, plain=True, inputs=feeds).model
    assert not any(node.domain for node in plain.find())
    results = [ort.InferenceSession(plain.to_proto().SerializeToString()).run(None, feeds)]
    for provider in ("cpu", "webgpu"):
        with rt.InferenceSession(path, options, [provider]) as session:
            results.append(session.run(None, feeds))
        (checked,) = check(path, provider, inputs=feeds).checks
        assert checked.verdict == "pass", (provider, checked.message)
    for outputs in results:
        for found, right in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(found, right, 0, tolerance * np.abs(right).max(), strict=True)


def answers(path, original, feeds):
    """Its CPU provider lacks what the optimiser writes for CUDA."""
    try:
        return by_onnxruntime(path, feeds)
    except ort.capi.onnxruntime_pybind11_state.NotImplemented:
        return by_onnxruntime(original, feeds)


@pytest.mark.parametrize("name", FUSABLE)
def test_what_each_recipe_fuses(name, tmp_path):
    torch = pytest.importorskip("torch")
    from architectures import fusable_models
    from architectures.torch_models import prepared

    (recipe, feeds, operators), original = FUSABLE[name], tmp_path / "original.onnx"
    axes = {
        key: {0: "batch", 1: "all" if key == "attention_mask" and "past" in feeds else "tokens"}
        if x.dtype == np.int64
        else {1: "batch", 3: "earlier"}
        if key == "past"
        else {0: "batch"}
        for key, x in feeds.items()
    }
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            prepared(getattr(fusable_models, name)(), list(feeds)).model,
            tuple(map(torch.from_numpy, feeds.values())),
            original,
            input_names=list(feeds),
            dynamic_axes=None if name == "UNet" else axes,  # on which its recipe fails
            opset_version=17,
            dynamo=False,
        )
    path = optimised(original, recipe, tmp_path, fusable_models.HEADS, fusable_models.WIDTH)
    require_agreement(path, feeds, answers(path, original, feeds), operators)


@pytest.mark.parametrize("name", EXPORTED)
def test_exports_of_transformers(name, tmp_path):
    original, feeds = exports.export(name, "script", dynamic=True), exports.feeds(name, 2)
    path = optimised(original, EXPORTED[name], tmp_path)
    require_agreement(path, feeds, answers(path, original, feeds))


@pytest.fixture
def minilm():
    return pytest.importorskip("huggingface_hub").hf_hub_download(
        "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
    )


SENTENCES = TEXT | {"input_ids": IDS + 2000, "token_type_ids": IDS % 2}


def test_published_minilm(minilm, tmp_path):
    path = optimised(minilm, "bert", tmp_path)
    require_agreement(path, SENTENCES, by_onnxruntime(path, SENTENCES), "Attention EmbedLayerNormalization")


def test_published_minilm_in_packing_mode(minilm, tmp_path):
    path = optimised(minilm, "bert", tmp_path, packed=True)
    (padded,) = by_onnxruntime(minilm, SENTENCES)
    expected = np.where(SENTENCES["attention_mask"][..., None], padded, 0)
    require_agreement(path, SENTENCES, [expected], "RemovePadding PackedAttention RestorePadding")


def test_published_minilm_quantised(minilm, tmp_path):
    """A code on a rounding edge may go either way, so the measure is what quantising itself costs."""
    from onnxruntime.quantization import quantize_dynamic

    path, options = tmp_path / "quantised.onnx", {"DefaultTensorType": 1}
    quantize_dynamic(optimised(minilm, "bert", tmp_path), path, extra_options=options)
    (expected,), (exact,) = (by_onnxruntime(model, SENTENCES) for model in (path, minilm))
    cost = np.abs(expected - exact).max() / np.abs(expected).max()
    require_agreement(path, SENTENCES, [expected], "QAttention QEmbedLayerNormalization", cost / 2)
