import platform
import sys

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


@pytest.fixture(scope="module")
def webnn_browser():
    """A real browser with WebNN: the pinned one where that runs, else the machine's Chrome or Edge."""
    from webnn_browser import pinned_browser

    from modeleditor_runtime._webnn.browser import stop_all

    pytest.importorskip("playwright")
    with pytest.MonkeyPatch.context() as patch:
        if (sys.platform, platform.machine()) == ("linux", "x86_64"):
            patch.setenv("MODELEDITOR_CHROMIUM", str(pinned_browser()))
        yield
        stop_all()
