import numpy as np
import onnx
import pytest

import modeleditor as me


@pytest.fixture(scope="session")
def run():
    """Checks a model with ONNX's full checker, then runs it in onnxruntime, which shares no code with us."""
    ort = pytest.importorskip("onnxruntime")

    def run(model, checked=True, **feeds):
        source = model.to_proto() if isinstance(model, me.Model) else model
        if checked:
            onnx.checker.check_model(source, full_check=True)
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
        return ort.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)

    return run


@pytest.fixture
def x():
    return np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def w():
    return np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8)


@pytest.fixture
def layer(w):
    """y = Relu(x @ w + 1), as it comes out of a file."""
    model = me.Model(opset=21)
    product = model.op.MatMul(
        model.input("x", np.float32, ["batch", 4]), model.initializer(w, "w"), name="matmul"
    )
    model.rename(product, "product")
    biased = model.op.Add(product, model.initializer(1.0, "bias"), name="add")
    model.rename(biased, "biased")
    model.output(model.op.Relu(biased, name="relu"), "y")
    return me.load(model.to_proto().SerializeToString())


@pytest.fixture
def refuses():
    """Asserts that an edit fails with a message, and changes nothing."""

    def refuses(model, message, edit):
        def state():
            return model.to_proto(), [(v.name, v.type, v.consumers) for v in model.find_values()]

        before = state()
        with pytest.raises(me.ModelError, match=message):
            edit()
        assert state() == before

    return refuses
