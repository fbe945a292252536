"""onnxruntime's operators: our schemas against its own, and our shapes against its results."""

import numpy as np
import onnx
import pytest

import modeleditor as me
from modeleditor._graph.contrib import contrib_schemas


def floats(*shape):
    return np.cos(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


REQUIRED_BY_KERNELS = {
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "ParametricSoftplus": {"alpha": 1.0, "beta": 1.0},
    "ImageScaler": {"bias": [1.0]},
    "Crop": {"border": [0, 0, 0, 0]},
}


@pytest.mark.parametrize("op_type", REQUIRED_BY_KERNELS)
def test_onnxruntime_needs_some_attributes_that_its_schemas_call_optional(op_type):
    ort, attributes = pytest.importorskip("onnxruntime"), REQUIRED_BY_KERNELS[op_type]

    def run(**given):
        graph = "g (float[1,1,2,2] x) => (float[1,1,2,2] y) { y = Identity(x) }"
        model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 9]> {graph}')
        model.graph.node[0].CopyFrom(onnx.helper.make_node(op_type, ["x"], ["y"], **given))
        ort.InferenceSession(model.SerializeToString()).run(None, {"x": floats(1, 1, 2, 2)})

    run(**attributes)
    for name in attributes:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(**attributes | {name: None})


@pytest.mark.parametrize("key", contrib_schemas(), ids=lambda key: key[1])
def test_schemas_are_part_of_onnxruntimes(key):
    schemas = pytest.importorskip("onnxruntime.capi._pybind_state").get_all_operator_schema()
    ours = contrib_schemas()[key]
    (theirs,) = [s for s in schemas if (s.domain, s.name) == key and not s.deprecated]
    for side in ("inputs", "outputs"):
        mine = [(p.name, p.type_str, p.option.name) for p in getattr(ours, side)]
        assert mine == [(p.name, p.typeStr, p.option.name) for p in getattr(theirs, side)][: len(mine)]
    allowed = {c.type_param_str: set(c.allowed_type_strs) for c in theirs.type_constraints}
    assert all(set(c.allowed_type_strs) <= allowed[c.type_param_str] for c in ours.type_constraints)
    for name, attribute in ours.attributes.items():
        other = theirs.attributes[name]
        assert attribute.type.name == other.type.name
        assert attribute.required == (other.required or name in REQUIRED_BY_KERNELS.get(key[1], ()))
        # Some of its schemas leave the default to the kernel.
        defaults = attribute.default_value, onnx.AttributeProto.FromString(other._default_value)
        if all(default.type for default in defaults):
            assert len({repr(onnx.helper.get_attribute_value(default)) for default in defaults}) == 1


CACHE, LENGTHS = floats(1, 2, 5, 8), {"seqlens_k": [2], "total_sequence_length": 3}
HEADS = {"num_heads": 4, "kv_num_heads": 2}
QUANTISED = {"K": 32, "N": 5, "block_size": 16}
B = np.ones((5, 2, 8), np.uint8)


@pytest.mark.parametrize(
    "build",
    [
        lambda ms, x: ms.GroupQueryAttention(
            x, x[..., :16], x[..., 16:], CACHE, CACHE, **LENGTHS, **HEADS, outputs=3
        ),
        lambda ms, x: ms.GroupQueryAttention(floats(1, 3, 64), **LENGTHS, **HEADS, outputs=3),
        lambda ms, x: ms.MultiHeadAttention(x, floats(1, 5, 32), floats(1, 5, 16), num_heads=4),
        lambda ms, x: ms.MultiHeadAttention(
            x, x, x, past_key=floats(1, 4, 2, 8), past_value=floats(1, 4, 2, 8), num_heads=4, outputs=3
        ),
        lambda ms, x: ms.RotaryEmbedding(x, [[0, 1, 2]], floats(4, 4), floats(4, 4)),
        lambda ms, x: ms.MatMulNBits(x, B, floats(10), **QUANTISED),
        lambda ms, x: ms.GatherBlockQuantized(
            np.ones((6, 16), np.uint8), [[1, 2]], floats(6, 2), block_size=16
        ),
        lambda ms, x: ms.SkipLayerNormalization(x, x, floats(32), outputs=[True, False, False, True]),
        lambda ms, x: ms.SkipSimplifiedLayerNormalization(x, x, floats(32)),
        lambda ms, x: ms.QuickGelu(ms.BiasGelu(ms.FastGelu(ms.Gelu(x)), floats(32))),
    ],
)
def test_shapes_are_those_that_onnxruntime_computes(run, build):
    model = me.Model(21)
    results = build(model.domain("com.microsoft"), model.input("x", np.float32, [1, 3, 32]))
    values = [
        model.output(v) for v in (results if isinstance(results, tuple) else [results]) if v is not None
    ]
    assert None not in values[0].shape
    for value, found in zip(values, run(model, x=floats(1, 3, 32)), strict=True):
        assert value.dtype == found.dtype
        assert all(ours in (None, theirs) for ours, theirs in zip(value.shape, found.shape, strict=True))


def test_simplified_layer_normalization_is_in_the_default_domain(run):
    model = me.Model(21)
    results = model.op.SimplifiedLayerNormalization(
        model.input("x", np.float32, [3, 8]), floats(8), outputs=2
    )
    shapes = [model.output(value).shape for value in results]
    model.check()
    assert [found.shape for found in run(model, checked=False, x=floats(3, 8))] == shapes == [(3, 8), (3, 1)]


def test_a_context_node_keeps_its_declared_types_and_binary_payload():
    model = me.Model()
    declared = me.TensorType(np.float16, ["n"])
    model.output(model.domain("com.microsoft").EPContext(ep_cache_context=b"\xff\0", outputs=[declared]))
    (node,) = me.load(model.to_proto().SerializeToString()).nodes
    assert node.output.type == declared and node.attributes["ep_cache_context"] == b"\xff\0"


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("not a multiple of 5 heads", lambda ms, x: ms.MultiHeadAttention(x, x, x, num_heads=5)),
        ("32 and 16", lambda ms, x: ms.GroupQueryAttention(x, x, x, **LENGTHS, **HEADS)),
        ("'kv_num_heads' is required", lambda ms, x: ms.GroupQueryAttention(x, **LENGTHS, num_heads=4)),
        ("16 and 32", lambda ms, x: ms.MatMulNBits(floats(1, 16), B, floats(10), **QUANTISED)),
        ("'gamma': 32 and 8", lambda ms, x: ms.SkipLayerNormalization(x, x, floats(8))),
        ("did you mean 'FastGelu'", lambda ms, x: ms.fastgelu(x)),
    ],
)
def test_mistakes(refuses, message, build):
    model = me.Model()
    x = model.input("x", np.float32, [1, 3, 32])
    refuses(model, message, lambda: build(model.domain("com.microsoft"), x))
