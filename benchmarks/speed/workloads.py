"""The models and inputs that the runtime is measured on."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import modeleditor as me
from modeleditor_conformance import simplify

from . import networks

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

import minilm_similarity
import resnet50
import smollm2

PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
SENTENCE_IN_PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001

Step = Callable[[], np.ndarray]
Targets = tuple[float | None, float | None]


@dataclass(frozen=True)
class Workload:
    model: Callable[[Path], str]
    """Gives the model's path, saving it in the folder if it has to be built."""
    start: Callable[[Any], Step]
    """Takes a session, and gives the call to time, which returns what to compare."""
    targets: Targets
    """The most that our time may be as a share of onnxruntime's: on WebGPU, on the CPU."""
    tolerance: float = 1e-4
    includes_load: bool = False
    providers: tuple[str, ...] = ("webgpu", "cpu")
    needs_hardware: bool = False
    memory_target: float | None = None
    """The most that our peak memory may be as a share of onnxruntime's."""


def saved(build: Callable[[], me.Model], name: str) -> Callable[[Path], str]:
    def save(folder: Path) -> str:
        path = folder / f"{name}.onnx"
        if not path.exists():
            build().save(path)
        return str(path)

    return save


def downloaded(repository: str, name: str) -> Callable[[Path], str]:
    return lambda _: hf_hub_download(repository, name)


def feeding(make_feeds: Callable[[], dict[str, np.ndarray]]) -> Callable[[Any], Step]:
    def start(session: Any) -> Step:
        feeds = make_feeds()
        return lambda: session.run(None, feeds)[0]

    return start


def one_node(op_type: str, shapes: dict[str, tuple[int, ...]], targets: Targets) -> Workload:
    def build() -> me.Model:
        model = me.Model(opset=21)
        inputs = [model.input(name, np.float32, shape) for name, shape in shapes.items()]
        model.output(getattr(model.op, op_type)(*inputs), name="y")
        return model

    def feeds() -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    return Workload(saved(build, f"{op_type}{shapes['a']}"), feeding(feeds), targets)


def minilm(
    batch: int, length: int, targets: Targets = (0.25, 1.0), file: str = "model", **details: Any
) -> Workload:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    model = downloaded(minilm_similarity.REPOSITORY, f"onnx/{file}.onnx")
    return Workload(model, feeding(lambda: feeds), targets, **details)


def on_noise(build: Callable[[], me.Model], name: str, targets: Targets, **details: Any) -> Workload:
    def start(session: Any) -> Step:
        (x,) = session.get_inputs()
        noise = np.random.default_rng(0).standard_normal(x.shape, np.float32)
        return feeding(lambda: {"x": noise.astype(np.float16) if "16" in x.type else noise})(session)

    return Workload(saved(build, name), start, targets, **details)


def resnet_in_bytes(folder: Path) -> str:
    """In the QDQ form, as onnxruntime's quantiser writes it with a scale for each channel."""
    if not (path := folder / "resnet50-qdq.onnx").exists():
        from onnxruntime import quantization

        model, photos = resnet50.build_resnet50(), iter([{"pixels": resnet50.pixels()}])
        model = simplify(model, verify=False).model
        reader: Any = SimpleNamespace(get_next=lambda: next(photos, None))
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            model.to_proto(), path, reader, per_channel=True, activation_type=unsigned
        )
    return str(path)


def smollm2_in_four_bits(folder: Path) -> str:
    if not (path := folder / "smollm2-q4.onnx").exists():
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        model = smollm2.build_smollm2()
        # The quantiser takes only a MatMul with a float matrix for its weight.
        for node in [node for node in model.nodes if node.op_type in ("MatMul", "Gemm")]:
            weight = node.inputs[1]
            while weight.producer:
                weight = weight.producer.inputs[0]
            matrix = model.initializer(np.ascontiguousarray(weight.numpy().T, np.float32))
            model.replace(node.outputs[0], model.op.MatMul(node.inputs[0], matrix))
        model.prune()
        quantiser = MatMulNBitsQuantizer(model.to_proto(), block_size=32, is_symmetric=True)
        quantiser.process()
        me.load(quantiser.model.model).save(path)
    return str(path)


def silero_vad(folder: Path) -> str:
    return str(importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"))


def listening(session: Any) -> Step:
    chunk = np.random.default_rng(0).standard_normal((1, 576), np.float32) * np.float32(0.1)
    feeds = {"input": chunk, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}

    def step() -> np.ndarray:
        _, feeds["state"] = session.run(None, feeds)
        return feeds["state"]

    return step


def piper_feeds() -> dict[str, np.ndarray]:
    table = json.loads(Path(hf_hub_download(PIPER[0], f"{PIPER[1]}.json")).read_bytes())["phoneme_id_map"]
    ids = [table[symbol][0] for phoneme in f"^{SENTENCE_IN_PHONEMES}" for symbol in (phoneme, "_")] + table[
        "$"
    ]
    # With both noise scales at 0 the voice is deterministic.
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}


