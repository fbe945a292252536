"""Attention on the CPU holds a block of the scores at a time."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from contrib_calls import drawn_calls

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._cpu.fast import attending
from modeleditor_runtime._operators.numpy import scoring

HEADS, SIZE = 4, 4


@pytest.fixture
def block_scores(monkeypatch):
    def limit(count, rows):
        monkeypatch.setattr(scoring, "BLOCK_SCORES", count)
        monkeypatch.setattr(attending, "_QUERY_BLOCK", min(rows, 48))
        monkeypatch.setattr(scoring, "_FEWEST_ROWS", rows)

    return limit


def session_of(model, kernels):
    return rt.InferenceSession(model, providers=[("cpu", {"compiled_kernels": kernels})])


def grouped(model, x, feed, batch, tokens, **options):
    lengths = feed(np.int32([tokens - 1] * batch)), feed(np.array(tokens, np.int32))
    keys = x[..., : 2 * SIZE]
    return model.domain("com.microsoft").GroupQueryAttention(
        x, keys, keys, None, None, *lengths, num_heads=HEADS, kv_num_heads=2, **options
    )


def multi(model, x, feed, batch, tokens, **options):
    return model.domain("com.microsoft").MultiHeadAttention(x, x, x, num_heads=HEADS, **options)


def standard(model, x, feed, batch, tokens, **options):
    return model.op.Attention(x, x, x, q_num_heads=HEADS, kv_num_heads=HEADS, **options)


def spelt_out(model, x, feed, batch, tokens, mask):
    op, heads = model.op, model.op.Reshape(x, [batch, tokens, HEADS, SIZE])
    q, k = op.Transpose(heads, perm=[0, 2, 1, 3]), op.Transpose(heads, perm=[0, 2, 3, 1])
    y = op.MatMul(op.Softmax(op.MatMul(q, k) * 0.5 + mask), q)
    return op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), [batch, tokens, HEADS * SIZE])


FORMS = [
    (grouped, {}),
    (grouped, {"local_window_size": 7}),
    (grouped, {"attention_bias": "floats", "softcap": 2.0, "smooth_softmax": 1}),
    (multi, {"unidirectional": 1}),
    (multi, {"unidirectional": 1, "attention_bias": "floats"}),
    (multi, {"key_padding_mask": "padding", "attention_bias": "floats"}),
    (multi, {"key_padding_mask": "lengths", "attention_bias": "row"}),
    (standard, {"is_causal": 1, "attn_mask": "booleans"}),
    (standard, {"attn_mask": "short", "left_window_size": 9, "right_window_size": 3}),
    (standard, {"is_causal": 1, "nonpad_kv_seqlen": "long lengths", "softmax_precision": 11}),
    (spelt_out, {"mask": "floats"}),
    (spelt_out, {"mask": "row"}),
]


def build(form, options, dtype, batch, tokens):
    model, feeds, random = me.Model(opset=25), {}, np.random.default_rng(0)

    def feed(x):
        feeds[name := f"x{len(feeds)}"] = x
        return model.input(name, x.dtype, x.shape)

    noise = random.standard_normal((batch, 1, tokens, tokens), np.float32)
    masks = {
        "floats": lambda: noise.astype(dtype),
        "row": lambda: noise[:, :, :1].astype(dtype),
        "short": lambda: noise[..., :-2].astype(dtype),
        "booleans": lambda: noise > -1,
        "padding": lambda: (noise[:, 0] > -1).astype(np.int32),
        "lengths": lambda: tokens - np.arange(batch, dtype=np.int32) - 2,
        "long lengths": lambda: tokens - np.arange(batch) - 2,
    }
    options = {name: feed(masks[x]()) if x in masks else x for name, x in options.items()}
    x = feed(random.standard_normal((batch, tokens, HEADS * SIZE)).astype(dtype))
    model.output(form(model, x, feed, batch, tokens, **options), name="y")
    return model, feeds


HALF_OR_SINGLE = [np.float32, np.float16]
TYPES = {spelt_out: HALF_OR_SINGLE, standard: [*HALF_OR_SINGLE, ml_dtypes.bfloat16, np.float64]}


@pytest.mark.parametrize("kernels", ["never", "always"])
@pytest.mark.parametrize(
    ("form", "options", "dtype"),
    [(*case, dtype) for case in FORMS for dtype in TYPES.get(case[0], [*HALF_OR_SINGLE, ml_dtypes.bfloat16])],
)
def test_nothing_the_size_of_one_heads_scores_is_made(block_scores, form, options, kernels, dtype):
    block_scores(1 << 15, 4)
    tokens = 1024
    model, feeds = build(form, options, dtype, 1, tokens)
    with session_of(model, kernels) as session:
        session.run(None, feeds)
    with session_of(model, kernels) as session:  # a new one, which has no buffers to reuse
        tracemalloc.start()
        try:
            session.run(None, feeds)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2 * tokens * tokens


@pytest.mark.parametrize(("form", "options"), FORMS)
@pytest.mark.parametrize("kernels", ["never", "always"])
def test_blocks_of_any_shape_give_the_whole_result(block_scores, form, options, kernels):
    model, feeds = build(form, options, np.float32, 3, 21)
    (expected,) = session_of(model, "never").run(None, feeds)
    for rows in (1, 5, 21 * 3, 21 * HEADS * 2):
        block_scores(21 * rows, 1)
        np.testing.assert_allclose(session_of(model, kernels).run(None, feeds)[0], expected, atol=2e-6)


@pytest.mark.parametrize("op_type", ["GroupQueryAttention", "MultiHeadAttention"])
@pytest.mark.parametrize("kernels", ["never", "always"])
def test_blocks_with_caches_and_with_scores_as_an_output(block_scores, op_type, kernels):
    calls = [call for call in drawn_calls(op_type) if call.inputs["query"].dtype == np.float32]
    wholes = [session_of(call.model(), "never").run(None, call.feeds) for call in calls]
    block_scores(40, 2)
    for call, expected in zip(calls, wholes, strict=True):
        for got, whole in zip(session_of(call.model(), kernels).run(None, call.feeds), expected, strict=True):
            np.testing.assert_allclose(got, whole, 1e-5, 1e-5, err_msg=repr(call))
