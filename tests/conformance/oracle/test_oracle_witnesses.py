"""The oracle does not share the mistakes of the runtime that it judges."""

import ast
import collections
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import modeleditor_runtime as rt
from modeleditor_conformance import _generators
from modeleditor_conformance._oracle import definitions, expect, judge, rulings
from modeleditor_conformance._oracle.definitions.elements import TYPES
from modeleditor_conformance._oracle.definitions.registry import DEFINITIONS
from modeleditor_conformance._oracle.estimate import as_real
from modeleditor_runtime._operators import kernels, windows

F32 = np.float32
X = {"x": F32([[[1, 5, 2, 4, 3]]])}


def model_of(body, opset=21, inputs="float[1,1,5] x", output="float[1,1,n]"):
    imports = f'["": {opset}, "ai.onnx.ml": 3]'
    return onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: {imports}> g ({inputs}) => ({output} y) {{ {body} }}"
    )


def break_kernels(monkeypatch, fault):
    """`fault` gets the sound kernel and its inputs. The provider and the oracle both call the result."""
    bind = kernels.Registry.find

    class Faulty:
        def __init__(self, kernel):
            self.decline, self.traits = kernel.decline, {}
            self.bind = lambda node: lambda *inputs: fault(kernel.bind(node), *inputs)

    monkeypatch.setattr(kernels.REGISTRY, "find", lambda node: Faulty(bind(kernels.REGISTRY, node)))


def test_the_definitions_import_nothing_of_ours():
    allowed = {"numpy", "ml_dtypes", *sys.stdlib_module_names}
    for path in Path(definitions.__file__).parent.glob("*.py"):
        for statement in ast.walk(ast.parse(path.read_text())):
            if isinstance(statement, ast.Import):
                assert {alias.name.split(".")[0] for alias in statement.names} <= allowed, path
            elif isinstance(statement, ast.ImportFrom):
                assert statement.level == 1 or statement.module.split(".")[0] in allowed, path
                assert statement.level <= 1, path


def test_the_definitions_number_the_types_as_onnx_does():
    codes = set(onnx.TensorProto.DataType.values()) - {onnx.TensorProto.UNDEFINED}
    assert {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in codes} == TYPES


def falsified(value):
    if isinstance(value, list):
        return [falsified(item) for item in value]
    if isinstance(value, dict):
        return {key: score + 100 for key, score in value.items()}
    if value is None or value.dtype == object:
        return value if value is None else np.asarray(value + "?", object)
    if value.dtype.kind in "biu":
        return np.asarray(~value)
    return np.where(as_real(value) < 1, 4, 0.25).astype(value.dtype)


def test_every_label_has_a_witness_that_needs_no_kernel_and_can_find_fault(monkeypatch):
    monkeypatch.delattr(kernels, "evaluate")
    for label in _generators.labels():
        for seed in range(20):
            case = _generators.sample(label, seed, large=False)
            expected = expect(case.model, case.feeds)
            assert expected.is_witnessed, (label, seed)
            outputs = [[F32([1])]] if label == "SequenceEmpty" else falsified(expected.values)
            if judge(expected, outputs).verdict == "wrong":
                break
        else:
            pytest.fail(f"no result of {label} is judged wrong")


def _raises(kernel, *inputs):
    raise ValueError("broken")


def _overwrites_its_input(kernel, x, *others):
    x.setflags(write=True)
    x += 1
    return kernel(x, *others)


