import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.kernels.products import attention
from modeleditor_runtime._webgpu.provider import WebGpuProvider

HEADS, KEY_HEADS, SIZE = 4, 2, 8


def test_windows_masks_and_a_query_that_sees_nothing(agrees_with_cpu, family, normal):
    mask = normal(2, 1, 70, 75) > -1
    mask[0, 0, 3] = False

    def graph(model, *inputs):
        return model.op.Attention(*inputs, is_causal=1, softcap=5.0, outputs=3)

    q, k, v = normal(2, 4, 70, 8), normal(2, 2, 70, 8), normal(2, 2, 70, 4)
    agrees_with_cpu(graph, q, k, v, mask, normal(2, 2, 5, 8), normal(2, 2, 5, 4), kernel_family=family)


def test_queries_taken_in_blocks(agrees_with_cpu, normal, monkeypatch):
    monkeypatch.setattr(attention, "_MAX_SCORES", 50)

    def graph(model, *inputs):
        return model.op.Attention(*inputs, is_causal=1, qk_matmul_output_mode=3, outputs=4)

    agrees_with_cpu(
        graph, normal(1, 2, 7, 3), normal(1, 1, 7, 3), normal(1, 1, 7, 3), kernel_family="software"
    )


def decoder():
    model = me.Model(opset=21)
    packed = model.input("packed", np.float32, [1, "new", (HEADS + 2 * KEY_HEADS) * SIZE])
    pasts = [model.input(name, np.float32, [1, KEY_HEADS, "past", SIZE]) for name in ("k", "v")]
    last, total = model.input("last", np.int32, [1]), model.input("total", np.int32, [])
    angles = np.arange(64)[:, None] * 0.5 ** np.arange(SIZE // 2)
    caches = [model.initializer(function(angles).astype(np.float32)) for function in (np.cos, np.sin)]
    results = model.domain("com.microsoft").GroupQueryAttention(
        packed, None, None, *pasts, last, total, *caches,
        num_heads=HEADS, kv_num_heads=KEY_HEADS, do_rotary=1, local_window_size=9, outputs=3,
    )  # fmt: skip
    for name, result in zip(("y", "new_k", "new_v"), results, strict=True):
        model.output(result, name=name)
    return model


def step_feeds(packed, caches, length):
    lengths = {"last": np.int32([length - 1]), "total": np.array(length, np.int32)}
    return {"packed": packed, "k": caches[0], "v": caches[1], **lengths}


def test_decoding_compiles_no_shader_after_the_first_tokens(family, normal):
    model, device = decoder(), WebGpuProvider({}).device
    sessions = [
        rt.InferenceSession(model, providers=[p]) for p in ("cpu", ("webgpu", {"kernel_family": family}))
    ]
    caches = [[np.zeros((1, KEY_HEADS, 0, SIZE), np.float32)] * 2] * 2
    length, compiled = 0, []
    for new in [3, *[1] * 40]:
        packed, length = normal(1, new, (HEADS + 2 * KEY_HEADS) * SIZE), length + new
        expected, got = (
            s.run(None, step_feeds(packed, c, length)) for s, c in zip(sessions, caches, strict=True)
        )
        np.testing.assert_allclose(got[0], expected[0], atol=1e-5)
        caches = [expected[1:], got[1:]]
        compiled.append(device.shaders_compiled)
    assert compiled[1] == compiled[-1]


def test_lengths_that_do_not_fit_the_cache(open_session, normal):
    feeds = step_feeds(normal(1, 1, (HEADS + 2 * KEY_HEADS) * SIZE), [normal(1, KEY_HEADS, 2, SIZE)] * 2, 9)
    with pytest.raises(rt.InvalidArgument, match=r"GroupQueryAttention.*seqlens_k does not fit 2 cached"):
        open_session(decoder(), "webgpu").run(None, feeds)
