"""The host, as guests of each form meet it in an embedder's store."""

import struct

import numpy as np
import onnx
import onnx.parser
import pytest

pytest.importorskip("wasmtime")

from wasi_guests import (
    CORE,
    NEWEST,
    OLDER,
    OLDEST,
    RESULT,
    TYPES,
    ComponentGuest,
    CoreGuest,
    Refused,
    given,
    start_guest,
)

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import check
from modeleditor_runtime._wasi.crossing import CHUNK
from modeleditor_runtime.wasi_nn import Host, Limits

X, Y = np.float32([[1, -2], [3, 4]]), np.float32([10, 20])


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "other": 1]> g {graph}')


def serialized(graph):
    return parse(graph).SerializeToString()


ADD = serialized(
    "(float[N,2] x, float[2] y) => (float[N,2] sum, int64[N,1] top)"
    "{ sum = Add(x, y) top = ArgMax<axis=1>(x) }"
)
EXPECTED = {"sum": X + Y, "top": np.int64([[0], [1]])}


@pytest.fixture(params=[NEWEST, OLDER, CORE])
def form(request):
    return request.param


def infer(guest, graph, inputs=None, like=EXPECTED):
    return guest.compute(guest.context(graph), given(x=X, y=Y) if inputs is None else inputs, like)


def assert_adds(guest, graph):
    for actual, expected in zip(infer(guest, graph), EXPECTED.values(), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def refusal(call, *arguments, **keywords):
    with pytest.raises(Refused) as caught:
        call(*arguments, **keywords)
    return caught.value


@pytest.fixture
def sessions(monkeypatch):
    """The preferred provider of each session that is made."""
    made, start = [], rt.InferenceSession.__init__

    def noting(self, *arguments, **keywords):
        start(self, *arguments, **keywords)
        made.append(next(iter(self.describe_providers())))

    monkeypatch.setattr(rt.InferenceSession, "__init__", noting)
    monkeypatch.delenv("MODELEDITOR_PROVIDER", raising=False)
    return made


@pytest.mark.parametrize("form", [NEWEST, OLDER, OLDEST, CORE])
def test_a_model_runs_from_bytes_and_by_name(form, provider, sessions, tmp_path):
    (tmp_path / "add.onnx").write_bytes(ADD)
    guest = start_guest(form, Host(models={"add": tmp_path / "add.onnx"}, provider=provider, fallback=False))
    assert_adds(guest, guest.load(ADD))
    assert_adds(guest, guest.load(ADD, encoding="autodetect"))
    assert_adds(guest, guest.load_by_name("add"))
    assert sessions == [provider] * 3


@pytest.mark.parametrize("kind", TYPES)
def test_every_type_crosses_bit_for_bit(form, kind):
    if (form, kind) == (CORE, "BF16"):
        pytest.skip("the form has no such type")
    name = {"FP16": "float16", "FP32": "float", "FP64": "double", "BF16": "bfloat16", "U8": "uint8"}
    name = name.get(kind, f"int{kind[1:]}")
    guest = start_guest(form, Host())
    graph = guest.load(serialized(f"({name}[N] x) => ({name}[N] y) {{ y = Identity(x) }}"))
    for x in (np.frombuffer(bytes(range(256)), TYPES[kind]), np.empty(0, TYPES[kind])):
        assert infer(guest, graph, given(x=x), {"y": x})[0].tobytes() == x.tobytes()


def test_truth_values_and_scalars(form):
    guest = start_guest(form, Host())
    graph = guest.load(serialized("(bool x) => (bool y) { y = Not(x) }"))
    assert infer(guest, graph, given(x=np.array(2, np.uint8)), {"y": np.array(0, np.uint8)}) == [0]
    assert refusal(infer, guest, graph, given(x=np.uint8([1, 1]))).code == "invalid-argument"


def test_lists_of_any_length_cross_the_adapter():
    guest = ComponentGuest(Host(), NEWEST)
    for size in (1, 55, 56, 57, CHUNK + 1):
        data = np.random.default_rng(size).bytes(size)
        assert guest.array(guest.tensor([size], "U8", data)).tobytes() == data


def test_a_list_too_long_for_the_package_crosses_both_ways():
    host, size = Host(), 5 << 20
    guest = ComponentGuest(host, NEWEST)
    start, _ = guest.put(b"\xfffirst")
    guest.call("data", guest.call("new", 0, 0, 4, start, size), RESULT)
    address, count = guest.words(RESULT, 2)
    assert (guest.call("peek", address, 6), count, host.memory) == (b"\xfffirst", size, size)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "without", [("new", "named"), ("data", "shape", "init"), ("load",), ("new", "data", "load")]
)
def test_a_guest_that_imports_only_some_functions_is_wrapped_too(without):
    guest = ComponentGuest(Host(), NEWEST, without)
    if "load" not in without:
        assert refusal(guest.load, b"junk").code == "invalid-encoding"
    if "new" not in without:
        assert guest.call("kind", guest.tensor([1], "I32", bytes(4))) == 5


