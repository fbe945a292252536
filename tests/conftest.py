import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "webgpu"])
def provider(request):
    return request.param


@pytest.fixture
def open_session():
    """Opens sessions with fallback disabled. Further keywords are `SessionOptions` fields."""
    import modeleditor_runtime as rt

    def open_session(model, provider="cpu", config=None, **fields):
        options = rt.SessionOptions(**fields)
        for key, value in {"session.disable_cpu_ep_fallback": "1", **(config or {})}.items():
            options.add_session_config_entry(key, value)
        return rt.InferenceSession(model, options, [provider])

    return open_session
