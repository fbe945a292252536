import logging
import re
import signal
import subprocess
import sys
import tracemalloc
import urllib.error
import urllib.request

import numpy as np
import onnx
import pytest

import modeleditor as me

netron = pytest.importorskip("netron")


def get(url):
    assert url.startswith("http://127.0.0.1:")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as response:
        return response.read()


def served(url):
    (path,) = re.findall(r'<meta name="file" content="([^"]*)"', get(url).decode())
    return onnx.load_from_string(get(url + path))


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """As in a notebook, with the addresses that the browser is given."""
    urls = []
    monkeypatch.setattr("webbrowser.open", urls.append)
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    monkeypatch.chdir(tmp_path)
    yield urls
    netron.stop()


def test_each_address_keeps_its_model_and_serves_nothing_else(opened, layer, w, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    (tmp_path / "private.txt").write_text("private")
    first = layer.show()
    layer.name = '"><b>'
    second = layer.show()
    assert opened == [first, second] and not logging.getLogger().handlers
    assert [served(url).graph.name for url in opened] == ["main", '"><b>'] and b"<b>" not in get(second)
    assert {info.name for info in served(first).graph.value_info} >= {"product", "biased"}
    assert served(first).graph.initializer[0].raw_data == w.tobytes()
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get(f"{first}/data/private.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["private.txt"]


def test_a_model_past_2_gb_is_shown_without_its_weights(opened):
    model = me.Model()
    table = np.broadcast_to(np.float32(1), (2**15, 2**15))
    model.output(model.input("x", np.float32, [1, 2**15]) @ model.initializer(table, "table") + 1, "y")
    tracemalloc.start()
    url = model.show()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    big, small = served(url).graph.initializer
    assert peak < 2**24 and big.dims == [2**15] * 2 and not big.raw_data and small.raw_data


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_a_script_waits_until_it_is_interrupted():
    script = (
        "import signal, webbrowser, modeleditor as me\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "webbrowser.open = lambda url: print(url, flush=True)\n"
        "me.Model(name='empty').show()\n"
        "print('went on')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert served(process.stdout.readline().strip()).graph.name == "empty"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == "went on\n"
        finally:
            process.kill()


def test_without_netron_it_says_what_to_install(layer, monkeypatch):
    monkeypatch.setitem(sys.modules, "netron", None)
    with pytest.raises(ImportError, match=r"modeleditor\[netron\]"):
        layer.show()