def test_a_component_that_is_not_wrapped_works_too():
    guest = ComponentGuest(Host(), NEWEST, wrapped=False)
    assert_adds(guest, guest.load(ADD))


def test_each_bad_model_has_its_code_and_the_guest_goes_on(form):
    guest = start_guest(form, Host())
    huge = "() => (float[A,B] y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }"
    for builders, keywords, code, words in [
        ([b""], {}, "invalid-encoding", "no ONNX model"),
        ([b"\xff" * 99], {}, "invalid-encoding", "no ONNX model"),
        ([ADD[:40]], {}, "invalid-encoding", "no ONNX model"),
        ([ADD], {"encoding": "pytorch"}, "invalid-encoding", "not pytorch"),
        ([], {}, "invalid-argument", "one builder, not 0"),
        ([ADD, ADD], {}, "invalid-argument", "one builder, not 2"),
        ([serialized("(float x) => (float y) { y = Relu(z) }")], {}, "invalid-argument", "'z'"),
        ([serialized("(float x) => (float y) { y = other.Odd(x) }")], {}, "unsupported-operation", "Odd"),
        ([serialized(huge)], {}, "too-large", "'y'"),
    ]:
        refused = refusal(guest.load, *builders, **keywords)
        assert refused.code == code and (form == CORE or words in refused.message), refused
    assert refusal(guest.load_by_name, "../add.onnx").code == "not-found"
    assert_adds(guest, guest.load(ADD))


def test_each_bad_input_has_its_code_and_the_guest_goes_on(form):
    guest = start_guest(form, Host())
    graph = guest.load(ADD)
    for inputs, words in [
        (given(x=X, z=Y), "no input 'z'; it has: x, y"),
        (given(x=X), "missing: y"),
        (given(x=X, y=np.int32(Y)), "must be FP32, not I32"),
        (given(x=X, y=X), "must have shape [2], not [2, 2]"),
        ([("x", [2, 2], "FP32", bytes(15))], "has 15 bytes"),
        ([("x", [2**32 - 1, 2], "FP32", b"")], "has 0 bytes"),
    ]:
        refused = refusal(infer, guest, graph, inputs)
        assert refused.code == "invalid-argument" and (form == CORE or words in refused.message), refused
    assert refusal(infer, guest, graph, [("x", [1] * 100, "FP32", bytes(4))]).code == "too-large"
    assert_adds(guest, graph)


def test_a_failed_run_and_an_output_that_cannot_cross(form):
    guest, one = start_guest(form, Host()), {"z": np.float32([0])}
    gather = guest.load(serialized("(float[2] x, int64[1] y) => (float[1] z) { z = Gather(x, y) }"))
    assert refusal(infer, guest, gather, given(x=Y, y=np.int64([2])), one).code == "invalid-argument"
    text = guest.load(serialized("(float[2] x) => (string[2] z) { z = Cast<to=8>(x) }"))
    assert refusal(infer, guest, text, given(x=Y), one).code == "unsupported-operation"


@pytest.mark.parametrize("form", [OLDER, CORE])
def test_a_refused_input_leaves_no_old_value_in_its_place(form):
    guest = start_guest(form, Host())
    context = guest.context(guest.load(ADD))
    guest.compute(context, given(x=X, y=Y), EXPECTED)
    refusal(guest.compute, context, given(y=X), EXPECTED)
    assert refusal(guest.compute, context, [], EXPECTED).code == "invalid-argument"


