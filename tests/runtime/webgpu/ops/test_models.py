"""Models in which a last-bit difference grows large, so that each is judged by what limits its agreement."""

import numpy as np
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download

import modeleditor as me

pytestmark = pytest.mark.slow

TOKENS = np.array([[0, 50, 83, 54, 156, 57, 135, 0]])


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    print(f"relative error: {error:.1e}")
    return error


def test_quantised_minilm_differs_from_onnxruntime_by_less_than_its_quantisation_noise(open_session):
    """A value on a rounding edge moves by a whole step, and later layers then round differently too."""
    exact, quantised = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 32))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    unquantised, expected = (ort.InferenceSession(path).run(None, feeds)[0] for path in (exact, quantised))
    (actual,) = open_session(quantised, "webgpu").run(None, feeds)
    assert relative_error(actual, expected) < relative_error(expected, unquantised) / 2


def test_kokoro_agrees_on_both_sides_of_its_phase(open_session, tmp_path):
    """The model takes the phase of silent frequency bins, which is rounding noise in any runtime."""
    model = me.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    inputs, audio = [value.name for value in model.inputs], model.outputs[0].name
    magnitude, phase = (f"/decoder/decoder/generator/{name}_output_0" for name in ("Sqrt", "Where_1"))
    feeds = {"input_ids": TOKENS, "style": np.full((1, 256), 0.02, np.float32), "speed": np.float32([1.5])}
    whole = model.extract(inputs, [audio, magnitude, phase])
    actual = open_session(whole, "webgpu").run(None, feeds)
    assert np.isfinite(actual[0]).all()

    model.extract(inputs, [magnitude]).save(tmp_path / "before.onnx")
    assert (
        relative_error(actual[1], ort.InferenceSession(tmp_path / "before.onnx").run(None, feeds)[0]) < 1e-2
    )
    model.extract([*inputs, magnitude, phase], [audio]).save(tmp_path / "after.onnx")
    (expected,) = ort.InferenceSession(tmp_path / "after.onnx").run(
        None, feeds | {magnitude: actual[1], phase: actual[2]}
    )
    assert relative_error(actual[0], expected) < 1e-3
