"""Partitions follow dependencies, not the order of the file."""

import numpy as np
import onnx.parser
import pytest
import toy_provider  # noqa: F401 - registers its providers

import modeleditor as me
import modeleditor_runtime as rt

X = np.float32([1, 4])


def session_for(body, outputs="float[2] y", provider="webgpu", config=None):
    """Each Sqrt goes to the CPU."""
    text = f'<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => ({outputs}) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    for node in model.graph.node:
        node.name = node.output[0]
    options = rt.SessionOptions(rt.GraphOptimizationLevel.ORT_DISABLE_ALL)
    forced = "\n".join(node.name for node in model.graph.node if node.op_type == "Sqrt")
    for key, value in {"session.force_cpu_nodes": forced, **(config or {})}.items():
        options.add_session_config_entry(key, value)
    return rt.InferenceSession(model, options, [provider])


def steps(session):
    return [(step.provider.name, set(step.outputs)) for step in session._runner.prepared.program.steps]


def test_a_side_branch_into_the_gpu_comes_first():
    session = session_for("a = Neg(x)  side = Sqrt(x)  y = Add(a, side)")
    assert steps(session) == [("cpu", {"side"}), ("webgpu", {"y"})]
    assert session.run(None, {"x": X})[0].tolist() == [0, -2]


def test_a_side_branch_out_of_the_gpu_comes_last_and_can_be_saved(tmp_path):
    config = {"ep.context_enable": "1", "ep.context_file_path": tmp_path / "c.onnx"}
    body, outputs = "a = Abs(x)  side = Sqrt(a)  y = Neg(a)", "float[2] y, float[2] side"
    assert steps(session_for(body, outputs, config=config)) == [("webgpu", {"a", "y"}), ("cpu", {"side"})]
    onnx.checker.check_model(tmp_path / "c.onnx")
    saved = rt.InferenceSession(tmp_path / "c.onnx", providers=["webgpu"])
    assert [y.tolist() for y in saved.run(None, {"x": X})] == [[-1, -4], [1, 2]]


def test_what_could_be_computed_early_stays_by_its_reader():
    session = session_for("a = Abs(x)  b = Sqrt(a)  late = Neg(x)  y = Add(b, late)")
    assert steps(session) == [("webgpu", {"a"}), ("cpu", {"b"}), ("webgpu", {"y"})]


@pytest.mark.filterwarnings("ignore::modeleditor_runtime.FallbackWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_mixture_computes_what_the_cpu_does(seed):
    random, model = np.random.default_rng(seed), me.Model(opset=21)
    op, values = model.op, [model.input("x", np.float32, ["n"])]
    makers = [
        op.Add,
        op.Max,
        lambda a, b: op.Neg(a),
        lambda a, b: op.Reshape(a, op.Shape(b)),
        lambda a, b: op.Cast(op.Floor(op.Cast(a, to=np.float64)), to=np.float32),
        lambda a, b: op.If(op.ReduceSum(a) > 0, then_branch=lambda: [-a], else_branch=lambda: [a + b]),
    ]
    for _ in range(14):
        values.append(
            makers[random.integers(len(makers))](*(values[i] for i in random.choice(len(values), 2)))
        )
    for value in values[-4:]:
        model.output(value)
    sessions = [
        rt.InferenceSession(model, providers=p) for p in (["cpu"], ["toy"], ["toy", "webgpu"], ["webgpu"])
    ]
    for x in (X, np.float32([-3, 1, 0.5])):
        expected, *others = ([y.tolist() for y in session.run(None, {"x": x})] for session in sessions)
        assert others == [expected] * 3
