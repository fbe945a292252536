"""What the browser targets say and do before there is a page."""

import http.client
import sys

import onnx.parser
import pytest

from modeleditor_conformance._errors import TargetUnavailable
from modeleditor_conformance._targets.backends.web import WebBackend, installation
from modeleditor_conformance._targets.backends.web.backend import read_placement
from modeleditor_runtime._browser.server import PageServer


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(installation.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.delenv("MODELEDITOR_CHROMIUM", raising=False)
    return tmp_path


def test_everything_missing_is_named_at_once(bare_machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "playwright", None)
    with pytest.raises(
        TargetUnavailable, match=r"install Node\.js.*pip install playwright.*install chromium"
    ):
        WebBackend("wasm", {})


def test_a_wrong_browser_setting_is_named(bare_machine, monkeypatch):
    monkeypatch.setenv("MODELEDITOR_CHROMIUM", "nowhere")
    monkeypatch.setitem(sys.modules, "playwright", None)
    with pytest.raises(TargetUnavailable, match="MODELEDITOR_CHROMIUM is 'nowhere'"):
        WebBackend("wasm", {})


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script")
def test_a_failed_download_says_why_and_leaves_nothing(bare_machine):
    pytest.importorskip("playwright")
    npm = bare_machine / "npm"
    npm.write_text("#!/bin/sh\necho no network >&2\nexit 1\n")
    npm.chmod(0o755)
    with pytest.raises(TargetUnavailable, match=r"could not fetch.*no network"):
        WebBackend("wasm", {})
    assert not list((bare_machine / "cache").iterdir())


@pytest.mark.parametrize(
    ("provider", "options", "message"),
    [
        ("wasm", {"build": "native"}, "no option 'build'"),
        ("webgpu", {"build": "jsep"}, "build must be js or native"),
        ("webgpu", {"version": "../latest"}, "version must be exact"),
        ("webgpu", {"dist": "nowhere"}, "nowhere lacks"),
    ],
)
def test_bad_options_are_named(provider, options, message):
    pytest.importorskip("playwright")
    with pytest.raises(TargetUnavailable, match=message):
        WebBackend(provider, options)


def test_a_silent_log_earns_no_pass():
    model = onnx.parser.parse_model("<ir_version: 10> g (float x) => (float y) { y = Relu(x) }")
    assert [node.fell_back for node in read_placement([], model)] == [True]


def test_the_server_gives_only_its_own_files_to_its_own_page(tmp_path):
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist" / "ort.mjs").write_text("inside")
    (tmp_path / "private.mjs").write_text("outside")
    server = PageServer((tmp_path / "dist").iterdir())

    def status(path):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request("GET", path)
        code = connection.getresponse().status
        connection.close()
        return code

    try:
        assert server.server_address[0] == "127.0.0.1"
        assert status(f"{server.prefix}/ort.mjs") == 200
        assert status(f"{server.prefix}/../private.mjs") == 404
        assert status("/payload") == 404
    finally:
        server.close()
