"""An option takes effect, is refused, or is said to have none."""

import numpy as np
import pytest
from small_models import one_node

import modeleditor_runtime as rt
from modeleditor_runtime._session import runner as _runner
from modeleditor_runtime._session.verification import verify

PREFIX = "ep.webgpuexecutionprovider."
pytestmark = pytest.mark.filterwarnings("error")


def session(provider="cpu", config=None):
    options = rt.SessionOptions()
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    return rt.InferenceSession(one_node("Neg"), options, [provider])


@pytest.mark.parametrize("name", ["cpu", "webgpu", "auto"])
@pytest.mark.parametrize("key", ["thread", "compiled_kernel", "power_preferences", "Verify"])
def test_a_misspelt_provider_option_is_refused(name, key):
    with pytest.raises(rt.InvalidArgument, match=key):
        session((name, {key: "1"}))


@pytest.mark.parametrize("name", ["cpu", "webgpu", "auto"])
def test_verify_beside_a_provider_verifies(name, monkeypatch):
    calls = []
    monkeypatch.setattr(_runner, "verify", lambda *arguments: calls.append(arguments))
    session((name, {"verify": "1"})).run(None, {"x": [1]})
    assert len(calls) == 1


def test_a_tolerance_of_zero_is_zero():
    with pytest.raises(rt.VerificationFailed):
        verify(["y"], [np.float32([1])], [np.float32([1.0001])], 0)


def test_webgpu_options_as_config_entries():
    assert session("webgpu", {PREFIX + "forceCpuNodeNames": "only"}).placement()[0].provider == "cpu"
    config = {PREFIX + "kernel_family": "hardware"}
    for request, family in (("webgpu", "hardware"), (("webgpu", {"kernel_family": "software"}), "software")):
        assert session(request, config).describe_providers()["webgpu"]["kernel_family"] == family
    for key, value in (("powerPreference", "fast"), ("powerPreferences", "low-power")):
        with pytest.raises(rt.InvalidArgument, match=key):
            session("webgpu", {PREFIX + key: value})


def test_config_keys():
    session(("cpu", {"arena_extend_strategy": "kSameAsRequested"}), {"session.intra_op.allow_spinning": "0"})
    with pytest.raises(rt.InvalidArgument, match=r"did you mean 'session\.disable_cpu_ep_fallback'"):
        session(config={"session.disable_cpu_fallback": "1"})
    with pytest.warns(UserWarning, match="set_denormal_as_zero' has no effect"):
        session(config={"session.set_denormal_as_zero": "1"})
    with pytest.raises(rt.InvalidArgument, match="gpu_graph_id"):
        rt.RunOptions().add_run_config_entry("gpu_graphid", "1")


def test_options_that_cannot_reach_their_provider():
    with pytest.warns(UserWarning, match="after the CPU"):
        rt.InferenceSession(one_node("Neg"), providers=["cpu", ("webgpu", {"core_only": True})])
