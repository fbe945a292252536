"""Published models, converted on one input and run by onnxruntime's WebGPU provider on another."""

import os
import subprocess
import sys
import time

import exports
import minilm_similarity
import numpy as np
import pytest
import resnet50
import smollm2
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import convert, open_target
from modeleditor_conformance._check.feeding.decoding import first_feeds
from modeleditor_conformance._check.specimen import Specimen

pytestmark = pytest.mark.slow

TEXTS = ("The cat sleeps on the sofa.", "Interest rates rose again in the spring, and few were surprised.")


def exported(repository):
    folder = exports.FOLDER / repository.replace("/", "-")
    if not (folder / "tokenizer.json").exists():
        command = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "onnx", "-m", repository]
        subprocess.run([*command, folder], env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}, check=True)
    return folder


def minilm(cpu):
    path = hf_hub_download(minilm_similarity.REPOSITORY, "onnx/model.onnx")
    return me.load(path), [minilm_similarity.tokenize((text, "Yes.")) for text in TEXTS]


def resnet(cpu):
    pixels = resnet50.pixels()
    return resnet50.build_resnet50(), [{"pixels": x.copy()} for x in (pixels, pixels[:, ::-1, ::-1] * 1.2)]


def t5_encoder(cpu):
    folder = exported("google-t5/t5-small")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = (np.array([tokenizer.encode(f"translate English to German: {text}").ids]) for text in TEXTS)
    return me.load(folder / "encoder_model.onnx"), [
        {"input_ids": x, "attention_mask": x * 0 + 1} for x in ids
    ]


def t5_decoder(cpu):
    encoder, sets = t5_encoder(cpu)
    return me.load(exported("google-t5/t5-small") / "decoder_model_merged.onnx"), [
        {
            "input_ids": np.zeros((1, 1), np.int64),
            "encoder_attention_mask": feeds["attention_mask"],
            "encoder_hidden_states": cpu.run(encoder.to_proto(), feeds).outputs[0],
        }
        for feeds in sets
    ]


def smol(cpu):
    questions = (smollm2.QUESTION, "Name three rivers of Europe, and their lengths.")
    sets = [{"input_ids": np.array([smollm2.prompt_tokens(question)])} for question in questions]
    return me.load(exported(smollm2.REPOSITORY) / "model.onnx"), sets


@pytest.mark.parametrize("source", [minilm, resnet, t5_encoder, t5_decoder, smol])
def test_a_converted_model_is_within_a_hundredth_on_new_inputs(source):
    with open_target("ort-cpu", timeout=600) as cpu, open_target("ort-webgpu", timeout=600) as gpu:
        model, (given, new) = source(cpu)
        started = time.monotonic()
        done = convert(model, inputs=given, targets=gpu)
        seconds, protos = time.monotonic() - started, (model.to_proto(), done.model.to_proto())
        feeds = first_feeds(Specimen(model).graph, new, {}, 0)
        pairs = zip(cpu.run(protos[0], feeds).outputs, gpu.run(protos[1], feeds).outputs, strict=True)
    error = max(np.abs(actual - expected).max() / np.ptp(expected) for expected, actual in pairs)
    size = protos[1].ByteSize() / protos[0].ByteSize()
    print(
        f"\n{source.__name__}: {seconds:.0f} s, size {size:.2f}, {len(done.kept)} of"
        f" {len(done.kept) + done.converted} nodes kept, error {error:.2%} on new inputs; {done.errors}"
    )
    assert error < 0.01 and size <= 0.6


def test_a_model_past_2_gb_is_converted(tmp_path):
    numbers, model = np.random.default_rng(0), me.Model()
    x = model.input("x", np.float32, [1, 8192])
    for _ in range(9):
        x = model.op.Tanh(x @ model.initializer(numbers.standard_normal((8192, 8192), np.float32) / 128))
    model.output(x, "y")
    model.save(tmp_path / "big.onnx")
    feeds = {"x": numbers.standard_normal((1, 8192), np.float32)}
    (expected,) = rt.InferenceSession(model).run(None, feeds)
    del model, x

    convert(tmp_path / "big.onnx", inputs=feeds).model.save(tmp_path / "half.onnx")
    sizes = [sum(file.stat().st_size for file in tmp_path.glob(f"{name}.*")) for name in ("big", "half")]
    assert sizes[0] > 2**31 and sizes[1] < 0.51 * sizes[0]
    (actual,) = rt.InferenceSession(tmp_path / "half.onnx").run(None, feeds)
    assert np.abs(actual - expected).max() < 0.01 * np.ptp(expected)
