import numpy as np
import pytest

from modeleditor_runtime._interface.node import Node
from modeleditor_runtime._operators.kernels import evaluate


def _make_node(op, inputs, outputs=1, version=99, shape_arithmetic=False, **attributes):
    domain, _, op_type = op.rpartition(".")
    if not all(isinstance(name, str) for name in inputs):
        inputs = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
    if isinstance(outputs, int):
        outputs = [f"y{position}" for position in range(outputs)]
    return Node(
        "n", domain, op_type, version, tuple(inputs), tuple(outputs), attributes, (), (), shape_arithmetic
    )


@pytest.fixture
def make_node():
    """Takes the operator as "domain.Name", and the inputs' names or values."""
    return _make_node


@pytest.fixture
def compute():
    """One operator by its NumPy definition: its output, or a list if several are asked for."""

    def compute(op, *inputs, **details):
        inputs = [x if x is None or isinstance(x, dict) else np.asarray(x) for x in inputs]
        results = evaluate(_make_node(op, inputs, **details), inputs)
        return results[0] if len(results) == 1 else results

    return compute


@pytest.fixture
def normal():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape).astype(np.float32)
