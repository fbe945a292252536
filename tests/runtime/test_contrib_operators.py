"""onnxruntime's operators: each input, output and attribute is computed as onnxruntime does, or refused."""

import functools
from dataclasses import replace

import numpy as np
import onnx
import pytest
from contrib_calls import SCHEMAS, WITH_KERNELS, Call, Draw, drawn_calls

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor._formulas.registry import formulas
from modeleditor_runtime._operators import kernels
from modeleditor_runtime._webgpu.tracing import registry

ort = pytest.importorskip("onnxruntime")

TARGETS = {
    "plain": ("cpu", {"compiled_kernels": "never"}),
    "compiled": ("cpu", {"compiled_kernels": "always"}),
    "software": ("webgpu", {"kernel_family": "software"}),
    "hardware": ("webgpu", {"kernel_family": "hardware"}),
}


def ours(call, target="plain"):
    options = rt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with rt.InferenceSession(call.model(), options, [TARGETS[target]]) as session:
        return dict(zip(call.outputs, session.run(None, call.feeds), strict=True))


def theirs(call):
    call, options = call.witness or call, ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(call.model(), options, ["CPUExecutionProvider"])
    return dict(zip(call.outputs, session.run(None, call.feeds), strict=True))


def differences(call, got, expected):
    tolerance = 1e-2 if any(x.dtype == np.float16 for x in call.inputs.values()) else 1e-4
    return [
        at
        for at, x in got.items()
        if (x.dtype, x.shape) != (expected[at].dtype, expected[at].shape)
        or (~np.isclose(x, expected[at], tolerance, tolerance) & call.defined.get(at, True)).any()
    ]


@functools.cache
def sweep(op_type, depth=1):
    return [(call, theirs(call)) for call in drawn_calls(op_type, depth)]


