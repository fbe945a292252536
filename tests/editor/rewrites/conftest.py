import numpy as np
import onnx
import pytest

import modeleditor as me
from modeleditor_runtime.internal import simplified


@pytest.fixture(scope="session")
def parse():
    """A model from ONNX's text. Keywords add initializers, and a shape stands for seeded floats."""

    def parse(text, opset=20, ir_version=10, **weights):
        header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "local": 1]>'
        proto = onnx.parser.parse_model(f"{header} main {text}")
        random = np.random.default_rng(0)
        for name, given in weights.items():
            array = random.uniform(0.5, 2, given).astype(np.float32) if isinstance(given, tuple) else given
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        return me.load(proto)

    return parse


@pytest.fixture(scope="session")
def simplify():
    """Also asserts that the result is valid, final and repeatable, and the source untouched."""

    def simplify(model, **options):
        before = model.to_proto()
        result, fired = simplified(model, **options)
        proto = result.to_proto()
        onnx.checker.check_model(proto, full_check=True)
        assert model.to_proto() == before
        assert simplified(model, **options)[0].to_proto() == proto
        assert not simplified(me.load(proto), **options)[1]
        return result, fired

    return simplify


@pytest.fixture(scope="session")
def agrees():
    """Compares two models in onnxruntime, and returns how many of the feeds the first accepts."""
    ort = pytest.importorskip("onnxruntime")
    options, quiet = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.enable_mem_reuse = 1, False
    options.log_severity_level = quiet.log_severity_level = 4

    def agrees(original, result, feeds):
        first, second = (
            ort.InferenceSession(model.to_proto().SerializeToString(), options)
            for model in (original, result)
        )
        accepted = 0
        for feed in feeds:
            try:
                expected = first.run(None, feed, quiet)
            except Exception:
                continue
            accepted += 1
            sizes = str({name: array.shape for name, array in feed.items()})
            for wanted, got in zip(expected, second.run(None, feed, quiet), strict=True):
                np.testing.assert_allclose(got, wanted, 1e-4, 1e-4, err_msg=sizes, strict=True)
        return accepted

    return agrees
