"""GroupQueryAttention's windowed and quantised caches, on drawn cases that the oracle judges."""

import functools
import itertools

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import _generators
from modeleditor_conformance._oracle import expect, judge

each_kind = pytest.mark.parametrize("attribute", ["sliding_window_cache", "kv_cache_bit_width"])
each_depth = pytest.mark.parametrize("count", [3, pytest.param(50, marks=pytest.mark.slow)])
PROVIDERS = {"numpy": "cpu", "compiled": ("cpu", {"compiled_kernels": "always"}), "webgpu": "webgpu"}


@functools.cache
def cases(attribute, count):
    drawn = (
        _generators.sample("com.microsoft.GroupQueryAttention", seed, large=False)
        for seed in itertools.count()
    )
    chosen = (case for case in drawn if any(a.name == attribute for a in case.model.graph.node[0].attribute))
    return [(case, expect(case.model, case.feeds)) for case in itertools.islice(chosen, count)]


@each_depth
@each_kind
@pytest.mark.parametrize("kernels", PROVIDERS)
def test_the_providers_give_the_witnesses_results(kernels, attribute, count):
    options = rt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for case, expected in cases(attribute, count):
        with rt.InferenceSession(case.model, options, [PROVIDERS[kernels]]) as session:
            outputs = session.run(None, case.feeds)
        judgement = judge(expected, outputs, arithmetic="wgsl" if kernels == "webgpu" else "ieee")
        assert judgement.verdict in ("pass", "unspecified"), (case, judgement.message)


@each_depth
@each_kind
def test_onnxruntime_gives_them_too(attribute, count):
    ort = pytest.importorskip("onnxruntime")
    compared = 0
    for case, expected in cases(attribute, count):
        (node,) = me.load(case.model).nodes
        # Its CPU kernel does not normalise, and evicts quantised rows only in units of 16 bytes.
        is_normalised = any(x is not None for x in node.inputs[14:16])
        is_both = {"sliding_window_cache", "kv_cache_bit_width"} <= node.attributes.keys()
        if is_normalised or (is_both and node.inputs[3].shape[3] not in (16, 32, 64)):
            continue
        session = ort.InferenceSession(case.model.SerializeToString(), providers=["CPUExecutionProvider"])
        judgement = judge(expected, session.run(None, case.feeds))
        assert judgement.verdict in ("pass", "unspecified"), (case, judgement.message)
        compared += 1
    assert compared >= count // 4


def test_a_cache_that_is_shorter_than_the_window_is_refused(provider, open_session):
    model = me.Model()
    x, past = model.input("x", np.float32, [1, 1, 8]), np.zeros((1, 1, 3, 8), np.float32)
    y = model.domain("com.microsoft").GroupQueryAttention(
        x, x, x, past, past, np.int32([0]), np.int32(1), num_heads=1, kv_num_heads=1, local_window_size=4,
        sliding_window_cache=1, outputs=3,
    )  # fmt: skip
    model.output(y[0], "y")
    with pytest.raises(rt.InvalidArgument, match="room for 4 tokens, not 3"):
        open_session(model, provider).run(None, {"x": np.ones((1, 1, 8), np.float32)})
