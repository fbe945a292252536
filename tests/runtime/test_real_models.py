"""Published models on both providers, against onnxruntime."""

import itertools
import json
import subprocess
import sys

import minilm_similarity
import numpy as np
import onnxruntime as ort
import pytest
import resnet50
import smollm2
from huggingface_hub import hf_hub_download
from speed import workloads

pytestmark = pytest.mark.slow


def error_of(actual, expected):
    assert actual.shape == expected.shape
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"error: {error:.1e} of the largest output")
    return error


def minilm_path(name="model"):
    return hf_hub_download(minilm_similarity.REPOSITORY, f"onnx/{name}.onnx")


@pytest.fixture(scope="module")
def resnet_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("resnet") / "resnet.onnx"
    resnet50.build_resnet50().save(path)
    return path


def test_minilm(open_session, provider):
    session, feeds = (
        open_session(minilm_path(), provider),
        minilm_similarity.tokenize(minilm_similarity.SENTENCES),
    )
    assert (
        error_of(session.run(None, feeds)[0], ort.InferenceSession(minilm_path()).run(None, feeds)[0]) < 1e-4
    )
    _, kitten, rates = minilm_similarity.similarities(session, minilm_similarity.SENTENCES)[0]
    assert kitten > 0.5 > rates


def test_resnet50(open_session, provider, resnet_path):
    feeds = {"pixels": resnet50.pixels()}
    (logits,) = open_session(resnet50.build_resnet50(), provider).run(None, feeds)
    assert error_of(logits, ort.InferenceSession(resnet_path).run(None, feeds)[0]) < 1e-4
    assert "cat" in resnet50.labels()[str(logits.argmax())]


def test_piper(open_session, provider):
    path, feeds = hf_hub_download(*workloads.PIPER), workloads.piper_feeds()
    assert (
        error_of(
            open_session(path, provider).run(None, feeds)[0], ort.InferenceSession(path).run(None, feeds)[0]
        )
        < 1e-3
    )


def test_smollm2_gives_onnxruntimes_tokens_and_stops_compiling(tmp_path):
    model, prompt = smollm2.build_smollm2(), smollm2.prompt_tokens()
    model.save(tmp_path / "m.onnx")
    expected = list(itertools.islice(smollm2.generate(ort.InferenceSession(tmp_path / "m.onnx"), prompt), 32))
    assert "sky" in smollm2.load_tokenizer().decode(expected)
    assert (
        list(itertools.islice(smollm2.generate(smollm2.open_session(model, "cpu"), prompt), 32)) == expected
    )
    session = smollm2.open_session(model, "webgpu")
    assert list(smollm2.generate_in_place(session, prompt, len(prompt) + 7)) == expected[:8]
    device, stream = session._providers.preferred.device, smollm2.generate(session, prompt)
    tokens = list(itertools.islice(stream, 4))
    compiled = device.shaders_compiled
    assert tokens + list(itertools.islice(stream, 28)) == expected
    assert device.shaders_compiled == compiled
    assert {cache.location for cache in stream.gi_frame.f_locals["caches"]} == {"gpu-buffer"}


RUN_COMPILED = """
import sys, numpy as np, modeleditor_runtime as rt
session = rt.InferenceSession("m_ctx.onnx", providers=["webgpu"])
for name in sys.argv[1:]:
    np.save(name + ".npy", session.run(None, dict(np.load(name + ".npz")))[0])
"""


@pytest.mark.parametrize("name", ["minilm", "resnet"])
def test_a_compiled_model_gives_the_same_outputs_in_a_new_process(open_session, tmp_path, resnet_path, name):
    if name == "minilm":
        feeds = minilm_similarity.tokenize(minilm_similarity.SENTENCES)
        path, inputs = minilm_path(), [feeds, {key: value[:1, :9] for key, value in feeds.items()}]
    else:
        path, inputs = resnet_path, [{"pixels": resnet50.pixels().repeat(batch, 0)} for batch in (1, 2)]
    session = open_session(
        path, "webgpu", {"ep.context_enable": "1", "ep.context_file_path": tmp_path / "m_ctx.onnx"}
    )
    for index, feeds in enumerate(inputs):
        np.savez(tmp_path / f"{index}.npz", **feeds)
    subprocess.run([sys.executable, "-c", RUN_COMPILED, "0", "1"], cwd=tmp_path, check=True)
    for index, feeds in enumerate(inputs):
        np.testing.assert_array_equal(np.load(tmp_path / f"{index}.npy"), session.run(None, feeds)[0])


USE_LIBRARIES = """
import json, sys, numpy as np
provider, minilm, voice = sys.argv[1:]
if provider != "onnxruntime":
    import modeleditor_runtime
    modeleditor_runtime.stand_in_for_onnxruntime(provider)
from fastembed import TextEmbedding
from piper import PiperVoice, SynthesisConfig

embedder = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=minilm)
speaker = PiperVoice.load(voice)
(chunk,) = speaker.synthesize("Hello there.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
embeddings = list(embedder.embed(["A cat sleeps.", "Rates rose."]))
np.savez(provider, embeddings=embeddings, audio=chunk.audio_float_array)
print(json.dumps([session.get_providers()[0] for session in (embedder.model.model, speaker.session)]))
"""


def test_fastembed_and_piper_run_unmodified(tmp_path):
    (tmp_path / "model.onnx").symlink_to(minilm_path())
    for name in ("tokenizer.json", "config.json", "tokenizer_config.json", "special_tokens_map.json"):
        (tmp_path / name).symlink_to(hf_hub_download(minilm_similarity.REPOSITORY, name))
    hf_hub_download(workloads.PIPER[0], f"{workloads.PIPER[1]}.json")
    for provider, used in [("onnxruntime", "CPU"), ("cpu", "CPU"), ("webgpu", "WebGpu")]:
        command = [sys.executable, "-c", USE_LIBRARIES, provider, tmp_path, hf_hub_download(*workloads.PIPER)]
        assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == [f"{used}ExecutionProvider"] * 2
        actual, expected = np.load(tmp_path / f"{provider}.npz"), np.load(tmp_path / "onnxruntime.npz")
        assert error_of(actual["embeddings"], expected["embeddings"]) < 1e-4
        assert error_of(actual["audio"], expected["audio"]) < 1e-3