def decoding(session: Any) -> Step:
    tokens = smollm2.generate(session, smollm2.prompt_tokens())
    next(tokens)
    return lambda: np.array(next(tokens))


def long_attention(op_type: str, tokens: int) -> Workload:
    """Causal, with 8 heads of 16 channels, so that whole scores would dwarf everything else."""
    x = np.random.default_rng(0).standard_normal((1, tokens, 128), np.float32)

    def build() -> me.Model:
        model = me.Model(opset=23)
        q, microsoft = model.input("x", np.float32, x.shape), model.domain("com.microsoft")
        if op_type == "GroupQueryAttention":
            lengths = np.int32([tokens - 1]), np.array(tokens, np.int32)
            y, *_ = microsoft.GroupQueryAttention(
                q, q, q, None, None, *lengths, num_heads=8, kv_num_heads=8, outputs=3
            )
        elif op_type == "MultiHeadAttention":
            y = microsoft.MultiHeadAttention(q, q, q, num_heads=8, unidirectional=1)
        else:
            y = model.op.Attention(q, q, q, q_num_heads=8, kv_num_heads=8, is_causal=1)
        model.output(y, name="y")
        return model

    return Workload(
        saved(build, f"{op_type}{tokens}"),
        feeding(lambda: {"x": x}),
        (None, None),
        providers=("cpu",),
        memory_target=1.5,
    )


PRODUCTS, CONVOLUTIONS, ENCODERS, QUANTISED, SMALL = (
    (0.25, 1.0),
    (0.3, 1.1),
    (0.3, 1.0),
    (0.35, 1.2),
    (None, 1.5),
)
PHOTO = feeding(lambda: {"pixels": resnet50.pixels()})

WORKLOADS = {
    "MatMul 1024^3": one_node("MatMul", {"a": (1024, 1024), "b": (1024, 1024)}, PRODUCTS),
    "MatMul 1000x777x1023": one_node("MatMul", {"a": (1000, 777), "b": (777, 1023)}, PRODUCTS),
    "MatMul 4096^3": replace(
        one_node("MatMul", {"a": (4096, 4096), "b": (4096, 4096)}, PRODUCTS), needs_hardware=True
    ),
    "MiniLM 1x16": minilm(1, 16),
    "MiniLM 1x128": minilm(1, 128),
    "MiniLM 8x128": minilm(8, 128),
    "SmolLM2, per token": Workload(saved(smollm2.build_smollm2, "smollm2"), decoding, PRODUCTS, tolerance=0),
    "Piper, one sentence": Workload(downloaded(*PIPER), feeding(piper_feeds), PRODUCTS, tolerance=1e-2),
    "ResNet-50": Workload(saved(resnet50.build_resnet50, "resnet50"), PHOTO, CONVOLUTIONS),
    "MobileNetV2": on_noise(networks.mobilenet_v2, "mobilenet", CONVOLUTIONS),
    "SqueezeNet": on_noise(networks.squeezenet, "squeezenet", CONVOLUTIONS),
    "U-Net": on_noise(networks.unet, "unet", CONVOLUTIONS),
    "YOLOv8n": on_noise(networks.yolo, "yolo", CONVOLUTIONS),
    "ViT-S/16": on_noise(networks.vision_transformer, "vit", ENCODERS),
    "Whisper encoder": on_noise(networks.whisper_encoder, "whisper", ENCODERS),
    # A code that rounds the other way changes all later layers, so quantised results differ by percents.
    "MiniLM 1x128, int8": minilm(1, 128, QUANTISED, "model_quantized", tolerance=0.2),
    "ResNet-50, QDQ": Workload(resnet_in_bytes, PHOTO, QUANTISED, tolerance=0.1),
    "SmolLM2, 4 bits": Workload(smollm2_in_four_bits, decoding, QUANTISED, tolerance=0),
    "MobileNetV2, float16": on_noise(
        functools.partial(networks.mobilenet_v2, np.float16), "mobilenet16", (None, None), tolerance=2e-2
    ),
    "silero-vad, per chunk": Workload(silero_vad, listening, SMALL, providers=("cpu",)),
    "LSTM, two layers": on_noise(networks.lstm, "lstm", SMALL, providers=("cpu",)),
    "Random forest": on_noise(networks.random_forest, "forest", SMALL, providers=("cpu",)),
    "One-node model": one_node("Relu", {"a": (4,)}, (1.2, 1.5)),
    "MiniLM, load to first result": minilm(1, 16, (0.7, 1.5), includes_load=True),
    **{
        f"{op_type}, 4,096 tokens": long_attention(op_type, 4096)
        for op_type in ("GroupQueryAttention", "MultiHeadAttention", "Attention")
    },
}