def test_a_core_module_with_bad_addresses_and_handles():
    guest = CoreGuest(Host())
    context = guest.context(graph := guest.load(ADD))
    outside, _ = guest.put(struct.pack("<II", 2**32 - 8, 16))
    for call in [
        ("load", outside, 1, 1, 0, RESULT),
        ("load", -4, 1, 1, 0, RESULT),
        ("load_by_name", 0, -1, RESULT),
        ("init_execution_context", graph, -1),
        ("init_execution_context", context, RESULT),
        ("set_input", context, 0, -20),
        ("compute", 99),
        ("get_output", context, 0, 64, 64, RESULT),
    ]:
        assert refusal(guest.checked, *call).code == "invalid-argument", call
    guest.compute(context, given(x=X, y=Y), EXPECTED)
    assert refusal(guest.checked, "get_output", context, 0, 64, 15, RESULT).code == "too-large"
    assert refusal(guest.checked, "get_output", context, 0, -8, 16, RESULT).code == "invalid-argument"
    assert refusal(CoreGuest(Host(), memory="").checked, "compute", 0).code == "missing-memory"


def _naming(location, place):
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[2], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    model = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    constant = onnx.helper.make_node("Constant", [], ["w"], value=tensor)
    if place == "initializer":
        model.graph.initializer.append(tensor)
    elif place == "sparse":
        model.graph.sparse_initializer.add(values=tensor)
    elif place == "function":
        model.functions.add(name="F", domain="other", node=[constant])
    elif place == "body":
        body = onnx.helper.make_graph([constant], "body", [], [])
        model.graph.node.append(onnx.helper.make_node("If", ["x"], [], then_branch=body))
    else:
        model.graph.node.add(op_type="EPContext", domain="com.microsoft")
    return model.SerializeToString()


@pytest.mark.parametrize("place", ["initializer", "sparse", "function", "body", "context"])
@pytest.mark.parametrize("location", ["secret.bin", "*/_ORT_MEM_ADDR_/*"])
def test_a_guests_bytes_name_nothing_of_the_hosts(form, place, location):
    asked = []
    guest = start_guest(form, Host(session_factory=lambda *arguments: asked.append(arguments)))
    assert refusal(guest.load, _naming(location, place)).code == (
        "invalid-argument" if form == CORE else "security"
    )
    assert not asked


def test_a_named_model_is_mapped_once_and_its_path_stays_the_hosts(tmp_path, sessions):
    model = me.Model()
    model.output(
        model.input("x", np.float32, [2]) @ model.initializer(np.ones((2, 4096), np.float32)), name="y"
    )
    model.save(tmp_path / "wide.onnx", external_data=True)
    (tmp_path / "bad.onnx").write_bytes(b"\xff" * 9)
    host = Host(models={"wide": tmp_path / "wide.onnx", "bad": tmp_path / "bad.onnx"})
    guest = ComponentGuest(host, NEWEST)
    graphs = [guest.load_by_name("wide") for _ in range(2)]
    assert (host.memory, len(sessions)) == (0, 1)
    assert infer(guest, graphs[1], given(x=Y))[0].tolist() == [30] * 4096
    refused = refusal(guest.load_by_name, "bad")
    assert refused.code == "invalid-encoding" and str(tmp_path) not in refused.message


def test_the_provider_is_chosen_in_order(sessions, monkeypatch):
    def load(target, **options):
        guest = CoreGuest(Host(**options))
        assert_adds(guest, guest.load(ADD, target=target))
        return sessions[-1]

    assert [load("cpu"), load("gpu")] == ["cpu", "webgpu"]
    monkeypatch.setenv("MODELEDITOR_PROVIDER", "webgpu")
    assert [load("cpu"), load("gpu", provider="cpu")] == ["webgpu", "cpu"]
    asked = []

    def factory(model, target):
        asked.append((model, target))
        return rt.InferenceSession(model, providers=["cpu"])

    assert (load("tpu", provider="webgpu", session_factory=factory), asked) == ("cpu", [(ADD, "tpu")])


