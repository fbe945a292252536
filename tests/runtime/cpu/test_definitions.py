"""Values that a plain NumPy call gets wrong, and that ONNX's node cases do not reach."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from modeleditor_runtime._errors import InvalidArgument, InvalidGraph, Unsupported
from modeleditor_runtime._operators.kernels import REGISTRY
from modeleditor_runtime._operators.numpy.gguf import FORMATS

BIG = 2**63 - 1
RUN_BY_THE_SESSION = {"Constant", "If", "Loop", "Scan", "SequenceMap"}


def test_every_version_of_every_operator_has_a_kernel_that_knows_its_attributes(make_node):
    missing = []
    for domain, opsets in (("", range(7, onnx.defs.onnx_opset_version() + 1)), ("ai.onnx.ml", range(1, 6))):
        names = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == domain}
        for name in names - RUN_BY_THE_SESSION:
            for schema in (
                onnx.defs.get_schema(name, n, domain) for n in opsets if onnx.defs.has(name, n, domain)
            ):
                kernel = REGISTRY.find(make_node(f"{domain}.{name}", [], version=schema.since_version))
                parameters = (
                    {parameter.name: parameter.kind.name for parameter in kernel.parameters} if kernel else {}
                )
                if not kernel or (
                    schema.attributes.keys() - parameters and "VAR_KEYWORD" not in parameters.values()
                ):
                    missing.append((name, schema.since_version))
    assert missing == []


def test_defaults_are_those_of_the_schemas(make_node):
    for schema in onnx.defs.get_all_schemas_with_history():
        kernel = REGISTRY.find(make_node(f"{schema.domain}.{schema.name}", [], version=schema.since_version))
        if kernel is None or not onnx.defs.has(schema.name, 29, schema.domain):
            continue
        if (
            not schema.domain
            and onnx.defs.get_schema(schema.name, max(schema.since_version, 7)).since_version
            != schema.since_version
        ):
            continue
        for parameter in kernel.parameters:
            attribute = (
                schema.attributes.get(parameter.name) if parameter.kind.name == "KEYWORD_ONLY" else None
            )
            if attribute and attribute.default_value.type in (
                onnx.AttributeProto.FLOAT,
                onnx.AttributeProto.INT,
            ):
                expected = helper.get_attribute_value(attribute.default_value)
                assert np.float32(parameter.default) == expected, (schema.name, parameter.name)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Div", [[-7, 7, BIG, -BIG], [2, -2, 10, 3]], {}, [-3, -3, BIG // 10, -(BIG // 3)]),
        ("Pow", [[3, -1, 2, 1], [39, -3, -1, -5]], {}, [3**39, -1, 0, 1]),
        ("Pow", [[-1.0], [2**53 + 1]], {}, [-1.0]),
        ("ReduceMean", [[[BIG, BIG - 2], [-3, 0]], [1]], {"keepdims": 0}, [BIG - 1, -1]),
        ("ReduceMean", [[1e308, 1e308]], {}, [1e308]),
        ("ReduceL2", [[3 * 2.0**600, 4 * 2.0**600]], {}, [5 * 2.0**600]),
        ("ReduceLogSumExp", [[-np.inf, -np.inf]], {}, [-np.inf]),
        ("ScatterND", [[BIG], [[0]], [BIG - 3]], {"reduction": "mean"}, [BIG - 2]),
        ("Shrink", [[BIG]], {"bias": 1.0}, [BIG - 1]),
        ("Slice", [[1, 2, 3], [-9], [-BIG], [0], [-1]], {}, [1]),
        ("Pad", [[1, 2, 3, 4], [-1, 2]], {"mode": "reflect"}, [2, 3, 4, 3, 2]),
        ("Einsum", [[[1, 2], [3, 4]]], {"equation": "...i -> i"}, [4, 6]),
        ("OneHot", [[-1], 2, [0, 1]], {"version": 9}, [[0, 0]]),
        ("OneHot", [[-1], 2, [0, 1]], {"version": 11}, [[0, 1]]),
        ("Hardmax", [[[[1.0, 2.0], [3.0, 0.0]]]], {"version": 11}, [[[0.0, 0.0], [1.0, 0.0]]]),
        ("Cast", [np.array([str(BIG), "100.5"], object)], {"to": TensorProto.INT64}, [BIG, 100]),
        ("RegexFullMatch", [np.array(["é", "٣"], object)], {"pattern": r"\pL|\d"}, [True, False]),
    ],
)
def test_exact_values(compute, op, inputs, attributes, expected):
    assert_array_equal(compute(op, *inputs, **attributes), np.array(expected), strict=True)


def test_half_types_accumulate_in_float32(compute):
    for dtype in (np.float16, ml_dtypes.bfloat16):
        ones = np.ones((4096, 2), dtype)
        assert_array_equal(compute("ReduceSum", ones, [0]), np.full((1, 2), 4096, dtype), strict=True)
        assert_array_equal(compute("MatMul", ones.T, ones), np.full((2, 2), 4096, dtype), strict=True)
        assert compute("CumSum", ones, 0)[-1, 0] == 4096


def test_tails_keep_their_relative_accuracy(compute):
    assert_allclose(compute("Sigmoid", np.float32([-80])), np.exp(-80), rtol=1e-6)
    assert_allclose(compute("Softplus", np.float32([-80, 200])), [np.exp(-80), 200], rtol=1e-6)
    assert_allclose(compute("LogSoftmax", [0.0, -50.0]), [-np.exp(-50), -50], rtol=1e-12)
    assert_allclose(compute("LayerNormalization", np.float32([1e38, 3e38]), np.float32([1, 1])), [-1, 1])


def test_float64_is_rounded_once(compute):
    just_over_a_tie = 1 + 2.0**-8 + 2.0**-40
    assert compute("Cast", just_over_a_tie, to=TensorProto.BFLOAT16) == 1 + 2.0**-7


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_long_rows_breaks_ties_by_index(compute, largest):
    x = np.random.default_rng(0).integers(9, size=(4, 200)).astype(np.float32)
    x[0, [50, 7]] = x[1, 3:] = np.nan
    keys = np.nan_to_num(x, nan=99)
    _, indices = compute("TopK", x, [5], outputs=2, largest=largest)
    assert_array_equal(indices, np.argsort(-keys if largest else keys, kind="stable")[:, :5])


@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats_match_the_reference(compute, name):
    elements, size, _ = FORMATS[name]
    x, shape = np.random.default_rng(0).integers(256, size=300 * size, dtype=np.uint8), (3, 100 * elements)
    node = helper.make_node("DequantizePacked", ["x"], ["y"], format=name, shape=shape)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(node).run(None, {"x": x})
    assert_array_equal(compute("DequantizePacked", x, format=name, shape=shape), expected, strict=True)


def test_maps_and_dictionaries(compute):
    assert compute("ai.onnx.ml.CastMap", {2: "1.5", 0: "3"}, map_form="SPARSE", max_map=3).tolist() == [
        [3, 0, 1.5]
    ]
    assert compute("ai.onnx.ml.ZipMap", [[0.25, 0.75]], classlabels_strings=("a", "b")) == [
        {"a": 0.25, "b": 0.75}
    ]


def test_random_draws_follow_their_distributions(compute):
    values = compute("RandomNormal", shape=(20000,), mean=3.0, scale=2.0, seed=1.0)
    assert_allclose([values.mean(), values.std()], [3, 2], atol=0.05)
    assert_allclose(compute("Bernoulli", np.full(20000, 0.2), seed=0.5).mean(), 0.2, atol=0.01)
    assert_allclose(
        compute("Multinomial", np.log([[1.0, 3.0]]), sample_size=20000, seed=1.0).mean(), 0.75, atol=0.01
    )


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Add", [[1, 2], [1, 2, 3]], {}, r"Add node 'n' with inputs \(int64\[2\], int64\[3\]\)"),
        ("Div", [[1], [0]], {}, "division by zero"),
        ("Gather", [[1, 2], [2]], {}, "index 2"),
        ("GatherND", [[1, 2], [[-3]]], {}, "index -3 is outside an axis of size 2"),
        ("MatMul", [np.ones((2, 3)), np.ones((4, 2))], {}, "A has 3 columns, but B has 4 rows"),
        ("Reshape", [[1, 2], [-2]], {}, "at most one -1"),
        ("MaxPool", [np.ones((1, 1, 2))], {"kernel_shape": (3,)}, "a window of 3 does not fit"),
        ("Resize", [[1.0], None, [2.0]], {"mode": "area"}, "mode is 'area'"),
    ],
)
def test_bad_operands_are_named(compute, op, inputs, attributes, message):
    with pytest.raises(InvalidArgument, match=message):
        compute(op, *inputs, **attributes)


def test_bad_attributes_are_refused_before_a_run(compute):
    with pytest.raises(InvalidGraph, match="not valid RE2"):
        compute("RegexFullMatch", np.array(["a"], object), pattern="(?=a)")
    with pytest.raises(Unsupported, match="gguf:iq2_xs"):
        compute("DequantizePacked", np.uint8([]), format="gguf:iq2_xs", shape=(0,))
