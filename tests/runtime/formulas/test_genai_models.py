"""Whole models as onnxruntime-genai's builder writes them."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt

ort = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow

WINDOW = 4
IDS = np.random.default_rng(0).integers(3, 128, (2, 10))
STEPS = [(0, 7), (7, 8), (8, 9), (9, 10)]
SIZES = {
    "vocab_size": 128, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 32,
    "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 64,
    "initializer_range": 0.1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
WINDOWED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 16,
    "linear_value_head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}  # fmt: skip
LONG_ROPE = {
    "original_max_position_embeddings": 8, "sliding_window": WINDOW,
    "rope_parameters": {
        "type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 16, "long_factor": [2.0] * 16,
    },
}  # fmt: skip
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
LINEAR = "LinearAttention LinearAttentionGate CausalConvWithState GatedRMSNorm MRotaryEmbedding"
# The class in transformers, its settings, and what the builder must write for the test to mean something.
MODELS = {
    "llama": ("LlamaForCausalLM", {}, "GroupQueryAttention"),
    "qwen3": ("Qwen3ForCausalLM", {}, "GroupQueryAttention"),
    "gemma2": ("Gemma2ForCausalLM", WINDOWED, "GroupQueryAttention"),
    "gpt-oss": ("GptOssForCausalLM", WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2}, "MoE"),
    "phi3-long": ("Phi3ForCausalLM", LONG_ROPE, "GroupQueryAttention If"),
    "lfm2-moe": (
        "Lfm2MoeForCausalLM",
        EXPERTS | {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
        "MoE",
    ),
    "qwen3.5": ("Qwen3_5ForConditionalGeneration", HYBRID, LINEAR),
    "qwen3.5-moe": (
        "Qwen3_5MoeForConditionalGeneration",
        HYBRID | EXPERTS | {"shared_expert_intermediate_size": 32},
        f"{LINEAR} MoE GatedAdd",
    ),
}
BUILDS = [
    *((name, precision, "cpu") for name in MODELS for precision in ("fp32", "int4")),
    *((name, "int4", "webgpu") for name in ("llama", "gpt-oss", "qwen3.5")),
]


@pytest.fixture
def builder(monkeypatch):
    """It is a script, which imports its neighbours by their bare names."""
    folder = Path(importlib.util.find_spec("onnxruntime_genai").origin).with_name("models")
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module("builder")


def built(builder, folder, name, precision, target, **options):
    import tokenizers
    import torch
    import transformers

    architecture, settings, _ = MODELS[name]
    kind, settings = getattr(transformers, architecture), SIZES | settings
    if "Conditional" in architecture:
        settings = {"text_config": settings, "vision_config": VISION}
    torch.manual_seed(0)
    source, output, cache = (str(folder / part) for part in ("source", "built", "cache"))
    model = kind(kind.config_class(**settings))
    weights = model.state_dict()
    if name == "gpt-oss":  # whose experts are quantised from the float4 codes of the published checkpoint
        for key in [key for key in weights if key.endswith("_proj")]:
            experts, depth, columns = weights[key].shape
            blocks = experts, columns, depth // 32
            weights[f"{key}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
            weights[f"{key}_scales"] = torch.randint(120, 123, blocks, dtype=torch.uint8)
    model.save_pretrained(source, state_dict=weights)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(source)
    # By default, onnxruntime would round the activations to 8 bits beside weights of 4.
    options = [
        f"{key}={value}"
        for key, value in {
            "hf_token": "false",
            "exclude_embeds": "false",
            "accuracy_level": 1,
            **options,
        }.items()
    ]
    arguments = None, source, output, precision, target, cache
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, options))
    return folder / "built" / "model.onnx"


def step(model, session, ids, start, presents):
    """The logits and the caches, by name, after these tokens."""
    batch, length = ids.shape
    sizes = {"batch_size": batch, "kv_cache_dim": SIZES["head_dim"], "past_sequence_length": 0}
    sizes["past_sliding_length"] = WINDOW + 1
    given = {
        "input_ids": ids,
        "attention_mask": np.ones((batch, start + length)),
        "position_ids": start + np.arange(length),
    }
    feeds = {}
    for value in model.inputs:
        if value.name == "position_ids" and len(value.shape) == 3:  # a time, a row and a column that differ
            fed = np.broadcast_to(given[value.name], (3, batch, length)) + np.arange(3)[:, None, None]
        elif value.name == "position_ids":
            fed = np.broadcast_to(given[value.name], ids.shape)
        elif value.name in given:
            fed = given[value.name]
        elif presents:
            fed = presents[value.name.replace("past_key_values", "present").replace("past", "present")]
        else:
            fed = np.zeros([sizes.get(size, size) for size in value.shape])
        feeds[value.name] = fed.astype(value.dtype)
    return dict(zip([value.name for value in model.outputs], session.run(None, feeds), strict=True))


def logits(model, session):
    """Of a prompt and then of single tokens, which overflow a windowed cache more than once."""
    outputs, found = None, []
    for start, end in STEPS:
        outputs = step(model, session, IDS[:, start:end], start, outputs)
        found.append(outputs["logits"].astype(np.float32))
    return np.concatenate(found, 1)


def ours(path, provider):
    options = rt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return rt.InferenceSession(path, options, [provider])


def assert_close(found, expected, dtype):
    tolerance = 1e-2 if dtype == np.float16 else 1e-4
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_both_providers_agree_with_onnxruntime(path):
    model = me.load(path)
    expected = logits(model, ort.InferenceSession(path, providers=["CPUExecutionProvider"]))
    for provider in ("cpu", "webgpu"):
        with ours(path, provider) as session:
            assert_close(logits(model, session), expected, model.outputs[-1].dtype)


@pytest.mark.parametrize(("name", "precision", "target"), BUILDS)
def test_a_prompt_and_later_tokens_give_onnxruntimes_logits(builder, tmp_path, name, precision, target):
    path = built(builder, tmp_path, name, precision, target)
    model = me.load(path)
    wanted = MODELS[name][2].replace("MoE", "QMoE" if precision == "int4" else "MoE").split()
    assert {node.op_type for node in model.nodes} >= {*wanted, *["MatMulNBits"] * (precision == "int4")}
    assert_both_providers_agree_with_onnxruntime(path)


@pytest.mark.parametrize("scheme", ["int8_per_channel", "int4_per_tensor"])
def test_a_quantised_cache_gives_onnxruntimes_logits(builder, tmp_path, scheme):
    steps = np.linspace(0.02, 0.04, 64).reshape(2, -1).tolist() if "channel" in scheme else [0.3, 0.4]
    (file := tmp_path / "scales.json").write_text(
        json.dumps({"scales": {"k_scales": steps, "v_scales": steps}})
    )
    path = built(
        builder, tmp_path, "gemma2", "fp32", "cpu", kv_cache_quant_scheme=scheme, kv_cache_scale_file=file
    )
    assert me.load(path).outputs[-1].dtype.itemsize == 1
    assert_both_providers_agree_with_onnxruntime(path)


def test_a_paged_cache_gives_the_logits_of_a_plain_one(builder, tmp_path):
    plain = built(builder, tmp_path / "plain", "qwen3", "fp32", "cpu")
    expected = logits(me.load(plain), ort.InferenceSession(plain, providers=["CPUExecutionProvider"]))
    path = built(
        builder,
        tmp_path / "paged",
        "qwen3",
        "fp16",
        "webgpu",
        use_paged_attention="true",
        prune_lm_head="false",
    )
    model = me.load(path)
    pools = [value.name for value in model.inputs if value.name.startswith("past_key_values")]
    for provider in ("cpu", "webgpu"):
        caches = [np.full((3, 256, 1, SIZES["head_dim"]), np.nan, np.float16) for _ in pools]
        with ours(path, provider) as session:
            for start, end in STEPS:
                feeds = {
                    "input_ids": IDS[:, start:end].ravel(),
                    "block_table": np.int32([[2], [0]]),
                    "cumulative_sequence_lengths": np.int32([0, 1, 2]) * (end - start),
                    "past_sequence_lengths": np.int32([start, start]),
                    "attention_metadata": np.int32([end - start, end, end]),
                }
                names = ["logits", *(name.replace("past_key_values", "present") for name in pools)]
                found, *caches = session.run(names, feeds | dict(zip(pools, caches, strict=True)))
                assert_close(found.reshape(2, end - start, -1), expected[:, start:end], np.float16)
