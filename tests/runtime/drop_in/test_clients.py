"""Unmodified libraries give onnxruntime's answers on both providers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from speed import workloads

pytestmark = pytest.mark.slow

ENVIRONMENT = {
    **os.environ,
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
EXPORTED = {"t5": "google-t5/t5-small", "whisper": "openai/whisper-tiny"}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CLIENTS = ["t5", "whisper", "sentence_transformers", "magika", "rapidocr", "silero_vad"]


# Two seconds at 16 kHz, the same in every run.
SPEAK = """
import sys, numpy as np, scipy.signal
from piper import PiperVoice, SynthesisConfig
voice, steady = PiperVoice.load(sys.argv[1]), SynthesisConfig(noise_scale=0, noise_w_scale=0)
(chunk,) = voice.synthesize("The sky is blue today.", steady)
np.save("speech", scipy.signal.resample_poly(chunk.audio_float_array, 16000, chunk.sample_rate).astype("f"))
"""


def prepare(name, folder):
    if name in EXPORTED:
        export = [
            sys.executable,
            "-m",
            "optimum.commands.optimum_cli",
            "export",
            "onnx",
            "-m",
            EXPORTED[name],
        ]
        subprocess.run([*export, folder], env=ENVIRONMENT, check=True)
    if name == "sentence_transformers":
        (folder / "onnx").mkdir()
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "onnx")
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            shutil.copy(hf_hub_download(MINILM, file), folder)
    if name in ("whisper", "silero_vad"):
        hf_hub_download(workloads.PIPER[0], f"{workloads.PIPER[1]}.json")
        command = [sys.executable, "-c", SPEAK, hf_hub_download(*workloads.PIPER)]
        subprocess.run(command, cwd=folder, env=ENVIRONMENT, check=True)


def answers_of(name, provider, folder):
    command = [sys.executable, Path(__file__).with_name("clients.py"), name, provider, folder]
    result = subprocess.run(command, cwd=folder, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 0 and "FallbackWarning" not in result.stderr, result.stderr
    return dict(np.load(folder / f"{provider}.npz"))


@pytest.fixture(scope="module", params=CLIENTS)
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    prepare(request.param, folder)
    yield request.param, folder, answers_of(request.param, "onnxruntime", folder)
    shutil.rmtree(folder)


def test_a_client_gives_onnxruntimes_answers(client, provider):
    name, folder, expected = client
    actual = answers_of(name, provider, folder)
    assert actual.pop("used").tolist() == [f"{'CPU' if provider == 'cpu' else 'WebGpu'}ExecutionProvider"]
    for key, answer in actual.items():
        assert answer.size and answer.shape == expected[key].shape, key
        if answer.dtype.kind == "f":
            error = np.abs(answer - expected[key]).max() / np.abs(expected[key]).max()
            print(f"{name} on {provider}, {key}: {error:.1e} of the largest")
            assert error < 1e-3, key
        else:
            np.testing.assert_array_equal(answer, expected[key], key)
