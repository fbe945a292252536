import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.device.adapters import choose_adapter
from modeleditor_runtime._webgpu.device.options import Options


@pytest.fixture(params=["software", "hardware"])
def family(request):
    return request.param


@pytest.fixture
def normal():
    """Seeded float32 noise of a given shape."""
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


@pytest.fixture
def new_device():
    """Makes wgpu devices of the test's own, with limits given as keywords."""
    return lambda **limits: choose_adapter(Options()).request_device_sync(required_limits=limits)


@pytest.fixture
def run_graph():
    """Runs `function(model, *inputs)` without fallback. The arrays at `weights` are initializers."""

    def run(function, *arrays, provider="webgpu", weights=(), opset=24, **provider_options):
        model, feeds, inputs = me.Model(opset=opset), {}, []
        for position, array in enumerate(arrays):
            if position in weights:
                inputs.append(model.initializer(array))
            else:
                feeds[f"x{position}"] = array
                inputs.append(model.input(f"x{position}", array.dtype, array.shape))
        results = function(model, *inputs)
        several = isinstance(results, (list, tuple))
        for position, result in enumerate(results if several else [results]):
            model.output(result, name=f"y{position}")
        options = rt.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        with rt.InferenceSession(model, options, [(provider, provider_options)]) as session:
            outputs = session.run(None, feeds)
        return outputs if several else outputs[0]

    return run


@pytest.fixture
def agrees_with_cpu(run_graph):
    def check(function, *arrays, weights=(), tolerance=2e-5, **provider_options):
        got = run_graph(function, *arrays, weights=weights, **provider_options)
        expected = run_graph(function, *arrays, provider="cpu")
        for ours, theirs in zip(
            *([x] if isinstance(x, np.ndarray) else x for x in (got, expected)), strict=True
        ):
            bound = tolerance * float(np.abs(theirs).max(initial=0))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, strict=True)

    return check