POOL = 'y = MaxPool<kernel_shape=[2], strides=[2], auto_pad="{}">(x)'
FAULTS = {
    "Sub adds": ("y = Sub(x, x)", [0, 0, 0, 0, 0], lambda kernel, a, b: a + b),
    "a pool that would open its own bound": (POOL.format("VALID"), [5, 4], lambda kernel, x: kernel(x) * 2),
    "a wrong shape": ("y = Neg(x)", [-1, -5, -2, -4, -3], lambda kernel, x: kernel(x)[..., 1:]),
    "an exception": ("y = Neg(x)", [-1, -5, -2, -4, -3], _raises),
    "a write to the input": ("y = Neg(x)", [-1, -5, -2, -4, -3], _overwrites_its_input),
    "in a subgraph": (
        "n = Constant<value=int64 {2}>() y = Loop<body=b (int64 i, bool go, float[1,1,5] z) => (bool on,"
        ' float[1,1,5] w) { on = Constant<value=bool {1}>() w = Sub(z, x) }>(n, "", x)',
        [-1, -5, -2, -4, -3],
        lambda kernel, *inputs: sum(inputs) if len(inputs) == 2 else kernel(*inputs),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_a_kernel_blames_our_provider_and_no_sound_target(name, monkeypatch):
    body, right, fault = FAULTS[name]
    model = model_of(body)
    break_kernels(monkeypatch, fault)
    expected = expect(model, X)
    assert (judge(expected, [F32([[right]])]).verdict, expected.dispute) == ("pass", None)
    if fault is _raises:
        assert expected.is_refused
    else:
        outputs = rt.InferenceSession(model).run(None, {"x": X["x"].copy()})
        assert judge(expected, outputs).verdict == "wrong"


def test_a_fault_in_the_windows_that_both_providers_share_is_theirs(provider, open_session, monkeypatch):
    """onnx.reference has this fault too, so only its ruling keeps the case from a dispute."""
    sound, model = windows.Windows, model_of(POOL.format("SAME_LOWER"))
    monkeypatch.setattr(windows, "Windows", lambda *parts: sound(*parts[:4], parts[5], parts[4], parts[6]))
    windows.sliding_windows.cache_clear()
    try:
        expected = expect(model, X)
        assert judge(expected, open_session(model, provider).run(None, X)).verdict == "wrong"
        assert judge(expected, [F32([[[1, 5, 4]]])]).verdict == "pass"
    finally:
        windows.sliding_windows.cache_clear()


def test_a_definition_that_is_outvoted_blames_no_target(monkeypatch):
    monkeypatch.setitem(DEFINITIONS, "Sub", lambda a, b: a + b)
    judgement = judge(expect(model_of("y = Sub(x, x)"), X), [0 * X["x"]])
    assert (judgement.verdict, "onnx.reference" in judgement.message) == ("disputed", True)


def test_a_definition_that_raises_is_no_agreement(monkeypatch):
    monkeypatch.setitem(DEFINITIONS, "Sub", lambda a, b: 1 // 0)
    expected = expect(model_of("y = Sub(x, x)"), X)
    assert (judge(expected, [0 * X["x"]]).verdict, expected.is_witnessed) == ("disputed", False)


def test_without_a_definition_the_reference_is_the_witness_if_it_runs(monkeypatch):
    monkeypatch.delitem(DEFINITIONS, "Sub")
    break_kernels(monkeypatch, lambda kernel, a, b: a + b)
    expected = expect(model_of("y = Sub(x, x)"), X)
    assert (judge(expected, [2 * X["x"]]).verdict, expected.is_witnessed) == ("wrong", True)
    monkeypatch.delattr(onnx.reference, "ReferenceEvaluator")
    assert not expect(model_of("y = Sub(x, x)"), X).is_witnessed


def test_a_ruling_takes_the_vote_from_a_reference_that_shares_a_kernels_fault(monkeypatch):
    break_kernels(monkeypatch, lambda kernel, x: np.ones_like(x))  # along axis 1 alone, as in version 13
    model, ones = model_of("y = Softmax<axis=1>(x)", opset=11), [np.ones((1, 1, 5), F32)]
    assert judge(expect(model, X), ones).verdict == "wrong"
    monkeypatch.setattr(rulings, "RULINGS", [])
    assert judge(expect(model, X), ones).verdict == "disputed"


def test_an_optimisers_gradient_may_broadcast_but_its_state_may_not_grow():
    def model(size):
        return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["ai.onnx.preview.training": 1]>
            g (float[2] x, float[{size}] h) => (float[2] y, float[{size}] z)
            <float r = {{5}}, int64 t = {{0}}, float g = {{3}}>
            {{ y, z = ai.onnx.preview.training.Adagrad<epsilon = 0.0>(r, t, x, g, h) }}""")

    feeds, right = {"x": F32([4, 5]), "h": F32([16, 16])}, [F32([1, 2]), F32([25, 25])]
    np.testing.assert_array_equal(rt.InferenceSession(model(2)).run(None, feeds), right)
    assert judge(expect(model(2), feeds), right).verdict == "pass"
    with pytest.raises(rt.InvalidArgument, match="its state"):
        rt.InferenceSession(model(1)).run(None, feeds | {"h": F32([16])})


def test_a_vectorised_dictionary_may_be_flat_but_not_wrong():
    body = 'y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x)'
    expected = expect(model_of(body, inputs="map(string, float) x", output="float[]"), {"x": {"b": 0.1}})
    results = ([[0, 0.1]], [0, 0.1], [[0.1, 0]], [0.1, 0], [[0], [0.1]])
    assert [judge(expected, [F32(y)]).verdict for y in results] == ["pass"] * 2 + ["wrong"] * 3


class Unreadable:
    def __array__(self, *arguments, **keywords):
        raise RuntimeError("the buffer is gone")


def malformed(value):
    """Wrong forms of a right value."""
    strangers = ([[1.0], [1.0, 2.0]], [1.0], {}, {"a": None}, "1", b"1", 1j, 10**400, object(), Unreadable())
    yield from (*strangers, None, collections.deque([[1], []]), np.array([[1], None], object))
    if isinstance(value, list):
        yield from ([other, *value[1:]] for other in malformed(value[0]))
    elif isinstance(value, dict):
        yield from (value | {next(iter(value)): other} for other in (*strangers, None, np.ones(2)))
        yield {key: [score] for key, score in value.items()}
    elif isinstance(value, np.ndarray):
        for other in (None, [1, 2], np.ones(2)):
            boxes = np.empty(value.shape, object)
            boxes.fill(other)
            yield boxes


@pytest.mark.parametrize(
    ("body", "inputs", "output", "x"),
    [
        ("y = Neg(x)", "float[2] x", "float[2]", F32([1, 2])),
        ("y = Identity(x)", "string[2] x", "string[2]", np.array(["a", "b"], object)),
        ("y = SequenceConstruct(x, x)", "float[2] x", "seq(float[2])", F32([1, 2])),
        (
            "y = ai.onnx.ml.ZipMap<classlabels_int64s=[1, 2]>(x)",
            "float[1,2] x",
            "seq(map(int64, float))",
            F32([[1, 2]]),
        ),
    ],
)
def test_a_malformed_output_is_wrong(body, inputs, output, x):
    expected = expect(model_of(body, inputs=inputs, output=output), {"x": x})
    assert judge(expected, expected.values).verdict == "pass"
    assert {judge(expected, [other]).verdict for other in malformed(expected.values[0])} == {"wrong"}


@pytest.mark.parametrize(
    "label", ["Conv", "Attention", "com.microsoft.MultiHeadAttention", "com.microsoft.GroupQueryAttention"]
)
def test_working_in_blocks_changes_no_result(label, monkeypatch):
    cases = [_generators.sample(label, seed, large=False) for seed in range(10)]
    whole = [expect(case.model, case.feeds) for case in cases]
    monkeypatch.setattr(definitions.attention, "_SCORES_AT_ONCE", 200)
    monkeypatch.setattr(definitions.convolution, "_ELEMENTS_AT_ONCE", 20)
    for case, expected in zip(cases, whole, strict=True):
        in_blocks = expect(case.model, case.feeds)
        assert (judge(expected, in_blocks.values).verdict, in_blocks.is_witnessed) == ("pass", True)


def test_the_mean_of_wide_integers_that_cancel_is_exact():
    graph = "g (int64[2] x) => (int64[1] y) { y = ReduceMean(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    assert expect(model, {"x": np.array([-(2**55) - 3, 2**55 + 13])}).values[0].tolist() == [5]