@pytest.mark.parametrize("depth", [1, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op_type", WITH_KERNELS)
def test_results_are_onnxruntimes(op_type, target, depth):
    cases = sweep(op_type, depth)
    if target in ("software", "hardware"):  # each case compiles shaders, so a family takes a quarter
        cases = cases[target == "hardware" :: 4]
    wrong = [(call, at) for call, expected in cases for at in differences(call, ours(call, target), expected)]
    assert not wrong


@pytest.mark.parametrize("op_type", WITH_KERNELS)
def test_inferred_shapes_are_onnxruntimes(op_type):
    for call, expected in sweep(op_type):
        model = me.load(onnx.load_from_string(call.model()))
        for at, output in zip(call.outputs, model.outputs, strict=True):
            sizes = zip(output.shape, expected[at].shape, strict=True)
            assert all(size == made for size, made in sizes if isinstance(size, int)), call
            assert output.dtype == expected[at].dtype, call


def _example(op_type, **shapes):
    d = Draw(0)
    d.dtype = np.float32
    return Call(op_type, {name: d.floats(*shape) for name, shape in shapes.items()})


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


GROUPED = _example(
    "GroupQueryAttention", query=(2, 3, 32), key=(2, 3, 16), value=(2, 3, 16), past_key=(2, 1, 8, 16),
    past_value=(2, 1, 8, 16), cos_cache=(9, 8), sin_cache=(9, 8),
).changed(
    seqlens_k=np.int32([5, 5]), total_sequence_length=np.int32(6), num_heads=2, kv_num_heads=1, do_rotary=1
)  # fmt: skip
SHARED = GROUPED.changed(key=zeros(2, 0, 16), value=zeros(2, 0, 16))
NORMALIZED = GROUPED.changed(q_norm_weight=zeros(16), k_norm_weight=zeros(16))
MULTI = _example("MultiHeadAttention", query=(2, 3, 8), key=(2, 5, 8), value=(2, 5, 8)).changed(num_heads=2)
ROTARY = _example("RotaryEmbedding", input=(2, 3, 16), cos_cache=(9, 4), sin_cache=(9, 4)).changed(
    position_ids=np.int64([1]), num_heads=2
)
PRODUCT = _example("MatMulNBits", A=(2, 32), scales=(5, 2)).changed(
    B=zeros(5, 2, 8, dtype=np.uint8), K=32, N=5, block_size=16
)
GATHER = _example("GatherBlockQuantized", scales=(4, 2)).changed(
    data=zeros(4, 16, dtype=np.uint8), indices=np.int64([1]), block_size=16
)

DECLINED = [
    (GROUPED, "k_scale", zeros(1), "quantised"),
    (GROUPED, "v_scale", zeros(1), "quantised"),
    (GROUPED, "k_quant_type", "PER_TENSOR", "quantised"),
    (GROUPED, "v_quant_type", "PER_CHANNEL", "quantised"),
    (GROUPED, "kv_cache_bit_width", 8, "quantised"),
    (GROUPED, "sliding_window_cache", 1, "sliding_window_cache"),
    (MULTI, "past_sequence_length", np.int32([1]), "past_sequence_length"),
    (MULTI, "cache_indirection", zeros(2, 1, 5, dtype=np.int32), "cache_indirection"),
    (ROTARY, "scale", 2.0, "scale"),
    (PRODUCT, "weight_prepacked", 1, "prepacked"),
]
WITHOUT_EFFECT = {
    ("MatMulNBits", "accuracy_level"): "it allows a coarser result, and asks for none",
    ("RotaryEmbedding", "is_packed_batching"): "it lifts a check of onnxruntime's that we do not make",
}
REFUSED = [
    *((call.changed(**{name: value}), reason) for call, name, value, reason in DECLINED),
    *(
        (call.changed(**{name: 2}), f"{name} is 2")
        for call, names in (
            (GROUPED, "causal do_rotary rotary_interleaved smooth_softmax"),
            (MULTI, "unidirectional"),
            (ROTARY, "interleaved"),
        )
        for name in names.split()
    ),
    (GROUPED.changed(causal=0, local_window_size=2), "local_window_size needs causal"),
    (replace(GROUPED, outputs=(0, 1, 2, 3)), "qk_output"),
    (NORMALIZED.changed(q_norm_epsilon=0.0), "q_norm_epsilon"),
    (
        GROUPED.changed(**dict.fromkeys(("past_key", "past_value"), zeros(2, 1, 8, 16, dtype="e"))),
        "another type",
    ),
    (GROUPED.changed(past_value=zeros(2, 1, 9, 16)), "past_value has shape"),
    (GROUPED.changed(key=zeros(2, 2, 16), value=zeros(2, 2, 16)), "2 new keys do not fit 3 queries"),
    (GROUPED.changed(total_sequence_length=np.int32(3)), "seqlens_k does not fit"),
    (GROUPED.changed(attention_bias=zeros(1, 1, 3, 5)), "attention_bias"),
    (GROUPED.changed(attention_bias=zeros(1, 1, 3, 6), seqlens_k=np.int32([5, 6])), "seqlens_k does not fit"),
    (GROUPED.changed(query_seqlens=np.int32([4, 1])), "query_seqlens does not fit"),
    (GROUPED.changed(position_ids=np.int64([[1], [2]])), "position_ids"),
    (GROUPED.changed(position_ids=np.int64([[1, 2, 9]] * 2)), "position"),
    (GROUPED.changed(head_sink=zeros(1, 2)), "head_sink"),
    (SHARED.changed(seqlens_k=np.int32([8, 8]), total_sequence_length=np.int32(9)), "seqlens_k does not fit"),
    (SHARED.changed(query_seqlens=np.int32([3, 3])), "0 new keys"),
    (MULTI.changed(unidirectional=1), "unidirectional is ambiguous"),
    (MULTI.changed(key=zeros(2, 1, 5, 4), value=zeros(2, 1, 5, 4)), "num_heads is 2"),
    (MULTI.changed(query=zeros(2, 3, 4, 3, 4), key=None, value=None), "num_heads is 2|packed query"),
    (MULTI.changed(query=zeros(2, 3, 2, 3, 4), key=None), "value is given without key"),
    (ROTARY.changed(rotary_embedding_dim=4), "caches whose last axis is 2"),
    (ROTARY.changed(rotary_embedding_dim=9), "do not form pairs"),
    (ROTARY.changed(position_ids=np.int64([0, 1, 2])), "position_ids"),
    (PRODUCT.changed(scales=zeros(2, 5)), "first axis must be N"),
    (PRODUCT.changed(B=zeros(2, 5, 8, dtype=np.uint8)), "first axis must be N"),
    (PRODUCT.changed(g_idx=np.int32([0])), "g_idx"),
    (PRODUCT.changed(g_idx=np.int32([-1] * 32)), "g_idx"),
    (GATHER.changed(gather_axis=1), "gather_axis"),
    (GATHER.changed(zero_points=zeros(4, 2, dtype=np.uint8)), "zero_points"),
    (_example("Gelu", X=(3,)).changed(approximate="tanh"), "approximate"),
]


@pytest.mark.parametrize("target", ["plain", "compiled", "software"])
@pytest.mark.parametrize(("call", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_what_has_no_one_meaning_or_no_kernel_is_refused(call, reason, target):
    with pytest.raises(rt.Error, match=reason):
        ours(call, target)


def test_every_operator_of_onnxruntimes_is_swept():
    for table in (kernels.REGISTRY, registry.REGISTRY):
        extras = (
            k for k in table if k.domain == "com.microsoft" or not (k.domain or onnx.defs.has(k.op_type))
        )
        # Those that have a formula are swept with the other formulas, and so are these three.
        with_formulas = {"DynamicQuantizeLSTM", "MurmurHash3", "Tokenizer", *(name for _, name in formulas())}
        assert {k.op_type for k in extras} - with_formulas == set(WITH_KERNELS) - with_formulas


def has_effect(name, call, expected):
    """Whether our result without this input or attribute is no longer the expected one."""
    try:
        return bool(differences(call, ours(call.changed(**{name: None})), expected))
    except rt.Error:
        return True


@pytest.mark.parametrize("op_type", WITH_KERNELS)
def test_all_of_onnxruntimes_schema_is_read_or_declined(op_type):
    schemas = ort.capi._pybind_state.get_all_operator_schema()
    (schema,) = (s for s in schemas if (s.domain, s.name) == (SCHEMAS[op_type].domain, op_type))
    cases = sweep(op_type)
    names = {*schema.attributes, *(p.name for p in schema.inputs if p.option.name == "Optional")}
    names -= {name for call, name, *_ in DECLINED if call.op_type == op_type}
    names -= {name for owner, name in WITHOUT_EFFECT if owner == op_type}
    if op_type == "SimplifiedLayerNormalization":  # onnxruntime has only one choice; see the next test
        names.remove("stash_type")
    unread = [
        name
        for name in sorted(names)
        if not any(has_effect(name, *case) for case in cases if name in case[0].inputs | case[0].attributes)
    ]
    assert not unread
    assert {at for call, _ in cases for at in call.outputs} == set(range(len(schema.outputs)))


def test_statistics_in_float64():
    call = _example("SimplifiedLayerNormalization", X=(2, 4), scale=(4,)).changed(stash_type=11)
    squares = np.square(call.inputs["X"], dtype=np.float64).mean(-1, keepdims=True)
    inverse = ours(replace(call, outputs=(0, 1)))[1]
    np.testing.assert_allclose(inverse, (squares + np.float32(1e-5)) ** -0.5, rtol=1e-14, strict=True)
    with pytest.raises(rt.Error, match="statistics in float64"):
        ours(call, "software")


@pytest.mark.parametrize("target", TARGETS)
def test_padding_may_hold_anything(target):
    call = GROUPED.changed(query_seqlens=np.int32([1, 2]), position_ids=np.int64([[5, 0, 0], [4, 5, 0]]))
    is_token = (np.arange(3) < call.inputs["query_seqlens"][:, None])[..., None]
    spoilt = call.changed(
        position_ids=np.int64([[5, -1, 99], [4, 5, 99]]),
        **{name: np.where(is_token, call.inputs[name], np.nan) for name in ("query", "key", "value")},
    )
    expected = theirs(replace(call, outputs=(0, 1, 2)))
    assert not differences(replace(call, defined={0: is_token}), ours(spoilt, target), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_causal_queries_on_left_padding_stay_finite(target):
    bias = np.broadcast_to(np.float32([-np.inf, 0, 0]), (1, 1, 3, 3))
    keys = {name: MULTI.inputs[name][:, :3] for name in ("key", "value")}
    call = replace(
        MULTI.changed(attention_bias=bias, unidirectional=1, **keys), defined={0: bias[0, 0, :1].T == 0}
    )
    got = ours(call, target)
    assert np.isfinite(got[0]).all() and not differences(call, got, theirs(call))
