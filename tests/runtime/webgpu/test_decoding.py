"""A cache that is bound to both an input and its output is updated where it lies."""

import json
from pathlib import Path

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.plans import executable

HEADS, KV_HEADS, ROOM = 4, 2, 150


def decoder(dtype, size, *, reads_past=False, **attributes):
    model, angles = me.Model(opset=21), np.outer(np.arange(ROOM), 0.9 ** np.arange(size // 2))
    x = model.input("x", dtype, [2, "new", (HEADS + 2 * KV_HEADS) * size])
    past = [model.input(name, dtype, [2, KV_HEADS, "room", size]) for name in ("k", "v")]
    lengths = model.input("last", np.int32, [2]), model.input("total", np.int32, [])
    outputs = model.domain("com.microsoft").GroupQueryAttention(
        x, None, None, *past, *lengths, np.cos(angles).astype(dtype), np.sin(angles).astype(dtype),
        num_heads=HEADS, kv_num_heads=KV_HEADS, outputs=3, **{"do_rotary": 1} | attributes,
    )  # fmt: skip
    for value, name in zip(outputs, ("y", "new k", "new v"), strict=True):
        model.output(value, name=name)
    if reads_past:
        model.output(past[0] + model.op.ReduceMax(outputs[0]) * 0, name="old k")
    return model


class Stream:
    """Runs each step with bound caches, and on the CPU without."""

    def __init__(self, model, options=None, filling=0, **provider_options):
        self.session = rt.InferenceSession(model, options, [("webgpu", provider_options)])
        self.cpu, self.binding = rt.InferenceSession(model), self.session.io_binding()
        x, past, *_ = model.inputs
        self.dtype, self.width, self.length = x.dtype, x.shape[2], 0
        empty = np.zeros((2, KV_HEADS, ROOM, past.shape[3]), x.dtype)
        self.expected, self.caches = dict.fromkeys("kv", empty), {}
        self.binding.bind_output("y", "cpu")
        for name in "kv":
            self.caches[name] = rt.OrtValue.ortvalue_from_numpy(
                empty + filling, "webgpu", session=self.session
            )
            self.binding.bind_ortvalue_input(name, self.caches[name])
            self.binding.bind_ortvalue_output(f"new {name}", self.caches[name])

    def feed(self, count, last, total):
        x = np.random.default_rng(total).standard_normal((2, count, self.width)).astype(self.dtype)
        feeds = {"x": x, "last": np.int32(last), "total": np.array(total, np.int32)}
        for name, array in feeds.items():
            self.binding.bind_cpu_input(name, array)
        self.session.run_with_iobinding(self.binding)
        return feeds

    def step(self, count):
        self.length += count
        feeds = self.feed(count, [self.length - 1] * 2, self.length)
        y, self.expected["k"], self.expected["v"], *_ = self.cpu.run(None, feeds | self.expected)
        tolerance = 8 * np.finfo(self.dtype).eps + 1e-5
        np.testing.assert_allclose(self.binding.get_outputs()[0].numpy(), y, 0, tolerance)
        for name, cache in self.caches.items():
            kept = np.s_[:, :, : self.length]
            np.testing.assert_allclose(cache.numpy()[kept], self.expected[name][kept], 0, tolerance)


@pytest.mark.parametrize(
    ("dtype", "size", "attributes"),
    [
        (np.float32, 8, {}),
        (np.float32, 8, {"rotary_interleaved": 1}),
        (np.float32, 4, {"do_rotary": 0}),
        (np.float16, 128, {"local_window_size": 70, "smooth_softmax": 1}),
        (np.float32, 6, {}),
    ],
)
def test_tokens_agree_with_the_cpu_whatever_lies_past_the_end(family, dtype, size, attributes):
    stream = Stream(decoder(dtype, size, **attributes), filling=np.nan, kernel_family=family)
    for count in (3, 1, 70, 1, 1, 2, ROOM - 79, 1):
        stream.step(count)


def test_core_limits_have_bindings_enough(family):
    stream = Stream(decoder(np.float32, 8), kernel_family=family, core_only=1)
    stream.step(3), stream.step(1)


def test_a_token_copies_no_cache_and_makes_no_plan(family, tmp_path, monkeypatch):
    options = rt.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    stream = Stream(decoder(np.float32, 8), options, kernel_family=family)
    stream.step(2), stream.step(1)
    monkeypatch.setattr(executable, "Plan", None)
    stream.step(1), stream.step(1)
    events = json.loads(Path(stream.session.end_profiling()).read_bytes())
    kernels = {event["args"].get("kernel") for event in events}
    assert "attention/append" in kernels and not kernels & {"attention/cache", "copy"}
    counts = stream.session._providers.preferred.device.queue.counts
    before = counts.copy()
    stream.feed(1, [5, 5], 6)
    assert [(counts - before)[name] for name in ("submits", "waits", "readbacks")] == [1, 1, 1]


def test_a_length_that_does_not_fit_is_refused_and_leaves_the_cache_alone():
    stream = Stream(decoder(np.float32, 8))
    stream.step(3), stream.step(1)
    with pytest.raises(rt.InvalidArgument, match=f"does not fit 1 new tokens in a cache of {ROOM}"):
        stream.feed(1, [ROOM, -5], 5)
    with pytest.raises(rt.InvalidArgument, match="bound to output 'new k'"):
        stream.feed(1, [4, 4], ROOM + 1)
    stream.step(1)


def test_a_cache_that_another_node_reads_is_not_changed_under_it():
    stream = Stream(decoder(np.float32, 8, reads_past=True))
    stream.binding.bind_output("old k", "cpu")
    stream.step(2)
    before = stream.caches["k"].numpy()
    stream.step(1)
    np.testing.assert_array_equal(stream.binding.get_outputs()[-1].numpy(), before)
