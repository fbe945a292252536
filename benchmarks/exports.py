"""Real architectures with seeded weights, as torch's two exporters write them. Exports are cached."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

EXPORTERS = ("script", "dynamo")
UNEXPORTABLE = {("swin", "dynamo"), ("t5", "dynamo")}  # torch fails on these
FOLDER = platformdirs.user_cache_path("modeleditor") / "exports"


class Input(NamedTuple):
    shape: tuple[int, ...]
    """The first axis is the batch, of 1."""
    tokens: int = 0
    """For integers, how many values there are."""
    free: tuple[int, ...] = (0,)
    """The axes that a dynamic export leaves open."""


def _library(name: str, **config: Any) -> Callable[[], Any]:
    def build() -> Any:
        import transformers

        kind = getattr(transformers, name)
        return kind(kind.config_class(**config))

    return build


def _own(name: str) -> Callable[[], Any]:
    def build() -> Any:
        from architectures import torch_models

        return getattr(torch_models, name)()

    return build


def _image(side: int, free: tuple[int, ...] = (0,)) -> dict[str, Input]:
    return {"pixel_values": Input((1, 3, side, side), free=free)}


_TEXT = {"input_ids": Input((1, 12), 1000, (0, 1)), "attention_mask": Input((1, 12), 1, (0, 1))}
_SMALL = {"hidden_size": 192, "num_hidden_layers": 4, "num_attention_heads": 3, "intermediate_size": 384}
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}

MODELS: dict[str, tuple[Callable[[], Any], dict[str, Input]]] = {
    "resnet": (_library("ResNetForImageClassification"), _image(224)),
    "mobilenet": (_library("MobileNetV2ForImageClassification", initializer_range=0.3), _image(96)),
    "convnext": (_library("ConvNextForImageClassification", hidden_sizes=[32, 64, 96, 128]), _image(96)),
    "vit": (_library("ViTForImageClassification", **_SMALL), _image(224)),
    "swin": (_library("SwinForImageClassification", embed_dim=48, depths=[2, 2, 2, 2]), _image(224)),
    "segformer": (_library("SegformerForSemanticSegmentation"), _image(128)),
    "detr": (_own("detr"), _image(128)),
    "minilm": (_library("BertModel", vocab_size=1000, **_MINILM), _TEXT),
    "gpt2": (
        _library("GPT2LMHeadModel", vocab_size=1000, n_embd=128, n_layer=3, n_head=4, use_cache=False),
        _TEXT,
    ),
    "llama": (
        _library("LlamaForCausalLM", vocab_size=1000, num_key_value_heads=1, use_cache=False, **_SMALL),
        _TEXT,
    ),
    "t5": (_library("T5EncoderModel", vocab_size=1000, d_model=128, d_ff=256, num_layers=3), _TEXT),
    "wav2vec2": (
        _library("Wav2Vec2ForCTC", conv_dim=[64] * 7, **_SMALL),
        {"input_values": Input((1, 4000), free=(0, 1))},
    ),
    "unet": (_own("UNet"), _image(64, free=(0, 2, 3))),
    "yolo": (_own("Detector"), _image(96)),
    "shufflenet": (_own("ShuffleNet"), _image(64)),
    "lstm": (_own("Tagger"), {"input_ids": Input((1, 12), 1000, (0, 1))}),
    "gru": (_own("Reader"), {"pixel_values": Input((1, 1, 16, 64))}),
    "encoder": (_own("Encoder"), {"features": Input((1, 10, 64), free=(0, 1))}),
}


def feeds(name: str, batch: int = 1, seed: int = 0) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    return {
        key: random.integers(1, given.tokens + 1, (batch, *given.shape[1:])) % max(given.tokens, 2)
        if given.tokens
        else random.standard_normal((batch, *given.shape[1:]), np.float32)
        for key, given in MODELS[name][1].items()
    }


def export(name: str, exporter: str, *, dynamic: bool) -> Path:
    """With fixed sizes the batch is 1. The exporters' own optimisers are left at their defaults."""
    path = FOLDER / f"{name}-{exporter}-{'dynamic' if dynamic else 'fixed'}.onnx"
    if path.exists():
        return path
    import torch
    from architectures.torch_models import prepared

    build, inputs = MODELS[name]
    torch.manual_seed(0)
    sample = tuple(map(torch.from_numpy, feeds(name, 2 if dynamic else 1).values()))
    options: dict[str, Any] = {"dynamo": exporter == "dynamo", "input_names": list(inputs)}
    if exporter == "dynamo":
        free = tuple(dict.fromkeys(given.free, torch.export.Dim.DYNAMIC) for given in inputs.values())
        options |= {"external_data": False, "dynamic_shapes": (free,) if dynamic else None}
    elif dynamic:
        options["dynamic_axes"] = {
            key: {axis: f"size{axis}" if axis else "batch" for axis in given.free}
            for key, given in inputs.items()
        }
    FOLDER.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(prepared(build(), list(inputs)), sample, path.with_suffix(".part"), **options)
    return path.with_suffix(".part").rename(path)
