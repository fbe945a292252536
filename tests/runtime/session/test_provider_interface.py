"""A provider that the runtime and the suite have never heard of gets all that the built-in ones do."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from toy_provider import EVENTS, Plan, Toy, ToyTensor

import modeleditor as me
import modeleditor_conformance as conformance
import modeleditor_runtime as rt
from modeleditor_runtime.providers import Registry

RANDOM = np.random.default_rng(0)
IMAGES = [RANDOM.normal(size=shape).astype(np.float32) for shape in [(1, 2, 5, 6), (3, 2, 8, 7)]]


@pytest.fixture(autouse=True)
def no_events():
    EVENTS.clear()


def network(exponent=2):
    model = me.Model(opset=21)
    x, op = model.input("x", np.float32, ["n", 2, "h", "w"]), model.op
    weights = np.linspace(-1, 1, 48, dtype=np.float32).reshape(4, 2, 3, 2)
    y = op.Conv(x, weights, auto_pad="SAME_LOWER", strides=[2, 2])
    y = op.Reshape(y, op.Concat(op.Shape(y, end=1) * 2, np.int64([-1]), axis=0))
    model.output(op.Pow(y, np.float32(exponent), name="power"), name="y")
    return model


def on_cpu(model, x):
    return rt.InferenceSession(model, providers=["cpu"]).run(None, {"x": x})[0]


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')


def test_each_input_shape_is_compiled_once_with_its_shapes_worked_out(open_session):
    session = open_session(network(), "toy")
    for x in IMAGES * 2:
        np.testing.assert_allclose(session.run(None, {"x": x})[0], on_cpu(network(), x), 1e-4, 1e-5)
    assert EVENTS["compile"] == 2
    session.close()
    assert EVENTS["close"] == 2


def test_fixed_shapes_are_compiled_with_the_session(open_session):
    open_session(parsed("(float[2] x) => (float[2] y) { y = Add(x, x) }"), "toy")
    assert EVENTS["compile"] == 1


def test_few_specialisations_are_kept_and_threads_share_them(open_session):
    session = open_session(parsed("(float[n] x) => (float[n] y) { y = Add(x, x) }"), "toy")
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: session.run(None, {"x": np.ones(n, "f")})[0].sum(), range(100))
    assert list(sums) == list(range(0, 200, 2))
    assert EVENTS["compile"] - EVENTS["close"] == 16


def test_a_shape_that_depends_on_data_starts_another_stage(open_session):
    text = """(float[n] x, int64[2] sizes) => (int64[a, b] y, int64[2] count) {
        found = NonZero(x)  count = Shape(found)  twice = Add(sizes, sizes)  y = Reshape(found, twice) }"""
    session = open_session(parsed(text), "omnivore")
    for x, sizes in [([1, 0, 1, 1, 1], [1, 1]), ([1] * 8, [1, 2]), ([1] * 8, [2, 1])]:
        y, count = session.run(None, {"x": x, "sizes": sizes})
        assert y.tolist() == np.flatnonzero(x).reshape(np.multiply(sizes, 2)).tolist()
        assert count.tolist() == [1, sum(x)]
    with pytest.raises(rt.InvalidArgument, match="Reshape"):
        session.run(None, {"x": [1], "sizes": [1, 1]})


def test_a_result_whose_shape_depends_on_data_cannot_be_captured(open_session):
    model = parsed("(float[2] x) => (int64[1, n] y) { y = NonZero(x) }")
    session = open_session(model, ("omnivore", {"enable_graph_capture": True}))
    with pytest.raises(rt.Unsupported, match="depends on the contents"):
        session.run(None, {"x": rt.OrtValue.ortvalue_from_numpy(np.float32([1, 0]), "toy")})


def test_declining_by_a_constants_value():
    with pytest.warns(rt.FallbackWarning, match="'power'.*the exponent is not the constant 2"):
        session = rt.InferenceSession(network(3), providers=["toy"])
    np.testing.assert_allclose(
        session.run(None, {"x": IMAGES[0]})[0], on_cpu(network(3), IMAGES[0]), 1e-4, 1e-5
    )


def test_binding_in_its_own_location(open_session):
    session = open_session(network(), "toy")
    x = rt.OrtValue.ortvalue_from_numpy(IMAGES[0], "toy")
    binding = session.io_binding()
    binding.bind_input("x", "toy", 0, np.float32, IMAGES[0].shape, x.gpu_buffer)
    binding.bind_output("y", "toy-memory")
    session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert (y.location, y.device_name(), EVENTS["download"]) == ("toy-memory", "toy", 0)
    np.testing.assert_allclose(y.numpy(), on_cpu(network(), IMAGES[0]), 1e-4, 1e-5)
    with pytest.raises(rt.InvalidArgument, match=r"\(toy, cpu\) has device memory in gpu-buffer"):
        binding.bind_output("y", "webgpu")
    with pytest.raises(rt.InvalidArgument, match="toy-memory, gpu-buffer"):
        binding.bind_output("y", "toys")


def test_two_devices_in_one_session():
    text = "(float[n] x) => (float[n] a, float[n] b) { a = Add(x, x)  b = Neg(a) }"
    options = rt.SessionOptions(preferred_output_location={"a": "gpu-buffer", "b": "toy-memory"})
    session = rt.InferenceSession(parsed(text), options, ["toy", "webgpu"])
    assert [entry.provider for entry in session.placement()] == ["toy", "webgpu"]
    a, b = session.run(None, {"x": rt.OrtValue.ortvalue_from_numpy(np.float32([1, 2]), "webgpu")})
    assert [(y.location, y.numpy().tolist()) for y in (a, b)] == [
        ("gpu-buffer", [2, 4]),
        ("toy-memory", [-2, -4]),
    ]


@pytest.mark.filterwarnings("error")
def test_declared_options(open_session):
    config = {"ep.toyexecutionprovider.fault": "stale_upload"}
    session = open_session(network(), "toy", config, intra_op_num_threads=3)
    assert session.get_provider_options()["ToyExecutionProvider"] == {"fault": "stale_upload", "threads": 3}
    for options, message in [({"falt": 1}, "the options are fault, threads"), ({"fault": 1}, "one of none")]:
        with pytest.raises(rt.InvalidArgument, match=message):
            open_session(network(), ("toy", options))


def test_free_shapes_cannot_be_saved(open_session, tmp_path):
    config = {"ep.context_enable": "1", "ep.context_file_path": tmp_path / "c.onnx"}
    with pytest.raises(rt.ContextNotSupported, match="fixed shapes"):
        open_session(network(), "toy", config)


@pytest.mark.parametrize("location", ["device", "captured"])
def test_the_suite_varies_its_location(location, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    model, feeds = network().to_proto(), {"x": IMAGES[1]}
    variation = conformance.Variation(location=location)
    with conformance.open_target("toy_provider:Toy") as target:
        outcome = target.run(model, feeds, variation)
    assert outcome.variation == variation
    np.testing.assert_allclose(outcome.outputs[0], on_cpu(model, IMAGES[1]), 1e-4, 1e-5)


def test_the_suite_finds_a_fault_of_its_location(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    model, feeds = network().to_proto(), {"x": IMAGES[1]}
    with conformance.open_target("toy_provider:Toy[fault=stale_upload]") as target:
        assert target.run(model, feeds).verdict is None
        assert "on the device" in target.run(model, feeds, conformance.Variation(location="device")).message


@pytest.mark.parametrize("feeds", [{"x": np.ones(3, "f"), "sizes": [2, 2]}, {}])
def test_close_frees_all_although_a_failed_runs_exception_lives(open_session, feeds):
    model = parsed("(float[n] x, int64[2] sizes) => (float[a, b] y) { y = Reshape(x, sizes) }")
    with pytest.raises((rt.Error, ValueError)) as caught, open_session(model, "toy") as session:
        session.run(None, {"x": np.ones(4, "f"), "sizes": [2, 2]})
        session.run(None, feeds)
    assert caught.value.__traceback__ and (EVENTS["compile"], EVENTS["close"]) == (1, 1)


def test_a_provider_started_for_an_upload_ends_with_the_tensor(monkeypatch):
    monkeypatch.setattr(Toy, "close", lambda self: EVENTS.update(["provider closed"]))
    with rt.OrtValue.ortvalue_from_numpy(IMAGES[0], "toy"):
        assert not EVENTS["provider closed"]
    assert EVENTS["provider closed"] == 1


def test_fixed_shapes_are_never_lost_to_a_fusion(open_session):
    text = "(float[n, 2] x) => (float[n, 2] y) { a = Mul(x, x)  b = Relu(a)  y = Softmax(b) }"
    open_session(parsed(text), "omnivore").run(None, {"x": [[1, 1]]})
    assert EVENTS["compile"] == 1


def test_a_value_that_becomes_constant_can_still_be_declined(open_session, monkeypatch):
    monkeypatch.setattr(
        Toy, "decline", lambda self, node: "no 1" if 1 in node.constants.get("s", []) else None
    )
    session = open_session(parsed("(float[n] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }"), "toy")
    with pytest.raises(rt.Unsupported, match=r"declines Reshape.*no 1"):
        session.run(None, {"x": [1, 2], "s": [1, 2]})


@pytest.mark.parametrize(
    ("owner", "name", "mistake", "message"),
    [
        (Plan, "run", lambda *_: np.ones((1, 2), "f"), r"Plan.run must return a list.*'y'"),
        (Plan, "run", lambda *_: [], r"Plan.run must return a list.*'y'"),
        (Toy, "compile", lambda *_: None, "'toy': compile returned None"),
        (Toy, "compile", lambda *_: 1 / 0, "'toy', compiling the partition with Add"),
        (Toy, "decline", lambda *_: False, "None or a reason, not False"),
        (Toy, "location", None, "'toy' declares no location"),
        (ToyTensor, "location", "elsewhere", "whose location is its own"),
    ],
)
def test_a_providers_mistake_is_named(open_session, monkeypatch, owner, name, mistake, message):
    monkeypatch.setattr(owner, name, mistake)
    with pytest.raises((rt.Error, ZeroDivisionError), match=message):
        session = open_session(parsed("(float[n] x) => (float[n] y) { y = Add(x, x) }"), "toy")
        session.run(None, {"x": rt.OrtValue.ortvalue_from_numpy(np.ones(2, "f"), "toy")})


def test_a_registry_claims_only_what_a_signature_takes(open_session, monkeypatch):
    operators = Registry()
    with pytest.raises(TypeError, match="no 'decline'"):
        operators.operator("Clip", decline=str)
    operators.operator("Clip")(lambda x: x)
    monkeypatch.setattr(Toy, "decline", lambda self, node: operators.decline(node))
    with pytest.raises(rt.FallbackDisabled, match="input 1 is not supported"):
        open_session(parsed("(float[2] x, float low) => (float[2] y) { y = Clip(x, low) }"), "toy")
