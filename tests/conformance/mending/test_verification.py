"""Verification catches planted wrong rules, and lets rounding pass."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import modeleditor as me
from modeleditor_conformance import ResultsChanged, simplify
from modeleditor_conformance._cli import main
from modeleditor_conformance._mending import original, steps
from modeleditor_runtime.internal import SIMPLIFY_RULES

HEAD = "g (float[n,64] x) => (float[n,64] y)"


def load(graph):
    return me.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}'))


@pytest.fixture
def plant(monkeypatch):
    """Makes each of these rules turn any model into the given one."""
    real = steps.simplified

    def planted(graph, rules=("gelu",)):
        def simplified(model, *, skip):
            result, fired = real(model, skip=skip)
            return (result if set(rules) <= set(skip) else load(graph)), fired

        monkeypatch.setattr(steps, "simplified", simplified)

    return planted


MASKED = (
    f"{HEAD} <float k = {{K}}, float low = {{-1e9}}, float cut = {{1.0}}>"
    "{ live = Greater(x, cut) s = Mul(x, k) y = Where(live, s, low) }"
)
FAULTS = {
    "logits beside a mask": (MASKED.replace("K", "1.5"), MASKED.replace("K", "1.501")),
    "another approximation": (f"{HEAD} {{ y = Gelu(x) }}", f'{HEAD} {{ y = Gelu<approximate="tanh">(x) }}'),
    "a lost NaN": (f"{HEAD} {{ y = Sqrt(x) }}", f"{HEAD} {{ a = Abs(x) y = Sqrt(a) }}"),
    "a lossy cast": (
        f"{HEAD} {{ y = Neg(x) }}",
        f"{HEAD} {{ h = Cast<to=10>(x) f = Cast<to=1>(h) y = Neg(f) }}",
    ),
    "a size built in": (
        f"{HEAD} {{ y = Neg(x) }}",
        "g (float[n,64] x) => (float[1,64] y) <int64[2] s = {1, 64}> { r = Reshape(x, s) y = Neg(r) }",
    ),
    "right only for one row": (
        f"{HEAD} {{ y = Neg(x) }}",
        f"{HEAD} <int64 a = {{0}}> {{ c = CumSum(x, a) y = Neg(c) }}",
    ),
    "an index": tuple(
        f"g (float[n,64] x) => (int64[n,1] y) {{ y = Arg{end}<axis=1>(x) }}" for end in ("Max", "Min")
    ),
    "an ignored mask": tuple(
        f"g (float[1,8] x, float[1,8] mask) => (float[1,8] y) {{ y = {node} }}"
        for node in ("Mul(x, mask)", "Identity(x)")
    ),
    "a type": (
        f"{HEAD} {{ y = Identity(x) }}",
        "g (float[n,64] x) => (double[n,64] y) { y = Cast<to=11>(x) }",
    ),
    "a shape": (
        f"{HEAD} {{ y = Neg(x) }}",
        "g (float[n,64] x) => (float[64,n] y) { t = Transpose(x) y = Neg(t) }",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_rule_is_caught_and_named(plant, fault):
    right, wrong = FAULTS[fault]
    plant(wrong)
    with pytest.raises(ResultsChanged, match="--skip gelu") as caught:
        simplify(load(right))
    assert caught.value.skip == ("gelu",)
    assert simplify(load(right), skip="gelu").verified


def test_two_wrong_rules_are_both_named(plant):
    right, wrong = FAULTS["a lost NaN"]
    plant(wrong, (SIMPLIFY_RULES[0], SIMPLIFY_RULES[-1]))
    with pytest.raises(ResultsChanged) as caught:
        simplify(load(right))
    assert set(caught.value.skip) == {SIMPLIFY_RULES[0], SIMPLIFY_RULES[-1]}


def test_a_failure_writes_nothing(plant, tmp_path):
    right, wrong = FAULTS["logits beside a mask"]
    path = tmp_path / "m.onnx"
    load(right).save(path)
    before = path.read_bytes()
    plant(wrong)
    result = CliRunner().invoke(main, ["simplify", str(path), "--out", str(path)])
    assert (result.exit_code, path.read_bytes()) == (1, before)
    assert "output 'y' differs" in result.output and "--skip gelu" in result.output


def regrouped(tail, head=HEAD):
    """(x * a) * b, and x * (a * b), which rounds otherwise."""
    start = f"{head} <float a = {{1.1}}, float b = {{0.7}}, float big = {{1000.3}}, int64[1] k = {{64}}>"
    return (
        f"{start} {{ {product} {tail} }}"
        for product in ("p = Mul(x, a) s = Mul(p, b)", "p = Mul(a, b) s = Mul(x, p)")
    )


def test_plain_rounding_needs_no_oracle(plant, monkeypatch):
    right, rounded = regrouped("y = Tanh(s)")
    plant(rounded)
    monkeypatch.delattr(original, "ideal_run")
    assert simplify(load(right)).verified


@pytest.mark.parametrize(
    ("tail", "head"),
    [
        ("m = Mul(s, big) y = Sin(m)", HEAD),
        ("m = Mul(s, big) n = Mul(m, big) y = Floor(n)", HEAD),
        ("m = Mul(s, big) n = Mul(m, big) y = Cast<to=7>(n)", "g (float[n,512] x) => (int64[n,512] y)"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_rounding_that_the_model_amplifies_passes(plant, tail, head, seed):
    right, rounded = regrouped(tail, head)
    plant(rounded)
    assert simplify(load(right), seed=seed).verified


@pytest.fixture
def free_as(monkeypatch):
    """Makes freeing give this model."""

    def planted(graph):
        monkeypatch.setattr(me.Model, "free_dimensions", lambda model, axes: None)
        monkeypatch.setattr(steps, "simplified", lambda model, skip: (load(graph), {}))

    return planted


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Reshape(x, columns) y = Transpose(r)",
        "y = CumSum(x, zero)",
        "y = ReduceMax(x, first)",
        "y = Reshape(x, row)",
    ],
)
def test_a_batch_that_is_mixed_wrongly_fails(free_as, nodes):
    constants = "<int64[2] columns = {6, -1}, int64 zero = {0}, int64[1] first = {0}, int64[2] row = {1, 6}>"
    free_as(f"g (float[batch,6] x) => (float[?,6] y) {constants} {{ {nodes} }}")
    with pytest.raises(ResultsChanged, match="with batch = 2"):
        simplify(load("g (float[1,6] x) => (float[1,6] y) { y = Identity(x) }"), free={("x", 0): "batch"})


def test_an_original_with_several_slices_shows_that_an_axis_is_a_batch(free_as):
    free_as(
        "g (float[6,rows] x) => (float[6,?] y) <int64[1] a = {0}, int64[1] b = {4}, int64[1] c = {1}>"
        "{ y = Slice(x, a, b, c) }"
    )
    with pytest.raises(ResultsChanged, match="with rows = 8"):
        simplify(load("g (float[6,4] x) => (float[6,4] y) { y = Identity(x) }"), free={("x", 1): "rows"})


def test_each_outputs_batch_axis_is_found():
    graph = """g (float[1,6] x, float[1,6] w, float[6] shared) => (float[6,1] t, float[6] flat, int64[2] size)
        <int64[1] all = {-1}> { p = Mul(x, w) s = Add(p, shared)
        t = Transpose(s) flat = Reshape(s, all) size = Shape(x) }"""
    done = simplify(load(graph), free={("x", 0): "batch", ("w", 0): "batch"})
    assert done.verified
    assert done.confirmed[1].startswith("outputs 't', 'flat' with batch = 2 and 3")


@pytest.mark.parametrize(
    ("shape", "axis", "name"), [("1,5,4", 1, "rows"), ("5,1,4", 0, "n"), ("1,1,4", 1, "tokens")]
)
def test_an_axis_that_is_no_batch_is_not_failed(shape, axis, name):
    graph = f"g (float[{shape}] x) => (float[{shape}] y) <int64 a = {{{axis}}}> {{ y = CumSum(x, a) }}"
    done = simplify(load(graph), free={("x", axis): name})
    assert len(done.confirmed) == 1
    assert "not a batch axis" in done.unverified[0]


def quantised_layers(nudge):
    model, random = me.Model(), np.random.default_rng(0)
    x = model.input("x", np.float32, [16, 128])
    for _ in range(6):
        scale = random.uniform(0.5, 1.5, 128).astype(np.float32)
        scale[::2] *= np.float32(1 + nudge)
        codes, step, zero = model.op.DynamicQuantizeLinear(model.op.LayerNormalization(x, scale))
        product = model.op.MatMulInteger(codes, random.integers(-127, 127, (128, 128), np.int8), zero)
        x = product.astype(np.float32) * step
    model.output(x, "y")
    return model


def test_roundings_that_flip_quantised_values_pass_but_a_wrong_scale_does_not(monkeypatch):
    monkeypatch.setattr(steps, "simplified", lambda model, skip: (quantised_layers(2**-22), {}))
    assert all(simplify(quantised_layers(0), seed=seed).verified for seed in range(0, 24, 2))
    monkeypatch.setattr(steps, "simplified", lambda model, skip: (quantised_layers(0.1), {}))
    with pytest.raises(ResultsChanged, match="Skipping rules does not mend it"):
        simplify(quantised_layers(0))