@pytest.mark.parametrize(("provider", "target"), [(("webgpu", {"device_id": 99}), "cpu"), (None, "tpu")])
def test_fallback_is_reported_or_refused(form, provider, target, sessions):
    guest = start_guest(form, Host(provider=provider))
    with pytest.warns(rt.FallbackWarning):
        assert_adds(guest, guest.load(ADD, target=target))
    strict = start_guest(form, Host(provider=provider, fallback=False))
    assert refusal(strict.load, ADD, target=target).code == "runtime-error"


@pytest.mark.parametrize("form", [NEWEST, OLDER])
def test_what_is_dropped_is_freed(form):
    host = Host()
    guest = ComponentGuest(host, form)
    context = guest.context(graph := guest.load(ADD))
    guest.call("drop-graph", graph)
    for _ in range(3):
        guest.compute(context, given(x=X, y=Y), EXPECTED)
        refusal(guest.compute, context, given(x=X, y=X), EXPECTED)
    assert host.handles == 1 and host.memory >= len(ADD)
    guest.call("drop-inference", context)
    assert (host.handles, host.memory) == (0, 0)
    guest.load(ADD)
    host.close()
    assert (host.handles, host.memory) == (0, 0)


def test_the_limits_give_too_large(form):
    guest = start_guest(form, Host(limits=Limits(graphs=1, memory=1000)))
    graph = guest.load(ADD)
    assert refusal(guest.load, ADD).code == "too-large"
    for rows in (200, 70):  # the input, and then the outputs beside it
        like = {"sum": (x := np.zeros((rows, 2), np.float32))}
        assert refusal(infer, guest, graph, given(x=x, y=Y), like).code == "too-large"
    host = Host(limits=Limits(handles=3))
    guest = start_guest(form, host)
    graph = guest.load(ADD)
    assert refusal(lambda: [guest.context(graph) for _ in range(3)]).code == "too-large"
    if form != CORE:
        guest.call("drop-tensor", guest.tensor([1], "U8", b"1"))
    assert (host.handles, host.memory) == (3, len(ADD))


def test_the_values_that_a_run_holds_together_must_fit():
    guest = CoreGuest(Host(limits=Limits(memory=10_000)))
    start = "(float[1] x) => (float[1000] y) <int64[1] s = {1000}> { a = Expand(x, s) b = Neg(a) c = Abs(b)"
    guest.load(serialized(f"{start} y = Neg(c) }}"))
    assert refusal(guest.load, serialized(f"{start} y = Sum(a, b, c) }}")).code == "too-large"


def test_reading_a_refused_tensor_traps():
    guest = ComponentGuest(Host(limits=Limits(memory=10)), NEWEST)
    with pytest.raises(Exception, match="a tensor that was refused: 11 bytes"):
        guest.array(guest.tensor([11], "U8", bytes(11)))


def test_an_input_with_a_default_may_be_set(form):
    guest = start_guest(form, Host())
    graph = guest.load(serialized("(float[2] x, float[2] y = {1, 1}) => (float[2] z) { z = Add(x, y) }"))
    results = [infer(guest, graph, inputs, {"z": Y})[0].tolist() for inputs in (given(x=Y), given(x=Y, y=Y))]
    assert results == [[11, 21], [20, 40]]


def test_a_recording_is_what_check_takes(form, tmp_path):
    (tmp_path / "add.onnx").write_bytes(ADD)
    for _ in range(2):
        guest = start_guest(form, Host(models={"add": tmp_path / "add.onnx"}, record=tmp_path / "record"))
        for graph in (guest.load(ADD), guest.load(ADD), guest.load_by_name("add")):
            assert_adds(guest, graph)
    folders = sorted((tmp_path / "record").iterdir())
    assert [len(list(folder.glob("test_data_set_*"))) for folder in folders] == [2, 1, 2, 1]
    np.testing.assert_array_equal(
        onnx.numpy_helper.to_array(onnx.load_tensor(folders[1] / "test_data_set_0/input_1.pb")), Y
    )
    if form == NEWEST:
        (report,) = check(folders[0] / "model.onnx", ["cpu"], inputs=folders[0]).checks
        assert (report.verdict, report.sets) == ("pass", 2)
