"""SmolLM2-135M-Instruct, built with the editor from its safetensors file. On WebGPU its cache stays there.

python examples/smollm2.py --provider webgpu "Why is the sky blue?"
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto
from tokenizers import Tokenizer

import modeleditor as me
import modeleditor_runtime as rt

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Why is the sky blue?"
END_OF_TURN = 2


def build_smollm2() -> me.Model:
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    weights = me.load_safetensors(hf_hub_download(REPOSITORY, "model.safetensors"))
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head_size = config["hidden_size"] // heads
    model = me.Model(opset=23)
    op, microsoft = model.op, model.domain("com.microsoft")

    def weight(name: str) -> me.Value:
        stored = model.initializer(weights[f"model.{name}.weight"], name=name)
        return op.Cast(stored, to=TensorProto.FLOAT)  # From bfloat16, once, when a session is made.

    def linear(x: me.Value, name: str) -> me.Value:
        return op.MatMul(x, op.Transpose(weight(name)), name=name)

    def normalise(x: me.Value, name: str) -> me.Value:
        return op.RMSNormalization(x, weight(name), epsilon=config["rms_norm_eps"])

    frequencies = config["rope_theta"] ** (-np.arange(0, head_size, 2) / head_size)
    angles = np.outer(np.arange(config["max_position_embeddings"]), frequencies)
    cos, sin = (model.initializer(f(angles).astype(np.float32), name=f.__name__) for f in (np.cos, np.sin))

    tokens = model.input("tokens", np.int64, [1, "new"])
    last_position = model.input("last_position", np.int32, [1])
    total_length = model.input("total_length", np.int32, [])
    embeddings = weight("embed_tokens")
    x = op.Gather(embeddings, tokens)
    caches = {}
    for layer in range(config["num_hidden_layers"]):
        name = f"layers.{layer}"
        past = [
            model.input(f"past.{layer}.{part}", np.float32, [1, kv_heads, "past", head_size]) for part in "kv"
        ]
        h = normalise(x, f"{name}.input_layernorm")
        q, k, v = (linear(h, f"{name}.self_attn.{part}_proj") for part in "qkv")
        h, caches[f"present.{layer}.k"], caches[f"present.{layer}.v"] = microsoft.GroupQueryAttention(
            q, k, v, *past, last_position, total_length, cos, sin,
            num_heads=heads, kv_num_heads=kv_heads, do_rotary=1, outputs=3, name=f"{name}.attention",
        )  # fmt: skip
        x = x + linear(h, f"{name}.self_attn.o_proj")
        h = normalise(x, f"{name}.post_attention_layernorm")
        gate = linear(h, f"{name}.mlp.gate_proj")
        x = x + linear(gate * op.Sigmoid(gate) * linear(h, f"{name}.mlp.up_proj"), f"{name}.mlp.down_proj")
    newest = op.Gather(x, model.initializer(np.array(-1)), axis=1)
    model.output(op.Gemm(normalise(newest, "norm"), embeddings, transB=1), name="logits")
    for name, cache in caches.items():
        model.output(cache, name=name)
    return model


def load_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))


def prompt_tokens(question: str = QUESTION) -> list[int]:
    return list(
        load_tokenizer().encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids
    )


def open_session(model: me.Model, provider: str) -> rt.InferenceSession:
    options = rt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if provider == "webgpu":
        caches = [value.name for value in model.outputs][1:]
        options.preferred_output_location = dict.fromkeys(caches, "gpu-buffer")
    return rt.InferenceSession(model, options, [provider])


def step_feeds(new: list[int], length: int) -> dict[str, np.ndarray]:
    return {
        "tokens": np.array([new], np.int64),
        "last_position": np.array([length - 1], np.int32),
        "total_length": np.array(length, np.int32),
    }


def generate(session: Any, prompt: list[int]) -> Iterator[int]:
    """Greedy tokens without end, from our session or onnxruntime's."""
    pasts = session.get_inputs()[3:]
    caches = [np.zeros([1, past.shape[1], 0, past.shape[3]], np.float32) for past in pasts]
    new, length = prompt, len(prompt)
    while True:
        feeds = step_feeds(new, length)
        logits, *caches = session.run(
            None, feeds | {past.name: cache for past, cache in zip(pasts, caches, strict=True)}
        )
        new, length = [int(logits.argmax())], length + 1
        yield new[0]


def generate_in_place(session: rt.InferenceSession, prompt: list[int], room: int) -> Iterator[int]:
    """The same tokens, for as long as there is room, with caches that the GPU updates where they lie."""
    binding = session.io_binding()
    binding.bind_output("logits", "cpu")
    for past, present in zip(session.get_inputs()[3:], session.get_outputs()[1:], strict=True):
        empty = np.zeros([1, past.shape[1], room, past.shape[3]], np.float32)
        cache = rt.OrtValue.ortvalue_from_numpy(empty, "webgpu", session=session)
        binding.bind_ortvalue_input(past.name, cache)
        binding.bind_ortvalue_output(present.name, cache)
    new = prompt
    for length in range(len(prompt), room + 1):
        for name, array in step_feeds(new, length).items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        new = [int(binding.get_outputs()[0].numpy().argmax())]
        yield new[0]


@click.command()
@click.argument("question", default=QUESTION)
@click.option("--provider", default="cpu", show_default=True)
@click.option("--tokens", default=64, show_default=True, help="The most tokens to generate.")
def main(question: str, provider: str, tokens: int) -> None:
    """Answer QUESTION."""
    session, prompt = open_session(build_smollm2(), provider), prompt_tokens(question)
    is_gpu = provider == "webgpu"
    stream = generate_in_place(session, prompt, len(prompt) + tokens) if is_gpu else generate(session, prompt)
    answer = itertools.takewhile(lambda token: token != END_OF_TURN, itertools.islice(stream, tokens))
    print(load_tokenizer().decode(list(answer)))


if __name__ == "__main__":
    main()
