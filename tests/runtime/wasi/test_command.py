"""`modeleditor wasm`, on guests in WebAssembly text, and on those that real toolchains build."""

import itertools
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import onnx.parser
import pytest

wasmtime = pytest.importorskip("wasmtime")

from wasi_guests import CORE, NEWEST, OLDER, component_text  # noqa: E402
from wasm_guest import build  # noqa: E402

GUESTS = Path(__file__).with_name("guests")
COMMAND = [sys.executable, "-m", "modeleditor_conformance", "wasm"]
DOUBLE = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["": 21]> g (float[N] x) => (float[N] y) { y = Add(x, x) }'
).SerializeToString()
CALLS = {
    "args_sizes_get": "i32 i32",
    "args_get": "i32 i32",
    "fd_read": "i32 i32 i32 i32",
    "fd_write": "i32 i32 i32 i32",
    "path_open": "i32 i32 i32 i32 i32 i64 i64 i32 i32",
}
WRITE = "(drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))"


@pytest.fixture
def guest(tmp_path, monkeypatch):
    """Saves a module whose `_start` has this body. At 0 is a span from 1024 on, and at 64 the text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def save(body, text=""):
        wasi = "wasi_snapshot_preview1"
        imports = (
            f'(import "{wasi}" "{name}" (func ${name} (param {kinds}) (result i32)))'
            for name, kinds in CALLS.items()
        )
        module = f"""(module {" ".join(imports)} (import "{wasi}" "proc_exit" (func $exit (param i32)))
          (import "wasi_ephemeral_nn" "load_by_name" (func $load (param i32 i32 i32) (result i32)))
          (memory (export "memory") 1)
          (data (i32.const 0) "\\00\\04\\00\\00\\40") (data (i32.const 64) "{text}")
          (func (export "_start") {body}))"""
        Path("guest.wasm").write_bytes(wasmtime.wat2wasm(module))
        return "guest.wasm"

    return save


def wasm(*arguments, **keywords):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **keywords)


def test_arguments_streams_and_status_are_passed_on(guest):
    body = f"""(drop (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4))) {WRITE}
      (drop (call $args_sizes_get (i32.const 8) (i32.const 4)))
      (drop (call $args_get (i32.const 128) (i32.const 1024)))
      {WRITE} (call $exit (i32.const 200))"""
    done = wasm(guest(body), "a b", "-id", "-h", "-d", ".::/here", "--", "-d", input="in:")
    assert (done.returncode, done.stdout.split("\0"), done.stderr) == (
        200,
        ["in:guest.wasm", "a b", "-id", "-h", "-d", ""],
        "",
    )


@pytest.mark.parametrize(
    ("path", "folder", "works"),
    [
        ("new", ["-d", "in::/"], True),
        ("new", ["--read-only", "in"], False),
        ("../new", ["-d", "in::/"], False),
        ("new", [], False),
    ],
)
def test_the_guest_writes_only_in_the_folders_given(guest, path, folder, works):
    create = f"(i32.const 3) (i32.const 0) (i32.const 64) (i32.const {len(path)}) (i32.const 1)"
    file = guest(
        f"(call $exit (call $path_open {create} (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 8)))",
        path,
    )
    Path("in").mkdir()
    assert (wasm(file, *folder).returncode == 0, [*map(str, Path().rglob("new"))]) == (
        works,
        [str(Path("in/new"))] * works,
    )


def test_fallback_is_reported_or_refused_and_the_model_recorded(guest):
    file = guest("(call $exit (call $load (i32.const 64) (i32.const 1) (i32.const 8)))", "m")
    Path("m.onnx").write_bytes(DOUBLE)
    arguments = (file, "--model", "m=m.onnx", "--provider", "absent")
    done = wasm(*arguments, "--record", "record")
    assert done.returncode == 0 and done.stderr.startswith("modeleditor: falling back: there is no provider")
    assert Path("record/model_0/model.onnx").is_file()
    done = wasm(*arguments, "--no-fallback", "--show-errors")
    assert done.returncode == 5 and "runtime-error: there is no provider named 'absent'" in done.stderr


def test_what_cannot_run_says_why(guest):
    trapping = guest("unreachable")
    Path("library.wasm").write_bytes(wasmtime.wat2wasm(component_text(NEWEST)))
    Path("notes.txt").write_text("hello")
    for arguments, status, words in [
        ([trapping], 134, "unreachable"),
        (["library.wasm"], 2, "exports no wasi:cli/run"),
        (["notes.txt"], 2, "no WebAssembly binary"),
        ([trapping, "-d", "absent::/"], 2, "no folder absent"),
        ([trapping, "--provider"], 2, "requires an argument"),
        ([trapping, "--model", "m=absent.onnx"], 2, "absent.onnx"),
    ]:
        done = wasm(*arguments)
        assert done.returncode == status and words in done.stderr and "Traceback" not in done.stderr, done


def test_a_components_failure_is_status_one(guest):
    command = """(core module $command (func (export "run") (result i32) (i32.const 1)))
      (core instance $command (instantiate $command))
      (func $run (result (result)) (canon lift (core func $command "run")))
      (instance $run (export "run" (func $run))) (export "wasi:cli/run@0.2.6" (instance $run)))"""
    Path("failing.wasm").write_bytes(wasmtime.wat2wasm(component_text(OLDER)[:-1] + command))
    done = wasm("failing.wasm")
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_a_guest_that_loops_can_be_stopped(guest):
    with subprocess.Popen([*COMMAND, guest(f"{WRITE} (loop (br 0))")], stdout=subprocess.PIPE) as process:
        process.stdout.read(64)
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM


@pytest.fixture(scope="module", params=[NEWEST, OLDER, CORE])
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    if request.param == CORE:
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "wasm32-wasi", "-Os"]
        subprocess.run([*compiler, GUESTS / "double.c", "-o", folder / "guest.wasm"], check=True)
        return folder / "guest.wasm"
    wit = shutil.copytree(build.HERE / "wit", folder / "wit")
    for file in wit.rglob("*.wit") if request.param == OLDER else ():
        stepwise = """set-input: func(name: string, tensor: tensor) -> result<_, error>;
            compute: func() -> result<_, error>; get-output: func(name: string) -> result<tensor, error>;"""
        lines = file.read_text().replace(NEWEST, OLDER).splitlines()
        file.write_text("\n".join(stepwise if "compute:" in line else line for line in lines))
    return build.componentize(GUESTS / "double.py", folder / "guest.wasm", wit)


@pytest.mark.slow
def test_a_toolchains_guest_runs(built, provider, tmp_path):
    (tmp_path / "m.onnx").write_bytes(DOUBLE)
    done = wasm(
        built, "/in/m.onnx", 1, 2.5, "-d", f"{tmp_path}::/in", "--provider", provider, "--no-fallback"
    )
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["2.0", "5.0"], "")


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    build.build(folder := tmp_path_factory.mktemp("chat"))
    return folder


@pytest.mark.slow
def test_the_example_guest_gives_the_tokens_of_a_direct_session(chat, provider):
    import smollm2

    question, model = "Why's the sky blue at 12:30, in one word?", chat / "smollm2.onnx"
    options = ["--read-only", f"{chat}::/model", "--model", f"smollm2={model}", "--provider", provider]
    done = wasm(chat / "chat.wasm", question, 24, *options, "--no-fallback")
    direct = smollm2.generate(
        smollm2.open_session(smollm2.me.load(model), provider), smollm2.prompt_tokens(question)
    )
    expected = list(itertools.takewhile(smollm2.END_OF_TURN.__ne__, itertools.islice(direct, 24)))
    assert (done.returncode, done.stderr.split()) == (0, ["tokens:", *map(str, expected)])
    assert len(expected) > 8 and done.stdout == smollm2.load_tokenizer().decode(expected) + "\n"
