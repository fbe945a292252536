import numpy as np
import pytest

from modeleditor_runtime._cpu.fast.chains import plan_copy
from modeleditor_runtime._cpu.fast.site import PLANNERS, Resources, Site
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


def no_definition(*inputs):
    pytest.fail("no compiled kernel took these inputs")


@pytest.fixture(params=[8, pytest.param(4, marks=pytest.mark.slow), pytest.param(16, marks=pytest.mark.slow)])
def lanes(request):
    return request.param


@pytest.fixture
def compiled(make_node, lanes):
    """Runs twice, since the second run reads packed weights. Returns the outputs and the definition's."""

    def compiled(op, *inputs, constants=(), widens=True, **details):
        node = make_node(op, inputs, **details)
        names = {node.inputs[position] for position in constants}
        site = Site(
            node,
            PLANNERS.find(node),
            no_definition,
            plan_copy,
            Resources(3, True, lanes, is_forced=True),
            names,
            always=True,
        )
        first, second = (y if isinstance(y, tuple) else (y,) for y in (site.run(*inputs), site.run(*inputs)))
        for one, other in zip(first, second, strict=True):
            np.testing.assert_array_equal(one, other)
        doubles = [
            x.astype(np.float64) if widens and x is not None and x.dtype == np.float32 else x for x in inputs
        ]
        return [
            (y, exact)
            for y, exact, name in zip(second, evaluate(node, doubles), node.outputs, strict=False)
            if name
        ]

    return compiled


@pytest.fixture
def check(compiled):
    def check(*arguments, **details):
        for y, exact in compiled(*arguments, **details):
            assert y.shape == exact.shape
            scale = np.abs(exact[np.isfinite(exact)]).max(initial=0)
            np.testing.assert_allclose(y, exact, rtol=0, atol=0 if y.dtype.kind in "iu" else 3e-6 * scale)

    return check
